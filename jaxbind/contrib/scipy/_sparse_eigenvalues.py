"""A few eigenpairs of the Hermitian parts of sparse A and M, from ARPACK.

`entries` are the values, rows and columns of A, then those of M if there is one.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import double
from .._ops import bind
from ._eigenpairs import (
    Arrays,
    bordered_solver,
    pairs_jvp,
    slopes,
    slopes_transpose,
    with_fixed_phase,
)
from ._factors import assemble, scipy_sparse, sparse_linalg
from ._schur import EPSILON, scipy_linalg
from ._solves import solver

Array = np.ndarray
Pair = tuple[Array, Array]

_NAME = "jaxbind.contrib.scipy.sparse.eigsh"
_ROUNDING = 128 * EPSILON


def _hermitian_part(entries: Sequence[Array], n: int) -> Any:
    data, rows, columns = entries
    matrix = assemble(data, rows, columns, n)
    return (matrix + matrix.conj().T) / 2


def _typical_size(matrix: Any) -> float:
    """A power of 4, so that dividing by it and by its root is exact."""
    sizes = abs(matrix.data[matrix.data != 0])
    return 4.0 ** np.round(np.log2(np.median(sizes)) / 2) if sizes.size else 1.0


class _Problem:
    """A and M in units in which typical entries are 1: ARPACK's test of convergence is absolute.

    Attributes:
        unit: That of the eigenvalues.
        vector_unit: That of the eigenvectors.
        mass: M, or None for the identity.
    """

    def __init__(self, entries: Sequence[Array], n: int, sigma: float | None = None) -> None:
        a, has_mass = _hermitian_part(entries[:3], n), len(entries) > 3
        m = _hermitian_part(entries[3:], n) if has_mass else scipy_sparse.eye_array(n).tocsc()
        if np.any(m.diagonal().real <= 0 if sigma is None else m.diagonal().real < 0):
            raise np.linalg.LinAlgError("eigsh: M must be positive definite. Check its diagonal.")
        a_unit, m_unit = _typical_size(a), _typical_size(m)
        self.a, self.m, self.unit = a / a_unit, m / m_unit, a_unit / m_unit
        self.mass, self.vector_unit = self.m if has_mass else None, m_unit**-0.5
        self.sigma = None if sigma is None else sigma / self.unit

    @contextlib.contextmanager
    def inverse(self) -> Iterator[Any]:
        """Of M, or with a shift of A - sigma M, as an operator.

        SciPy keeps operators in cycles, but factors must be freed by the thread that made them.
        """
        matrix = self.m if self.sigma is None else self.a - self.sigma * self.m
        held = [sparse_linalg.splu(matrix.astype(self.a.dtype).tocsc())]
        try:
            yield sparse_linalg.LinearOperator(
                matrix.shape, lambda x: held[0].solve(x), dtype=self.a.dtype
            )
        finally:
            held.clear()

    def arpack(self, operator: Any, inverse: Any, **options: Any) -> Any:
        if self.sigma is not None:
            options.update(sigma=self.sigma, OPinv=inverse)
        elif self.mass is not None:
            options.update(Minv=inverse)
        return sparse_linalg.eigsh(operator, M=self.mass, **options)

    def scaled(self, values: Array, vectors: Array) -> Pair:
        return double(values) / self.unit, double(vectors) / self.vector_unit

    def orthonormal(self, vectors: Array) -> Array:
        """Unlike a QR factorisation, this keeps tiny components tiny, as a penalty needs."""
        factor = np.linalg.cholesky(vectors.conj().T @ (self.m @ vectors))
        return scipy_linalg.solve_triangular(factor, vectors.conj().T, lower=True).conj().T


def _eigenpairs(*entries: Array, n: int, sigma: float | None, **options: Any) -> Pair:
    if not all(np.isfinite(data).all() for data in entries[::3]):
        return np.full(options["k"], np.nan), np.full((n, options["k"]), np.nan)
    problem, rng = _Problem(entries, n, sigma), np.random.default_rng(0)  # an op is pure
    with problem.inverse() as inverse:
        values, vectors = problem.arpack(problem.a, inverse, rng=rng, **options)
    # For a complex matrix, SciPy's pairs are not sorted, nor always orthogonal.
    order = np.argsort(values)
    vectors = with_fixed_phase(problem.orthonormal(vectors[:, order]))
    return values[order] * problem.unit, vectors * problem.vector_unit


def _shapes(data: Any, *_: Any, n: int, k: int, **options: Any) -> Any:
    real = np.finfo(data.dtype).dtype
    return jax.ShapeDtypeStruct((k,), real), jax.ShapeDtypeStruct((n, k), data.dtype)


def _next_values(
    problem: _Problem, inverse: Any, vectors: Array, noise: float, **options: Any
) -> Array:
    """The eigenvalues next in line. A larger k would not do: ARPACK can overlook a repeated one."""
    a, m, sigma, rng = problem.a, problem.m, problem.sigma, np.random.default_rng(1)
    basis = problem.orthonormal(vectors)
    dual, probe = m @ basis, rng.normal(size=len(basis))
    probe = probe - basis @ (dual.conj().T @ probe)
    probe /= np.sqrt(np.vdot(probe, m @ probe).real)
    # ARPACK iterates with inv(M) A, or with inv(A - sigma M) M. One factor is deflated.
    if sigma is None:
        apply, source, target, start, end = a.dot, basis, dual, probe, m @ probe
    else:
        apply, source, target = inverse.matvec, dual, basis
        start, end = m @ probe, probe

    def deflated(x: Array, known: float) -> Array:
        coefficients = target.conj().T @ x
        image = apply(x - source @ coefficients)
        return image - target @ (source.conj().T @ image - known * coefficients)

    image = deflated(start, 0)
    mean = np.vdot(start, image).real
    if np.linalg.norm(image - mean * end) <= noise * np.linalg.norm(end):
        # All the others are equal, which leaves ARPACK nothing to work on.
        return np.array([mean if sigma is None else sigma + 1 / mean if mean else np.inf])
    # The known vectors get an eigenvalue from amidst the others, which `which` does not prefer.
    middle = mean
    if options["which"] == "SM":
        middle = np.sqrt(np.vdot(image, (inverse if sigma is None else m) @ image).real)
    operator = sparse_linalg.LinearOperator(a.shape, lambda x: deflated(x, middle), dtype=a.dtype)
    options.update(k=2 if options["which"] == "BE" else 1, return_eigenvectors=False, rng=rng)
    return problem.arpack(*((operator, inverse) if sigma is None else (a, operator)), **options)


def _copies(
    entries: Any, values: Array, vectors: Array, *, n: int, k: int, v0: Any, **options: Any
) -> Array:
    if not np.isfinite(values).all():
        return np.eye(k, k + 1, dtype=bool)
    relative = 2 * float(np.finfo(values.dtype).eps) + options["tol"]
    problem = _Problem(entries, n, options.pop("sigma"))
    (values, vectors), a, m = problem.scaled(values, vectors), abs(problem.a), abs(problem.m)
    # ARPACK's errors are in proportion to the norm of what it iterates with.
    if problem.sigma is None:
        weights = m.diagonal() ** -0.5
        errors = noise = _ROUNDING * np.max(weights * (a @ weights))
    else:
        noise = _ROUNDING / max(abs(values - problem.sigma).min(), EPSILON**2)
        errors = noise * (values - problem.sigma) ** 2
    sizes = abs(vectors)
    errors = errors + _ROUNDING * np.sum(sizes * (a @ sizes + (m @ sizes) * abs(values)), axis=0)
    errors += relative * abs(values)
    with problem.inverse() as inverse:
        following = _next_values(problem, inverse, vectors, noise, **options)
    is_cut = np.any(abs(values[:, None] - following) <= 2 * errors[:, None], axis=1)
    return np.column_stack([abs(values[:, None] - values) <= errors[:, None] + errors, is_cut])


def _solve(values: Array, vectors: Array, *entries: Array, right: Array, wanted: Array) -> Array:
    """Nelson's method: pinning one component makes A - w M regular, and keeps it sparse."""
    n, solution = len(vectors), np.zeros_like(right)
    problem = _Problem(entries, n, 0.0)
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


eigenpairs = bind(_eigenpairs, out=_shapes, jax_jvp=_jvp, name=f"{_NAME}.pairs")
_find_copies = bind(_copies, out=_copies_shape, name=f"{_NAME}.copies")
_solve_bordered = solver(bordered_solver(_solve), f"{_NAME}.derivative")


def _stored_jvp(entries: Any, pair: Pair, tangents: Any, **options: Any) -> Pair:
    vectors, change = pair[1], _hermitian_part([*tangents, *entries[1:]], options["n"])
    coupling = (vectors.conj().T @ (change @ vectors)).astype(vectors.dtype)
    return slopes(_copies(entries, *pair, **options), coupling).real, np.full_like(vectors, np.nan)


def _stored_vjp(entries: Any, pair: Pair, seeds: Pair, **options: Any) -> Any:
    if seeds[1].any():
        raise NotImplementedError(
            "This program cannot differentiate eigenvectors. Export it again."
        )
    (_, rows, columns), vectors = entries, pair[1]
    weights = np.diag(slopes_transpose(_copies(entries, *pair, **options), seeds[0]))
    return ((vectors[rows].conj() * vectors[columns]) @ weights,)


# Programs that version 2.0.0 exported find this op by its name.
bind(_eigenpairs, out=_shapes, jvp=_stored_jvp, vjp=_stored_vjp, fixed=(1, 2), name=_NAME)
