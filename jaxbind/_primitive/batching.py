"""How a kernel serves batch axes: the interface, and the strategies that put them in front."""

import abc
import dataclasses
from collections.abc import Sequence

import jax

from .._kernels.layout import LACKING, View
from .._kernels.registry import BatchAxes
from . import sharding
from .axes import Axes, Sizes, filled, leading, rearrange
from .call import Call, make_call
from .form import Form


@dataclasses.dataclass(frozen=True)
class CallPlan:
    """A slot to compute, from operands with any batch axes into results with the wanted ones.

    A result that lacks a level is to be summed over that level's rows.
    """

    form: Form
    open_slot: int
    sizes: Sizes
    operands: Sequence[jax.Array]
    operand_axes: Sequence[Axes]
    wanted_axes: Sequence[Axes]
    needed: Sequence[bool] = ()

    def run(self) -> list[jax.Array]:
        return self.form.slots[self.open_slot].plan.batching.serve(self)

    def bind(self, operand_axes: Sequence[Axes], result_axes: Sequence[Axes]) -> list[jax.Array]:
        """Calls the kernel with these axes, and returns its results as they are."""
        call = make_call(
            self.form, self.open_slot, self.sizes, operand_axes, result_axes, self.needed
        )
        return call(*self.rearranged(self.operands, self.operand_axes, operand_axes))

    def rearranged(
        self, arrays: Sequence[jax.Array], have: Sequence[Axes], want: Sequence[Axes]
    ) -> list[jax.Array]:
        if list(have) == list(want):
            return list(arrays)
        shardings = sharding.level_shardings(self, self.operands)
        return [rearrange(*each, self.sizes, shardings) for each in zip(arrays, have, want)]


def with_level(call: Call, operands: Sequence[jax.Array], dims: Axes, size: int) -> CallPlan:
    """The call under one more `vmap`, with every result batched in front."""
    return CallPlan(
        call.form,
        call.open_slot,
        (*call.sizes, size),
        operands,
        [(*axes, dim) for axes, dim in zip(call.operand_axes, dims)],
        [(*axes, 0) for axes in call.result_axes],
        call.needed,
    )


class Strategy(abc.ABC):
    loops = False  # the extension loops over the rows
    repeats_unbatched_results = False

    @abc.abstractmethod
    def serve(self, task: CallPlan) -> list[jax.Array]: ...

    @abc.abstractmethod
    def view(self, axes: Axes, ndim: int) -> View:
        """What the extension makes of an array's buffer."""

    def add_level(
        self, call: Call, operands: Sequence[jax.Array], dims: Sequence[int | None], size: int
    ) -> tuple[Sequence[jax.Array], Sequence[int | None]]:
        results = self.serve(with_level(call, operands, tuple(dims), size))
        return results, [0] * len(results)

    def batch_axes(self, operand_axes: Sequence[Axes]) -> BatchAxes | None:
        """What the kernel is told about its operands."""
        return None


@dataclasses.dataclass(frozen=True)
class Leading(Strategy):
    """Batch axes go in front. An operand that lacks one is broadcast, or has size 1 there."""

    loops: bool = False
    broadcasts: bool = False

    def serve(self, task: CallPlan) -> list[jax.Array]:
        operand_axes = [self._arranged(axes, self.broadcasts) for axes in task.operand_axes]
        # The loop sums as it goes, so a summed result takes no memory for each row.
        result_axes = [self._arranged(axes, not self.loops) for axes in task.wanted_axes]
        return task.rearranged(task.bind(operand_axes, result_axes), result_axes, task.wanted_axes)

    @staticmethod
    def _arranged(axes: Axes, full: bool) -> Axes:
        return leading(filled(axes) if full else axes)

    def view(self, axes: Axes, ndim: int) -> View:
        dims = iter(range(ndim))
        return [*(LACKING if axis is None else next(dims) for axis in reversed(axes)), *dims]


class FullCotangent(Leading):
    """`expand_dims` for a reverse rule. Products with its cotangent have the full batch shape."""

    def serve(self, task: CallPlan) -> list[jax.Array]:
        start = len(task.form.primals)
        axes = [*task.operand_axes[:start], *map(filled, task.operand_axes[start:])]
        operands = task.rearranged(task.operands, task.operand_axes, axes)
        return super().serve(dataclasses.replace(task, operands=operands, operand_axes=axes))


SEQUENTIAL = Leading(loops=True)
BROADCAST_ALL = Leading(broadcasts=True)
DENSE_RUNS = Leading(loops=True, broadcasts=True)  # for a native kernel of an elementwise op
STRATEGIES = {"sequential": SEQUENTIAL, "expand_dims": Leading(), "broadcast_all": BROADCAST_ALL}
