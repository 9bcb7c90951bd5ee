"""Binds a call under `vmap`: moves its arrays to where the kernel's strategy wants them."""

import dataclasses
from collections.abc import Sequence

import jax

from .._base.array_types import ArrayType
from . import sharding
from .axes import Axes, Sizes, filled, rearrange, reordered
from .batching import Arrangement, CallTypes
from .call import make_call
from .form import Arrays, Form


@dataclasses.dataclass(frozen=True)
class CallPlan:
    """A slot to compute, from operands with any batch axes into results with the wanted ones.

    The fields are those of a `Call`. A result that lacks a level is summed over that level's rows.
    """

    form: Form
    open_slot: int
    sizes: Sizes
    operand_axes: Sequence[Axes]
    result_axes: Sequence[Axes]
    needed: Sequence[bool] = ()

    def run(self, operands: Arrays) -> list[jax.Array]:
        if not self.sizes:  # without a `vmap` there is nothing to arrange
            no_axes = (self.operand_axes, self.result_axes)
            return make_call(self.form, self.open_slot, (), *no_axes, self.needed)(*operands)
        plan = self.form.slots[self.open_slot].plan
        strategy = plan.batching
        if plan.works_once_per_point and (strategy.loops or strategy.tells_levels):
            levels = self._levels_by_point()
            if levels != sorted(levels):
                return self._reordered(levels).run(operands)
        chosen = strategy.arrange(self._types(), Arrangement(self.operand_axes, self.result_axes))
        results, axes = self._bind(operands, chosen), chosen.result_axes
        if strategy.repeats_unbatched_results:
            full = [filled(each) for each in axes]
            results, axes = self._moved(results, axes, full, operands), full
        return self._moved(results, axes, self.result_axes, operands)

    def run_for_vmap(self, operands: Arrays) -> tuple[list[jax.Array], Axes]:
        """As `run`, for a `vmap` that has just added the last level.

        `vmap` accepts that level's axis in any position, so this also returns each result's
        position.
        """
        strategy = self.form.slots[self.open_slot].plan.batching
        chosen = strategy.extend(self._types(), Arrangement(self.operand_axes, self.result_axes))
        results = self._bind(operands, chosen) if chosen else self.run(operands)
        return results, tuple(axes[-1] for axes in (chosen or self).result_axes)

    def _levels_by_point(self) -> list[int]:
        """Orders the levels so that those along which only the seeds change are innermost.

        Rows with the same primals then follow one another, and can share work.
        """
        point = self.operand_axes[: len(self.form.primals)]
        levels = range(len(self.sizes))
        return sorted(levels, key=lambda level: any(axes[level] is not None for axes in point))

    def _reordered(self, levels: Sequence[int]) -> "CallPlan":
        return dataclasses.replace(
            self,
            sizes=tuple(self.sizes[level] for level in levels),
            operand_axes=[reordered(axes, levels) for axes in self.operand_axes],
            result_axes=[reordered(axes, levels) for axes in self.result_axes],
        )

    def _types(self) -> CallTypes:
        slot = self.form.slots[self.open_slot]
        dtypes = slot.plan.writes or [array.dtype for array in slot.types]
        written = tuple(ArrayType(array.shape, dtype) for array, dtype in zip(slot.types, dtypes))
        needed = self.needed or [True] * len(written)
        operand_types = self.form.operand_types(self.open_slot)
        return CallTypes(self.sizes, operand_types, written, len(self.form.primals), needed)

    def _bind(self, operands: Arrays, chosen: Arrangement) -> list[jax.Array]:
        call = make_call(self.form, self.open_slot, self.sizes, *chosen, self.needed)
        return call(*self._moved(operands, self.operand_axes, chosen.operand_axes, operands))

    def _moved(
        self, arrays: Arrays, have: Sequence[Axes], want: Sequence[Axes], operands: Arrays
    ) -> list[jax.Array]:
        if list(have) == list(want):
            return list(arrays)
        shardings = sharding.level_shardings(self, operands)
        return [rearrange(*each, self.sizes, shardings) for each in zip(arrays, have, want)]
