"""The lines along which arguments move, and the values of a target on them."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._numerics.curves import Curves, Samples
from ..._numerics.slopes import FIRST_STEP_WITH_JUMPS, first_step
from .options import Differences, tolerances
from .packing import Arrays, Packing, packing_of, take, types_of

Array = np.ndarray

_LEAST_ROUNDINGS = 100  # a shorter fixed step, in units of epsilon, is wrong by a percent or more
_MOST_BANDS = 6
# A slope with less than this fraction of the allowed error is that of a smooth function. To count
# its error as noise would only add probes to the search for a second derivative.
_SMOOTH_ERROR = 1e-4
BATCH_ELEMENTS = 2**18  # of the arguments and results of one batch of lines: bounds the memory


def batches(count: int, elements_each: int) -> Iterator[slice]:
    size = max(1, BATCH_ELEMENTS // max(elements_each, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class Values(NamedTuple):
    """A row for each point. The other fields are there for slopes by differences, as in Samples."""

    values: Array
    errors: Array | None = None
    is_inexact: Array | None = None

    @classmethod
    def of_slopes(cls, slope: Array, error: Array, allowed: Array, rounding: Array) -> "Values":
        """First derivatives, as the values that the search for a second derivative looks at.

        Their whole estimated error counts as noise, and not only their rounding. The slope of a
        printed result is rough, but it changes smoothly while all its probes stay on the same
        stairs. A search that trusted it would shorten its step that far, and return the slope of
        that artefact with no warning.
        """
        is_rough = np.isfinite(error) & (error > _SMOOTH_ERROR * allowed)
        noise = np.maximum(rounding, np.where(is_rough, error, 0))
        return cls(slope, noise, error > allowed)


class Target(abc.ABC):
    """A function to take differences of, on many points at once.

    Attributes:
        results: How its results are packed.
        is_estimate: Its values come from differences themselves.
    """

    results: Packing
    is_estimate = False

    @abc.abstractmethod
    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        """Each operand has `count` rows, or one for all. A point that fails gives NaN."""

    @abc.abstractmethod
    def in_double(self, operands: Arrays) -> "Target | None":
        """The same for operands in double precision, unless it surely cannot take them."""

    def reference(self) -> "Target":
        """The target whose values show whether it can: one with the same operands and no error."""
        return self

    def locate(self, column: int) -> tuple[int, tuple[int, ...]] | None:
        """The leaf of the op's result that a column is, and the index in it, if it is one."""
        return None


class Lines(NamedTuple):
    """Lines x + t d, each with one element of x that moves fastest for its size: the pivot.

    Attributes:
        point: Which x.
        pivot: Its column. It moves away from zero, by t.
        directions: Each d, or None if only the pivots move.
    """

    point: Array
    pivot: Array
    directions: Array | None = None

    def of(self, chosen: Array | slice) -> "Lines":
        directions = None if self.directions is None else self.directions[chosen]
        return Lines(self.point[chosen], self.pivot[chosen], directions)

    def batches(self, elements_each: int) -> Iterator[slice]:
        """The lines must be sorted by point. A batch ends with a point, if a whole one fits.

        So the lines that are searched together do not depend on the other rows of a `vmap`.
        """
        start, size = 0, max(1, BATCH_ELEMENTS // max(elements_each, 1))
        while start < len(self.point):
            end = min(start + size, len(self.point))
            if end < len(self.point) and self.point[end] != self.point[start]:
                end = int(np.searchsorted(self.point, self.point[end]))
            yield slice(start, end)
            start = end


@dataclasses.dataclass
class Space:
    """A target around `count` points, of whose operands those at the positions `moving` vary.

    Attributes:
        bounds: The lower, then the upper bound of each of the op's arguments, if there are any.
        scales: The typical size of each of the op's arguments, if the user has given them.
        arguments: How the operands that vary are packed.
        x: Those operands, with a row for each point.
        typical: The typical size of each column.
    """

    target: Target
    operands: Arrays
    count: int
    moving: Sequence[int]
    options: Differences
    bounds: tuple[Arrays, Arrays] | None
    scales: Arrays | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        arrays = [self.operands[i] for i in self.moving]
        self.arguments = packing_of(types_of(arrays))
        self.x = self.arguments.pack(arrays, self.count)
        self.typical = np.ones(self.arguments.size)
        if self.scales is not None:
            self.typical = self.arguments.spread("scale", [self.scales[i] for i in self.moving])

    @functools.cached_property
    def unit(self) -> Array:
        """For each column at each point, the larger of its size and its typical size."""
        return np.maximum(np.abs(self.x), self.typical)

    @functools.cached_property
    def limits(self) -> Array:
        """The lower and the upper bound of each column."""
        assert self.bounds is not None
        lower, upper = ([side[i] for i in self.moving] for side in self.bounds)
        spread = functools.partial(self.arguments.spread, "bounds")
        return np.array([spread(lower, -math.inf), spread(upper, math.inf)])

    def orientation(self, lines: Lines) -> Array:
        return np.where(self.x[lines.point, lines.pivot] < 0, -1.0, 1.0)

    def lines_along(self, points: Array, tangents: Array) -> tuple[Lines, Array, Array]:
        """Splits each tangent into a sum of lines. Also returns each line's tangent and factor.

        An element that moved far slower than the pivot would be lost in rounding, so it goes on
        another line. So do tiny elements, which may need long steps, and those that face a bound.
        Tiny elements that move towards zero are apart too, or the long probe would have no room.
        """
        x = self.x[points]
        sizes, band = np.abs(x), float(self.arguments.epsilon.max()) ** -0.3
        remaining = (tangents != 0) & np.isfinite(x)
        if self.options.step:
            scales, kinds, band = self.unit[points], np.zeros(x.shape, int), math.inf
        else:
            scales = np.where(x == 0, self.typical, sizes)
            kinds = (scales < self.typical / band) * np.where(np.sign(tangents) * x < 0, 4, 2)
        if self.bounds is not None:
            below, above = x - self.limits[0], self.limits[1] - x
            ahead, behind = np.where(tangents > 0, [above, below], [below, above])
            kinds = kinds + ((ahead < behind) & (ahead < scales / 4))
        speeds = np.abs(tangents) / np.abs(tangents).max(axis=1, keepdims=True) / scales

        rows = np.arange(len(x))
        parts: list[tuple[Array, Array, Array]] = []
        while not parts or remaining.any():
            pivot = np.where(remaining, speeds, -1).argmax(axis=1)
            members = remaining & (kinds == kinds[rows, pivot, None])
            if len(parts) < _MOST_BANDS:
                members &= ~(speeds * band < speeds[rows, pivot, None])
            (used,) = np.nonzero(members.any(axis=1))
            parts.append((used, pivot[used], np.where(members, tangents, 0)[used]))
            remaining &= ~members
        owners, pivots, directions = map(np.concatenate, zip(*parts))
        order = np.argsort(owners, kind="stable")
        owners, pivots, directions = owners[order], pivots[order], directions[order]
        lines = Lines(points[owners], pivots)
        factors = tangents[owners, pivots] * self.orientation(lines)
        return lines._replace(directions=directions / factors[:, None]), owners, factors

    def sample(self, lines: Lines, offsets: Array, *, must_succeed: bool = False) -> Samples:
        """`offsets` has a row for each probe, and NaN where none is wanted."""
        start, sign = self.x[lines.point, lines.pivot], self.orientation(lines)
        ends = self.arguments.rounded(start + sign * offsets, lines.pivot)
        offsets = (ends - start) * sign
        line, probe = np.nonzero((np.isfinite(offsets) & (offsets != 0)).T)
        shape = (*offsets.shape, self.target.results.size)
        if not line.size:
            return Samples(offsets, np.full(shape, np.nan))

        points = lines.point[line]
        moved = self.x[points]
        if lines.directions is not None:
            directions = lines.directions[line]
            np.add(moved, offsets[probe, line, None] * directions, out=moved, where=directions != 0)
        moved[np.arange(len(line)), lines.pivot[line]] = ends[probe, line]
        found = self.target(self.operands_at(points, moved), len(line), must_succeed=must_succeed)
        if line.size == offsets.size:  # spares a copy, which is much of the time for large results
            values = found.values.reshape(shape[1], shape[0], shape[2]).swapaxes(0, 1)
        else:
            values = np.full(shape, np.nan)
            values[probe, line] = found.values
        if found.errors is None:
            return Samples(offsets, values)
        errors, is_inexact = np.zeros(values.shape), np.zeros(values.shape, bool)
        errors[probe, line], is_inexact[probe, line] = found.errors, found.is_inexact
        return Samples(offsets, values, errors, is_inexact)

    def operands_at(self, points: Array, moved: Array) -> Arrays:
        """The operands of these points, with the rows of `moved` in place of their x."""
        given = dict(zip(self.moving, self.arguments.unpack(moved)))
        return [
            given[i] if i in given else take([x], points)[0] for i, x in enumerate(self.operands)
        ]

    def extents(self, lines: Lines) -> tuple[Array, Array]:
        """The `size` and the `unit` of each line, as `Curves` defines them."""
        size = np.abs(self.x[lines.point, lines.pivot])
        if lines.directions is None:
            return size, self.unit[lines.point, lines.pivot]
        unit = np.fmin.reduce(self.unit[lines.point] / np.abs(lines.directions), axis=1)
        moves_nonzero = ((self.x[lines.point] != 0) & (lines.directions != 0)).any(axis=1)
        return np.where((size == 0) & moves_nonzero, unit, size), unit

    def curves(self, lines: Lines, centre: Array, jumps: Array | None = None) -> Curves:
        arguments, results = self.arguments.epsilon, self.target.results.epsilon
        (size, unit), epsilon = self.extents(lines), arguments[lines.pivot]
        resolution = epsilon * size
        if lines.directions is not None:
            sizes, speeds = np.abs(self.x[lines.point]), np.abs(lines.directions)
            spans = np.divide(sizes, speeds, out=np.zeros(sizes.shape), where=speeds > 0)
            epsilon = np.where(speeds > 0, arguments, 0).max(axis=1)
            resolution = np.minimum((spans * arguments).max(axis=1), epsilon**0.7 * size)
        noise = np.maximum(results, self.options.noise or 0)
        accuracy = np.maximum(epsilon, noise.min())
        step = first_step(accuracy**0.6 if self.target.is_estimate else accuracy)
        return Curves(
            sample=lambda chosen, offsets: self.sample(lines.of(chosen), offsets),
            centre=centre,
            size=size,
            unit=unit,
            resolution=resolution,
            room=self.room(lines),
            epsilon=results,
            noise=noise,
            rtol=tolerances(self.options, np.maximum(results, epsilon.max())),
            first_step=step if jumps is None else np.maximum(step, FIRST_STEP_WITH_JUMPS),
            starts=self.target.results.starts,
            jumps=jumps,
            may_go_far=self.scales is None and not self.options.noise,
            is_estimate=self.target.is_estimate,
        )

    def fixed_slopes(self, lines: Lines, centre: Callable[[Lines], Array]) -> Array:
        """Differences of the user's scheme. Near a bound, they use the other side."""
        relative = self.options.step
        epsilon = max(self.arguments.epsilon.max(), self.target.results.epsilon.max())
        assert relative is not None
        if relative < _LEAST_ROUNDINGS * epsilon:
            raise ValueError(
                f"finite_differences={relative:g} is lost in rounding at a precision of "
                f"{epsilon:.1e}. Pass True or a larger step, or compute in float64."
            )
        step = relative * self.unit[lines.point, lines.pivot]
        forwards, backwards = self.room(lines) / 2
        is_central = np.minimum(forwards, backwards) >= step
        reach = np.minimum(step, np.maximum(forwards, backwards))
        if self.options.scheme == "forward":
            offsets = np.where(forwards >= reach, reach, -reach)[None]
            (a,), (high,), *_ = self.sample(lines, offsets, must_succeed=True)
            return (high - centre(lines)) / a[:, None]
        reach = np.where(is_central | (forwards >= backwards), reach, -reach)
        offsets = np.stack([reach, np.where(is_central, -reach, reach / 2)])
        (a, b), (high, low), *_ = self.sample(lines, offsets, must_succeed=True)
        a, b = a[:, None], b[:, None]
        slopes = (high - low) / (a - b)
        if (edged := np.nonzero(~is_central)[0]).size:
            middle, a, b = centre(lines.of(edged)), a[edged], b[edged]
            far, near = (high[edged] - middle) / a, (low[edged] - middle) / b
            slopes[edged] = (a * near - b * far) / (a - b)
        return slopes

    def room(self, lines: Lines, *, keeps_signs: bool = False) -> Array:
        """How far t may go forwards, then backwards, until it meets a bound or, if asked, zero."""
        if self.bounds is None and not keeps_signs:
            return np.full((2, len(lines.point)), math.inf)
        if lines.directions is None:
            columns, directions = lines.pivot[:, None], self.orientation(lines)[:, None]
        else:
            columns, directions = np.arange(self.arguments.size), lines.directions
        x = self.x[lines.point[:, None], columns]
        lower, upper = (-math.inf, math.inf) if self.bounds is None else self.limits[:, columns]
        if keeps_signs:
            lower = np.maximum(lower, np.where(x > 0, 0, -math.inf))
            upper = np.minimum(upper, np.where(x < 0, 0, math.inf))
        below, above = np.maximum(x - lower, 0), np.maximum(upper - x, 0)
        gaps = np.where(directions > 0, [above, below], [below, above])
        return np.where(directions != 0, gaps / np.abs(directions), math.inf).min(axis=2)
