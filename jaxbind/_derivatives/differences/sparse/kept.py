"""The sparse Jacobians that the products and the solves at a point share."""

import dataclasses
import sys
from collections.abc import Hashable

import numpy as np

from ...._base.bounded_cache import BoundedCache
from ..lines import Array, Space
from .first_pass import finite, values_at
from .jacobian import SparseJacobian
from .missing_entries import within_bounds

_MOST_BYTES = 256 << 20
_BYTES_OF_OBJECTS = 4096  # the Python overhead of a kept Jacobian, in addition to its arrays


@dataclasses.dataclass
class _Kept:
    """`calls_of_f` is the count of the op's calls when the values `nearby` were last confirmed."""

    jacobian: SparseJacobian
    nearby: Array
    calls_of_f: int


class KeptJacobians:
    """Those of one op, by point.

    `f` may read data that the user changes between two gradients at the same point. But `implicit`
    calls `f` between two solves too, so a new call of `f` must not drop a Jacobian. After one, the
    Jacobian serves if `f` still gives the same values at a point nearby.
    """

    def __init__(self) -> None:
        self._store: BoundedCache[_Kept] = BoundedCache(sys.maxsize, _MOST_BYTES)

    def find(self, key: Hashable, space: Space, calls_of_f: int) -> SparseJacobian | None:
        if (kept := self._store.find(key)) is None:
            return None
        if kept.calls_of_f != calls_of_f:
            if not np.array_equal(_values_nearby(space), kept.nearby, equal_nan=True):
                self._store.pop(key)
                return None
            kept.calls_of_f = calls_of_f
        return kept.jacobian

    def keep(self, key: Hashable, space: Space, calls_of_f: int, jacobian: SparseJacobian) -> None:
        earlier = self._store.pop(key)
        nearby = earlier.nearby if earlier else _values_nearby(space)
        nbytes = jacobian.nbytes + 2 * nearby.nbytes + sum(x.nbytes for x in space.operands)
        self._store.add(key, _Kept(jacobian, nearby, calls_of_f), nbytes + _BYTES_OF_OBJECTS)


def _values_nearby(space: Space) -> Array:
    x = space.x[0]
    lengths = np.where(x == 0, space.typical, -finite(x))
    lengths *= np.random.default_rng(0).uniform(1e-3, 2e-3, len(x))
    return values_at(space, within_bounds(space, lengths)[None])[0]
