"""The usual search for a step, with a curve for each column whose elements are its entries.

Each column has its own steps, sides and bounds. Only the probes are shared: one call serves the
same probe of all the columns of a colour.
"""

import dataclasses
from typing import Any

import numpy as np

from ...._numerics.curves import Samples, Slopes
from ...._numerics.slopes import slopes
from ...matrices.colouring import groups
from ..lines import Array, Lines, Space, batches
from .first_pass import Entries
from .pattern import Colouring


def search_columns(
    space: Space,
    colouring: Colouring,
    centre: Array,
    places: Array,
    found: Entries,
    jumps: Array | None = None,
) -> None:
    """Replaces the entries of these places in `found`. `jumps` has a height for each row."""
    counts = np.diff(colouring.first_entries)[places]
    # Curves that are searched together are padded to one length. So a dense column, as a scalar
    # parameter has, is kept apart from the short ones.
    for group in filter(len, groups(np.log2(counts).astype(int) // 3)):
        chosen, widths = places[group], np.arange(counts[group].max())
        is_entry = widths < counts[group, None]
        entries = colouring.first_entries[chosen, None] + np.where(is_entry, widths, 0)
        columns = _Columns(space, colouring.columns[chosen], colouring.colours[chosen])
        each = columns.slopes(colouring.rows[entries], is_entry, centre, jumps)
        for name in ("slope", "error", "allowed", "rounding"):
            getattr(found, name)[entries[is_entry]] = getattr(each, name)[is_entry]
        found.step[chosen], found.span[chosen] = each.step, each.span


class _Columns(Space):
    """A space of one point, whose lines are columns and whose samples hold only their entries."""

    def __init__(self, space: Space, columns: Array, colours: Array) -> None:
        vars(self).update(vars(space))
        self._lines, self._colours = Lines(np.zeros_like(columns), columns), colours
        self._line_of = np.zeros(space.arguments.size, np.intp)
        self._line_of[columns] = np.arange(len(columns))

    def slopes(self, rows: Array, is_entry: Array, centre: Array, jumps: Array | None) -> Slopes:
        """`rows` has the row of each entry of each column, and padding where not `is_entry`."""
        lines, self._rows, x = self._lines, rows, self.x[0, self._lines.pivot, None]
        centre = np.where(is_entry & np.isfinite(x), centre[rows], np.nan)
        if self.options.step:
            slope = self.fixed_slopes(lines, lambda some: centre[self._line_of[some.pivot]])
            step = self.options.step * self.unit[0, lines.pivot]
            no_error = np.zeros(slope.shape)
            found = Slopes(slope, no_error, no_error, no_error, step, np.zeros_like(step))
        else:
            curves = self.curves(lines, centre, None if jumps is None else jumps[rows])
            # An element of a curve may be any of the results, so the coarsest of those counts.
            coarsest: dict[str, Any] = {
                name: np.full(rows.shape[1], getattr(curves, name).max())
                for name in ("epsilon", "noise", "rtol")
            }
            room = np.where(np.isfinite(centre).any(axis=1), curves.room, 0)
            found = slopes(dataclasses.replace(curves, starts=np.array([0]), room=room, **coarsest))
        slope = np.where(np.isnan(x), np.nan, found.slope * self.orientation(lines)[:, None])
        return found._replace(slope=np.where(np.isinf(x), 0, slope))  # infinity does not move

    def sample(self, lines: Lines, offsets: Array, *, must_succeed: bool = False) -> Samples:
        start, sign, at = (
            self.x[0, lines.pivot],
            self.orientation(lines),
            self._line_of[lines.pivot],
        )
        ends = self.arguments.rounded(start + sign * offsets, lines.pivot)
        offsets = (ends - start) * sign
        values = np.full((*offsets.shape, self._rows.shape[1]), np.nan)

        probe, line = np.nonzero(np.isfinite(offsets) & (offsets != 0))
        keys = probe * (self._colours.max() + 1) + self._colours[at[line]]
        order = np.argsort(keys, kind="stable")
        probe, line, is_new = probe[order], line[order], np.diff(keys[order], prepend=-1) != 0
        calls, edges = np.cumsum(is_new) - 1, np.append(np.flatnonzero(is_new), len(line))
        for batch in batches(len(edges) - 1, (self.arguments.size + self.target.results.size) // 8):
            some, count = slice(edges[batch.start], edges[batch.stop]), batch.stop - batch.start
            call, where = calls[some] - batch.start, (probe[some], line[some])
            moved = np.repeat(self.x, count, axis=0)
            moved[call, lines.pivot[line[some]]] = ends[where]
            operands = self.operands_at(np.zeros(count, int), moved)
            found = self.target(operands, count, must_succeed=must_succeed).values
            values[where] = found[call[:, None], self._rows[at[line[some]]]]
        return Samples(offsets, values)
