"""Banded systems, stored as `scipy.linalg.solve_banded` has them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import double, working_dtype
from ._factors import scipy_sparse
from ._regularity import require_regular, singular
from ._schur import scipy_linalg
from ._solves import solver

# A diagonal that exceeds the rest of its column by this fraction proves the matrix regular.
_DOMINANCE = 1e-4


def _without_corners(ab: np.ndarray, upper: int) -> np.ndarray:
    """A copy with zeros in the places that lie outside the matrix, which may hold anything."""
    ab, n = ab.copy(), ab.shape[1]
    for index, band in enumerate(ab):
        band[: max(upper - index, 0)] = 0
        band[max(n + upper - index, 0) :] = 0
    return ab


def _factorise(ab: np.ndarray, lower: int, upper: int) -> Callable[..., np.ndarray]:
    """Returns `solve(b, transposed)`."""
    if lower == upper == 1 and ab.shape[1] > 2:  # LAPACK has faster routines for these
        factor, solve = scipy_linalg.get_lapack_funcs(("gttrf", "gttrs"), [ab])
        *factors, info = factor(ab[2, :-1], ab[1], ab[0, 1:])
        codes: Any = "NT"
        with_factors = partial(solve, *factors)
    else:
        factor, solve = scipy_linalg.get_lapack_funcs(("gbtrf", "gbtrs"), [ab])
        padded = np.zeros((lower + len(ab), ab.shape[1]), ab.dtype, order="F")
        padded[lower:] = ab
        lu, pivots, info = factor(padded, lower, upper, overwrite_ab=True)
        codes = (0, 1)
        with_factors = partial(solve, lu, lower, upper, ipiv=pivots)
    if info:
        raise singular("solve_banded")
    return lambda b, transposed=False: with_factors(b, trans=codes[transposed])[0]


def _solve_block(
    ab: np.ndarray, b: np.ndarray, *, transposed: bool, lower: int, upper: int, check_finite: bool
) -> np.ndarray:
    if check_finite and not (np.isfinite(ab).all() and np.isfinite(b).all()):
        raise ValueError("array must not contain infs or NaNs")
    ab, n = _without_corners(ab, upper), len(b)
    solve, sizes = _factorise(double(ab), lower, upper), abs(ab)

    def assemble(bands: np.ndarray) -> Any:
        return scipy_sparse.dia_array((double(bands), upper - np.arange(len(ab))), shape=(n, n))

    if not np.all((2 - _DOMINANCE) * sizes[upper] > sizes.sum(0)):
        require_regular("solve_banded", ab, assemble, solve)
    if np.iscomplexobj(b) and not np.iscomplexobj(ab):
        return solve(b.real, transposed) + 1j * solve(b.imag, transposed)
    return solve(b, transposed)


_solve = solver(_solve_block, "jaxbind.contrib.scipy.linalg.solve_banded")


def _product(upper: int, ab: jax.Array, x: jax.Array) -> jax.Array:
    """A loop, so that the program does not grow with the bands, nor memory with their product."""
    (bands, n), positions = ab.shape, jnp.arange(len(x))

    def add_band(y: jax.Array, band: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        index, entries = band
        rows = positions + index - upper
        term = jnp.where((rows >= 0) & (rows < n), entries, 0) * x  # a corner may hold anything
        return y + lax.dynamic_slice(jnp.pad(term, bands), [bands + upper - index], [n]), None

    return lax.scan(add_band, jnp.zeros_like(x), (jnp.arange(bands), ab))[0]


@partial(jax.jit, static_argnames=("lower", "upper", "check_finite"))
def solve_stack(
    ab: jax.Array, b: jax.Array, lower: int, upper: int, check_finite: bool
) -> jax.Array:
    def solve(ab: jax.Array, b: jax.Array) -> jax.Array:
        product = partial(_product, upper)
        return _solve(product, [ab], b, lower=lower, upper=upper, check_finite=check_finite)

    # The matrix keeps its own precision, which tells the host how singular it may be.
    dtype = working_dtype(ab, b)
    ab = ab.astype(working_dtype(ab) if jnp.issubdtype(ab.dtype, jnp.inexact) else dtype)
    if b.ndim == 1:
        stacked = jnp.vectorize(solve, signature="(d,n),(n)->(n)")
    else:
        stacked = jnp.vectorize(jax.vmap(solve, (None, 1), 1), signature="(d,n),(n,k)->(n,k)")
    return stacked(ab, b.astype(dtype))
