"""How the buffer API's functions are called, and how each slot of their forms is computed."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ..._base.array_types import Types
from ..._base.kwargs import FrozenKwargs, Kwargs
from ..._derivatives.forms import Signature
from ..._kernels.definition import Definition
from ..._kernels.python.python_code import PythonCall, UserFunction
from ..._kernels.role import JVP, VJP, F, Role
from ..._kernels.spec import GIVEN, KernelSpec
from ..._primitive.batching import SEQUENTIAL, Strategy
from ..._primitive.form import Slot, SlotPlan
from ..._primitive.own_batching import OwnBatching
from ..op import fixed_reason
from .abstract import Abstract, AbstractFunction

_REMEDIES = {
    JVP: "forward mode needs. Pass (jvp, vjp) to get_nonlinear_call, or use reverse mode",
    VJP: "reverse mode needs. Pass (jvp, vjp) to get_nonlinear_call, or use forward mode",
}


class BufferFunction(UserFunction):
    unwritten_remedy = (
        "A host function's return value is ignored, and `out[{}] = result` only changes a list. "
        "Write into the array: out[{}][...] = result"
    )

    def __init__(self, function: Callable[..., Any], role: Role, batches_itself: bool) -> None:
        super().__init__(function)
        self._batches_itself = batches_itself

    def python_call(self, spec: KernelSpec) -> PythonCall:
        extra = {"batch_axes": spec.batch_axes} if self._batches_itself else {}
        return PythonCall(self.function, Kwargs(spec.kwargs, **extra))


@dataclasses.dataclass(frozen=True)
class BufferSignature(Signature):
    abstracts: Mapping[Role, Abstract]
    batches_itself: bool

    @classmethod
    def of(
        cls,
        definition: Definition,
        arguments: Types,
        kwargs: FrozenKwargs,
        functions: Mapping[Role, AbstractFunction | None],
        batches_itself: bool,
        n_fixed: int,
    ) -> "BufferSignature":
        label, remedy = definition.label, "lower first_n_args_fixed"
        abstracts = {r: Abstract(f, label, r, kwargs, batches_itself) for r, f in functions.items()}
        results = abstracts[F].types(arguments)
        free, every = tuple(range(n_fixed, len(arguments))), tuple(range(len(results)))
        spec = KernelSpec(F, kwargs, len(arguments), diff_arguments=free, diff_results=every)
        reasons = {i: fixed_reason(label, f"argument {i}", remedy) for i in range(n_fixed)}
        return cls(definition, spec, arguments, results, reasons, False, abstracts, batches_itself)

    def result_slot(self) -> Slot:
        return Slot(self.results, lambda: self.plan(self.spec))

    def cotangent_slot(self, role: Role, known: Types, wanted: Types) -> Slot:
        spec = self.spec.replace(role=role, n_primals=len(known))
        return Slot(wanted, lambda: self._transpose(spec, known, wanted))

    def plan(self, spec: KernelSpec) -> SlotPlan:
        if spec.source != GIVEN:  # the user gave no abstract function for a derived rule
            writes = self.plan(spec.replace(role=VJP, source=GIVEN)).writes or ()
            return SlotPlan(spec.replace(vjp_dtypes=tuple(d.name for d in writes)), SEQUENTIAL)
        if spec.role.is_reverse:
            wanted = tuple(self.arguments[i] for i in spec.diff_arguments)
            return self._transpose(spec, self.arguments, wanted)
        batching = self._batching(spec.role, retry_from=None if spec.role == F else 0)
        return SlotPlan(spec, batching, self._missing(spec.role))

    def _transpose(self, spec: KernelSpec, known: Types, wanted: Types) -> SlotPlan:
        missing, writes = self._missing(spec.role), None
        if not missing and self.abstracts[spec.role].function is not None:
            writes = self.abstracts[spec.role].cotangent_dtypes(known + self.results, wanted)
        return SlotPlan(spec, self._batching(spec.role, len(known)), missing, writes=writes)

    def _batching(self, role: Role, retry_from: int | None) -> Strategy:
        if not self.batches_itself or role not in self.abstracts:
            return SEQUENTIAL
        abstract = self.abstracts[role]
        return OwnBatching(abstract.batched, abstract.subject, role.is_reverse, retry_from)

    def _missing(self, role: Role) -> str | None:
        if role in self.definition.given:
            return None
        remedy = _REMEDIES.get(role, "reverse mode needs. Pass it in f_T to get_linear_call")
        return f"{self.definition.label} has no {role}, which {remedy}."
