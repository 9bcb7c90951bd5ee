"""A target's slopes along lines, in double precision if it can take that, and confirmed."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..._numerics.curves import Slopes
from .first_stencil import quick_slopes
from .lines import Array, Lines, Space
from .long_probe import LongProbe
from .packing import take, wide_dtype

# Takes the points of some lines and a size for each of their elements, and gives weighted sums.
Weigh = Callable[[Array, Array], Array]

_AGREEMENT = 1e-2  # between single and double precision, if the function takes both
_SAMPLE = 32  # of the elements of an elementwise op, this many get a long probe at first


class Search:
    """Finds slopes in one `Space`. The values at its points may be known already, as `centre`.

    If it is not `outermost`, it serves the search for a second derivative. That has chosen the
    precision, and its points may lie where the target fails.
    """

    def __init__(self, space: Space, centre: Array | None, *, outermost: bool) -> None:
        self._space, self._outermost = space, outermost
        count, size = space.count, space.target.results.size
        others = (x[0].size for x in space.operands if len(x) > 1)
        self.line_elements = space.arguments.size + size + sum(others)
        self._centre = _Lazily(count, size, self._evaluate, centre)
        self._double_centre = _Lazily(count, size, self._evaluate_in_double)
        # For each point: whether to probe in double precision, and whether its value differs there.
        self._takes_double, self._differs = np.zeros((2, count), bool)

    def along(
        self,
        lines: Lines,
        weigh: Weigh | None = None,
        extra: int = 0,
        *,
        is_elementwise: bool = False,
    ) -> Iterator[tuple[Array, Slopes]]:
        """In batches, the indices of some lines and their slopes. The lines are sorted by point.

        If the long probe finds jumps, lines come again, and the later slopes are the ones to keep.
        The caller needs `extra` elements of memory for each line.
        """
        each, every = self.line_elements + extra, np.arange(len(lines.point))
        if not every.size:
            return
        self.require_within_bounds(lines)
        if self._space.options.step:
            for batch in lines.batches(each):
                slope = self._space.fixed_slopes(
                    lines.of(batch), lambda some: self._centre.at(some.point)
                )
                yield (
                    every[batch],
                    Slopes(slope, *np.zeros((3, *slope.shape)), *np.zeros((2, len(slope)))),
                )
            return
        if self._double is not None:
            self._double_centre.at(lines.point)
        is_double = self._takes_double[lines.point]
        for space, chosen in ((self._double, every[is_double]), (self._space, every[~is_double])):
            if space is not None and chosen.size:
                yield from self._confirmed(space, lines, chosen, weigh, each, is_elementwise)

    def centre(self, points: Array) -> Array:
        return self._centre.at(points)

    def space_to_probe(self, point: int) -> tuple[Space, Array]:
        """The space that `along` would choose at this point, and the values there."""
        at, space = np.array([point]), self._space
        if self._double is not None and not space.options.step:
            self._double_centre.at(at)
            space = self._double if self._takes_double[point] else space
        return space, self._centre_in(space)(at)[0]

    def disagreement(self, point: int) -> tuple[Array, Array] | None:
        """The values in the arguments' own precision and in double, if they differ here."""
        if not self._differs[point]:
            return None
        return self._centre.at(np.array([point]))[0], self._double_centre.at(np.array([point]))[0]

    def _confirmed(
        self,
        space: Space,
        lines: Lines,
        chosen: Array,
        weigh: Weigh | None,
        each: int,
        is_elementwise: bool,
    ) -> Iterator[tuple[Array, Slopes]]:
        long_probe, centre = LongProbe(space), self._centre_in(space)
        for batch in lines.of(chosen).batches(each):
            part = lines.of(chosen[batch])
            found = self._slopes(space, part, weigh, None)
            long_probe.add(part, found)
            yield chosen[batch], found
        if space.target.is_estimate:  # its values have had their own long probes
            return
        points = np.flatnonzero(np.bincount(lines.point[chosen]))
        if is_elementwise and len(points) > _SAMPLE:
            # All elements are values of one function. If a sample shows no jumps, the others are
            # spared probes that would double the cost.
            sample = points[(np.arange(_SAMPLE) * 0.618034 % 1 * len(points)).astype(int)]
            if not long_probe.jumps(sample, centre(sample)).any():
                return
        jumps = long_probe.jumps(points, centre(points))
        if not jumps.any():
            return
        owners = np.searchsorted(points, lines.point[chosen])
        has_jumps = np.asarray(jumps.any(axis=1))[owners]
        chosen, owners = chosen[has_jumps], owners[has_jumps]
        for batch in lines.of(chosen).batches(each):
            found = self._slopes(space, lines.of(chosen[batch]), weigh, jumps[owners[batch]])
            yield chosen[batch], found

    def _slopes(
        self, space: Space, lines: Lines, weigh: Weigh | None, jumps: Array | None
    ) -> Slopes:
        centre = self._centre_in(space)(lines.point)
        curves = space.curves(lines, centre, jumps)
        curves.point = lines.point
        if weigh is not None:
            curves.weigh = lambda some, sizes: weigh(lines.point[some], sizes)
        if not (is_defined := np.isfinite(centre).any(axis=1)).all():
            curves.room = np.where(is_defined, curves.room, 0)  # no probes where f has failed
        found = quick_slopes(curves)
        if space is self._double and (differs := np.nonzero(self._differs[lines.point])[0]).size:
            # The user gets the value in single precision, so a slope is in doubt unless it is that
            # function's too. An optimiser may stall there, and then its slope is 0.
            single = self._slopes(self._space, lines.of(differs), weigh, None)
            gap = np.abs(single.slope - found.slope[differs])
            is_apart = gap > single.allowed + 4 * single.error
            found.error[differs] = np.fmax(found.error[differs], np.where(is_apart, gap, 0))
        return found

    def _centre_in(self, space: Space) -> Callable[[Array], Array]:
        return (self._centre if space is self._space else self._double_centre).at

    @functools.cached_property
    def _double(self) -> Space | None:
        space = self._space
        if not self._outermost or space.arguments.is_wide:
            return None
        operands = [x.astype(wide_dtype(x.dtype), copy=False) for x in space.operands]
        if (target := space.target.in_double(operands)) is None:
            return None
        return dataclasses.replace(space, target=target, operands=operands)

    def _evaluate(self, points: Array) -> Array:
        operands = take(self._space.operands, points)
        return self._space.target(operands, len(points), must_succeed=self._outermost).values

    def _evaluate_in_double(self, points: Array) -> Array:
        """Also decides, for each of the points, whether the target takes double precision."""
        single, double, count = self._space, self._double, len(points)
        assert double is not None
        operands, reference = take(double.operands, points), double.target.reference()
        values = seen = double.target(operands, count).values
        expected = self._centre.at(points)
        if reference is not double.target:
            seen = reference(operands, count).values
            expected = single.target.reference()(take(single.operands, points), count).values
        agrees = self._agree(expected, seen, reference.results.starts)
        self._takes_double[points] = agrees
        (others,) = np.nonzero(~agrees & (np.isfinite(seen) | ~np.isfinite(expected)).all(axis=1))
        if others.size:
            # A function that reads a double's bytes as singles gives another value too. It is told
            # apart by a change of the low 32 bits, which is tiny in a double but makes
            # that single 1.41.
            at = points[others]
            bits = np.ascontiguousarray(double.x[at]).view(np.int64)
            moved = (bits >> 32 << 32 | 0x3FB504F3).view(np.float64)
            moved = np.where(np.isfinite(double.x[at]), moved, double.x[at])
            moved = moved if double.bounds is None else moved.clip(*double.limits)
            nearby = reference(double.operands_at(at, moved), len(at)).values
            reads_doubles = self._agree(seen[others], nearby, reference.results.starts)
            self._takes_double[at] = self._differs[at] = reads_doubles
        return values

    def _agree(self, expected: Array, seen: Array, starts: Array) -> Array:
        is_finite = np.isfinite(expected)
        gaps = np.maximum.reduceat(np.where(is_finite, np.abs(seen - expected), 0), starts, axis=1)
        sizes = np.maximum.reduceat(np.where(is_finite, np.abs(expected), 0), starts, axis=1)
        limit = max(_AGREEMENT, 8 * self._space.arguments.epsilon.max())
        # A value below the range of single precision is rightly 0 there.
        return np.asarray(np.all(gaps <= limit * sizes + np.finfo(np.float32).tiny, axis=1))

    def require_within_bounds(self, lines: Lines) -> None:
        space = self._space
        if space.bounds is None or not self._outermost:
            return
        lower, upper = space.arguments.rounded(space.limits, np.arange(space.arguments.size))
        if lines.directions is None:
            points, columns = lines.point, lines.pivot
        else:
            rows, columns = np.nonzero(lines.directions)
            points = lines.point[rows]
        x = space.x[points, columns]
        for k in np.nonzero((x < lower[columns]) | (x > upper[columns]))[0][:1]:
            raise ValueError(
                f"an argument is {x[k]:.9g}, outside its bounds [{lower[columns[k]]:.9g}, "
                f"{upper[columns[k]]:.9g}]. Keep it inside, or widen Differences(bounds=)."
            )


class _Lazily:
    """A row of values for each point, computed when first asked for."""

    def __init__(
        self, count: int, size: int, compute: Callable[[Array], Array], known: Array | None = None
    ) -> None:
        self._compute, self._is_known = compute, np.full(count, known is not None)
        self._rows = np.empty((count, size)) if known is None else known

    def at(self, points: Array) -> Array:
        if (missing := points[~self._is_known[points]]).size:
            missing = np.unique(missing)
            self._rows[missing], self._is_known[missing] = self._compute(missing), True
        return self._rows[points]
