"""The call that solves with an op's Jacobian, where a call of its jvp would multiply by it.

It is a call of the op's own code, so it shares that op's Jacobians, locks and workers, and an
exported program finds it by the op's name.
"""

import functools
from collections.abc import Sequence

from ..._base.array_types import ArrayType
from ..._kernels.role import JVP, VJP, Role
from ..._kernels.source import Source
from ..._primitive.batching import ALL_ROWS, SEQUENTIAL
from ..._primitive.call import Call, make_call
from ..._primitive.form import Form, Slot, SlotPlan
from ..kernel_rule import KernelRule


def solving_source(form: Form) -> Source | None:
    """The source that can solve with the Jacobian of a call of this form, if there is one."""
    if not isinstance(form.rule, KernelRule) or len(form.slots) != 1:
        return None
    return next((each for each in form.definition.sources.values() if each.can_solve), None)


def solve_calls(form: Form, unknowns: Sequence[int], vector: ArrayType) -> tuple[Call, Call]:
    """The solve and the transposed solve, for the columns of the arguments `unknowns`.

    Each takes the op's arguments and results, then the `diagonals` and the `b` of `factors.solve`.
    """
    source, definition, (results,) = solving_source(form), form.definition, form.slots
    assert source is not None

    def plan(role: Role) -> SlotPlan:
        spec = results.plan.spec.replace(
            role=role, source=source.name, n_results=len(results.types), unknowns=tuple(unknowns)
        )
        takes_all_rows = definition.code_for(spec).takes_all_rows
        return SlotPlan(spec, ALL_ROWS if takes_all_rows else SEQUENTIAL, works_once_per_point=True)

    primals = (*form.primals, *results.types, ArrayType((3, *vector.shape), vector.dtype))
    slots = tuple(Slot((vector,), functools.partial(plan, role)) for role in (JVP, VJP))
    solves = Form(definition, primals, slots)
    axes = [()] * (len(primals) + 1)
    return make_call(solves, 0, (), axes, [()]), make_call(solves, 1, (), axes, [()])
