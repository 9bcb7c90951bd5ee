"""The functions of `scipy.linalg` that JAX lacks, or cannot differentiate.

All have derivatives of any order, and take stacks of matrices.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._arrays import refuse, working_dtype
from .._constants import keeps_constants
from .._rounding import is_single
from . import _banded
from ._eigenvalues import dense_eigenvalues
from ._equations import lyapunov, matrix_functions, riccati

__all__ = [
    "eigh",
    "logm",
    "solve_banded",
    "solve_continuous_are",
    "solve_continuous_lyapunov",
    "solve_discrete_are",
    "solve_discrete_lyapunov",
    "sqrtm",
]

_RICCATI_AXES = {"a": "nn", "b": "nm", "q": "nn", "r": "mm", "e": "nn", "s": "nm"}


def _promoted(*matrices: ArrayLike) -> list[jax.Array]:
    arrays = [jnp.asarray(each) for each in matrices]
    return [each.astype(working_dtype(*arrays)) for each in arrays]


def _is_single(matrix: ArrayLike) -> bool:
    return is_single(jnp.asarray(matrix).dtype)


def _on_squares(f: Callable[..., Any], *matrices: ArrayLike, results: str = "(n,n)") -> Any:
    arrays = _promoted(*matrices)
    if arrays[0].ndim < 2 or any(a.shape[-2:] != arrays[0].shape[-1:] * 2 for a in arrays):
        raise ValueError(
            "expected square matrices of one size, or stacks of them, but got shape "
            + " and ".join(str(a.shape) for a in arrays)
        )
    return jnp.vectorize(f, signature=f"{','.join(['(n,n)'] * len(arrays))}->{results}")(*arrays)


@keeps_constants("A")
def sqrtm(A: ArrayLike) -> jax.Array:
    """`scipy.linalg.sqrtm`: the principal square root.

    Args:
        A: A square matrix. An eigenvalue that is negative only by rounding counts as zero.

    Returns:
        The X with `X @ X = A`. It is real if `A` is.

    Raises:
        ValueError: If `A` is not square. The call fails when it runs if `A` has no root, or is
            real and has no real root. So does a derivative at a singular matrix.

    Example:
        >>> print(sqrtm(jnp.array([[4.0, 5.0], [0.0, 9.0]])).round(3))
        [[2. 1.]
         [0. 3.]]
    """
    return _on_squares(matrix_functions.sqrtm, A)


@keeps_constants("A")
def logm(A: ArrayLike) -> jax.Array:
    """`scipy.linalg.logm`: the principal logarithm.

    Args:
        A: A square matrix.

    Returns:
        The X with `expm(X) = A`. It is real if `A` is.

    Raises:
        ValueError: If `A` is not square. The call fails when it runs if `A` is singular, or is
            real and has no real logarithm.

    Example:
        >>> print(logm(jnp.array([[1.0, 2.0], [0.0, 1.0]])).round(3))
        [[0. 2.]
         [0. 0.]]
    """
    return _on_squares(matrix_functions.logm, A)


@keeps_constants("a", "b")
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    subset_by_value: None = None,
    driver: str | None = None,
) -> Any:
    """`scipy.linalg.eigh`: solves `a @ v = w * b @ v`.

    Args:
        a: A Hermitian matrix.
        b: A positive definite matrix. By default the identity.
        lower: Whether the lower triangles of `a` and `b` are read, or the upper ones.
        eigvals_only: Whether to leave out the vectors.
        overwrite_a, overwrite_b, check_finite: No effect. An entry that is not finite gives NaN.
        subset_by_index: The first and the last eigenvalue to return. The others may be repeated.
        driver: LAPACK's routine, as in SciPy.

    Returns:
        The ascending eigenvalues and, unless `eigvals_only`, their vectors as columns. A vector's
        sign or phase may differ from SciPy's: it changes smoothly with the matrices.

    Raises:
        NotImplementedError: For `subset_by_value`, and a `type` other than 1.
        ValueError: For a wrong shape or index. The call fails when it runs if `b` is not positive
            definite, and so does a derivative that tells the copies of an eigenvalue apart.

    Example:
        >>> values, vectors = eigh(jnp.array([[4.0, 2.0], [2.0, 4.0]]), 2 * jnp.eye(2))
        >>> print(values.round(3))
        [1. 3.]
    """
    refuse("eigh", type=type != 1, subset_by_value=subset_by_value is not None)
    a = jnp.asarray(a)
    n = a.shape[-1] if a.ndim else 0
    first, last = (0, n - 1) if subset_by_index is None else map(operator.index, subset_by_index)
    if subset_by_index is not None and not 0 <= first <= last < n:
        raise ValueError(f"subset_by_index needs 0 <= first <= last < {n}, not {subset_by_index}.")
    options = dict(lower=bool(lower), first=first, last=last, driver=driver)
    f = partial(dense_eigenvalues.eigh, with_vectors=not eigvals_only, **options)
    matrices = [a] if b is None else [a, b]
    return _on_squares(f, *matrices, results="(k)" if eigvals_only else "(k),(n,k)")


@keeps_constants("a", "q")
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> jax.Array:
    """`scipy.linalg.solve_continuous_lyapunov`: the Lyapunov equation in continuous time.

    Args:
        a: A square matrix.
        q: A matrix of the same size.

    Returns:
        The X with `A X + X A^H = Q`.

    Raises:
        ValueError: For a wrong shape. If X is not unique, the call fails when it runs.

    Example:
        >>> print(solve_continuous_lyapunov([[-2.0]], [[-1.0]]))
        [[0.25]]
    """
    solve = partial(lyapunov.lyapunov, discrete=False, was_single=_is_single(a))
    return _on_squares(solve, *map(jnp.atleast_2d, _promoted(a, q)))


@keeps_constants("a", "q")
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> jax.Array:
    """`scipy.linalg.solve_discrete_lyapunov`: the Lyapunov equation in discrete time.

    Args:
        a: A square matrix.
        q: A matrix of the same size.
        method: No effect. The equation is always solved in the Schur basis of `a`.

    Returns:
        The X with `A X A^H - X + Q = 0`.

    Raises:
        ValueError: For a wrong shape. If X is not unique, the call fails when it runs.

    Example:
        >>> print(solve_discrete_lyapunov([[0.5]], [[3.0]]).round(3))
        [[4.]]
    """
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f'method must be "direct", "bilinear" or None, not {method!r}.')
    solve = partial(lyapunov.lyapunov, discrete=True, was_single=_is_single(a))
    return _on_squares(solve, *map(jnp.atleast_2d, _promoted(a, q)))


def _solve_riccati(*matrices: ArrayLike | None, discrete: bool, balanced: bool) -> jax.Array:
    given = {key: each for key, each in zip(_RICCATI_AXES, matrices) if each is not None}
    arrays = [jnp.atleast_2d(each) for each in _promoted(*given.values())]
    sizes = dict(zip("nm", arrays[1].shape[-2:]))
    for key, array in zip(given, arrays):
        if array.shape[-2:] != (shape := tuple(sizes[axis] for axis in _RICCATI_AXES[key])):
            raise ValueError(
                f"With b of shape {arrays[1].shape}, {key} must have shape {shape}, or be a stack "
                f"of such matrices, not {array.shape}."
            )

    were_single = "".join(key for key, each in given.items() if _is_single(each))

    def solve(*each: jax.Array) -> jax.Array:
        return riccati.riccati(
            dict(zip(given, each)), discrete=discrete, balanced=balanced, were_single=were_single
        )

    inputs = ",".join(f"({','.join(_RICCATI_AXES[key])})" for key in given)
    return jnp.vectorize(solve, signature=f"{inputs}->(n,n)")(*arrays)


@keeps_constants("a", "b", "q", "r", "e", "s")
def solve_continuous_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None = None,
    s: ArrayLike | None = None,
    balanced: bool = True,
) -> jax.Array:
    """`scipy.linalg.solve_continuous_are`: the algebraic Riccati equation in continuous time.

    Args:
        a: The system's matrix, n by n.
        b: The inputs' matrix, n by m.
        q: The cost of the state, n by n. Its Hermitian part is used.
        r: The cost of the inputs, m by m. Its Hermitian part is used.
        e: A regular matrix, n by n. By default the identity.
        s: The cross term, n by m. By default zero.
        balanced: Whether SciPy balances the problem first.

    Returns:
        The stabilising X with `E^H X A + A^H X E - C inv(R) C^H + Q = 0`, where
        `C = E^H X B + S`.

    Raises:
        ValueError: For a wrong shape. Without such an X, the call fails when it runs.

    Example:
        >>> print(solve_continuous_are([[1.0]], [[1.0]], [[3.0]], [[1.0]]).round(3))
        [[3.]]
    """
    return _solve_riccati(a, b, q, r, e, s, discrete=False, balanced=bool(balanced))


@keeps_constants("a", "b", "q", "r", "e", "s")
def solve_discrete_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None = None,
    s: ArrayLike | None = None,
    balanced: bool = True,
) -> jax.Array:
    """`scipy.linalg.solve_discrete_are`: the algebraic Riccati equation in discrete time.

    Args:
        a: The system's matrix, n by n.
        b: The inputs' matrix, n by m.
        q: The cost of the state, n by n. Its Hermitian part is used.
        r: The cost of the inputs, m by m. Its Hermitian part is used.
        e: A regular matrix, n by n. By default the identity.
        s: The cross term, n by m. By default zero.
        balanced: Whether SciPy balances the problem first.

    Returns:
        The stabilising X with `A^H X A - E^H X E - C inv(R + B^H X B) C^H + Q = 0`, where
        `C = A^H X B + S`.

    Raises:
        ValueError: For a wrong shape. Without such an X, the call fails when it runs.

    Example:
        >>> print(solve_discrete_are([[1.0]], [[1.0]], [[1.0]], [[2.0]]).round(3))
        [[2.]]
    """
    return _solve_riccati(a, b, q, r, e, s, discrete=True, balanced=bool(balanced))


@keeps_constants("ab", "b")
def solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> jax.Array:
    """`scipy.linalg.solve_banded`: solves `A @ x = b` for a banded A.

    Args:
        l_and_u: The numbers of bands below and above the diagonal.
        ab: The bands as rows: `ab[u + i - j, j]` is `A[i, j]`.
        b: A vector, or a matrix of columns.
        overwrite_ab, overwrite_b: No effect.
        check_finite: Whether an entry that is not finite makes the call fail.

    Returns:
        The solution, with the shape of `b`.

    Raises:
        ValueError: For a wrong shape. If A is singular to the precision of its entries, the call
            fails when it runs.

    Example:
        >>> print(solve_banded((0, 1), [[0.0, 1.0], [2.0, 2.0]], [4.0, 4.0]))
        [1. 2.]
    """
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
    return _banded.solve_stack(ab, b, lower, upper, check_finite)
