"""The square root and the logarithm of one matrix.

X = f(A) is defined by g(X) = A, where g is the square or the exponential. So dX solves the linear
equation Dg(X)[dX] = dA. The host solves it, and JAX differentiates it for the higher orders.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from ..._arrays import Array, double
from ..._ops import bind
from ..._rounding import as_single, rounding_errors
from .._schur import EPSILON, balanced, largest_first, schur, scipy_linalg
from .._solves import solver
from .._stored_programs import define_matrix_function

TriangularSolve = Callable[[Array, Array, float, bool], Array]
LogSizes = Callable[[Array], Array]  # from the eigenvalues of X to log(abs(those of A))

_SERIES_NORM = 2.0**-6  # below it, the terms of _LOG_SERIES reach double precision
_LOG_SERIES = (1, -1 / 24, 7 / 5760, -31 / 967680)  # (x/2) / sinh(x/2), in powers of x**2
_MAX_EXPM_NORM = 1e5  # a little beyond it, JAX's expm gives NaN, with a derivative of zero
_NO_DERIVATIVE = (
    "sqrtm and logm have no derivative at this matrix: it is singular, or has equal eigenvalues on "
    "both sides of the branch cut. Add a multiple of the identity."
)


def _negative_eigenvalue(function: str) -> ValueError:
    return ValueError(
        f"{function} of this real matrix is complex, since it has a negative eigenvalue. A "
        "result's dtype cannot depend on values: pass A.astype(complex)."
    )


def _evaluate(function: Callable[[Array, float], Array], a: Array) -> Array:
    if a.size == 0 or not np.isfinite(a).all():
        return np.full_like(a, np.nan)
    b, scale = balanced(a)
    order = np.ix_(*[largest_first(b)] * 2)
    b[order] = function(b[order], float(np.finfo(a.dtype).eps))
    return scale[:, None] * b / scale


def _root(a: Array, epsilon: float) -> Array:
    root = _unchecked_root(a, epsilon)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(root @ root - a)
    if not error <= 100 * math.sqrt(epsilon) * np.linalg.norm(a):
        raise np.linalg.LinAlgError(
            "sqrtm has no value and no derivative at this matrix: it is singular, and has no "
            "square root. Add a multiple of the identity."
        )
    return root


def _unchecked_root(a: Array, epsilon: float) -> Array:
    """`epsilon` is the precision of the entries: an eigenvalue may be negative by that much."""
    if np.iscomplexobj(a):
        return scipy_linalg.sqrtm(a)
    rounding, sizes = 8 * len(a) * epsilon, np.sqrt(abs(np.diag(a)))
    if np.all(abs(a - a.T) <= 8 * epsilon * np.outer(sizes, sizes)):
        return _symmetric_root((a + a.T) / 2, np.where(sizes > 0, sizes, 1), rounding)
    root = scipy_linalg.sqrtm(a)
    if root.imag.any():
        values, left, right = scipy_linalg.eig(a, left=True)
        changes = rounding * np.sum(abs(left) * (abs(a) @ abs(right)), 0)
        is_accurate = abs(values * np.sum(left.conj() * right, 0)) > changes
        is_negative = (values.imag == 0) & (values.real < 0)
        # A defective eigenvalue is never accurate, so the dropped part of `a` must be small too.
        dropped = np.linalg.norm(root.imag @ root.imag) / np.linalg.norm(a)
        if np.any(is_negative & is_accurate) or not dropped <= 30 * math.sqrt(epsilon):
            raise _negative_eigenvalue("sqrtm")
    return root.real


def _symmetric_root(a: Array, sizes: Array, rounding: float) -> Array:
    values, vectors = np.linalg.eigh(a)
    if values[0] < 0 or sizes.max() > 10 * sizes.min():
        # Scaling to a unit diagonal keeps the signs, and no large entry can then hide one.
        scaled = np.linalg.eigvalsh(a / sizes / sizes[:, None])
        if scaled[0] < -rounding * scaled[-1]:
            raise _negative_eigenvalue("sqrtm")
        if scaled[0] > rounding * scaled[-1]:  # unlike eigh, this keeps a graded matrix's digits
            return scipy_linalg.sqrtm(a).real
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def _is_singular(a: Array, epsilon: float) -> bool:
    """Whether rounding its entries can move an eigenvalue by its own size, under any scaling."""

    def spectral_radius(matrices: Array) -> float:
        return abs(np.linalg.eigvals(matrices)).max()

    try:
        inverse = np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return True
    growth = abs(inverse) @ abs(a)
    if not np.isfinite(growth).all() or growth.sum(1).max() < 0.1 / epsilon:
        return False
    if epsilon > EPSILON and spectral_radius(inverse @ rounding_errors(as_single(a))) > 0.3:
        return True
    return bool(spectral_radius(growth) > 0.1 / EPSILON)


def _log(a: Array, epsilon: float) -> Array:
    if _is_singular(a, epsilon):  # SciPy would make up a finite result
        raise np.linalg.LinAlgError(
            "logm has no value and no derivative at this matrix: it is singular to the precision "
            "of its entries. Add a multiple of the identity."
        )
    log = scipy_linalg.logm(a)
    if np.iscomplexobj(a):
        return log
    if np.linalg.norm(log.imag) <= 100 * len(a) * EPSILON * np.linalg.norm(log):
        return log.real
    # SciPy's logm computes with complex numbers, and loses digits as a pair of eigenvalues nears
    # the negative axis. Its sqrtm stays real unless one lies on that axis, and halves their angle.
    root = scipy_linalg.sqrtm(a)
    if root.imag.any():
        raise _negative_eigenvalue("logm")
    return 2 * scipy_linalg.logm(root.real).real


def _is_only_badly_scaled(a: Array, log_determinant: float) -> bool:
    """Whether small eigenvalues, with this sum of logarithms, are more than rounding errors.

    They must give the determinant, and `a` must be regular under the best scaling.
    """
    epsilon, a = float(np.finfo(a.dtype).eps), double(a)
    if not abs(log_determinant - np.linalg.slogdet(a).logabsdet) < epsilon ** (1 / 3):
        return False
    growth = abs(np.linalg.inv(a)) @ abs(a)
    return bool(np.isfinite(growth).all() and abs(np.linalg.eigvals(growth)).max() < 0.01 / epsilon)


def _derivatives(
    solve: TriangularSolve, log_sizes: LogSizes, a: Array, x: Array, changes: Array
) -> Array:
    """For a stack of changes of `a`. They come from `x`, to be on the branch that SciPy chose."""
    if x.size == 0 or not np.isfinite(x).all():
        return np.full_like(changes, np.nan)
    if np.linalg.slogdet(double(a)).sign == 0:  # SciPy's logm then makes up a finite result
        raise np.linalg.LinAlgError(_NO_DERIVATIVE)
    basis, triangle, inverse = schur(x)
    # A singular matrix has a root whose least eigenvalue is the root of a rounding error.
    noise = max(2 * math.sqrt(len(x) * EPSILON), 4 * float(np.finfo(x.dtype).eps))
    with np.errstate(divide="ignore"):
        logs = log_sizes(np.diag(triangle))
    looks_singular = logs.min() <= logs.max() + 2 * math.log(2 * noise)
    is_accurate = looks_singular and _is_only_badly_scaled(a, logs.sum())
    solved = np.stack([solve(triangle, e, noise, is_accurate) for e in inverse @ changes @ basis])
    result = basis @ solved @ inverse
    return result if np.iscomplexobj(changes) else result.real


def _root_derivative(root: Array, e: Array, noise: float, is_accurate: bool) -> Array:
    """Solves root @ d + d @ root = e. Unlike eigenvectors, this allows repeated eigenvalues.

    An eigenvalue's error is `noise` times the largest, or times itself if it `is_accurate`.
    """
    eigenvalues = np.diag(root)
    errors = noise * (abs(eigenvalues) if is_accurate else abs(eigenvalues).max())
    solution, scale, is_perturbed = scipy_linalg.lapack.ztrsyl(root, root, e)
    if is_perturbed or np.any(abs(eigenvalues[:, None] + eigenvalues) <= errors):
        raise np.linalg.LinAlgError(_NO_DERIVATIVE)
    return solution / scale


def _log_derivative(log: Array, e: Array, noise: float, is_accurate: bool) -> Array:
    """By log(A) = 2 log(sqrt(A)), until a series inverts the derivative of the exponential."""
    while True:
        log = log / 2
        e = 2 * _root_derivative(scipy_linalg.expm(log), e, noise, is_accurate)
        if np.linalg.norm(log, 1) < _SERIES_NORM:
            break
    inverse_root = scipy_linalg.expm(-log / 2)
    term, total = inverse_root @ e @ inverse_root, np.zeros_like(e)
    for coefficient in _LOG_SERIES:
        total += coefficient * term
        for _ in range(2):
            term = log @ term - term @ log
    return total


def _balancing(a: Array, log: Array) -> Array:
    """The factors that balance the entries of `a`, and so those of its logarithm."""
    if not np.isfinite(log).all():
        return np.full_like(a, np.nan)
    scale = balanced(a)[1]
    factors = scale / scale[:, None]
    if np.linalg.norm(factors * log, 1) > _MAX_EXPM_NORM:
        raise np.linalg.LinAlgError(
            "logm has only first derivatives at this matrix, which is too far from a normal one. "
            "Use a basis in which its eigenvectors are closer to orthogonal."
        )
    return factors


_find_balancing = bind(_balancing, name="jaxbind.contrib.scipy.linalg.logm.balancing")


def _exponential(a: jax.Array, log: jax.Array) -> jax.Array:
    """JAX's expm squares as often as the norm says, which bad units make far too often."""
    factors = _find_balancing(*lax.stop_gradient((a, log)))
    return jax.scipy.linalg.expm(log * factors) / factors


def _matrix_function(
    name: str,
    evaluate: Callable[[Array, float], Array],
    inverse: Callable[[jax.Array, jax.Array], jax.Array],
    solve: TriangularSolve,
    log_sizes: LogSizes,
) -> Callable[[jax.Array], jax.Array]:
    name = f"jaxbind.contrib.scipy.linalg.{name}"
    derivatives = partial(_derivatives, solve, log_sizes)
    define_matrix_function(name, partial(_evaluate, evaluate), derivatives)

    def solve_block(a: Array, x: Array, columns: Array, *, transposed: bool) -> Array:
        changes = columns.T.reshape(-1, *a.shape)
        found = derivatives(a, x, changes.mT).mT if transposed else derivatives(a, x, changes)
        return found.reshape(len(changes), -1).T

    def product(a: jax.Array, x: jax.Array, dx: jax.Array) -> jax.Array:
        return jax.linearize(partial(inverse, a), x)[1](dx.reshape(x.shape)).ravel()

    solve_for_change = solver(solve_block, f"{name}.derivative")

    def jvp(args: Any, x: jax.Array, tangents: Any) -> jax.Array:
        return solve_for_change(product, [*args, x], tangents[0].ravel()).reshape(x.shape)

    return jax.jit(bind(partial(_evaluate, evaluate), jax_jvp=jvp, name=f"{name}.value"))


sqrtm = _matrix_function(
    "sqrtm", _root, lambda _, x: x @ x, _root_derivative, lambda x: 2 * np.log(abs(x))
)
logm = _matrix_function("logm", _log, _exponential, _log_derivative, np.real)
