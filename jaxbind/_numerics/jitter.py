"""Tells a constant whose rounding differs from point to point from a slope that is merely faint.

Both leave a search with an error as large as the slope. But two close points on a curve have
nearly the same value, while in jitter they differ as much as any two. So the probes are close
pairs, all over a wide window. The mean square of a pair's difference is twice the variance of all
values in jitter, and far less for a slope, a kink, a jump, a staircase or a wave.
"""

import numpy as np

from .curves import Array, Curves

# Each pair's place in the window and its gap are uneven, since even ones could fit a pattern in
# the rounding. Two pairs make a batch as large as a search's, which bounds the memory.
_COUNT = np.arange(1, 17).reshape(-1, 2, 1)
_PLACES, _GAPS = (1 + np.sin(_COUNT)) / 2, np.sqrt(_COUNT + 1) / 5
_LEAST_PAIRS = 6  # a few less than are left if the domain ends on one side
_LEAST_RATIO = 0.5  # of that mean square to the variance


def is_jitter(curves: Curves, wanted: Array, width: Array, limit: Array) -> Array:
    """Which `wanted` elements only jitter within `width` on each side, and by less than `limit`."""
    answer, (chosen,) = np.zeros(wanted.shape, bool), np.nonzero(wanted.any(axis=1))
    if not chosen.size:
        return answer
    forwards, backwards = np.minimum(curves.room / 2, width)[:, chosen]
    centre, limit = curves.centre[chosen], np.where(wanted, limit, 0)[chosen]
    is_small = limit > 0
    pairs, changes, total, squares = np.zeros((4, *centre.shape))
    for places, gaps in zip(_PLACES, _GAPS * curves.epsilon.max() ** (1 / 3)):
        fractions = np.concatenate([places * (1 - gaps), places * (1 - gaps) + gaps])
        offsets = fractions * (forwards + backwards) - backwards
        offsets = np.where(is_small.any(axis=1), offsets, np.nan)
        moves = (curves.sample(chosen, offsets).values - centre) / limit
        is_small &= ~(np.abs(moves) > 1).any(axis=0)
        is_whole = np.isfinite(moves[:2] + moves[2:])
        first, second = np.where(is_whole, [moves[:2], moves[2:]], 0)
        pairs += is_whole.sum(axis=0)
        changes += ((first - second) ** 2).sum(axis=0)
        total += (first + second).sum(axis=0)
        squares += (first**2 + second**2).sum(axis=0)

    is_small &= pairs >= _LEAST_PAIRS
    variance = np.abs(squares / (2 * pairs) - (total / (2 * pairs)) ** 2)
    is_clear = is_small & (changes / pairs > _LEAST_RATIO * variance)
    # Of many elements that jitter, a few fail by chance. They move no further than the others.
    loudest = curves.largest(np.where(is_clear, squares, np.nan))
    answer[chosen] = is_clear | (is_small & (squares <= 4 * loudest))
    return answer
