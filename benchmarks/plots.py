"""The pictures of docs/performance.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import gradient_cost
from benchmarks.harness import OURS, PEER
from benchmarks.harness.measure import Result

_BLUE, _ORANGE, _GREY, _GREEN = "#1f6fb4", "#e8a33d", "#9aa5b1", "#3a9b5c"
_COLOURS = {OURS: _BLUE, PEER: _ORANGE, "pure_callback": _GREY}


def save_plots(results: Sequence[Result], folder: Path) -> None:
    """Draws each picture whose works are among the results."""
    import matplotlib

    calls = [(work, seconds) for work, seconds in results if _COLOURS.keys() <= seconds.keys()]
    gradients = {work.title: seconds for work, seconds in results if gradient_cost.RUN in seconds}
    figures = {
        "benchmarks.svg": calls and _ways_to_call(calls),
        "gradient-cost.svg": gradients and _cost_of_a_gradient(gradients),
    }
    if not any(figures.values()):
        raise SystemExit("The plots need the topic gradient_cost, or engine with --peer.")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        for name, figure in figures.items():
            if figure:
                figure.savefig(folder / name, metadata={"Date": None})


def _axes(height: float) -> Any:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _ways_to_call(shown: Sequence[Result]) -> Any:
    """Each way to call Python, on the works that all can do."""
    axes = _axes(1.2 + 0.6 * len(shown))
    for k, (name, colour) in enumerate(_COLOURS.items()):
        ratios = [seconds[name] / seconds[OURS] for _, seconds in shown]
        bars = axes.barh(np.arange(len(shown)) + 0.27 * k, ratios, 0.27, color=colour, label=name)
        axes.bar_label(bars, [f"{r:.0f}" if r >= 10 else f"{r:.2g}" for r in ratios], padding=2)
    axes.set_yticks(np.arange(len(shown)) + 0.27, [work.title for work, _ in shown])
    axes.set(xscale="log", xlim=(0.5, 2 * axes.get_xlim()[1]), xlabel="time, over jaxbind's")
    axes.invert_yaxis()
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return axes.figure


def _cost_of_a_gradient(seconds_by_title: dict[str, dict[str, float]]) -> Any:
    axes = _axes(3.6)
    for source, colour in zip(gradient_cost.SOURCES, (_GREY, _ORANGE, _BLUE, _GREEN), strict=True):
        runs = {
            size: seconds[source] / seconds[gradient_cost.RUN]
            for size in gradient_cost.SIZES
            if source in (seconds := seconds_by_title.get(gradient_cost.title(size), {}))
        }
        if runs:
            axes.loglog(list(runs), list(runs.values()), "o-", color=colour, label=source)
    axes.set(xlabel="parameters", ylabel="value and gradient, in runs of the code", ylim=(1, None))
    axes.legend(loc="upper left", frameon=False)
    return axes.figure
