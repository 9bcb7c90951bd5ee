"""The functions of `scipy.linalg` that JAX lacks, or cannot differentiate."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import jaxbind
from jaxbind._base.extras import require

from .._arrays import double, floating, working_dtype
from ._solves import solver

scipy_linalg = require("scipy.linalg", "scipy")

__all__ = ["logm", "solve_banded", "sqrtm"]

_EPSILON = np.finfo(np.float64).eps
_SERIES_NORM = 2.0**-6  # below it, the terms of _LOG_SERIES reach double precision
_LOG_SERIES = (1, -1 / 24, 7 / 5760, -31 / 967680)  # (x/2) / sinh(x/2), in powers of x**2
_NO_DERIVATIVE = (
    "sqrtm and logm have no derivative at this matrix: it is singular, or has equal eigenvalues on "
    "both sides of the branch cut. Add a multiple of the identity."
)


def _evaluate(function: str, a: np.ndarray) -> np.ndarray:
    if a.size == 0 or not np.isfinite(a).all():
        return np.full_like(a, np.nan)
    result = getattr(scipy_linalg, function)(double(a))
    if np.iscomplexobj(a):
        return result
    if np.linalg.norm(result.imag) > 100 * len(a) * _EPSILON * np.linalg.norm(result):
        raise ValueError(
            f"{function} of this real matrix is complex, since it has a negative eigenvalue. A "
            "result's dtype cannot depend on values: pass A.astype(complex)."
        )
    return result.real


def _in_schur_basis(
    solve: Callable[[np.ndarray, np.ndarray, float], np.ndarray],
    a: np.ndarray,
    x: np.ndarray,
    e: np.ndarray,
) -> np.ndarray:
    """Derivatives come from the result `x`, so that they are on the branch that SciPy chose."""
    if x.size == 0 or not np.isfinite(x).all():
        return np.full_like(e, np.nan)
    if np.linalg.slogdet(double(a)).sign == 0:  # SciPy's logm then makes up a finite result
        raise np.linalg.LinAlgError(_NO_DERIVATIVE)
    t, q = scipy_linalg.schur(double(x), "complex")
    # A singular matrix has a root whose least eigenvalue is the root of a rounding error.
    noise = max(2 * math.sqrt(len(x) * _EPSILON), 4 * float(np.finfo(x.dtype).eps))
    result = q @ solve(t, q.conj().T @ e @ q, noise) @ q.conj().T
    return result if np.iscomplexobj(e) else result.real


def _root_derivative(root: np.ndarray, e: np.ndarray, noise: float) -> np.ndarray:
    """Solves root @ d + d @ root = e. Unlike eigenvectors, this bears repeated eigenvalues."""
    eigenvalues = np.diag(root)
    if abs(eigenvalues[:, None] + eigenvalues).min() <= noise * abs(eigenvalues).max():
        raise np.linalg.LinAlgError(_NO_DERIVATIVE)
    solution, scale, _ = scipy_linalg.lapack.ztrsyl(root, root, e)
    return solution / scale


def _log_derivative(log: np.ndarray, e: np.ndarray, noise: float) -> np.ndarray:
    """By log(A) = 2 log(sqrt(A)), until a series inverts the derivative of the exponential."""
    while True:
        log = log / 2
        e = 2 * _root_derivative(scipy_linalg.expm(log), e, noise)
        if np.linalg.norm(log, 1) < _SERIES_NORM:
            break
    inverse_root = scipy_linalg.expm(-log / 2)
    term, total = inverse_root @ e @ inverse_root, np.zeros_like(e)
    for coefficient in _LOG_SERIES:
        total += coefficient * term
        for _ in range(2):
            term = log @ term - term @ log
    return total


def _matrix_function(name: str, solve: Callable[..., np.ndarray]) -> Callable[..., Any]:
    derivative = partial(_in_schur_basis, solve)
    return jaxbind.bind(
        partial(_evaluate, name),
        jvp=lambda args, x, tangents: derivative(args[0], x, tangents[0]),
        vjp=lambda args, x, cotangent: (derivative(args[0], x, cotangent.T).T,),
        name=f"{__name__}.{name}",
    )


_sqrtm = _matrix_function("sqrtm", _root_derivative)
_logm = _matrix_function("logm", _log_derivative)


def _on_squares(op: Callable[..., Any], A: ArrayLike) -> jax.Array:
    a = floating(A)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, or a stack of them, but got shape {a.shape}")
    return jnp.vectorize(op, signature="(n,n)->(n,n)")(a)


def sqrtm(A: ArrayLike) -> jax.Array:
    """`scipy.linalg.sqrtm`, with first derivatives. A real matrix must have a real root."""
    return _on_squares(_sqrtm, A)


def logm(A: ArrayLike) -> jax.Array:
    """`scipy.linalg.logm`, with first derivatives. A real matrix must have a real logarithm."""
    return _on_squares(_logm, A)


def _diagonals(lower: int, upper: int, n: int) -> list[tuple[int, slice, slice]]:
    """For each row of `ab` that meets the matrix: its index, and the rows and columns there."""
    return [
        (upper + k, slice(max(k, 0), n + min(k, 0)), slice(max(-k, 0), n - max(k, 0)))
        for k in range(-min(upper, n - 1), min(lower, n - 1) + 1)
    ]


def _solve_banded_block(
    ab: np.ndarray, b: np.ndarray, *, transposed: bool, lower: int, upper: int, check_finite: bool
) -> np.ndarray:
    if transposed:
        original, ab = ab, np.zeros_like(ab)
        for band, rows, columns in _diagonals(lower, upper, len(b)):
            ab[-1 - band, rows] = original[band, columns]
        lower, upper = upper, lower
    if len(b) == 1 and ab[upper, 0] == 0:  # here SciPy only divides
        raise np.linalg.LinAlgError("singular matrix")
    return scipy_linalg.solve_banded((lower, upper), ab, b, check_finite=check_finite)


_solve_banded = solver(_solve_banded_block, f"{__name__}.solve_banded")


def solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> jax.Array:
    """`scipy.linalg.solve_banded`, with derivatives of any order by `ab` and `b`."""
    lower, upper = map(operator.index, l_and_u)
    ab, b = jnp.asarray(ab), jnp.asarray(b)
    if min(lower, upper) < 0 or ab.ndim < 2 or ab.shape[-2] != lower + upper + 1:
        raise ValueError(
            f"l_and_u is {l_and_u} and ab has shape {ab.shape}. Neither l nor u may be negative, "
            "and ab needs l + u + 1 rows."
        )
    n = ab.shape[-1]
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != n:
        raise ValueError(f"shapes of ab and b are not compatible: b needs {n} rows, not {b.shape}.")
    return _solve_stack(ab, b, lower, upper, check_finite)


@partial(jax.jit, static_argnames=("lower", "upper", "check_finite"))
def _solve_stack(
    ab: jax.Array, b: jax.Array, lower: int, upper: int, check_finite: bool
) -> jax.Array:
    n = ab.shape[-1]

    def product(ab: jax.Array, x: jax.Array) -> jax.Array:
        terms = (
            jnp.pad(ab[band, columns] * x[columns], (rows.start, n - rows.stop))
            for band, rows, columns in _diagonals(lower, upper, n)
        )
        return sum(terms, jnp.zeros_like(x))

    def solve(ab: jax.Array, b: jax.Array) -> jax.Array:
        return _solve_banded(product, [ab], b, lower=lower, upper=upper, check_finite=check_finite)

    dtype = working_dtype(ab, b)
    if b.ndim == 1:
        stacked = jnp.vectorize(solve, signature="(d,n),(n)->(n)")
    else:
        stacked = jnp.vectorize(jax.vmap(solve, (None, 1), 1), signature="(d,n),(n,k)->(n,k)")
    return stacked(ab.astype(dtype), b.astype(dtype))
