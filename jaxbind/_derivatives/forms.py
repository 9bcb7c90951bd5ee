"""The forms of a nonlinear op whose derivatives are kernels. Both APIs share them."""

import dataclasses
from collections.abc import Callable

from .._base.array_types import Types
from .._kernels.definition import Definition
from .._kernels.registry import KernelSpec
from .._primitive.autodiff import KernelRule
from .._primitive.batching import SEQUENTIAL
from .._primitive.form import Form, Slot, SlotPlan
from . import differences
from .differences import TangentIndices


@dataclasses.dataclass(frozen=True)
class Nonlinear:
    """One signature of a nonlinear op."""

    definition: Definition
    arguments: Types
    results: Types
    spec: KernelSpec  # of f
    roles: TangentIndices
    make_kernel: Callable[[KernelSpec], SlotPlan]  # for "jvp" and "vjp", given or not
    uses_differences: bool
    second_order_remedy: str

    def rule(self) -> KernelRule:
        roles = self.roles
        return KernelRule(self._first_order, roles.wrt, roles.gives, roles.takes_results)

    def _first_order(self) -> Form:
        label, codes = self.definition.label, self.definition.codes
        slots = (self._tangents("vjp"), self._result_tangents("jvp"))
        if self.uses_differences and ("jvp" in codes or "vjp" in codes):
            rule = KernelRule(self._second_order, self.roles.wrt)
            return Form(self.definition, self._fixed, slots, rule=rule)
        remedy = self.second_order_remedy
        if self.uses_differences:
            remedy = "Differences of differences are too inexact: give it a jvp or a vjp as well."
        return self._final_form(slots, f"{label} has no second derivative. {remedy}")

    def _second_order(self) -> Form:
        slots = (
            self._tangents(differences.SECOND_BY_DIRECTION),
            self._tangents(differences.SECOND_VJP),
            self._result_tangents(differences.SECOND_JVP),
        )
        return self._final_form(
            slots,
            f"{self.definition.label} has no third derivative: finite_differences stops at the "
            "second. For any order, use jaxbind.bind with jax_jvp=.",
        )

    def _final_form(self, slots: tuple[Slot, ...], barrier: str) -> Form:
        not_differentiable = dict.fromkeys(range(len(self._fixed)), barrier)
        return Form(self.definition, self._fixed, slots, not_differentiable)

    @property
    def _fixed(self) -> Types:
        return self.arguments + (self.results if self.roles.takes_results else ())

    def _tangents(self, role: str) -> Slot:
        return Slot(tuple(self.arguments[i] for i in self.roles.wrt), lambda: self._kernel(role))

    def _result_tangents(self, role: str) -> Slot:
        return Slot(tuple(self.results[i] for i in self.roles.gives), lambda: self._kernel(role))

    def _kernel(self, role: str) -> SlotPlan:
        n_results = len(self._fixed) - len(self.arguments)
        spec = dataclasses.replace(self.spec, role=role, n_results=n_results)
        if role in self.definition.codes or not self.uses_differences:
            return self.make_kernel(spec)
        writes = self.make_kernel(dataclasses.replace(spec, role="vjp")).writes or ()
        roles = self.roles._replace(vjp_dtypes=tuple(dtype.name for dtype in writes))
        return SlotPlan(differences.request_for(spec, roles), SEQUENTIAL)
