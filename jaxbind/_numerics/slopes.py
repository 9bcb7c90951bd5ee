"""The slopes of many curves at once, each with an estimate of its error.

A smooth curve costs four probes, at steps in proportion to x. For the others there are up to three
searches (step_search.py): from that step, from the step that an x of the typical size would get,
and at x = 0 far beyond that. Each runs again on one side only if the domain ends on the other.
"""

import numpy as np

from .curves import LONGEST, Array, Curves, Samples, Slopes
from .stencil import RATIO, better_of, pairs, where
from .step_search import StepSearch
from .zeros import below_noise, find_constants, negligible_error

_SHORTEST_FIRST = 5e-4  # a shorter one would fit between an adaptive solver's jumps
_FAR_FROM_ZERO, _NEAR_ZERO = 1e12, 1e-15  # the limits of probes at x = 0, over the typical size
_BACK = 0.43  # how far a probe goes back towards zero, as a fraction of x
_SPAN = 0.1  # of the long probe, as a fraction of the length on which f bends
# Where f has jumps, the search starts here, so that its last step is the longest that it may take.
FIRST_STEP_WITH_JUMPS = 0.999 * LONGEST / RATIO**3


def first_step(noise: Array | float) -> Array:
    """Balances noise and truncation for a function that varies on the scale of its argument."""
    return np.clip(np.power(noise, 0.27), _SHORTEST_FIRST, LONGEST / RATIO)


def span_of(straight: Array, scale: Array, unit: Array) -> Array:
    """The `span` of curves that stay straight for about this length."""
    return _SPAN * np.minimum(np.fmax(straight, scale), unit)


@np.errstate(all="ignore")
def slopes(curves: Curves, first: Samples | None = None) -> Slopes:
    """Estimates the slope at 0 of each element of each curve. The `first` probes may be known."""
    search = _Search(curves, first)
    search.run()
    found, is_defined = search.found, search.is_defined
    # An element that no probe has changed has a slope of exactly zero, unless it is on a stair
    # that is wider than the longest step.
    is_on_stair = search.is_varying & (curves.jumps is not None and curves.jumps > 0)
    is_constant = found.is_flat & (found.chord == 0) & ~is_on_stair
    error, allowed = np.where(is_constant, 0, found.error), found.allowed(curves.rtol, curves.rtol)
    slope, rounding = np.where(is_defined, found.slope, np.nan), found.rounding
    if (is_defined & ~(error <= allowed)).any():
        error = np.where(np.isnan(error), np.inf, error)
        curves.negligible = negligible_error(curves, found)
        if curves.has_noise.any():
            curves.negligible = np.fmax(curves.negligible, below_noise(curves, found, search.pairs))
        allowed = np.fmax(allowed, curves.negligible)
        doubtful = curves.exceeds_tolerance(search.every, is_defined, error, allowed)
        is_constant = find_constants(curves, found, search.samples, doubtful)
        rounding = np.where(is_constant, found.error, rounding)
        slope, error, allowed = (np.where(is_constant, 0, a) for a in (slope, error, allowed))
    error, allowed, rounding = (np.where(is_defined, a, 0) for a in (error, allowed, rounding))
    return Slopes(slope, error, allowed, rounding, *search.steps_and_spans())


class _Search:
    """Takes the first four probes of each curve, and then searches where they are not enough.

    Attributes:
        samples: The first probes, and `pairs` their chords.
        found: The best estimate so far.
        is_narrow: Which elements are flat at the first step, but change at a far shorter one.
        is_varying: Which elements have changed at a probe, so that a search may find their slope.
        may_be_stair: Those, and the flat ones that change only far back towards zero.
    """

    def __init__(self, curves: Curves, known: Samples | None) -> None:
        self.curves, self.every = curves, np.arange(len(curves.size))
        self.step, self.is_defined = curves.first_step * curves.scale, np.isfinite(curves.centre)
        first = StepSearch(curves, self.every, self.step)
        self.samples = known or first.first_samples()
        self.pairs = pairs(curves, self.every, self.samples)
        self.found = first.estimate(self.step, self.pairs[0], self.pairs[1], None)
        changes_far, self.is_narrow, changes_back = self._probe_flat_elements()
        changes_far |= changes_back & (curves.jumps is not None)
        self.is_varying = self.is_defined & (changes_far | self.is_narrow | ~self.found.is_flat)
        self.may_be_stair = self.is_varying | changes_back
        if curves.has_noise.any():
            curves.negligible = below_noise(curves, self.found, self.pairs)

    def run(self) -> None:
        curves, found, unit = self.curves, self.found, self.curves.unit
        if not (wanted := self._misses_goal()).any():
            return
        # Where even the longest step on the scale of a tiny x would change nothing, skip them all.
        longest, unit_step = curves.longest, curves.first_step * unit
        is_lost = (found.is_flat | ~wanted).all(axis=1) & (longest < unit_step)
        self._search(wanted, self.step, np.where(is_lost, 0, longest), is_first=True)

        # A small x does not mean a narrow function: exp(x) at 1e-17 needs steps far beyond x.
        # They cannot help a slope whose error has already grown again at a longer step.
        is_faint = found.fits | ~found.is_significant | (found.step * RATIO > longest[:, None])
        may_grow = (curves.scale < unit / RATIO)[:, None] & is_faint
        self._search(self._misses_goal() & may_grow, unit_step, LONGEST * unit)

        # An x of zero shows no scale at all, and the function may be far wider than 1, as
        # exp(x / 1e12) is. That leaves a straight line whose slope is lost in rounding.
        if curves.may_go_far:
            is_inexact = found.error > found.allowed(curves.rtol, curves.rtol)
            is_lost = found.fits & is_inexact & (found.chord < 4 * np.abs(found.slope))
            wanted = self._misses_goal() & (curves.size == 0)[:, None] & is_lost
            self._search(wanted, unit, _FAR_FROM_ZERO * unit)

    def steps_and_spans(self) -> tuple[Array, Array]:
        """The last two fields of `Slopes`."""
        curves, found = self.curves, self.found
        is_moving = self.is_defined & ~found.is_flat
        steps = np.where(is_moving, found.step, self.step[:, None])
        step = np.where(self.is_defined, steps, np.inf).min(axis=1)
        # The span follows x, as for log(x) at 1e-6. But if an element is still straight at that
        # distance, a term of it may change only on the typical scale, and the span must reach that.
        bend = np.fmax(found.bend - found.error, 0) * (2 * RATIO)
        straight = np.where(found.is_significant, found.step * np.abs(found.slope) / bend, 0)
        span = span_of(np.fmax.reduce(straight, axis=1, initial=0), curves.scale, curves.unit)
        # A curve that is flat here may be one stair of a printed result, and those can be wide.
        to_edge = np.where(self.is_varying.any(axis=1), curves.unit / 2, -_BACK * curves.size)
        span = np.where(is_moving.any(axis=1), span, self.may_be_stair.any(axis=1) * to_edge)
        return step, np.where(step * RATIO**2 < np.abs(span), span, 0)

    def _misses_goal(self) -> Array:
        curves, found = self.curves, self.found
        allowed, moving = found.allowed(curves.goal, curves.rtol), self.is_defined & ~found.is_flat
        is_off = curves.exceeds_tolerance(self.every, moving, found.error, allowed)
        return is_off | (found.is_flat & self.is_varying)

    def _probe_flat_elements(self) -> Array:
        """Which flat elements change at a far longer step, at a far shorter one, and far back.

        Without these three probes, a slope that is lost in rounding, a peak narrower than the step
        and the top stair of a printed result would each pass for a constant.
        """
        curves, is_flat = self.curves, self.found.is_flat
        changes = np.zeros((3, *is_flat.shape), bool)
        if not is_flat.any():
            return changes
        # Beside elements that vary, a flat one is most likely constant, if the step could tell.
        is_still = (is_flat | ~self.is_defined).all(axis=1)
        is_short = self.step[:, None] < curves.unit[:, None] * curves.epsilon ** (3 / 7)
        (chosen,) = np.nonzero((is_flat & (is_still[:, None] | is_short)).any(axis=1))
        if chosen.size:
            far = curves.unit * np.where(is_still, 0.5, first_step(curves.epsilon.max()))
            forwards, backwards = curves.room / 2
            is_back = (forwards < far) & (backwards > forwards)
            far = np.where(is_back, -np.minimum(far, backwards), np.minimum(far, forwards))
            near = np.where(curves.size > 0, 16 * curves.resolution, _NEAR_ZERO * curves.unit)
            back = np.where(curves.size > curves.unit / RATIO, -_BACK * curves.size, np.nan)
            offsets = np.stack([far, *np.where(is_still, [near, back], np.nan)])
            moves = np.abs(curves.probe(chosen, offsets[:, chosen]).values - curves.centre[chosen])
            # A change in the last digits is no stair: it is where tanh(x) leaves 1, say.
            is_stair = moves[2] > 1e-8 * np.abs(curves.centre[chosen])
            changes[:, chosen] = np.array([moves[0] != 0, moves[1] > 0, is_stair]) & is_flat[chosen]
        return changes

    def _search(self, wanted: Array, step: Array, longest: Array, is_first: bool = False) -> None:
        """A central search, then a one-sided one where that has met an edge of the domain."""
        (chosen,) = np.nonzero(wanted.any(axis=1))
        if not chosen.size:
            return
        central = StepSearch(self.curves, chosen, step[chosen])
        self._improve(central, wanted, longest, is_first)
        wanted = wanted & self._misses_goal()
        for side, has_edge in zip((-1, 1), central.failures):
            if (edged := chosen[has_edge & wanted[chosen].any(axis=1)]).size:
                one_sided = StepSearch(self.curves, edged, step[edged], np.full(len(edged), side))
                self._improve(one_sided, wanted, longest, False)

    def _improve(self, search: StepSearch, wanted: Array, longest: Array, is_first: bool) -> None:
        """The first search goes on from the first probes, and replaces their estimate."""
        chosen = search.chosen
        known = (None if field is None else field[:, chosen] for field in self.samples)
        samples = Samples(*known) if is_first else search.first_samples()  # type: ignore[arg-type]
        old, wanted = self.found.of(chosen), wanted[chosen]
        new = search.run(samples, wanted, self.is_narrow[chosen], longest[chosen])
        best = new if is_first else better_of(old, new)
        self.found.put(chosen, where(wanted | old.is_flat, best, old))
