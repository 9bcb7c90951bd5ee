"""The eigenpairs of one dense Hermitian pencil, from LAPACK."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._arrays import Array, double
from ..._ops import bind
from .._schur import EPSILON, scipy_linalg
from .._solves import solver
from .eigenpairs import Arrays, Pair, bordered_solver, pairs_jvp, with_fixed_phase
from .graded_eigenvalues import may_have_lost_digits, refined

_NAME = "jaxbind.contrib.scipy.linalg.eigh"


def _from_triangles(xp: Any, stored: Sequence[Any], lower: bool) -> list[Any]:
    triangles = [xp.tril(a, -1) if lower else xp.triu(a, 1) for a in stored]
    return [t + t.conj().T + xp.diag(xp.diag(a).real) for t, a in zip(triangles, stored)]


def _all_pairs(matrices: Sequence[Array], driver: str | None) -> tuple[Array, Array]:
    if not all(np.isfinite(each).all() for each in matrices):
        return np.full(len(matrices[0]), np.nan), np.full_like(matrices[0], np.nan)
    a, m = double(matrices[0]), double(matrices[1]) if len(matrices) > 1 else None
    values, vectors = scipy_linalg.eigh(a, m, driver=driver, check_finite=False)
    return refined(vectors, a, m) if may_have_lost_digits(values, a, m) else (values, vectors)


def _chosen_pairs(*stored: Array, lower: bool, first: int, last: int, driver: str | None) -> Any:
    values, vectors = _all_pairs(_from_triangles(np, stored, lower), driver)
    return values[first : last + 1], with_fixed_phase(vectors[:, first : last + 1])


def _spectrum(*matrices: Array, driver: str | None) -> tuple[Array, Array, Array]:
    """All eigenvalues, their vectors, and how far rounding may have moved each value."""
    (a, *b), (values, vectors) = map(double, matrices), _all_pairs(matrices, driver)
    residual, sizes = a @ vectors - (b[0] @ vectors if b else vectors) * values, abs(vectors)
    terms = abs(a) @ sizes + (abs(b[0]) @ sizes if b else sizes) * abs(values)
    errors = 4 * np.linalg.norm(vectors.conj().T @ residual if b else residual, axis=0)
    errors += 128 * EPSILON * np.sum(sizes * terms, axis=0)
    return values, vectors, errors + 2 * np.finfo(matrices[0].dtype).eps * abs(values)


def _pair_shapes(a: Any, *_: Any, first: int, last: int, **options: Any) -> Any:
    k, real = last + 1 - first, np.finfo(a.dtype).dtype
    return jax.ShapeDtypeStruct((k,), real), jax.ShapeDtypeStruct((a.shape[0], k), a.dtype)


def _spectrum_shapes(a: Any, *_: Any, **options: Any) -> Any:
    values, vectors = _pair_shapes(a, first=1, last=a.shape[0])
    return values, vectors, values


def _products(matrices: Arrays, vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, *b = matrices
    return a @ vectors, b[0] @ vectors if b else vectors


def _solve(values: Array, vectors: Array, *parts: Array, right: Array, wanted: Array) -> Array:
    """In the basis of all eigenvectors, the system is diagonal."""
    every, basis = map(double, parts[-2:])
    gaps = every[:, None] - values
    inverse_gaps = np.divide(1, gaps, out=np.zeros_like(gaps), where=wanted & (gaps != 0))
    top = basis @ (inverse_gaps * (basis.conj().T @ right[:, :-1])) + vectors * right[:, -1:]
    return np.concatenate([top, np.sum(vectors.conj() * right[:, :-1], 1, keepdims=True)], 1)


def _jvp(
    stored: Any, pairs: Pair, changes: Any, *, lower: bool, first: int, last: int, driver: Any
) -> Pair:
    matrices, tangents = (_from_triangles(jnp, each, lower) for each in (stored, changes))
    values, basis, errors = _find_spectrum(*lax.stop_gradient(matrices), driver=driver)
    chosen = slice(first, last + 1)
    equal = abs(values[chosen, None] - values) <= errors[chosen, None] + errors
    copies = jnp.column_stack([equal[:, chosen], equal.sum(1) > equal[:, chosen].sum(1)])
    options: Any = dict(products=_products, copies=copies, solve=_solve_bordered)
    return pairs_jvp(matrices, pairs, tangents, extras=(values, basis), **options)


_find = bind(_chosen_pairs, out=_pair_shapes, jax_jvp=_jvp, name=_NAME)
_find_spectrum = bind(_spectrum, out=_spectrum_shapes, name=f"{_NAME}.spectrum")
_solve_bordered = solver(bordered_solver(_solve), f"{_NAME}.derivative")


@partial(jax.jit, static_argnames=("lower", "first", "last", "driver", "with_vectors"))
def eigh(*stored: jax.Array, with_vectors: bool, **options: Any) -> Any:
    """The pairs from `first` to `last` of `a`, or of `a` and `b`."""
    pairs = _find(*stored, **options)
    return pairs if with_vectors else pairs[0]
