"""Derivatives of any order of some eigenpairs of A v = w M v, with Hermitian A and M.

Differentiating that equation and v^H M v = 1 gives, for each pair on its own,

    [ A - w M   M v ] [  dv ]     [ (dA - w dM) v ]
    [ (M v)^H    0  ] [ -dw ] = - [  v^H dM v / 2 ]

which is regular if w is simple, whatever the other eigenvalues are. Without a solve,
dw = v^H (dA - w dM) v.

`copies` says which of k eigenvalues are equal. It has one more column, which marks those that equal
an eigenvalue that was left out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._ops import linear

Arrays = Sequence[jax.Array]
Pair = tuple[jax.Array, jax.Array]

_NAME = "jaxbind.contrib.scipy.eigenpairs"


def _require_alike(copies: np.ndarray, departure: np.ndarray, sizes: np.ndarray) -> None:
    """`departure[i, j]` must vanish for equal eigenvalues, beside their `sizes`."""
    epsilon, equal = np.finfo(sizes.dtype).eps, copies[:, :-1]
    rounding = epsilon**0.5 * (sizes[:, None] + sizes) + epsilon**0.75 * sizes.max(initial=0)
    if np.any((departure > rounding)[equal]):
        raise np.linalg.LinAlgError(
            "A repeated eigenvalue has no derivative, since its copies move apart. Use jax.grad of "
            "a function that treats all copies alike, such as their sum, or leave them out with "
            "k= of eigsh or subset_by_index= of eigh."
        )


def _require_all_copies(is_cut: np.ndarray) -> None:
    if is_cut.any():
        raise np.linalg.LinAlgError(
            "The result has only some copies of an eigenvalue that is repeated to within rounding, "
            "and these have no derivative. Take all of them or none, with k= of eigsh or "
            "subset_by_index= of eigh. If it is small beside the largest, give eigsh a sigma=."
        )


def slopes(copies: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """The diagonal of V^H (dA V - dM V w), if that moves all copies of an eigenvalue as one."""
    _require_all_copies(copies[:, -1])
    diagonal = np.diag(coupling)
    splitting = abs(coupling - np.diag(diagonal)) + abs(diagonal[:, None] - diagonal)
    _require_alike(copies, splitting, abs(coupling).max(0))
    return diagonal


def slopes_transpose(copies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    _require_all_copies(copies[:, -1] & (weights != 0))
    _require_alike(copies, abs(weights[:, None] - weights), abs(weights))
    return np.diag(weights)


def _only_simple(is_repeated: np.ndarray, tangent: np.ndarray) -> np.ndarray:
    # Forward mode asks for the vectors' tangent even if nobody uses it, so this cannot raise.
    return np.where(is_repeated, np.nan, tangent)


def _only_simple_transpose(is_repeated: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    if cotangent[:, is_repeated].any():
        raise np.linalg.LinAlgError(
            "The eigenvectors of a repeated eigenvalue have no derivative, and that eigenvalue has "
            "no second derivative. Leave them out, or break the symmetry of the matrix."
        )
    return cotangent


_slopes = linear(
    slopes,
    transpose=slopes_transpose,
    out=lambda _, coupling: jax.ShapeDtypeStruct(coupling.shape[:1], coupling.dtype),
    fixed=0,
    name=f"{_NAME}.slopes",
)
_simple = linear(_only_simple, transpose=_only_simple_transpose, fixed=0, name=f"{_NAME}.simple")


def _reference(xp: Any, vectors: Any) -> Any:
    """A positive vector, irregular so that no symmetry makes an eigenvector orthogonal to it."""
    hashed = xp.arange(len(vectors), dtype=np.uint32) ** 2 * np.uint32(2654435761) >> 16
    return 1 + hashed.astype(vectors.dtype) / 2**16


def with_fixed_phase(vectors: np.ndarray) -> np.ndarray:
    """Replaces a solver's arbitrary signs and phases by ones that are smooth in the matrices."""
    product = _reference(np, vectors) @ vectors
    return vectors * np.where(product == 0, 1, np.sign(product).conj())


@partial(jax.jit, static_argnames=("products", "solve"))
def pairs_jvp(
    matrices: Arrays,
    pairs: Pair,
    tangents: Arrays,
    *,
    products: Callable[[Arrays, jax.Array], Pair],
    copies: jax.Array,
    solve: Callable[..., jax.Array],
    extras: Arrays = (),
) -> Pair:
    """The tangents of the values, and of the vectors `with_fixed_phase`.

    Args:
        matrices: The arrays that hold A and M.
        products: `products(matrices, vectors)` returns A and M times the vectors.
        solve: A `solver` made with `bordered_solver`. Its parts are `matrices`, then `extras`.
    """
    (values, vectors), is_repeated = pairs, copies.sum(1) > 1
    _, (da_v, dm_v) = jax.jvp(lambda m: products(m, vectors), (matrices,), (tangents,))
    change = da_v - dm_v * values

    def bordered(values: jax.Array, vectors: jax.Array, _: jax.Array, *rest: jax.Array) -> Any:
        parts, unknown = rest[: len(matrices)], rest[-1].reshape(-1, len(values))
        (a_z, m_z), (_, m_v) = (products(parts, each) for each in (unknown[:-1], vectors))
        top = a_z - m_z * values + m_v * unknown[-1]
        return jnp.vstack([top, jnp.sum(m_v.conj() * unknown[:-1], 0)]).ravel()

    right = -jnp.vstack([change, jnp.sum(vectors.conj() * dm_v, 0).real / 2])
    system = [values, vectors, is_repeated, *matrices, *extras]
    turning = solve(bordered, system, right.ravel()).reshape(right.shape)[:-1]
    if jnp.iscomplexobj(vectors):
        reference = _reference(jnp, vectors)
        product = (reference @ vectors).real
        turning -= 1j * vectors * (reference @ turning).imag / jnp.where(product == 0, 1, product)
    return _slopes(copies, vectors.conj().T @ change).real, _simple(is_repeated, turning)


def bordered_solver(solve: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Adapts `solve(values, vectors, *parts, right, wanted)` to what `solver` wants.

    `right` has the axes (stack, n + 1, k). Only the pairs that are `wanted` need a solution.
    """

    def solve_block(*arrays: np.ndarray, transposed: bool) -> np.ndarray:
        values, vectors, is_repeated, *parts, columns = arrays
        if not np.isfinite(values).all():
            return np.full_like(columns, np.nan)
        right = columns.T.reshape(-1, len(vectors) + 1, len(values))
        # The transpose of a Hermitian matrix is its conjugate.
        right, wanted = right.conj() if transposed else right, right.any((0, 1)) & ~is_repeated
        solution = solve(values, vectors, *parts, right=right, wanted=wanted)
        return (solution.conj() if transposed else solution).reshape(len(right), -1).T

    return solve_block
