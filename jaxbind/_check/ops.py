"""Chooses the tests for one op. They stop at the first fault, which would fail later ones too."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from .._derivatives.chain_rule import ChainRule
from .._kernels.role import JVP, RESULTS, VJP, Role
from .._primitive.call import Call, make_call, unbatched_call
from .._primitive.form import Form
from .batching import BatchingTests, full_operands, is_elementwise
from .derivatives import DerivativeTests, Mode
from .kernels import KernelTests, slot_call
from .linearity import LinearSlot
from .numerics import Arrays
from .second_order import test_second_order
from .subject import Subject, UserCodeFailed, inexact, run
from .tracing import OpCall

_MOST_ROWS_TRIED = 32


def example(use: OpCall) -> tuple[Call, Arrays | None]:
    """The call to test, and its operands: all elements of an elementwise op, or else one row.

    Under `on_error="nan"` it is the first row that does not fail, and None if there is none.
    """
    call, form = use.call, use.call.form
    assert use.operands is not None
    operands = full_operands(call, use.operands)
    if form.rule and form.rule.is_elementwise:
        full = (0,) * len(call.sizes)
        return make_call(form, 0, call.sizes, [full] * len(operands), call.result_axes), operands
    one_row = unbatched_call(form)
    for index in itertools.islice(np.ndindex(call.sizes[::-1]), _MOST_ROWS_TRIED):
        row = [np.array(x[index]) for x in operands]
        if not (form.definition.on_failure and _is_all_nan(run(one_row, row))):
            return one_row, row
    return one_row, None


def _is_all_nan(results: Arrays) -> bool:
    floats = inexact(results)
    return bool(floats) and all(np.isnan(results[i]).all() for i in floats)


def test_both_orders(tests: DerivativeTests, second: Mode) -> bool:
    """Whether both pass. `second` is the mode of the second order."""
    findings = tests.subject.log.report.findings
    n_findings = len(findings)
    tests.run()
    if len(findings) == n_findings:
        test_second_order(tests, second)
    return len(findings) == n_findings


def test_op(subject: Subject, call: Call) -> None:
    form, given = call.form, Mode("derivative", subject.tolerance)
    for source in form.definition.sources.values():
        subject.noise = source.noise or subject.noise
        subject.bounds = source.bounds(call.spec) or subject.bounds
        subject.scales = source.scales(call.spec) or subject.scales
    if not KernelTests(subject, call).of_forward():
        return
    subject.log.passed("f is repeatable", 0, subject.tolerance.exact)
    for i in inexact(subject.point):
        if i in form.not_differentiable:
            subject.log.skipped(f"derivative by {subject.names[i]}", "it has none")
    if form.rule and form.rule.is_elementwise:
        if is_elementwise(subject, call):
            _test_elementwise(subject, call, given)
        return
    batching = None
    if not call.plan.batching.loops and subject.point:
        batching = BatchingTests(subject, call.plan.batching.tells_axes)
        if not batching.of_forward():
            return
    if not subject.diff_results:
        return
    if form.rule and form.rule.form:
        _test_kernel_rule(subject, call, form.rule.form, batching)
    elif form.rule is not None:
        test_both_orders(DerivativeTests(subject, given, given), given)
    for slot in range(len(form.slots) - 1):
        _test_linear(LinearSlot(subject, form, slot), call, batching)


def _test_elementwise(subject: Subject, call: Call, given: Mode) -> None:
    modes, rule = [(given, subject.wrt)], call.form.rule
    source = call.form.definition.source_of(JVP)
    supplied = Mode.of(source, given.role, subject.tolerance)
    if supplied.source and isinstance(rule, ChainRule):
        missing = [i for i in subject.wrt if rule.derivatives[i] is None]
        written = [i for i in subject.wrt if i not in missing]
        modes = [(given, written), (supplied, missing)]
    n_findings = len(subject.log.report.findings)
    for mode, wrt in modes:
        DerivativeTests(
            dataclasses.replace(subject, wrt=wrt), mode, None, is_elementwise=True
        ).run()
    if len(subject.log.report.findings) == n_findings:
        loosest = next((mode for mode, wrt in modes[1:] if wrt), given)
        test_second_order(DerivativeTests(subject, given, None, is_elementwise=True), loosest)


def _test_if_exact(subject: Subject, rule: Call, test: Callable[[], bool]) -> bool | None:
    """Runs `test` on a rule. Returns None if the rule is missing, approximate or refuses to run."""
    source = rule.form.definition.sources[rule.spec.source]
    try:
        return None if rule.plan.missing or source.accuracy(subject.tolerance.epsilon) else test()
    except UserCodeFailed as failure:
        if not failure.is_refusal:
            raise
        return None


def _test_linear(linear: LinearSlot, call: Call, batching: BatchingTests | None) -> None:
    subject = linear.subject
    group = [i for i in linear.members if i in subject.wrt]
    if not group or not linear.is_linear():
        return
    transpose = slot_call(call.form, linear.slot)
    operands = linear.transpose_operands([subject.sampler.like(y) for y in subject.results])
    kernel_tests, role = KernelTests(subject, call), transpose.spec.title
    is_sound = _test_if_exact(subject, transpose, lambda: kernel_tests.of_rule(transpose, operands))
    if is_sound is None:
        subject.log.skipped("reverse mode", f"it has no {role}")
    elif is_sound and linear.test_transpose() and batching:
        batching.of_reverse(role, group)


def _test_kernel_rule(
    subject: Subject, call: Call, derivative: Form, batching: BatchingTests | None
) -> None:
    if not subject.wrt:
        return
    vjp, jvp = (slot_call(derivative, slot) for slot in (0, 1))
    primals = [*subject.point, *subject.results][: len(derivative.primals)]
    kernel_tests, given = KernelTests(subject, call), []
    for each in (jvp, vjp):
        operands = [*primals, *map(subject.sampler.like, each.operand_types[len(primals) :])]
        is_sound = _test_if_exact(subject, each, lambda: kernel_tests.of_rule(each, operands))  # noqa: B023
        if is_sound is False:
            return
        given.append(bool(is_sound))

    forward, reverse, second = (
        Mode.of(call.form.definition.source_of(role), str(role), subject.tolerance)
        for role in (JVP, VJP, Role(2, RESULTS))
    )
    if test_both_orders(DerivativeTests(subject, forward, reverse), second) and batching:
        if given[0]:
            batching.of_jvp()
        if given[1]:
            batching.of_reverse("vjp", subject.wrt)
