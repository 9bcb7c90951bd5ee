"""Compares forward and reverse mode with differences of the function, and with each other."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._core.array_types import is_complex
from .numerics import Arrays, element, finite, groups, norm, only, ratio, rms, wide
from .quotients import Quotients, Verdict
from .report import Log
from .subject import Failure, Function, Subject, attempt, replaced, run
from .tracing import dependent_outputs
from .transposes import (
    Map,
    Mismatch,
    TransposeTest,
    common_factor,
    conjugates,
    pairing,
    terms,
)

_UNRESOLVED = (
    "differences do not settle: at a kink, on the domain's edge, or lost in rounding. Try another "
    "example"
)
_REMEDIES = {
    "jvp": "It must return the sum, over the arguments, of the Jacobian times the tangent.",
    "vjp": "It must return the transposed Jacobian times the cotangent, for each argument.",
    "derivative": "Correct the rule for that argument.",
    "finite differences": "Pass a step that suits f as finite_differences=, scale the argument to "
    "about 1, or write the rule.",
}


class Modes(NamedTuple):
    """What to call the rule of each mode; None for one that needs no test."""

    forward: str
    reverse: str | None


@dataclasses.dataclass
class DerivativeTests:
    subject: Subject
    modes: Modes
    is_elementwise: bool = False
    # The whole of a function, which may leave out derivatives in ways that we cannot tell apart.
    is_composite: bool = False

    def run(self) -> None:
        wrt = [i for i in self.subject.wrt if self._is_differentiable(i)]
        for group in groups(wrt):
            _Group(self, group, wrt).test()

    def _is_differentiable(self, i: int) -> bool:
        subject, name = self.subject, f"derivative by {self.subject.names[i]}"
        try:
            if not any(self.reached([i])):
                subject.log.skipped(name, "JAX takes it to be zero")
                return False
        except Failure as failure:
            self.excuse(name, failure)
            return False
        return True

    def reached(self, group: Sequence[int]) -> list[bool]:
        """Which results have a derivative by these arguments, unlike those after stop_gradient."""
        point = self.subject.point
        trace = jax.make_jaxpr(self.subject.jvp(group))
        jaxpr = attempt(trace, *point, *(point[i] for i in group)).jaxpr
        return dependent_outputs(jaxpr, len(point))

    def excuse(self, name: str, failure: Failure) -> None:
        if not (self.is_composite or failure.is_refusal):
            raise failure
        self.subject.log.skipped(name, failure.__cause__)


class _Group:
    """The derivative by a few arguments, usually one."""

    def __init__(self, tests: DerivativeTests, group: Sequence[int], wrt: Sequence[int]) -> None:
        self.tests, self.subject, self.group, self.wrt = tests, tests.subject, group, wrt
        self.log: Log = self.subject.log
        self.x = [self.subject.point[i] for i in group]
        self.y = [self.subject.results[k] for k in self.subject.gives]
        self.names = [self.subject.names[i] for i in group]
        self.by = "by " + ", ".join(self.names)
        self.outputs = [k for k, is_reached in enumerate(tests.reached(group)) if is_reached]

    def test(self) -> None:
        subject, modes = self.subject, self.tests.modes
        jvp = self._compiled("forward mode", subject.jvp(self.group), self.x)
        is_right = jvp is not None and self._test_jvp(jvp, modes.forward)
        if modes.reverse is None or (jvp and not is_right and modes.reverse == modes.forward):
            return
        if (vjp := self._compiled("reverse mode", subject.vjp(self.group), self.y)) is None:
            return
        if jvp and is_right:
            test = TransposeTest(subject, jvp, vjp, self.x, self.names)
            if mismatch := test.mismatch():
                return self._accuse_vjp(mismatch, modes.reverse, "forward mode")
            if not np.isnan(test.error):
                return self.log.passed(f"reverse mode {self.by} agrees with forward", test.error)
        self._test_vjp(vjp, modes.reverse)

    def _compiled(self, mode: str, function: Function, seeds: Arrays) -> Map | None:
        point, jitted = self.subject.point, jax.jit(function)
        try:
            run(jitted, [*point, *map(self.subject.sampler.like, seeds)])
        except Failure as failure:
            self.tests.excuse(mode, failure)
            return None
        return lambda values: run(jitted, [*point, *values])

    def _directions(self, is_settled: Callable[[], bool]) -> Iterator[Arrays]:
        """Each element moves by its own size; then at least by its array's; then at least by 1."""
        like, sizes = self.subject.sampler.like, [np.abs(finite(x)) for x in self.x]
        if any(size.any() for size in sizes):
            yield [like(x, size) for x, size in zip(self.x, sizes)]
        yield [like(x, np.maximum(size, rms(size) or 1)) for x, size in zip(self.x, sizes)]
        if not is_settled():
            yield [like(x, np.maximum(size, 1)) for x, size in zip(self.x, sizes)]

    def _quotients(
        self,
        moving: Sequence[int],
        direction: Arrays,
        observe: Callable[[Arrays], np.ndarray],
        size: np.ndarray,
    ) -> Quotients:
        subject, start = self.subject, [wide(y) for y in self.y]

        def change(step: float) -> np.ndarray:
            values = [
                np.asarray(wide(subject.point[i]) + step * wide(d), d.dtype)
                for i, d in zip(moving, direction)
            ]
            try:
                results = run(subject.function, replaced(subject.point, moving, values))
            except Failure:  # outside the domain
                return observe([y * np.nan for y in start])
            return observe([wide(results[k]) - y for k, y in zip(subject.gives, start)])

        return Quotients(change, size, subject.tolerance.epsilon, subject.step)

    def _flat(self, arrays: Arrays) -> np.ndarray:
        return np.concatenate([wide(arrays[k]).ravel() for k in self.outputs])

    def _judge(
        self, moving: Sequence[int], direction: Arrays, claims: np.ndarray, allowed: np.ndarray
    ) -> Verdict:
        quotients = self._quotients(moving, direction, self._flat, np.abs(self._flat(self.y)))
        return quotients.judge(claims, allowed)

    def _is_smooth(self) -> np.ndarray:
        """Where a derivative must be finite. One infinite slope may spread NaN to all elements."""
        point, like = self.subject.point, self.subject.sampler.like
        direction = [like(point[i], np.abs(finite(point[i])) + (point[i] == 0)) for i in self.wrt]
        unknown = self._flat(self.y) * np.nan
        is_smooth = self._judge(self.wrt, direction, unknown, np.abs(unknown)).is_resolved
        return is_smooth if self.tests.is_elementwise else is_smooth & is_smooth.all()

    def _test_jvp(self, jvp: Map, role: str) -> bool:
        tolerance, worst = self.subject.tolerance, 0.0
        is_resolved = np.zeros(self._flat(self.y).shape, bool)
        for direction in self._directions(lambda: is_resolved.mean() > 0.5):
            tangents = jvp(direction)
            claims = self._flat(tangents)
            typical = self._flat([np.full(t.shape, rms(t)) for t in tangents])
            floor = 0 if self.tests.is_elementwise else tolerance.floor
            allowed = tolerance.differences * np.abs(finite(claims)) + floor * typical
            verdict = self._judge(self.group, direction, claims, allowed)
            is_wrong, is_finite = verdict.is_wrong, np.isfinite(claims)
            if (is_wrong & ~is_finite).any():
                is_wrong = is_wrong & (is_finite | self._is_smooth())
            if is_wrong.any():
                self._accuse_jvp(role, direction, claims, verdict._replace(is_wrong=is_wrong))
                return False
            known = verdict.is_resolved & is_finite
            is_resolved |= known
            worst = max(worst, ratio(norm((claims - verdict.estimate)[known]), norm(claims[known])))
        self._conclude(f"forward mode {self.by}", is_resolved, worst)
        return True

    def _conclude(self, mode: str, is_resolved: np.ndarray, error: float) -> None:
        if is_resolved.any():
            self.log.passed(f"{mode} agrees with differences", error)
        if not is_resolved.all():
            part = f", in {(~is_resolved).sum()} of {is_resolved.size} elements"
            self.log.skipped(mode + (part if is_resolved.any() else ""), _UNRESOLVED)

    def _accuse_jvp(self, role: str, direction: Arrays, claims: np.ndarray, found: Verdict) -> None:
        estimate, is_wrong, is_resolved = found
        gaps = np.abs(claims - estimate) / np.maximum(np.abs(claims), np.abs(estimate))
        gaps = np.where(is_wrong, np.nan_to_num(gaps, nan=np.inf), 0)
        index = int(np.argmax(np.where(gaps >= gaps.max() / 2, np.abs(finite(estimate)), -1)))
        error = float(gaps[index])
        if self.tests.is_elementwise and is_complex(direction[0].dtype):
            turned = [np.asarray(1j * d) for d in direction]
            allowed = max(1e-2 * min(error, 1), 1e-3) * np.abs(estimate)
            if (self._judge(self.group, turned, 1j * estimate, allowed).is_wrong & is_wrong).any():
                return self.log.failed(
                    "not holomorphic",
                    error,
                    f"The derivative {self.by} depends on the direction in the complex plane, and "
                    f"the given one is off by {error:.1e}.",
                    "Use jaxbind.bind with jax_jvp=, which may use both the tangent and its "
                    "conjugate.",
                )
        # For an elementwise op, slopes are easier to read than tangents.
        is_slope = self.tests.is_elementwise and len(direction) == 1
        unit = wide(direction[0]).flat[index % direction[0].size] if is_slope else 1
        detail = (
            f"The {role} {self.by} is off by {error:.1e}, relative to differences of f, in "
            f"{is_wrong.sum()} of {is_wrong.size} elements. "
            f"{'It' if is_slope else 'For a random tangent, it'} gives {claims[index] / unit:.6g} "
            f"for {self._element(index)}, not {estimate[index] / unit:.6g}."
        )
        remedy = _REMEDIES[role]
        if factor := common_factor(claims[is_resolved], estimate[is_resolved], 1e-3):  # type: ignore[arg-type]
            remedy = f"It is {factor:.4g} times what it should be: look for a lost factor or sign."
        self.log.failed(f"wrong {role}", error, detail, remedy)

    def _element(self, index: int) -> str:
        for k in self.outputs:
            if index < self.y[k].size:
                break
            index -= self.y[k].size
        return element(self.subject.result_names[self.subject.gives[k]], self.y[k].shape, index)

    def _test_vjp(self, vjp: Map, role: str) -> None:
        """Against differences of the results' sums, weighted with random cotangents."""
        like, tolerance = self.subject.sampler.like, self.subject.tolerance
        seeds = [
            only([like(y, np.isfinite(wide(y))) for y in self.y], outputs)
            for outputs in groups(self.outputs, 4)
            for _ in range(3)
        ]
        # One more, in which small elements count as much as large ones.
        sizes = [np.abs(finite(y)) for y in self.y]
        least = [rms(size) * tolerance.epsilon**0.75 or 1 for size in sizes]
        weights = [(s > 0) * low / np.maximum(s, low) for s, low in zip(sizes, least)]
        seeds.append(only([like(y, w) for y, w in zip(self.y, weights)], self.outputs))
        backs = [vjp(c) for c in seeds]
        size = np.array([norm(terms(c, self.y)) for c in seeds])

        def observe(changes: Arrays) -> np.ndarray:
            return np.array([pairing(c, changes) for c in seeds])

        is_resolved, worst = np.zeros(1, bool), 0.0
        for direction in self._directions(lambda: bool(is_resolved.any())):
            claims = np.array([pairing(direction, back) for back in backs])
            scales = np.array([norm(terms(direction, back)) for back in backs])
            quotients = self._quotients(self.group, direction, observe, size)
            estimate, is_wrong, known = quotients.judge(claims, tolerance.differences * scales)
            is_finite = np.isfinite(claims)
            if (is_wrong & ~is_finite).any():
                is_wrong &= is_finite | self._is_smooth().all()
            scales = np.fmax(np.fmax(scales, np.abs(estimate)), np.finfo(float).tiny)
            errors = np.where(is_finite, np.abs(claims - estimate) / scales, np.inf)
            if is_wrong.any():
                error, index = errors[is_wrong].max(), int(np.argmax(is_wrong))
                turned = [pairing(direction, conjugates(vjp(conjugates(c)))) for c in seeds]
                mismatch = Mismatch(
                    error,
                    bool((np.abs(turned - estimate) / scales)[known].max() < 0.02 * min(error, 1)),
                    common_factor((claims / scales)[known], (estimate / scales)[known], 1e-3),  # type: ignore[arg-type]
                    f"For a random cotangent and direction, it gives the slope "
                    f"{claims[index]:.6g}, not {estimate[index]:.6g}.",
                )
                return self._accuse_vjp(mismatch, role, "differences of f")
            is_resolved |= (known & is_finite).any()
            worst = max(worst, np.max(errors, where=known & is_finite, initial=0))
        self._conclude(f"reverse mode {self.by}", is_resolved, worst)

    def _accuse_vjp(self, mismatch: Mismatch, role: str, reference: str) -> None:
        name, remedy = f"wrong {role}", _REMEDIES[role]
        if mismatch.is_conjugate:
            name = "adjoint given as transpose"
            remedy = "JAX's cotangents are not conjugated: return conj(rule(conj(cotangent)))."
        elif mismatch.factor:
            remedy = f"Multiply it by {1 / mismatch.factor:.6g}: look for a lost factor or sign."
        detail = mismatch.describe(f"{role} {self.by}", reference)
        self.log.failed(name, mismatch.error, detail, remedy)
