"""Tests a generated derivative at one point.

Let g be the routine, or for the second order its derivative along a random direction. For each
argument, with a random direction u, forward mode gives Dg u. Differences of g must agree with that.
Reverse mode is compared with forward mode in every call, by support/check.c.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..._kernels.role import ARGUMENTS, RESULTS, F, Role
from ..._numerics.curves import Curves, Samples
from ..._numerics.slopes import first_step, slopes

Arrays = Sequence[np.ndarray]

_CERTAIN = 10  # a gap of this many times the estimated error counts as a real disagreement


class Variable(Protocol):
    """An argument or a result, with its name for messages."""

    @property
    def title(self) -> str: ...

    @property
    def dtype(self) -> np.dtype: ...


class KernelRunner(abc.ABC):
    """A routine's kernels for one signature. `epsilon` is that of its arithmetic."""

    noun: str  # what messages call the code: "routine" or "function"
    name: str
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    diff_arguments: Sequence[int]
    diff_results: Sequence[int]
    epsilon: float

    @abc.abstractmethod
    def run(self, role: Role, point: Arrays, seeds: Arrays) -> tuple[Arrays, Arrays]:
        """What the role computes, then all the routine's values. A failure is a RuntimeError."""


@dataclasses.dataclass
class Outcome:
    """The result of `verify`. It is empty if the routine fails at the point, or is not finite.

    Attributes:
        is_tested: The tests could be run at this point.
        doubt: What differences could not confirm.
        fault: What is wrong.
    """

    is_tested: bool = False
    doubt: str = ""
    fault: str = ""


class _Fault(Exception):
    pass


@np.errstate(all="ignore")
def verify(runner: KernelRunner, role: Role, point: Arrays) -> Outcome:
    point = [x.astype(s.dtype) if s.dtype.kind == "f" else x for x, s in zip(point, runner.inputs)]
    outcome = Outcome()
    try:
        results, values = runner.run(F, point, [])
    except RuntimeError:
        return outcome
    if not np.isfinite(_flat(results)).any():
        return outcome
    outcome.is_tested = True
    try:
        for order in range(1, role.order + 1):
            tests = _Tests(runner, point, values, order, outcome)
            tests.run(with_reverse=role == Role(order, ARGUMENTS))
    except _Fault as fault:
        outcome.fault = f"Enzyme's derivative of the {runner.noun} {runner.name!r} {fault}"
    return outcome


def _flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))


def _scales(arrays: Arrays) -> np.ndarray:
    """For each element, the largest finite magnitude in its array."""
    return _flat([np.full(array.size, _largest(array)) for array in arrays])


class _Tests:
    def __init__(
        self, runner: KernelRunner, point: Arrays, values: Arrays, order: int, outcome: Outcome
    ) -> None:
        self.runner, self.point, self.values, self.outcome = runner, point, values, outcome
        self.order, self.epsilon, self.noun = order, runner.epsilon, runner.noun
        self.which = "" if order == 1 else " at second order"
        self.random = np.random.default_rng(order)
        self.along = [self._direction(i) for i in runner.diff_arguments] if order == 2 else []
        self.centre = self._run(Role(order - 1, RESULTS), self.along)[0]
        self.scale = _scales(self.centre)

    def run(self, with_reverse: bool) -> None:
        runner, role = self.runner, Role(self.order, RESULTS)
        varied = [i for i in runner.diff_arguments if self.point[i].size]
        directions = {i: self._direction(i) for i in varied}
        runs = {i: self._run(role, self._seeds(i, u)) for i, u in directions.items()}
        tangents = {i: _flat(out) for i, (out, _) in runs.items()}
        by_result = [out for out, _ in runs.values()]
        for _, values in runs.values():
            self._compare_values(values, by_result)
        if with_reverse:
            self._try_reverse(directions, tangents, by_result)
        for i, direction in directions.items():
            again = self._run(role, self._seeds(i, direction))[0]
            self._require_repeated(runs[i][0], again)
            # Among many elements, one estimate of an error may be too small by chance.
            if self._disagreement(i, direction, tangents[i]):
                direction = self._direction(i)
                tangent = _flat(self._run(role, self._seeds(i, direction))[0])
                if fault := self._disagreement(i, direction, tangent):
                    raise _Fault(fault)

    def _run(self, role: Role, seeds: Arrays) -> tuple[Arrays, Arrays]:
        try:
            return self.runner.run(role, self.point, seeds)
        except RuntimeError as error:
            cause = str(error).removeprefix("it failed: ")
            raise _Fault(f"fails where the {self.noun} does not: {cause}") from None

    def _direction(self, i: int) -> np.ndarray:
        """A random direction that moves each element in proportion to its size.

        A zero moves upwards, in proportion to the array's largest element.
        """
        x = self.point[i]
        sizes = np.where(x == 0, _largest(x) or 1, x * self.random.choice([-1, 1], x.shape))
        moves = np.where(np.isfinite(x), sizes * self.random.uniform(0.5, 1, x.shape), 0)
        return np.asarray(moves, x.dtype)

    def _seeds(self, i: int, direction: np.ndarray) -> list[np.ndarray]:
        others = self.runner.diff_arguments
        return [
            *self.along,
            *(direction if k == i else np.zeros_like(self.point[k]) for k in others),
        ]

    def _compare_values(self, values: Arrays, tangents: Sequence[Arrays]) -> None:
        results = list(self.runner.diff_results)
        for k, (var, plain, ours) in enumerate(zip(self.runner.outputs, self.values, values)):
            # Two compilers round differently, and a sensitive routine magnifies that.
            slopes = [_largest(each[results.index(k)]) for each in tangents if k in results]
            size = _largest(plain)
            allowed = self.epsilon**0.5 * size + 100 * self.epsilon * max(slopes, default=0)
            if not np.allclose(ours, plain, 0, allowed, equal_nan=True):
                worst = np.argmin(np.isclose(ours, plain, 0, allowed, equal_nan=True))
                raise _Fault(
                    f"computes {ours.flat[worst]:.9g} in {var.title}, where the {self.noun} "
                    f"computes {plain.flat[worst]:.9g}. The {self.noun} may read memory that it "
                    "has not set, or depend on how it is compiled."
                )

    def _require_repeated(self, first: Arrays, again: Arrays) -> None:
        allowed = self.epsilon**0.75 * _scales(first)
        if not np.isclose(_flat(again), _flat(first), 0, allowed, equal_nan=True).all():
            raise _Fault(f"changes from one run to the next{self.which}, so it has hidden state.")

    def _try_reverse(
        self,
        directions: dict[int, np.ndarray],
        tangents: dict[int, np.ndarray],
        by_result: Sequence[Arrays],
    ) -> None:
        is_finite = np.isfinite([_flat(self.centre), *tangents.values()]).all(axis=0)
        sizes = np.max([self.scale, *map(_scales, by_result)], axis=0)
        w = is_finite * self.random.standard_normal(len(sizes)) / np.where(sizes > 1e-30, sizes, 1)
        parts = np.split(w, np.cumsum([array.size for array in self.centre])[:-1])
        seeds = [part.reshape(y.shape).astype(y.dtype) for part, y in zip(parts, self.centre)]
        role = Role(self.order, ARGUMENTS)
        cotangents, values = self._run(role, [*self.along, *seeds])
        self._compare_values(values, by_result)
        self._require_repeated(cotangents, self._run(role, [*self.along, *seeds])[0])
        for i, cotangent in zip(self.runner.diff_arguments, cotangents):
            if i in directions and not np.isfinite(cotangent[directions[i] != 0]).all():
                self._doubt(i, "reverse mode gives NaN or infinity")

    def _disagreement(self, i: int, direction: np.ndarray, tangent: np.ndarray) -> str:
        """Compares `tangent` with differences. Returns an error message if it is surely wrong.

        If the differences can neither confirm nor refute it, that is recorded as a doubt.
        """
        curve = self._curve(i, direction)
        slope, error, *_ = (each[0] for each in slopes(curve))
        is_defined, gap = np.isfinite(curve.centre[0]), np.abs(tangent - slope)
        rounding = self.epsilon**0.6 * self.scale
        allowed = curve.rtol * np.maximum(np.abs(slope), np.abs(tangent)) + rounding
        is_flat = (slope == 0) & (error == 0)  # rounding can hide a slope
        is_wrong = is_defined & ~is_flat & np.isfinite(gap) & (gap > _CERTAIN * error + allowed)
        if is_wrong.any():
            worst = np.argmax(np.where(is_wrong, gap, 0))
            ends = np.cumsum([array.size for array in self.centre])
            result = self.runner.diff_results[int(np.searchsorted(ends, worst, "right"))]
            return (
                f"with respect to {self.runner.inputs[i].title}{self.which} disagrees with finite "
                f"differences. Along a random direction it is {tangent[worst]:.6g} for an element "
                f"of {self.runner.outputs[result].title}, and they give {slope[worst]:.6g} "
                f"± {error[worst]:.0e}. Enzyme differentiates the steps that the code takes. That "
                "goes wrong if it bisects, stops iterating early, or has a branch for just this "
                "point. If you need no derivative with respect to that argument, list it in fixed=."
            )
        size = _largest(np.where(is_defined, tangent, 0))
        if (is_defined & ~(gap <= curve.rtol * size + rounding)).any():
            self._doubt(i, f"the {self.noun} has a kink, a jump, noise or an edge of its domain")
        return ""

    def _doubt(self, i: int, cause: str) -> None:
        self.outcome.doubt = self.outcome.doubt or (
            f"jaxbind could not verify Enzyme's derivative of the {self.noun} {self.runner.name!r} "
            f"with respect to {self.runner.inputs[i].title}{self.which}: {cause} at this point."
        )

    def _curve(self, i: int, direction: np.ndarray) -> Curves:
        """g along a line, on which t = 1 moves each element by about its own size."""
        x, centre, role = self.point[i], _flat(self.centre), Role(self.order - 1, RESULTS)

        def sample(_: np.ndarray, offsets: np.ndarray) -> Samples:
            values = np.full((*offsets.shape, len(centre)), np.nan)
            for at in zip(*np.nonzero(np.isfinite(offsets))):
                moved = np.asarray(x + offsets[at] * direction.astype(float), x.dtype)
                try:
                    point = [*self.point[:i], moved, *self.point[i + 1 :]]
                    values[at] = _flat(self.runner.run(role, point, self.along)[0])
                except RuntimeError:
                    continue  # the probe has left the domain
            return Samples(offsets, values)

        one, epsilon = np.ones(1), np.full(len(centre), self.epsilon)
        return Curves(
            sample=sample,
            centre=centre[None],
            size=one,
            unit=one,
            resolution=self.epsilon * one,
            room=np.full((2, 1), np.inf),
            epsilon=epsilon,
            noise=epsilon,
            rtol=np.full(len(centre), 1e-3 if self.epsilon < 1e-10 else 2e-2),
            first_step=first_step(self.epsilon * one),
            starts=np.cumsum([0, *(array.size for array in self.centre if array.size)])[:-1],
        )
