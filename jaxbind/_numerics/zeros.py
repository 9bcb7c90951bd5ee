"""A slope of zero meets no relative tolerance. This says when it is zero as far as can be told."""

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


def negligible_error(curves: Curves, found: Estimate) -> Array:
    """The errors that are negligible beside an element's change, or its array's steepest slope."""
    # Values that are slopes by differences are never quite equal, even where f is a straight line.
    heights = np.abs(curves.centre)
    floor = curves.is_estimate * curves.rtol * heights / curves.unit[:, None]
    beside_itself = np.where(found.is_significant, 0, curves.rtol * np.fmax(found.chord, floor))
    # Rounding must explain the error, since a larger one may come from a kink in a small element.
    # A search follows a kink down to steps whose rounding would explain anything, so the rounding
    # is scaled back to a usual step.
    usual = (curves.first_step * curves.scale)[:, None] / RATIO**2
    rounding = found.rounding * np.minimum(found.step / usual, 1)
    explained = np.fmax(8 * rounding, _accumulated(curves) * heights / curves.longest[:, None])
    beside_others = np.minimum(curves.rtol**2 * _steepest(curves, found), explained)
    return np.nan_to_num(np.fmax(beside_itself, beside_others))


def find_constants(curves: Curves, found: Estimate, first: Samples, doubtful: Array) -> Array:
    """Which of the `doubtful` elements vary only by rounding. `first` has the first probes."""
    doubtful = doubtful & ~found.is_significant & np.isfinite(found.slope)
    heights, is_constant = np.abs(first.values), np.zeros(doubtful.shape, bool)
    if first.errors is not None and first.is_inexact is not None:
        # The values are first derivatives. If one is unreliable, do not call the second zero.
        doubtful &= ~first.is_inexact.any(axis=0)
        heights = heights + first.errors / curves.noise
        # They count as equal if they differ by less than the rounding of their f at a long step.
        is_wide = ~curves.has_noise & (found.step >= curves.longest[:, None] / RATIO**2)
        is_constant = doubtful & is_wide & (RATIO * found.chord <= found.rounding)
    # An element may be what is left when numbers of its array's size cancel.
    level = _accumulated(curves) * curves.largest(np.nan_to_num(np.fmin.reduce(heights), posinf=0))
    # Declared noise that is plainly above that level needs no test.
    doubtful &= ~is_constant & ~(curves.has_noise & (found.chord * found.step > level))

    step = np.where(doubtful, found.step, 0).max(axis=1)
    is_constant |= is_jitter(curves, doubtful, step, level)

    # Far beyond a small x, the rounding of larger elements can grow into a trend. So an element
    # that is tiny beside the others is tested again, on the scale of x.
    is_tiny = found.error <= _accumulated(curves) * _steepest(curves, found)
    doubtful &= ~is_constant & is_tiny & (step > curves.longest)[:, None]
    return is_constant | is_jitter(curves, doubtful, curves.longest, level)


def _accumulated(curves: Curves) -> Array:
    return np.minimum(_MOST_ROUNDINGS * curves.epsilon, _MOST_JITTER)


def _steepest(curves: Curves, found: Estimate) -> Array:
    return curves.largest(np.where(found.is_significant, np.abs(found.slope), 0))
