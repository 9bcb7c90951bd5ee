"""Ways to run a kernel other than our own custom call. Each is a JAX function of its buffers."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.array_types import ArrayType
from .._kernels.layout import LACKING, invoke
from .._kernels.spec import KernelSpec
from .._primitive.call import Call
from .buffers import Buffer, layout_of, viewed_shape

Fallback = Callable[..., Sequence[jax.Array]]


def through_callback(
    call: Call, spec: KernelSpec, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> Fallback:
    """For platforms that the extension has no handler for. Rows still loop in the extension."""
    kernel, layout = call.form.definition.build(spec), layout_of(call, inputs, outputs)
    types = [buffer.type for buffer in outputs]

    def on_host(*operands: jax.Array) -> list[np.ndarray]:
        out = [np.empty(*array) for array in types]
        invoke(kernel, [np.asarray(operand) for operand in operands], out, layout)
        return out

    return lambda *operands: jax.pure_callback(on_host, [t.struct() for t in types], *operands)


def looped_in_jax(
    one_row: Callable[..., Sequence[jax.Array]],
    call: Call,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
) -> Fallback:
    """Loops over the rows in JAX, for code that runs inline, as the extension does for a kernel."""
    sizes = call.sizes[::-1] if call.plan.batching.loops and not call.spec.elementwise else ()
    row_types = tuple(
        ArrayType(viewed_shape(buffer)[len(sizes) :], buffer.kernel_dtype) for buffer in outputs
    )

    def place(buffer: Buffer, row: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(index for index, dim in zip(row, buffer.view) if dim != LACKING)

    def run(*operands: jax.Array) -> Sequence[jax.Array]:
        if not sizes:
            viewed = [x.reshape(viewed_shape(buffer)) for x, buffer in zip(operands, inputs)]
            return one_row(viewed, row_types)

        def add_row(count: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
            strides = itertools.accumulate(sizes[:0:-1], lambda a, b: a * b, initial=1)
            row = [count // stride % size for stride, size in zip(strides, sizes[::-1])][::-1]
            rows = [x[place(buffer, row)] for x, buffer in zip(operands, inputs)]
            updated = []
            for total, value, buffer in zip(results, one_row(rows, row_types), outputs):
                at = total.at[place(buffer, row)]
                is_summed = LACKING in buffer.view
                updated.append(at.add(value.astype(total.dtype)) if is_summed else at.set(value))
            return updated

        zeros = [jnp.zeros(*buffer.type) for buffer in outputs]
        return zeros if 0 in sizes else lax.fori_loop(0, math.prod(sizes), add_row, zeros)

    return run
