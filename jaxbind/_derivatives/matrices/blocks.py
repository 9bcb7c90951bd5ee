"""The derivative of one result with respect to one argument, both flattened."""

import functools
from typing import Any

import numpy as np

from ..._base.errors import ends_the_call

# The matrix then takes 2 GB in double precision, and about three copies of it are alive.
MAX_DENSE_UNKNOWNS = 16_000

# What an operator holds cannot be measured. At this size an op keeps those of a few points.
_ASSUMED_BYTES = 32 << 20


class Matrix:
    """A NumPy array, or a SciPy sparse array by rows or by columns. Nobody else may change it."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        is_dense = isinstance(matrix, np.ndarray)
        parts = [matrix] if is_dense else [matrix.data, matrix.indices, matrix.indptr]
        self.nbytes = sum(part.nbytes for part in parts)
        self._is_finite = bool(np.isfinite(parts[0]).all())

    def product(self, seed: np.ndarray, transposed: bool) -> np.ndarray:
        """An entry that is NaN or infinite adds nothing where its seed is zero."""
        matrix = self._transposed if transposed else self._matrix
        if not self._is_finite or (isinstance(matrix, np.ndarray) and not seed.all()):
            (used,) = np.nonzero(seed)
            return matrix[:, used] @ seed[used]
        return matrix @ seed

    def entries(self) -> Any:
        return self._matrix

    @functools.cached_property
    def _transposed(self) -> Any:
        return self._matrix.T


class Operator:
    """Something with `matvec` and `rmatvec`, as SciPy's `LinearOperator` has.

    It cannot be copied, and it may read a solver or a work array that a later call overwrites. So
    it takes one product at once, which `has_changed` repeats.
    """

    nbytes = _ASSUMED_BYTES

    def __init__(self, operator: Any, name: str, transposed: bool) -> None:
        """`transposed` is the mode that is wanted now. The operator may lack the other."""
        self._operator, self._name = operator, name
        seed = np.random.default_rng(0).uniform(1, 2, operator.shape[not transposed])
        self._probe = (seed, transposed)
        self._first = self.product(*self._probe)

    def product(self, seed: np.ndarray, transposed: bool) -> np.ndarray:
        method, mode = ("rmatvec", "reverse") if transposed else ("matvec", "forward")
        try:
            result = np.ravel(getattr(self._operator, method)(seed.astype(np.float64)))
        except NotImplementedError:
            error = TypeError(f"{self._name} has no {method}, which {mode} mode needs. Add one.")
            raise ends_the_call(error) from None
        if np.iscomplexobj(result):
            raise ends_the_call(TypeError(f"{self._name}: {method} must return real numbers."))
        return result.astype(np.float64)

    def has_changed(self) -> bool:
        return not np.allclose(self.product(*self._probe), self._first, 1e-10, 0, equal_nan=True)

    def entries(self) -> np.ndarray:
        size = self._operator.shape[1]
        if size > MAX_DENSE_UNKNOWNS:
            error = ValueError(
                f"{self._name} is an operator with {size:,} columns, which cannot be factorised. "
                "Return a sparse matrix, or pass linear_solve= to jaxbind.implicit."
            )
            raise ends_the_call(error)
        columns = np.empty(self._operator.shape[::-1])
        for j in range(size):
            columns[j] = self.product(np.eye(1, size, j)[0], False)
        return columns.T


Block = Matrix | Operator
