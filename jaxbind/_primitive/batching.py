"""Where a kernel gets its batch axes: the interface, and the strategies that put them in front.

A strategy only chooses axes. call_plan.py moves the arrays there and back.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from .._base.array_types import Types
from .._kernels.layout import LACKING, View
from .._kernels.spec import BatchAxes
from .axes import Axes, Sizes, filled, leading


class Arrangement(NamedTuple):
    """The batch axes of each operand and of each result."""

    operand_axes: Sequence[Axes]
    result_axes: Sequence[Axes]


class CallTypes(NamedTuple):
    """What a strategy needs to know about a call in order to choose its batch axes.

    Attributes:
        sizes: The length of each level.
        operand_types: The operands' types in one row.
        result_types: The results' types in one row, with the dtypes that the kernel writes.
        n_primals: The number of primals. The operands after them belong to slots.
        needed: For each result, whether anything reads it.
    """

    sizes: Sizes
    operand_types: Types
    result_types: Types
    n_primals: int
    needed: Sequence[bool]


class Strategy(abc.ABC):
    """How a kernel gets the rows of a `vmap`.

    There is a strategy for each value of `batching=`, and `OwnBatching` for `func_can_batch`.

    Attributes:
        loops: The extension loops over the rows, and the kernel sees one at a time.
        tells_axes: The kernel is told where the batch axes lie, and may refuse some places.
        tells_levels: The kernel is told how many levels there are, and sums over them itself.
        tells_rank: The kernel is told how many levels there are, for its `batching` function.
        repeats_unbatched_results: A result that lacks a level is the same in each row, not a sum.
    """

    loops = False
    tells_axes = False
    tells_levels = False
    tells_rank = False
    repeats_unbatched_results = False

    @abc.abstractmethod
    def arrange(self, call: CallTypes, wanted: Arrangement) -> Arrangement:
        """Chooses the batch axes with which the kernel is called.

        `wanted` holds the axes that the operands have now, and those that the caller wants for the
        results.
        """

    @abc.abstractmethod
    def view(self, axes: Axes, ndim: int) -> View:
        """The dimensions of an array's buffer, in the order in which the extension reads them."""

    def extend(self, call: CallTypes, wanted: Arrangement) -> Arrangement | None:
        """Chooses the axes for one more `vmap`, if the kernel decides where its results have them.

        `vmap` accepts a batch axis in any position, so those results need not be moved. None means
        that `arrange` applies.
        """
        return None

    def batch_axes(self, operand_axes: Sequence[Axes]) -> BatchAxes | None:
        """What the kernel is told about its operands."""
        return None


@dataclasses.dataclass(frozen=True)
class Leading(Strategy):
    """Batch axes go in front. An operand that lacks one has size 1 there, unless it is broadcast.

    Attributes:
        broadcasts: Every operand gets every batch axis.
        broadcasts_seeds: The seeds get every batch axis, so that products with them have the full
            batch shape.
        sums_rows: The kernel sums a result that lacks a level.
    """

    loops: bool = False
    broadcasts: bool = False
    broadcasts_seeds: bool = False
    tells_levels: bool = False
    tells_rank: bool = False
    sums_rows: bool = False

    def arrange(self, call: CallTypes, wanted: Arrangement) -> Arrangement:
        operand_axes = [
            _in_front(axes, self.broadcasts or (self.broadcasts_seeds and i >= call.n_primals))
            for i, axes in enumerate(wanted.operand_axes)
        ]
        # The loop sums as it goes, so a summed result takes no memory for each row.
        sums = self.loops or self.sums_rows
        return Arrangement(operand_axes, [_in_front(axes, not sums) for axes in wanted.result_axes])

    def view(self, axes: Axes, ndim: int) -> View:
        dims = iter(range(ndim))
        return [*(LACKING if axis is None else next(dims) for axis in reversed(axes)), *dims]


def _in_front(axes: Axes, is_full: bool) -> Axes:
    return leading(filled(axes) if is_full else axes)


SEQUENTIAL = Leading(loops=True)
BROADCAST_ALL = Leading(broadcasts=True)
DENSE_RUNS = Leading(loops=True, broadcasts=True)  # for a native kernel of an elementwise op
ALL_ROWS = Leading(tells_levels=True, sums_rows=True)
STRATEGIES = {"sequential": SEQUENTIAL, "expand_dims": Leading(), "broadcast_all": BROADCAST_ALL}
