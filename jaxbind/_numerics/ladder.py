"""Finds the best step for each element, on a ladder of steps that grow by a constant ratio.

A misfit comes from a step that is too long, or from noise. So the search first goes down, until
the misfit is gone or only rounding is left. Then it goes up from the bottom, and on past its
start. What was noise at a short step is noise at each longer one, even where it cancels by luck.
"""

import dataclasses

import numpy as np

from .curves import Array, Curves, Samples
from .roughness import Roughness
from .stencil import CENTRAL, ONE_SIDED, RATIO, Estimate, Rung, estimate, rungs

_MOST_RUNGS = 32  # in each direction: 20 powers of ten
_SURVEY_RUNGS = 3  # above the first, to see whether its misfit was a ripple
_MOST_RETREATS = 4  # from an edge of the domain, before the other side is tried alone


def probe(curves: Curves, chosen: Array, offsets: Array) -> Samples:
    """A probe that would go more than half way to a bound is not made, and counts as failed."""
    forwards, backwards = curves.room[:, chosen] / 2
    is_inside = (offsets <= forwards) & (-offsets <= backwards)
    return curves.sample(chosen, np.where(is_inside, offsets, np.nan))


def goal_of(curves: Curves) -> Array:
    """The relative error at which the search stops. It is well below the tolerance."""
    return np.minimum(curves.rtol / 10, np.maximum(curves.rtol / 1000, np.sqrt(curves.noise)))


@dataclasses.dataclass
class Ladder:
    """One search on the curves `chosen`.

    Attributes:
        step: That of the first stencil's outer rung.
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
        self.goal = goal_of(self.curves)

    def first_samples(self) -> Samples:
        offsets = [self._offsets(self.step / RATIO), self._offsets(self.step)]
        return probe(self.curves, self.chosen, np.concatenate(offsets))

    def first_estimate(self, samples: Samples, centre: Array) -> Estimate:
        inner, outer = rungs(samples, centre, self.curves.noise)
        return self._estimate(self.step, inner, outer)

    def search(self, samples: Samples, wanted: Array, is_narrow: Array, longest: Array) -> Estimate:
        """Elements that are `is_narrow` are flat at first, but known to vary at a shorter step."""
        inner, outer = rungs(samples, self.curves.centre[self.chosen], self.curves.noise)
        self._note_failures(outer, wanted)
        first = self._estimate(self.step, inner, outer)
        found = self._descend(first, inner, wanted, is_narrow)

        noise, best, rtol = np.zeros(wanted.shape), None, self.curves.rtol
        roughness = Roughness(self.curves.centre[self.chosen])
        is_suspect = wanted & roughness.could_be_ripple(first, self.step)
        is_suspect &= first.misfit > first.allowed(rtol / 30, rtol)
        for step, each in reversed(found):
            roughness.see(each, step)
            noise, top = _with_noise(each, noise, step)
            best = top if best is None else best.better_of(top)
        assert best is not None

        step, last, going = self.step, first, wanted
        for height in range(_MOST_RUNGS):
            step = step * RATIO
            may_gain = (top.error <= 2 * best.error) | ~best.is_significant
            going = self._wanting(going & may_gain, best)
            probed = going | (is_suspect & (height < _SURVEY_RUNGS))
            probed &= np.isfinite(top.error) & (step <= longest)[:, None]
            if not probed.any():
                break
            inner, outer = outer, self._rung(step, probed)
            last = self._estimate(step, inner, outer, last)
            roughness.see(last, step)
            noise, top = _with_noise(last, noise, step)
            best = best.better_of(top)
        return dataclasses.replace(best, trend=roughness.trend)

    def _descend(
        self, last: Estimate, outer: Rung, going: Array, is_narrow: Array
    ) -> list[tuple[Array, Estimate]]:
        curves, step = self.curves, self.step
        shortest = np.maximum(2 * curves.resolution[self.chosen], np.finfo(float).tiny)
        heights = np.abs(curves.centre[self.chosen])
        found, retreats = [(step, last)], np.zeros(going.shape, int)
        tolerable = np.full(going.shape, np.inf)  # the least error so far within the tolerance
        for _ in range(_MOST_RUNGS):
            step, error = step / RATIO, last.error
            # Rounding grows as the step shrinks, unless the values shrink with it.
            may_shrink = ~last.is_significant & (last.reach * step[:, None] > heights)
            is_done = (last.misfit <= 2 * last.rounding) & ~may_shrink & ~(is_narrow & last.is_flat)
            retreats += np.isfinite(outer.chords).sum(axis=0) == 1
            is_done |= (error > tolerable) | (retreats > _MOST_RETREATS)
            going = self._wanting(going & ~is_done & (step / RATIO >= shortest)[:, None], last)
            if not going.any():
                break
            tolerable = np.where(error < last.allowed(curves.rtol, curves.rtol), error, tolerable)
            inner = self._rung(step / RATIO, going)
            last, outer = self._estimate(step, inner, outer, last), inner
            found.append((step, last))
        return found

    def _wanting(self, elements: Array, found: Estimate) -> Array:
        allowed = found.allowed(self.goal, self.curves.rtol)
        is_off = self.curves.wanting(self.chosen, elements, found.error, allowed)
        return is_off | (elements & found.is_flat)

    def _offsets(self, step: Array) -> Array:
        return self.pattern.rung * (step if self.side is None else step * self.side)

    def _rung(self, step: Array, going: Array) -> Rung:
        offsets = self._offsets(np.where(going.any(axis=1), step, np.nan))
        samples = probe(self.curves, self.chosen, offsets)
        (rung,) = rungs(samples, self.curves.centre[self.chosen], self.curves.noise)
        self._note_failures(rung, going)
        return rung

    def _note_failures(self, rung: Rung, going: Array) -> None:
        has_failed = ~np.isfinite(rung.chords)
        self.failures |= (has_failed & ~has_failed[::-1] & going).any(axis=2)

    def _estimate(
        self, step: Array, inner: Rung, outer: Rung, neighbour: Estimate | None = None
    ) -> Estimate:
        return estimate(self.curves, self.chosen, self.pattern, step, inner, outer, neighbour)


def _with_noise(found: Estimate, noise: Array, step: Array) -> tuple[Array, Estimate]:
    """The largest misfit of values up to this step, and the estimate with that misfit."""
    noise = np.fmax(noise, found.misfit * step[:, None] + 0 * found.slope)
    return noise, dataclasses.replace(found, misfit=noise / step[:, None])
