"""Emits the one XLA custom call that runs a kernel through the extension."""

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .._base import jax_compat
from .._kernels.code import MemoryPlan
from .._kernels.definition import Definition
from .._kernels.registry import exported_key, register
from .._kernels.spec import KernelSpec
from .._primitive.call import Call
from .buffers import Buffer, column_major, layout_of, with_buffer_types
from .partitioning import Partitioning

TARGET = "jaxbind"
PARTITIONED_TARGET = "jaxbind_partitioned"  # XLA may split its leading dimensions over devices

# Set while a bundle is lowered. It makes keys that point into the bundle's manifest, since no
# Python process will be there to look them up.
key_maker: ContextVar[Callable[[Definition, KernelSpec], str] | None] = ContextVar(
    "key_maker", default=None
)

_exported: weakref.WeakKeyDictionary[Any, dict[str, Definition]] = weakref.WeakKeyDictionary()


def emit(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    spec: KernelSpec,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    memory: MemoryPlan | None,
) -> Sequence[ir.Value]:
    if memory and memory.column_major:
        spec = spec.replace(column_major=True)
        inputs, outputs = ([column_major(call, b) for b in group] for group in (inputs, outputs))
    key = _key(ctx, call, spec)
    partitioning = Partitioning.plan(ctx, call, spec.on_device)
    if partitioning is None:
        # A bundle's runtime writes markers into the output buffers before a call. That would
        # overwrite an operand that shares its buffer with an output, so bundles never share them.
        pairs = memory.in_place.items() if memory and key_maker.get() is None else ()
        aliases = {i: k for i, k in pairs if inputs[i] == outputs[k]}
        return _custom_call(
            ctx, call, key, TARGET, values, inputs, outputs, operand_output_aliases=aliases
        )
    ins = [partitioning.operand(buffer) for buffer in inputs]
    outs = [partitioning.result(buffer) for buffer in outputs]
    results = _custom_call(
        ctx,
        call,
        key,
        PARTITIONED_TARGET,
        [each.expand(value) for each, value in zip(ins, values)],
        [each.buffer for each in ins],
        [each.buffer for each in outs],
        extra_attributes=partitioning.attributes(ins, outs),
    )
    return [each.collapse(result) for each, result in zip(outs, results)]


def _custom_call(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    key: str,
    target: str,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    **options: Any,
) -> Sequence[ir.Value]:
    rule = jax.ffi.ffi_lowering(
        target,
        operand_layouts=[buffer.memory_order[::-1] for buffer in inputs],
        result_layouts=[buffer.memory_order[::-1] for buffer in outputs],
        **options,
    )
    layout = ir.DenseI64ArrayAttr.get(layout_of(call, inputs, outputs))
    results: Any = rule(with_buffer_types(ctx, inputs, outputs), *values, kernel=key, layout=layout)
    return list(results)


def _key(ctx: mlir.LoweringRuleContext, call: Call, spec: KernelSpec) -> str:
    definition = call.form.definition
    if (make_key := key_maker.get()) is not None:
        return make_key(definition, spec)
    if not jax_compat.is_exporting(ctx):
        registered = register(definition, spec)
        jax_compat.keep_until_compiled(ctx, registered)
        return registered.key
    key = exported_key(definition, spec)
    seen = _exported.setdefault(jax_compat.module_token(ctx), {})
    if seen.setdefault(definition.name, definition) is not definition:
        raise ValueError(
            f"This program uses two different ops named {definition.name!r}, and an exported "
            "program finds its ops by name alone. Give each its own name=."
        )
    return key
