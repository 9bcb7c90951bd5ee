"""Draws the tutorials' pictures into _static: `python docs/pictures.py [PAGE ...]`.

Each picture shows the variables that its page's examples leave behind, so draw it again when they
change. The pictures are kept in git, since some pages need more than the site's build installs.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.resolve()


def quickstart(page: SimpleNamespace, figure: Figure) -> None:
    sources = {
        "finite differences": {"finite_differences": True},
        "solve_vjp": {"vjp": page.solve_vjp},
        "wrong_vjp": {"vjp": page.wrong_vjp},
    }
    axes = figure.subplots()
    for i, (label, options) in enumerate(sources.items()):
        gradient = jax.grad(page.misfit, 1)(page.jaxbind.bind(page.solve, **options), page.c)
        axes.bar(np.arange(4) + (i - 1) / 4, gradient, 0.23, label=label)
    axes.set(xticks=range(4), xlabel="element of c", ylabel="gradient of the misfit")


def black_box(page: SimpleNamespace, figure: Figure) -> None:
    curves, cloud = figure.subplots(1, 2)
    curves.plot(page.times, np.transpose(jax.vmap(page.model)(page.samples)), "C0", alpha=0.05)
    curves.plot(page.times, page.data, "k.", label="data")
    curves.set(xlabel="time", ylabel="concentration")
    cloud.plot(*page.samples.T, "C0.", label="samples")
    cloud.plot(5, 0.8, "C1*", markersize=12, label="truth")
    cloud.set(xlabel="dose", ylabel="rate")


def fortran(page: SimpleNamespace, figure: Figure) -> None:
    axes = figure.subplots()
    axes.plot(page.rain, "C1", linewidth=4, alpha=0.5, label="true rain")
    axes.plot(page.fit.x, "C0", linewidth=1, label="fitted rain")
    axes.plot(page.measured, "k:", linewidth=1, label="measured flow")
    axes.set(xlabel="day", ylabel="water per day")


def program(page: SimpleNamespace, figure: Figure) -> None:
    axes, hours = figure.subplots(), np.arange(1, 13)
    axes.plot(hours, page.outflow(page.guess), "C1--", label="first guess")
    axes.plot(hours, page.outflow(np.exp(page.logs)), "C0", label="fit")
    axes.plot(hours, page.measured, "k.", label="measured")
    axes.set(xlabel="hour", ylabel="outflow")


def torch(page: SimpleNamespace, figure: Figure) -> None:
    axes = figure.subplots()
    axes.plot(page.x, page.apply(page.params, page.x), label="trained network")
    axes.plot(page.x, page.x**2, "k.", label="x**2")
    axes.set(xlabel="x")


PICTURES = {
    "quickstart": quickstart,
    "tutorial-black-box": black_box,
    "tutorial-fortran": fortran,
    "programs": program,
    "torch": torch,
}


def draw(name: str) -> None:
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / f"{name}.md").read_text(), re.S | re.M)
    variables = {"__name__": "__main__"}
    jax.config.update("jax_enable_x64", False)  # an earlier page may have turned it on
    figure = plt.figure(figsize=(7, 2.4), layout="constrained")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("".join(examples), variables)
        PICTURES[name](SimpleNamespace(**variables), figure)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(DOCS / "_static" / f"{name}.png", dpi=130)


if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        draw(name)
