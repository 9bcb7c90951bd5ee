"""Four probes for each colour. They settle every column on which the function is smooth.

The search of `_numerics` begins with the same stencil. But it spends some hundred operations on
each entry, and it aims at each entry alone, so that among a million one always needs more probes.
"""

import dataclasses

import numpy as np

from ...._numerics.slopes import first_step, span_of
from ...._numerics.stencil import CENTRAL, RATIO, TRUNCATION_REMOVED
from ..lines import Array, Lines, Space, batches
from ..options import tolerances
from .pattern import Colouring

_GOAL = 1e-3  # of the tolerance, as in `Curves.goal`
_LEAST_SIZE = 1e-2  # an element is stepped as if it had at least this part of its array's mean size
_LIKE_ZERO = 4e-3  # an element below this part of its step is stepped as zero is


@dataclasses.dataclass
class Entries:
    """The fields of `Slopes`. The first four are for each entry, and the others for each place."""

    slope: Array
    error: Array
    allowed: Array
    rounding: Array
    step: Array
    span: Array

    @classmethod
    def zeros(cls, colouring: Colouring) -> "Entries":
        return cls(*np.zeros((4, len(colouring.rows))), *np.zeros((2, len(colouring.columns))))


def values_at(space: Space, moves: Array) -> Array:
    """The target's values when the one point of `space` moves by each row. Overwrites `moves`."""
    x, count = space.x[0], len(moves)
    moved = np.add(x, moves, out=moves)
    if not x.all():  # a negative zero that stays keeps its sign
        (zeros,) = np.nonzero((x == 0) & np.signbit(x))
        moved[:, zeros] = np.where(moved[:, zeros] == 0, -0.0, moved[:, zeros])
    return space.target(space.operands_at(np.zeros(count, int), moved), count).values


def finite(values: Array) -> Array:
    """With zero in place of NaN and infinity."""
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def precision(space: Space) -> float:
    return float(max(space.arguments.epsilon.max(), space.target.results.epsilon.max()))


def first_pass(space: Space, colouring: Colouring, centre: Array) -> tuple[Entries, Array]:
    """Returns the entries, and the places for which they are not good enough."""
    columns, rows, places = colouring.columns, colouring.rows, colouring.places
    size, unit, epsilon = np.abs(space.x[0, columns]), space.unit[0, columns], precision(space)
    leaves = np.searchsorted(space.arguments.starts, columns, side="right") - 1
    scale = np.where(size > 0, size, unit)
    step, crosses_zero = _steps(space, columns, scale, np.minimum(_means(size, leaves), unit))

    slope, bend, error = _differences(space, colouring, centre, step)
    steepness = np.abs(slope)
    # A residual is zero at a root, so its rounding error shows only in the size of its terms.
    noise = epsilon * (np.abs(centre) + colouring.matrix(steepness) @ finite(size))
    rounding = (CENTRAL.gain * noise)[rows]
    rounding /= step[places]
    np.maximum(error, rounding, out=error)

    straight = np.divide(steepness, np.maximum(bend - error, 0), out=bend)
    straight = np.fmax.reduceat(straight, colouring.first_entries[:-1]) * step / (2 * RATIO)
    rtol = float(tolerances(space.options, np.array(epsilon)))
    allowed, goal = np.multiply(rtol, steepness, out=bend), np.clip(epsilon**0.5 / rtol, _GOAL, 0.1)
    # The comparison is strict, since a row that no probe has changed may be lost in rounding.
    if (doubtful := np.flatnonzero(~(error < goal * allowed))).size:
        beside = _neighbouring_slopes(colouring, steepness, scale, unit, doubtful)
        allowed[doubtful] = np.fmax(allowed[doubtful], rtol * beside)
        doubtful = doubtful[~(error[doubtful] < goal * allowed[doubtful])]
    found = Entries(slope, error, allowed, rounding, step, span_of(straight, scale, unit))
    if crosses_zero.any():
        is_narrow = _differs_close_by(space, colouring, centre, found, crosses_zero, noise)
        doubtful = np.append(doubtful, np.flatnonzero(is_narrow[rows] & crosses_zero[places]))
    return found, colouring.places_with(doubtful)


def _steps(space: Space, columns: Array, scale: Array, typical: Array) -> tuple[Array, Array]:
    """The step of each column, or 0 if it has no room, and whether that step goes beyond zero."""
    # Where a field passes through zero, a step in proportion to the element would be lost in
    # rounding. The longer step stays short of zero, where the domain may end, unless the element is
    # itself hardly more than rounding, as sin(pi) is.
    step = first_step(precision(space)) * np.maximum(scale, _LEAST_SIZE * typical)
    crosses_zero = scale < _LIKE_ZERO * step
    step = np.where(crosses_zero, step, np.minimum(step, scale / 4))
    has_room = np.isfinite(step)
    if space.bounds is not None:
        has_room &= space.room(Lines(np.zeros_like(columns), columns)).min(axis=0) >= 2 * step
    return np.where(has_room, step, 0), crosses_zero & has_room


def _differs_close_by(
    space: Space, colouring: Colouring, centre: Array, found: Entries, chosen: Array, noise: Array
) -> Array:
    """Which rows do not follow their slopes when the chosen places move by a part of their size.

    A step that is far longer than its element misses what happens on that element's own scale, as
    in `1e-12 * tanh(1e12 * x)`.
    """
    moves = np.zeros(space.x.shape)
    move = np.where(chosen, space.x[0, colouring.columns] / 4, 0)
    moves[0, colouring.columns] = move
    gap = values_at(space, moves)[0] - centre - colouring.matrix(found.slope) @ move
    return ~(np.abs(gap) <= 4 * noise + _GOAL * (colouring.matrix(found.allowed) @ np.abs(move)))


def _differences(space: Space, colouring: Colouring, centre: Array, step: Array) -> list[Array]:
    """For each entry, the `slope`, the `bend` and the `misfit` of an `Estimate`."""
    x, found = space.x[0], [np.empty(len(colouring.rows)) for _ in range(3)]
    weights = CENTRAL.weights / CENTRAL.nodes
    weights[2] /= TRUNCATION_REMOVED
    for batch in batches(colouring.n_colours, (len(x) + len(centre)) // 2):
        places = slice(*colouring.first_places[[batch.start, batch.stop]])
        entries = slice(*colouring.first_entries[[places.start, places.stop]])
        columns, calls = colouring.columns[places], colouring.colours[places] - batch.start
        moves = np.zeros((batch.stop - batch.start) * len(x))
        moves[calls * len(x) + columns] = step[places]
        moves = np.outer(CENTRAL.nodes, moves).reshape(-1, len(x))
        values = values_at(space, moves).reshape(4, -1, len(centre))

        values -= centre
        owners, where = colouring.places[entries], colouring.rows[entries]
        if values.shape[1] > 1:
            where = where + (colouring.colours[owners] - batch.start) * len(centre)
        terms = weights @ values.reshape(4, -1)
        np.abs(terms[1:], out=terms[1:])
        np.maximum(terms[2], terms[3], out=terms[2])
        steps = step[owners]
        for field, term in zip(found, terms):
            np.divide(term.take(where), steps, out=field[entries])
    return found


def _neighbouring_slopes(
    colouring: Colouring, steepness: Array, scale: Array, unit: Array, entries: Array
) -> Array:
    """For some entries, the slope beside which their errors are judged.

    An entry that passes through zero meets no relative tolerance. Its error must be small beside
    both its row and its column, since each row and each column may have units of its own.
    """
    steepness, places = finite(steepness), colouring.places[entries]
    of_rows = (colouring.matrix(steepness) @ finite(scale))[colouring.rows[entries]]
    return np.minimum(of_rows / unit[places], np.bincount(colouring.places, steepness)[places])


def _means(values: Array, leaves: Array) -> Array:
    """For each place, the mean of the finite values in its leaf."""
    if not leaves.any():
        return np.full(len(values), finite(values).mean())
    return (np.bincount(leaves, finite(values)) / np.bincount(leaves))[leaves]
