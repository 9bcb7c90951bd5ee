"""Solves with the Jacobian of an op, by LU factors that all the solves at a point share."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ..._base.bounded_cache import BoundedCache
from ..._base.extras import require
from ..._base.owner_thread import OwnerThread
from .points import contents

MAX_BYTES = 512 << 20
_BYTES_OF_OBJECTS = 1 << 16  # what SuperLU allocates for the smallest matrix
_LONGEST_LINE = 500  # a row or a column with more entries counts as dense

# `solve(b, transposed)`
Solve = Callable[[np.ndarray, bool], np.ndarray]

_store: BoundedCache[Solve] = BoundedCache(sys.maxsize, MAX_BYTES)
_owner = OwnerThread(_store, "jaxbind implicit")


class Square(NamedTuple):
    """The part J of a Jacobian that belongs to the unknowns. Each is a NumPy or a sparse array.

    Attributes:
        entries: J.
        errors: How far each entry may be off, if that is more than its rounding.
    """

    entries: Any
    errors: Any = None


def solve(
    identity: Hashable,
    make_square: Callable[[], Square],
    diagonals: np.ndarray,
    b: np.ndarray,
    transposed: bool,
) -> np.ndarray:
    """Solves with diag(left) J diag(right) + diag(shift), or gives NaN if that is singular.

    `diagonals` has those three as its rows. `identity` stands for J, and for no other matrix ever.
    """
    key, b = (identity, contents(diagonals)), b.astype(np.float64)
    result = _owner.run(functools.partial(_solve_if_kept, key, b, transposed))
    if result is None:
        # This may run the user's code, which belongs on the thread that holds the op's lock.
        square = _combined(make_square(), *diagonals.astype(np.float64))
        result = _owner.run(functools.partial(_factorise_and_solve, key, square, b, transposed))
    return result


def _solve_if_kept(key: Hashable, b: np.ndarray, transposed: bool) -> np.ndarray | None:
    kept = _store.find(key)
    return None if kept is None else kept(b, transposed)


def _factorise_and_solve(
    key: Hashable, square: Square, b: np.ndarray, transposed: bool
) -> np.ndarray:
    solve, nbytes = _factorise(square.entries)
    if square.errors is not None and _is_singular_within(square.errors, solve):
        solve, nbytes = _no_solution, 0
    return _store.add(key, solve, nbytes + 3 * b.nbytes + _BYTES_OF_OBJECTS)(b, transposed)


def _combined(square: Square, left: np.ndarray, right: np.ndarray, shift: np.ndarray) -> Square:
    entries, errors = square
    if not ((left == 1).all() and (right == 1).all()):
        entries = _scaled(entries, left, right)
        errors = None if errors is None else _scaled(errors, np.abs(left), np.abs(right))
    if shift.any():
        entries = entries + require("scipy.sparse", "scipy").diags_array(shift)
    return Square(entries, errors)


def _scaled(matrix: Any, left: np.ndarray, right: np.ndarray | None = None) -> Any:
    """A row or a column whose factor is zero becomes zero, even if it was not finite."""
    diagonal = require("scipy.sparse", "scipy").diags_array
    matrix = diagonal(left).tocsr() @ matrix
    return matrix if right is None else matrix @ diagonal(right).tocsc()


def _factorise(matrix: Any) -> tuple[Solve, int]:
    """Returns the solve, and the size of its factors."""
    is_dense = isinstance(matrix, np.ndarray)
    sizes = abs(matrix) @ np.ones(matrix.shape[1])
    if not (sizes.size and np.isfinite(sizes).all() and sizes.all()):
        return _no_solution, 0
    # An equation whose terms are far smaller than another's is scaled up, so that the choice of
    # pivots does not depend on the equations' units.
    row_scales = np.maximum(1, sizes.max() / (100 * sizes))
    if row_scales.max() > 1:
        matrix = _scaled(matrix, row_scales)
    inner, nbytes = _dense_lu(matrix) if is_dense else _sparse_lu(matrix)

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        with np.errstate(all="ignore"):
            return row_scales * inner(b, True) if transposed else inner(row_scales * b, False)

    return solve, nbytes


def _dense_lu(matrix: np.ndarray) -> tuple[Solve, int]:
    lapack = require("scipy.linalg.lapack", "scipy")
    factors, pivots, zero_pivot = lapack.dgetrf(matrix)
    if zero_pivot:
        return _no_solution, 0
    return lambda b, transposed: lapack.dgetrs(factors, pivots, b, transposed)[0], factors.nbytes


def _sparse_lu(matrix: Any) -> tuple[Solve, int]:
    # `splu` sorts its argument in place, and another thread may be multiplying by the original.
    matrix = matrix.tocsc(copy=True)
    try:
        factors = require("scipy.sparse.linalg", "scipy").splu(matrix, **_ordering(matrix))
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return _no_solution, 0
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N"), 12 * factors.nnz


def _ordering(matrix: Any) -> dict[str, Any]:
    """A diagonally dominant matrix, as diffusion gives, needs no pivoting.

    An ordering that keeps the diagonal then makes the factors half as large. On other matrices it
    can take a thousand times as long, and finding it takes quadratic time if a line is dense.
    """
    sizes = abs(matrix) @ np.ones(matrix.shape[1])
    is_dominant = (2.000001 * np.abs(matrix.diagonal()) >= sizes).all()
    longest = max(np.diff(matrix.indptr).max(), np.bincount(matrix.indices).max())
    if not is_dominant or longest > _LONGEST_LINE:
        return {}
    return dict(permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _no_solution(b: np.ndarray, transposed: bool) -> np.ndarray:
    return np.full_like(b, np.nan)


def _is_singular_within(errors: Any, solve: Solve) -> bool:
    """Whether errors of this size in the entries may change a solve's result by a tenth.

    Errors make a singular matrix A look regular, though its solves are then all error. The power
    method estimates the largest eigenvalue of A⁻¹E for errors E of random signs. That is near 1
    for such a matrix, and it does not depend on the units of the equations or the unknowns.
    """
    random = np.random.default_rng(0)
    perturbation = errors.copy()
    perturbation.data = perturbation.data * random.choice([-1.0, 1.0], perturbation.nnz)
    first = solve(perturbation @ random.uniform(1, 2, errors.shape[1]), False)
    second = solve(perturbation @ first, False)
    return bool(np.abs(second).max() > 0.1 * np.abs(first).max())
