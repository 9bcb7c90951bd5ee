"""The primitive's rules for evaluation, types and `vmap`."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import batching, xla

from .._base.array_types import ArrayType
from .._base.jax_compat import Aval
from . import sharding
from .call import Call, call_p
from .call_plan import CallPlan


def _evaluate(*operands: Any, call: Call) -> list[jax.Array]:
    if call.is_detached:  # `jax.disable_jit` or `jax.debug_nans` has stepped into the executable
        return xla.apply_primitive(call_p, *operands, call=call)
    return call.evaluate(operands)


def _result_avals(*avals: Aval, call: Call) -> list[Aval]:
    given = tuple(map(ArrayType.of, avals))
    if given != call.operand_types:
        raise TypeError(
            f"{call.form.definition.label} was traced for {list(map(str, call.operand_types))}, "
            f"but got {list(map(str, given))}. Trace it again for these types."
        )
    return sharding.result_avals(call, avals, call.result_types)


def _vmap(
    axis_data: Any, operands: Sequence[jax.Array], dims: Sequence[int | None], *, call: Call
) -> tuple[Sequence[jax.Array], Sequence[int | None]]:
    if all(dim is None for dim in dims):
        return call(*operands), [None] * len(call.result_axes)
    operand_axes = [(*axes, dim) for axes, dim in zip(call.operand_axes, dims)]
    result_axes = [(*axes, 0) for axes in call.result_axes]
    sizes = (*call.sizes, axis_data.size)
    plan = CallPlan(call.form, call.open_slot, sizes, operand_axes, result_axes, call.needed)
    return plan.run_for_vmap(operands)


def register() -> None:
    call_p.def_impl(_evaluate)
    call_p.def_abstract_eval(_result_avals)
    batching.fancy_primitive_batchers[call_p] = _vmap
