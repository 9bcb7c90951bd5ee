"""Compares forward and reverse mode with differences of the function, and with each other."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._base.array_types import is_complex
from .numerics import Arrays, element, finite, groups, levelling, norm, only, rms, wide
from .slopes import Refutation, Slopes
from .subject import Failure, Function, Subject, attempt, run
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
        subject = dataclasses.replace(self.subject, wrt=wrt)
        for group in groups(wrt):
            _Group(dataclasses.replace(self, subject=subject), group).test()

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

    def __init__(self, tests: DerivativeTests, group: Sequence[int]) -> None:
        self.tests, self.subject, self.group = tests, tests.subject, group
        self.log = self.subject.log
        self.x = [self.subject.point[i] for i in group]
        self.y = [self.subject.results[k] for k in self.subject.diff_results]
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

    def _flat(self, arrays: Arrays) -> np.ndarray:
        return np.concatenate([wide(arrays[k]).ravel() for k in self.outputs])

    def _test_jvp(self, jvp: Map, role: str) -> bool:
        tolerance, is_elementwise = self.subject.tolerance, self.tests.is_elementwise

        def claim(direction: Arrays) -> tuple[np.ndarray, np.ndarray]:
            tangents = jvp(direction)
            claims = self._flat(tangents)
            typical = self._flat([np.full(t.shape, rms(t)) for t in tangents])
            floor = 0 if is_elementwise else tolerance.floor
            return claims, tolerance.differences * np.abs(finite(claims)) + floor * typical

        slopes = Slopes(self.subject, self._flat, np.abs(self._flat(self.y)), is_elementwise)
        outcome = slopes.compare(self.group, claim)
        if isinstance(outcome, Refutation):
            self._accuse_jvp(role, slopes, outcome)
            return False
        self._conclude(f"forward mode {self.by}", *outcome)
        return True

    def _conclude(self, mode: str, is_resolved: np.ndarray, error: float) -> None:
        if is_resolved.any():
            self.log.passed(f"{mode} agrees with differences", error)
        if not is_resolved.all():
            part = f", in {(~is_resolved).sum()} of {is_resolved.size} elements"
            self.log.skipped(mode + (part if is_resolved.any() else ""), _UNRESOLVED)

    def _accuse_jvp(self, role: str, slopes: Slopes, refutation: Refutation) -> None:
        direction, claims, (estimate, is_wrong, is_resolved, _) = refutation
        gaps = np.abs(claims - estimate) / np.maximum(np.abs(claims), np.abs(estimate))
        gaps = np.where(is_wrong, np.nan_to_num(gaps, nan=np.inf), 0)
        index = int(np.argmax(np.where(gaps >= gaps.max() / 2, np.abs(finite(estimate)), -1)))
        error = float(gaps[index])
        if self.tests.is_elementwise and is_complex(direction[0].dtype):
            turned = [np.asarray(1j * d) for d in direction]
            allowed = max(1e-2 * min(error, 1), 1e-3) * np.abs(estimate)
            if (slopes.judge(self.group, turned, 1j * estimate, allowed).is_wrong & is_wrong).any():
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
        factor = common_factor(claims[is_resolved], estimate[is_resolved], 1e-3)
        if factor and role != "finite differences":  # they have no formula to lose it from
            remedy = f"It is {factor:.4g} times what it should be: look for a lost factor or sign."
        self.log.failed(f"wrong {role}", error, detail, remedy)

    def _element(self, index: int) -> str:
        for k in self.outputs:
            if index < self.y[k].size:
                break
            index -= self.y[k].size
        return element(
            self.subject.result_names[self.subject.diff_results[k]], self.y[k].shape, index
        )

    def _test_vjp(self, vjp: Map, role: str) -> None:
        """Against differences of the results' sums, weighted with random cotangents."""
        like, tolerance = self.subject.sampler.like, self.subject.tolerance
        seeds = [
            only([like(y, np.isfinite(wide(y))) for y in self.y], outputs)
            for outputs in groups(self.outputs, 4)
            for _ in range(3)
        ]
        # One more, in which small elements count as much as large ones.
        seeds.append(only([like(y, levelling([y], tolerance)) for y in self.y], self.outputs))
        seeds = [c for c in seeds if any(array.any() for array in c)]
        backs = [vjp(c) for c in seeds]
        size = np.array([norm(terms(c, self.y)) for c in seeds])

        def observe(changes: Arrays) -> np.ndarray:
            return np.array([pairing(c, changes) for c in seeds])

        def scales(direction: Arrays) -> np.ndarray:
            return np.array([norm(terms(direction, back)) for back in backs])

        def claim(direction: Arrays) -> tuple[np.ndarray, np.ndarray]:
            claims = np.array([pairing(direction, back) for back in backs])
            return claims, tolerance.differences * scales(direction)

        outcome = Slopes(self.subject, observe, size).compare(self.group, claim)
        if not isinstance(outcome, Refutation):
            is_resolved = np.array([outcome.is_resolved.any()])
            return self._conclude(f"reverse mode {self.by}", is_resolved, outcome.error)
        direction, claims, (estimate, is_wrong, known, _) = outcome
        scale = np.fmax(np.fmax(scales(direction), np.abs(estimate)), np.finfo(float).tiny)
        error = np.nan_to_num(np.abs(claims - estimate) / scale, nan=np.inf)[is_wrong].max()
        turned = [pairing(direction, conjugates(vjp(conjugates(c)))) for c in seeds]
        mismatch = Mismatch(
            error,
            bool((np.abs(turned - estimate) / scale)[known].max() < 0.02 * min(error, 1)),
            common_factor((claims / scale)[known], (estimate / scale)[known], 1e-3),
            f"For a random cotangent and direction, it gives the slope {claims[is_wrong][0]:.6g}, "
            f"not {estimate[is_wrong][0]:.6g}.",
        )
        self._accuse_vjp(mismatch, role, "differences of f")

    def _accuse_vjp(self, mismatch: Mismatch, role: str, reference: str) -> None:
        name, remedy = f"wrong {role}", _REMEDIES[role]
        if mismatch.is_conjugate:
            name = "adjoint given as transpose"
            remedy = "JAX's cotangents are not conjugated: return conj(rule(conj(cotangent)))."
        elif mismatch.factor:
            remedy = f"Multiply it by {1 / mismatch.factor:.6g}: look for a lost factor or sign."
        detail = mismatch.describe(f"{role} {self.by}", reference)
        self.log.failed(name, mismatch.error, detail, remedy)
