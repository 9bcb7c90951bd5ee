"""Zeros for the rows whose seeds are zero, when a derivative gets a whole batch in one call.

A row whose seeds are zero must have a derivative of zero. Where the extension loops over the rows,
csrc/core/zero_seeds.h skips such rows. Here the kernel has run on them too and may have returned
NaN, so its results are masked. That is done while lowering, after differentiation, because the mask
is not linear in the seeds and JAX could not transpose it.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .._kernels.spec import KernelSpec
from .._primitive.axes import Axes, batch_first_order, filled, leading, rearrange
from .._primitive.call import Call
from .buffers import Buffer, with_buffer_types


def masked(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    spec: KernelSpec,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    results: Sequence[ir.Value],
    outputs: Sequence[Buffer],
) -> Sequence[ir.Value]:
    bounds = [*spec.seed_starts, len(inputs)]
    groups = [range(*pair) for pair in itertools.pairwise(bounds) if pair[0] < pair[1]]
    if not groups:
        return results

    def mask(*arrays: jax.Array) -> list[jax.Array]:
        has_seeds = jnp.ones(call.sizes[::-1], bool)
        for group in groups:
            rows = [_any_in_row(arrays[i] != 0, inputs[i].axes) for i in group]
            has_seeds &= functools.reduce(jnp.logical_or, rows)
        pairs = zip(arrays[len(inputs) :], outputs)
        return [_where(has_seeds, result, buffer.axes, call) for result, buffer in pairs]

    context = with_buffer_types(ctx, [*inputs, *outputs], outputs)
    # These types name no sharding, which a mesh with explicit axes would take for replicated.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return list(mlir.lower_fun(mask)(context, *values, *results))


def _any_in_row(flags: jax.Array, axes: Axes) -> jax.Array:
    """Whether each row has a true flag.

    The result has one axis for each level, the outermost first, of size 1 where the array lacks it.
    """
    core = batch_first_order(axes, flags.ndim)
    n_present = sum(axis is not None for axis in axes)
    rows = jnp.any(flags.transpose(core), axis=tuple(range(n_present, flags.ndim)))
    return jnp.expand_dims(rows, [dim for dim, axis in enumerate(axes[::-1]) if axis is None])


def _where(has_seeds: jax.Array, result: jax.Array, axes: Axes, call: Call) -> jax.Array:
    if None in axes:  # the kernel has summed the rows itself
        return result
    front = leading(filled(axes))
    rows = rearrange(result, axes, front, call.sizes)
    has_seeds = jnp.expand_dims(has_seeds, range(has_seeds.ndim, rows.ndim))
    return rearrange(jnp.where(has_seeds, rows, jnp.zeros((), rows.dtype)), front, axes, call.sizes)
