"""The key under which the Jacobian at a point is kept."""

from collections.abc import Hashable

import numpy as np

from ..._base.array_types import Arrays
from ..._kernels.spec import KernelSpec

_LARGE = 1 << 14  # bytes


class _LargeContents(bytes):
    """Python's own hash of these bytes would take longer than a product with a sparse matrix."""

    def __hash__(self) -> int:
        return int(np.frombuffer(self, np.uint64, len(self) // 8).sum()) >> 3


def contents(array: np.ndarray) -> Hashable:
    data = array.tobytes()
    return array.dtype, array.shape, data if len(data) < _LARGE else _LargeContents(data)


def point_key(spec: KernelSpec, point: Arrays) -> Hashable:
    """`point` holds the results too, which tell if the function itself has changed."""
    return (spec.kwargs, spec.argument_tree, *map(contents, point))
