"""The Lyapunov and the algebraic Riccati equations, for one set of matrices of one dtype."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import double
from .._ops import bind
from ._schur import EPSILON, Schur, schur, scipy_linalg
from ._solves import solver

Array = np.ndarray
Matrices = dict[str, jax.Array]

_NAME = "jaxbind.contrib.scipy.linalg"


def _require_one_solution(a: Array, form: Schur, discrete: bool) -> None:
    # Each eigenvalue has its own rounding error, so that a stiff system is not taken for singular.
    values = np.diag(form.triangle)
    errors = len(a) * EPSILON * np.sum((abs(form.inverse) @ abs(a)) * abs(form.basis.T), axis=1)
    if discrete:
        pivots, errors = 1 - np.outer(values, values.conj()), np.outer(errors, abs(values))
    else:
        pivots, errors = values[:, None] + values.conj(), errors[:, None]
    if np.any(abs(pivots) <= errors + errors.T):
        raise np.linalg.LinAlgError(
            "The Lyapunov equation has no unique solution: an eigenvalue of its matrix and the "
            f"conjugate of one have {'product 1' if discrete else 'sum 0'}. Make the system stable."
        )


def _solve_triangular(t: Array, c: Array, discrete: bool) -> Array:
    """Column j of the solution follows from the later ones. `c` has the axes (j, i, stack)."""
    y, shifted, values = np.zeros_like(c), t.copy(order="F"), np.diag(t)
    for j in reversed(range(len(t))):
        value, later = values[j].conj(), np.tensordot(t[j, j + 1 :].conj(), y[j + 1 :], 1)
        if not discrete:
            shift, right = value, c[j] - later
        elif abs(value) > EPSILON**4:
            shift, right = -1 / value, -(c[j] + t @ later) / value
        else:
            y[j] = c[j] + t @ later
            continue
        np.fill_diagonal(shifted, values + shift)
        y[j] = scipy_linalg.solve_triangular(shifted, right, check_finite=False)
    return y


def _lyapunov_block(a: Array, columns: Array, *, transposed: bool, discrete: bool) -> Array:
    if not np.isfinite(a).all():
        return np.full_like(columns, np.nan)
    a = a.T if transposed else a
    basis, triangle, inverse = form = schur(a)
    _require_one_solution(a, form, discrete)
    c = inverse @ columns.T.reshape(-1, *a.shape) @ inverse.conj().T
    x = basis @ _solve_triangular(triangle, c.T.copy(), discrete).T @ basis.conj().T
    return (x if np.iscomplexobj(columns) else x.real).reshape(len(x), -1).T


_solve_lyapunov = solver(_lyapunov_block, f"{_NAME}.lyapunov")


@partial(jax.jit, static_argnames="discrete")
def lyapunov(a: jax.Array, q: jax.Array, *, discrete: bool) -> jax.Array:
    """Solves X - A X A^H = Q if `discrete`, and otherwise A X + X A^H = Q."""

    def product(a: jax.Array, flat: jax.Array) -> jax.Array:
        x = flat.reshape(a.shape)
        return (x - a @ x @ a.conj().T if discrete else a @ x + x @ a.conj().T).ravel()

    return _solve_lyapunov(product, [a], q.ravel(), discrete=discrete).reshape(a.shape)


def _riccati_on_host(matrices: dict[str, Array], *, discrete: bool, balanced: bool) -> Array:
    if not all(np.isfinite(each).all() for each in matrices.values()):
        return np.full_like(matrices["a"], np.nan)
    solve = scipy_linalg.solve_discrete_are if discrete else scipy_linalg.solve_continuous_are
    return solve(**{key: double(each) for key, each in matrices.items()}, balanced=balanced)


def _residual(x: jax.Array, matrices: Matrices, discrete: bool) -> tuple[jax.Array, jax.Array]:
    """The left side of the equation, and the matrix of the system under optimal feedback."""
    a, b, q, r = (matrices[key] for key in "abqr")
    e, s = matrices.get("e", jnp.eye(len(a), dtype=a.dtype)), matrices.get("s", 0)
    if discrete:
        linear = a.conj().T @ x @ a - e.conj().T @ x @ e
        coupling, cost = a.conj().T @ x @ b + s, r + b.conj().T @ x @ b
    else:
        linear = a.conj().T @ x @ e + e.conj().T @ x @ a
        coupling, cost = e.conj().T @ x @ b + s, r
    gain = jnp.linalg.solve(cost, coupling.conj().T)
    return linear - coupling @ gain + q, a - b @ gain


def _riccati_jvp(args: Any, x: jax.Array, tangents: Any, *, discrete: bool, **_: Any) -> jax.Array:
    # With F = inv(E) @ closed_loop and Y = E^H dX E, the residual changes with X by F^H Y + Y F,
    # or by F^H Y F - Y. That must cancel its change with the matrices: a Lyapunov equation.
    residual = partial(_residual, x, discrete=discrete)
    _, change, closed_loop = jax.jvp(residual, args, tangents, has_aux=True)
    inverse = jnp.linalg.inv(args[0]["e"]) if "e" in args[0] else None
    f = closed_loop if inverse is None else inverse @ closed_loop
    y = lyapunov(f.conj().T, change if discrete else -change, discrete=discrete)
    return y if inverse is None else inverse.conj().T @ y @ inverse


_riccati = bind(
    _riccati_on_host,
    out=lambda matrices, **_: matrices["a"],
    jax_jvp=_riccati_jvp,
    name=f"{_NAME}.riccati",
)


@partial(jax.jit, static_argnames=("discrete", "balanced"))
def riccati(matrices: Matrices, *, discrete: bool, balanced: bool) -> jax.Array:
    """`matrices` has SciPy's a, b, q and r, and may have its e and s."""
    costs = {key: (matrices[key] + matrices[key].conj().T) / 2 for key in "qr"}
    return _riccati(matrices | costs, discrete=discrete, balanced=balanced)
