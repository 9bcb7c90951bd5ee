"""The strategy of a kernel that is told where the batch axes lie, and says where it puts them."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

from .._base.array_types import ArrayType, Types
from .._kernels.layout import View
from .._kernels.registry import BatchAxes
from .axes import Axes, batched_type, filled, positions
from .batching import CallPlan, Strategy, with_level
from .call import Call

# For operands with these batch axes: each result's type, and its axis for the latest `vmap`.
Ask = Callable[[Types, BatchAxes], Sequence[tuple[ArrayType, int | None]]]


@dataclasses.dataclass(frozen=True)
class OwnBatching(Strategy):
    ask: Ask
    subject: str  # the abstract function, for errors
    # An unbatched result of a transpose is the sum over the rows. Others are the same in each row.
    is_transpose: bool
    # Operands from here on are broadcast if a result comes back unbatched. That tells a result that
    # needs no rows from an answer that only overlooked some operands.
    doubt_from: int | None = None

    @property
    def repeats_unbatched_results(self) -> bool:  # type: ignore[override]
        return not self.is_transpose

    def view(self, axes: Axes, ndim: int) -> View:
        return range(ndim)

    def batch_axes(self, operand_axes: Sequence[Axes]) -> BatchAxes | None:
        found = tuple(tuple(p for p in positions(axes) if p is not None) for axes in operand_axes)
        return found if any(found) else None

    def add_level(
        self, call: Call, operands: Sequence[jax.Array], dims: Sequence[int | None], size: int
    ) -> tuple[Sequence[jax.Array], Sequence[int | None]]:
        task = with_level(call, operands, tuple(dims), size)
        operand_axes, result_axes = self._settle(task, task.operand_axes, call.result_axes)
        return task.bind(operand_axes, result_axes), [axes[-1] for axes in result_axes]

    def serve(self, task: CallPlan) -> list[jax.Array]:
        operand_axes: Sequence[Axes] = [()] * len(task.operands)
        result_axes: Sequence[Axes] = [()] * len(task.wanted_axes)
        for level in range(len(task.sizes)):
            given = [(*axes, all_[level]) for axes, all_ in zip(operand_axes, task.operand_axes)]
            operand_axes, result_axes = self._settle(task, given, result_axes)
        results = task.bind(operand_axes, result_axes)
        if not self.is_transpose:
            full = [filled(axes) for axes in result_axes]
            results, result_axes = task.rearranged(results, result_axes, full), full
        return task.rearranged(results, result_axes, task.wanted_axes)

    def _settle(
        self, task: CallPlan, operand_axes: Sequence[Axes], inner_axes: Sequence[Axes]
    ) -> tuple[Sequence[Axes], Sequence[Axes]]:
        """Adds a level to the results' axes. `operand_axes` has it already."""
        level = len(operand_axes[0]) - 1
        needed = task.needed or [True] * len(inner_axes)

        def lacking_rows(result_axes: Sequence[Axes]) -> list[int]:
            return [
                i
                for i, (axes, wanted) in enumerate(zip(result_axes, task.wanted_axes))
                if axes[-1] is None and wanted[level] is not None and needed[i]
            ]

        def broadcast_from(start: int) -> list[Axes]:
            spread = [(*axes[:-1], axes[-1] or 0) for axes in operand_axes[start:]]
            return [*operand_axes[:start], *spread]

        if all(axes[-1] is None for axes in operand_axes):
            operand_axes = broadcast_from(len(task.form.primals))
        result_axes = self._answer(task, operand_axes, inner_axes)
        if lacking_rows(result_axes) and self.doubt_from is not None:
            operand_axes = broadcast_from(self.doubt_from)
            result_axes = self._answer(task, operand_axes, inner_axes)
        if self.is_transpose and (lacking := lacking_rows(result_axes)):
            raise ValueError(
                f"{self.subject} gave the batch axis None for cotangent {lacking[0]}, which means "
                "the sum over the batch, but one cotangent for each row is needed here, as in "
                "vmap(grad(...)). Return the rows and their axis; jaxbind sums them when it must."
            )
        return operand_axes, result_axes

    def _answer(
        self, task: CallPlan, operand_axes: Sequence[Axes], inner_axes: Sequence[Axes]
    ) -> list[Axes]:
        cores = task.form.operand_types(task.open_slot)
        types = tuple(batched_type(*each, task.sizes) for each in zip(cores, operand_axes))
        answers = self.ask(types, self.batch_axes(operand_axes) or ())
        slot = task.form.slots[task.open_slot]
        if len(answers) != len(slot.types):
            raise ValueError(
                f"{self.subject} gave {len(answers)} results under vmap, but {len(slot.types)} "
                "without. Give the same number."
            )
        result_axes = [(*inner, axis) for inner, (_, axis) in zip(inner_axes, answers)]
        dtypes = slot.plan.writes or [array.dtype for array in slot.types]
        for i, (core, axes, (given, axis)) in enumerate(zip(slot.types, result_axes, answers)):
            expected = batched_type(ArrayType(core.shape, dtypes[i]), axes, task.sizes)
            if given != expected:
                raise ValueError(
                    f"{self.subject} gave {given} with batch axis {axis} for result {i}, with "
                    f"batch_axes={self.batch_axes(operand_axes)}. A row is {core}, so with that "
                    f"axis it must be {expected}. Give the shape with all batch axes, and the "
                    "position of the latest vmap's."
                )
        return result_axes
