"""What the search for slopes is given, and what it finds.

A curve is a function along one line, t -> f(x + t d), with any number of elements. Arrays have an
axis for the curves, then one for the elements.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Array = np.ndarray

LONGEST = 0.3  # of the steps, as a fraction of x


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
        unit: For each curve, the t that moves x by its own size or by its typical size, whichever
            is more. No probe goes beyond half of it, unless `may_go_far` is set.
        resolution: For each curve, the t that moves x by one rounding step.
        room: How far t may go forwards, then backwards: shape (2, curves).
        epsilon: For each element, the machine epsilon of its dtype.
        noise: For each element, its relative accuracy: `epsilon`, or more if the user says so.
        rtol: For each element, the relative error to tolerate in its slope.
        first_step: For each curve, the step to start with, as a fraction of `size`.
        starts: The first element of each array among the results.
        weigh: `weigh(curves, sizes)` returns the weighted sums of elements, if only they are used.
        point: For each curve, a number for its x, in ascending order. Curves with the same x make
            up one gradient of each element. None if each curve stands alone.
        jumps: The absolute noise of each element of each curve, if jumps.py has found any.
        may_go_far: Nothing is known of the typical size of x, so `unit` is only a guess.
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
    point: Array | None = None
    jumps: Array | None = None
    may_go_far: bool = False
    is_estimate: bool = False

    def __post_init__(self) -> None:
        # The steps are in proportion to `scale`, and the first search ends at `longest`.
        self.scale = np.where(self.size > 0, self.size, self.unit)
        self.longest = LONGEST * self.scale
        # The search sets this to the error of each slope that is too small to matter.
        self.negligible: Array | None = None

    @property
    def has_noise(self) -> Array:
        """For each element, whether the user has declared noise above its rounding."""
        return self.noise > self.epsilon

    @property
    def goal(self) -> Array:
        """The relative error at which the search stops. It is well below the tolerance."""
        return np.minimum(self.rtol / 10, np.maximum(self.rtol / 1000, np.sqrt(self.noise)))

    def probe(self, chosen: Array, offsets: Array) -> Samples:
        """A probe that would go more than half way to a bound is not made, and counts as failed."""
        forwards, backwards = self.room[:, chosen] / 2
        is_inside = (offsets <= forwards) & (-offsets <= backwards)
        return self.sample(chosen, np.where(is_inside, offsets, np.nan))

    def largest(self, sizes: Array) -> Array:
        """For each element, the largest of `sizes` in its array."""
        each = np.fmax.reduceat(sizes, self.starts, axis=1)
        return np.repeat(each, np.diff(self.starts, append=sizes.shape[1]), axis=1)

    def exceeds_tolerance(self, rows: Array, wanted: Array, error: Array, allowed: Array) -> Array:
        """Which `wanted` elements of the curves `rows` have too large an error for their sums."""
        allowed = allowed if self.negligible is None else np.fmax(allowed, self.negligible[rows])
        is_off = wanted & ~(error <= allowed)
        if self.weigh is None or not is_off.any():
            return is_off
        errors = self.weigh(rows, np.where(is_off, error, 0))
        is_fine = errors <= self.weigh(rows, np.where(np.isfinite(allowed), allowed, 0))
        return is_off & ~is_fine.all(axis=1, keepdims=True)


class Slopes(NamedTuple):
    """The first four have an entry for each element of each curve, and the others for each curve.

    Attributes:
        slope: NaN where the value is not finite, or where no probes succeeded.
        error: Its estimated absolute error. Infinite where no probes succeeded.
        allowed: The error that the tolerance allows.
        rounding: The part of the error that comes from the known noise of the values.
        step: The shortest step from which one of the slopes comes.
        span: How far a long probe should go to confirm them (jumps.py). Zero if none is needed,
            and negative if it should go backwards.
    """

    slope: Array
    error: Array
    allowed: Array
    rounding: Array
    step: Array
    span: Array
