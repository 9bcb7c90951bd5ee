"""Lowers a call to one XLA custom call."""

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir, lower_with_sharding_in_types
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from . import jax_compat
from .array_types import ArrayType, is_complex
from .buffers import Buffer, plain_buffer
from .call import Call, call_p
from .definition import Definition, NativeCode
from .layout import encode_layout
from .partitioning import Partitioning
from .sites import Request, exported_key

TARGET = "jaxbind"
PARTITIONED_TARGET = "jaxbind_partitioned"  # XLA may split its leading dimensions over devices

# Set while a bundle is lowered: its manifest, not a Python process, resolves the keys.
key_maker: ContextVar[Callable[[Definition, Request], str] | None] = ContextVar(
    "key_maker", default=None
)

_exported: weakref.WeakKeyDictionary[Any, dict[str, Definition]] = weakref.WeakKeyDictionary()


def _lower(ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call) -> Sequence[ir.Value]:
    kernel = call.kernel
    kernel.require()
    code = call.form.definition.codes.get(kernel.request.role)
    if isinstance(code, NativeCode):
        code.validate(call.request, call.form.definition.label)
    values = list(operands)
    if kernel.conjugated:
        n_fixed = len(call.form.fixed)
        values[n_fixed:] = map(_conjugate, values[n_fixed:])
    order = range(len(values)) if kernel.order is None else kernel.order
    inputs = [plain_buffer(call, call.operand_types[i], call.operand_axes[i]) for i in order]
    dtypes = kernel.writes or [array.dtype for array in call.result_types]
    outputs = [
        plain_buffer(call, ArrayType(array.shape, dtype), axes, is_result=True)
        for array, dtype, axes in zip(call.result_types, dtypes, call.result_axes)
    ]
    values = [values[i] for i in order]

    if partitioning := Partitioning.plan(ctx, call):
        results = _call_partitioned(ctx, call, partitioning, values, inputs, outputs)
    else:
        results = _call(ctx, call, TARGET, values, inputs, outputs)
    if kernel.conjugated:
        results = [_conjugate(result) for result in results]
    return [
        lower_with_sharding_in_types(ctx, _convert(result, aval.dtype), aval)
        for result, aval in zip(results, ctx.avals_out)
    ]


def _call_partitioned(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    partitioning: Partitioning,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
) -> Sequence[ir.Value]:
    ins = [partitioning.operand(buffer) for buffer in inputs]
    outs = [partitioning.result(buffer) for buffer in outputs]
    results = _call(
        ctx,
        call,
        PARTITIONED_TARGET,
        [each.expand(value) for each, value in zip(ins, values)],
        [each.buffer for each in ins],
        [each.buffer for each in outs],
        extra_attributes=partitioning.attributes(ins, outs),
    )
    return [each.collapse(result) for each, result in zip(outs, results)]


def _call(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    target: str,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    **options: Any,
) -> Sequence[ir.Value]:
    n_loops = len(call.sizes) if call.kernel.batching.loops else 0
    layout = encode_layout(n_loops, [(b.kernel_dtype, b.view) for b in (*inputs, *outputs)])
    rule = jax.ffi.ffi_lowering(
        target,
        operand_layouts=[buffer.memory_order[::-1] for buffer in inputs],
        result_layouts=[buffer.memory_order[::-1] for buffer in outputs],
        **options,
    )
    buffer_ctx = ctx.replace(
        avals_in=[jax.core.ShapedArray(*buffer.type) for buffer in inputs],
        avals_out=[jax.core.ShapedArray(*buffer.type) for buffer in outputs],
    )
    layout_attribute = ir.DenseI64ArrayAttr.get(layout)
    # The name puts the op into profiles.
    with ir.Location.name(
        repr(call).encode(errors="replace").decode(), childLoc=ir.Location.current
    ):
        results: Any = rule(buffer_ctx, *values, kernel=_key(ctx, call), layout=layout_attribute)
    return list(results)


def _key(ctx: mlir.LoweringRuleContext, call: Call) -> str:
    definition = call.form.definition
    if (make_key := key_maker.get()) is not None:
        return make_key(definition, call.request)
    if not jax_compat.is_exporting(ctx):
        jax_compat.keep_until_compiled(ctx, call.site)
        return call.site.key
    key = exported_key(definition, call.request)
    seen = _exported.setdefault(jax_compat.module_token(ctx), {})
    if seen.setdefault(definition.name, definition) is not definition:
        raise ValueError(
            f"This program uses two different ops named {definition.name!r}, and an exported "
            "program finds its ops by name alone. Give each its own name=."
        )
    return key


def _element_type(value: ir.Value) -> ir.Type:
    return ir.RankedTensorType(value.type).element_type


def _conjugate(value: ir.Value) -> ir.Value:
    if not isinstance(_element_type(value), ir.ComplexType):
        return value
    return stablehlo.complex(stablehlo.real(value), stablehlo.negate(stablehlo.imag(value)))


def _convert(value: ir.Value, dtype: np.dtype) -> ir.Value:
    """A real argument takes the real part of a complex cotangent."""
    element = mlir.dtype_to_ir_type(dtype)
    if _element_type(value) == element:
        return value
    if isinstance(_element_type(value), ir.ComplexType) and not is_complex(dtype):
        value = stablehlo.real(value)
    shape = ir.RankedTensorType(value.type).shape
    return stablehlo.convert(ir.RankedTensorType.get(shape, element), value)


def register() -> None:
    mlir.register_lowering(call_p, _lower)
