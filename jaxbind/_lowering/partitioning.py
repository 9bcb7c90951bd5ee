"""Lets XLA split a batched call over the devices of a mesh, so that each computes its own rows.

XLA's batch partitioner slices the leading dimensions of every operand and result. So each array
gets all levels in front. For a level that it lacks it gets a placeholder dimension, long enough
that every device has a piece. An operand is repeated along it, and the kernel reads the first
entry. A result gets a partial sum in the first entry and zeros in the others. Memory layouts keep
the array itself, in its own order, at the start of its buffer.

Where the device count does not divide a level's size, XLA may pad the level with meaningless rows.
XLA leaves those out of its own sums, but a kernel cannot tell them from real ones. So in that case
the kernel writes a result for every row, and XLA sums them.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from .._base import jax_compat
from .._base.array_types import ArrayType
from .._kernels.layout import LACKING
from .._primitive import sharding
from .._primitive.axes import batch_first_order, positions
from .._primitive.call import Call
from .buffers import Buffer


@dataclasses.dataclass(frozen=True)
class Expanded:
    """An array with all levels in front."""

    buffer: Buffer
    dims: list[int]  # where each of the original array's dimensions went
    result_dtype: np.dtype
    # jaxlib 0.10's partitioner skips an array that has only batch dimensions, so such an array gets
    # one more dimension, of size 1.
    has_unit_core: bool

    def expand(self, value: ir.Value) -> ir.Value:
        if self.dims == list(range(len(self.buffer.type.shape))):
            return value
        dims = ir.DenseI64ArrayAttr.get(self.dims)
        return stablehlo.broadcast_in_dim(_tensor(*self.buffer.type), value, dims)

    def collapse(self, value: ir.Value) -> ir.Value:
        shape = self.buffer.type.shape
        if self.has_unit_core:
            shape = shape[:-1]
            value = stablehlo.reshape(_tensor(shape, self.buffer.type.dtype), value)
        if added := [dim for dim in range(len(shape)) if dim not in self.dims]:
            value = stablehlo.convert(_tensor(shape, self.result_dtype), value)
            kept = [shape[dim] for dim in sorted(self.dims)]
            value = _sum(value, added, ArrayType(tuple(kept), self.result_dtype))
        order = [sorted(self.dims).index(dim) for dim in self.dims]
        if order != sorted(order):
            value = stablehlo.transpose(value, ir.DenseI64ArrayAttr.get(order))
        return value


@dataclasses.dataclass(frozen=True)
class Partitioning:
    sizes: tuple[int, ...]  # of the levels, the outermost first
    devices: int

    @classmethod
    def plan(
        cls, ctx: mlir.LoweringRuleContext, call: Call, on_device: bool
    ) -> "Partitioning | None":
        """None if the call is to run whole, on gathered operands."""
        devices = jax_compat.partitioned_devices(ctx)
        if devices == 1 or not call.sizes:
            return None
        arrays = call.operand_types + call.result_types
        if not all(isinstance(size, int) and size > 0 for a in arrays for size in a.shape):
            return None
        if all(math.gcd(size, devices) == 1 for size in call.sizes):
            return None
        mesh = ctx.avals_out[0].sharding.mesh  # type: ignore[attr-defined]
        is_explicit = not mesh.empty and not mesh.auto_axes
        if is_explicit and not any(sharding.level_specs(call, ctx.avals_in)):
            return None
        if not call.plan.batching.loops:
            for axes in call.result_axes:
                lacked = [size for size, axis in zip(call.sizes, axes) if axis is None]
                is_uneven = any(size % devices for size in lacked)
                if lacked and (call.repeats or is_uneven or on_device):
                    return None
        return cls(call.sizes[::-1], devices)

    def operand(self, buffer: Buffer) -> Expanded:
        return self._expanded(buffer, real_rows=[False] * len(self.sizes))

    def result(self, buffer: Buffer) -> Expanded:
        return self._expanded(buffer, real_rows=[size % self.devices > 0 for size in self.sizes])

    def _expanded(self, buffer: Buffer, real_rows: Sequence[bool]) -> Expanded:
        old_shape, n_levels = buffer.type.shape, len(self.sizes)
        levels = positions(buffer.axes)[::-1]
        core = [dim for dim in batch_first_order(buffer.axes, len(old_shape)) if dim not in levels]
        sources = [*levels, *core]
        dims = [sources.index(dim) for dim in range(len(old_shape))]
        placeholders = [i for i in range(n_levels) if levels[i] is None and not real_rows[i]]
        shape = [min(n, self.devices) if i in placeholders else n for i, n in enumerate(self.sizes)]
        shape += [old_shape[dim] for dim in core] or [1]

        # A view starts with the levels, so a LACKING entry at index i stands for level i.
        view = [
            dims[dim] if dim != LACKING else LACKING if i in placeholders else i
            for i, dim in enumerate(buffer.view)
        ]
        order = (
            placeholders + [dim for dim in view if dim != LACKING] + ([] if core else [n_levels])
        )
        dtype = buffer.type.dtype if LACKING in view else buffer.kernel_dtype
        array = ArrayType(tuple(shape), dtype)
        expanded = Buffer(array, (0,) * n_levels, view, buffer.kernel_dtype, order)
        return Expanded(expanded, dims, buffer.type.dtype, not core)

    def attributes(
        self, operands: Sequence[Expanded], results: Sequence[Expanded]
    ) -> dict[str, ir.Attribute]:
        n_levels = ir.StringAttr.get(str(len(self.sizes)))
        rule = self._sharding_rule(
            [[each.buffer.type.shape for each in group] for group in (operands, results)]
        )
        return {
            "mhlo.frontend_attributes": ir.DictAttr.get({"num_batch_dims": n_levels}),
            "sdy.sharding_rule": ir.Attribute.parse(rule),
        }

    def _sharding_rule(self, groups: Sequence[Sequence[tuple[int, ...]]]) -> str:
        """Tells Shardy which dimensions are split alike, and that core dimensions stay whole."""
        names = itertools.chain("ijklmnopqrstuvwxyz", (f"z_{i}" for i in itertools.count(1)))
        factors: dict[str, int] = {}
        whole: list[str] = []

        def factor(size: int) -> str:
            factors[name := next(names)] = size
            return name

        # For each level, this maps the size of a dimension to its Shardy factors. A placeholder
        # dimension has only the major factor, which is the one that is split over the devices.
        levels: list[dict[int, str]] = []
        for size in self.sizes:
            if size > self.devices and size % self.devices == 0:
                major = factor(self.devices)
                levels.append({self.devices: major, size: major + factor(size // self.devices)})
            else:
                levels.append({size: factor(size)})

        def mapping(shape: tuple[int, ...]) -> str:
            batch = [level.get(size) or factor(size) for level, size in zip(levels, shape)]
            core = [factor(size) for size in shape[len(levels) :]]
            whole.extend(core)
            return f"[{', '.join(batch + core)}]"

        sides = "->".join(f"({', '.join(map(mapping, shapes))})" for shapes in groups)
        sizes = ", ".join(f"{name}={size}" for name, size in factors.items())
        replicated = f" need_replication={{{', '.join(whole)}}}" if whole else ""
        return f"#sdy.op_sharding_rule<{sides} {{{sizes}}}{replicated}, custom>"


def _tensor(shape: Sequence[int], dtype: np.dtype) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), mlir.dtype_to_ir_type(dtype))


def _sum(value: ir.Value, dims: list[int], result: ArrayType) -> ir.Value:
    scalar = _tensor((), result.dtype)
    zero = mlir.ir_constant(np.zeros((), result.dtype))
    op = stablehlo.ReduceOp([_tensor(*result)], [value], [zero], ir.DenseI64ArrayAttr.get(dims))
    body = op.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(body):
        stablehlo.return_([stablehlo.add(*body.arguments)])
    return op.result
