"""A target's derivatives at some points, in double precision if it can take that."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._numerics.curves import Slopes
from ..._numerics.slopes import slopes
from .lines import Array, Lines, Space, Values
from .packing import Arrays, take, wide_dtype

BATCH_ELEMENTS = 2**18  # of the arguments and results of one batch of lines: bounds the memory
_AGREEMENT = 1e-2  # between single and double precision, if the function takes both


class Doubt(NamedTuple):
    """A derivative whose estimated error is above its tolerance.

    Attributes:
        operands: The point.
        argument: The position of the operand that moved.
        element: The index in it of what moved most.
    """

    operands: Arrays
    argument: int
    element: tuple[int, ...]
    slope: float
    error: float


def batches(count: int, elements_each: int) -> Iterator[slice]:
    size = max(1, BATCH_ELEMENTS // max(elements_each, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def contract(weights: Array, points: Array, columns: Array) -> Array:
    """Sums each row of `columns` with each of its point's weights. A weight of 0 hides a NaN."""

    def sums(weights: Array, columns: Array) -> Array:
        if len(weights) == 1:
            return columns @ weights[0].T
        return np.einsum("lkm,lm->lk", weights[points], columns)

    is_finite = np.isfinite(columns)
    if is_finite.all():
        return sums(weights, columns)
    is_spoiled = sums((weights != 0).astype(float), (~is_finite).astype(float)) > 0
    return np.where(is_spoiled, np.nan, sums(weights, np.where(is_finite, columns, 0)))


class Derivative:
    """Seeds and derivatives are packed. Their axes are the points, the seeds and the columns.

    The `errors` of a derivative are those that rounding and the declared noise cause.
    """

    def __init__(
        self,
        space: Space,
        centre: Array | None = None,
        on_doubt: Callable[[Doubt], None] | None = None,
    ) -> None:
        """Without `on_doubt` it serves an outer derivative, which judges it and may overstep."""
        self._space, self._on_doubt = space, on_doubt
        self._n_in, self._n_out = space.arguments.size, space.target.results.size
        others = (x[0].size for x in space.operands if len(x) > 1)
        self._line_elements = self._n_in + self._n_out + sum(others)
        self._centre = _Lazily(space.count, self._n_out, self._evaluate, centre)
        self._double_centre = _Lazily(space.count, self._n_out, self._evaluate_in_double)
        self._needs_single = np.zeros(space.count, bool)

    def jvp(self, tangents: Array) -> Values:
        found = self.slopes_along(tangents)
        return Values(found.slope, found.rounding, found.error > found.allowed)

    def slopes_along(self, tangents: Array) -> Slopes:
        count, n_seeds, _ = tangents.shape
        rows = tangents.reshape(count * n_seeds, self._n_in)
        totals = np.zeros((4, len(rows), self._n_out))
        for batch in batches(len(rows) if self._n_in and self._n_out else 0, self._line_elements):
            points, seeds = np.arange(batch.start, batch.stop) // n_seeds, rows[batch]
            is_nan = ~np.isfinite(seeds) | (np.isnan(self._space.x[points]) & (seeds != 0))
            is_nan = is_nan.any(axis=1)
            seeds = np.where(is_nan[:, None], 0, seeds)
            lines, owners, factors = self._space.lines_along(points, seeds)
            sums = totals[:, batch]
            sums[0, is_nan] = np.nan
            if not len(owners):
                continue
            self._require_within_bounds(lines)
            found = np.array(self._slopes(lines)) * np.abs(factors)[:, None]
            found[0] *= np.sign(factors)[:, None]
            np.add.at(sums.swapaxes(0, 1), owners, found.swapaxes(0, 1))
            is_off = ~(sums[1] <= sums[2])[owners] & ~(found[1] <= found[2])
            self._report(lines, is_off, sums[0, owners], sums[1, owners])
        return Slopes(*totals.reshape(4, count, n_seeds, self._n_out))

    def vjp(self, cotangents: Array) -> Values:
        space = self._space
        weights = space.target.results.conjugate(cotangents)
        sizes = np.where(np.isfinite(weights), np.abs(weights), 0)
        is_used = (weights != 0).any(axis=1)
        totals = np.zeros((3, space.count, self._n_in, weights.shape[1]))
        totals[0, np.isnan(space.x) & is_used.any(axis=1, keepdims=True)] = np.nan
        extra = weights.shape[1] * (self._n_out if space.count > 1 else 1)
        for lines in self._axes(is_used.any(axis=1), extra):
            points = lines.point
            found = self._slopes(lines, is_used[points], sizes)
            slope = contract(weights, points, found.slope) * space.orientation(lines)[:, None]
            error, allowed, rounding = (contract(sizes, points, each) for each in found[1:])
            totals[:, points, lines.pivot] = slope, rounding, error > allowed
            self._report(lines, ~(error <= allowed), slope, error)
        slope, rounding, is_inexact = totals.transpose(0, 1, 3, 2)
        return Values(space.arguments.conjugate(slope), rounding, is_inexact != 0)

    def along_first_column(self) -> Values:
        """The partial derivative of a function of scalars, with a row for each point."""
        space = self._space
        totals = np.zeros((3, space.count, self._n_out))
        totals[0, np.isnan(space.x[:, 0])] = np.nan
        for lines in self._axes(np.full(space.count, self._n_out > 0), 0, n_columns=1):
            slope, error, allowed, rounding = self._slopes(lines)
            slope = slope * space.orientation(lines)[:, None]
            totals[:, lines.point] = slope, rounding, error > allowed
            self._report(lines, ~(error <= allowed), slope, error)
        return Values(totals[0], totals[1], totals[2] != 0)

    def _axes(self, is_wanted: Array, extra: int, n_columns: int | None = None) -> Iterator[Lines]:
        """In batches, a line for each column of each wanted point. Infinity does not move."""
        lines = Lines(*np.nonzero(np.isfinite(self._space.x[:, :n_columns]) & is_wanted[:, None]))
        self._require_within_bounds(lines)
        return map(lines.of, batches(len(lines.point), self._line_elements + extra))

    def _slopes(
        self, lines: Lines, is_used: Array | None = None, weights: Array | None = None
    ) -> Slopes:
        if self._space.options.step:
            slope = self._space.fixed_slopes(lines, self._centre.at)
            return Slopes(slope, *np.zeros((3, *slope.shape)))
        centre = self._centre.at(lines.point)
        if is_used is not None:
            centre = np.where(is_used, centre, np.nan)

        def search(space: Space, chosen: Array) -> Slopes:
            part = lines.of(chosen)
            curves = space.curves(part, centre[chosen])
            if weights is not None:
                curves.weigh = lambda some, sizes: contract(weights, part.point[some], sizes)
            if space is self._double:
                curves.exact_centre = lambda some: self._double_centre.at(part.point[some])
            return slopes(curves)

        found = np.zeros((4, *centre.shape))
        found[0] = np.nan
        is_open = np.isfinite(centre).any(axis=1)
        for space in (self._double, self._space):
            if space is None:
                continue
            is_too_wide = self._needs_single[lines.point] & (space is self._double)
            if (chosen := np.nonzero(is_open & ~is_too_wide)[0]).size:
                found[:, chosen] = search(space, chosen)
            is_open &= self._needs_single[lines.point]
        return Slopes(*found)

    @functools.cached_property
    def _double(self) -> Space | None:
        space = self._space
        dtypes = [space.operands[i].dtype for i in space.moving]
        if self._on_doubt is None or all(dtype == wide_dtype(dtype) for dtype in dtypes):
            return None
        operands = [x.astype(wide_dtype(x.dtype), copy=False) for x in space.operands]
        if (target := space.target.in_double(operands)) is None:
            return None
        return dataclasses.replace(space, target=target, operands=operands)

    def _evaluate(self, points: Array) -> Array:
        operands, must_succeed = take(self._space.operands, points), self._on_doubt is not None
        return self._space.target(operands, len(points), must_succeed=must_succeed).values

    def _evaluate_in_double(self, points: Array) -> Array:
        """NaN where the function fails in double precision, or misreads the wider numbers."""
        single, double, count = self._space, self._double, len(points)
        assert double is not None
        operands, witness = take(double.operands, points), double.target.witness()
        values = seen = double.target(operands, count).values
        expected = self._centre.at(points)
        if witness is not double.target:
            seen = witness(operands, count).values
            expected = single.target.witness()(take(single.operands, points), count).values
        is_finite, starts = np.isfinite(expected), witness.results.starts
        gaps = np.maximum.reduceat(np.where(is_finite, np.abs(seen - expected), 0), starts, axis=1)
        sizes = np.maximum.reduceat(np.where(is_finite, np.abs(expected), 0), starts, axis=1)
        limit = max(_AGREEMENT, 8 * single.arguments.epsilon.max())
        agrees: Array = np.all(gaps <= limit * sizes, axis=1)
        self._needs_single[points] = ~agrees
        return np.where(agrees[:, None], values, np.nan)

    def _require_within_bounds(self, lines: Lines) -> None:
        space = self._space
        if space.bounds is None or self._on_doubt is None:
            return
        lower, upper = space.arguments.rounded(space.limits, np.arange(self._n_in))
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

    def _report(self, lines: Lines, is_off: Array, slope: Array, error: Array) -> None:
        if self._on_doubt is None or not is_off.any():
            return
        relative = np.nan_to_num(error / np.abs(slope), nan=np.inf)
        line, k = np.unravel_index(np.where(is_off, relative, -1).argmax(), is_off.shape)
        leaf, index = self._space.arguments.locate(int(lines.pivot[line]))
        operands = [x[0] for x in take(self._space.operands, lines.point[[line]])]
        argument = self._space.moving[leaf]
        self._on_doubt(Doubt(operands, argument, index, slope[line, k], error[line, k]))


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
