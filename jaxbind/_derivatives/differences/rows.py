"""The rows of a call, sorted by the point that they are at."""

import math
from collections.abc import Sequence

import numpy as np

from .packing import Arrays, wide_dtype


class Rows:
    """A table with a line for each point, and in it the rows that differ only in their seeds.

    Arrays have `n_levels` leading axes, of size 1 where they are not batched. The first
    `n_shared` of `operands` make up a point.
    """

    def __init__(self, operands: Arrays, out: Arrays, n_levels: int, n_shared: int) -> None:
        self._n_levels = n_levels
        self._shape = self._broadcast([*operands, *out])
        of_points = self._broadcast(operands[:n_shared])
        self._order = sorted(range(n_levels), key=lambda level: of_points[level] == 1)
        self.n_points = math.prod(of_points)
        self.n_seeds = math.prod(self._shape) // max(self.n_points, 1)
        self._tables: dict[tuple[int, ...], np.ndarray] = {}

    def at_points(self, array: np.ndarray, points: slice) -> np.ndarray:
        """With one leading axis, of size 1 if the array is the same everywhere."""
        flat = self._flat(array)
        return flat if len(flat) == 1 else flat[self._table(array)[points, 0]]

    def in_rows(self, array: np.ndarray, points: slice) -> np.ndarray:
        """The same, with an entry for each row at these points."""
        flat = self._flat(array)
        return flat if len(flat) == 1 else flat[self._table(array)[points].ravel()]

    def accumulator(self, array: np.ndarray) -> np.ndarray:
        return np.zeros(array.shape, wide_dtype(array.dtype))

    def add(self, total: np.ndarray, points: slice, values: np.ndarray) -> None:
        flat, rows = self._flat(total), self._table(total)[points].ravel()
        if len(flat) == self.n_points * self.n_seeds:
            flat[rows] = values
        else:
            np.add.at(flat, rows, values)

    def _broadcast(self, arrays: Arrays) -> Sequence[int]:
        sizes = zip(*(array.shape[: self._n_levels] for array in arrays), [1] * self._n_levels)
        return [0 if 0 in each else max(each) for each in sizes]

    def _flat(self, array: np.ndarray) -> np.ndarray:
        levels, shape = array.shape[: self._n_levels], array.shape[self._n_levels :]
        return array.reshape(math.prod(levels), *shape)

    def _table(self, array: np.ndarray) -> np.ndarray:
        """For each row, its index in the flat array."""
        levels = array.shape[: self._n_levels]
        if levels not in self._tables:
            table = np.empty(self._shape, int)
            table[...] = np.arange(math.prod(levels)).reshape(levels)
            self._tables[levels] = table.transpose(self._order).reshape(self.n_points, self.n_seeds)
        return self._tables[levels]
