"""The kernels of an op with a pattern: products and solves with its sparse Jacobians."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...._base.array_types import Types
from ...._kernels.role import JVP, VJP, Role
from ...matrices import factors
from ...matrices.points import point_key
from ..doubts import Doubt, Element, element_name
from ..kernel import DifferenceKernel
from ..lines import Array, Space, Target, Values
from ..options import Differences
from ..packing import Arrays, packing_of, take, types_of
from ..search import Search
from ..targets import Differenced, ExactRule, OpFunction
from . import products
from .entries import MissingEntry
from .jacobian import SparseJacobian
from .kept import KeptJacobians
from .pattern import Colouring, Pattern

_MANY_COLOURS = 64  # with more, a few tangents get their own probes, as they do without a pattern
_EXACT_IF_LINEAR = Differences(step=0.5, scheme="forward")


class SparseKernel(DifferenceKernel):
    def __init__(self, pattern: Pattern, kept: KeptJacobians, *options: Any) -> None:
        super().__init__(*options)
        self.pattern, self.kept = pattern, kept

    def compute(
        self, known: Arrays, seeds: Arrays, shape: tuple[int, int], types: Types, kept: list[int]
    ) -> Array:
        spec, is_reverse = self.spec, self.spec.role.is_reverse
        if spec.role.order == 2:
            return super().compute(known, seeds, shape, types, kept)
        results = types_of(known[spec.n_primals :]) or (types_of(seeds) if is_reverse else types)
        f = OpFunction(self.runners, results, spec.diff_results)
        points = (_Point(self, f, take(known, np.array([k]))) for k in range(shape[0]))
        packing = packing_of(types_of(seeds))
        pairs = zip(points, packing.pack(seeds, shape[0] * shape[1]).reshape(*shape, packing.size))
        if spec.unknowns:
            return np.stack([point.solve(rows) for point, rows in pairs])
        if is_reverse:
            return np.stack([point.vjp(rows, kept).values for point, rows in pairs])

        leaves = [i for i, seed in enumerate(seeds) if seed.any()]
        first = _Point(self, f, take(known, np.array([0])))
        is_costly = first.colouring(leaves).n_colours > max(_MANY_COLOURS, shape[1])
        if is_costly and first.kept_jacobian().lacking(leaves):
            return super().compute(known, seeds, shape, types, kept)
        tangents = np.stack([point.jvp(rows, leaves) for point, rows in pairs])
        return tangents[..., f.results.columns_of(kept)]

    def first_derivative(
        self, f: OpFunction, moving: list[int], role: Role, types: Types
    ) -> Target:
        if role != VJP:  # a tangent takes fewer calls than any pattern
            return super().first_derivative(f, moving, role, types)
        return _SparseVjp(f, self.around, moving, role, types, self)


class _Point:
    """The op's arguments, and its results if they are known. Each array has one row.

    Below, `leaves` are positions among the arguments that have derivatives. Seeds are packed, and
    have any number of rows. An inner point serves the search for a second derivative, which judges
    its errors.
    """

    def __init__(
        self, kernel: SparseKernel, f: OpFunction, arrays: Arrays, is_inner: bool = False
    ) -> None:
        spec = kernel.spec
        self._kernel, self._spec, self._f, self._is_inner = kernel, spec, f, is_inner
        self._arrays, self._results = arrays, arrays[spec.n_primals :]
        x = arrays[: spec.n_primals]
        self._space = kernel.around(f, x, 1, spec.diff_arguments)
        self._centre = (
            f.results.pack([self._results[k] for k in f.kept], 1) if self._results else None
        )
        if JVP in kernel.runners.rules:
            # The op's own jvp is linear in the tangents, so its differences are the exact entries.
            rule = ExactRule(f, JVP, f.results.types, range(len(f.kept)))
            operands = [*x, *(np.zeros_like(x[i]) for i in spec.diff_arguments)]
            moving = range(len(x), len(operands))
            self._space = Space(rule, operands, 1, moving, _EXACT_IF_LINEAR, None)
            self._centre = np.zeros((1, f.results.size))
        # What `Pattern` needs to know of the call. Residuals have no rows in it.
        results = f.types[: spec.result_tree.num_leaves] if spec.result_tree else f.types
        self._layout = (self._space.arguments.types, results, f.kept)

    def jvp(self, tangents: Array, leaves: Sequence[int]) -> Array:
        if (jacobian := self._jacobian(leaves if tangents.any() else [])) is None:
            return _nan_unless_zero(tangents, self._f.results.size)
        values, inexact = products.jvp(jacobian, self._space, tangents)
        self._report(inexact, jacobian)
        return values

    def vjp(self, cotangents: Array, leaves: Sequence[int]) -> Values:
        columns = self._space.arguments.columns_of(leaves)
        if (jacobian := self._jacobian(leaves if cotangents.any() else [])) is None:
            failed = _nan_unless_zero(cotangents, self._space.arguments.size)[:, columns]
            return Values(failed, failed, failed != 0)
        values, inexact = products.vjp(jacobian, self._space, cotangents, columns, self._is_inner)
        self._report(inexact, jacobian)
        return values

    def solve(self, seeds: Array) -> Array:
        """Each row of `seeds` holds the three diagonals of `factors.solve`, and then its `b`."""
        spec, arguments, size = self._spec, self._space.arguments, self._f.results.size
        leaves = [spec.diff_arguments.index(leaf) for leaf in spec.unknowns]
        if (jacobian := self._jacobian(leaves)) is None:
            return np.full((len(seeds), size), np.nan)

        def square() -> factors.Square:
            columns = [np.arange(arguments.size)[arguments.columns_of([i])] for i in leaves]
            return jacobian.square(np.concatenate(columns), arguments.size)

        identity, is_reverse = (jacobian.identity, spec.unknowns), spec.role.is_reverse
        rows = seeds.reshape(len(seeds), 4, size)
        return np.stack([factors.solve(identity, square, r[:3], r[3], is_reverse) for r in rows])

    def colouring(self, leaves: Sequence[int]) -> Colouring:
        return self._kernel.pattern.colouring(*self._layout, leaves)

    def kept_jacobian(self) -> SparseJacobian:
        """It has no columns if none is kept."""
        return self._kernel.kept.find(self._key, self._space, self._calls_of_f) or SparseJacobian()

    @functools.cached_property
    def _key(self) -> Hashable | None:
        # Without the results among its operands, XLA may drop the call of f, and nothing would
        # tell one linearisation from the next.
        return point_key(self._spec, self._arrays) if self._results else None

    @property
    def _calls_of_f(self) -> int:
        return self._kernel.runners.definition.calls_of_f.count

    def _jacobian(self, leaves: Sequence[int]) -> SparseJacobian | None:
        """With the columns of these leaves. None if the row has failed and is to give NaN."""
        space, calls_of_f = self._space, self._calls_of_f
        if not (leaves and space.arguments.size and self._f.results.size):
            return SparseJacobian()
        jacobian = self.kept_jacobian()
        if not (lacking := jacobian.lacking(leaves)):
            return jacobian
        search = Search(space, self._centre, outermost=not self._is_inner)
        try:
            jacobian = jacobian.extended(search, space, lacking, self.colouring(lacking))
        except MissingEntry as missing:
            self._refuse(*missing.args)
            return None
        if self._key:
            self._kernel.kept.keep(self._key, space, calls_of_f, jacobian)
        return jacobian

    def _refuse(self, row: int, column: int) -> None:
        definition = self._kernel.runners.definition
        rows, columns = self._kernel.pattern.unpacked(*self._layout)
        result = element_name(self._spec, "result", self._f.locate(row))
        argument = element_name(self._spec, "args", self._argument(column))
        message = (
            f"Differences(sparsity=) lacks the entry [{rows[row]}, {columns[column]}]: {result} "
            f"depends on {argument}. Add it and any others like it, or let "
            "jaxbind.sparsity(f, *args) find the pattern at these arguments."
        )
        if definition.on_failure is None:
            raise ValueError(message)
        definition.on_failure(0, f"{definition.label}: {message}")

    def _report(self, inexact: products.Inexact | None, jacobian: SparseJacobian) -> None:
        if inexact is None or self._is_inner:
            return
        row, column, is_sum, slope, error, severity = inexact
        operands, argument = [x[0] for x in self._space.operands], self._argument(column)
        result, values = None if row is None else self._f.locate(row), jacobian.disagreement
        doubt = Doubt(operands, argument, result, is_sum, slope, error, severity, values)
        self._kernel.doubt(doubt)

    def _argument(self, column: int) -> Element:
        leaf, index = self._space.arguments.locate(column)
        return self._spec.diff_arguments[leaf], index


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
        found = [
            _Point(self.kernel, self.f, take(primals, np.array([k])), True).vjp(seed[None], leaves)
            for k, seed in enumerate(packing_of(types_of(seeds)).pack(seeds, count))
        ]
        return Values(*map(np.concatenate, zip(*found)))
