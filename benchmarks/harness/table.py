"""The results as one Markdown table."""

from collections.abc import Iterable, Iterator, Mapping

from benchmarks.harness.measure import Result
from benchmarks.harness.work import OURS, PEER, Target, Work

# Contenders with a column of their own. The rest share one.
_COLUMNS = [OURS, PEER, "pure_callback", "buffer_callback"]


def format_table(results: Iterable[Result]) -> str:
    header = ["work", *_COLUMNS, "others", "ratio", "target", "result"]
    rows = [row for result in results for row in _rows(*result)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in [header, rule, *rows]
    )


def _rows(work: Work, seconds: Mapping[str, float]) -> Iterator[list[str]]:
    """One row for each target, with the times in the first."""
    shown = {
        name: f"{value:g} {work.counts}" if work.counts else _duration(value)
        for name, value in seconds.items()
    }
    columns = [shown.get(name, "") for name in _COLUMNS]
    others = [f"{name} {text}" for name, text in shown.items() if name not in _COLUMNS]
    times = [work.title, *columns, ", ".join(others)]
    for verdict in [_verdict(target, seconds) for target in work.targets] or [["", "", ""]]:
        yield times + verdict
        times = [""] * len(times)


def _verdict(target: Target, seconds: Mapping[str, float]) -> list[str]:
    if not {OURS, target.rival} <= seconds.keys():
        return ["", str(target), "not run"]
    ratio = target.ratio(seconds)
    return [f"{ratio:.2f}", str(target), "met" if target.is_met(ratio) else "MISSED"]


def _duration(seconds: float) -> str:
    for unit, size in [("s", 1.0), ("ms", 1e-3)]:
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
