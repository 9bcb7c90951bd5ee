"""The Schur form of a balanced matrix, in which matrix equations are triangular."""

from typing import NamedTuple

import numpy as np

from jaxbind._base.extras import require

from .._arrays import double

scipy_linalg = require("scipy.linalg", "scipy")

EPSILON = np.finfo(np.float64).eps


def balanced(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`b` and `scale` with `a = scale[:, None] * b / scale`, exactly, and `b` of least norm.

    Rounding errors are in proportion to the norm, so this undoes a bad choice of units.
    """
    a = double(a)
    b, _, _, scale, _ = scipy_linalg.get_lapack_funcs("gebal", [a])(a, scale=1, permute=0)
    return b, scale


def largest_first(a: np.ndarray) -> np.ndarray:
    """The order of rows and columns in which LAPACK keeps a graded matrix's small eigenvalues."""
    return np.argsort(-abs(np.diag(a)), kind="stable")


class Schur(NamedTuple):
    """A matrix as `basis @ triangle @ inverse`, where `triangle` is upper triangular."""

    basis: np.ndarray
    triangle: np.ndarray
    inverse: np.ndarray


def schur(a: np.ndarray) -> Schur:
    b, scale = balanced(a)
    order = largest_first(b)
    triangle, unitary = scipy_linalg.schur(b[np.ix_(order, order)])
    if not np.iscomplexobj(b):
        triangle, unitary = scipy_linalg.rsf2csf(triangle, unitary)
    unitary = unitary[np.argsort(order)]
    return Schur(scale[:, None] * unitary, triangle, unitary.conj().T / scale)
