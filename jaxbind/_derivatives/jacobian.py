"""`jacobian=`: the jvp and the vjp as products with the user's matrix, computed once per point."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._base.array_types import is_complex
from .._base.bounded_cache import BoundedCache
from .._base.kwargs import Kwargs
from .._kernels.code import Code, Ranked
from .._kernels.definition import Definition
from .._kernels.python.keys import with_generators
from .._kernels.python.python_code import PythonCall, UserFunction
from .._kernels.python.results import Store
from .._kernels.python.tree_function import Arrays
from .._kernels.role import Role
from .._kernels.source import Source
from .._kernels.spec import KernelSpec

MAX_BYTES = 256 << 20
_BYTES_OF_OBJECTS = 1024  # the Python overhead of a cached point, in addition to its arrays

Blocks = list[list[np.ndarray]]  # for each result and each argument, a matrix


class JacobianSource(Source):
    name = "jacobian"

    def __init__(self, jacobian: Any, label: str) -> None:
        if not callable(jacobian) or isinstance(jacobian, Code):
            raise TypeError(
                f"{label}: jacobian must be a Python function jacobian(args, out), not "
                f"{jacobian!r}."
            )
        self._code = _JacobianProducts(jacobian)

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        return self._code if role.order == 1 and platform == "cpu" else None


class _JacobianProducts(UserFunction):
    """Multiplies by the Jacobian, which is cached under the contents of the arguments.

    Those are small compared with the matrix.
    """

    returns_results = takes_keys = takes_one_row = works_once_per_point = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._matrices: BoundedCache[Blocks] = BoundedCache(sys.maxsize, MAX_BYTES)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return (type(self), (self.function,))

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if any(is_complex(dtype) for dtype, _ in (*args[spec.seed_starts[0] :], *out)):
            raise TypeError(
                f"{label}: jacobian= takes real arrays only. Pass real and imaginary parts as "
                "arguments of their own, or give the op a jvp and a vjp."
            )

    def python_call(self, spec: KernelSpec) -> PythonCall:
        jacobian, n_known = Kwargs(spec.kwargs).applied_to(self.function), spec.seed_starts[0]
        jacobian = with_generators(jacobian, spec)
        signature = (spec.kwargs, spec.argument_tree)

        def run(out: Arrays, args: Arrays, _: None) -> None:
            point, seeds = args[:n_known], args[n_known:]
            key = (signature, *((a.dtype, a.shape, a.tobytes()) for a in point))
            if (blocks := self._matrices.find(key)) is None:
                blocks = _blocks(jacobian, spec, point)
                size = sum(array.nbytes for row in (point, *blocks) for array in row)
                self._matrices.add(key, blocks, size + _BYTES_OF_OBJECTS)
            if spec.role.is_reverse:
                blocks = [[matrix.T for matrix in column] for column in zip(*blocks)]
            for target, row in zip(out, blocks):
                target[...] = np.reshape(sum(map(_product, row, seeds)), target.shape)

        return PythonCall(run)


def _product(matrix: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """An entry that is NaN or infinite adds nothing where its seed is zero."""
    seed = seed.ravel()
    return matrix @ seed if seed.all() else matrix[:, seed != 0] @ seed[seed != 0]


def _blocks(jacobian: Callable[..., Any], spec: KernelSpec, point: Arrays) -> Blocks:
    args, results = point[: spec.n_primals], point[spec.n_primals :]
    returned = jacobian(spec.argument_tree.unflatten(args), spec.output_tree.unflatten(results))
    template = spec.free_arguments(spec.diff_arguments)  # None stands for an integer leaf
    by_free: Any
    leaves, by_free = jax.tree.flatten(template, lambda leaf: leaf is None)
    columns = [column for column, leaf in enumerate(leaves) if leaf is not None]
    kept = [k * by_free.num_leaves + column for k in spec.diff_results for column in columns]
    pairs = [(results[k], args[i]) for k in spec.diff_results for i in spec.diff_arguments]
    matrices = [np.empty(y.shape + x.shape) for y, x in pairs]
    Store(spec.result_tree.compose(by_free), "jacobian", kept)(returned, matrices)
    flat = iter(m.reshape(y.size, x.size) for m, (y, x) in zip(matrices, pairs))
    return [[next(flat) for _ in spec.diff_arguments] for _ in spec.diff_results]
