"""Where an array's batch axes lie.

A call has one level for each `vmap` around it, the innermost first. An array has one entry for each
level: None if it is not batched there, or else the position of that level's axis once the axes of
the outer levels are taken away. That is how nested `vmap`s count.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from .._base.array_types import ArrayType

Axes = tuple[int | None, ...]
Sizes = tuple[Any, ...]


def positions(axes: Axes) -> Axes:
    """Returns the position of each level's axis in the array with all its batch axes."""
    found: list[int | None] = []
    for axis in axes:
        if axis is not None:
            found = [p + 1 if p is not None and p >= axis else p for p in found]
        found.append(axis)
    return tuple(found)


def reordered(axes: Axes, levels: Sequence[int]) -> Axes:
    """The same array, described with its levels in this order."""
    found = [positions(axes)[level] for level in levels]
    return tuple(
        None if p is None else p - sum(outer is not None and outer < p for outer in found[i + 1 :])
        for i, p in enumerate(found)
    )


def batched_type(core: ArrayType, axes: Axes, sizes: Sizes) -> ArrayType:
    shape = list(core.shape)
    for axis, size in zip(axes, sizes):
        if axis is not None:
            shape.insert(axis, size)
    return ArrayType(tuple(shape), core.dtype)


def leading(axes: Axes) -> Axes:
    """The axes after moving the array's batch axes to the front, the outermost level first."""
    return tuple(None if axis is None else 0 for axis in axes)


def filled(axes: Axes) -> Axes:
    """The axes after adding a leading axis for each level that the array lacks."""
    return tuple(axis or 0 for axis in axes)


def batch_first_order(axes: Axes, ndim: int) -> list[int]:
    """The permutation that gives `leading(axes)`."""
    batch = [p for p in reversed(positions(axes)) if p is not None]
    return batch + [dim for dim in range(ndim) if dim not in batch]


def rearrange(
    x: jax.Array,
    have: Axes,
    want: Axes,
    sizes: Sizes,
    shardings: Sequence[NamedSharding | None] = (),
) -> jax.Array:
    """Moves the batch axes of `x` from `have` to `want`.

    It repeats `x` along the levels that it gains, and sums over those that it loses. A new axis is
    created with its level's sharding, since the transpose of a later reshard would gather the
    array.
    """
    if have == want:
        return x
    x = _permute(x, batch_first_order(have, jnp.ndim(x)))
    dim = 0
    for had, wanted, size, sharding in reversed(list(zip_longest(have, want, sizes, shardings))):
        if had is None and wanted is not None:
            x = _repeat(x, dim, size, sharding)
        elif had is not None and wanted is None:
            x = jnp.sum(x, axis=dim, dtype=x.dtype)
        dim += wanted is not None
    order = batch_first_order(want, x.ndim)
    return _permute(x, [order.index(dim) for dim in range(x.ndim)])


def only_first_rows(x: jax.Array, levels: Axes, axes: Axes) -> jax.Array:
    """Zeroes all rows but the first, at each level that is None in `levels`."""
    for level, position in zip(levels, positions(axes)):
        if level is None and position is not None:
            shape = [size if dim == position else 1 for dim, size in enumerate(x.shape)]
            is_first = lax.broadcasted_iota(jnp.int32, shape, position) == 0
            x = jnp.where(is_first, x, jnp.zeros((), x.dtype))
    return x


def _repeat(x: jax.Array, dim: int, size: Any, sharding: NamedSharding | None) -> jax.Array:
    if sharding is not None:
        spec = tuple(jax.typeof(x).sharding.spec)
        sharding = sharding.update(spec=PartitionSpec(*spec[:dim], *sharding.spec, *spec[dim:]))
    shape = (*x.shape[:dim], size, *x.shape[dim:])
    kept = [d for d in range(len(shape)) if d != dim]
    return lax.broadcast_in_dim(x, shape, kept, out_sharding=sharding)


def _permute(x: jax.Array, order: list[int]) -> jax.Array:
    return jnp.asarray(x) if order == sorted(order) else lax.transpose(x, order)
