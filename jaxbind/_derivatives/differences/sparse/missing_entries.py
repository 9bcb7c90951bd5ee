"""Tests that a pattern covers the Jacobian, and finds an entry that it lacks.

One probe moves all the columns, each by a random length. A row whose slope in that direction is
not what its entries predict is a suspect. A kink or noise can cause that too, so it is no proof.
The proof is that the row follows the columns outside its pattern, in proportion to their move.
"""

import numpy as np

from ...._numerics.slopes import first_step
from ...._numerics.stencil import ONE_SIDED
from ..lines import Array, Lines, Space
from .first_pass import Entries, finite, precision, values_at
from .pattern import Colouring

_SUSPECTS = 2  # how many of the likeliest rows are put to the proof
_ABOVE_NOISE = 30  # a smaller change of a row, over its noise, proves nothing
_TINY_STEP = 1e-4  # of the step that an element of the typical size gets
_SHORTENINGS = (1, 1e-2, 1e-4, 1e-7)
_FRACTIONS = np.array([0.61, 0.37, 0.11])  # of the move. Noise is not in proportion at all three.


def find_missing_entry(
    space: Space, colouring: Colouring, centre: Array, found: Entries
) -> tuple[int, int] | None:
    """The row and the column of an entry that is not zero, and not in the pattern."""
    x, wanted = space.x[0], colouring.wanted
    noise = max(precision(space), space.options.noise or 0)
    usual = (space.options.step or first_step(noise)) * space.unit[0]
    lengths = np.zeros(len(x))
    lengths[wanted] = usual[wanted]
    # A column moves as far as its slopes are known to hold, which is far if the function is noisy.
    lengths[colouring.columns] = np.fmin(found.step, space.unit[0, colouring.columns] / 4)
    probes = [lengths]
    # So short a move of a tiny element may not show in a row of larger terms.
    if (is_tiny := (lengths > 0) & (lengths < _TINY_STEP * usual)).any():
        probes.append(np.where(is_tiny, usual, 0))

    test = _Test(space, colouring, centre, found, noise)
    factors = np.copysign(colouring.factors, x + 0.0)
    for each in probes:
        # Where the domain ends on one side, the other side is tried.
        for side in (1, -1):
            move = within_bounds(space, np.where(np.isfinite(x), side * factors * each, 0))
            changes = test.changes(ONE_SIDED.nodes[:, None] * move)
            for row in test.suspects(move, changes):
                if (column := test.column_outside_pattern(row, move)) is not None:
                    return int(row), column
            if (np.isfinite(changes[2]) | ~np.isfinite(centre)).all():
                break
    return None


def within_bounds(space: Space, move: Array) -> Array:
    """An element that has no room for its move goes the other way, or less far."""
    if space.bounds is None:
        return move
    lines = Lines(np.zeros(len(move), int), np.arange(len(move)))
    sign, room = space.orientation(lines), space.room(lines) / 2
    ahead, behind = np.where(move * sign > 0, room, room[::-1])
    length = np.abs(move)
    turns = (ahead < length) & (behind > ahead)
    return np.sign(move) * np.where(turns, -np.minimum(length, behind), np.minimum(length, ahead))


class _Test:
    def __init__(
        self, space: Space, colouring: Colouring, centre: Array, found: Entries, noise: float
    ) -> None:
        self._space, self._colouring, self._centre = space, colouring, centre
        self._slopes, self._errors = colouring.matrix(found.slope), colouring.matrix(found.error)
        self._steepness = colouring.matrix(np.abs(found.slope))
        sizes = finite(np.abs(space.x[0, colouring.columns]))
        self._noise = noise * (np.abs(centre) + self._steepness @ sizes)

    def changes(self, moves: Array) -> Array:
        """How the results change with each row of `moves`, which is overwritten."""
        values = values_at(self._space, moves)
        return np.subtract(values, self._centre, out=values)

    def suspects(self, move: Array, changes: Array) -> list[int]:
        slope, misfit = (ONE_SIDED.weights[[0, 3]] / ONE_SIDED.nodes) @ changes
        move = move[self._colouring.columns]
        gap, lengths = np.abs(slope - self._slopes @ move), np.abs(move)
        noise = 2 * ONE_SIDED.gain * self._noise
        excess = gap / (noise + 2 * (np.abs(misfit) + self._errors @ lengths))
        # A missing entry may spoil the search of another in its row, whose error then hides it.
        coarse_excess = gap / (noise + 1e-2 * (self._steepness @ lengths))
        return list(dict.fromkeys([*_largest(excess, _SUSPECTS), *_largest(coarse_excess, 1)]))

    def column_outside_pattern(self, row: int, whole: Array) -> int | None:
        colouring, outside = self._colouring, whole.copy()
        outside[colouring.columns[colouring.places[colouring.rows == row]]] = 0
        if (move := self._proportional_part(row, outside)) is None:
            return None
        columns = np.flatnonzero(move)
        while len(columns) > 1:
            halves, moves = np.array_split(columns, 2), np.zeros((2, len(move)))
            for each, half in zip(moves, halves):
                each[half] = move[half]
            columns = halves[np.abs(self.changes(moves)[:, row]).argmax()]
        return int(columns[0])

    def _proportional_part(self, row: int, move: Array) -> Array | None:
        """A part of the move that changes the row in proportion to its length, if there is one.

        The whole move may be too long for that, since the missing column's scale is not known.
        """
        for part in _SHORTENINGS:
            (change,) = self.changes(part * move[None])[:, row]
            if abs(change) <= _ABOVE_NOISE * self._noise[row]:
                return None
            changes = self.changes(part * _FRACTIONS[:, None] * move)[:, row]
            if (np.abs(changes / (_FRACTIONS * change) - 1) < 0.05).all():
                return part * move
        return None


def _largest(ratios: Array, count: int) -> list[int]:
    """The positions of the largest ratios above 1."""
    (above,) = np.nonzero(ratios > 1)
    return above[np.argsort(-ratios[above])[:count]].tolist()
