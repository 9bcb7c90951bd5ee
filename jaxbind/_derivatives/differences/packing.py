"""Arrays of any dtypes as the columns of one real matrix. A complex element takes two."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ..._base.array_types import Arrays, ArrayType, Types, is_complex, is_inexact


def wide(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.complex128 if is_complex(array.dtype) else np.float64)


@functools.cache
def wide_dtype(dtype: np.dtype) -> np.dtype:
    """Integers stay as they are."""
    if not is_inexact(dtype):
        return dtype
    return np.dtype(np.complex128 if is_complex(dtype) else np.float64)


def widened(types: Types) -> Types:
    return tuple(ArrayType(each.shape, wide_dtype(each.dtype)) for each in types)


def types_of(arrays: Arrays) -> Types:
    """Without the leading axis."""
    return tuple(ArrayType(array.shape[1:], array.dtype) for array in arrays)


def take(arrays: Arrays, rows: np.ndarray) -> list[np.ndarray]:
    """An array with one row stands for all rows."""
    return [array if len(array) == 1 else array[rows] for array in arrays]


class Packing:
    """Arrays have one leading axis, for the matrix's rows. Integers take no columns.

    Attributes:
        types: Of the arrays, without that axis.
        size: The number of columns.
        is_wide: No array is of less than double precision.
        starts: The first column of each array that has any.
    """

    def __init__(self, types: Types) -> None:
        self.types = types
        self._parts = [2 if is_complex(t.dtype) else int(t.inexact) for t in types]
        self._widths = [math.prod(t.shape) * parts for t, parts in zip(types, self._parts)]
        self._edges = [0, *itertools.accumulate(self._widths)]
        self._epsilons = [float(jnp.finfo(t.dtype).eps) if t.inexact else 0.0 for t in types]
        self.size = self._edges[-1]
        self.is_wide = all(t.dtype == wide_dtype(t.dtype) for t in types)
        self.starts = np.array([at for at, width in zip(self._edges, self._widths) if width], int)

    @property
    def epsilon(self) -> np.ndarray:
        """The machine epsilon of each column."""
        return np.repeat(self._epsilons, self._widths)

    def pack(self, arrays: Arrays, count: int) -> np.ndarray:
        matrix = np.empty((count, self.size))
        for array, parts, start, width in zip(arrays, self._parts, self._edges, self._widths):
            if parts == 2:
                flat = np.ascontiguousarray(array, np.complex128).reshape(len(array), width // 2)
                matrix[:, start : start + width] = flat.view(np.float64)
            elif parts:
                matrix[:, start : start + width] = array.real.reshape(len(array), width)
        return matrix

    def unpack(self, matrix: np.ndarray, *, keep_wide: bool = False) -> list[np.ndarray]:
        arrays = []
        for (shape, dtype), parts, start, width in zip(
            self.types, self._parts, self._edges, self._widths
        ):
            block = np.ascontiguousarray(matrix[:, start : start + width])
            if not parts:
                arrays.append(np.zeros((len(matrix), *shape), dtype))
                continue
            block = (block.view(np.complex128) if parts == 2 else block).reshape(len(block), *shape)
            arrays.append(block if keep_wide else block.astype(dtype, copy=False))
        return arrays

    def conjugate(self, matrix: np.ndarray) -> np.ndarray:
        """JAX's cotangents pair with tangents without conjugation, and real columns with it."""
        if 2 not in self._parts:
            return matrix
        signs = [np.resize([1, -1] if p == 2 else 1, n) for p, n in zip(self._parts, self._widths)]
        return matrix * np.concatenate(signs)

    def rounded(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each value as its column's dtype holds it."""
        if self.is_wide:
            return values
        for array, start, end in zip(self.types, self._edges, self._edges[1:]):
            if array.dtype != wide_dtype(array.dtype):
                held = values.astype(jnp.finfo(array.dtype).dtype).astype(np.float64)
                values = np.where((start <= columns) & (columns < end), held, values)
        return values

    def spread(self, option: str, values: Arrays, for_complex: float | None = None) -> np.ndarray:
        """A bound or a scale for each column, from one for each array.

        Complex arrays get `for_complex` if it is given, and else the same for both parts.
        """
        columns = []
        for value, (shape, _), parts in zip(values, self.types, self._parts):
            if value.shape not in ((), shape):
                raise ValueError(
                    f"Differences({option}=) has an entry of shape {value.shape} for an argument "
                    f"of shape {shape}. Give a number, or one for each element."
                )
            held = value if parts == 1 or for_complex is None else for_complex
            columns.append(np.broadcast_to(held, shape).repeat(parts))
        return np.concatenate(columns)

    def columns_of(self, arrays: Sequence[int]) -> np.ndarray | slice:
        """An index for the columns of the arrays at these positions, which are in order."""
        if len(arrays) == len(self.types):
            return slice(None)
        return np.flatnonzero(np.repeat(np.isin(range(len(self.types)), arrays), self._widths))

    def locate(self, column: int) -> tuple[int, tuple[int, ...]]:
        """The array that a column belongs to, and the element's index in it."""
        k = int(np.searchsorted(self._edges, column, side="right")) - 1
        flat = (column - self._edges[k]) // self._parts[k]
        return k, tuple(map(int, np.unravel_index(flat, self.types[k].shape)))


packing_of = functools.lru_cache(maxsize=256)(Packing)
