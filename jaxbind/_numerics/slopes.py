"""The slopes of many curves at once, each with an estimate of its error.

A smooth curve costs four probes, at steps in proportion to x. For the others there are up to four
searches (ladder.py): from that step, then from the step that an x of 1 would get, and each again
on one side only if the domain ends on the other.
"""

import numpy as np

from .curves import Array, Curves, Samples, Slopes
from .ladder import Ladder, goal_of, probe
from .stencil import RATIO
from .zeros import Zeros

_LONGEST = 0.3  # of the steps, as a fraction of x
_SHORTEST_FIRST = 5e-4  # a shorter one would fit between an adaptive solver's jumps
_LONGEST_AT_ZERO = 1e12
_SCOUT_AT_ZERO = 1e-15
_LOST_BESIDE_ONE = 8  # a step of fewer epsilons may vanish in a sum with 1
_SINGLE_ROUNDING = 16 * 2.0**-23
_GOAL_WITHOUT_CENTRE = 1e-6


def first_step(noise: Array | float) -> Array:
    """Balances noise and truncation for a function that varies on the scale of its argument."""
    return np.clip(np.power(noise, 0.27), _SHORTEST_FIRST, _LONGEST / RATIO)


@np.errstate(all="ignore")
def slopes(curves: Curves) -> Slopes:
    """Estimates the slope at 0 of each element of each curve."""
    search = _Search(curves)
    search.run()
    search.compare_with_unit_step()
    found, rtol = search.found, curves.rtol
    is_defined = np.isfinite(curves.centre)
    error = np.where(found.is_flat & (found.reach == 0), 0, found.error)
    zeros = Zeros(curves, found, search.first_samples, search.scale, _LONGEST * search.scale)
    is_tooth = zeros.teeth()
    error = np.fmax(error, np.abs(found.slope - np.where(is_tooth, 0, found.trend)))
    allowed = found.allowed(rtol, rtol)
    slope, rounding = np.where(is_defined, found.slope, np.nan), found.rounding
    if (is_defined & ~(error <= allowed)).any():
        error = np.where(np.isnan(error), np.inf, error)
        allowed = np.fmax(allowed, zeros.negligible_error())
        doubtful = curves.wanting(search.every, is_defined, error, allowed)
        is_constant = zeros.constants(doubtful, is_tooth)
        rounding = np.where(is_constant, found.error, rounding)
        slope, error, allowed = (np.where(is_constant, 0, a) for a in (slope, error, allowed))
    return Slopes(slope, *(np.where(is_defined, a, 0) for a in (error, allowed, rounding)))


class _Search:
    def __init__(self, curves: Curves) -> None:
        self.curves, self.goal = curves, goal_of(curves)
        self.every = np.arange(len(curves.size))
        self.scale = np.where(curves.size > 0, curves.size, 1)
        self.unit = curves.unit
        self.step = curves.first_step * self.scale

    def run(self) -> None:
        curves = self.curves
        ladder = Ladder(curves, self.every, self.step)
        samples = ladder.first_samples()
        self.first_samples = samples
        if curves.exact_centre is not None:
            self._settle_centre(ladder, samples)
        self.found = ladder.first_estimate(samples, curves.centre)
        self.is_defined = np.isfinite(curves.centre)
        changes_far, self.is_narrow = self._scout()
        self.is_varying = self.is_defined & (changes_far | self.is_narrow | ~self.found.is_flat)
        wanted = self._wanted()
        if not wanted.any():
            return

        longest = np.where(curves.size > 0, self.scale, 1) * _LONGEST
        unit_step = curves.first_step * self.unit
        is_lost = (self.found.is_flat | ~wanted).all(axis=1) & (longest < unit_step)
        self._search(wanted, self.step, np.where(is_lost, 0, longest), samples)

        found = self.found
        is_faint = (found.misfit <= 2 * found.rounding) | ~found.is_significant
        is_faint |= found.error > found.allowed(curves.rtol, curves.rtol)
        may_grow = (self.scale < self.unit / RATIO)[:, None] & is_faint
        self._search(self._wanted() & may_grow, unit_step, self.unit * _LONGEST)

        # An argument of zero shows no scale, and the function may be far wider than 1.
        found = self.found
        is_straight = (found.misfit <= 2 * found.rounding) & (found.reach < 4 * np.abs(found.slope))
        may_grow = (curves.size == 0)[:, None] & is_straight
        self._search(self._wanted() & may_grow, self.unit, self.unit * _LONGEST_AT_ZERO)

    def compare_with_unit_step(self) -> None:
        """At x = 1e-17, exp(x) - 1 + x is a clean line whose slope lacks a term, lost beside 1."""
        curves, found = self.curves, self.found
        is_tiny = self.step / RATIO < _LOST_BESIDE_ONE * curves.epsilon.min() * self.unit
        if not is_tiny.any():
            return
        # A bend would show that the function really is that narrow.
        is_line = found.is_significant & (found.bend <= 4 * found.rounding) & is_tiny[:, None]
        # A larger value has a rounding that has already led to longer steps.
        is_line &= np.abs(curves.centre) < 100 * np.abs(found.slope) * self.scale[:, None]
        if (chosen := np.nonzero(is_line.any(axis=1))[0]).size:
            ladder = Ladder(curves, chosen, (curves.first_step * self.unit)[chosen])
            far = ladder.first_estimate(ladder.first_samples(), curves.centre[chosen])
            is_sure = is_line[chosen] & (far.error < curves.rtol * np.abs(far.slope))
            found.trend[chosen] = np.where(is_sure, far.slope, found.trend[chosen])

    def _wanted(self) -> Array:
        found = self.found
        allowed = found.allowed(self.goal, self.curves.rtol)
        moving = self.is_defined & ~found.is_flat
        is_off = self.curves.wanting(self.every, moving, found.error, allowed)
        return is_off | (found.is_flat & self.is_varying)

    def _settle_centre(self, ladder: Ladder, samples: Samples) -> None:
        """Spares the call at the centre, if the probes agree with the rough one and each other."""
        curves, values = self.curves, samples.values
        inner, outer = (values[0] + values[1]) / 2, (values[2] + values[3]) / 2
        between = inner + (inner - outer) / (RATIO**2 - 1)
        is_defined = np.isfinite(curves.centre)
        found = ladder.first_estimate(samples, between)
        allowed = found.allowed(np.minimum(self.goal, _GOAL_WITHOUT_CENTRE), curves.rtol)
        is_off = curves.wanting(self.every, is_defined & ~found.is_flat, found.error, allowed)
        slack = _SINGLE_ROUNDING * (np.abs(between) + np.abs(found.slope) * curves.size[:, None])
        is_off |= is_defined & ~(np.abs(between - curves.centre) <= slack)
        (doubtful,) = np.nonzero(is_off.any(axis=1) | (found.is_flat | ~is_defined).all(axis=1))
        if doubtful.size and curves.exact_centre:
            between[doubtful] = curves.exact_centre(doubtful)
        curves.centre = np.where(is_defined, between, np.nan)

    def _scout(self) -> tuple[Array, Array]:
        """Which flat elements change at a far longer step, and which at a far shorter one."""
        curves, is_flat = self.curves, self.found.is_flat
        changes = np.zeros((2, *is_flat.shape), bool)
        if not is_flat.any():
            return changes[0], changes[1]
        # Beside elements that vary, a flat one is most likely constant, if the step could tell.
        is_still = (is_flat | ~self.is_defined).all(axis=1)
        is_short = self.step[:, None] < self.unit[:, None] * curves.epsilon ** (3 / 7)
        (chosen,) = np.nonzero((is_flat & (is_still[:, None] | is_short)).any(axis=1))
        if chosen.size:
            usual = first_step(curves.epsilon.max())
            far = self.unit * np.where(is_still, _LONGEST, usual)
            forwards, backwards = curves.room / 2
            is_back = (forwards < far) & (backwards > forwards)
            far = np.where(is_back, -np.minimum(far, backwards), np.minimum(far, forwards))
            near = np.where(curves.size > 0, 16 * curves.resolution, _SCOUT_AT_ZERO)
            offsets = np.stack([far, np.where(is_still, near, np.nan)])[:, chosen]
            values = probe(curves, chosen, offsets).values
            changes[:, chosen] = (values != curves.centre[chosen]) & is_flat[chosen]
            changes[1, chosen] &= np.isfinite(values[1])
        return changes[0], changes[1]

    def _search(
        self, wanted: Array, step: Array, longest: Array, samples: Samples | None = None
    ) -> None:
        """A central search, then a one-sided one where that has met an edge."""
        (chosen,) = np.nonzero(wanted.any(axis=1))
        if not chosen.size:
            return
        ladder = Ladder(self.curves, chosen, step[chosen])
        self._climb(ladder, wanted, longest, samples)
        wanted = wanted & self._wanted()
        forwards, backwards = ladder.failures
        for side, has_edge in ((1, backwards), (-1, forwards)):
            if (edged := chosen[has_edge & wanted[chosen].any(axis=1)]).size:
                one_sided = Ladder(self.curves, edged, step[edged], np.full(len(edged), side))
                self._climb(one_sided, wanted, longest, None)

    def _climb(self, ladder: Ladder, wanted: Array, longest: Array, known: Samples | None) -> None:
        """`known` has the first samples of all curves, if this is the search that they began."""
        chosen = ladder.chosen
        if known is None:
            samples = ladder.first_samples()
        else:
            samples = Samples(*(None if a is None else a[:, chosen] for a in known))  # type: ignore[arg-type]
        old, wanted = self.found.of(chosen), wanted[chosen]
        new = ladder.search(samples, wanted, self.is_narrow[chosen], longest[chosen])
        best = old.better_of(new) if known is None else new
        self.found.put(chosen, old.unless(wanted | old.is_flat, best))
