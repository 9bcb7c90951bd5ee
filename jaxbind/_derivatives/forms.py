"""The form of a nonlinear op, and those of its derivatives of every order. Both APIs use them."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

from .._base.array_types import Types
from .._kernels.definition import Definition
from .._kernels.role import ARGUMENTS, RESULTS, Role
from .._kernels.source import GivenRules
from .._kernels.spec import KernelSpec
from .._primitive.batching import ALL_ROWS, SEQUENTIAL
from .._primitive.form import Form, Slot, SlotPlan
from .kernel_rule import KernelRule


@dataclasses.dataclass(frozen=True)
class Signature(abc.ABC):
    """One op with one combination of argument types and kwargs. Forms hold this, never the op.

    Attributes:
        definition: The op's code.
        spec: The spec of `f`. The other roles' specs differ from it in a few fields.
        arguments: The types of the arguments' leaves.
        results: The types of the result's leaves, then of the residuals' leaves.
        not_differentiable: For each argument that has no derivative, the error that says why.
        rules_get_results: The derivatives' kernels get the results after the arguments.
    """

    definition: Definition
    spec: KernelSpec
    arguments: Types
    results: Types
    not_differentiable: Mapping[int, str]
    rules_get_results: bool

    @abc.abstractmethod
    def plan(self, spec: KernelSpec) -> SlotPlan:
        """Returns the plan for `spec.role`. If the op lacks that role, the plan holds the error."""

    def plan_for(self, role: Role, **changes: Any) -> SlotPlan:
        source = self.definition.source_of(role) or GivenRules()
        n_results = len(self.results) if self.rules_get_results and role.order else 0
        plan = self.plan(
            self.spec.replace(role=role, source=source.name, n_results=n_results, **changes)
        )
        batching = source.batching(self.definition, role, plan.batching)
        codes = self.definition.codes_of(role).values()
        if self.definition.workers or any(code.takes_all_rows for code in codes):
            batching = ALL_ROWS
        elif any(code.takes_one_row for code in codes):
            batching = SEQUENTIAL
        by_point = role.order > 0 and any(code.works_once_per_point for code in codes)
        return dataclasses.replace(plan, batching=batching, works_once_per_point=by_point)


def derivative_form(op: Signature, order: int = 0) -> Form:
    # <w, D^k f(x)[v_1, ..., v_k]> is linear in each v_i and in w, so each is a slot. With w open
    # it is a jvp, and with a v_i open a vjp. D^k f is symmetric, so one kernel serves every v_i.
    # Its derivative with respect to x is the same form with one more v. At order 0 it is f itself.
    definition, spec = op.definition, op.spec
    if not order:
        for source in definition.sources.values():
            source.validate_types(definition.label, spec, op.arguments, op.results)
    primals = op.arguments + (op.results if order and op.rules_get_results else ())
    v = Slot(
        tuple(op.arguments[i] for i in spec.diff_arguments),
        lambda: op.plan_for(Role(order, ARGUMENTS)),
    )
    w = Slot(
        tuple(op.results[i] for i in spec.diff_results) if order else op.results,
        lambda: op.plan_for(Role(order, RESULTS)),
    )
    slots = (*[v] * order, w)
    if order and not any(definition.source_of(Role(order + 1, s)) for s in (RESULTS, ARGUMENTS)):
        reason = f"{definition.lacks_order(order + 1)} For any order, use bind with jax_jvp=."
        return Form(definition, primals, slots, dict.fromkeys(range(len(primals)), reason))
    # The primals may include the op's results, which depend on x. Their tangents are left out,
    # since the next order's kernel gives the total derivative with respect to x.
    outputs = None if order else spec.diff_results
    rule = KernelRule(lambda: derivative_form(op, order + 1), spec.diff_arguments, outputs)
    return Form(definition, primals, slots, {} if order else op.not_differentiable, rule)
