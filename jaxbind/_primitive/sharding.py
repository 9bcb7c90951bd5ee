"""Sharding in JAX's types: the varying axes of `shard_map`, and Explicit meshes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from .._base import jax_compat
from .._base.jax_compat import Aval
from .axes import Axes, positions

Batched = Any  # a `Call` or a `CallPlan`, both of which import this module


def align(call: Batched, operands: Sequence[Any], avals: Sequence[Aval]) -> Sequence[Any]:
    """Gives the operands one sharding for each level, and one set of varying axes.

    JAX transposes these casts into sums over devices. Without them the gradient of a replicated
    operand would silently be that of one device alone.
    """
    mesh, specs, varying = mesh_of(avals), level_specs(call, avals), _varying(avals)
    return [
        _cast(operand, _sharding(mesh, specs, axes, aval.ndim), varying)
        for operand, aval, axes in zip(operands, avals, call.operand_axes)
    ]


def like(value: Any, aval: Aval) -> Any:
    """Gives a tangent or cotangent the sharding of its primal, whose type is `aval`."""
    if aval.sharding.mesh.empty:
        return value
    return _cast(value, aval.sharding, jax_compat.varying_axes(aval))


def level_shardings(call: Batched, operands: Sequence[Any]) -> list[NamedSharding | None]:
    """For each level that an Explicit mesh splits, the sharding of an array of that axis alone."""
    avals = [jax.typeof(operand) for operand in operands]
    if (mesh := mesh_of(avals)) is None or not _can_reshard():
        return []
    return [spec and NamedSharding(mesh, PartitionSpec(spec)) for spec in level_specs(call, avals)]


def result_avals(call: Batched, avals: Sequence[Aval]) -> Sequence[Aval]:
    mesh = mesh_of(avals) or jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return call.result_avals_without_mesh
    specs, varying = level_specs(call, avals), _varying(avals)
    return [
        jax_compat.shaped_array(shape, dtype, _sharding(mesh, specs, axes, len(shape)), varying)
        for (shape, dtype), axes in zip(call.result_types, call.result_axes)
    ]


def level_specs(call: Batched, avals: Sequence[Aval]) -> list[Any]:
    """The Explicit mesh axes, or None, that each level is split over."""
    label = call.form.definition.label
    specs: list[Any] = [None] * len(call.sizes)
    for i, (aval, axes) in enumerate(zip(avals, call.operand_axes)):
        if jax_compat.is_unreduced(aval):
            raise NotImplementedError(
                f"{label}: operand {i} is unreduced or reduced over a mesh axis. Make it "
                "replicated first, with jax.reshard, lax.psum or lax.pcast."
            )
        levels = positions(axes)
        for dim, spec in enumerate(aval.sharding.spec):
            if spec is None:
                continue
            if dim not in levels:
                raise ValueError(
                    f"{label}: operand {i}, {aval}, is sharded along axis {dim}, but the kernel "
                    "needs that axis whole. Gather it with jax.reshard(x, jax.P()), or call the op "
                    "under jax.vmap or jax.shard_map over that axis."
                )
            level = levels.index(dim)
            if specs[level] not in (None, spec):
                raise ValueError(
                    f"{label}: one axis is sharded over {specs[level]!r} in one operand and over "
                    f"{spec!r} in another. Make them agree with jax.reshard."
                )
            specs[level] = spec
    return specs


def mesh_of(avals: Sequence[Aval]) -> Any:
    for aval in avals:
        if not aval.sharding.mesh.empty:
            return aval.sharding.mesh
    return None


def _can_reshard() -> bool:
    """False in eager code outside `jax.set_mesh`, where JAX does not know a mesh's devices.

    The operands are then left as they are, and XLA slices them.
    """
    return not (jax_compat.is_eager() and jax.sharding.get_abstract_mesh().empty)


def _varying(avals: Sequence[Aval]) -> frozenset[Any]:
    return frozenset().union(*map(jax_compat.varying_axes, avals))


def _sharding(mesh: Any, specs: Sequence[Any], axes: Axes, ndim: int) -> NamedSharding:
    by_dim = dict(zip(positions(axes), specs))
    return NamedSharding(mesh, PartitionSpec(*(by_dim.get(dim) for dim in range(ndim))))


def _cast(value: Any, sharding: NamedSharding, varying: frozenset[Any]) -> Any:
    aval = jax.typeof(value)
    if _split_dims(aval.sharding) != _split_dims(sharding) and _can_reshard():
        value = jax.reshard(value, sharding)
    lacking = varying - jax_compat.varying_axes(aval)
    if lacking:
        names = tuple(name for name in sharding.mesh.axis_names if name in lacking)
        value = _vary(value, names)
    return value


# This is jitted, as `jnp.add` is. Outside jit, `lax.pcast` refuses a tangent that varies over a
# mesh axis where its primal does not.
@functools.partial(jax.jit, static_argnums=1, inline=True)
def _vary(value: jax.Array, names: tuple[Any, ...]) -> jax.Array:
    return lax.pcast(value, names, to="varying")


def _split_dims(sharding: NamedSharding) -> dict[int, Any]:
    return {dim: spec for dim, spec in enumerate(sharding.spec) if spec is not None}
