"""The derivative of an op with `jax_jvp`, which JAX traces, and so can differentiate again."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._base.array_types import ArrayType, Types, is_complex
from .._base.kwargs import Kwargs
from .._kernels.results import leaf_names
from .._kernels.tree_function import Structure
from .._primitive.autodiff import dense
from .._primitive.call import Call
from .._primitive.form import Tangents


@dataclasses.dataclass(frozen=True)
class JaxRule:
    jax_jvp: Callable[..., Any]
    label: str
    structure: Structure
    kwargs: Kwargs
    arguments: Types
    results: Types

    def __call__(
        self,
        call: Call,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        tangents: Tangents,
    ) -> Tangents:
        rule: Callable[..., Tangents] = self._one_row
        for level in range(len(call.sizes)):
            operand_dims = [axes[level] for axes in call.operand_axes]
            result_dims = [axes[level] for axes in call.result_axes]
            rule = jax.vmap(rule, (operand_dims, result_dims, operand_dims))
        return rule(list(operands), list(results), list(tangents))

    def _one_row(
        self, operands: list[jax.Array], results: list[jax.Array], tangents: Tangents
    ) -> Tangents:
        structure, n_result = self.structure, self.structure.result.num_leaves
        guarded = [
            _without_derivative(self.label, result, operands)
            if i >= n_result and self.results[i].inexact
            else result
            for i, result in enumerate(results)
        ]
        returned = self.jax_jvp(
            structure.arguments.unflatten(operands),
            structure.output.unflatten(guarded),
            structure.free_arguments(
                [dense(tangents[i], self.arguments[i]) for i in structure.wrt]
            ),
            **self.kwargs.fresh(),
        )
        try:
            leaves = structure.result.flatten_up_to(returned)
        except ValueError as error:
            raise TypeError(
                f"{self.label}: jax_jvp must return a tangent with the result's structure, "
                f"{structure.result}. {error}"
            ) from None
        names = leaf_names(structure.result, f"{self.label}: jax_jvp's tangent")
        return [
            conforming(leaves[i], array, names[i]) if i in structure.gives else None
            for i, array in enumerate(self.results)
        ]


def conforming(tangent: Any, expected: ArrayType, subject: str) -> jax.Array:
    """A traced rule's tangent, in its result's dtype."""
    if tangent is None or isinstance(tangent, tuple | list | dict):
        raise TypeError(f"{subject}: expected {expected}, got {type(tangent).__name__}.")
    array = jnp.asarray(tangent)
    if array.shape != expected.shape or is_complex(array.dtype) > is_complex(expected.dtype):
        raise TypeError(f"{subject}: expected {expected}, got {ArrayType.of(array)}.")
    return array.astype(expected.dtype)


# Residuals have no tangent, so a higher derivative would silently take them for constants.
@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_derivative(label: str, residual: jax.Array, _: list[jax.Array]) -> jax.Array:
    return residual


@_without_derivative.defjvp
def _refuse(label: str, *_: Any) -> Any:
    raise NotImplementedError(
        f"{label} has no second derivative, since its jax_jvp gets residuals, which have no "
        "tangent. Return them as part of the result, and give their tangents too."
    )
