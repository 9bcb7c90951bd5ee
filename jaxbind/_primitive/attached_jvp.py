"""Attaches a derivative to values that have been computed already.

`jax.custom_jvp` would not do. When JAX differentiates a loop, it replaces one by its body, and the
next derivative would silently take the values for constants. It cannot drop a primitive.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import sharding
from .form import Arrays, Tangents

JvpRule = Callable[[Arrays, Arrays, Tangents], Tangents]

_attach_p = Primitive("jaxbind_attached_jvp")
_attach_p.multiple_results = True


def with_jvp(values: Arrays, args: Arrays, rule: JvpRule) -> list[jax.Array]:
    """`values`, whose tangents are `rule(values, args, tangents of args)`. None is zero.

    The rule runs later, so it must not close over traced arrays.
    """
    return _attach_p.bind(*values, *args, n_values=len(values), rule=rule)


def with_jvp_of(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with the tangent of `function(value)` with respect to what that closes over."""
    leaves, tree = jax.tree.flatten(value)
    traced = jax.make_jaxpr(function)(value)
    jaxpr = traced.jaxpr

    def rule(values: Arrays, consts: Arrays, tangents: Tangents) -> Tangents:
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]

        def of_moving(*moved: jax.Array) -> list[jax.Array]:
            given = dict(zip(moving, moved))
            current = [given.get(i, const) for i, const in enumerate(consts)]
            return jax.core.eval_jaxpr(jaxpr, current, *values)

        return jax.jvp(of_moving, [consts[i] for i in moving], [tangents[i] for i in moving])[1]

    return jax.tree.unflatten(tree, with_jvp(leaves, traced.consts, rule))


def _values(*operands: Any, n_values: int, rule: JvpRule) -> Sequence[Any]:
    return operands[:n_values]


def _jvp(
    primals: Arrays, raw_tangents: Sequence[Any], *, n_values: int, rule: JvpRule
) -> tuple[Arrays, list[Any]]:
    args = list(primals[n_values:])
    values = with_jvp(primals[:n_values], args, rule)
    seeds = [
        None if type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0 else tangent
        for tangent in raw_tangents[n_values:]
    ]
    is_constant = all(seed is None for seed in seeds)
    tangents = [None] * n_values if is_constant else rule(values, args, seeds)
    return values, [
        ad.Zero(aval.to_tangent_aval()) if tangent is None else sharding.like(tangent, aval)
        for tangent, aval in zip(tangents, map(jax.typeof, values))
    ]


def _vmap(
    axis_data: Any, operands: Arrays, dims: Sequence[int | None], *, n_values: int, rule: JvpRule
) -> tuple[Arrays, list[int | None]]:
    if all(dim is None for dim in dims):
        return with_jvp(operands[:n_values], operands[n_values:], rule), [None] * n_values
    values = jax.vmap(lambda *rows: rows[:n_values], tuple(dims))(*operands)
    arg_dims = list(dims[n_values:])
    batched = jax.vmap(rule, (0, arg_dims, arg_dims), axis_name=axis_data.name)
    return with_jvp(values, operands[n_values:], batched), [0] * n_values


_attach_p.def_impl(_values)
_attach_p.def_abstract_eval(_values)
mlir.register_lowering(_attach_p, lambda _, *operands, **params: _values(*operands, **params))
ad.primitive_jvps[_attach_p] = _jvp
batching.fancy_primitive_batchers[_attach_p] = _vmap
