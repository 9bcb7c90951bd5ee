"""The derivative of an `elementwise` op: each partial derivative times its tangent."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._base.array_types import ArrayType
from .._base.kwargs import Kwargs
from .._kernels.python.python_code import has_parameter
from .._kernels.role import RESULTS, Role
from .._primitive.batching import ALL_ROWS, BROADCAST_ALL, DENSE_RUNS
from .._primitive.call import Call
from .._primitive.call_plan import CallPlan
from .._primitive.form import Arrays, Form, Rule, Slot, SlotPlan, Tangents
from .jax_rule import conforming

Derivative = Callable[..., Any] | None


@dataclasses.dataclass(frozen=True)
class ChainRule(Rule):
    """`derivatives[i]` is the user's partial derivative with respect to argument i.

    Where it is None, the call of `partial_form(i)` computes that derivative with the op's source.
    """

    derivatives: Sequence[Derivative]
    label: str
    kwargs: Kwargs
    is_tuple: bool
    partial_form: Callable[[int], Form]
    is_elementwise = True

    def __call__(
        self, call: Call, operands: Arrays, results: Arrays, tangents: Tangents
    ) -> Tangents:
        def broadcastable(i: int, array: jax.Array) -> jax.Array:
            lacking = [dim for dim, axis in enumerate(call.operand_axes[i][::-1]) if axis is None]
            return lax.expand_dims(array, lacking) if lacking else jnp.asarray(array)

        arguments = [broadcastable(i, operand) for i, operand in enumerate(operands)]
        totals: list[jax.Array | None] = [None] * len(results)
        for i, tangent in enumerate(tangents):
            if tangent is None:
                continue
            if (derivative := self.derivatives[i]) is None:
                axes = (call.sizes, call.operand_axes, call.result_axes)
                slopes = CallPlan(self.partial_form(i), 0, *axes).run(operands)
            else:
                slopes = self._slopes(derivative, i, arguments, results)
            # One product for each result: JAX drops those whose cotangent is a symbolic zero.
            for k, slope in enumerate(slopes):
                if call.result_types[k].inexact:
                    subject = f"{self.label}: derivatives[{i}]"
                    term = _times(slope, broadcastable(i, tangent), call.result_types[k], subject)
                    totals[k] = term if (total := totals[k]) is None else total + term
        return totals

    def _slopes(
        self, derivative: Callable[..., Any], i: int, arguments: Arrays, results: Arrays
    ) -> list[Any]:
        kwargs = self.kwargs.fresh()
        if has_parameter(derivative, "result"):
            kwargs["result"] = tuple(results) if self.is_tuple else results[0]
        slopes = derivative(*arguments, **kwargs)
        if not self.is_tuple:
            return [slopes]
        if not isinstance(slopes, tuple | list) or len(slopes) != len(results):
            raise TypeError(
                f"{self.label}: derivatives[{i}] must return a tuple of {len(results)}, with the "
                "derivative of each result."
            )
        return list(slopes)


def elementwise_form(
    f: Form, derivatives: Sequence[Derivative], is_tuple: bool, taken: tuple[int, ...] = ()
) -> Form:
    """Returns the form of `f` with its chain rule, or that of one of its partial derivatives.

    `taken` lists the arguments that `f` has been differentiated with respect to, one for each
    order.
    """
    definition, order = f.definition, len(taken)
    slot, spec = f.slots[0], f.slots[0].plan.spec
    if taken:
        role = Role(order, RESULTS)
        source = definition.source_of(role)
        assert source
        spec = spec.replace(role=role, source=source.name, ufunc_loop=())
        spec = spec.replace(partials=taken, free=tuple(range(len(f.primals))))
        batching = source.batching(
            definition, role, DENSE_RUNS if spec.elementwise else BROADCAST_ALL
        )
        if definition.workers or any(c.takes_all_rows for c in definition.codes_of(role).values()):
            batching = ALL_ROWS
        slot = Slot(slot.types, lambda: SlotPlan(spec, batching))
    if taken and not definition.source_of(Role(order + 1, RESULTS)):
        reason = f"{definition.lacks_order(order + 1)} Give a function in derivatives=."
        return Form(definition, f.primals, (slot,), dict.fromkeys(range(len(f.primals)), reason))

    @functools.cache
    def partial_form(i: int) -> Form:
        return elementwise_form(f, (None,) * len(derivatives), is_tuple, (*taken, i))

    rule = ChainRule(derivatives, definition.label, Kwargs(spec.kwargs), is_tuple, partial_form)
    return Form(definition, f.primals, (slot,), f.not_differentiable, rule)


def _times(slope: Any, tangent: jax.Array, result: ArrayType, subject: str) -> jax.Array:
    if slope is None or isinstance(slope, tuple | list | dict):
        raise TypeError(f"{subject}: expected {result}, got {type(slope).__name__}.")
    term = jnp.asarray(slope) * tangent
    if term.ndim == len(result.shape):
        term = jnp.broadcast_to(term, jnp.broadcast_shapes(term.shape, result.shape))
    return conforming(term, result, subject)
