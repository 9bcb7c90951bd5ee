"""Judges claimed derivatives by central differences, each claim at the step that suits it.

Steps shrink by a factor of four. Three in a row give an estimate and a bound on its error. A claim
is wrong if such an estimate refutes it, and no other both supports it and rules that estimate out.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LARGEST_STEP = 0.125
_MARGIN = 8


class Verdict(NamedTuple):
    """One entry for each claim."""

    estimate: np.ndarray
    is_wrong: np.ndarray
    is_resolved: np.ndarray  # differences could have told a wrong claim from a right one
    is_faint: np.ndarray  # what refutes it would be lost in the rounding of a number near 1


@dataclasses.dataclass
class Quotients:
    change: Callable[[float], np.ndarray]  # f(x + step * direction) - f(x), flat; NaN if it fails
    size: np.ndarray  # of f(x), which sets its rounding error
    epsilon: float
    largest_step: float | None

    def judge(self, claims: np.ndarray, allowed: np.ndarray) -> Verdict:
        largest = self.largest_step or LARGEST_STEP
        count = max(3, 1 + int(math.log(largest / (4 * self.epsilon), 4)))
        steps = [largest / 4**k for k in range(count)]

        # Most claims are right, and agree at the usual step.
        usual = next((h for h in steps[1:] if h < self.epsilon**0.25), steps[-1])
        coarse, fine = ((self.change(h) - self.change(-h)) / (2 * h) for h in (4 * usual, usual))
        estimate = (16 * fine - coarse) / 15
        rounding = 2 * self.epsilon * self.size / usual
        is_sharp = (rounding <= 10 * allowed) | ((claims == 0) & (fine == 0) & (coarse == 0))
        is_resolved = is_sharp & (np.abs(estimate - claims) <= allowed + rounding)
        verdict = Verdict(estimate, np.zeros_like(is_sharp), is_resolved, np.zeros_like(is_sharp))
        (doubtful,) = np.nonzero(~is_resolved & np.isfinite(self.size))
        if doubtful.size:
            closer = self._climb(steps[::-1], doubtful, claims[doubtful], allowed[doubtful])
            for whole, part in zip(verdict, closer):
                whole[doubtful] = part
        return verdict

    def _climb(self, steps: list[float], chosen: np.ndarray, claims: Any, allowed: Any) -> Verdict:
        """From the smallest step up."""
        size, shape = self.size[chosen], chosen.shape
        support, refutation = _Best(claims), _Best(claims)
        noise, is_flat, is_faint = np.zeros(shape), np.ones(shape, bool), np.ones(shape, bool)
        slopes: Any = []
        bends: Any = []
        for step in steps:
            high, low = self.change(step)[chosen], self.change(-step)[chosen]
            slopes = [*slopes[-2:], (high - low) / (2 * step)]
            bends = [*bends[-2:], (high + low) / (2 * step)]
            is_flat &= (high == 0) & (low == 0)
            if len(slopes) < 3:
                continue
            fine, estimate = ((16 * slopes[k] - slopes[k + 1]) / 15 for k in (0, 1))
            # Where f is smooth, the bend is proportional to the step. At a kink it is constant.
            kinks = [np.abs(bends[k + 1] / 4 - bends[k]) for k in (0, 1)]
            error = np.max([np.abs(fine - estimate), *kinks], axis=0)
            # Noise that showed at a smaller step is still there, even if it cancels by chance.
            noise = np.fmax(noise, np.where(np.isfinite(error), error * step, 0))
            rounding = self.epsilon * (size + np.abs(estimate)) * 4 / step
            bound = _MARGIN * (noise / step) + 2 * rounding
            variation = (np.abs(high) + np.abs(low)) / (2 * step)
            counts = np.isfinite(error) & (bound < variation / 2)
            if step == steps[-1]:
                # As in 1 - erf(9), a slope may be lost in the rounding of a number near 1.
                is_lost = np.abs(claims) <= bound + 8 * self.epsilon / step
                counts |= is_flat & ((claims == 0) | ~is_lost)
            agrees = np.abs(estimate - claims) <= bound + allowed
            support.offer(counts & agrees, estimate, bound)
            refutation.offer(counts & ~agrees, estimate, bound)
            is_faint &= ~counts | agrees | (np.abs(estimate - claims) * step < 32 * self.epsilon)
        is_overruled = np.abs(refutation.estimate - claims) > 3 * (support.bound + allowed)
        is_wrong = np.isfinite(refutation.bound) & ~is_overruled
        estimate = np.where(is_wrong, refutation.estimate, support.estimate)
        is_sharp = support.bound < np.where(claims == 0, np.inf, np.abs(claims) / 50 + 20 * allowed)
        return Verdict(estimate, is_wrong, is_wrong | is_sharp, is_faint)


class _Best:
    """For each claim, the estimate with the tightest bound so far."""

    def __init__(self, claims: np.ndarray) -> None:
        self.estimate, self.bound = np.full_like(claims, np.nan), np.full(claims.shape, np.inf)

    def offer(self, where: np.ndarray, estimate: np.ndarray, bound: np.ndarray) -> None:
        is_better = where & (bound < self.bound)
        self.estimate = np.where(is_better, estimate, self.estimate)
        self.bound = np.where(is_better, bound, self.bound)
