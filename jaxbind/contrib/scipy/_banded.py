"""Banded systems, stored as `scipy.linalg.solve_banded` has them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import working_dtype
from ._schur import scipy_linalg
from ._solves import solver


def _solve_block(
    ab: np.ndarray, b: np.ndarray, *, transposed: bool, lower: int, upper: int, check_finite: bool
) -> np.ndarray:
    n = len(b)
    if transposed:
        original, ab = ab, np.zeros_like(ab)
        for k in range(-min(upper, n - 1), min(lower, n - 1) + 1):
            ab[lower - k, max(k, 0) : n + min(k, 0)] = original[
                upper + k, max(-k, 0) : n - max(k, 0)
            ]
        lower, upper = upper, lower
    if n == 1 and ab[upper, 0] == 0:  # here SciPy only divides
        raise np.linalg.LinAlgError("singular matrix")
    return scipy_linalg.solve_banded((lower, upper), ab, b, check_finite=check_finite)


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

    dtype = working_dtype(ab, b)
    if b.ndim == 1:
        stacked = jnp.vectorize(solve, signature="(d,n),(n)->(n)")
    else:
        stacked = jnp.vectorize(jax.vmap(solve, (None, 1), 1), signature="(d,n),(n,k)->(n,k)")
    return stacked(ab.astype(dtype), b.astype(dtype))
