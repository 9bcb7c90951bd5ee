"""The Lyapunov equation, for one set of matrices of one dtype."""

from functools import partial

import jax
import numpy as np

from ..._rounding import MAX_CHANGE, REMEDY, SINGLE_ROUNDING, as_single, is_single, rounding_errors
from .._schur import EPSILON, Schur, schur, scipy_linalg
from .._solves import solver

Array = np.ndarray


def _pivots(form: Schur, discrete: bool) -> Array:
    """The eigenvalues of the equation's linear map."""
    values = np.diag(form.triangle)
    return 1 - np.outer(values, values.conj()) if discrete else values[:, None] + values.conj()


def _not_unique(discrete: bool, more: str = "") -> Exception:
    return np.linalg.LinAlgError(
        "The Lyapunov equation has no unique solution: an eigenvalue of its matrix and the "
        f"conjugate of one have {'product 1' if discrete else 'sum 0'}. Make the system stable."
        + more
    )


def _require_one_solution(a: Array, form: Schur, discrete: bool) -> None:
    # Each eigenvalue has its own rounding error, so that a stiff system is not taken for singular.
    errors = len(a) * EPSILON * np.sum((abs(form.inverse) @ abs(a)) * abs(form.basis.T), axis=1)
    errors = np.outer(errors, abs(np.diag(form.triangle))) if discrete else errors[:, None]
    if np.any(abs(_pivots(form, discrete)) <= errors + errors.T):
        raise _not_unique(discrete)


def _require_enough_digits(a: Array, form: Schur, x: Array, discrete: bool) -> None:
    """Fails if the rounding of `a` to single precision decides the solution `x`."""
    size = np.linalg.norm(form.triangle) ** (2 if discrete else 1)
    if abs(_pivots(form, discrete)).min() > 1e4 * SINGLE_ROUNDING * size:
        return
    errors = rounding_errors(as_single(a))
    left, right = (a @ x, x @ a.conj().T) if discrete else (x, x)
    changes = _solve_stack(form, errors @ right + left @ errors.conj().mT, discrete)
    if abs(changes).max() > MAX_CHANGE * abs(x).max():
        raise _not_unique(discrete, f" If it is, its entries need more digits. {REMEDY}")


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


def _solve_stack(form: Schur, q: Array, discrete: bool) -> Array:
    basis, triangle, inverse = form
    c = inverse @ q @ inverse.conj().T
    return basis @ _solve_triangular(triangle, c.T.copy(), discrete).T @ basis.conj().T


def solve_on_host(a: Array, q: Array, *, discrete: bool, was_single: bool = False) -> Array:
    """For a stack `q`. With `was_single`, `a` was promoted from single precision."""
    form = schur(a)
    _require_one_solution(a, form, discrete)
    x = _solve_stack(form, q, discrete)
    if was_single or is_single(a.dtype):
        _require_enough_digits(a, form, x.sum(0), discrete)
    return x if np.iscomplexobj(q) else x.real


def _solve_block(a: Array, columns: Array, *, transposed: bool, **options: bool) -> Array:
    if not np.isfinite(a).all():
        return np.full_like(columns, np.nan)
    x = solve_on_host(a.T if transposed else a, columns.T.reshape(-1, *a.shape), **options)
    return x.reshape(len(x), -1).T


_solve = solver(_solve_block, "jaxbind.contrib.scipy.linalg.lyapunov")


@partial(jax.jit, static_argnames=("discrete", "was_single"))
def lyapunov(a: jax.Array, q: jax.Array, *, discrete: bool, was_single: bool = False) -> jax.Array:
    """Solves X - A X A^H = Q if `discrete`, and otherwise A X + X A^H = Q."""

    def product(a: jax.Array, flat: jax.Array) -> jax.Array:
        x = flat.reshape(a.shape)
        return (x - a @ x @ a.conj().T if discrete else a @ x + x @ a.conj().T).ravel()

    flat = _solve(product, [a], q.ravel(), discrete=discrete, was_single=was_single)
    return flat.reshape(a.shape)
