"""Tests second derivatives, as the first derivatives of a first derivative that has passed."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from .derivatives import DerivativeTests, Mode
from .differencing import directions
from .differencing.comparison import UNCHANGED
from .report import Log
from .subject import Subject, UserCodeFailed, run


@dataclasses.dataclass(frozen=True)
class _SecondOrderLog(Log):
    def skipped(self, name: str, reason: object) -> None:
        # A constant first derivative is common, and not worth a line in the report: the rule and
        # the differences agree that the second derivative is zero.
        if reason != UNCHANGED:
            super().skipped(name, reason)


def test_second_order(first: DerivativeTests, mode: Mode) -> None:
    """Tests the second derivatives. `mode` holds their tolerance, and their source if inexact."""
    if not first.subject.tests_second_order:
        return
    # Errors add up over two orders, and an iterative solve is accurate only beside its largest
    # element. So a small entry may be off by the tolerance times the typical one.
    tolerance = mode.tolerance._replace(floor=mode.tolerance.differences)
    subject, mode = first.subject, mode._replace(role="second derivative", tolerance=tolerance)
    wrt = [i for i in subject.wrt if _has_derivative(first, i)]
    # Each argument of an elementwise op has a rule of its own, with or without a second order.
    for moving in [[i] for i in wrt] if first.is_elementwise else [wrt] * bool(wrt):
        if (slopes := next(_first_derivatives(first, moving), None)) is None:
            continue
        tests = dataclasses.replace(
            first, subject=slopes, forward=mode, reverse=first.reverse and mode, order=2
        )
        slopes.wrt = [i for i in wrt if _has_derivative(tests, i)]
        tests.run()


def _has_derivative(tests: DerivativeTests, i: int) -> bool:
    try:
        return any(tests.reached([i]))
    except UserCodeFailed:
        return False


def _first_derivatives(first: DerivativeTests, moving: Sequence[int]) -> Iterator[Subject]:
    """Yields the first derivative along a random seed as a new subject, once for each mode.

    A mode that has a rule comes before one that uses differences.
    """
    subject = first.subject
    x, like = [subject.point[i] for i in moving], subject.sampler.like
    results = subject.diff_results
    forward = (
        subject.jvp(moving),
        list(map(like, x, directions.own_sizes(x))),
        [f"the tangent of {subject.result_names[k]}" for k in results],
    )
    reverse = (
        subject.vjp(moving),
        [like(subject.results[k]) for k in results],
        [f"the cotangent of {subject.names[i]}" for i in moving],
    )
    has_only_vjp = first.forward.source and first.reverse and not first.reverse.source
    for derivative, seeds, names in (reverse, forward) if has_only_vjp else (forward, reverse):

        def function(*point: Any, derivative: Any = derivative, seeds: Any = seeds) -> Any:
            return derivative(*point, *seeds)

        log, jitted = _SecondOrderLog(subject.log.report, subject.log.subject), jax.jit(function)
        slopes = dataclasses.replace(subject, function=jitted, result_names=names, log=log)
        try:
            run(jitted, subject.point)
        except UserCodeFailed:  # the tests of the first order have listed this mode as skipped
            continue
        yield slopes
