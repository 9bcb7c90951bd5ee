"""A slope of zero meets no relative tolerance. This says when it is zero as far as can be told.

In each function, `longest` is the longest step on the scale of each curve's x.
"""

import numpy as np

from .curves import Array, Curves, Samples
from .jitter import is_jitter
from .stencil import CENTRAL, RATIO, Estimate, Pair

# What a long computation may lose, relative to its values. A slope below that jitter is taken for
# zero, so these are no larger than thousands of time steps need.
_MOST_ROUNDINGS, _MOST_JITTER = 1e4, 1e-4


def below_noise(curves: Curves, found: Estimate, first: list[Pair]) -> Array:
    """The errors that do not matter beside the other slopes, if the user has declared noise.

    A solver is accurate relative to its whole result, so an element near zero is all noise, and so
    is the slope for a parameter without effect. A search for either would take 40 calls, and warn.
    """
    steep = np.where(found.is_significant, np.abs(found.slope), 0)
    if curves.point is not None:  # the steepest slope in each element's gradient
        _, starts, owner = np.unique(curves.point, return_index=True, return_inverse=True)
        changes = np.fmax.reduceat(steep * curves.scale[:, None], starts)[owner]
        steep = np.fmax(steep, changes / curves.unit[:, None])
    noise = curves.noise * curves.largest(np.abs(curves.centre))
    explained = 8 * CENTRAL.gain * noise / (curves.first_step * curves.scale)[:, None]
    # A kink is real, however small its element: each side is straight, and the two differ.
    inner, outer = (pair.chords for pair in first)
    is_kink = 100 * np.abs(outer - inner).max(axis=0) < np.abs(inner[0] - inner[1])
    in_array = np.where(is_kink, 0, np.minimum(curves.rtol * curves.largest(steep), explained))
    return np.fmax(curves.rtol * steep / 2, in_array)


def negligible_error(curves: Curves, found: Estimate, longest: Array) -> Array:
    """The errors that are negligible beside an element's change, or its array's steepest slope."""
    heights, floor = np.abs(curves.centre), curves.rtol * found.chord
    if curves.is_estimate:
        floor = np.fmax(floor, curves.rtol**2 * heights / curves.unit[:, None])
    beside_itself = np.where(found.is_significant, 0, floor)
    # Rounding must explain the error, since a larger one may come from a kink in a small element.
    # A search follows a kink down to steps whose rounding would explain anything, so the rounding
    # is scaled back to a usual step.
    usual = (curves.first_step * curves.scale)[:, None] / RATIO**2
    rounding = found.rounding * np.minimum(found.step / usual, 1)
    explained = np.fmax(8 * rounding, _accumulated(curves) * heights / longest[:, None])
    beside_others = np.minimum(curves.rtol**2 * _steepest(curves, found), explained)
    return np.nan_to_num(np.fmax(beside_itself, beside_others))


def find_constants(
    curves: Curves, found: Estimate, first: Samples, doubtful: Array, longest: Array
) -> Array:
    """Which of the `doubtful` elements vary only by rounding. `first` has the first probes."""
    doubtful = doubtful & ~found.is_significant & np.isfinite(found.slope)
    heights, is_constant = np.abs(first.values), np.zeros(doubtful.shape, bool)
    if first.errors is not None and first.is_inexact is not None:
        # The values are first derivatives. If one is unreliable, do not call the second zero.
        doubtful &= ~first.is_inexact.any(axis=0)
        heights = heights + first.errors / curves.noise
        # They are never quite equal, so they count as flat within the rounding of their f.
        is_wide = found.step >= longest[:, None] / RATIO**2
        is_still = RATIO * found.chord <= found.rounding
        is_constant = doubtful & ~curves.has_noise & is_wide & is_still
    # An element may be what is left when numbers of its array's size cancel.
    level = _accumulated(curves) * curves.largest(np.nan_to_num(np.fmin.reduce(heights), posinf=0))
    doubtful &= ~is_constant & ~(curves.has_noise & (found.chord * found.step > level))

    step = np.where(doubtful, found.step, 0).max(axis=1)
    # In a narrow window, the same jitter would hide a steeper slope.
    breadth = np.minimum(RATIO * step / longest, 1)[:, None]
    is_constant |= is_jitter(curves, doubtful, step, breadth * level)

    # Far beyond a small x, the rounding of larger elements can grow into a trend. So an element
    # that is tiny beside the others is tested again, on the scale of x.
    is_tiny = found.error <= _accumulated(curves) * _steepest(curves, found)
    doubtful &= ~is_constant & is_tiny & (step > longest)[:, None]
    return is_constant | is_jitter(curves, doubtful, longest, level)


def _accumulated(curves: Curves) -> Array:
    return np.minimum(_MOST_ROUNDINGS * curves.epsilon, _MOST_JITTER)


def _steepest(curves: Curves, found: Estimate) -> Array:
    return curves.largest(np.where(found.is_significant, np.abs(found.slope), 0))
