"""The derivative of an op with `jax_jvp`, which JAX traces, and so can differentiate again."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from .._base.array_types import ArrayType, is_complex
from .._base.kwargs import Kwargs
from .._base.trees import leaf_names
from .._primitive.attached_jvp import with_jvp
from .._primitive.autodiff import dense
from .._primitive.call import Call
from .._primitive.form import Arrays, Rule, Tangents
from .failed_rows import tangent_unless_failed
from .forms import Signature


@dataclasses.dataclass(frozen=True)
class JaxRule(Rule):
    jax_jvp: Callable[..., Any]
    op: Signature
    kwargs: Kwargs

    def __call__(
        self, call: Call, operands: Arrays, results: Arrays, tangents: Tangents
    ) -> Tangents:
        rule: Callable[..., Tangents] = self._one_row
        if self.op.definition.on_failure:
            rule = functools.partial(tangent_unless_failed, rule)
        for level in range(len(call.sizes)):
            operand_dims = [axes[level] for axes in call.operand_axes]
            result_dims = [axes[level] for axes in call.result_axes]
            rule = jax.vmap(rule, (operand_dims, result_dims, operand_dims))
        return rule(list(operands), list(results), list(tangents))

    def _one_row(
        self, operands: list[jax.Array], results: list[jax.Array], tangents: Tangents
    ) -> Tangents:
        spec, label = self.op.spec, self.op.definition.label
        n_result = spec.result_tree.num_leaves
        guarded = [
            with_jvp([result], operands, functools.partial(_refuse, label))[0]
            if i >= n_result and self.op.results[i].inexact
            else result
            for i, result in enumerate(results)
        ]
        returned = self.jax_jvp(
            spec.argument_tree.unflatten(operands),
            spec.output_tree.unflatten(guarded),
            spec.free_arguments(
                [dense(tangents[i], self.op.arguments[i]) for i in spec.diff_arguments]
            ),
            **self.kwargs.fresh(),
        )
        try:
            leaves = spec.result_tree.flatten_up_to(returned)
        except ValueError as error:
            raise TypeError(
                f"{label}: jax_jvp must return a tangent with the result's structure, "
                f"{spec.result_tree}. {error}"
            ) from None
        names = leaf_names(spec.result_tree, f"{label}: jax_jvp's tangent")
        return [
            conforming(leaves[i], array, names[i]) if i in spec.diff_results else None
            for i, array in enumerate(self.op.results)
        ]


def conforming(tangent: Any, expected: ArrayType, subject: str) -> jax.Array:
    """Checks the shape of a traced rule's tangent, and casts it to the result's dtype."""
    if tangent is None or isinstance(tangent, tuple | list | dict):
        raise TypeError(f"{subject}: expected {expected}, got {type(tangent).__name__}.")
    array = jnp.asarray(tangent)
    if array.shape != expected.shape or is_complex(array.dtype) > is_complex(expected.dtype):
        raise TypeError(f"{subject}: expected {expected}, got {ArrayType.of(array)}.")
    return array.astype(expected.dtype)


def _refuse(label: str, *_: Any) -> NoReturn:
    """Residuals have no tangent, so a higher derivative would silently take them for constants."""
    raise NotImplementedError(
        f"{label} has no second derivative, since its jax_jvp gets residuals, which have no "
        "tangent. Return them as part of the result, and give their tangents too."
    )
