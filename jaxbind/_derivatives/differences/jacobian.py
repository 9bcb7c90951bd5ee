"""The Jacobians that the products of one linearisation share, as in a Gauss-Newton step."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.bounded_cache import BoundedCache
from ..._kernels.definition import Definition
from ..._kernels.spec import KernelSpec
from ..._numerics.curves import Slopes
from .lines import Array, Lines, Space

_MOST_BYTES = 2**25  # for each op, which holds a million entries with their errors


def contract(weights: Array, points: Array, columns: Array) -> Array:
    """Sums each row of `columns` with each of its point's weights. A weight of 0 hides a NaN."""

    def sums(weights: Array, columns: Array) -> Array:
        if len(weights) == 1:
            return columns @ weights[0].T
        return np.einsum("lkm,lm->lk", weights[points], columns)

    if np.isfinite(totals := sums(weights, columns)).all():
        return totals
    is_finite = np.isfinite(columns)
    is_spoiled = sums((weights != 0).astype(float), (~is_finite).astype(float)) > 0
    return np.where(is_spoiled, np.nan, sums(weights, np.where(is_finite, columns, 0)))


@dataclasses.dataclass
class Jacobian:
    """The slopes along the axes that a vjp has found.

    Attributes:
        batches: Lines and their slopes. If a line comes twice, the later slopes count.
        has_point: For each point, whether its lines are among them.
        accuracy: The search stopped once the sums with that vjp's cotangents were accurate. Another
            product may use the slopes if its error, over the allowed error, is no more than this.
    """

    batches: list[tuple[Lines, Slopes]]
    has_point: Array
    accuracy: float

    def serves(self, is_wanted: Array, error: Array, allowed: Array) -> bool:
        """Whether a product at the wanted points, with these errors, may come from it."""
        if (is_wanted & ~self.has_point).any():
            return False
        return self.accuracy == np.inf or bool((error <= self.accuracy * allowed).all())

    def times(self, space: Space, tangents: Array) -> Array:
        """The first four fields of `Slopes`, for each point, tangent and element."""
        count, n_out = space.count, space.target.results.size
        fields = np.zeros((4, count, n_out, space.arguments.size))
        fields[0] = np.where(np.isnan(space.x), np.nan, 0)[:, None]
        for lines, found in self.batches:
            slope = found.slope * space.orientation(lines)[:, None]
            for field, values in zip(fields, (slope, found.error, found.allowed, found.rounding)):
                field[lines.point, :, lines.pivot] = values
        products = np.empty((4, count, tangents.shape[1], n_out))
        for k, field in enumerate(fields):
            for point, weights in enumerate(np.abs(tangents) if k else tangents):
                products[k, point] = contract(weights[None], np.zeros(n_out, int), field[point]).T
        return products


class KeptJacobian(NamedTuple):
    """Where the Jacobian at some points is kept."""

    cache: BoundedCache[Jacobian]
    key: Hashable
    nbytes: int

    def find(self) -> Jacobian | None:
        return self.cache.find(self.key)

    def keep(self, jacobian: Jacobian) -> None:
        self.cache.pop(self.key)
        self.cache.add(self.key, jacobian, self.nbytes)


class SharedJacobians:
    """Those of one op. They are dropped when a program calls `f` again.

    The arguments alone would be no safe key: `f` may read data that the user changes between two
    gradients at the same point.
    """

    def __init__(self) -> None:
        self._cache: BoundedCache[Jacobian] = BoundedCache(max_count=64, max_bytes=_MOST_BYTES)
        self._calls_of_f = 0

    def slot(
        self, definition: Definition, spec: KernelSpec, space: Space, results: Sequence[int]
    ) -> KeptJacobian | None:
        """None if the Jacobian of these results is too large to keep."""
        if (calls := definition.calls_of_f.count) != self._calls_of_f:
            self._calls_of_f = calls
            self._cache.clear()
        nbytes = 4 * space.x.nbytes * space.target.results.size
        nbytes += sum(x.nbytes for x in space.operands)
        if nbytes > _MOST_BYTES:
            return None
        operands = tuple((x.shape, x.dtype, x.tobytes()) for x in space.operands)
        call = (calls, spec.kwargs, spec.argument_tree, tuple(space.moving), tuple(results))
        return KeptJacobian(self._cache, (call, space.count, operands), nbytes)
