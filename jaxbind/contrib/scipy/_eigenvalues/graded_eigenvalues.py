"""Recovers the small eigenpairs of a Hermitian pencil whose entries differ greatly in size.

LAPACK's errors are in proportion to the largest eigenvalue, so a penalty of 1e20 leaves no digit of
the others. But its vectors V do separate the large eigenvalues from the small ones. Each pass here
forms V^H A V and V^H M V, and removes what is left off their diagonals. A pair of vectors that is
nearly right gets a first-order correction. Vectors that are still mixed form a smaller problem,
which has no large eigenvalue, and which LAPACK solves again.
"""

import numpy as np

from jaxbind._base.extras import require

from .._schur import EPSILON, scipy_linalg

csgraph = require("scipy.sparse.csgraph", "scipy")

Array = np.ndarray

# Up to this ratio of the largest eigenvalue to the smallest, LAPACK gives each of them ten digits.
_MAX_SPREAD = 1e6
# Up to this ratio between the sizes of the rows, no method does much better than LAPACK.
_MAX_GRADING = 1e3
_SMALL_ANGLE = 1e-4
_MAX_PASSES = 40  # a pass gains about ten of the 600 orders of magnitude that floats span


def may_have_lost_digits(values: Array, a: Array, m: Array | None) -> bool:
    if not values.size or abs(values).max() <= _MAX_SPREAD * abs(values).min():
        return False
    row_sizes = [abs(each).max(1) for each in (a, m) if each is not None]
    return any(sizes.max() > _MAX_GRADING * sizes[sizes > 0].min() for sizes in row_sizes)


def refined(vectors: Array, a: Array, m: Array | None) -> tuple[Array, Array]:
    """The ascending eigenvalues and their vectors, from LAPACK's vectors."""
    m = np.eye(len(a)) if m is None else m
    row_scales = abs(a).max(1) / abs(m).max(1)
    least_scale = row_scales[row_scales > 0].min()
    for _ in range(_MAX_PASSES):
        vectors = vectors / np.sqrt(np.sum(vectors.conj() * (m @ vectors), 0).real)
        stiffness, mass = (vectors.conj().T @ each @ vectors for each in (a, m))
        values, sizes = np.diag(stiffness).real, abs(vectors)
        coupling = stiffness - mass * values
        np.fill_diagonal(coupling, 0)

        # What rounding alone leaves of the coupling. It is small where the vectors are small.
        terms = sizes.T @ (abs(a) @ sizes + abs(m) @ sizes * abs(values))
        scales = np.maximum(np.diag(terms), least_scale)
        noise = 8 * len(a) ** 0.5 * EPSILON * (terms + np.minimum.outer(scales, scales))
        if np.all(abs(coupling) <= noise):
            order = np.argsort(values)
            return values[order], vectors[:, order]

        gaps = values - values[:, None]
        is_mixed = abs(coupling) + noise >= _SMALL_ANGLE * abs(gaps)
        _, labels = csgraph.connected_components(is_mixed, directed=False)
        is_apart = labels[:, None] != labels
        vectors += vectors @ np.divide(coupling, gaps, out=np.zeros_like(coupling), where=is_apart)
        for label in np.flatnonzero(np.bincount(labels) > 1):
            group = vectors[:, labels == label]
            pencil = (group.conj().T @ each @ group for each in (a, m))
            vectors[:, labels == label] = group @ scipy_linalg.eigh(*pencil)[1]
    raise np.linalg.LinAlgError(
        "eigh cannot resolve the small eigenvalues beside the largest. Choose units in which the "
        "rows have similar sizes, or remove the rows that carry a penalty."
    )
