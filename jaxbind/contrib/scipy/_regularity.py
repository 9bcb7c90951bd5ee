"""Tests that a factorised matrix is regular, to the precision of its entries.

An LU factorisation notices only a pivot that is exactly zero, and rounding seldom leaves one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._rounding import MAX_CHANGE, REMEDY, SINGLE_ROUNDING, is_single, rounding_errors

Array = np.ndarray

# Beyond this condition number, not even two digits of a solution are right.
_MAX_CONDITION = 0.01 / np.finfo(np.float64).eps
_SAFE_IN_SINGLE = 1e-3 / SINGLE_ROUNDING
_NULL_SPACE = (
    "Remove its null space, for instance with a boundary condition, or add a multiple of the "
    "identity."
)


def singular(function: str) -> Exception:
    return np.linalg.LinAlgError(
        f"{function}: the matrix is singular to double precision. {_NULL_SPACE}"
    )


def require_regular(
    function: str, entries: Array, assemble: Callable[[Array], Any], solve: Callable[[Array], Array]
) -> None:
    """`assemble(entries)` is the sparse matrix A, and `solve(b)` is `inv(A) @ b`."""
    with np.errstate(all="ignore"):
        condition, weakest = _condition(abs(assemble(entries)), solve)
        if condition >= _MAX_CONDITION:
            raise singular(function)
        if is_single(entries.dtype) and condition > _SAFE_IN_SINGLE:
            errors = (assemble(each) for each in rounding_errors(entries) if each.any())
            changes = (_change(error, solve, weakest) for error in errors)
            if any(change > MAX_CHANGE for change in changes):
                raise np.linalg.LinAlgError(
                    f"{function}: the matrix is singular to single precision, so the rounding of "
                    f"its entries decides the solution. {_NULL_SPACE} If it has none, its entries "
                    f"need more digits. {REMEDY}"
                )


def _condition(magnitudes: Any, solve: Callable[[Array], Array]) -> tuple[float, Array]:
    """An estimate of the condition number, and a vector near the direction that A shrinks most.

    This is a power iteration for the condition number under the best scaling of rows and columns.
    A matrix that is not badly scaled needs only the first step. The estimate is NaN if a solve
    overflows, as in a long recurrence that grows, which does not make a matrix singular.
    """
    rng = np.random.default_rng(0)
    sizes = magnitudes @ np.ones(magnitudes.shape[1])
    for _ in range(3):
        weakest = solve(sizes * rng.uniform(0, 2, len(sizes)))
        grown = magnitudes @ abs(weakest)
        condition = np.max(grown / sizes) if np.isfinite(grown).all() else np.nan
        if not condition >= _MAX_CONDITION:
            break
        sizes = grown
    return condition, weakest


def _change(error: Any, solve: Callable[[Array], Array], weakest: Array) -> float:
    """The spectral radius of `inv(A) @ error`, which is the relative change of a solution."""
    first = solve(error @ (weakest / abs(weakest).max()))
    size = abs(first).max()
    return abs(solve(error @ first)).max() / size if size > MAX_CHANGE / 100 else size
