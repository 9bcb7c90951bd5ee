"""`Subject`, the JAX function and the point that each test works on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .._base.array_types import is_inexact
from .._base.errors import Refusal
from .numerics import Arrays, Sampler, Tolerance, wide
from .report import Log

Function = Callable[..., Sequence[Any]]


class UserCodeFailed(Exception):
    """The user's code raised. Anything else that is raised is the checker's own fault."""

    @property
    def is_refusal(self) -> bool:
        """Whether the code raised to say that it does not support this use, which is no fault."""
        cause = self.__cause__
        is_declined = isinstance(cause, NotImplementedError | Refusal)
        return is_declined or "raised NotImplementedError" in str(cause)


def attempt(action: Callable[..., Any], *args: Any) -> Any:
    try:
        return action(*args)
    except Exception as error:
        raise UserCodeFailed(f"{type(error).__name__}: {error}") from error


def run(function: Function, arrays: Sequence[Any]) -> list[np.ndarray]:
    return attempt(lambda: [np.asarray(result) for result in function(*arrays)])


def inexact(arrays: Sequence[Any]) -> list[int]:
    return [i for i, array in enumerate(arrays) if is_inexact(array.dtype) and 0 not in array.shape]


@dataclasses.dataclass
class Subject:
    function: Function  # of flat arrays
    point: Arrays
    names: Sequence[str]
    result_names: Sequence[str]
    wrt: Sequence[int]  # the arguments that may have derivatives
    tolerance: Tolerance
    step: float | None
    sampler: Sampler
    log: Log
    tests_second_order: bool = True
    noise: float | None = None  # this and the next two come from the op's `Differences`
    bounds: tuple[Arrays, Arrays] | None = None
    scales: Arrays | None = None

    @functools.cached_property
    def results(self) -> Arrays:
        return run(self.function, self.point)

    @functools.cached_property
    def diff_results(self) -> list[int]:
        """The results that have derivatives."""
        return inexact(self.results)

    def neighbour(self) -> Arrays:
        """Another point of the domain, or the same one if none is found."""
        n_finite = _count_finite(self.results)
        for reach in (0.2, 1e-2, 1e-4):
            for moving in (inexact(self.point), self.wrt):
                point = self.sampler.nearby(self.point, moving, reach)
                for i in moving if self.scales else ():
                    # An array of zeros has moved by up to `reach`, which may be far for its scale.
                    if not np.any(self.point[i]):
                        point[i] = np.asarray(point[i] * self.scales[i], point[i].dtype)  # type: ignore[index]
                for i in moving if self.bounds else ():
                    point[i] = self._within_bounds(point[i], i)
                try:
                    if _count_finite(run(self.function, point)) >= n_finite:
                        return point
                except UserCodeFailed:
                    continue
        return self.point

    def _within_bounds(self, x: np.ndarray, i: int) -> np.ndarray:
        assert self.bounds is not None
        is_outside = (x < self.bounds[0][i]) | (x > self.bounds[1][i])
        return np.where(is_outside, self.point[i], x)

    def jvp(self, group: Sequence[int]) -> Function:
        """From all arguments, then the tangents of `group`, to the tangents of the results."""

        def forward(*arrays: Any) -> Sequence[Any]:
            point, tangents = arrays[: len(self.point)], arrays[len(self.point) :]
            return jax.jvp(self._partial(point, group), [point[i] for i in group], list(tangents))[
                1
            ]

        return forward

    def vjp(self, group: Sequence[int]) -> Function:
        """From all arguments, then the cotangents of the results, to the cotangents of `group`."""

        def reverse(*arrays: Any) -> Sequence[Any]:
            point, cotangents = arrays[: len(self.point)], arrays[len(self.point) :]
            pull_back = jax.vjp(self._partial(point, group), *(point[i] for i in group))[1]
            return pull_back(list(cotangents))

        return reverse

    def _partial(self, point: Sequence[Any], group: Sequence[int]) -> Function:
        def of_group(*values: Any) -> list[Any]:
            results = self.function(*replaced(point, group, values))
            return [results[k] for k in inexact(results)]

        return of_group


def replaced(arrays: Sequence[Any], indices: Sequence[int], values: Sequence[Any]) -> list[Any]:
    new = dict(zip(indices, values, strict=True))
    return [new.get(i, array) for i, array in enumerate(arrays)]


def _count_finite(arrays: Arrays) -> int:
    return sum(int(np.isfinite(wide(array)).sum()) for array in arrays)
