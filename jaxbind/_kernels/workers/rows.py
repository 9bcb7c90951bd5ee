"""The arrays of a nested `vmap` as flat lists of rows, in the order of the extension's loop."""

import math
from collections.abc import Sequence

import numpy as np

from ... import _extension
from ..._base.array_types import is_complex, is_inexact

Shape = tuple[int, ...]

_SHOWN_ELEMENTS = 8


class Operand:
    """An array whose leading axes broadcast to the batch's shape.

    Attributes:
        rows: The array, with one axis in place of those.
        places: For each row of the batch, its place in `rows`.
    """

    def __init__(self, array: np.ndarray, batch_shape: Shape) -> None:
        own = array.shape[: len(batch_shape)]
        self.rows = array.reshape(math.prod(own), *array.shape[len(batch_shape) :])
        self.places = np.broadcast_to(np.arange(len(self.rows)).reshape(own), batch_shape).ravel()

    def select(self, rows: range) -> tuple[np.ndarray, list[int]]:
        """A copy of the distinct values in these rows, and where each row's is."""
        places = self.places[rows.start : rows.stop].tolist()
        order = {place: i for i, place in enumerate(dict.fromkeys(places))}
        return self.rows[list(order)], [order[place] for place in places]


class Output(Operand):
    """An output of the call. If it has size 1 along a batch axis, it gets the sum over that axis.

    Rows are added in order, so that the sum has the same bits as that of csrc/core/rows/rows.cc.
    """

    def __init__(self, array: np.ndarray, batch_shape: Shape) -> None:
        super().__init__(array, batch_shape)
        self._sums: np.ndarray | None = None
        self._early: dict[int, np.ndarray] = {}  # by first row, until all before it are added
        self._n_added = 0
        if len(self.rows) != len(self.places):
            self.rows[...] = 0
            self._sums = np.zeros(self.rows.shape, complex if is_complex(array.dtype) else float)

    def store(self, rows: range, values: np.ndarray) -> None:
        if self._sums is None:
            self.rows[rows.start : rows.stop] = values
        elif is_inexact(self.rows.dtype):
            self._early[rows.start] = values
            with np.errstate(all="ignore"):
                self._add_in_order(self._sums)

    def _add_in_order(self, sums: np.ndarray) -> None:
        while self._n_added in self._early:
            for value in self._early.pop(self._n_added).astype(sums.dtype, copy=False):
                sums[self.places[self._n_added]] += value
                self._n_added += 1
        if self._n_added == len(self.places):
            self.rows[...] = sums.astype(np.float32) if self.rows.itemsize < 4 else sums

    def nan_row(self) -> np.ndarray:
        dtype = self.rows.dtype
        nan = complex(np.nan, np.nan) if is_complex(dtype) else np.nan
        return np.full((1, *self.rows.shape[1:]), nan if is_inexact(dtype) else 0, dtype)


def describe_failure(
    reason: str, batch_shape: Shape, args: Sequence[Operand], names: Sequence[str], row: int
) -> str:
    """The message for a row whose worker crashed or was killed, and so sent none."""
    shown = [_shown(each.rows[each.places[row], ...]) for each in args]
    shown[: len(names)] = [f"{name} = {value}" for name, value in zip(names, shown)]
    where = _extension.row_line(row, batch_shape)
    if not shown:
        return f"{reason}.{where}"
    separator = " " if where else "\n"
    return f"{reason}.{where}{separator}It was called on: {'; '.join(shown)}"


def _shown(array: np.ndarray) -> str:
    text = ", ".join(map(str, array.flat[:_SHOWN_ELEMENTS]))
    if array.size > _SHOWN_ELEMENTS or array.ndim > 1:
        more = ", ..." if array.size > _SHOWN_ELEMENTS else ""
        return f"[{text}{more}] of shape {array.shape}"
    return f"[{text}]" if array.ndim else text
