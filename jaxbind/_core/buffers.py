"""The buffers of a custom call, and what the extension makes of each."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .array_types import ArrayType, is_inexact
from .axes import Axes
from .call import Call
from .layout import View


@dataclasses.dataclass(frozen=True)
class Buffer:
    type: ArrayType
    axes: Axes
    view: View
    kernel_dtype: np.dtype
    memory_order: Sequence[int]  # its dimensions, from the slowest to the fastest


def plain_buffer(call: Call, array: ArrayType, axes: Axes, *, is_result: bool = False) -> Buffer:
    strategy, ndim = call.kernel.batching, len(array.shape)
    dtype = array.dtype
    # The extension adds up rows of narrow floats in float32, and XLA rounds the sum.
    if is_result and strategy.loops and None in axes and is_inexact(dtype) and dtype.itemsize < 4:
        dtype = np.dtype(np.float32)
    view = strategy.view(axes, ndim)
    return Buffer(ArrayType(array.shape, dtype), axes, view, array.dtype, range(ndim))
