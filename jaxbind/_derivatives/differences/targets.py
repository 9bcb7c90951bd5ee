"""What differences are taken of: `f`, a first-order rule, or a first derivative by differences."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..._base.array_types import ArrayType, Types
from ..._kernels.batch import BatchRunner
from ..._kernels.definition import Definition
from ..._kernels.history import HistoryTest
from ..._kernels.role import JVP, VJP, F, Role
from ..._kernels.spec import GIVEN, KernelSpec
from .derivative import Derivative
from .jacobian import contract
from .lines import Array, Space, Target, Values, batches
from .packing import Arrays, Packing, packing_of, take, types_of, widened


class Runners:
    """Runs `f` and the first-order rules of one call's op.

    Attributes:
        rules: The source of each first-order role that needs no differences.
        history: Fails if `f` depends on its earlier calls, as code with state may.
        failure: The message of the latest point that failed.
    """

    def __init__(self, definition: Definition, spec: KernelSpec, rules: dict[Role, str]) -> None:
        self.definition, self.spec, self.rules = definition, spec, rules
        self.failure = ""
        self._specs = {F: spec.replace(role=F, source=GIVEN, n_results=0, needed=())}
        for role, source in rules.items():
            needed = spec.needed if role.is_reverse and spec.role.is_reverse else ()
            self._specs[role] = spec.replace(role=role, source=source, needed=needed)
        self.history = HistoryTest(definition, self._specs[F])
        self._runners = {role: BatchRunner(definition, each) for role, each in self._specs.items()}

    def run(
        self, role: Role, operands: Arrays, types: Types, count: int, must_succeed: bool
    ) -> list[np.ndarray]:
        out = [np.empty((count, *shape), dtype) for shape, dtype in types]
        if self.spec.elementwise:  # such a kernel takes runs of every operand
            operands = [np.broadcast_to(x, count) for x in operands]
        if role == F:
            self.history.require(operands, types)
        if failures := self._runners[role](operands, out):
            self.failure = failures[min(failures)]
            if must_succeed and self.definition.on_failure is None:
                raise RuntimeError(self.failure)
        return out

    def may_take_double(self, roles: Sequence[Role]) -> bool:
        """Compiled code would misread the wider numbers, but most Python follows its arguments."""
        codes = (self.definition.codes(role, self._specs[role].source)["cpu"] for role in roles)
        return all(code.function is not None for code in codes)


@dataclasses.dataclass(frozen=True)
class OpFunction(Target):
    """`f`, of whose results with the `types` those at the positions `kept` count.

    Attributes:
        is_on_trial: The op was not made for these types, so any error means only "not in double".
    """

    runners: Runners
    types: Types
    kept: Sequence[int]
    is_on_trial: bool = False

    @functools.cached_property
    def results(self) -> Packing:  # type: ignore[override]
        return packing_of(tuple(self.types[i] for i in self.kept))

    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        out = self.run(F, operands[: self.runners.spec.n_primals], self.types, count, must_succeed)
        return Values(self.results.pack([out[i] for i in self.kept], count))

    def run(
        self, role: Role, operands: Arrays, types: Types, count: int, must_succeed: bool
    ) -> list[np.ndarray]:
        try:
            return self.runners.run(role, operands, types, count, must_succeed)
        except RuntimeError as error:
            if not self.is_on_trial or "KeyboardInterrupt" in str(error):
                raise
        return [np.full((count, *t.shape), np.nan if t.inexact else 0, t.dtype) for t in types]

    def locate(self, column: int) -> tuple[int, tuple[int, ...]]:
        position, index = self.results.locate(column)
        return self.kept[position], index

    def in_double(self, operands: Arrays) -> "OpFunction | None":
        if not self.runners.may_take_double([F]):
            return None
        return dataclasses.replace(self, types=widened(self.types), is_on_trial=True)


class ElementwiseOpFunction(OpFunction):
    def in_double(self, operands: Arrays) -> OpFunction | None:
        # After a batch has failed each element runs alone, which is too slow a way to find out.
        double = super().in_double(operands)
        if double is None or isinstance(self.runners.definition.f.function, np.ufunc):
            return double
        self.runners.failure = ""
        double([x[:1] for x in operands], 1)
        return None if self.runners.failure else double


@dataclasses.dataclass(frozen=True)
class ExactRule(Target):
    """The exact jvp or vjp. Its operands are the arguments, then the seeds.

    Attributes:
        role: Which of the two. If the op has only the other, that is transposed.
        kept: The outputs that count.
    """

    f: OpFunction
    role: Role
    types: Types
    kept: Sequence[int]

    @functools.cached_property
    def results(self) -> Packing:  # type: ignore[override]
        return packing_of(tuple(self.types[i] for i in self.kept))

    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        f, spec = self.f, self.f.runners.spec
        primals, seeds = list(operands[: spec.n_primals]), operands[spec.n_primals :]
        if spec.n_results:  # the rules read the results, which have moved too
            primals += f.run(F, primals, f.types, count, must_succeed)
        if self.role in f.runners.rules:
            out = self._run(self.role, [*primals, *seeds], self.types, count, must_succeed)
            return Values(self.results.pack([out[i] for i in self.kept], count))
        weights = packing_of(types_of(seeds)).pack(seeds, count)[:, None]
        return Values(self.transposed(primals, types_of(seeds), weights, must_succeed)[:, 0])

    def transposed(
        self, primals: Arrays, seed_types: Types, seeds: Array, must_succeed: bool
    ) -> Array:
        """From the other rule, on each basis vector. Each point has any number of packed seeds."""
        other, packed = JVP if self.role == VJP else VJP, packing_of(seed_types)
        weights, size = packed.conjugate(seeds), self.results.size
        answer = np.zeros((len(seeds), size, seeds.shape[1]))
        is_wanted = (seeds != 0).any(axis=(1, 2))
        points, columns = np.nonzero(np.broadcast_to(is_wanted[:, None], answer.shape[:2]))
        each = size + seeds[0].size + sum(x[0].size for x in primals if len(x) > 1)
        for batch in batches(len(points), each if len(seeds) > 1 else size + packed.size):
            at, count = points[batch], batch.stop - batch.start
            basis = np.zeros((count, size))
            basis[np.arange(count), columns[batch]] = 1
            vectors = [np.zeros((1, *shape), dtype) for shape, dtype in self.types]
            for i, vector in zip(self.kept, self.results.unpack(basis)):
                vectors[i] = vector
            out = self._run(other, [*take(primals, at), *vectors], seed_types, count, must_succeed)
            answer[at, columns[batch]] = contract(weights, at, packed.pack(out, count))
        return self.results.conjugate(answer.transpose(0, 2, 1))

    def _run(
        self, role: Role, operands: Arrays, types: Types, count: int, must_succeed: bool
    ) -> list[np.ndarray]:
        if role == VJP and (dtypes := self.f.runners.spec.vjp_dtypes):
            types = tuple(ArrayType(t.shape, np.dtype(name)) for t, name in zip(types, dtypes))
            types = widened(types) if self.f.is_on_trial else types
        return self.f.run(role, operands, types, count, must_succeed)

    def in_double(self, operands: Arrays) -> "ExactRule | None":
        f, runners = self.f.in_double(operands), self.f.runners
        if f is None or not runners.may_take_double(list(runners.rules)):
            return None
        return dataclasses.replace(self, f=f, types=widened(self.types))


@dataclasses.dataclass(frozen=True)
class Differenced(Target):
    """A first derivative of `f` by differences. Its operands are the arguments, then any seeds.

    Attributes:
        around: Gives the `Space` of a target, operands, their number of rows and those that move.
        moving: The arguments that it is taken with respect to.
        role: `JVP` or `VJP`, or None for the partial derivative of an elementwise function.
    """

    f: OpFunction
    around: Callable[[Target, Arrays, int, Sequence[int]], Space]
    moving: Sequence[int]
    role: Role | None
    types: Types
    is_estimate = True

    @functools.cached_property
    def results(self) -> Packing:  # type: ignore[override]
        return packing_of(self.types)

    def __call__(self, operands: Arrays, count: int, *, must_succeed: bool = False) -> Values:
        n_primals = self.f.runners.spec.n_primals
        primals, seeds = operands[:n_primals], operands[n_primals:]
        centre = self.f(primals, count, must_succeed=must_succeed).values
        derivative = Derivative(self.around(self.f, primals, count, self.moving), centre)
        if self.role is None:
            return derivative.along_first_column()
        packed = packing_of(types_of(seeds)).pack(seeds, count)[:, None]
        found = (derivative.vjp if self.role == VJP else derivative.jvp)(packed)
        return Values(*(np.asarray(field)[:, 0] for field in found))

    def in_double(self, operands: Arrays) -> "Differenced | None":
        f = self.f.in_double(operands)
        return None if f is None else dataclasses.replace(self, f=f, types=widened(self.types))

    def reference(self) -> Target:
        return self.f
