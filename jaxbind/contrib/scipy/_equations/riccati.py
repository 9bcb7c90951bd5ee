"""The algebraic Riccati equations, for one set of matrices of one dtype.

SciPy returns a huge matrix for many equations that have no stabilising solution, so its result is
checked here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._arrays import Array, double
from ..._ops import bind
from ..._rounding import MAX_CHANGE, REMEDY, as_single, rounding_errors
from .._schur import balanced as balance
from .._schur import scipy_linalg
from .lyapunov import lyapunov, solve_on_host

Matrices = dict[str, Any]

_SMALL_RESIDUAL = 1e-8  # relative to the terms of the equation
_SMALL_STEP = 1e-4  # relative to the solution
_MAX_NEWTON_STEPS = 8
_MARGIN = 1e-7  # how far past the edge of stability rounding may put a pole that lies on it
_NO_SOLUTION = (
    "The Riccati equation has no stabilising solution. Check that b can control every mode of a "
    "that is not stable, and that q gives a cost to those on the edge of stability."
)


def _left_side(x: Any, matrices: Matrices, discrete: bool, solve: Callable[..., Any]) -> Any:
    """The equation's left side, its terms, and the system's matrix under optimal feedback.

    The arrays are all NumPy's or all JAX's, and `solve` is that library's.
    """
    a, b, q, r = (matrices[key] for key in "abqr")
    e, s = matrices.get("e", np.eye(len(a), dtype=a.dtype)), matrices.get("s", 0)
    if discrete:
        linear = a.conj().T @ x @ a - e.conj().T @ x @ e
        coupling, cost = a.conj().T @ x @ b + s, r + b.conj().T @ x @ b
    else:
        linear = a.conj().T @ x @ e + e.conj().T @ x @ a
        coupling, cost = e.conj().T @ x @ b + s, r
    gain = solve(cost, coupling.conj().T)
    quadratic = coupling @ gain
    return linear - quadratic + q, (linear, quadratic, q), a - b @ gain


def _gain(cost: Array, coupling: Array) -> Array:
    """In discrete time SciPy allows an input that has neither a cost nor an effect."""
    try:
        return np.linalg.solve(cost, coupling)
    except np.linalg.LinAlgError:
        return np.linalg.lstsq(cost, coupling)[0]


def _newton_step(residual: Array, closed_loop: Array, matrices: Matrices, discrete: bool) -> Array:
    """The change of X that cancels the residual. `_riccati_jvp` derives it."""
    inverse = np.linalg.inv(matrices.get("e", np.eye(len(closed_loop))))
    f, q = inverse @ closed_loop, residual if discrete else -residual
    try:
        (y,) = solve_on_host(f.conj().T, q[None], discrete=discrete)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(_NO_SOLUTION) from None
    return _hermitian_part(inverse.conj().T @ y @ inverse)


def _hermitian_part(a: Any) -> Any:
    return (a + a.conj().T) / 2


def _with_hermitian_costs(matrices: Matrices) -> Matrices:
    return matrices | {key: _hermitian_part(matrices[key]) for key in "qr"}


def _instability(closed_loop: Array, matrices: Matrices, discrete: bool) -> float:
    """How far the least stable pole lies past the edge of stability, in the system's own units."""
    poles = scipy_linalg.eigvals(closed_loop, matrices.get("e"))
    if discrete:
        return abs(poles).max() - 1
    a = np.linalg.solve(matrices["e"], matrices["a"]) if "e" in matrices else matrices["a"]
    return poles.real.max() / (max(abs(poles).max(), np.linalg.norm(balance(a)[0], 1)) or 1)


def _verified(x: Array, matrices: Matrices, discrete: bool) -> Array:
    """`x`, or what Newton's method makes of it if it is inaccurate."""
    for _ in range(_MAX_NEWTON_STEPS):
        residual, terms, closed_loop = _left_side(x, matrices, discrete, _gain)
        size = sum(map(np.linalg.norm, terms))
        if not np.isfinite(size) or _instability(closed_loop, matrices, discrete) > _MARGIN:
            break
        if np.linalg.norm(residual) <= _SMALL_RESIDUAL * size:
            return x
        # The residual of a stiff system is large by rounding alone, but its step is small.
        step = _newton_step(residual, closed_loop, matrices, discrete)
        if np.linalg.norm(step) <= _SMALL_STEP * np.linalg.norm(x):
            return x
        x = x + step
    raise np.linalg.LinAlgError(_NO_SOLUTION)


def _solve(matrices: Matrices, discrete: bool, balanced: bool) -> Array:
    solve = scipy_linalg.solve_discrete_are if discrete else scipy_linalg.solve_continuous_are
    return _verified(solve(**matrices, balanced=balanced), matrices, discrete)


def _has_enough_digits(
    x: Array, matrices: Matrices, keys: str, discrete: bool, balanced: bool
) -> bool:
    """Rounding to single precision can make a mode just controllable, and the solution huge.

    The equation is solved again with other roundings, if they move its residual much or a pole
    is near the edge of stability.
    """
    residual, terms, closed_loop = _left_side(x, matrices, discrete, _gain)
    is_near_edge = _instability(closed_loop, matrices, discrete) > -100 * _MARGIN
    size = sum(map(np.linalg.norm, terms))
    for trial in zip(*(matrices[key] + rounding_errors(as_single(matrices[key])) for key in keys)):
        moved = _with_hermitian_costs(matrices | dict(zip(keys, trial)))
        change = _left_side(x, moved, discrete, _gain)[0] - residual
        if np.linalg.norm(change) <= (0 if is_near_edge else _SMALL_STEP * size):
            continue
        try:
            if abs(_solve(moved, discrete, balanced) - x).max() > MAX_CHANGE * abs(x).max():
                return False
        except np.linalg.LinAlgError:
            return False
    return True


def _riccati_on_host(
    matrices: Matrices, *, discrete: bool, balanced: bool, were_single: str = ""
) -> Array:
    if not all(np.isfinite(each).all() for each in matrices.values()):
        return np.full_like(matrices["a"], np.nan)
    matrices = {key: double(each) for key, each in matrices.items()}
    x = _solve(matrices, discrete, balanced)
    if were_single and not _has_enough_digits(x, matrices, were_single, discrete, balanced):
        raise np.linalg.LinAlgError(
            f"{_NO_SOLUTION} If it has one, the matrices need more than single precision. {REMEDY}"
        )
    return x


def _riccati_jvp(args: Any, x: jax.Array, tangents: Any, *, discrete: bool, **_: Any) -> jax.Array:
    # With F = inv(E) @ closed_loop and Y = E^H dX E, the residual changes with X by F^H Y + Y F,
    # or by F^H Y F - Y. That must cancel its change with the matrices: a Lyapunov equation.
    def residual(matrices: Matrices) -> tuple[jax.Array, jax.Array]:
        left_side, _, closed_loop = _left_side(x, matrices, discrete, jnp.linalg.solve)
        return left_side, closed_loop

    _, change, closed_loop = jax.jvp(residual, args, tangents, has_aux=True)
    inverse = jnp.linalg.inv(args[0]["e"]) if "e" in args[0] else None
    f = closed_loop if inverse is None else inverse @ closed_loop
    y = lyapunov(f.conj().T, change if discrete else -change, discrete=discrete)
    return y if inverse is None else inverse.conj().T @ y @ inverse


_riccati = bind(
    _riccati_on_host,
    out=lambda matrices, **_: matrices["a"],
    jax_jvp=_riccati_jvp,
    name="jaxbind.contrib.scipy.linalg.riccati",
)


@partial(jax.jit, static_argnames=("discrete", "balanced", "were_single"))
def riccati(matrices: Matrices, *, discrete: bool, balanced: bool, were_single: str) -> jax.Array:
    """`matrices` has SciPy's a, b, q and r, and may have its e and s.

    `were_single` has the keys of those that were in single precision before they were promoted.
    """
    return _riccati(
        _with_hermitian_costs(matrices),
        discrete=discrete,
        balanced=balanced,
        were_single=were_single,
    )
