"""The buffers of a custom call, and how the extension divides each into rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from .._base.array_types import ArrayType, Types, is_inexact
from .._kernels.layout import LACKING, View, encode_layout
from .._primitive.axes import Axes
from .._primitive.call import Call


@dataclasses.dataclass(frozen=True)
class Buffer:
    type: ArrayType
    axes: Axes
    view: View
    kernel_dtype: np.dtype
    memory_order: Sequence[int]  # its dimensions, from the slowest to the fastest


def plain_buffer(call: Call, array: ArrayType, axes: Axes, *, is_result: bool = False) -> Buffer:
    strategy, ndim = call.plan.batching, len(array.shape)
    dtype = array.dtype
    # The extension adds up rows of narrow floats in float32, and XLA rounds the sum.
    if is_result and strategy.loops and None in axes and is_inexact(dtype) and dtype.itemsize < 4:
        dtype = np.dtype(np.float32)
    view = strategy.view(axes, ndim)
    return Buffer(ArrayType(array.shape, dtype), axes, view, array.dtype, range(ndim))


def layout_of(call: Call, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[int]:
    views = [(each.kernel_dtype, each.view) for each in (*inputs, *outputs)]
    return encode_layout(_n_loops(call), views)


def ranks(call: Call, buffers: Sequence[Buffer]) -> list[tuple[np.dtype, int]]:
    return [(each.kernel_dtype, len(each.view) - _n_loops(call)) for each in buffers]


def row_types(call: Call, buffers: Sequence[Buffer]) -> Types:
    return tuple(
        ArrayType(viewed_shape(each)[_n_loops(call) :], each.kernel_dtype) for each in buffers
    )


def viewed_shape(buffer: Buffer) -> tuple[Any, ...]:
    return tuple(1 if dim == LACKING else buffer.type.shape[dim] for dim in buffer.view)


def column_major(call: Call, buffer: Buffer) -> Buffer:
    view = [*buffer.view[: _n_loops(call)], *buffer.view[_n_loops(call) :][::-1]]
    order = [dim for dim in view if dim != LACKING]
    return dataclasses.replace(buffer, view=view, memory_order=order)


def _n_loops(call: Call) -> int:
    return len(call.sizes) if call.plan.batching.loops else 0


def with_buffer_types(
    ctx: mlir.LoweringRuleContext, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> mlir.LoweringRuleContext:
    return ctx.replace(
        avals_in=[jax.core.ShapedArray(*buffer.type) for buffer in inputs],
        avals_out=[jax.core.ShapedArray(*buffer.type) for buffer in outputs],
    )
