"""Compares one mode of a derivative with differences, and reports what it could not test."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..numerics import Arrays, Tolerance, element, even_weights, finite, norm, only, rms, wide
from ..subject import Subject
from ..transposes import Map, pairing, terms
from . import directions
from .slopes import Differencer, FirstStep, Measured
from .verdict import Judgement, Measure, is_settled, judge

_UNRESOLVED = (
    "differences do not settle: at a kink, on the domain's edge, or lost in rounding. Try another "
    "example"
)
UNCHANGED = "f does not change here, so the slope is zero or lost in rounding"
_MOST_RESULTS_FOR_BANDS = 2**16
# A comparison that would miss a relative mistake of this size does not count as a test.
_MAX_SENSITIVITY = 0.2


class Table(NamedTuple):
    """A mode's slopes, with a row for each direction and a column for each number observed.

    Attributes:
        claims: The slopes that the rule gives.
        verdict: What differences say about each of them.
        columns: Names the result element of a column. None if the columns are sums of results.
    """

    claims: np.ndarray
    verdict: Judgement
    columns: Callable[[int], str] | None

    def worst(self) -> tuple[int, int, float]:
        """The row, the column and the relative error of a large and very wrong entry."""
        claims, (estimate, is_wrong, *_) = self.claims, self.verdict
        gaps = np.abs(claims - estimate) / np.maximum(np.abs(claims), np.abs(estimate))
        gaps = np.where(is_wrong, np.nan_to_num(gaps, nan=np.inf), 0)
        index = np.argmax(np.where(gaps >= gaps.max() / 2, np.abs(finite(estimate)), -1))
        row, column = map(int, np.unravel_index(index, gaps.shape))
        return row, column, float(gaps[row, column])

    @property
    def is_known(self) -> np.ndarray:
        return self.verdict.is_wrong | (self.verdict.sensitivity < _MAX_SENSITIVITY)


@dataclasses.dataclass
class Comparison:
    """Compares the derivative of some results with respect to some arguments.

    Attributes:
        group: The positions of those arguments.
        outputs: The positions of those results, among the results that have derivatives.
        gradient: Returns the gradient of a random sum of the results, or None if that is costly.
            It is only used to choose directions.
        directions: The tangents along which the slopes are compared.
        rows: If each direction moves a single element, the names of those elements.
    """

    subject: Subject
    group: Sequence[int]
    outputs: Sequence[int]
    gradient: Callable[[], Arrays | None]
    is_elementwise: bool

    def __post_init__(self) -> None:
        subject = self.subject
        self.x = [subject.point[i] for i in self.group]
        self.y = [subject.results[k] for k in subject.diff_results]
        self._kept = [self.y[k] for k in self.outputs]
        self._results = [subject.diff_results[k] for k in self.outputs]
        self.differencer = Differencer(subject, self.group, self._results)
        self.rows: list[str] | None = None
        self.directions: list[Arrays]
        if directions.is_small(self.x, self._kept) and not self.is_elementwise:
            vectors, sizes = directions.basis(self.x), directions.own_sizes(self.x)
            names = [subject.names[i] for i in self.group]
            self.rows = [element(names[k], self.x[k].shape, index) for k, index, _ in vectors]
            self.directions = [
                [np.asarray(wide(a) * size, a.dtype) for a, size in zip(vector, sizes)]
                for _, _, vector in vectors
            ]
        else:
            is_affordable = sum(y.size for y in self._kept) <= _MOST_RESULTS_FOR_BANDS
            gradient = self.gradient() if is_affordable else None
            self.directions = directions.random_directions(subject.sampler, self.x, gradient)

    def flat(self, arrays: Arrays) -> np.ndarray:
        return np.concatenate([wide(arrays[k]).ravel() for k in self.outputs])

    def forward(self, jvp: Map, tolerance: Tolerance) -> Table:
        claims = np.array([self.flat(jvp(direction)) for direction in self.directions])
        return self._table(
            self._first, self._measure, claims, self._allowed(claims, tolerance), self._name
        )

    def seeds(self, is_costly: bool) -> tuple[list[Arrays], Callable[[int], str] | None]:
        """Returns the cotangents to test with, and a function that names each by its index.

        The function is None unless each cotangent picks a single element of the results.
        """
        if not is_costly and directions.is_small(self._kept, self.directions[0]):
            picks = [each for each in directions.basis(self.y) if each[0] in self.outputs]
            names = [self._element(k, index) for k, index, _ in picks]
            return [vector for _, _, vector in picks], names.__getitem__
        like, edges = self.subject.sampler.like, np.cumsum([y.size for y in self._kept])[:-1]
        seeds = [[like(y) for y in self.y] for _ in range(1 if is_costly else 3)]
        # One more cotangent is weighted so that small slopes count as much as large ones.
        seeds.append([np.zeros_like(y) for y in self.y])
        for k, slopes in zip(self.outputs, np.split(self._first.size, edges, axis=1)):
            weights = even_weights(list(slopes), self.subject.tolerance)
            seeds[-1][k] = like(self.y[k], weights.reshape(self.y[k].shape))
        return [only(c, self.outputs) for c in seeds if self.flat(c).any()], None

    def pairings(self, gradients: Sequence[Arrays]) -> np.ndarray:
        return np.array([[pairing(d, back) for back in gradients] for d in self.directions])

    def reverse(
        self,
        seeds: Sequence[Arrays],
        gradients: Sequence[Arrays],
        columns: Callable[[int], str] | None,
        tolerance: Tolerance,
    ) -> Table:
        weights, claims = np.array([self.flat(c) for c in seeds]), self.pairings(gradients)

        first = self._first.summed(weights)

        def measure(rows: np.ndarray, chosen: np.ndarray, start: FirstStep) -> Measured:
            (used,) = np.nonzero(weights[chosen].any(axis=0))
            return self._measure(rows, used, start).summed(weights[np.ix_(chosen, used)])

        # A sum may be small because its terms cancel, so the tolerance is relative to the terms.
        sizes = np.array([[norm(terms(d, back)) for back in gradients] for d in self.directions])
        if columns is None:
            sizes = np.fmax(sizes, finite(first.size))
            allowed = tolerance.differences * sizes
        else:
            owners = np.array([next(k for k in self.outputs if c[k].any()) for c in seeds])
            allowed = self._allowed(sizes, tolerance, owners)
        lengths = np.array([max(map(norm, d)) for d in self.directions])
        typical = np.array([min(map(rms, back)) for back in gradients])
        allowed += self.subject.tolerance.epsilon * np.outer(lengths, typical)
        return self._table(first, measure, claims, allowed, columns)

    def conclude(self, mode: str, table: Table, tolerance: Tolerance) -> None:
        """Reports a comparison that found no mistake: what passed, and what could not be tested.

        A row or a column counts as tested with the sensitivity of its most sensitive entry.
        """
        log, verdict = self.subject.log, table.verdict
        limit = max(_MAX_SENSITIVITY, 20 * tolerance.differences)
        is_sensitive, sensitivity = verdict.sensitivity < limit, 0.0
        lines = {1: self.rows and self.rows.__getitem__, 0: table.columns}
        unresolved, unchanged = [], []
        # Where the rule gives exactly zero and f ignores even a long step, the two agree.
        is_claimed_zero = np.asarray((verdict.is_zero & (table.claims == 0)).all(axis=1))
        is_ignored = np.array(
            [
                is_zero and self.differencer.is_ignored(d)
                for is_zero, d in zip(is_claimed_zero, self.directions)
            ]
        )
        for axis, name in lines.items():
            is_tested, is_zero = is_sensitive.any(axis=axis), verdict.is_zero.all(axis=axis)
            if name or (axis == 1 and table.columns is None):
                best = verdict.sensitivity.min(axis=axis)
                sensitivity = max(sensitivity, best[is_tested].max(initial=0))
            if name:
                unresolved += _listed(name, ~is_tested & ~is_zero)
            elif axis == 1 and not (is_tested | is_zero).all() and not self.is_elementwise:
                unresolved.append("some of the argument's elements")
            # In double precision, a slope small enough to be lost in rounding is negligible, so
            # only lower precisions list the elements that changed nothing.
            if name and axis == 1 and self.subject.tolerance.epsilon > 1e-10:
                unchanged = _listed(name, is_zero & ~is_ignored)
        if is_ignored.all():
            return log.passed(f"{mode} is zero, and f does not change", 0, 0)
        if not is_sensitive.any():
            return log.skipped(mode, UNCHANGED if verdict.is_zero.all() else _UNRESOLVED)
        is_best = is_sensitive & (verdict.sensitivity <= sensitivity)
        is_alone = self.rows or self.is_elementwise
        how = "" if is_alone else f", along {len(self.directions)} random directions"
        error = verdict.gap[is_best].max(initial=0)
        log.passed(f"{mode} agrees with differences{how}", error, sensitivity)
        for parts, reason in ((unresolved, _UNRESOLVED), (unchanged, UNCHANGED)):
            if parts:
                log.skipped(f"{mode}, for {' and '.join(parts)}", reason)

    @functools.cached_property
    def _first(self) -> Measured:
        return self.differencer.along(self.directions)

    def _measure(self, rows: np.ndarray, columns: np.ndarray, start: FirstStep) -> Measured:
        return self.differencer.along([self.directions[row] for row in rows], start, columns)

    def _allowed(
        self, claims: np.ndarray, tolerance: Tolerance, owners: np.ndarray | None = None
    ) -> np.ndarray:
        """How far each entry may be off.

        That is a fraction of the largest entry in its row or in its column, whichever is smaller.
        """
        sizes = np.abs(finite(claims))
        if self.is_elementwise:
            return tolerance.differences * sizes
        if owners is None:
            owners = np.repeat(self.outputs, [y.size for y in self._kept])
        allowed = np.empty(sizes.shape)
        for k in self.outputs:
            block = sizes[:, owners == k]
            largest = np.minimum(block.max(axis=1, keepdims=True), block.max(axis=0))
            typical = np.array([[rms(row)] for row in block])
            allowed[:, owners == k] = tolerance.differences * largest + tolerance.floor * typical
        return allowed

    def _table(
        self,
        first: Measured,
        measure: Measure,
        claims: np.ndarray,
        allowed: np.ndarray,
        columns: Callable[[int], str] | None,
    ) -> Table:
        """Judges the claims, with allowance for the limits of the dtype's range.

        XLA flushes tiny numbers to zero, so a tiny gap always passes. A rule may overflow where f
        does not, so a claim that is not finite is wrong only if the true slope is far from
        overflow.
        """
        limits = jnp.finfo(np.float64 if self.subject.tolerance.epsilon < 1e-10 else np.float32)
        verdict = judge(first, measure, claims, allowed + float(limits.tiny / limits.eps))
        if not np.isfinite(claims).all():
            is_in_range = np.abs(verdict.estimate) < float(limits.max * limits.eps)
            is_wrong = ~np.isfinite(claims) & is_in_range & self._is_smooth()
            verdict = verdict._replace(is_wrong=verdict.is_wrong | is_wrong)
        return Table(claims, verdict, columns)

    def _is_smooth(self) -> np.ndarray:
        """Where f is smooth, so that its derivative must be finite.

        Unless the op is elementwise, that must hold for all results, since one infinite slope may
        turn every element of a derivative into NaN.
        """
        subject = self.subject
        x = [subject.point[i] for i in subject.wrt]
        direction = list(map(subject.sampler.like, x, directions.own_sizes(x)))
        results = self._results if self.is_elementwise else subject.diff_results
        measured = Differencer(subject, subject.wrt, results).along([direction])
        is_smooth = is_settled(measured) & np.isfinite(measured.slope)
        return is_smooth if self.is_elementwise else is_smooth.all()

    def _name(self, index: int) -> str:
        for k in self.outputs:
            if index < self.y[k].size:
                break
            index -= self.y[k].size
        return self._element(k, index)

    def _element(self, k: int, index: int) -> str:
        name = self.subject.result_names[self.subject.diff_results[k]]
        return element(name, self.y[k].shape, index)


def _listed(name: Callable[[int], str], is_chosen: Any) -> list[str]:
    (chosen,) = np.nonzero(is_chosen)
    if not chosen.size:
        return []
    names = ", ".join(dict.fromkeys(map(name, chosen[:3])))
    return [names + (f" and {chosen.size - 3} more" if chosen.size > 3 else "")]
