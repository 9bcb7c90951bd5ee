"""A slope of zero meets no relative tolerance. This says when it is zero as far as can be told."""

import dataclasses
import functools

import numpy as np

from .curves import Array, Curves, Samples
from .jitter import is_jitter
from .stencil import RATIO, Estimate

# What a long computation may lose, relative to its values. A slope below that jitter is taken for
# zero, so these are no larger than thousands of time steps need.
_MOST_ROUNDINGS, _MOST_JITTER = 1e4, 1e-4
_NARROWEST_FEATURE = 2e-12  # as a fraction of x


@dataclasses.dataclass
class Zeros:
    """Judges what a search has `found`.

    Attributes:
        nearby: The first probes. Unlike the centre, they have the elements that no sum uses.
        scale: For each curve, the t that moves x by its own size, or by 1 if it is zero.
        longest: For each curve, the longest step on that scale.
    """

    curves: Curves
    found: Estimate
    nearby: Samples
    scale: Array
    longest: Array

    def teeth(self) -> Array:
        """Which slopes are only those of one tooth of a saw, as in (x + 1e6) - 1e6 - x."""
        found = self.found
        is_short = found.step < self._shortest_usual_step
        if not is_short.any():
            return is_short
        is_line = np.maximum(found.bend, found.odd) <= 4 * found.error  # a fast wave is curved
        is_suspect = is_short & found.is_significant & is_line
        return self._jitters(is_suspect, self.longest, 100 * self._moves)

    def negligible_error(self) -> Array:
        """Beside the element's own change, or beside the steepest slope of its array."""
        curves, found, heights = self.curves, self.found, np.abs(self.curves.centre)
        floor = curves.rtol * found.reach
        if curves.is_estimate:
            floor = np.fmax(floor, curves.rtol**2 * heights / curves.unit[:, None])
        beside_itself = np.where(found.is_significant, 0, floor)

        # With declared noise, even the error of a true zero is above the square of the tolerance.
        is_noise = (curves.noise > curves.epsilon) & (np.abs(found.slope) <= found.error)
        share = np.where(is_noise, curves.rtol, curves.rtol**2)
        # A larger error may come from a kink in an element that is merely small. A search follows
        # a kink down to steps whose rounding would explain anything, so those do not count.
        rounding = found.rounding * np.minimum(found.step / self._shortest_usual_step, 1)
        explained = np.fmax(8 * rounding, self._accumulated * heights / self.longest[:, None])
        return np.nan_to_num(np.fmax(beside_itself, np.minimum(share * self._steepest, explained)))

    def constants(self, doubtful: Array, is_tooth: Array) -> Array:
        """Which of these elements vary only by rounding."""
        found = self.found
        # A wider or higher saw could be a phase, such as t % period, whose slope is real.
        is_constant = is_tooth & (self._moves <= self._rounding_level)
        is_constant &= found.step < _NARROWEST_FEATURE * self.scale[:, None]

        doubtful = doubtful & ~found.is_significant & np.isfinite(found.slope)
        if self.nearby.is_inexact is not None:  # f has lost its slope, let alone the next one
            doubtful &= ~self.nearby.is_inexact.any(axis=0)
        is_constant |= doubtful & self._is_flat_within_rounding()
        doubtful &= ~is_constant

        step = np.where(doubtful, found.step, 0).max(axis=1)
        # In a narrow window, the same jitter would hide a steeper slope.
        breadth = np.minimum(RATIO * step / self.longest, 1)[:, None]
        is_constant |= self._jitters(doubtful, step, breadth * self._rounding_level)

        # Far beyond a small x, the rounding of larger elements can grow into a trend.
        is_dwarfed = found.error <= self._accumulated * self._steepest
        doubtful &= ~is_constant & is_dwarfed & (step > self.longest)[:, None]
        return is_constant | self._jitters(doubtful, self.longest, self._rounding_level)

    def _is_flat_within_rounding(self) -> Array:
        """Slopes by differences are never quite equal, so the rounding of their f stands in."""
        curves, found = self.curves, self.found
        is_wide = found.step >= self.longest[:, None] / RATIO**2
        is_still = RATIO * found.reach <= found.rounding
        return curves.is_estimate & (curves.noise == curves.epsilon) & is_wide & is_still

    def _jitters(self, wanted: Array, width: Array, limit: Array) -> Array:
        answer, limit = np.zeros(wanted.shape, bool), np.where(wanted, limit, 0)
        if (chosen := np.nonzero(wanted.any(axis=1))[0]).size:
            answer[chosen] = is_jitter(self.curves, chosen, width[chosen], limit[chosen])
        return answer

    @property
    def _shortest_usual_step(self) -> Array:
        return np.asarray(self.curves.first_step * self.scale)[:, None] / RATIO**2

    @property
    def _accumulated(self) -> Array:
        return np.minimum(_MOST_ROUNDINGS * self.curves.epsilon, _MOST_JITTER)

    @functools.cached_property
    def _rounding_level(self) -> Array:
        """An element may be what is left when numbers of its array's size cancel."""
        heights = np.abs(self.nearby.values)
        if self.nearby.errors is not None:  # these are slopes, with the rounding of their f
            heights = heights + self.nearby.errors / self.curves.noise
        heights = np.nan_to_num(np.fmin.reduce(heights), posinf=0)
        return self._accumulated * self.curves.largest(heights)

    @functools.cached_property
    def _moves(self) -> Array:
        return np.asarray(np.fmax.reduce(np.abs(self.nearby.values - self.curves.centre)))

    @functools.cached_property
    def _steepest(self) -> Array:
        found = self.found
        return self.curves.largest(np.where(found.is_significant, np.abs(found.slope), 0))
