"""The slope of a curve at 0 by central differences, with a shorter step where the curve bends."""

import math
import sys
from collections.abc import Callable

import numpy as np

_SHRINK = 8


class Chord:
    """What the values at -step, 0 and step show. Sizes are those of the largest element.

    `offset` is the size of the argument, whose rounding moves the ends of the chord.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        low: np.ndarray,
        centre: np.ndarray,
        high: np.ndarray,
        step: float,
        epsilon: float,
        offset: float,
    ) -> None:
        self.step, self.slope = step, (high - low) / (2 * step)
        self.heights, self.rises = np.abs(centre), np.abs(high - low)
        self.bends = np.abs(high - 2 * centre + low)
        defined = np.isfinite(centre)
        self.height, self.rise = _size(self.heights, defined), _size(self.rises, defined)
        self.bend = _size(self.bends, defined)  # infinite if an end has left the domain
        rounding = 4 * epsilon * (self.height + self.rise * (1 + offset / step))
        self.rounding = rounding if self.rise < math.inf else 0.0

    def is_straight(self, tolerance: float) -> bool:
        return self.bend < math.inf and self.bend <= tolerance * self.rise + self.rounding


def refined_slope(
    chord_of: Callable[[float], Chord], step: float, shortest: float, crosses_zero: bool
) -> np.ndarray:
    """The slope for `step`, unless the curve bends there and shorter steps agree on another one."""
    first = chord_of(step)
    # The slope's relative error is about the square of bend / rise.
    tolerance = math.sqrt(step) / 2
    # An odd function, such as the volume of a tiny radius, shows no bend across zero.
    if first.is_straight(tolerance) and not (crosses_zero and first.rise > first.height):
        return first.slope
    better = _better_chord(first, chord_of, max(shortest, sys.float_info.min), tolerance)
    if better is None:
        return first.slope
    # An element that did not need the shorter step would lose digits to it.
    with np.errstate(all="ignore"):
        was_straight = first.bends / first.rises <= tolerance
        differs = (better.rises > 0) & (np.abs(first.slope / better.slope - 1) > tolerance)
    was_odd = crosses_zero & (first.rises > first.heights) & differs
    return np.where(was_straight & ~was_odd, first.slope, better.slope)


def _better_chord(
    first: Chord, chord_of: Callable[[float], Chord], shortest: float, tolerance: float
) -> Chord | None:
    """Noise looks like a bend too, but grows as the step shrinks, so no two steps agree on it."""
    coarse = first
    while coarse.step / _SHRINK >= shortest:
        fine = chord_of(coarse.step / _SHRINK)
        if fine.rise + fine.bend <= fine.rounding:
            break
        gap, rounding = _gap(coarse, fine), fine.rounding / fine.step
        rise_gap = 2 * coarse.step * (gap - rounding)
        if (
            coarse.is_straight(_SHRINK * tolerance)
            and fine.is_straight(tolerance)
            and rise_gap <= tolerance * coarse.rise
        ):
            best = fine if gap > rounding else coarse
            if _gap(first, best) > _SHRINK * max(gap, rounding):
                return best
            if gap <= rounding:
                break
        if coarse is first and _bends_harmlessly(first, fine, rise_gap, tolerance):
            break
        coarse = fine
    return None


def _bends_harmlessly(coarse: Chord, fine: Chord, rise_gap: float, tolerance: float) -> bool:
    """At a kink, a bend shrinks with the step. At a slope of zero, it does with the square."""
    if coarse.bend == math.inf or fine.bend > 2 * coarse.bend / _SHRINK + fine.rounding:
        return False
    is_smooth = fine.bend <= 2 * coarse.bend / _SHRINK**2
    return rise_gap <= tolerance * max(tolerance * coarse.rise, coarse.bend / 2 if is_smooth else 0)


@np.errstate(all="ignore")
def _gap(one: Chord, shorter: Chord) -> float:
    return _size(np.abs(one.slope - shorter.slope), np.isfinite(shorter.slope))


def _size(sizes: np.ndarray, where: np.ndarray) -> float:
    size = float(sizes.max(where=where, initial=0))
    return math.inf if math.isnan(size) else size
