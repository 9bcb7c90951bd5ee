"""The lines along which arguments move, and the values of a target on them."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._numerics.curves import Curves, Samples
from ..._numerics.slopes import first_step
from .options import Differences, tolerances
from .packing import Arrays, Packing, packing_of, take, types_of

Array = np.ndarray

_LEAST_ROUNDINGS = 100  # a shorter fixed step, in units of epsilon, is wrong by a percent or more
_MOST_BANDS = 6


class Values(NamedTuple):
    """A row for each point. The other fields are there for slopes by differences, as in Samples."""

    values: Array
    errors: Array | None = None
    is_inexact: Array | None = None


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

    def witness(self) -> "Target":
        """What shows whether it can: a target with the same operands and more exact values."""
        return self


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


@dataclasses.dataclass
class Space:
    """A target around `count` points, of whose operands those at the positions `moving` vary.

    Attributes:
        bounds: The lower, then the upper bound of each of the op's arguments, if there are any.
    """

    target: Target
    operands: Arrays
    count: int
    moving: Sequence[int]
    options: Differences
    bounds: tuple[Arrays, Arrays] | None

    def __post_init__(self) -> None:
        arrays = [self.operands[i] for i in self.moving]
        self.arguments = packing_of(types_of(arrays))
        self.x = self.arguments.pack(arrays, self.count)

    @functools.cached_property
    def limits(self) -> Array:
        """The lower and the upper bound of each column."""
        assert self.bounds is not None
        pairs = zip(self.bounds, (-math.inf, math.inf))
        return np.array([self.arguments.limits([b[i] for i in self.moving], m) for b, m in pairs])

    def orientation(self, lines: Lines) -> Array:
        return np.where(self.x[lines.point, lines.pivot] < 0, -1.0, 1.0)

    def lines_along(self, points: Array, tangents: Array) -> tuple[Lines, Array, Array]:
        """Splits each tangent into a sum of lines. Also returns each line's tangent and factor.

        An element that moved far slower than the pivot would be lost in rounding, so it goes on
        another line. So do tiny elements, which may need long steps, and those that face a bound.
        """
        x = self.x[points]
        sizes, band = np.abs(x), float(self.arguments.epsilon.max()) ** -0.3
        remaining = (tangents != 0) & np.isfinite(x)
        if self.options.step:
            scales, kinds, band = np.maximum(sizes, 1), np.zeros(x.shape, int), math.inf
        else:
            scales = np.where(x == 0, 1, sizes)
            kinds = 2 * (scales < 1 / band)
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
        lines = Lines(points[owners], pivots)
        factors = tangents[owners, pivots] * self.orientation(lines)
        return lines._replace(directions=directions / factors[:, None]), owners, factors

    def sample(self, lines: Lines, offsets: Array, *, must_succeed: bool = False) -> Samples:
        """`offsets` has a row for each probe, and NaN where none is wanted."""
        start, sign = self.x[lines.point, lines.pivot], self.orientation(lines)
        ends = self.arguments.rounded(start + sign * offsets, lines.pivot)
        offsets = (ends - start) * sign
        line, probe = np.nonzero((np.isfinite(offsets) & (offsets != 0)).T)
        values = np.full((*offsets.shape, self.target.results.size), np.nan)
        if not line.size:
            return Samples(offsets, values)

        points = lines.point[line]
        moved = self.x[points]
        if lines.directions is not None:
            directions = lines.directions[line]
            np.add(moved, offsets[probe, line, None] * directions, out=moved, where=directions != 0)
        moved[np.arange(len(line)), lines.pivot[line]] = ends[probe, line]
        given = dict(zip(self.moving, self.arguments.unpack(moved)))
        operands = [
            given[i] if i in given else take([x], points)[0] for i, x in enumerate(self.operands)
        ]
        found = self.target(operands, len(line), must_succeed=must_succeed)
        values[probe, line] = found.values
        if found.errors is None:
            return Samples(offsets, values)
        errors, is_inexact = np.zeros(values.shape), np.zeros(values.shape, bool)
        errors[probe, line], is_inexact[probe, line] = found.errors, found.is_inexact
        return Samples(offsets, values, errors, is_inexact)

    def curves(self, lines: Lines, centre: Array) -> Curves:
        arguments, results = self.arguments.epsilon, self.target.results.epsilon
        size = np.abs(self.x[lines.point, lines.pivot])
        epsilon, unit = arguments[lines.pivot], np.maximum(size, 1)
        resolution = epsilon * size
        if lines.directions is not None:
            sizes, speeds = np.abs(self.x[lines.point]), np.abs(lines.directions)
            spans = np.divide(sizes, speeds, out=np.zeros(sizes.shape), where=speeds > 0)
            epsilon = np.where(speeds > 0, arguments, 0).max(axis=1)
            size = np.where((size == 0) & spans.any(axis=1), 1, size)
            resolution = np.minimum((spans * arguments).max(axis=1), epsilon**0.7 * size)
            unit = np.fmin.reduce(np.maximum(sizes, 1) / speeds, axis=1)
        noise = np.maximum(results, self.options.noise or 0)
        accuracy = np.maximum(epsilon, noise.min())
        return Curves(
            sample=lambda chosen, offsets: self.sample(lines.of(chosen), offsets),
            centre=centre,
            size=size,
            unit=unit,
            resolution=resolution,
            room=self._room(lines),
            epsilon=results,
            noise=noise,
            rtol=tolerances(self.options, np.maximum(results, epsilon.max())),
            first_step=first_step(accuracy**0.6 if self.target.is_estimate else accuracy),
            starts=self.target.results.starts,
            is_estimate=self.target.is_estimate,
        )

    def fixed_slopes(self, lines: Lines, centre: Callable[[Array], Array]) -> Array:
        """Central differences, or the same order on one side where a bound is in the way."""
        relative = self.options.step
        epsilon = max(self.arguments.epsilon.max(), self.target.results.epsilon.max())
        assert relative is not None
        if relative < _LEAST_ROUNDINGS * epsilon:
            raise ValueError(
                f"finite_differences={relative:g} is lost in rounding at a precision of "
                f"{epsilon:.1e}. Pass True or a larger step, or compute in float64."
            )
        step = relative * np.maximum(np.abs(self.x[lines.point, lines.pivot]), 1)
        forwards, backwards = self._room(lines) / 2
        is_central = np.minimum(forwards, backwards) >= step
        reach = np.minimum(step, np.maximum(forwards, backwards))
        reach = np.where(is_central | (forwards >= backwards), reach, -reach)
        offsets = np.stack([reach, np.where(is_central, -reach, reach / 2)])
        (a, b), (high, low), *_ = self.sample(lines, offsets, must_succeed=True)
        a, b = a[:, None], b[:, None]
        slopes = (high - low) / (a - b)
        if (edged := np.nonzero(~is_central)[0]).size:
            middle, a, b = centre(lines.point[edged]), a[edged], b[edged]
            far, near = (high[edged] - middle) / a, (low[edged] - middle) / b
            slopes[edged] = (a * near - b * far) / (a - b)
        return slopes

    def _room(self, lines: Lines) -> Array:
        """How far t may go forwards, then backwards."""
        if self.bounds is None:
            return np.full((2, len(lines.point)), math.inf)
        if lines.directions is None:
            x, limits = self.x[lines.point, lines.pivot, None], self.limits[:, lines.pivot, None]
            directions = self.orientation(lines)[:, None]
        else:
            x, limits, directions = self.x[lines.point], self.limits, lines.directions
        below, above = np.maximum(x - limits[0], 0), np.maximum(limits[1] - x, 0)
        gaps = np.where(directions > 0, [above, below], [below, above])
        return np.where(directions != 0, gaps / np.abs(directions), math.inf).min(axis=2)
