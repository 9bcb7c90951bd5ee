"""The derivative of an `elementwise` op: each partial derivative, in JAX, times its tangent."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._base.array_types import ArrayType
from .._base.kwargs import Kwargs
from .._kernels.python_code import has_parameter
from .._primitive.call import Call
from .._primitive.form import Arrays, Rule, Tangents
from .jax_rule import conforming

Derivative = Callable[..., Any] | None


@dataclasses.dataclass(frozen=True)
class ChainRule(Rule):
    derivatives: Sequence[Derivative]
    label: str
    kwargs: Kwargs
    is_tuple: bool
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
            # One product for each result: JAX drops those whose cotangent is a symbolic zero.
            for k, slope in enumerate(self._slopes(i, arguments, results)):
                if call.result_types[k].inexact:
                    subject = f"{self.label}: derivatives[{i}]"
                    term = _times(slope, broadcastable(i, tangent), call.result_types[k], subject)
                    totals[k] = term if (total := totals[k]) is None else total + term
        return totals

    def _slopes(self, i: int, arguments: Arrays, results: Arrays) -> Sequence[Any]:
        derivative, kwargs = self.derivatives[i], self.kwargs.fresh()
        assert derivative is not None  # the form has refused that argument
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
        return slopes


def _times(slope: Any, tangent: jax.Array, result: ArrayType, subject: str) -> jax.Array:
    if slope is None or isinstance(slope, tuple | list | dict):
        raise TypeError(f"{subject}: expected {result}, got {type(slope).__name__}.")
    term = jnp.asarray(slope) * tangent
    if term.ndim == len(result.shape):
        term = jnp.broadcast_to(term, jnp.broadcast_shapes(term.shape, result.shape))
    return conforming(term, result, subject)
