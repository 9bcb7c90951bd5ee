"""Tests whether a routine's results depend on its earlier calls."""

from collections.abc import Sequence

import numpy as np

from .... import _extension
from ...._base.array_types import Arrays, Types
from ...._kernels.history import HistoryFinding
from ...._kernels.layout import invoke
from .binding import Binding
from .state import Digests
from .usage import Evidence
from .variables import named

Results = Arrays | None  # None if the call failed


def history_of(
    binding: Binding, kernel: _extension.Kernel, points: Sequence[Arrays], out: Types
) -> HistoryFinding:
    """Runs the routine on three points, once in each order, and leaves its state as it was.

    Each order starts as if the routine had never been called. The middle point is close to the
    first, which exposes a cache that takes nearly equal arguments for equal ones.
    """

    def run(point: Arrays) -> Results:
        results = [np.empty(*each) for each in out]
        try:
            invoke(kernel, point, results)
        except RuntimeError:
            return None
        return results

    state, usage = binding.state, binding.usage
    with binding.ready(), state.trial() as reset:
        own = usage.written(state.variables)
        by_hand = binding.set_by_hand(Evidence.DOUBTFUL)
        # If it writes to what was set by hand, such as a flag that says that its tables are stale,
        # its other variables cannot be put back without that one.
        stale = (
            [] if set(own) & set(by_hand) else state.changed(set(state.variables) - set(by_hand))
        )

        def run_in_order(order: Sequence[Arrays]) -> tuple[list[Results], list[Digests]]:
            reset(stale)
            results, digests = [], [state.digests(own)]
            for point in order:
                results.append(run(point))
                digests.append(state.digests(own))
            return results, digests

        forwards, ahead = run_in_order(points)
        backwards, back = run_in_order(points[::-1])
        if (first := forwards[0]) is None or (last := backwards[0]) is None:
            return HistoryFinding(is_tested=False)
        backwards.reverse()
        # Differences cannot see a change that is small beside the effect of moving the point.
        steps = [np.abs(_numbers(a) - _numbers(b)) for a, b in zip(first, last)]
        shares = (1e-3, 1e-5, 1e-3)

        def agrees(others: list[Results]) -> bool:
            return all(_is_close(*each, steps) for each in zip(forwards, others, shares))

        if agrees(backwards):
            return HistoryFinding(is_tested=True)
        # The middle point may be outside the domain. And random numbers from the runtime library
        # differ too, through no variable that `fresh` could put back.
        if run_in_order(points[1:2])[0][0] is None:
            return HistoryFinding(is_tested=False)
        if not agrees(run_in_order(points)[0]):
            return HistoryFinding(is_tested=True)
    # After the same call, workspace and tables are the same in both orders. What remembers is not.
    culprits = [each for each in own if ahead[2][each] != back[2][each]]
    if not culprits or any(each is None for each in forwards):
        culprits = [each for each in own if ahead[1][each] != back[1][each]]
    culprits = culprits or [each for each in own if ahead[1][each] != ahead[0][each]]
    if not culprits:
        return HistoryFinding(is_tested=True)
    return HistoryFinding(
        True,
        f"Its result depends on earlier calls, through {named(culprits)}.",
        "Pass fresh=True to jaxbind.native.routine, so that each call starts from the same state.",
    )


def _numbers(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(array.astype(np.complex128), posinf=0, neginf=0)


def _is_close(a: Results, b: Results, share: float, steps: Sequence[np.ndarray]) -> bool:
    """Integers are left out, since a count of calls or of iterations has no derivative."""
    if a is None or b is None:
        return a is b
    for x, y, step in zip(a, b, steps):
        if x.dtype.kind in "biu" or not x.size:
            continue
        rounding = (1e-11 if x.dtype in (np.float64, np.complex128) else 1e-6) * np.abs(_numbers(x))
        if np.any(
            np.abs(_numbers(x) - _numbers(y)) > share * step + rounding + 1e-3 * rounding.max()
        ):
            return False
    return True
