"""Judges the slopes that a rule gives (its claims): right, wrong, or too close to call.

One search for a step size may underestimate its error by chance. So a claim is wrong only if
searches from four different first steps agree with each other and not with the claim, and a fifth
search, with long steps, does not support the claim either.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .slopes import FAR, REPEATS, FirstStep, Measured

_MARGIN = 4  # times the estimated error
_FEW = 4096  # up to this many claims, the searches are repeated even for those that pass
# A repeated search's error counts as at most this many times the spread between the searches. If
# they agree much better than their error estimates say, the estimates are too large.
_CLOSE = 30

# Measures the slopes in the rows and the columns with these indices, from this first step.
Measure = Callable[[np.ndarray, np.ndarray, FirstStep], Measured]


class Judgement(NamedTuple):
    """A row for each direction, and a column for each number that is observed.

    Attributes:
        estimate: The slope by differences.
        is_wrong: The estimate shows that the claim is wrong.
        gap: The difference between the claim and the estimate, relative to the slope.
        sensitivity: A relative mistake of this size would show. Infinite if none would.
        is_zero: The number does not change, and the rule says so.
    """

    estimate: np.ndarray
    is_wrong: np.ndarray
    gap: np.ndarray
    sensitivity: np.ndarray
    is_zero: np.ndarray


def judge(first: Measured, measure: Measure, claims: np.ndarray, allowed: np.ndarray) -> Judgement:
    """`allowed` is how far each claim may be off. A claim that is not finite is not judged."""
    slope, error, size, is_flat = first
    bound = _MARGIN * error + allowed
    is_wrong = (np.abs(claims - slope) > bound) & np.isfinite(claims)
    # Repeated searches may widen the bound. So they are also run for claims that pass, if those are
    # few, to make the reported sensitivity exact.
    is_repeated = is_wrong | (np.isfinite(bound) & ~is_flat & (claims.size <= _FEW))
    if is_repeated.any():
        rows, columns = (np.nonzero(is_repeated.any(axis=axis))[0] for axis in (1, 0))
        part = np.ix_(rows, columns)
        repeats = [measure(rows, columns, start) for start in REPEATS]
        spread = np.max([np.abs(each.slope - slope[part]) for each in repeats], axis=0)
        theirs = np.clip(np.max([each.error for each in repeats], axis=0), spread, _CLOSE * spread)
        worst, gaps = np.maximum(error[part], theirs), np.abs(claims - slope)[part]
        bound[part] = np.where(is_repeated[part], _MARGIN * worst + allowed[part], bound[part])
        is_wrong[part] &= gaps > bound[part]
        if is_wrong.any():
            # Short steps can agree on a wrong slope. At x = 1e-9, exp(x) rounds to a constant over
            # them, so exp(x) - 1 - x looks like a straight line of slope -1.
            far = measure(rows, columns, FAR)
            slack = _MARGIN * far.error + allowed[part]
            is_wrong[part] &= ~((np.abs(claims[part] - far.slope) <= slack) & (2 * slack < gaps))

    gaps, sizes = np.abs(claims - slope), np.abs(claims)
    # A slope of zero has no relative error, so the gap is taken relative to how much the slope
    # changes within a step.
    sizes = np.where(sizes > bound, sizes, np.maximum(size, sizes))
    sensitivity = np.where(gaps <= bound, (bound + gaps) / sizes, np.inf)
    is_zero = is_flat & (np.abs(claims) <= allowed)
    return Judgement(slope, is_wrong, gaps / sizes, np.fmin(sensitivity, np.inf), is_zero)


def is_settled(measured: Measured) -> np.ndarray:
    """Where the function surely has a finite slope."""
    return measured.is_flat | (2 * _MARGIN * measured.error < measured.size)
