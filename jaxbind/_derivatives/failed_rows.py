"""Derivatives that JAX computes around an op with `on_error="nan"`.

A failed row's derivative is NaN unless its seed is zero, as it is where a loss masks the row. The
extension enforces that for kernels. In a rule that JAX traces, zero times NaN would be NaN. So the
rule's inputs and outputs both pass through `jnp.where`, whose transpose drops the values that it
did not select, even if they are NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._base.array_types import is_inexact


def tangent_unless_failed(
    rule: Callable[[Any, Any, Any], Any],
    args: Any,
    results: Any,
    tangents: Any,
    failed: jax.Array | None = None,
) -> Any:
    """`rule(args, results, tangents)`. In the tangents and in what it returns, None is zero.

    By default the row has `failed` if its results are all NaN.
    """
    failed = has_failed(results) if failed is None else failed
    seeds = jax.tree.map(lambda t: jnp.where(failed, jnp.zeros_like(t), t), tangents)
    computed = rule(_constant_if(failed, args), _constant_if(failed, results), seeds)
    nan_tangent = _nan_tangent(computed, _only_if(failed, args), _only_if(failed, tangents), failed)
    return _select(failed, nan_tangent, computed)


def _floats(tree: Any) -> list[jax.Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if _is_float(leaf)]


def _is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and is_inexact(leaf.dtype)


def has_failed(result: Any) -> jax.Array:
    return jnp.all(jnp.array([jnp.isnan(leaf).all() for leaf in _floats(result)]))


def _select(failed: jax.Array, bad: Any, good: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(failed, x, y), bad, good)


def _constant_if(failed: jax.Array, tree: Any) -> Any:
    def gated(leaf: Any) -> Any:
        varies = isinstance(leaf, jax.core.Tracer) and _is_float(leaf)
        return jnp.where(failed, lax.stop_gradient(leaf), leaf) if varies else leaf

    return jax.tree.map(gated, tree)


def _only_if(failed: jax.Array, tree: Any) -> list[jax.Array]:
    return [jnp.where(failed, leaf, 0) for leaf in _floats(tree)]


def _nan_tangent(
    like: Any, args: list[jax.Array], tangents: list[jax.Array], failed: jax.Array
) -> Any:
    point = _total(args)

    def nan_unless_zero(seed: jax.Array) -> jax.Array:
        # JAX treats a linear solve as linear whatever its solver computes, so it can transpose
        # this. The operator depends on `point` where the result is NaN, so that higher derivatives
        # are NaN there too, and only there.
        return lax.custom_linear_solve(
            lambda v: v * jnp.where(v != 0, point, 0).astype(v.dtype),
            seed,
            lambda _, b: jnp.where(failed & (b != 0), jnp.nan, jnp.zeros_like(b)),
            symmetric=True,
        )

    # Nonzero seeds could cancel in the sum. So they become NaN before it for forward mode, and
    # after it for reverse mode, which runs these steps backwards.
    total = _total([nan_unless_zero(tangent) for tangent in tangents])
    return jax.tree.map(
        lambda x: nan_unless_zero(jnp.broadcast_to(total.astype(x.dtype), x.shape)), like
    )


def _total(arrays: list[jax.Array]) -> jax.Array:
    parts = [jnp.sum(array).real for array in arrays]
    return sum(parts[1:], parts[0]) if parts else jnp.zeros(())
