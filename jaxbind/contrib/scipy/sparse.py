"""SciPy's sparse solvers for JAX's sparse matrices, and SciPy's sparse matrices as JAX ops."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jax.typing import ArrayLike

import jaxbind

from .._arrays import refuse, working_dtype
from .._constants import as_constant, as_double_constant, keeping_constants, keeps_constants
from .._limits import require_static
from . import _factors
from ._eigenvalues.sparse_eigenvalues import eigenpairs
from ._factors import scipy_sparse, sparse_linalg
from ._solves import solver
from ._stored_programs import define_eigsh

__all__ = ["as_op", "eigsh", "spsolve"]

_solve = solver(_factors.solve, f"{__name__}.spsolve")
define_eigsh()


def _from_scipy(A: Any) -> BCOO:
    """Its entries stay in a NumPy array, since JAX would round them with x64 off."""
    entries = A.tocoo()
    arrays = [as_double_constant(entries.data), np.column_stack(entries.coords).astype(np.int32)]
    shapes = tuple(jax.ShapeDtypeStruct(each.shape, np.int32) for each in arrays)
    empty = jax.eval_shape(partial(BCOO, shape=A.shape), shapes)
    return jax.tree.unflatten(jax.tree.structure(empty), arrays)


def _square(A: Any, function: str) -> BCOO | BCSR:
    if scipy_sparse.issparse(A):
        A = _from_scipy(A)
    if not isinstance(A, BCOO | BCSR):
        raise TypeError(
            f"{function} takes a BCOO, a BCSR or a SciPy sparse matrix, not {type(A).__name__}. "
            "Convert it with jax.experimental.sparse.BCOO.fromdense."
        )
    if A.n_batch or A.n_dense or A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(
            f"{function} takes one square matrix with two sparse axes, not {A}. For a batch, use "
            "jax.vmap."
        )
    return A


@jax.jit
def _entries(A: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The values, rows and columns. Padding becomes zeros at (0, 0)."""
    if isinstance(A, BCSR):
        A = A.to_bcoo()
    n, indices = A.shape[0], jnp.asarray(A.indices).astype(int)
    indices = jnp.where(indices < 0, indices + n, indices)
    is_real_entry = jnp.all((indices >= 0) & (indices < n), axis=1)
    rows, columns = (jnp.where(is_real_entry, each, 0).astype(np.int32) for each in indices.T)
    return jnp.where(is_real_entry, A.data, 0).astype(working_dtype(A.data)), rows, columns


def _product(data: jax.Array, rows: jax.Array, columns: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.zeros_like(x).at[rows].add(data * x[columns])


def _on_columns(function: str, f: Callable[..., Any], x: jax.Array, n: int) -> jax.Array:
    if x.ndim not in (1, 2) or len(x) != n:
        raise ValueError(f"{function}: expected shape ({n},) or ({n}, k), but got {x.shape}.")
    return f(x) if x.ndim == 1 else jax.vmap(f, 1, 1)(x)


def spsolve(
    A: Any, b: ArrayLike, permc_spec: str | None = None, use_umfpack: bool = True
) -> jax.Array:
    """`scipy.sparse.linalg.spsolve`, with derivatives of any order for `b` and the entries of `A`.

    One LU factorisation, in double precision, serves the solve, its derivatives and a `vmap` over
    `b`. The factors of the last 32 matrices are kept, up to 512 MiB. Solves run one at a time.

    Args:
        A: A square BCOO, BCSR or SciPy sparse matrix. Entries may be unsorted, duplicates are
            summed, and padding is ignored. For a batch of matrices, use `jax.vmap`.
        b: A dense vector, or a matrix of columns.
        permc_spec: SuperLU's ordering of the columns.
        use_umfpack: No effect, as in SciPy without scikit-umfpack.

    Returns:
        The x with `A @ x = b`. As in SciPy, one column gives a vector.

    Raises:
        TypeError: If `A` is dense or `b` is sparse.
        ValueError: For a wrong shape. If `A` is singular to the precision of its entries, the call
            fails when it runs. Bad scaling alone does not make it so.

    Example:
        >>> print(spsolve(BCOO.fromdense(jnp.diag(jnp.array([2.0, 4.0]))), jnp.ones(2)))
        [0.5  0.25]
    """
    if isinstance(b, BCOO | BCSR) or scipy_sparse.issparse(b):
        raise TypeError("spsolve takes a dense b. Pass b.todense().")
    return _spsolve(
        _square(A, "spsolve"), as_double_constant(as_constant(b)), permc_spec=permc_spec
    )


@keeping_constants
@partial(jax.jit, static_argnames="permc_spec")
def _spsolve(A: BCOO | BCSR, b: ArrayLike, permc_spec: str | None) -> jax.Array:
    data, rows, columns = _entries(A)
    b = jnp.asarray(b)
    b = b.astype(working_dtype(data, b))
    solve = partial(_solve, _product, [data, rows, columns], permc_spec=permc_spec)
    return _on_columns("spsolve", solve, b[:, 0] if b.shape[1:] == (1,) else b, A.shape[0])


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: ArrayLike | None = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: None = None,
    OPinv: None = None,
    mode: str = "normal",
    rng: None = None,
) -> Any:
    """`scipy.sparse.linalg.eigsh`, with derivatives of any order of eigenvalues and eigenvectors.

    As `jnp.linalg.eigh` does, it works on the Hermitian parts of the matrices, so store both
    triangles. All arguments but `A` and `M` are static. ARPACK can pass over copies of a repeated
    eigenvalue, so it runs once more to look for them. A derivative runs it a third time, and
    factorises a matrix for each eigenvector that it needs.

    Args:
        A: A square matrix, as for `spsolve`.
        k: How many eigenpairs to find.
        M: A positive definite matrix of the same kind, for `A v = w M v`. With `sigma` it may be
            semidefinite.
        sigma: Finds the eigenvalues nearest to this number. Use it for the smallest ones.
        which: "LM" or "SM" for the largest or smallest magnitudes, "LA" or "SA" for the largest or
            smallest values, "BE" for both ends. With `sigma`, it refers to `1 / (w - sigma)`.
        v0, ncv, maxiter, tol: ARPACK's first vector, size of basis, limit and accuracy.
        return_eigenvectors: Whether to return the vectors too.

    Returns:
        The ascending eigenvalues, and with `return_eigenvectors` their vectors as columns. A
        vector's sign or phase may differ from SciPy's: it changes smoothly with the matrices.

    Raises:
        NotImplementedError: For `Minv`, `OPinv`, `mode` and `rng`.
        TypeError: For a dense matrix, or an option that JAX traces.
        ValueError: For a wrong shape or `k`. The call fails when it runs if ARPACK does, and so
            does a derivative that tells the copies of an eigenvalue apart.

    Example:
        >>> values, vectors = eigsh(BCOO.fromdense(jnp.diag(jnp.arange(1.0, 6.0))), k=2)
        >>> print(values.round(3))
        [4. 5.]
    """
    unsupported = {"Minv": Minv, "OPinv": OPinv, "rng": rng}
    given = {option: value is not None for option, value in unsupported.items()}
    refuse("eigsh", mode=mode != "normal", **given)
    matrices = [_square(each, "eigsh") for each in ([A] if M is None else [A, M])]
    if matrices[-1].shape != A.shape:
        raise ValueError(f"eigsh needs an M of the shape of A, {A.shape}, not {M.shape}.")
    dtype = working_dtype(*(each.data for each in matrices))
    n, k = A.shape[0], operator.index(k)
    if not 0 < k < (limit := n - (dtype.kind == "c")):
        raise ValueError(f"eigsh needs 0 < k < {limit}, not {k}. For more, use linalg.eigh.")
    options = {"sigma": sigma, "which": which, "v0": v0, "ncv": ncv, "maxiter": maxiter, "tol": tol}
    require_static("eigsh", **options)
    values, vectors = _eigsh(*matrices, n=n, k=k, **options)
    return (values, vectors) if return_eigenvectors else values


@keeping_constants
def _eigsh(*matrices: BCOO | BCSR, **options: Any) -> Any:
    dtype, entries = working_dtype(*(each.data for each in matrices)), []
    for data, rows, columns in map(_entries, matrices):
        entries += [data.astype(dtype), rows, columns]
    return eigenpairs(*entries, **options)


def _sparse_product(matrix: Any, x: np.ndarray) -> np.ndarray:
    rows = x.reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1])
    return (matrix @ rows.T).T.reshape(*x.shape[:-1], matrix.shape[0])


def _operator_product(matrix: Any, x: np.ndarray) -> np.ndarray:
    """A `matvec` is anyone's code: it may write to its argument, or drop an imaginary part."""
    is_real = matrix.dtype.kind != "c"
    if is_real and np.iscomplexobj(x):
        return _operator_product(matrix, x.real) + 1j * _operator_product(matrix, x.imag)
    y = matrix.matvec(x.astype(np.result_type(x, matrix.dtype)))
    if is_real and np.iscomplexobj(y):
        raise TypeError(
            f"as_op: a LinearOperator of dtype {matrix.dtype} returned {y.dtype}. Make it with "
            "dtype=complex, or return the real part."
        )
    return y


def as_op(
    A: Any, *, name: str | None = None, calls_jax: bool | None = None
) -> Callable[[ArrayLike], jax.Array]:
    """Makes a JAX function of a constant matrix or operator, with derivatives of any order.

    Args:
        A: A SciPy sparse matrix, which is copied, or a `LinearOperator`, which needs `rmatvec` for
            reverse mode.
        name: Lets an exported program find the op.
        calls_jax: Whether a `LinearOperator` calls JAX itself, as for `jaxbind.bind`.

    Returns:
        The function `x -> A @ x`, for a vector or a matrix of columns.

    Raises:
        TypeError: For any other `A`.

    Example:
        >>> import scipy.sparse
        >>> print(as_op(scipy.sparse.diags_array([2.0, 3.0]))(jnp.ones(2)))
        [2. 3.]
    """
    is_matrix = scipy_sparse.issparse(A)
    if not (is_matrix or isinstance(A, sparse_linalg.LinearOperator)) or len(A.shape) != 2:
        raise TypeError(
            f"as_op takes a SciPy sparse matrix or LinearOperator with two axes, not {A!r}."
        )
    matrix, product = (A.tocsr(copy=True), _sparse_product) if is_matrix else (A, _operator_product)
    (n_rows, n_columns), dtype = matrix.shape, jax.dtypes.canonicalize_dtype(matrix.dtype)
    op = jaxbind.linear(
        partial(product, matrix),
        transpose=partial(product, matrix.T),
        out=lambda x: jax.ShapeDtypeStruct((n_rows,), working_dtype(x.dtype, dtype)),
        batching="expand_dims" if is_matrix else "sequential",
        thread_safe=is_matrix,
        name=name,
        calls_jax=False if is_matrix else calls_jax,
    )

    @keeps_constants("x")
    def apply(x: ArrayLike) -> jax.Array:
        x = jnp.asarray(x)
        return _on_columns("as_op", op, x.astype(working_dtype(x, dtype)), n_columns)

    return apply
