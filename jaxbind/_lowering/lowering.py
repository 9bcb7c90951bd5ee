"""Lowers a call for a platform: picks the code and the way to run it, and adapts its arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir, lower_with_sharding_in_types
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from .._base import jax_compat
from .._base.array_types import ArrayType, is_complex
from .._base.errors import Refusal
from .._kernels.code import PlansMemory, RunsInline
from .._kernels.definition import Definition
from .._kernels.spec import KernelSpec
from .._primitive.axes import filled, rearrange
from .._primitive.call import Call, call_p, make_call
from . import custom_call, fallbacks, zero_rows
from .buffers import Buffer, plain_buffer, ranks, row_types, with_buffer_types

CALLBACK_PLATFORMS = ("tpu", "rocm")


def lower(
    ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call, platform: str
) -> Sequence[Any]:
    plan, definition = call.plan, call.form.definition
    plan.require()
    on_device = platform == "cuda" and "cuda" in definition.codes(plan.spec.role, plan.spec.source)
    if on_device and plan.batching.loops and any(None in axes for axes in call.result_axes):
        return mlir.lower_fun(functools.partial(_sum_in_xla, call))(ctx, *operands)

    values = list(operands)
    if plan.conjugated:
        n_primals = len(call.form.primals)
        values[n_primals:] = map(_conjugate, values[n_primals:])
    order = range(len(values)) if plan.order is None else plan.order
    inputs = [plain_buffer(call, call.operand_types[i], call.operand_axes[i]) for i in order]
    dtypes = plan.writes or [array.dtype for array in call.result_types]
    outputs = [
        plain_buffer(call, ArrayType(array.shape, dtype), axes, is_result=True)
        for array, dtype, axes in zip(call.result_types, dtypes, call.result_axes)
    ]
    blocks_caller = platform == "cpu" and _block_caller(ctx, definition)
    spec = call.spec.replace(on_device=on_device, blocks_caller=blocks_caller)
    try:
        results = _run(ctx, call, spec, platform, [values[i] for i in order], inputs, outputs)
    except Refusal as refusal:
        raise NotImplementedError(f"{definition.label} {refusal}") from None
    if call.sizes and not (plan.batching.loops or plan.batching.tells_levels or on_device):
        results = zero_rows.masked(
            ctx, call, spec, [values[i] for i in order], inputs, results, outputs
        )
    if plan.conjugated:
        results = [_conjugate(result) for result in results]
    return [
        lower_with_sharding_in_types(ctx, _convert(result, aval.dtype), aval)
        for result, aval in zip(results, ctx.avals_out)
    ]


def _block_caller(ctx: mlir.LoweringRuleContext, definition: Definition) -> bool:
    """Makes the program run on the calling thread if the op may call JAX, and says whether it did.

    XLA queues at most 32 programs for a device. If the queue is full, a program that the user's
    function starts waits behind all of them, while they wait for the function: a deadlock.
    """
    is_offloaded = "cuda" in ctx.module_context.platforms  # by compute_on("device_host")
    if is_offloaded or jax_compat.is_exporting(ctx) or not definition.may_call_jax():
        return False
    if definition.calls_jax is None and jax_compat.has_persistent_cache():
        return False
    jax_compat.dispatch_synchronously(ctx)
    return True


def _run(
    ctx: mlir.LoweringRuleContext,
    call: Call,
    spec: KernelSpec,
    platform: str,
    values: Sequence[ir.Value],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
) -> Sequence[ir.Value]:
    code = call.form.definition.code_for(spec)
    code.prepare(spec, ranks(call, inputs), ranks(call, outputs), call.form.definition.label)
    memory = None
    if isinstance(code, PlansMemory):
        memory = code.memory_plan(spec, row_types(call, inputs), row_types(call, outputs))
    if isinstance(code, RunsInline) and (one_row := code.inline(spec)):
        fallback = fallbacks.looped_in_jax(one_row, call, inputs, outputs)
    elif platform in CALLBACK_PLATFORMS:
        fallback = fallbacks.through_callback(call, spec, inputs, outputs)
    else:
        return custom_call.emit(ctx, call, spec, values, inputs, outputs, memory)
    return mlir.lower_fun(fallback)(with_buffer_types(ctx, inputs, outputs), *values)


def _sum_in_xla(call: Call, *operands: jax.Array) -> list[jax.Array]:
    """Computes every row and lets XLA sum them, since the extension cannot add on a GPU."""
    full = [filled(axes) for axes in call.result_axes]
    rows = make_call(call.form, call.open_slot, call.sizes, call.operand_axes, full, call.needed)
    return [rearrange(*each, call.sizes) for each in zip(rows(*operands), full, call.result_axes)]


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
    # The default is the custom call, since `jax.export` for the platform "generic" takes it too.
    mlir.register_lowering(call_p, functools.partial(lower, platform="cpu"))
    for platform in ("cuda", *CALLBACK_PLATFORMS):
        mlir.register_lowering(call_p, functools.partial(lower, platform=platform), platform)
