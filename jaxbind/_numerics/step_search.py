"""Finds the best step for each element, among steps that grow by a constant ratio.

A misfit comes from a step that is too long, or from noise. So the search first shortens the step,
until the misfit is gone or only rounding is left. Then it goes through the same steps again from
the shortest, and on past the first. What was noise at a short step counts as noise at each longer
one, even where it cancels by luck.
"""

import dataclasses

import numpy as np

from .curves import Array, Curves, Samples
from .stencil import CENTRAL, ONE_SIDED, RATIO, Estimate, Pair, better_of, estimate, pairs

_MOST_STEPS = 32  # in each direction: 20 powers of ten
_MOST_RETREATS = 4  # from an edge of the domain, before the other side is tried alone
_NOISE_UNDERSTATED = 100  # a solver's real error may be this many times its tolerance


@dataclasses.dataclass
class StepSearch:
    """One search on the curves `chosen`.

    Attributes:
        step: That of the first stencil's outer pair.
        side: For a one-sided search, 1 or -1 for each curve.
        failures: Whether a wanted element has had a probe fail: forwards, then backwards.
    """

    curves: Curves
    chosen: Array
    step: Array
    side: Array | None = None

    def __post_init__(self) -> None:
        self.pattern = CENTRAL if self.side is None else ONE_SIDED
        self.failures = np.zeros((2, len(self.chosen)), bool)

    def first_samples(self) -> Samples:
        offsets = [self._offsets(self.step / RATIO), self._offsets(self.step)]
        return self.curves.probe(self.chosen, np.concatenate(offsets))

    def run(self, samples: Samples, wanted: Array, is_narrow: Array, longest: Array) -> Estimate:
        """Elements that are `is_narrow` are flat at first, but known to vary at a shorter step."""
        inner, outer = pairs(self.curves, self.chosen, samples)
        self._note_failures(outer, wanted)
        first = self.estimate(self.step, inner, outer, None)
        shortest, *others = reversed(self._shorten(first, inner, wanted, is_narrow))
        noise, best = _with_noise(shortest, np.zeros(wanted.shape))
        latest = best
        for each in others:
            noise, latest = _with_noise(each, noise)
            best = better_of(best, latest)

        step, last, going = self.step, first, wanted
        for _ in range(_MOST_STEPS):
            step = step * RATIO
            # Once the error has grown again, truncation rules, and longer steps only cost calls.
            may_gain = (latest.error <= 2 * best.error) | ~best.is_significant
            going = self._misses_goal(going & may_gain, best)
            going &= np.isfinite(latest.error) & (step <= longest)[:, None]
            if not going.any():
                break
            inner, outer = outer, self._pair(step, going)
            last = self.estimate(step, inner, outer, last)
            noise, latest = _with_noise(last, noise)
            best = better_of(best, latest)
        return best

    def estimate(self, step: Array, inner: Pair, outer: Pair, last: Estimate | None) -> Estimate:
        return estimate(self.curves, self.chosen, self.pattern, step, inner, outer, last)

    def _shorten(
        self, last: Estimate, outer: Pair, going: Array, is_narrow: Array
    ) -> list[Estimate]:
        """The estimates at ever shorter steps, beginning with `last`."""
        curves, step = self.curves, self.step
        shortest = np.maximum(2 * curves.resolution[self.chosen], np.finfo(float).tiny)
        heights = np.abs(curves.centre[self.chosen])
        found, retreats = [last], np.zeros(going.shape, int)
        acceptable = np.full(going.shape, np.inf)
        for _ in range(_MOST_STEPS):
            step, error = step / RATIO, last.error
            # Rounding error grows as the step shrinks, unless the values shrink with it. So at 0,
            # x + 1e15 * x**3 fits within its rounding long before its slope shows.
            may_shrink = ~last.is_significant & (last.chord * last.step > RATIO * heights)
            is_done = last.fits & ~may_shrink & ~(is_narrow & last.is_flat)
            # Right at an edge, one probe fails at every step, and only a one-sided search helps.
            retreats += np.isfinite(outer.chords).sum(axis=0) == 1
            is_done |= (error > acceptable) | (retreats > _MOST_RETREATS)
            going = self._misses_goal(going & ~is_done & (step / RATIO >= shortest)[:, None], last)
            if not going.any():
                break
            # An error that was tolerable, or near the declared noise, and then grows again is
            # noise. Without this stop, the search would follow noise down to the shortest step.
            is_small = error < last.allowed(curves.rtol, curves.rtol)
            is_small |= curves.has_noise & (error < _NOISE_UNDERSTATED * last.rounding)
            acceptable = np.where(is_small, error, acceptable)
            inner = self._pair(step / RATIO, going)
            last, outer = self.estimate(step, inner, outer, last), inner
            found.append(last)
        return found

    def _misses_goal(self, elements: Array, found: Estimate) -> Array:
        allowed = found.allowed(self.curves.goal, self.curves.rtol)
        is_off = self.curves.exceeds_tolerance(self.chosen, elements, found.error, allowed)
        return is_off | (elements & found.is_flat)

    def _offsets(self, step: Array) -> Array:
        return self.pattern.pair * (step if self.side is None else step * self.side)

    def _pair(self, step: Array, going: Array) -> Pair:
        offsets = self._offsets(np.where(going.any(axis=1), step, np.nan))
        (pair,) = pairs(self.curves, self.chosen, self.curves.probe(self.chosen, offsets))
        self._note_failures(pair, going)
        return pair

    def _note_failures(self, pair: Pair, going: Array) -> None:
        has_failed = ~np.isfinite(pair.chords)
        self.failures |= (has_failed & ~has_failed[::-1] & going).any(axis=2)


def _with_noise(found: Estimate, noise: Array) -> tuple[Array, Estimate]:
    """The largest misfit of values up to this step, and the estimate with that misfit."""
    noise = np.fmax(noise, found.misfit * found.step + 0 * found.slope)
    return noise, dataclasses.replace(found, misfit=noise / found.step)
