"""A slope and its error from five points: the centre, and an inner and an outer pair of probes.

The four chords from the centre are extrapolated to length zero (Richardson). The third and fourth
differences of the five values are zero for a parabola, so they show both a step that is too long
and noise. As in Moré and Wild's noise estimate, each is scaled so that noise moves it as much as
it moves the slope. Where the stencil at the next step is known, the gap between the two slopes is
a sharper measure of the truncation error (Ridders).
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from .curves import Array, Curves, Samples

# Of one step to the next. No simple fraction is near it, so a function with rounded values cannot
# look straight at two steps in a row.
RATIO = 2 + 5**0.5
_SAFETY = 2  # the factor on each estimate of an error
TRUNCATION_REMOVED = 30  # extrapolation makes the truncation error at least this much smaller
_SIGNIFICANT = 8  # a slope that is this many times its error is surely not zero


class ProbePair:
    """Where the two probes of a pair lie, in units of its step, and the weights that follow.

    Attributes:
        pair: The two offsets, as a column.
        nodes: The offsets of the inner pair, then of the outer one.
        gain: Noise of 1 in the values moves the slope by this much, at a step of 1.
        weights: Its rows take the four chords to the slope, the slope's change within the inner
            step, the third difference and the fourth.
    """

    def __init__(self, first: float, second: float) -> None:
        self.pair = np.array([[first], [second]])
        self.nodes = nodes = np.array([first / RATIO, second / RATIO, first, second])
        # Row k takes the chords' slopes to the coefficient of t^k in the cubic through them.
        slope, bend, third, fourth = np.linalg.inv(np.vander(nodes, increasing=True))

        def gain(weights: Array) -> float:
            return float(np.linalg.norm([*(weights / nodes), (weights / nodes).sum()]))

        self.gain = gain(slope)
        third, fourth = (_SAFETY * row * self.gain / gain(row) for row in (third, fourth))
        self.weights = np.array([slope, bend / RATIO, third, fourth])


CENTRAL, ONE_SIDED = ProbePair(1, -1), ProbePair(1, RATIO**-0.5)


class Pair(NamedTuple):
    """The slopes of the chords to two probes, and the absolute noise of the values there."""

    chords: Array
    noise: Array


def pairs(curves: Curves, chosen: Array, samples: Samples) -> list[Pair]:
    """One for each two probes."""
    chords = (samples.values - curves.centre[chosen]) / samples.offsets[..., None]
    noises = curves.noise * np.abs(samples.values)
    if samples.errors is not None:
        noises += samples.errors
    if curves.jumps is not None:
        noises += curves.jumps[chosen] / 2
    firsts = range(0, len(chords), 2)
    return [Pair(chords[k : k + 2], np.maximum(noises[k], noises[k + 1])) for k in firsts]


@dataclasses.dataclass
class Estimate:
    """What one stencil says of each element. All fields are slopes, but for the last two.

    Attributes:
        slope: The estimate itself.
        misfit: How far the values are from a smooth curve.
        rounding: The error that the known noise causes.
        bend: How much the slope changes within the inner step.
        chord: The steeper of the two outer chords, or the steepest at any longer step.
        third: The third difference alone.
        step: That of the outer pair.
        is_flat: All five values are equal.
    """

    slope: Array
    misfit: Array
    rounding: Array
    bend: Array
    chord: Array
    third: Array
    step: Array
    is_flat: Array

    @property
    def error(self) -> Array:
        return np.maximum(self.misfit, self.rounding)

    @property
    def is_significant(self) -> Array:
        return _SIGNIFICANT * self.error < np.abs(self.slope)

    @property
    def fits(self) -> Array:
        """Where the known noise explains the misfit, so that a shorter step cannot help."""
        return self.misfit <= 2 * self.rounding

    def allowed(self, relative: Array, rtol: Array) -> Array:
        """At a maximum or minimum the slope is zero, so its change within a step counts too."""
        return relative * np.abs(self.slope) + rtol * self.bend

    def of(self, curves: Array) -> "Estimate":
        return Estimate(*(field[curves] for field in vars(self).values()))

    def put(self, curves: Array, part: "Estimate") -> None:
        for field, values in zip(vars(self).values(), vars(part).values()):
            field[curves] = values


def where(mask: Array, a: Estimate, b: Estimate) -> Estimate:
    return Estimate(*(np.where(mask, *each) for each in zip(vars(a).values(), vars(b).values())))


def better_of(shorter: Estimate, longer: Estimate) -> Estimate:
    """A longer step may jump over a narrow feature, so it must agree with the shorter one."""
    error, other = shorter.error, longer.error
    agrees = np.abs(longer.slope - shorter.slope) <= _SIGNIFICANT * (error + other)
    wins = (other < error) & agrees
    # Within one stair of a rounded result the error seems tiny, so a clear slope beats a zero.
    wins |= longer.is_significant & ~shorter.is_significant
    wins |= np.isfinite(other) & ~np.isfinite(error)
    best = where(wins, longer, shorter)
    best.chord = np.fmax(best.chord, longer.chord)
    return best


def estimate(
    curves: Curves,
    chosen: Array,
    pattern: ProbePair,
    step: Array,
    inner: Pair,
    outer: Pair,
    neighbour: Estimate | None,
) -> Estimate:
    """`step` is that of the outer pair. The slope is NaN unless all four probes succeeded."""
    chords = np.concatenate([inner.chords, outer.chords])
    # Not a matrix product, whose rounding would depend on how many curves there are.
    terms = np.add.reduce(pattern.weights.T[..., None, None] * chords[:, None])
    slope = np.where(np.isfinite(terms[0]), terms[0], np.nan)
    steepness, bend, third, fourth = np.abs(terms)
    if curves.jumps is not None and pattern is CENTRAL:
        # Where jumps outweigh the curvature, extrapolation would only magnify them four times.
        is_rough = third * step[:, None] < 3 * curves.jumps[chosen]
        slope = np.where(is_rough, outer.chords.mean(axis=0), slope)
    if neighbour is None:
        # So small a third difference is truncation error, which extrapolation has removed from
        # the slope. If it were noise, the fourth difference would show it.
        reduced = third / TRUNCATION_REMOVED
        odd = np.where(TRUNCATION_REMOVED * third < curves.rtol * steepness, reduced, third)
    else:
        # If the third difference fell as truncation error does, the gap is the longer step's error.
        gap = _SAFETY * np.abs(slope - neighbour.slope)
        # The noise of a shorter neighbour is no error of this step. With it, six printed digits
        # would seem ten times less accurate than they are, and warn.
        beyond_noise = np.fmax(gap - _SAFETY * neighbour.misfit, third / TRUNCATION_REMOVED)
        gap = np.where(neighbour.step < step[:, None], np.fmin(gap, beyond_noise), gap)
        has_fallen = neighbour.third > third * RATIO**2 / 2
        odd = np.fmin(third, np.where(has_fallen, gap / RATIO**2, gap))
    # Declared noise is counted below, which leaves only truncation for the third difference.
    odd = np.where(curves.has_noise, np.minimum(odd, third / RATIO**2), odd)
    # Adding 0 * slope makes a field NaN where a probe has failed.
    rounding = inner.noise * (pattern.gain / step[:, None]) + 0 * slope
    chord = np.abs(outer.chords).max(axis=0) + 0 * slope
    steps, is_flat = np.full(slope.shape, step[:, None]), np.asarray(~chords.any(axis=0))
    return Estimate(slope, np.maximum(odd, fourth), rounding, bend, chord, third, steps, is_flat)
