"""Compares claimed slopes with differences of a function, along a few directions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .numerics import Arrays, finite, norm, ratio, rms, wide
from .quotients import Quotients, Verdict
from .subject import Failure, Subject, replaced, run

# For a direction: the slopes that a rule claims, and how far each may be off.
Claim = Callable[[Arrays], tuple[np.ndarray, np.ndarray]]


class Refutation(NamedTuple):
    direction: Arrays
    claims: np.ndarray
    verdict: Verdict


class Agreement(NamedTuple):
    is_resolved: np.ndarray
    error: float


@dataclasses.dataclass
class Slopes:
    """Of some numbers that are linear in the results, such as their elements."""

    subject: Subject
    observe: Callable[[Arrays], np.ndarray]  # from the results that have derivatives
    size: np.ndarray  # of what each number is made of, which sets its rounding error
    is_elementwise: bool = False

    def compare(self, group: Sequence[int], claim: Claim) -> Refutation | Agreement:
        """Each element moves by its own size; then at least by its array's; then at least by 1."""
        x = [self.subject.point[i] for i in group]
        own = [np.abs(finite(array)) for array in x]
        shared = [np.maximum(size, rms(size) or 1) for size in own]
        unit = [np.maximum(size, 1) for size in own]
        is_resolved, error, has_seen_slope = np.zeros(self.size.shape, bool), 0.0, False
        suspicion = None
        for sizes in (own, shared, unit):
            is_needless = sizes is unit and has_seen_slope and not suspicion
            if is_needless or not any(size.any() for size in sizes):
                continue
            direction = list(map(self.subject.sampler.like, x, sizes))
            claims, allowed = claim(direction)
            verdict = self._judge_within_range(group, direction, claims, allowed)
            if verdict.is_wrong.any():
                # As exp(x) - 1 - x near 0, f may round as a number near 1 does. Longer steps tell.
                if sizes is unit or not verdict.is_faint[verdict.is_wrong].all():
                    return Refutation(direction, claims, verdict)
                suspicion = suspicion or Refutation(direction, claims, verdict)
                continue
            if sizes is unit and suspicion:
                is_overruled = np.isfinite(verdict.estimate)[suspicion.verdict.is_wrong].all()
                suspicion = None if is_overruled else suspicion
            known = verdict.is_resolved & np.isfinite(claims)
            is_resolved |= known
            has_seen_slope |= bool(claims[known].any())
            gap = norm((claims - verdict.estimate)[known])
            error = max(error, ratio(gap, norm(claims[known])) if claims[known].any() else 0)
        return suspicion or Agreement(is_resolved, error)

    def _judge_within_range(
        self, group: Sequence[int], direction: Arrays, claims: np.ndarray, allowed: np.ndarray
    ) -> Verdict:
        """XLA flushes tiny numbers to zero, and a rule overflows before f does."""
        limits = jnp.finfo(np.float64 if self.subject.tolerance.epsilon < 1e-10 else np.float32)
        verdict = self.judge(group, direction, claims, allowed + float(limits.tiny / limits.eps))
        is_wrong, is_finite = verdict.is_wrong, np.isfinite(claims)
        if (is_wrong & ~is_finite).any():
            is_in_range = np.abs(verdict.estimate) < float(limits.max * limits.eps)
            is_wrong = is_wrong & (is_finite | (is_in_range & self._is_smooth()))
        return verdict._replace(is_wrong=is_wrong)

    def _is_smooth(self) -> np.ndarray:
        """Where a derivative must be finite. One infinite slope may spread NaN to all elements."""
        subject, unknown = self.subject, self.size * np.nan
        x = [subject.point[i] for i in subject.wrt]
        direction = [subject.sampler.like(a, np.abs(finite(a)) + (a == 0)) for a in x]
        is_smooth = self.judge(subject.wrt, direction, unknown, unknown).is_wrong
        if self.is_elementwise:
            return is_smooth
        is_finite = all(np.isfinite(wide(subject.results[k])).all() for k in subject.diff_results)
        return is_smooth & (is_finite and is_smooth.all())

    def judge(
        self, group: Sequence[int], direction: Arrays, claims: np.ndarray, allowed: np.ndarray
    ) -> Verdict:
        subject = self.subject
        start = [wide(subject.results[k]) for k in subject.diff_results]

        def change(step: float) -> np.ndarray:
            values = [
                np.asarray(wide(subject.point[i]) + step * wide(d), d.dtype)
                for i, d in zip(group, direction)
            ]
            try:
                results = run(subject.function, replaced(subject.point, group, values))
            except Failure:  # outside the domain
                return self.size * np.nan
            return self.observe([wide(results[k]) - y for k, y in zip(subject.diff_results, start)])

        quotients = Quotients(change, self.size, subject.tolerance.epsilon, subject.step)
        return quotients.judge(claims, allowed)
