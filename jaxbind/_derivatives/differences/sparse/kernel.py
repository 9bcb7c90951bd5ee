"""The kernels of an op with a pattern: products and solves with its sparse Jacobians."""

import dataclasses
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...._base.array_types import Types
from ...._base.bounded_cache import BoundedCache
from ...._kernels.role import JVP, VJP, Role
from ...matrices import factors
from ...matrices.points import point_key
from ..doubts import Doubt, element_name, worst_entry
from ..kernel import Kernel
from ..lines import Array, Space, Target, Values
from ..packing import Arrays, packing_of, take, types_of
from ..search import Search
from ..targets import Differenced, Function
from .entries import MissingEntry
from .jacobian import SparseJacobian, values_nearby
from .pattern import Colouring, Pattern

MAX_BYTES = 256 << 20
_BYTES_OF_OBJECTS = 4096  # the Python overhead of a kept Jacobian, in addition to its arrays
_MANY_COLOURS = 64  # with more, a few tangents get their own probes, as they do without a pattern


@dataclasses.dataclass(frozen=True)
class _Kept:
    """A Jacobian that the products and solves at its point share.

    `f` may read data that the user changes between two gradients at the same point. So once a
    program has called `f` again, the Jacobian serves only if `f` still gives the values `nearby`.

    Attributes:
        calls_of_f: The count of those calls when `nearby` was last confirmed.
        identity: Under which `factors` keeps the factors.
    """

    jacobian: SparseJacobian
    nearby: Array
    calls_of_f: int
    identity: object


class SparseJacobians:
    """What the kernels of one op share."""

    def __init__(self, sparsity: Any) -> None:
        self.pattern = Pattern(sparsity)
        self.kept: BoundedCache[_Kept] = BoundedCache(sys.maxsize, MAX_BYTES)


class SparseKernel(Kernel):
    def __init__(self, sparse: SparseJacobians, *options: Any) -> None:
        super().__init__(*options)
        self._pattern, self._kept = sparse.pattern, sparse.kept

    def compute(
        self, known: Arrays, seeds: Arrays, shape: tuple[int, int], types: Types, kept: list[int]
    ) -> Array:
        spec, is_reverse = self.spec, self.spec.role.is_reverse
        has_exact_product = is_reverse and JVP in self.runners.rules and not spec.unknowns
        if spec.role.order == 2 or has_exact_product:
            return super().compute(known, seeds, shape, types, kept)
        results = types_of(known[spec.n_primals :] or seeds * is_reverse) or types
        f = Function(self.runners, results, spec.diff_results)
        points = [take(known, np.array([k])) for k in range(shape[0])]
        packing = packing_of(types_of(seeds))
        packed = packing.pack(seeds, shape[0] * shape[1]).reshape(*shape, packing.size)
        if spec.unknowns:
            return np.stack([self._solve(f, *each) for each in zip(points, packed)])
        if is_reverse:
            pairs = zip(points, packed)
            return np.stack([self.vjp(f, point, each, kept).values for point, each in pairs])

        leaves = [i for i, seed in enumerate(seeds) if seed.any()]
        if self._colouring(f, known, leaves).n_colours > max(_MANY_COLOURS, shape[1]):
            first = self._kept.find(point_key(spec, points[0]))
            if first is None or first.jacobian.lacking(leaves):
                return super().compute(known, seeds, shape, types, kept)
        products = np.stack([self._jvp(f, *each, leaves) for each in zip(points, packed)])
        return products[..., f.results.columns_of(kept)]

    def first_derivative(self, f: Function, moving: list[int], role: Role, types: Types) -> Target:
        if role != VJP:  # a tangent takes fewer calls than any pattern
            return super().first_derivative(f, moving, role, types)
        return _SparseVjp(f, self.around, moving, role, types, self)

    def vjp(
        self,
        f: Function,
        point: Arrays,
        seeds: Array,
        leaves: Sequence[int],
        is_inner: bool = False,
    ) -> Values:
        """For the arguments `leaves`. An inner one is differenced, and judged by the outer one."""
        space, weights = self._space(f, point), f.results.conjugate(seeds)
        columns, size = space.arguments.columns_of(leaves), space.arguments.size
        kept = self._jacobian(space, point, leaves if seeds.any() else [], is_inner)
        if kept is None:
            return Values(*_nan_unless_zero(seeds, size)[None, :, columns].repeat(3, axis=0))
        jacobian, sizes = kept.jacobian, np.abs(weights)
        slope = space.arguments.conjugate(jacobian.product("slope", weights, True, size))[
            :, columns
        ]
        if not (is_inner or jacobian.has_doubts):
            return Values(slope)
        error, allowed, rounding = (
            jacobian.product(field, np.nan_to_num(sizes, posinf=0), True, size)[:, columns]
            for field in ("error", "allowed", "rounding")
        )
        extents = np.abs(space.x[:, columns]), space.unit[:, columns]
        if not is_inner and (
            worst := worst_entry(*(a.T[None] for a in (slope, error, allowed)), *extents)
        ):
            (_, k, seed), severity = worst
            (terms,) = np.nonzero(weights[seed])
            row = int(terms[0]) if len(terms) == 1 else None
            is_sum = row is None or bool(weights[seed, row] != 1)
            figures = (is_sum, slope[seed, k], error[seed, k], severity, jacobian.disagreement)
            self._report(space, row, np.arange(size)[columns][k], *figures)
        return Values(slope, rounding, error > allowed)

    def _jvp(self, f: Function, point: Arrays, tangents: Array, leaves: Sequence[int]) -> Array:
        space, size = self._space(f, point), f.results.size
        if (kept := self._jacobian(space, point, leaves if tangents.any() else [])) is None:
            return _nan_unless_zero(tangents, size)
        jacobian = kept.jacobian
        slope = jacobian.product("slope", tangents, False, size)
        if jacobian.has_doubts:
            speeds, ones = np.nan_to_num(np.abs(tangents), posinf=0), np.ones((len(tangents), 1))
            error, allowed = (
                jacobian.product(f, speeds, False, size) for f in ("error", "allowed")
            )
            if worst := worst_entry(slope[:, None], error[:, None], allowed[:, None], ones, ones):
                (seed, _, row), severity = worst
                errors = jacobian.product("error", np.eye(1, size, row), True, speeds.shape[1])[0]
                column = int(np.where(speeds[seed] > 0, errors * speeds[seed], -1).argmax())
                figures = (slope[seed, row], error[seed, row], severity, jacobian.disagreement)
                self._report(space, row, column, False, *figures)
        return slope

    def _solve(self, f: Function, point: Arrays, seeds: Array) -> Array:
        """Each row of `seeds` holds the three diagonals of `factors.solve`, and then its `b`."""
        spec, space, size = self.spec, self._space(f, point), f.results.size
        leaves = [spec.diff_arguments.index(leaf) for leaf in spec.unknowns]
        if (kept := self._jacobian(space, point, leaves)) is None:
            return np.full((len(seeds), size), np.nan)

        def square() -> factors.Square:
            every = np.arange(space.arguments.size)
            columns = [every[space.arguments.columns_of([leaf])] for leaf in leaves]
            return kept.jacobian.square(np.concatenate(columns), len(every))

        identity, is_reverse = (kept.identity, spec.unknowns), spec.role.is_reverse
        rows = seeds.reshape(len(seeds), 4, size)
        return np.stack([factors.solve(identity, square, r[:3], r[3], is_reverse) for r in rows])

    def _space(self, f: Function, point: Arrays) -> Space:
        return self.around(f, point[: self.spec.n_primals], 1, self.spec.diff_arguments)

    def _colouring(self, f: Function, known: Arrays, leaves: Sequence[int]) -> Colouring:
        return self._pattern.colouring(*self._layout(f, known), sorted(leaves))

    def _layout(self, f: Function, known: Arrays) -> tuple[Types, Types, Sequence[int]]:
        """What `Pattern` needs to know of a call. Residuals have no rows in it."""
        arguments, tree = [known[i] for i in self.spec.diff_arguments], self.spec.result_tree
        return types_of(arguments), f.types[: tree.num_leaves] if tree else f.types, f.kept

    def _jacobian(
        self, space: Space, point: Arrays, leaves: Sequence[int], is_inner: bool = False
    ) -> _Kept | None:
        """With the columns of these leaves. None if the row has failed and is to give NaN."""
        f, results = space.target, point[self.spec.n_primals :]
        assert isinstance(f, Function)
        # Without the results among its operands, XLA may drop the call of f, and nothing would
        # tell one linearisation from the next.
        key = point_key(self.spec, point) if results and leaves else None
        calls = self.runners.definition.calls_of_f.count
        kept = self._find(key, space, calls) or _Kept(
            SparseJacobian(), np.empty(0), calls, object()
        )
        if (
            not (lacking := kept.jacobian.lacking(leaves))
            or not space.arguments.size * f.results.size
        ):
            return kept
        centre = f.results.pack([results[k] for k in f.kept], 1) if results else None
        search = Search(space, centre, outermost=not is_inner)
        try:
            jacobian = kept.jacobian.extended(
                search, space, lacking, self._colouring(f, point, lacking)
            )
        except MissingEntry as missing:
            return self._refuse(space, *missing.args)
        kept = dataclasses.replace(kept, jacobian=jacobian)
        if key is not None:
            kept = (
                kept if kept.nearby.size else dataclasses.replace(kept, nearby=values_nearby(space))
            )
            self._keep(key, kept, space)
        return kept

    def _find(self, key: Hashable | None, space: Space, calls: int) -> _Kept | None:
        if (kept := self._kept.find(key)) is None or kept.calls_of_f == calls:
            return kept
        if not np.array_equal(values_nearby(space), kept.nearby, equal_nan=True):
            return None
        return self._keep(key, dataclasses.replace(kept, calls_of_f=calls), space)

    def _keep(self, key: Hashable, kept: _Kept, space: Space) -> _Kept:
        self._kept.pop(key)
        arrays = 2 * kept.nearby.nbytes + sum(x.nbytes for x in space.operands)
        self._kept.add(key, kept, kept.jacobian.nbytes + arrays + _BYTES_OF_OBJECTS)
        return kept

    def _refuse(self, space: Space, row: int, column: int) -> None:
        definition, (leaf, index) = self.runners.definition, space.arguments.locate(column)
        result = element_name(self.spec, "result", space.target.locate(row))
        argument = element_name(self.spec, "args", (space.moving[leaf], index))
        assert isinstance(space.target, Function)
        rows, columns = self._pattern.unpacked(*self._layout(space.target, space.operands))
        entry = f"[{rows[row]}, {columns[column]}]"
        message = (
            f"Differences(sparsity=) lacks the entry {entry}: {result} depends on {argument}. Add "
            "it and any others like it, or let jaxbind.sparsity(f, *args) find the pattern here."
        )
        if definition.on_failure is None:
            raise ValueError(message)
        definition.on_failure(0, f"{definition.label}: {message}")

    def _report(self, space: Space, row: int | None, column: int, *figures: Any) -> None:
        """`figures` are the last fields of `Doubt`."""
        leaf, index = space.arguments.locate(int(column))
        result = None if row is None else space.target.locate(row)
        self.doubt(
            Doubt([x[0] for x in space.operands], (space.moving[leaf], index), result, *figures)
        )


def _nan_unless_zero(seeds: Array, size: int) -> Array:
    return np.where(seeds.any(axis=1, keepdims=True), np.nan, np.zeros(size))


@dataclasses.dataclass(frozen=True)
class _SparseVjp(Differenced):
    kernel: SparseKernel

    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        spec = self.kernel.spec
        primals, seeds = operands[: spec.n_primals], operands[spec.n_primals :]
        if must_succeed:
            self.f(primals, count, must_succeed=True)
        leaves = [spec.diff_arguments.index(leaf) for leaf in self.moving]
        packed = packing_of(types_of(seeds)).pack(seeds, count)
        found = [
            self.kernel.vjp(self.f, take(primals, np.array([k])), packed[[k]], leaves, True)
            for k in range(count)
        ]
        slope, rounding, is_inexact = map(np.concatenate, zip(*found))
        return Values(slope, rounding, is_inexact != 0)
