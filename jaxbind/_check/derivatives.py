"""Compares forward and reverse mode with differences of the function, and with each other."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._base.array_types import is_complex
from .._kernels.source import Source
from .differencing.comparison import Comparison, Table
from .numerics import Arrays, Tolerance, finite, groups, wide
from .subject import Function, Subject, UserCodeFailed, attempt, run
from .tracing import dependent_outputs
from .transposes import Map, Mismatch, TransposeTest, common_factor, conjugates

_MOST_DIFFERENCED = 100  # reverse mode by differences is only tested up to this many elements
# For each order: what to call its two modes, and what they are compared with.
_WORDS = {
    1: ("forward mode", "reverse mode", "differences of f"),
    2: ("second jvp", "second vjp", "differences of the first derivative"),
}
_REMEDIES = {
    "jvp": "It must return the sum, over the arguments, of the Jacobian times the tangent.",
    "vjp": "It must return the transposed Jacobian times the cotangent, for each argument.",
    "derivative": "Correct the rule for that argument. If a solver is inside, first tighten its "
    "tolerance.",
    "second derivative": "The first derivative is right. Correct the code that differentiates it, "
    "or use only the first order.",
    "finite differences": "Pass a step that suits f as finite_differences=, scale the argument to "
    "about 1, or write the rule.",
}


class Mode(NamedTuple):
    """Forward or reverse mode of a subject.

    Attributes:
        role: What to call its rule.
        tolerance: How far its results may be off.
        source: The source that computes it, if that source is only approximate. Otherwise None.
    """

    role: str
    tolerance: Tolerance
    source: Source | None = None

    @classmethod
    def of(cls, source: Source | None, role: str, tolerance: Tolerance) -> "Mode":
        """The mode of a rule from `source`. An approximate source loosens `tolerance`."""
        if source is None or (accuracy := source.accuracy(tolerance.epsilon)) is None:
            return cls(role, tolerance)
        loose = max(tolerance.differences, accuracy)
        role = source.name.replace("_", " ")
        return cls(role, Tolerance(tolerance.epsilon, loose, loose, loose), source)


@dataclasses.dataclass
class DerivativeTests:
    subject: Subject
    forward: Mode
    reverse: Mode | None  # None if it needs no test
    is_elementwise: bool = False
    # The subject is a user's whole JAX function, not one op. JAX has many ways to say that such a
    # function has no derivative, so any error while differentiating it only skips the test.
    is_composite: bool = False
    order: int = 1  # at 2, the subject's function is a first derivative of the op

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
        except UserCodeFailed as failure:
            self.skip_or_raise(name, failure)
            return False
        return True

    def reached(self, group: Sequence[int]) -> list[bool]:
        """Which results have a derivative with respect to these arguments.

        A result behind `stop_gradient`, for example, has none.
        """
        point = self.subject.point
        trace = jax.make_jaxpr(self.subject.jvp(group))
        jaxpr = attempt(trace, *point, *(point[i] for i in group)).jaxpr
        return dependent_outputs(jaxpr, len(point))

    def skip_or_raise(self, name: str, failure: UserCodeFailed) -> None:
        if not (self.is_composite or failure.is_refusal):
            raise failure
        self.subject.log.skipped(name, failure.__cause__)


class _Group:
    """Tests the derivative with respect to a few arguments, usually one."""

    def __init__(self, tests: DerivativeTests, group: Sequence[int]) -> None:
        self.tests, self.subject, self.group = tests, tests.subject, group
        self.log = self.subject.log
        self.x = [self.subject.point[i] for i in group]
        self.y = [self.subject.results[k] for k in self.subject.diff_results]
        self.names = [self.subject.names[i] for i in group]
        self.forward_name, self.reverse_name, self.reference = _WORDS[tests.order]
        self.by = "by " + ", ".join(self.names)
        self.outputs = [k for k, is_reached in enumerate(tests.reached(group)) if is_reached]

    def test(self) -> None:
        subject, forward, reverse = self.subject, self.tests.forward, self.tests.reverse
        comparison = Comparison(
            subject, self.group, self.outputs, self._gradient, self.tests.is_elementwise
        )
        n_findings = len(self.log.report.findings)
        if jvp := self._jvp:
            self._test_jvp(comparison, jvp, forward)
        is_right = len(self.log.report.findings) == n_findings
        if reverse is None or (not is_right and (reverse.source or reverse.role == forward.role)):
            return
        if reverse.source and (size := sum(x.size for x in self.x)) > _MOST_DIFFERENCED:
            reason = f"it takes calls for each of {size} elements. Try a smaller example"
            return self.log.skipped(f"{self.reverse_name} {self.by}", reason)
        if (vjp := self._vjp) is None:
            return
        if jvp and is_right and not (forward.source or reverse.source):
            test = TransposeTest(subject, jvp, vjp, self.x, self.names)
            if mismatch := test.mismatch():
                return self._fail_vjp(mismatch, reverse.role, self.forward_name)
            if not np.isnan(test.error):
                name = f"{self.reverse_name} {self.by} agrees with forward"
                return self.log.passed(name, test.error, test.sensitivity)
        self._test_vjp(comparison, vjp, reverse)

    @functools.cached_property
    def _jvp(self) -> Map | None:
        return self._compiled(self.forward_name, self.subject.jvp(self.group), self.x)

    @functools.cached_property
    def _vjp(self) -> Map | None:
        return self._compiled(self.reverse_name, self.subject.vjp(self.group), self.y)

    def _compiled(self, mode: str, function: Function, seeds: Arrays) -> Map | None:
        point, jitted = self.subject.point, jax.jit(function)
        try:
            run(jitted, [*point, *map(self.subject.sampler.like, seeds)])
        except UserCodeFailed as failure:
            self.tests.skip_or_raise(mode, failure)
            return None
        return lambda values: run(jitted, [*point, *values])

    def _gradient(self) -> Arrays | None:
        reverse = self.tests.reverse
        if reverse is None or reverse.source or self._vjp is None:
            return None
        return self._vjp([self.subject.sampler.like(y) for y in self.y])

    @contextlib.contextmanager
    def _reporting_warnings(self, mode: Mode) -> Iterator[list[tuple[str, str]]]:
        """Collects the warnings of the op's own finite differences, and reports the first.

        At first order, such a warning is a finding even if the result agrees with `check`'s
        differences.
        """
        with contextlib.ExitStack() as stack:
            doubts = stack.enter_context(mode.source.checking()) if mode.source else []
            yield doubts
        if doubts and self.tests.order > 1:  # a user who takes that order gets the warning then
            self.log.skipped(f"second differences {self.by}", doubts[0][0])
        elif doubts:
            detail, remedy = doubts[0]
            self.log.failed(f"inexact {mode.role}", np.nan, f"T{detail[1:]}", remedy)

    def _test_jvp(self, comparison: Comparison, jvp: Map, mode: Mode) -> None:
        with self._reporting_warnings(mode) as doubts:
            table = comparison.forward(jvp, mode.tolerance)
        if doubts:
            return
        if not table.verdict.is_wrong.any():
            return comparison.conclude(f"{self.forward_name} {self.by}", table, mode.tolerance)
        row, column, error = table.worst()
        if self._is_not_holomorphic(comparison, table, row, error):
            return self.log.failed(
                "not holomorphic",
                error,
                f"The derivative {self.by} depends on the direction in the complex plane, and "
                f"the given one is off by {error:.1e}.",
                "Use jaxbind.bind with jax_jvp=, which may use both the tangent and its conjugate.",
            )
        detail = (
            f"The {mode.role} {self.by} is off by {error:.1e}, relative to {self.reference}. "
            + self._example(comparison, table, row, column)
        )
        remedy = _REMEDIES.get(mode.role, _REMEDIES["derivative"])
        factor = common_factor(*_known(table), 1e-3)
        if factor and not mode.source:  # differences have no formula that could lack a factor
            remedy = f"It is {factor:.4g} times what it should be: look for a lost factor or sign."
        self.log.failed(f"wrong {mode.role}", error, detail, remedy)

    def _is_not_holomorphic(
        self, comparison: Comparison, table: Table, row: int, error: float
    ) -> bool:
        direction, slope = comparison.directions[row], table.verdict.estimate[row]
        if not (self.tests.is_elementwise and is_complex(direction[0].dtype)):
            return False
        turned = comparison.differencer.along([[np.asarray(1j * d) for d in direction]])
        allowed = max(1e-2 * min(error, 1), 1e-3) * np.abs(slope) + 8 * turned.error
        return bool(
            (np.abs(turned.slope - 1j * slope) > allowed)[0, table.verdict.is_wrong[row]].any()
        )

    def _example(self, comparison: Comparison, table: Table, row: int, column: int) -> str:
        """Describes one wrong entry, as a slope, which is easier to read than a tangent."""
        direction, unit, along = comparison.directions[row], 1, " along a random tangent"
        if comparison.rows:
            unit = max(np.abs(wide(d)).max() for d in direction)
            along = f" with respect to {comparison.rows[row]}"
        elif self.tests.is_elementwise and len(direction) == 1:
            unit, along = wide(direction[0]).flat[column % direction[0].size], ""
        of = table.columns(column) if table.columns else "a random sum of the results"
        claim, slope = table.claims[row, column] / unit, table.verdict.estimate[row, column] / unit
        digits = int(np.clip(2 - np.log10(np.nan_to_num(abs(claim / slope - 1), nan=1)), 3, 9))
        return f"For the slope of {of}{along}, it gives {claim:.{digits}g}, not {slope:.{digits}g}."

    def _test_vjp(self, comparison: Comparison, vjp: Map, mode: Mode) -> None:
        seeds, columns = comparison.seeds(is_costly=mode.source is not None)
        with self._reporting_warnings(mode) as doubts:
            gradients = [vjp(c) for c in seeds]
        if doubts:
            return
        table = comparison.reverse(seeds, gradients, columns, mode.tolerance)
        if not table.verdict.is_wrong.any():
            return comparison.conclude(f"{self.reverse_name} {self.by}", table, mode.tolerance)
        row, column, error = table.worst()
        is_conjugate, factor = False, None
        if not mode.source:
            turned = comparison.pairings([conjugates(vjp(conjugates(c))) for c in seeds])
            gaps = [np.abs(claims - table.verdict.estimate) for claims in (turned, table.claims)]
            is_conjugate = bool(
                gaps[0][table.is_known].max() < 0.02 * gaps[1][table.is_known].max()
            )
            factor = common_factor(*_known(table), 1e-3)
        example = self._example(comparison, table, row, column)
        self._fail_vjp(Mismatch(error, is_conjugate, factor, example), mode.role, self.reference)

    def _fail_vjp(self, mismatch: Mismatch, role: str, reference: str) -> None:
        name, remedy = f"wrong {role}", _REMEDIES.get(role, _REMEDIES["derivative"])
        if mismatch.is_conjugate:
            name = "adjoint given as transpose"
            remedy = "JAX's cotangents are not conjugated: return conj(rule(conj(cotangent)))."
        elif mismatch.factor:
            remedy = f"Multiply it by {1 / mismatch.factor:.6g}: look for a lost factor or sign."
        detail = mismatch.describe(f"{role} {self.by}", reference)
        self.log.failed(name, mismatch.error, detail, remedy)


def _known(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The rule's slopes and those by differences, where the latter can be trusted.

    Each column is scaled so that its largest entry is 1.
    """
    pair = np.where(table.is_known, [table.claims, table.verdict.estimate], 0)
    pair = pair / np.fmax(np.abs(finite(pair)).max(axis=(0, 1)), np.finfo(float).tiny)
    return pair[0][table.is_known], pair[1][table.is_known]
