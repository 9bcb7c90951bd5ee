"""Tests an op's promises on example arguments."""

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Never

import jax
import numpy as np

from .._kernels.role import F
from .._kernels.source import Source
from .._ops.op import Op
from .derivatives import DerivativeTests, Mode
from .equations import test_root
from .numerics import Sampler, Tolerance
from .ops import example, test_both_orders, test_op
from .report import CheckError, Log, Report
from .subject import Subject, UserCodeFailed, inexact
from .tracing import OpCall, TracedProgram

__all__ = ["CheckError", "check"]


def check(
    op: Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    step: float | None = None,
    seed: int = 0,
    **misplaced: Never,
) -> Report:
    """Test an op's first and second derivatives, transposes, batching and purity on examples.

    Args:
        op: An op of either API, or a JAX function that calls some. For a function, each op is
            tested at the values that reach it, and then the derivatives of the whole.
        args: Example arguments. Values without symmetry or zeros show the most.
        kwargs: The op's keyword arguments.
        rtol: The relative error to accept. By default, one that suits the dtypes.
        step: The largest step for differences, relative to `max(1, abs(x))`.
        seed: For the random tangents and cotangents.

    Returns:
        A report to print, with the lists `passed` and `skipped`. Each pass has a `sensitivity`:
        the relative mistake that it would have seen. What could not be tested is skipped.

    Raises:
        CheckError: It names each fault, with the size of the error and the likely fix.

    Example:
        >>> op = jaxbind.bind(np.sin, vjp=lambda args, out, w: (np.cos(args[0]) * w,))
        >>> jaxbind.check(op, jnp.array([0.3, 1.1])).findings
        []
    """
    if misplaced:
        example = f"kwargs={{{min(misplaced)!r}: ...}}"
        raise TypeError(f"jaxbind.check takes the op's own keywords in a dict, as in {example}.")
    _validate(op, kwargs, rtol=rtol, step=step)
    checker = _Checker(Report(), Sampler(seed), rtol, step)
    with _quiet(), contextlib.ExitStack() as stack:
        program = TracedProgram(op, args, kwargs or {})
        uses = program.uses()
        if not uses:
            raise TypeError(
                f"jaxbind.check: {op!r} calls no bound op. Pass what jaxbind.bind, linear, "
                "elementwise, get_linear_call or get_nonlinear_call returned."
            )
        for source in _sources(uses):  # so that none uses up its one warning unheard
            stack.enter_context(source.checking())
        roots = program.roots()
        solvers = {root.rule.solver for root in roots}
        # A function's second order is tested as a whole, with respect to what it lets vary.
        is_op = isinstance(op, Op) and not roots
        for use in uses:
            checker.test_use(use, use.call.form.definition in solvers, tests_second_order=is_op)
        for root in roots:
            test_root(Log(checker.report, root.rule.solver.label), root, rtol)
        if not is_op and not checker.report.findings:
            checker.test_whole(getattr(op, "__name__", type(op).__name__), program, uses)
    if checker.report.findings:
        raise CheckError(checker.report)
    return checker.report


def _sources(uses: Sequence[OpCall]) -> list[Source]:
    return [source for use in uses for source in use.call.form.definition.sources.values()]


def _validate(op: object, kwargs: object, **fractions: object) -> None:
    if not callable(op):
        raise TypeError(f"jaxbind.check takes an op, then its arguments, but got {op!r} first.")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"jaxbind.check: kwargs must be a dict, not {kwargs!r}.")
    for name, value in fractions.items():
        if value is not None and not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
            raise ValueError(f"jaxbind.check: {name} must lie between 0 and 1, not {value!r}.")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Steps that leave the domain are expected."""
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):  # noqa: SIM117
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield


@dataclasses.dataclass
class _Checker:
    report: Report
    sampler: Sampler
    rtol: float | None
    step: float | None

    def test_use(self, use: OpCall, is_solver: bool, tests_second_order: bool) -> None:
        """A solver under `implicit` needs no derivatives of its own."""
        form = use.call.form
        log = Log(self.report, form.definition.label)
        if use.call.open_slot != len(form.slots) - 1 or use.call.spec.role != F:
            return log.skipped(use.call.spec.title, "called by JAX; check the op itself")
        if use.operands is None or 0 in use.call.sizes:
            return log.skipped("all tests", "no values reach it that can be seen; check it alone")
        tolerance = self._tolerance([use])
        names = (use.names, use.result_names)
        with _reporting(log):
            call, point = example(use)
            if point is None:
                return log.skipped("all tests", 'f fails here, and on_error="nan" hides it')
            wrt = [i for i in inexact(point) if not (is_solver or i in form.not_differentiable)]
            subject = Subject(call, point, *names, wrt, tolerance, self.step, self.sampler, log)
            subject.tests_second_order = tests_second_order
            test_op(subject, call)

    def test_whole(self, name: str, program: TracedProgram, uses: Sequence[OpCall]) -> None:
        log = Log(self.report, f"the function {name!r}")
        for static in program.static_names:
            log.skipped(f"derivative by {static}", "it must be static")
        tolerance = self._tolerance(uses, [*program.jaxpr.in_avals, *program.jaxpr.out_avals])
        noises = [source.noise for source in _sources(uses) if source.noise]
        for source in _sources(uses):
            tolerance = Mode.of(source, "derivative", tolerance).tolerance
        wrt = inexact(program.values)
        point = [np.asarray(x) if i in wrt else x for i, x in enumerate(program.values)]
        names = (program.names, program.result_names)
        function = jax.jit(program.function)
        subject = Subject(function, point, *names, wrt, tolerance, self.step, self.sampler, log)  # type: ignore[arg-type]
        subject.noise, mode = max(noises, default=None), Mode("derivative", tolerance)
        with _reporting(log):
            test_both_orders(DerivativeTests(subject, mode, mode, is_composite=True), mode)

    def _tolerance(self, uses: Sequence[OpCall], more: Sequence[Any] = ()) -> Tolerance:
        """That of the narrowest float on the way."""
        arrays = [a for use in uses for a in (*use.call.operand_types, *use.call.result_types)]
        return Tolerance.of([array.dtype for array in (*arrays, *more)], self.rtol)


@contextlib.contextmanager
def _reporting(log: Log) -> Iterator[None]:
    try:
        yield
    except UserCodeFailed as failure:
        remedy = "Mend that error, or give arguments that the op accepts."
        log.failed("failed call", np.nan, str(failure), remedy)
