"""The picture of docs/performance.md: each way to call Python, on the works that all can do."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.harness.measure import Result
from benchmarks.harness.work import OURS, PEER

_COLOURS = {OURS: "#1f6fb4", PEER: "#e8a33d", "pure_callback": "#9aa5b1"}


def save_plot(results: Iterable[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    shown = [(work, seconds) for work, seconds in results if _COLOURS.keys() <= seconds.keys()]
    if not shown:
        raise SystemExit("The plot needs the topic engine, and --peer.")
    figure = Figure(figsize=(6.4, 1.2 + 0.6 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for k, (name, colour) in enumerate(_COLOURS.items()):
        ratios = [seconds[name] / seconds[OURS] for _, seconds in shown]
        bars = axes.barh(np.arange(len(shown)) + 0.27 * k, ratios, 0.27, color=colour, label=name)
        axes.bar_label(bars, [f"{r:.0f}" if r >= 10 else f"{r:.2g}" for r in ratios], padding=2)
    axes.set_yticks(np.arange(len(shown)) + 0.27, [work.title for work, _ in shown])
    axes.set(xscale="log", xlim=(0.5, 2 * axes.get_xlim()[1]), xlabel="time, over jaxbind's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
