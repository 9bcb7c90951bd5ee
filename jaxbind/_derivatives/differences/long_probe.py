"""Confirms all the slopes at a point with a few probes on one long line (see `_numerics.jumps`)."""

import numpy as np

from ..._numerics.curves import Slopes
from ..._numerics.jumps import measure_jumps
from .lines import Array, Lines, Space, batches
from .options import tolerances

_MARGIN = 4  # times the estimated error of a slope
_LENGTHS = 1.0, 1 / 16
_ROUNDINGS = 1000  # extrapolation from the long probes magnifies their rounding about this much


def lengths_of(space: Space, lines: Lines, spans: Array, place: Array) -> Array:
    """How far the probe goes along each line. `place` counts the lines of each point."""
    # Unequal lengths keep the errors of two lines from cancelling, as in x[0] - x[1].
    turns = place * 0.618034
    length = spans * (1 - 0.3 * (turns - np.floor(turns)))
    if space.bounds is None and lines.directions is None:  # no span reaches zero
        return length
    forwards, backwards = space.room(lines, keeps_signs=True) / 2
    is_back = (forwards < length) & (backwards > forwards)
    return np.where(is_back, -np.minimum(length, backwards), np.minimum(length, forwards))


class LongProbe:
    """At each point, its direction is a sum of the lines that are added, each as long as its span.

    The slopes along those lines then predict the slope along it.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._direction = np.zeros(space.x.shape)
        self._slope, self._variance = np.zeros((2, space.count, space.target.results.size))
        self._may_overlap = False
        epsilon = np.maximum(space.target.results.epsilon, space.arguments.epsilon.max())
        self._rtol = tolerances(space.options, epsilon)
        self._step = np.full(space.count, np.inf)  # the shortest, as a fraction of the direction

    def add(self, lines: Lines, found: Slopes) -> None:
        """The lines must be sorted by point."""
        if not found.span.any():
            return
        first = np.searchsorted(lines.point, lines.point)
        place = np.arange(len(first)) - first
        starts, length = (
            np.flatnonzero(place == 0),
            lengths_of(self._space, lines, found.span, place),
        )
        points = lines.point[starts]

        def sums(weights: Array, rows: Array) -> Array:
            if len(starts) == 1 and rows.shape[1] > 1:  # many times quicker than `reduceat`
                return np.einsum("l,lm->m", weights, rows)
            return np.add.reduceat(weights[:, None] * rows, starts)

        if lines.directions is None:
            self._direction[lines.point, lines.pivot] += length * self._space.orientation(lines)
        else:
            self._direction[points] += sums(length, lines.directions)
            self._may_overlap = True
        self._slope[points] += sums(length, found.slope)
        # The errors of the lines add up as squares. A sum of the plain errors would be so large
        # that it hid a wrong slope among many right ones.
        slack = np.maximum(found.error, found.rounding)
        slack *= _MARGIN
        slack += self._rtol * np.abs(found.slope)
        self._variance[points] += sums(length**2, np.square(slack, out=slack))
        steps = np.fmin.reduceat(found.step / np.abs(length), starts)
        self._step[points] = np.fmin(self._step[points], steps)

    def jumps(self, points: Array, centre: Array) -> Array:
        """For each element at these points, the height of the jumps that spoil its slopes, or 0."""
        jumps, each = np.zeros(centre.shape), 2 * (self._space.arguments.size + centre.shape[1])
        (rows,) = np.nonzero(self._direction[points].any(axis=1))
        # A probe that leaves the domain confirms nothing, so a shorter one follows.
        for length in _LENGTHS:
            has_failed = np.zeros(len(rows), bool)
            for batch in batches(len(rows), each):
                some = rows[batch]
                found, has_failed[batch] = self._measure(points[some], centre[some], length)
                jumps[some] = np.maximum(jumps[some], found)
            if not (rows := rows[has_failed]).size:
                break
        return jumps

    def _measure(self, points: Array, centre: Array, length: float) -> tuple[Array, Array]:
        """The jumps along this fraction of the direction, and the points where a probe failed."""
        space, direction = self._space, self._direction[points]
        factor = np.full((len(points), 1), length)
        if self._may_overlap:  # where several lines move the same element, their sum may go too far
            whole = Lines(points, np.zeros(len(points), int), direction)
            room = np.minimum(space.room(whole, keeps_signs=True)[0], space.extents(whole)[1]) / 2
            factor *= np.minimum(room, 1)[:, None]
        x, direction = space.x[points], direction * factor
        has_failed = np.zeros(len(points), bool)

        def sample(chosen: Array, offsets: Array) -> Array:
            moves = offsets[..., None] * direction[chosen]
            moved = np.where(moves == 0, x[chosen], x[chosen] + moves)  # keeps the sign of a zero
            at = np.tile(points[chosen], len(offsets))
            found = space.target(space.operands_at(at, moved.reshape(len(at), -1)), len(at))
            values = found.values.reshape(*offsets.shape, -1)
            if not (is_finite := np.isfinite(values)).all():
                has_failed[chosen[(np.isfinite(centre[chosen]) & ~is_finite).any(axis=(0, 2))]] = (
                    True
                )
            return values

        slope, tolerance = factor * self._slope[points], factor * np.sqrt(self._variance[points])
        tolerance += _ROUNDINGS * space.target.results.epsilon * np.abs(centre)
        step = self._step[points] / factor[:, 0]
        return measure_jumps(sample, centre, slope, tolerance, step, self._rtol), has_failed
