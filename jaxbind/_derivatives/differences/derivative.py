"""A target's jvp, vjp or partial derivative at some points, from its slopes along lines."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from ..._numerics.curves import Slopes
from .doubts import Doubt, worst_entry
from .jacobian import Jacobian, KeptJacobian, contract
from .lines import Array, Lines, Space, Values, batches
from .packing import take
from .search import Search

_WELL_WITHIN = 0.01  # a product with this fraction of the allowed error needs no new search


class Derivative:
    """Seeds and derivatives are packed. Their axes are the points, the seeds and the columns.

    Here an array `totals` holds the first four fields of `Slopes`: the slope, its error, the
    allowed error and rounding.
    """

    def __init__(
        self,
        space: Space,
        centre: Array | None = None,
        on_doubt: Callable[[Doubt], None] | None = None,
        slot: KeptJacobian | None = None,
    ) -> None:
        """Without `on_doubt` it serves an outer derivative, which judges it and may overstep.

        With a `slot`, a vjp keeps its Jacobian there for later products.
        """
        self._space, self._on_doubt, self._slot = space, on_doubt, slot
        self._n_in, self._n_out = space.arguments.size, space.target.results.size
        self._search = Search(space, centre, outermost=on_doubt is not None)

    def jvp(self, tangents: Array) -> Values:
        return Values.of_slopes(*self.slopes_along(tangents))

    def slopes_along(self, tangents: Array) -> Array:
        """The `totals`, each with an entry for each point, tangent and element of the results."""
        space, (count, n_seeds, _) = self._space, tangents.shape
        is_wanted = np.asarray(tangents.any(axis=(1, 2)))
        if not (self._n_in and self._n_out):
            return np.zeros((4, count, n_seeds, self._n_out))
        totals = self._jvp_of_shared_jacobian(tangents, is_wanted)
        if totals is None:
            totals = self._jvp_by_probes(tangents)
        slope, error, allowed, _ = totals
        if self._on_doubt and not (error <= allowed).all():
            x, unit, speeds = np.abs(space.x[:, None]), space.unit[:, None], np.abs(tangents)
            spans = np.nan_to_num(np.where(x > 0, x, unit) / speeds, nan=np.inf, posinf=np.inf)
            size, unit = spans.min(axis=2), np.fmin.reduce(unit / speeds, axis=2)
            if worst := worst_entry(slope, error, allowed, size, unit, self._heights(is_wanted)):
                at, severity = worst
                self._report(at[0], spans[at[:2]].argmin(), at[2], slope[at], error[at], severity)
        return totals

    def vjp(self, cotangents: Array) -> Values:
        space, weights = self._space, self._space.target.results.conjugate(cotangents)
        is_wanted = (weights != 0).any(axis=(1, 2))
        sums = _Sums(space, weights, is_wanted)
        if shared := self._slot and self._slot.find():
            sums.add(shared.batches)
        if not (shared and shared.serves(is_wanted, sums.totals[1], sums.totals[2])):
            # The search aims at the sums with these cotangents. But if that has not served a second
            # product, it aims at each element, and so serves all that follow.
            weigh = None if shared else functools.partial(contract, sums.sizes)
            lines = self._axes(is_wanted)
            extra = weights.shape[1] * (self._n_out if space.count > 1 else 1)
            found = (
                (lines.of(some), each) for some, each in self._search.along(lines, weigh, extra)
            )
            if self._slot is None:
                sums.add(found)
            else:
                sums.add(kept := list(found))
                reached = np.fmax.reduce(sums.totals[1] / sums.totals[2], axis=None, initial=0)
                accuracy = np.inf if shared else max(_WELL_WITHIN, 2 * reached)
                self._slot.keep(Jacobian(kept, is_wanted, accuracy))

        slope, error, allowed, rounding = sums.totals
        if self._on_doubt and not (error <= allowed).all():
            heights = contract(sums.sizes, np.arange(space.count), self._heights(is_wanted))
            if worst := worst_entry(slope, error, allowed, np.abs(space.x), space.unit, heights):
                at, severity = worst
                column, is_sum = sums.source_of_error(*at)
                self._report(at[0], at[1], column, slope[at], error[at], severity, is_sum)
        slope, error, allowed, rounding = sums.totals.swapaxes(2, 3)
        return Values.of_slopes(space.arguments.conjugate(slope), error, allowed, rounding)

    def along_first_column(self) -> Values:
        """The partial derivative of a function of scalars, with a row for each point."""
        space = self._space
        totals = np.zeros((4, space.count, self._n_out))
        totals[0, np.isnan(space.x[:, 0])] = np.nan
        lines = self._axes(np.full(space.count, self._n_out > 0), n_columns=1)
        for chosen, found in self._search.along(lines, is_elementwise=True):
            part = lines.of(chosen)
            totals[:, part.point] = found.slope * space.orientation(part)[:, None], *found[1:4]
        slope, error, allowed, rounding = totals
        if self._on_doubt and not (error <= allowed).all():
            ones = np.ones((space.count, 1))
            if worst := worst_entry(slope[:, None], error[:, None], allowed[:, None], ones, ones):
                (point, _, k), severity = worst
                self._report(point, 0, k, slope[point, k], error[point, k], severity)
        return Values.of_slopes(slope, error, allowed, rounding)

    def _jvp_of_shared_jacobian(self, tangents: Array, is_wanted: Array) -> Array | None:
        shared = self._slot and self._slot.find()
        if not shared or not np.isfinite(tangents).all():
            return None
        totals = shared.times(self._space, tangents)
        return totals if shared.serves(is_wanted, totals[1], totals[2]) else None

    def _jvp_by_probes(self, tangents: Array) -> Array:
        space, (count, n_seeds, _) = self._space, tangents.shape
        rows = tangents.reshape(count * n_seeds, self._n_in)
        totals = np.zeros((len(rows), 4, self._n_out))
        parts = []
        for batch in batches(len(rows), self._n_in):
            points, seeds = np.arange(batch.start, batch.stop) // n_seeds, rows[batch]
            is_nan = ~np.isfinite(seeds) | (np.isnan(space.x[points]) & (seeds != 0))
            is_nan = is_nan.any(axis=1)
            totals[batch][is_nan, 0] = np.nan
            lines, owners, factors = space.lines_along(points, np.where(is_nan[:, None], 0, seeds))
            parts.append((*lines, owners + batch.start, factors))
        if parts:
            # All lines go to one search, so that each point takes one long probe for its tangents.
            point, pivot, directions, owners, factors = map(np.concatenate, zip(*parts))
            of_lines = np.zeros((len(owners), 4, self._n_out))
            for some, found in self._search.along(Lines(point, pivot, directions)):
                of_lines[some] = np.stack(found[:4], axis=1) * np.abs(factors[some, None, None])
            of_lines[:, 0] *= np.sign(factors)[:, None]
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            totals[owners[starts]] += np.add.reduceat(of_lines, starts)
        return totals.swapaxes(0, 1).reshape(4, count, n_seeds, self._n_out)

    def _heights(self, is_wanted: Array) -> Array:
        """The size of each result at the wanted points, whose values the search has needed."""
        heights = np.zeros((self._space.count, self._n_out))
        heights[is_wanted] = np.abs(self._search.centre(np.flatnonzero(is_wanted)))
        return np.nan_to_num(heights, posinf=0)

    def _axes(self, is_wanted: Array, n_columns: int | None = None) -> Lines:
        """A line for each column of each wanted point. Infinity does not move."""
        return Lines(*np.nonzero(np.isfinite(self._space.x[:, :n_columns]) & is_wanted[:, None]))

    def _report(
        self,
        point: int,
        moved: int,
        column: int | None,
        slope: float,
        error: float,
        severity: float,
        is_sum: bool = False,
    ) -> None:
        """`moved` is a column of the arguments, and `column` one of the results."""
        space = self._space
        assert self._on_doubt is not None
        leaf, index = space.arguments.locate(int(moved))
        operands = [x[0] for x in take(space.operands, np.array([point]))]
        result = None if column is None else space.target.locate(column)
        argument, values = (space.moving[leaf], index), self._search.disagreement(point)
        self._on_doubt(Doubt(operands, argument, result, is_sum, slope, error, severity, values))


class _Sums:
    """The slopes of weighted sums of the results, along the axes.

    Attributes:
        totals: Each has an entry for each point, column of the arguments and row of weights.
        sizes: The absolute weights.
    """

    def __init__(self, space: Space, weights: Array, is_wanted: Array) -> None:
        self._space, self._weights = space, weights
        self.sizes = np.where(np.isfinite(weights), np.abs(weights), 0)
        self.totals = np.zeros((4, *space.x.shape, weights.shape[1]))
        self.totals[0, np.isnan(space.x) & is_wanted[:, None]] = np.nan
        # For each line: the sum with the largest error, and the element that adds most to that.
        self._worst = np.full((2, *space.x.shape), -1)

    def add(self, found: Iterable[tuple[Lines, Slopes]]) -> None:
        for lines, each in found:
            points, orientation = lines.point, self._space.orientation(lines)[:, None]
            slope = contract(self._weights, points, each.slope) * orientation
            error, allowed, rounding = (contract(self.sizes, points, field) for field in each[1:4])
            self.totals[:, points, lines.pivot] = slope, error, allowed, rounding
            if not (error <= allowed).all():
                seeds = np.where(error <= allowed, -1, error).argmax(axis=1)
                sizes = self.sizes[points, seeds]
                columns = np.where(sizes > 0, sizes * each.error, 0).argmax(axis=1)
                self._worst[:, points, lines.pivot] = seeds, columns

    def source_of_error(self, point: int, pivot: int, seed: int) -> tuple[int | None, bool]:
        """The element that adds most to this error, if known, and whether it is part of a sum."""
        (terms,) = np.nonzero(self._weights[point, seed])
        if len(terms) == 1:
            return int(terms[0]), bool(self._weights[point, seed, terms[0]] != 1)
        worst_seed, column = self._worst[:, point, pivot]
        return int(column) if worst_seed == seed else None, True
