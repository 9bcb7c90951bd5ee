"""The strategy of a kernel that is told where the batch axes lie, and says where it puts them."""

import dataclasses
from collections.abc import Callable, Sequence

from .._base.array_types import ArrayType, Types
from .._kernels.layout import View
from .._kernels.spec import BatchAxes
from .axes import Axes, batched_type, positions
from .batching import Arrangement, CallTypes, Strategy

# Asks the user's abstract function about operands with these types and batch axes. It returns each
# result's type, and the position of its axis for the latest `vmap`.
Ask = Callable[[Types, BatchAxes], Sequence[tuple[ArrayType, int | None]]]


@dataclasses.dataclass(frozen=True)
class OwnBatching(Strategy):
    ask: Ask
    subject: str  # names the abstract function in error messages
    # An unbatched result of a transpose is the sum over the rows. Others are the same in each row.
    is_transpose: bool
    # If the abstract function says that a result is unbatched, the operands from this index on are
    # broadcast and it is asked again. It may have looked at the batch axes of only some operands.
    retry_from: int | None = None
    tells_axes = True

    @property
    def repeats_unbatched_results(self) -> bool:  # type: ignore[override]
        return not self.is_transpose

    def view(self, axes: Axes, ndim: int) -> View:
        return range(ndim)

    def batch_axes(self, operand_axes: Sequence[Axes]) -> BatchAxes | None:
        found = tuple(tuple(p for p in positions(axes) if p is not None) for axes in operand_axes)
        return found if any(found) else None

    def extend(self, call: CallTypes, wanted: Arrangement) -> Arrangement:
        inner_axes = [axes[:-1] for axes in wanted.result_axes]
        return self._add_level(call, wanted, wanted.operand_axes, inner_axes)

    def arrange(self, call: CallTypes, wanted: Arrangement) -> Arrangement:
        chosen = Arrangement([()] * len(wanted.operand_axes), [()] * len(wanted.result_axes))
        for level in range(len(call.sizes)):
            pairs = zip(chosen.operand_axes, wanted.operand_axes)
            given = [(*axes, all_[level]) for axes, all_ in pairs]
            chosen = self._add_level(call, wanted, given, chosen.result_axes)
        return chosen

    def _add_level(
        self,
        call: CallTypes,
        wanted: Arrangement,
        operand_axes: Sequence[Axes],
        inner_axes: Sequence[Axes],
    ) -> Arrangement:
        """Asks where the results have one more level, which `operand_axes` already includes."""
        level = len(operand_axes[0]) - 1

        def lacking_rows(result_axes: Sequence[Axes]) -> list[int]:
            return [
                i
                for i, (axes, want) in enumerate(zip(result_axes, wanted.result_axes))
                if axes[-1] is None and want[level] is not None and call.needed[i]
            ]

        def broadcast_from(start: int) -> list[Axes]:
            spread = [(*axes[:-1], axes[-1] or 0) for axes in operand_axes[start:]]
            return [*operand_axes[:start], *spread]

        if all(axes[-1] is None for axes in operand_axes):
            operand_axes = broadcast_from(call.n_primals)
        result_axes = self._ask_result_axes(call, operand_axes, inner_axes)
        if lacking_rows(result_axes) and self.retry_from is not None:
            operand_axes = broadcast_from(self.retry_from)
            result_axes = self._ask_result_axes(call, operand_axes, inner_axes)
        if self.is_transpose and (lacking := lacking_rows(result_axes)):
            raise ValueError(
                f"{self.subject} gave the batch axis None for cotangent {lacking[0]}, which means "
                "the sum over the batch, but one cotangent for each row is needed here, as in "
                "vmap(grad(...)). Return the rows and their axis; jaxbind sums them when it must."
            )
        return Arrangement(operand_axes, result_axes)

    def _ask_result_axes(
        self, call: CallTypes, operand_axes: Sequence[Axes], inner_axes: Sequence[Axes]
    ) -> list[Axes]:
        cores = call.operand_types
        types = tuple(batched_type(*each, call.sizes) for each in zip(cores, operand_axes))
        answers = self.ask(types, self.batch_axes(operand_axes) or ())
        if len(answers) != len(call.result_types):
            raise ValueError(
                f"{self.subject} gave {len(answers)} results under vmap, but "
                f"{len(call.result_types)} without. Give the same number."
            )
        result_axes = [(*inner, axis) for inner, (_, axis) in zip(inner_axes, answers)]
        for i, (core, axes, (given, axis)) in enumerate(
            zip(call.result_types, result_axes, answers)
        ):
            expected = batched_type(core, axes, call.sizes)
            if given != expected:
                raise ValueError(
                    f"{self.subject} gave {given} with batch axis {axis} for result {i}, with "
                    f"batch_axes={self.batch_axes(operand_axes)}. A row is {core}, so with that "
                    f"axis it must be {expected}. Give the shape with all batch axes, and the "
                    "position of the latest vmap's."
                )
        return result_axes
