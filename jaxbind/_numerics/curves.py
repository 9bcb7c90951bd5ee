"""What the search for slopes is given, and what it finds.

A curve is a function along one line, t -> f(x + t d), with any number of elements. Arrays have an
axis for the curves, then one for the elements.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Samples(NamedTuple):
    """Values of some curves. The first axis is for the probes on each curve.

    Attributes:
        offsets: The t of each probe, after its point has been rounded.
        values: NaN where a probe failed.
        errors: How far each value may be off, if that is more than `Curves.noise` says.
        is_inexact: Which values, being slopes themselves, have missed their own tolerance.
    """

    offsets: Array
    values: Array
    errors: Array | None = None
    is_inexact: Array | None = None


@dataclasses.dataclass
class Curves:
    """Curves whose slopes at t = 0 are wanted.

    Attributes:
        sample: `sample(curves, offsets)` evaluates the curves with these indices, all in one
            batch. A NaN among the offsets asks for no probe, and gets NaN.
        centre: The values at 0. An element that is not finite there gets no probes and no slope.
        size: For each curve, the t that moves x by its own size. Zero if x is zero.
        unit: For each curve, the t that moves x by its own size or by 1, whichever is more.
        resolution: For each curve, the t that moves x by one rounding step.
        room: How far t may go forwards, then backwards: shape (2, curves).
        epsilon: For each element, the machine epsilon of its dtype.
        noise: For each element, its relative accuracy: `epsilon`, or more.
        rtol: For each element, the relative error to tolerate in its slope.
        first_step: For each curve, the step to start with, as a fraction of `size`.
        starts: The first element of each array among the results.
        weigh: `weigh(curves, sizes)` returns the weighted sums of elements, if only they are used.
        exact_centre: If `centre` is only of single precision: gives the exact one for some curves.
        is_estimate: The values are slopes by differences, so even a constant is never quite flat.
    """

    sample: Callable[[Array, Array], Samples]
    centre: Array
    size: Array
    unit: Array
    resolution: Array
    room: Array
    epsilon: Array
    noise: Array
    rtol: Array
    first_step: Array
    starts: Array
    weigh: Callable[[Array, Array], Array] | None = None
    exact_centre: Callable[[Array], Array] | None = None
    is_estimate: bool = False

    def largest(self, sizes: Array) -> Array:
        """For each element, the largest of `sizes` in its array."""
        each = np.fmax.reduceat(sizes, self.starts, axis=1)
        return np.repeat(each, np.diff(self.starts, append=sizes.shape[1]), axis=1)

    def wanting(self, curves: Array, wanted: Array, error: Array, allowed: Array) -> Array:
        """Those of the `wanted` elements whose error is too large, and matters to a sum."""
        is_off = wanted & ~(error <= allowed)
        if self.weigh is None or not is_off.any():
            return is_off
        errors = self.weigh(curves, np.where(is_off, error, 0))
        is_fine = errors <= self.weigh(curves, np.where(np.isfinite(allowed), allowed, 0))
        return is_off & ~is_fine.all(axis=1, keepdims=True)


class Slopes(NamedTuple):
    """One entry for each element of each curve.

    Attributes:
        slope: NaN where the value is not finite, or where no probes succeeded.
        error: Its estimated absolute error. Infinite where no probes succeeded.
        allowed: The error that the tolerance allows.
        rounding: The part of the error that comes from the known noise of the values.
    """

    slope: Array
    error: Array
    allowed: Array
    rounding: Array
