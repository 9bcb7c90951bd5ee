"""The primitive's rules for evaluation, types, `vmap` and dead code."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import batching, xla

from .._base.array_types import ArrayType
from .._base.jax_compat import Aval, set_dead_code_rule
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
    return list(sharding.result_avals(call, avals))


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


def _drop_dead_code(is_used: list[bool], eqn: Any) -> tuple[list[bool], Any]:
    """Marks the cotangents and residuals that the program never reads as not needed."""
    if not any(is_used):
        return [False] * len(eqn.invars), None
    call, count = eqn.params["call"], len(is_used)
    needed = list(call.needed or [True] * count)
    if call.plan.spec.role.is_reverse:
        needed = [was and used for was, used in zip(needed, is_used)]
    elif (n_residuals := call.form.n_residuals) and not any(is_used[-n_residuals:]):
        needed[-n_residuals:] = [False] * n_residuals
    if not call.is_detached and any(needed) and not all(needed):
        eqn = eqn.replace(params={"call": call.needing(needed)})
    return [True] * len(eqn.invars), eqn


def register() -> None:
    set_dead_code_rule(call_p, _drop_dead_code)
    call_p.def_impl(_evaluate)
    call_p.def_abstract_eval(_result_avals)
    batching.fancy_primitive_batchers[call_p] = _vmap
