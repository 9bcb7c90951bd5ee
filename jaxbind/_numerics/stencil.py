"""A slope and its error from five points: the centre, and two rungs of two probes each.

The four chords from the centre are extrapolated to length zero (Richardson). The third and fourth
differences of the five values are zero for a parabola, so they show both a step that is too long
and noise. As in Moré and Wild's noise estimate, each is scaled so that noise moves it as much as
it moves the slope. Where the next stencil of the ladder is known, the gap between the two slopes
is a sharper measure of the truncation (Ridders).
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from .curves import Array, Curves, Samples

# Of one rung's step to the next one's. No fraction is near it, so a function with rounded values
# cannot look straight on two rungs.
RATIO = 2 + 5**0.5
_SAFETY = 2
_REMOVED = 30
_SIGNIFICANT = 8  # a slope that is this many times its error is surely not zero


class Pattern:
    """Where a rung's two probes lie, in units of its step, and the weights that follow."""

    def __init__(self, first: float, second: float) -> None:
        self.rung = np.array([[first], [second]])
        nodes = np.array([first / RATIO, second / RATIO, first, second])
        # Row k takes the chords' slopes to the coefficient of t^k in the cubic through them.
        slope, bend, odd, even = np.linalg.inv(np.vander(nodes, increasing=True))

        def gain(weights: Array) -> float:
            of_values = weights / nodes
            return float(np.linalg.norm([*of_values, of_values.sum()]))

        self.gain = gain(slope)
        odd, even = (_SAFETY * row * self.gain / gain(row) for row in (odd, even))
        self.weights = np.array([slope, bend / RATIO, odd, even])


CENTRAL, ONE_SIDED = Pattern(1, -1), Pattern(1, RATIO**-0.5)


class Rung(NamedTuple):
    """The slopes of the two chords, and the absolute noise of their ends."""

    chords: Array
    noise: Array


def rungs(samples: Samples, centre: Array, noise: Array) -> list[Rung]:
    """One for each two probes."""
    chords = (samples.values - centre) / samples.offsets[..., None]
    noises = noise * np.abs(samples.values)
    if samples.errors is not None:
        noises += samples.errors
    pairs = range(0, len(chords), 2)
    return [Rung(chords[k : k + 2], np.maximum(noises[k], noises[k + 1])) for k in pairs]


@dataclasses.dataclass
class Estimate:
    """All fields are slopes, but for the last two.

    Attributes:
        slope: The estimate itself.
        misfit: How far the values are from a smooth curve.
        rounding: The error that the known noise causes.
        bend: How much the slope changes within the step.
        reach: The steeper of the two long chords, or the steepest of any longer step.
        odd: The third difference alone.
        trend: The slope at longer steps, if this may be a ripple's (roughness.py), or NaN.
        step: That of the outer rung.
        is_flat: All five values are equal.
    """

    slope: Array
    misfit: Array
    rounding: Array
    bend: Array
    reach: Array
    odd: Array
    trend: Array
    step: Array
    is_flat: Array

    @property
    def error(self) -> Array:
        return np.maximum(self.misfit, self.rounding)

    @property
    def is_significant(self) -> Array:
        return _SIGNIFICANT * self.error < np.abs(self.slope)

    def allowed(self, relative: Array, rtol: Array) -> Array:
        """Near a maximum or minimum the slope is no yardstick, and its change takes over."""
        return relative * np.abs(self.slope) + rtol * self.bend

    def of(self, curves: Array) -> "Estimate":
        return Estimate(*(field[curves] for field in vars(self).values()))

    def put(self, curves: Array, part: "Estimate") -> None:
        for field, values in zip(vars(self).values(), vars(part).values()):
            field[curves] = values

    def unless(self, where: Array, other: "Estimate") -> "Estimate":
        pairs = zip(vars(self).values(), vars(other).values())
        return Estimate(*(np.where(where, new, old) for old, new in pairs))

    def better_of(self, longer: "Estimate") -> "Estimate":
        """A longer step may jump over a narrow feature, so it must agree with the shorter one."""
        error, other = self.error, longer.error
        agrees = np.abs(longer.slope - self.slope) <= _SIGNIFICANT * (error + other)
        wins = (other < error) & agrees
        wins |= longer.is_significant & ~self.is_significant
        wins |= np.isfinite(other) & ~np.isfinite(error)
        best = self.unless(wins, longer)
        best.reach = np.fmax(best.reach, longer.reach)
        return best


def estimate(
    curves: Curves,
    chosen: Array,
    pattern: Pattern,
    step: Array,
    inner: Rung,
    outer: Rung,
    neighbour: Estimate | None = None,
) -> Estimate:
    """`step` is that of the outer rung. The slope is NaN unless all four probes succeeded."""
    chords = np.concatenate([inner.chords, outer.chords])
    # Not a matrix product, whose rounding would depend on how many curves there are.
    terms = functools.reduce(np.add, map(np.multiply.outer, pattern.weights.T, chords))
    slope = np.where(np.isfinite(terms[0]), terms[0], np.nan)
    steepness, bend, third, even = np.abs(terms)
    if neighbour is None:
        # So small a third difference is truncation, which the slope has had removed. If it were
        # noise, the fourth would show it.
        odd = np.where(_REMOVED * third < curves.rtol * steepness, third / _REMOVED, third)
    else:
        # If the third difference fell as truncation does, the gap is the longer step's error.
        gap = _SAFETY * np.abs(slope - neighbour.slope)
        odd = np.fmin(third, np.where(neighbour.odd > third * RATIO**2 / 2, gap / RATIO**2, gap))
    # Declared noise is counted below, which leaves only truncation for the third difference.
    odd = np.where(curves.noise > curves.epsilon, np.minimum(odd, third / RATIO**2), odd)
    # f rounds what it computes from x, which acts like an error in x.
    noise = inner.noise + steepness * (curves.resolution[chosen, None] / 4)
    rounding = noise * (pattern.gain / step[:, None]) + 0 * slope
    reach = np.abs(outer.chords).max(axis=0) + 0 * slope
    is_flat = np.asarray(~chords.any(axis=0))
    no_trend, steps = np.full(slope.shape, np.nan), np.full(slope.shape, step[:, None])
    misfit = np.maximum(odd, even)
    return Estimate(slope, misfit, rounding, bend, reach, third, no_trend, steps, is_flat)
