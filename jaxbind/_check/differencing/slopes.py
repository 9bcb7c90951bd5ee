"""A subject's slopes along some directions, by the search that `finite_differences=True` uses."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._derivatives.differences import Differences
from ..._derivatives.differences.derivative import Derivative
from ..._derivatives.differences.lines import Lines, Space, Target, Values
from ..._derivatives.differences.options import tolerances
from ..._derivatives.differences.packing import packing_of, types_of
from ..._numerics.curves import Curves
from ..._numerics.slopes import first_step
from ..numerics import Arrays, finite
from ..subject import Subject, UserCodeFailed, replaced, run


class FirstStep(NamedTuple):
    """The first step of a search, as `factor` times the usual one.

    The usual step is relative to x, or to 1 if `is_for_unit` is set.
    """

    factor: float
    is_for_unit: bool = False


# The ratios between these factors are irrational, and so are their ratios to 1, which an op's own
# differences use. Otherwise the steps of all searches could line up with the same rounding steps of
# f, and agree on a wrong slope.
_FIRST, FAR = FirstStep(0.7**0.5), FirstStep(1.3**0.5, is_for_unit=True)
REPEATS = FirstStep(0.22**0.5), FirstStep(0.41**0.5), FirstStep(1.93**0.5)


class Measured(NamedTuple):
    """A row for each direction, and a column for each number that is observed.

    Attributes:
        slope: NaN where the value is not finite, or where no probes succeeded.
        error: Its estimated error.
        size: The slope's size or, near a maximum or a minimum, how much it changes within a step.
        is_flat: The number did not change at all.
    """

    slope: np.ndarray
    error: np.ndarray
    size: np.ndarray
    is_flat: np.ndarray

    def summed(self, weights: np.ndarray) -> "Measured":
        """The slopes of weighted sums of the columns, one for each row of `weights` (real parts).

        Errors are added in quadrature, so the weights must have random signs.
        """

        def column(row: np.ndarray) -> tuple[Any, ...]:
            (used,) = np.nonzero(row)
            slope, error, size = (each[:, used] * row[used] for each in self[:3])
            error, size = (np.hypot.reduce(np.abs(each), axis=1) for each in (error, size))
            return slope.sum(axis=1).real, error, size, self.is_flat[:, used].all(axis=1)

        return Measured(*(np.transpose(field) for field in zip(*map(column, weights))))


class Differencer:
    """Measures the slopes of the results `outputs` with respect to the arguments `group`."""

    def __init__(self, subject: Subject, group: Sequence[int], outputs: Sequence[int]) -> None:
        self.subject, self.group, self.outputs = subject, group, outputs

    def along(
        self,
        directions: Sequence[Arrays],
        start: FirstStep = _FIRST,
        columns: np.ndarray | None = None,
    ) -> Measured:
        """`columns` chooses among the elements of the results, by sorted flat indices."""
        subject, target = self.subject, _Results(self.subject, self.group, self.outputs, columns)
        space, tangents = self._space(target, directions, start)
        found = Derivative(space, target.centre).slopes_along(tangents[None])

        slope, error, allowed, rounding = found[:, 0]
        is_flat = (slope == 0) & (error == 0)
        # As in 1 - erf(9), a slope may be lost in the rounding of a number near 1.
        speed = np.abs(finite(tangents / space.unit)).max(axis=1, keepdims=True)
        epsilon = subject.tolerance.epsilon
        lost = np.fmax(error, rounding) + 2 * epsilon * speed / first_step(epsilon)
        error = np.where(slope == 0, lost, error)
        slope, error, size, changes = map(
            target.elements, (slope, error, allowed / space.options.rtol, ~is_flat)
        )
        return Measured(slope, np.abs(error), np.abs(size), changes == 0)

    def is_ignored(self, direction: Arrays) -> bool:
        """Whether the results stay exactly the same even at long steps along this direction."""
        target = _Results(self.subject, self.group, self.outputs, None)
        space, tangents = self._space(target, [direction], _FIRST)
        lines, _, _ = space.lines_along(np.zeros(1, int), tangents)
        unit = space.extents(lines)[1]
        forwards, backwards = np.minimum(space.room(lines, keeps_signs=True), unit) / 2
        longest = np.where(forwards >= backwards, forwards, -backwards)
        # A result that jitters by rounding could return to its value at one step by chance.
        values = space.sample(lines, longest * np.array([[1], [0.61], [0.23]])).values
        return bool(((values == target.centre) | np.isnan(target.centre)).all())

    def _space(
        self, target: Target, directions: Sequence[Arrays], start: FirstStep
    ) -> tuple[Space, np.ndarray]:
        """The space around the subject's point, and the directions as its packed tangents."""
        subject, group = self.subject, self.group
        # The search aims at about a thousandth of its tolerance.
        usual = tolerances(Differences(noise=subject.noise), np.array(subject.tolerance.epsilon))
        rtol = min(float(usual), 1000 * subject.tolerance.differences)
        options = Differences(noise=subject.noise, rtol=rtol)
        x, bounds = [np.asarray(subject.point[i])[None] for i in group], subject.bounds
        if bounds:
            bounds = [bounds[0][i] for i in group], [bounds[1][i] for i in group]
        scales = subject.scales and [subject.scales[i] for i in group]
        space = _Space(target, x, 1, range(len(x)), options, bounds, subject, start, scales=scales)
        return space, space.arguments.pack(list(map(np.stack, zip(*directions))), len(directions))


class _Results(Target):
    def __init__(
        self,
        subject: Subject,
        group: Sequence[int],
        outputs: Sequence[int],
        columns: np.ndarray | None,
    ) -> None:
        self._subject, self._group = subject, group
        self._parts: dict[int, Any] = dict.fromkeys(outputs, slice(None))
        if columns is not None:
            edges = np.cumsum([0, *(subject.results[k].size for k in outputs)])
            for k, start, end in zip(outputs, edges, edges[1:]):
                self._parts[k] = columns[(start <= columns) & (columns < end)] - start
        values = self._chosen(subject.results)
        self.results = packing_of(types_of(values))
        self.centre = self.results.pack(values, 1)

    def _chosen(self, results: Arrays) -> Arrays:
        return [results[k].reshape(1, -1)[:, part] for k, part in self._parts.items()]

    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        subject, values = self._subject, np.full((count, self.results.size), np.nan)
        for row in range(count):
            point = replaced(subject.point, self._group, [x[row, ...] for x in operands])
            with contextlib.suppress(UserCodeFailed):  # outside the domain
                values[row] = self.results.pack(self._chosen(run(subject.function, point)), 1)
        return Values(values)

    def in_double(self, operands: Arrays) -> None:
        return None

    def elements(self, columns: np.ndarray) -> np.ndarray:
        """Merges the real and imaginary columns of each complex element into one column."""
        arrays = self.results.unpack(columns.astype(float), keep_wide=True)
        return np.concatenate(arrays, axis=1)


@dataclasses.dataclass
class _Space(Space):
    subject: Subject
    start: FirstStep

    def curves(self, lines: Lines, centre: np.ndarray, jumps: np.ndarray | None = None) -> Curves:
        curves, subject = super().curves(lines, centre, jumps), self.subject
        # The function may pass through a narrower float than its arguments and results have.
        curves.epsilon = np.maximum(curves.epsilon, subject.tolerance.epsilon)
        curves.noise = np.maximum(curves.noise, curves.epsilon)
        curves.resolution = curves.resolution * max(
            1, subject.tolerance.epsilon / self.arguments.epsilon.max()
        )
        step = np.minimum(first_step(curves.noise.min()), (subject.step or 1) / 2)
        if jumps is not None:
            step = max(step, min(curves.first_step.min(), (subject.step or 1) / 2))
        curves.first_step = np.full(len(centre), step * self.start.factor)
        if self.start.is_for_unit:
            return dataclasses.replace(curves, size=curves.unit)
        return curves

    def room(self, lines: Lines, *, keeps_signs: bool = False) -> np.ndarray:
        room = super().room(lines, keeps_signs=keeps_signs)
        if not self.subject.step:
            return room
        return np.minimum(room, 2 * self.subject.step * self.extents(lines)[1])
