"""`jaxbind.monitor`: counts what ops do, and shows the progress of long batches."""

import contextlib
import dataclasses
import operator
from typing import Any

import jax

from .._kernels import activity
from .._kernels.activity import Activity
from .._kernels.code import RunsInline
from .._ops.op import Op
from .progress import ProgressBars


@dataclasses.dataclass(frozen=True)
class Counts:
    """What one op has done. `monitor` explains the fields."""

    calls: int = 0
    rule_calls: int = 0
    seconds: float = 0.0
    failures: int = 0
    inexact: int = 0

    @staticmethod
    def of(op: Activity) -> "Counts":
        function, rules = op.function, op.rules
        seconds, failures = function.seconds + rules.seconds, function.failures + rules.failures
        return Counts(function.finished, rules.finished, seconds, failures, op.inexact)

    def __sub__(self, earlier: "Counts") -> "Counts":
        return Counts(*map(operator.sub, vars(self).values(), vars(earlier).values()))


class Monitor:
    """The value of `monitor()`. It may be read inside its block, and after it."""

    def __init__(self, progress: bool) -> None:
        self._bars = ProgressBars() if progress else None
        self._watched: list[Activity] | None = None
        self._at_start: dict[Activity, Counts] = {}
        self._final: dict[Activity, Counts] = {}

    def __enter__(self) -> "Monitor":
        if self._watched is not None:
            raise RuntimeError("This monitor is open already. Call jaxbind.monitor() for another.")
        _wait_for_results()
        self._watched = activity.start_watching()
        self._at_start = {each: Counts.of(each) for each in self._watched}
        if self._bars:
            self._bars.start(self._watched)
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        assert self._watched is not None
        try:
            if kind is None:
                _wait_for_results()
        finally:
            activity.stop_watching(self._watched)
            self._final, self._watched, self._at_start = self._counts(), None, {}
            if self._bars:
                self._bars.stop()

    def _counts(self) -> dict[Activity, Counts]:
        """Those of the ops that have done something."""
        if self._watched is None:
            return self._final
        counts = {x: Counts.of(x) - self._at_start.get(x, Counts()) for x in self._watched}
        return {each: value for each, value in counts.items() if value != Counts()}

    def __getitem__(self, op: Any) -> Counts:
        if not isinstance(op, Op):
            raise TypeError(
                f"A monitor counts ops, such as jaxbind.bind returns, not {op!r}. Pass the op "
                "itself, without jit or grad around it. To see all ops, print the monitor."
            )
        definition = op._definition
        if any(isinstance(code, RunsInline) for code in definition.given_codes()):
            raise ValueError(
                f"{definition.label} has an FFI target, which XLA calls by itself, so a monitor "
                "cannot count it. Use jax.profiler."
            )
        return self._counts().get(definition.activity, Counts())

    def __repr__(self) -> str:
        rows = [["op", *vars(Counts())]]
        for each, counts in self._counts().items():
            cells = (f"{x:.3f}" if isinstance(x, float) else f"{x}" for x in vars(counts).values())
            rows.append([each.name, *cells])
        first, *widths = (max(map(len, column)) for column in zip(*rows))
        lines = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in rows)
        return "\n".join(map("  ".join, lines))


def _wait_for_results() -> None:
    """JAX may return from a call before its program has run."""
    for array in jax.live_arrays():
        # The array may have been deleted. If its program has failed, its reader gets the error.
        with contextlib.suppress(RuntimeError, ValueError):
            array.block_until_ready()


def monitor(progress: bool = False) -> Monitor:
    """Count what all ops do in a `with` block, also under `jit`, on threads and on workers.

    The block's start and end wait for the arrays that JAX is still computing.

    Args:
        progress: Show a bar for each op that has a long batch of rows or probes. It needs the extra
            `progress`.

    Returns:
        A context manager `m`. `print(m)` gives a table of the ops that ran, and `m[op]` has:

        - `calls`: the runs of the function, with the probes of finite differences;
        - `rule_calls`: the runs of its derivatives and transposes, except those written in JAX;
        - `seconds`: the time in both, summed over threads and workers;
        - `failures`: the runs that raised, crashed or timed out;
        - `inexact`: how often finite differences missed their tolerance, with a warning or not.

    Raises:
        TypeError: `progress` is not True or False.

    Example:
        >>> sine = jaxbind.bind(np.sin)
        >>> with jaxbind.monitor() as m:
        ...     values = jax.vmap(sine)(jnp.ones(3))
        >>> m[sine].calls
        3
    """
    if not isinstance(progress, bool):
        raise TypeError(f"jaxbind.monitor: progress must be True or False, not {progress!r}.")
    return Monitor(progress)
