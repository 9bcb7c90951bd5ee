"""Asks code that keeps state whether its results depend on earlier calls."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from .._base.array_types import Arrays, Types, is_inexact
from .definition import Definition
from .spec import KernelSpec

Bounds = tuple[Arrays, Arrays]

_MAX_ATTEMPTS = 3


class HistoryFinding(NamedTuple):
    """`fault` and `remedy` are empty if nothing was found."""

    is_tested: bool
    fault: str = ""
    remedy: str = ""


@runtime_checkable
class KeepsState(Protocol):
    @property
    def may_keep_state(self) -> bool: ...

    def history(self, spec: KernelSpec, points: Sequence[Arrays], out: Types) -> HistoryFinding:
        """Gets three sets of arguments for one row, on a line. The first two are close."""


class HistoryTest:
    """For an op's `f` with this spec. Once it has passed, it costs nothing.

    Attributes:
        bounds: If set, the lowest and the highest values at which `f` may be called.
    """

    bounds: Bounds | None = None

    def __init__(self, definition: Definition, spec: KernelSpec) -> None:
        self._definition = definition
        self._spec = spec.replace(n_levels=0, batch_axes=None, column_major=False)
        code = definition.f
        self._attempts = _MAX_ATTEMPTS * (isinstance(code, KeepsState) and code.may_keep_state)

    def require(self, rows: Arrays, out: Types) -> None:
        """Raises if the test fails at the first of these rows."""
        if self._attempts and all(map(len, rows)):
            verdict = self([x[0, ...] for x in rows], out)
            if verdict.fault:
                raise RuntimeError(f"Finite differences would be wrong. {' '.join(verdict[1:])}")

    def __call__(self, point: Arrays, out: Types) -> HistoryFinding:
        code, workers, verdict = self._definition.f, self._definition.workers, HistoryFinding(False)
        if not self._attempts or not isinstance(code, KeepsState):
            return verdict
        for direction in (-1, 1):  # one side may be outside the domain
            test = functools.partial(_test, code, self._spec, out, self.bounds, direction)
            try:
                verdict = workers.evaluate(test, point, self._spec) if workers else test(point)
            except RuntimeError:  # a crash or a timeout in a worker, which the op itself reports
                if not workers:
                    raise
                break
            if verdict.is_tested:
                break
        if not verdict.fault:
            self._attempts = 0 if verdict.is_tested else self._attempts - 1
        return verdict


def _test(
    code: KeepsState,
    spec: KernelSpec,
    out: Types,
    bounds: Bounds | None,
    direction: int,
    point: Arrays,
) -> HistoryFinding:
    def moved(i: int, share: float) -> np.ndarray:
        x = np.asarray(point[i])
        if not is_inexact(x.dtype) or (spec.diff_arguments and i not in spec.diff_arguments):
            return x
        # Elements move unequally, since a sum or a ratio of them may be what is remembered.
        weights = np.random.default_rng(i).uniform(0.5, 1, x.shape)
        step = direction * share * (1e-3 if x.dtype in (np.float64, np.complex128) else 1e-2)
        y = x + step * weights * np.where(x == 0, -1e-3, x)
        if bounds and not np.iscomplexobj(y):
            y = np.where((y < bounds[0][i]) | (y > bounds[1][i]), 2 * x - y, y)
            y = np.clip(y, bounds[0][i], bounds[1][i])
        return np.asarray(y, x.dtype)

    points = [[moved(i, share) for i in range(len(point))] for share in (0, 1e-4, 1)]
    return code.history(spec, points, out)
