"""`jacobian=`: the jvp and the vjp as products with the user's matrix, computed once per point."""

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from .._base.array_types import Arrays, is_complex
from .._base.bounded_cache import BoundedCache
from .._base.errors import ends_the_call
from .._base.extras import require
from .._base.kwargs import Kwargs
from .._base.owner_thread import OwnerThread
from .._base.trees import leaf_names
from .._kernels.code import Code, Ranked
from .._kernels.definition import Definition
from .._kernels.python.keys import with_generators
from .._kernels.python.object_state import holds_superlu
from .._kernels.python.objects import KeptValues
from .._kernels.python.python_code import PythonCall, UserFunction
from .._kernels.python.results import Store
from .._kernels.role import Role
from .._kernels.source import Source
from .._kernels.spec import KernelSpec
from .matrices import factors
from .matrices.blocks import Block, Matrix, Operator
from .matrices.points import point_key

MAX_BYTES = 256 << 20
_BYTES_OF_OBJECTS = 1024  # the Python overhead of a cached point, in addition to its arrays


class JacobianSource(Source):
    name = "jacobian"
    can_solve = True

    def __init__(self, jacobian: Any, label: str) -> None:
        if not callable(jacobian) or isinstance(jacobian, Code):
            raise TypeError(
                f"{label}: jacobian must be a Python function jacobian(args, out), not "
                f"{jacobian!r}."
            )
        self._code = _JacobianCode(jacobian)

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        return self._code if role.order == 1 and platform == "cpu" else None


class _Jacobian:
    """At one point. `blocks` has a row for each result and a column for each argument."""

    def __init__(self, blocks: list[list[Block]]) -> None:
        self.blocks, self.identity = blocks, object()
        self.has_operators = any(isinstance(block, Operator) for row in blocks for block in row)

    def terms(self, spec: KernelSpec, seeds: Arrays) -> list[list[tuple[Block, np.ndarray]]]:
        """For each output of a product, the blocks that add to it, each with its seed."""
        rows = list(zip(*self.blocks)) if spec.role.is_reverse else self.blocks
        used = [k for k, seed in enumerate(seeds) if seed.any()]
        return [
            [(row[k], seeds[k].ravel()) for k in used if is_needed]
            for row, is_needed in zip(rows, spec.needed or [True] * len(rows))
        ]

    def square(self, columns: Sequence[int]) -> factors.Square:
        entries = [[row[k].entries() for k in columns] for row in self.blocks]
        if all(isinstance(block, np.ndarray) for row in entries for block in row):
            return factors.Square(np.block(entries))
        sparse = require("scipy.sparse", "scipy")
        entries = [[sparse.csr_array(block) for block in row] for row in entries]
        return factors.Square(sparse.block_array(entries, format="csr"))


class _KeptJacobians(KeptValues):
    """An op's Jacobians, by point. On a worker, all its kernels find the same ones."""

    def __init__(self, name: str, identity: str | None = None) -> None:
        super().__init__(name, identity)
        self.store = self._store = BoundedCache[_Jacobian](sys.maxsize, MAX_BYTES)
        # An operator may hold SuperLU's factors, which must be freed where they were made.
        self.owner = OwnerThread(self.store, f"jaxbind {name}")
        self.has_operators = False

    def add(self, key: Hashable, jacobian: _Jacobian, point: Arrays) -> _Jacobian:
        if jacobian.has_operators and not self.has_operators:
            # This one was made before the op was known to need the owner thread.
            self.has_operators = True
            if holds_superlu(jacobian):
                return jacobian
        size = sum(each.nbytes for row in (point, *jacobian.blocks) for each in row)
        self.store.add(key, jacobian, size + _BYTES_OF_OBJECTS)
        return jacobian


class _JacobianCode(UserFunction):
    """Multiplies by the Jacobian, or solves with it."""

    returns_results = takes_keys = takes_one_row = works_once_per_point = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kept = _KeptJacobians(self.name)

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if any(is_complex(dtype) for dtype, _ in (*args[spec.seed_starts[0] :], *out)):
            raise TypeError(
                f"{label}: jacobian= takes real arrays only. Pass real and imaginary parts as "
                "arguments of their own, or give the op a jvp and a vjp."
            )

    def python_call(self, spec: KernelSpec) -> PythonCall:
        function = with_generators(Kwargs(spec.kwargs).applied_to(self.function), spec)
        kept, n_known, transposed = self._kept, spec.seed_starts[0], spec.role.is_reverse

        def compute(key: Hashable, point: Arrays) -> _Jacobian:
            kept.store.pop(key)
            return kept.add(key, _Jacobian(_blocks(function, spec, point)), point)

        def multiply(out: Arrays, point: Arrays, seeds: Arrays) -> None:
            found = kept.store.find(key := point_key(spec, point))
            terms = found.terms(spec, seeds) if found else []
            if found is None or _any_changed([block for row in terms for block, _ in row]):
                terms = compute(key, point).terms(spec, seeds)
            for target, row in zip(out, terms):
                products = (block.product(seed, transposed) for block, seed in row)
                target[...] = sum(products, np.zeros(target.size)).reshape(target.shape)

        def solve(out: Arrays, point: Arrays, seeds: Arrays) -> None:
            found = kept.store.find(key := point_key(spec, point))
            columns = [spec.diff_arguments.index(leaf) for leaf in spec.unknowns]
            if found is None or _any_changed([row[k] for row in found.blocks for k in columns]):
                found = compute(key, point)
            square, (diagonals, b) = functools.partial(found.square, columns), seeds
            identity = (found.identity, spec.unknowns)
            out[0][...] = factors.solve(identity, square, diagonals, b, transposed)

        def run(out: Arrays, args: Arrays, _: None) -> None:
            work = solve if spec.unknowns else multiply
            job = functools.partial(work, out, args[:n_known], args[n_known:])
            return kept.owner.run(job) if kept.has_operators else job()

        return PythonCall(run)


def _any_changed(blocks: Sequence[Block]) -> bool:
    return any(isinstance(block, Operator) and block.has_changed() for block in blocks)


def _blocks(jacobian: Callable[..., Any], spec: KernelSpec, point: Arrays) -> list[list[Block]]:
    # An operator may keep the arguments, so none may be a view of XLA's memory.
    point = [array if array.flags.writeable else array.copy() for array in point]
    args, results = point[: spec.n_primals], point[spec.n_primals :]
    returned = jacobian(spec.argument_tree.unflatten(args), spec.output_tree.unflatten(results))
    template = spec.free_arguments(spec.diff_arguments)  # None stands for an integer leaf
    by_free: Any
    leaves, by_free = jax.tree.flatten(template, lambda leaf: leaf is None)
    tree = spec.result_tree.compose(by_free)
    entries = Store(tree, "jacobian").leaves(returned)
    convert = functools.partial(_block, entries, tree, spec.role.is_reverse)
    return [
        [
            convert(k * len(leaves) + column, results[k], args[leaf])
            for column, leaf in enumerate(leaves)
            if leaf is not None
        ]
        for k in spec.diff_results
    ]


def _block(
    entries: list[Any], tree: Any, is_reverse: bool, index: int, y: np.ndarray, x: np.ndarray
) -> Block:
    """Converts `entries[index]`, which is the derivative of `y` with respect to `x`."""
    entry, shape, full_shape = entries[index], (y.size, x.size), y.shape + x.shape
    # Axes of length 1 do not change the order of the elements, and CasADi's vectors have one.
    given = getattr(entry, "shape", ())
    has_full_shape = [n for n in given if n != 1] == [n for n in full_shape if n != 1]
    is_operator = hasattr(entry, "matvec")
    if not (is_operator or hasattr(entry, "tocsc")):
        if has_full_shape and hasattr(entry, "reshape"):
            entries[index] = np.asanyarray(entry).reshape(full_shape)
        dense = np.empty(full_shape)
        Store(tree, "jacobian", [index]).fill(entries, [dense])
        return Matrix(dense.reshape(shape))

    name, sparse = leaf_names(tree, "jacobian")[index], require("scipy.sparse", "scipy")
    if not (is_operator or sparse.issparse(entry)):
        if not has_full_shape:
            # CasADi flattens a matrix by columns, and NumPy by rows. Only vectors are the same.
            raise ends_the_call(ValueError(_wrong_shape(name, full_shape, entry, "Pass vectors")))
        entry = entry.tocsc()
    if has_full_shape and not is_operator:
        entry = entry.reshape(shape)
    if tuple(entry.shape) != shape:
        remedy = (
            "Give it a row for each element of the result, and a column for each of the argument"
        )
        raise ends_the_call(ValueError(_wrong_shape(name, shape, entry, remedy)))
    if is_operator:
        return Operator(entry, name, is_reverse)
    if entry.dtype.kind == "c":
        raise ends_the_call(TypeError(f"{name}: expected real numbers, got {entry.dtype}."))
    # It is copied, since a finite-element code may assemble its next matrix in the same memory.
    kind = sparse.csc_array if entry.format == "csc" else sparse.csr_array
    return Matrix(kind(entry, dtype=np.float64, copy=True))


def _wrong_shape(name: str, expected: tuple[int, ...], entry: Any, remedy: str) -> str:
    came = f"a {type(entry).__name__} of shape {tuple(entry.shape)}"
    return f"{name}: expected shape {expected}, got {came}. {remedy}."
