"""The slope of a curve at 0 by central differences, with a shorter step where the curve bends."""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_SHRINK = 8


class Chord(NamedTuple):
    """What the values at -step, 0 and step show. Sizes are those of the largest element."""

    step: float
    slope: np.ndarray
    height: float  # the value at 0
    rise: float  # the first difference
    bend: float  # the second difference, which is infinite if a side has left the domain
    rounding: float  # how much of either may be rounding error

    def is_straight(self, tolerance: float) -> bool:
        return self.bend < math.inf and self.bend <= tolerance * self.rise + self.rounding


def chord(
    low: np.ndarray,
    centre: np.ndarray,
    high: np.ndarray,
    step: float,
    epsilon: float,
    offset: float,
) -> Chord:
    """`offset` is the size of the argument, whose rounding moves the ends of the chord."""
    with np.errstate(all="ignore"):
        defined = np.isfinite(centre)
        rise, bend = _size(high - low, defined), _size(high - 2 * centre + low, defined)
        height = _size(centre, defined)
        rounding = 4 * epsilon * (height + rise * (1 + offset / step))
        return Chord(
            step, (high - low) / (2 * step), height, rise, bend, rounding if rise < math.inf else 0
        )


def refined_slope(
    chord_of: Callable[[float], Chord], step: float, shortest: float, crosses_zero: bool
) -> np.ndarray:
    """The slope for `step`, unless the curve bends there and shorter steps agree on another one.

    Noise looks like a bend too, but grows as the step shrinks, so shorter steps never agree on it.
    """
    first = coarse = chord_of(step)
    # The slope's relative error is about the square of bend / rise.
    tolerance = math.sqrt(step) / 2
    # An odd function, such as the volume of a tiny radius, shows no bend across zero.
    may_be_odd = crosses_zero and first.rise > first.height
    if first.is_straight(tolerance) and not may_be_odd:
        return first.slope

    while coarse.step / _SHRINK >= max(shortest, sys.float_info.min):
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
                return best.slope
            if gap <= rounding:
                break
        if coarse is first and _bends_harmlessly(first, fine, rise_gap, tolerance):
            break
        coarse = fine
    return first.slope


def _bends_harmlessly(coarse: Chord, fine: Chord, rise_gap: float, tolerance: float) -> bool:
    """At a kink, a bend shrinks with the step. At a slope of zero, it does with the square."""
    if coarse.bend == math.inf or fine.bend > 2 * coarse.bend / _SHRINK + fine.rounding:
        return False
    is_smooth = fine.bend <= 2 * coarse.bend / _SHRINK**2
    return rise_gap <= tolerance * max(tolerance * coarse.rise, coarse.bend / 2 if is_smooth else 0)


def _gap(one: Chord, shorter: Chord) -> float:
    with np.errstate(all="ignore"):
        return _size(one.slope - shorter.slope, np.isfinite(shorter.slope))


def _size(array: np.ndarray, where: np.ndarray) -> float:
    size = float(np.abs(array).max(where=where, initial=0))
    return math.inf if math.isnan(size) else size
