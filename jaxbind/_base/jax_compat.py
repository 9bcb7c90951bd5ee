"""Everything that differs between JAX versions, or that JAX exposes but does not document."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive, find_top_trace
from jax.interpreters import mlir, partial_eval

# Tree definitions and abstract values have no usable static types in every supported version.
TreeDef = Any
Aval = Any


with jax.core.eval_context():
    _EAGER_TRACE = find_top_trace(())

# What `is_eager` compares, for the extension to compare in the same way.
EAGER_TEST = (find_top_trace, _EAGER_TRACE)


def is_eager() -> bool:
    """Whether no transformation is under way on this thread."""
    return find_top_trace(()) is _EAGER_TRACE


def x64_enabled() -> bool:
    return jax.enable_x64.value


def allows_explicit_x64() -> bool:
    """Whether an array that asks for 64 bits gets them, even with x64 off."""
    return getattr(jax.config, "jax_explicit_x64_dtypes").name == "ALLOW"  # noqa: B009


def x64_mode() -> tuple[bool, bool]:
    """All the settings that an op's result types depend on."""
    return x64_enabled(), allows_explicit_x64()


def set_dead_code_rule(primitive: Primitive, rule: Callable[[list[bool], Any], Any]) -> None:
    """`rule(which outputs are used, equation)`. Newer JAX passes more between the two."""
    partial_eval.dce_rules[primitive] = lambda is_used, *rest: rule(is_used, rest[-1])


def is_exporting(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def keep_until_compiled(ctx: mlir.LoweringRuleContext, value: object) -> None:
    """Keeps `value` alive, since a `Lowered` does not hold a primitive's parameters.

    Do not call it under `jax.export`, which refuses a program that keeps Python objects.
    """
    ctx.module_context.add_keepalive(value)


def has_persistent_cache() -> bool:
    values = jax.config.values
    return bool(values["jax_enable_compilation_cache"] and values["jax_compilation_cache_dir"])


def dispatch_synchronously(ctx: mlir.LoweringRuleContext) -> None:
    """Makes the caller of this program wait until it has run.

    JAX does so on the CPU for a program with a host callback, even one that it never calls.
    It keeps such a program out of its persistent cache, and `jax.export` refuses it.
    """
    if not ctx.module_context.host_callbacks:
        ctx.module_context.add_host_callback(tuple)  # any callable that can be pickled


def module_token(ctx: mlir.LoweringRuleContext) -> object:
    """A weakly referable object that lives as long as the module being lowered."""
    return ctx.module_context.shape_poly_state  # the MLIR context is shared between modules


def partitioned_devices(ctx: mlir.LoweringRuleContext) -> int:
    """How many devices XLA's partitioner may split a call over. `shard_map` has taken the rest."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape.items()
        return math.prod(size for name, size in sizes if name not in context.manual_axes)
    return getattr(context, "num_devices", 1)


def varying_axes(aval: Aval) -> frozenset[Any]:
    return aval.manual_axis_type.varying


def is_unreduced(aval: Aval) -> bool:
    """Whether the type defers a sum over devices, for the value or for its cotangent."""
    holders = (aval.manual_axis_type, aval.sharding.spec)
    return any(holder.unreduced or holder.reduced for holder in holders)


def shaped_array(
    shape: tuple[Any, ...], dtype: Any, sharding: jax.NamedSharding, varying: frozenset[Any]
) -> Aval:
    manual = jax.sharding.ManualAxisType(varying=varying)
    return jax.core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=manual)


def tree_from_node(node: tuple[type, Any] | None, children: list[TreeDef]) -> TreeDef:
    tree_def: Any = jax.tree_util.PyTreeDef
    return tree_def.from_node_data_and_children(jax.tree_util.default_registry, node, children)
