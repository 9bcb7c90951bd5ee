"""The strategy of a kernel that is told where the batch axes lie, and says where it puts them."""

import dataclasses
from collections.abc import Callable, Sequence

from .._base.array_types import ArrayType, Types
from .._kernels.layout import View
from .._kernels.spec import BatchAxes
from .axes import Axes, batched_type, positions
from .batching import Arrangement, Rows, Strategy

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
    tells_axes = True

    @property
    def repeats_unbatched_results(self) -> bool:  # type: ignore[override]
        return not self.is_transpose

    def view(self, axes: Axes, ndim: int) -> View:
        return range(ndim)

    def batch_axes(self, operand_axes: Sequence[Axes]) -> BatchAxes | None:
        found = tuple(tuple(p for p in positions(axes) if p is not None) for axes in operand_axes)
        return found if any(found) else None

    def extend(self, rows: Rows, wanted: Arrangement) -> Arrangement:
        inner_axes = [axes[:-1] for axes in wanted.result_axes]
        return self._settle(rows, wanted, wanted.operand_axes, inner_axes)

    def arrange(self, rows: Rows, wanted: Arrangement) -> Arrangement:
        chosen = Arrangement([()] * len(wanted.operand_axes), [()] * len(wanted.result_axes))
        for level in range(len(rows.sizes)):
            pairs = zip(chosen.operand_axes, wanted.operand_axes)
            given = [(*axes, all_[level]) for axes, all_ in pairs]
            chosen = self._settle(rows, wanted, given, chosen.result_axes)
        return chosen

    def _settle(
        self,
        rows: Rows,
        wanted: Arrangement,
        operand_axes: Sequence[Axes],
        inner_axes: Sequence[Axes],
    ) -> Arrangement:
        """Adds a level to the results' axes. `operand_axes` has it already."""
        level = len(operand_axes[0]) - 1

        def lacking_rows(result_axes: Sequence[Axes]) -> list[int]:
            return [
                i
                for i, (axes, want) in enumerate(zip(result_axes, wanted.result_axes))
                if axes[-1] is None and want[level] is not None and rows.needed[i]
            ]

        def broadcast_from(start: int) -> list[Axes]:
            spread = [(*axes[:-1], axes[-1] or 0) for axes in operand_axes[start:]]
            return [*operand_axes[:start], *spread]

        if all(axes[-1] is None for axes in operand_axes):
            operand_axes = broadcast_from(rows.n_primals)
        result_axes = self._answer(rows, operand_axes, inner_axes)
        if lacking_rows(result_axes) and self.doubt_from is not None:
            operand_axes = broadcast_from(self.doubt_from)
            result_axes = self._answer(rows, operand_axes, inner_axes)
        if self.is_transpose and (lacking := lacking_rows(result_axes)):
            raise ValueError(
                f"{self.subject} gave the batch axis None for cotangent {lacking[0]}, which means "
                "the sum over the batch, but one cotangent for each row is needed here, as in "
                "vmap(grad(...)). Return the rows and their axis; jaxbind sums them when it must."
            )
        return Arrangement(operand_axes, result_axes)

    def _answer(
        self, rows: Rows, operand_axes: Sequence[Axes], inner_axes: Sequence[Axes]
    ) -> list[Axes]:
        cores = rows.operand_types
        types = tuple(batched_type(*each, rows.sizes) for each in zip(cores, operand_axes))
        answers = self.ask(types, self.batch_axes(operand_axes) or ())
        if len(answers) != len(rows.result_types):
            raise ValueError(
                f"{self.subject} gave {len(answers)} results under vmap, but "
                f"{len(rows.result_types)} without. Give the same number."
            )
        result_axes = [(*inner, axis) for inner, (_, axis) in zip(inner_axes, answers)]
        for i, (core, axes, (given, axis)) in enumerate(
            zip(rows.result_types, result_axes, answers)
        ):
            expected = batched_type(core, axes, rows.sizes)
            if given != expected:
                raise ValueError(
                    f"{self.subject} gave {given} with batch axis {axis} for result {i}, with "
                    f"batch_axes={self.batch_axes(operand_axes)}. A row is {core}, so with that "
                    f"axis it must be {expected}. Give the shape with all batch axes, and the "
                    "position of the latest vmap's."
                )
        return result_axes
