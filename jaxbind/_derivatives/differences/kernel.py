"""The kernels that finite differences supply. Each gets all the rows of a call at once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._base.array_types import ArrayType, Types
from ..._kernels.role import JVP, VJP, Role
from .derivative import Derivative
from .doubts import Doubt
from .jacobian import SharedJacobians
from .lines import Array, Space, Target, batches
from .options import Differences, bounds_of, scales_of
from .packing import Arrays, packing_of, types_of
from .rows import Rows
from .targets import Differenced, ElementwiseOpFunction, ExactRule, OpFunction, Runners


class DifferenceKernel:
    """A jvp or a vjp, of the first or the second order."""

    def __init__(
        self,
        runners: Runners,
        options: Differences,
        on_doubt: Callable[[Doubt, str], None],
        shared: SharedJacobians,
    ) -> None:
        self.runners, self.spec, self.options = runners, runners.spec, options
        self.bounds, self.scales = bounds_of(options, self.spec), scales_of(options, self.spec)
        runners.history.bounds = self.bounds
        self._on_doubt, self._shared = on_doubt, shared

    def __call__(self, out: Arrays, args: Arrays, _: None) -> None:
        spec = self.spec
        n_known = spec.n_primals + spec.n_results
        # At the second order the inner seeds are part of what is differenced: no rows share it.
        rows = Rows(args, out, spec.n_levels, n_known if spec.role.order == 1 else len(args))
        types = tuple(ArrayType(x.shape[spec.n_levels :], x.dtype) for x in out)
        kept = [i for i in range(len(out)) if not spec.needed or spec.needed[i]]
        results = packing_of(tuple(types[i] for i in kept))
        totals = [rows.accumulator(array) for array in out]
        row_size = sum(math.prod(x.shape[spec.n_levels :]) for x in (*args, *out))
        self.runners.failure = ""
        with np.errstate(all="ignore"):  # probes may leave the domain
            for points in batches(rows.n_points if rows.n_seeds else 0, rows.n_seeds * row_size):
                known = [rows.at_points(x, points) for x in args[:n_known]]
                seeds = [rows.in_rows(x, points) for x in args[n_known:]]
                shape = (points.stop - points.start, rows.n_seeds)
                found = self.compute(known, seeds, shape, types, kept)
                found = found.reshape(math.prod(shape), results.size)
                for i, values in zip(kept, results.unpack(found, keep_wide=True)):
                    rows.add(totals[i], points, values)
            for array, total in zip(out, totals):
                array[...] = total

    def compute(
        self, known: Arrays, seeds: Arrays, shape: tuple[int, int], types: Types, kept: list[int]
    ) -> Array:
        """The outputs `kept`, packed, for `shape[1]` rows at each of `shape[0]` points."""
        spec, rules, count = self.spec, self.runners.rules, shape[0]
        x, results = known[: spec.n_primals], known[spec.n_primals :]
        n_outer = len(spec.diff_arguments) if spec.role.order == 2 else 0
        outer, seeds = seeds[:n_outer], seeds[n_outer:]
        if spec.role.is_reverse:
            role, moving = VJP, [spec.diff_arguments[i] for i in kept]
            f = OpFunction(self.runners, types_of(results or seeds), spec.diff_results)
        else:
            role, moving = JVP, list(spec.diff_arguments)
            wanted = [spec.diff_results[i] for i in kept]
            f = OpFunction(self.runners, types_of(results) or types, wanted)

        if spec.role.order == 2:
            target = self.first_derivative(f, moving, role, tuple(types[i] for i in kept))
            if rules:
                target = ExactRule(f, role, types, kept)
            space = self.around(target, [*x, *seeds], count, spec.diff_arguments)
            return Derivative(space, None, self.doubt).jvp(_packed(outer, shape)).values
        if role == VJP and JVP in rules:
            rule = ExactRule(f, VJP, types, kept)
            return rule.transposed(known, types_of(seeds), _packed(seeds, shape), True)
        centre = f.results.pack([results[i] for i in f.kept], count) if results else None
        space = self.around(f, x, count, moving)
        # Without the results among its operands, XLA may drop the call of f, and nothing would
        # tell one linearisation from the next.
        slot = self._shared.slot(self.runners.definition, spec, space, f.kept) if results else None
        derivative = Derivative(space, centre, self.doubt, slot)
        return (derivative.vjp if role == VJP else derivative.jvp)(_packed(seeds, shape)).values

    def first_derivative(
        self, f: OpFunction, moving: list[int], role: Role, types: Types
    ) -> Target:
        """What a second derivative takes differences of, if the op has no rule."""
        return Differenced(f, self.around, moving, role, types)

    def around(self, target: Target, operands: Arrays, count: int, moving: Sequence[int]) -> Space:
        return Space(target, operands, count, moving, self.options, self.bounds, scales=self.scales)

    def doubt(self, doubt: Doubt) -> None:
        self._on_doubt(doubt, self.runners.failure)


class PartialKernel(DifferenceKernel):
    """A partial derivative of an elementwise op, with respect to each of `spec.partials`."""

    def compute(
        self, known: Arrays, seeds: Arrays, shape: tuple[int, int], types: Types, kept: list[int]
    ) -> Array:
        *inner, outer = self.spec.partials
        target: Target
        target = f = ElementwiseOpFunction(self.runners, types, kept)
        if inner:
            target = Differenced(f, self.around, inner, None, f.results.types)
        space = self.around(target, known, shape[0], [outer])
        values = Derivative(space, None, self.doubt).along_first_column().values
        return np.repeat(values, shape[1], axis=0)


def _packed(seeds: Arrays, shape: tuple[int, int]) -> Array:
    packing = packing_of(types_of(seeds))
    return packing.pack(seeds, math.prod(shape)).reshape(*shape, packing.size)
