"""Attaches a derivative to values that have been computed already.

`jax.custom_jvp` cannot be used for this. When JAX differentiates a loop, it replaces a `custom_jvp`
by the function's body, and the next derivative would silently treat the values as constants. A
primitive of our own stays in the program.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import sharding
from .form import Arrays, Tangents

JvpRule = Callable[[Arrays, Arrays, Tangents], Tangents]

_attach_p = Primitive("jaxbind_attached_jvp")
_attach_p.multiple_results = True


def with_jvp(values: Arrays, args: Arrays, rule: JvpRule) -> list[jax.Array]:
    """Returns `values`, and gives them the tangents `rule(values, args, tangents of args)`.

    A tangent that is None stands for zero. The rule runs later, so it must not close over traced
    arrays.
    """
    return _attach_p.bind(*values, *args, n_values=len(values), rule=rule)


@dataclasses.dataclass(frozen=True, eq=False)
class _BatchedRule:
    """A rule under `vmap`. The values are batched along axis 0, the args along `arg_dims`."""

    rule: JvpRule
    arg_dims: list[int | None]
    axis_name: Any

    def __call__(self, values: Arrays, args: Arrays, tangents: Tangents) -> Tangents:
        in_axes = (0, self.arg_dims, self.arg_dims)
        return jax.vmap(self.rule, in_axes, axis_name=self.axis_name)(values, args, tangents)


def rule_of(eqn: Any) -> JvpRule | None:
    """The rule that was passed to `with_jvp`, if that made this equation of a jaxpr."""
    rule = eqn.params["rule"] if eqn.primitive is _attach_p else None
    while isinstance(rule, _BatchedRule):
        rule = rule.rule
    return rule


def map_rows(function: Callable[[Arrays, Arrays], Any], eqn: Any, operands: Arrays) -> Any:
    """Applies `function(values, args)` to each row of an equation that `with_jvp` made."""

    def batched_like(rule: JvpRule) -> Callable[[Arrays, Arrays], Any]:
        if not isinstance(rule, _BatchedRule):
            return function
        return jax.vmap(batched_like(rule.rule), (0, rule.arg_dims), axis_name=rule.axis_name)

    n_values = eqn.params["n_values"]
    return batched_like(eqn.params["rule"])(list(operands[:n_values]), list(operands[n_values:]))


def _values(*operands: Any, n_values: int, rule: JvpRule) -> Sequence[Any]:
    return operands[:n_values]


def _jvp(
    primals: Arrays, raw_tangents: Sequence[Any], *, n_values: int, rule: JvpRule
) -> tuple[Arrays, list[Any]]:
    # `jax.jvp` does not convert Python scalars to arrays, and the rule expects arrays.
    args = [jnp.asarray(arg) for arg in primals[n_values:]]
    values = with_jvp(primals[:n_values], args, rule)
    seeds = nonzero_tangents(raw_tangents[n_values:])
    is_constant = all(seed is None for seed in seeds)
    tangents = [None] * n_values if is_constant else rule(values, args, seeds)
    return values, [
        ad.Zero(aval.to_tangent_aval()) if tangent is None else sharding.like(tangent, aval)
        for tangent, aval in zip(tangents, map(jax.typeof, values))
    ]


def nonzero_tangents(tangents: Sequence[Any]) -> Tangents:
    """Converts the tangents that a JVP rule receives to arrays, and symbolic zeros to None."""
    return [
        None
        if type(tangent) is ad.Zero or jax.typeof(tangent).dtype == jax.dtypes.float0
        else jnp.asarray(tangent)
        for tangent in tangents
    ]


def _vmap(
    axis_data: Any, operands: Arrays, dims: Sequence[int | None], *, n_values: int, rule: JvpRule
) -> tuple[Arrays, list[int | None]]:
    if all(dim is None for dim in dims):
        return with_jvp(operands[:n_values], operands[n_values:], rule), [None] * n_values
    values = jax.vmap(lambda *rows: rows[:n_values], tuple(dims))(*operands)
    batched = _BatchedRule(rule, list(dims[n_values:]), axis_data.name)
    return with_jvp(values, operands[n_values:], batched), [0] * n_values


_attach_p.def_impl(_values)
_attach_p.def_abstract_eval(_values)
mlir.register_lowering(_attach_p, lambda _, *operands, **params: _values(*operands, **params))
ad.primitive_jvps[_attach_p] = _jvp
batching.fancy_primitive_batchers[_attach_p] = _vmap
