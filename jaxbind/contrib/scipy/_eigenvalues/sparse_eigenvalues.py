"""The op that finds a few eigenpairs of sparse A and M, and its derivatives.

`entries` are the values, rows and columns of A, then those of M if there is one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._arrays import Array, double
from ..._ops import bind
from .._factors import sparse_linalg
from .._solves import solver
from .arpack import Problem, find_pairs, next_pairs
from .eigenpairs import Arrays, bordered_solver, pairs_jvp

NAME = "jaxbind.contrib.scipy.sparse.eigsh"


def pair_shapes(data: Any, *_: Any, n: int, k: int, **options: Any) -> Any:
    real = np.finfo(data.dtype).dtype
    return jax.ShapeDtypeStruct((k,), real), jax.ShapeDtypeStruct((n, k), data.dtype)


def find_copies_on_host(
    entries: Any, values: Array, vectors: Array, *, n: int, k: int, v0: Any, **options: Any
) -> Array:
    if not np.isfinite(values).all():
        return np.eye(k, k + 1, dtype=bool)
    relative = 2 * float(np.finfo(values.dtype).eps) + options["tol"]
    problem = Problem(entries, n, options.pop("sigma"))
    values, vectors = problem.scaled(values, vectors)
    errors, noise = problem.errors(values, vectors, relative)
    with problem.inverse() as inverse:
        following, _ = next_pairs(problem, inverse, (values, vectors), noise, **options)
    is_cut = np.any(abs(values[:, None] - following) <= 2 * errors[:, None], axis=1)
    return np.column_stack([abs(values[:, None] - values) <= errors[:, None] + errors, is_cut])


def _solve(values: Array, vectors: Array, *entries: Array, right: Array, wanted: Array) -> Array:
    """Nelson's method: pinning one component makes A - w M regular, and keeps it sparse."""
    n, solution = len(vectors), np.zeros_like(right)
    problem = Problem(entries, n, 0.0)
    a, m = problem.a * problem.unit / problem.vector_unit**2, problem.m / problem.vector_unit**2
    for j in np.flatnonzero(wanted):
        v, top = double(vectors[:, j]), double(right[:, :-1, j].T)
        m_v, free = m @ v, np.arange(n) != np.argmax(abs(v) ** 2 * m.diagonal().real)
        # In single precision, the quotient has twice the digits of the stored eigenvalue.
        value = (
            values[j] if values.dtype == float else np.vdot(v, a @ v).real / np.vdot(v, m_v).real
        )
        border, y = v.conj() @ top, np.zeros_like(top)
        factors = sparse_linalg.splu((a - value * m)[free][:, free].tocsc())
        y[free] = factors.solve((top - np.outer(m_v, border))[free])
        solution[:, :-1, j] = (y + np.outer(v, right[:, -1, j] - m_v.conj() @ y)).T
        solution[:, -1, j] = border
    return solution


def _copies_shape(entries: Any, values: Any, *_: Any, **options: Any) -> Any:
    return jax.ShapeDtypeStruct((values.size, values.size + 1), bool)


def _times(data: jax.Array, rows: jax.Array, columns: jax.Array, x: jax.Array) -> jax.Array:
    half = data[:, None] / 2
    return jnp.zeros_like(x).at[rows].add(half * x[columns]).at[columns].add(half.conj() * x[rows])


def _products(entries: Arrays, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    a_x, *m_x = (_times(*entries[i : i + 3], x=x) for i in range(0, len(entries), 3))  # type: ignore[misc]
    return a_x, m_x[0] if m_x else x


def _jvp(entries: Any, pairs: Any, tangents: Any, **options: Any) -> Any:
    copies = _find_copies(*lax.stop_gradient((entries, *pairs)), **options)
    tangents = tuple(
        np.zeros(each.shape, jax.dtypes.float0) if i % 3 else tangents[i]
        for i, each in enumerate(entries)
    )
    return pairs_jvp(
        entries, pairs, tangents, products=_products, copies=copies, solve=_solve_bordered
    )


eigenpairs = bind(find_pairs, out=pair_shapes, jax_jvp=_jvp, name=f"{NAME}.pairs")
_find_copies = bind(find_copies_on_host, out=_copies_shape, name=f"{NAME}.copies")
_solve_bordered = solver(bordered_solver(_solve), f"{NAME}.derivative")
