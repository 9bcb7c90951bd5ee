"""Tells when a slope is only that of a ripple on the curve.

An adaptive solver's result is smooth between the points where it changes its steps, so the search
can settle on a slope that says nothing about the equation. The sign of that is a misfit that is
small beside the values, and that falls again at longer steps, where the curve moves far more.
"""

import numpy as np

from .curves import Array
from .stencil import Estimate

_LARGEST_RIPPLE = 0.1  # its misfit as a fraction of the value
_MOVES_MORE = 4
_LEAST_ODD = 0.1


class Roughness:
    """Is shown the stencils of one ladder, from the shortest up.

    Attributes:
        trend: The slope beyond the ripples, or NaN if there are none.
    """

    def __init__(self, centre: Array) -> None:
        self._limit = _LARGEST_RIPPLE * np.abs(centre)
        self._peak, self._swing, self._swing_at_peak = np.zeros((3, *centre.shape))
        self._is_small = np.zeros(centre.shape, bool)
        self._least = np.full(centre.shape, np.inf)
        self.trend = np.full(centre.shape, np.nan)

    def could_be_ripple(self, found: Estimate, step: Array) -> Array:
        is_small = np.maximum(found.misfit, found.odd) * step[:, None] < self._limit
        return is_small & (found.misfit > 2 * found.rounding)

    def see(self, found: Estimate, step: Array) -> None:
        swing, misfit = found.reach * step[:, None], np.maximum(found.misfit, found.odd)
        is_beyond = (misfit < self._peak / 2) & (swing > _MOVES_MORE * self._swing_at_peak)
        # Ripples move all five values. A lone narrow line moves only the centre, which is even.
        is_beyond &= _LEAST_ODD * misfit < found.odd
        is_better = is_beyond & self._is_small & (found.error < self._least)
        self.trend = np.where(is_better, found.slope, self.trend)
        self._least = np.where(is_better, found.error, self._least)

        self._swing = np.fmax(self._swing, swing)
        is_peak = misfit > self._peak
        self._peak = np.where(is_peak, misfit, self._peak)
        self._swing_at_peak = np.where(is_peak, self._swing, self._swing_at_peak)
        self._is_small = np.where(is_peak, self.could_be_ripple(found, step), self._is_small)
