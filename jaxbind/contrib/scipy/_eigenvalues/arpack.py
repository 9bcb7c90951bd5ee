"""A few eigenpairs of the Hermitian parts of sparse A and M, from ARPACK, and checked.

`entries` are the values, rows and columns of A, then those of M if there is one.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array, double
from .._factors import assemble, scipy_sparse, sparse_linalg
from .._schur import EPSILON, scipy_linalg
from .eigenpairs import with_fixed_phase

Pair = tuple[Array, Array]

_ROUNDING = 128 * EPSILON


def hermitian_part(entries: Sequence[Array], n: int) -> Any:
    data, rows, columns = entries
    matrix = assemble(data, rows, columns, n)
    return (matrix + matrix.conj().T) / 2


def _typical_size(matrix: Any) -> float:
    """A power of 4, so that dividing by it and by its root is exact."""
    sizes = abs(matrix.data[matrix.data != 0])
    return 4.0 ** np.round(np.log2(np.median(sizes)) / 2) if sizes.size else 1.0


class Problem:
    """A and M in units in which typical entries are 1: ARPACK's test of convergence is absolute.

    Attributes:
        unit: The factor from the scaled eigenvalues to the true ones.
        vector_unit: The same factor for the eigenvectors.
        mass: M, or None for the identity.
    """

    def __init__(self, entries: Sequence[Array], n: int, sigma: float | None = None) -> None:
        a, has_mass = hermitian_part(entries[:3], n), len(entries) > 3
        m = hermitian_part(entries[3:], n) if has_mass else scipy_sparse.eye_array(n).tocsc()
        if np.any(m.diagonal().real <= 0 if sigma is None else m.diagonal().real < 0):
            raise np.linalg.LinAlgError("eigsh: M must be positive definite. Check its diagonal.")
        a_unit, m_unit = _typical_size(a), _typical_size(m)
        self.a, self.m, self.unit = a / a_unit, m / m_unit, a_unit / m_unit
        self.mass, self.vector_unit = self.m if has_mass else None, m_unit**-0.5
        self.sigma = None if sigma is None else sigma / self.unit

    @contextlib.contextmanager
    def inverse(self) -> Iterator[Any]:
        """An operator that applies the inverse of M, or with a shift that of A - sigma M.

        The factors are freed on exit, since only the thread that made them can free them. SciPy
        keeps the operator in a reference cycle, which any thread might collect.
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

    def iterated(self, values: Array) -> Array:
        """The eigenvalues of the operator that ARPACK iterates with. `which` refers to these."""
        if self.sigma is None:
            return values
        with np.errstate(divide="ignore"):
            return 1 / (values - self.sigma)

    def errors(self, values: Array, vectors: Array, relative: float) -> tuple[Array, float]:
        """How far rounding may have moved each eigenvalue, and one of the iterated operator."""
        a, m = abs(self.a), abs(self.m)
        # ARPACK's errors are in proportion to the norm of what it iterates with.
        if self.sigma is None:
            weights = m.diagonal() ** -0.5
            errors = noise = _ROUNDING * np.max(weights * (a @ weights))
        else:
            noise = _ROUNDING / max(abs(values - self.sigma).min(), EPSILON**2)
            errors = noise * (values - self.sigma) ** 2
        return errors + _ROUNDING * self.terms(values, vectors) + relative * abs(values), noise

    def terms(self, values: Array, vectors: Array) -> Array:
        """For each pair, the size of the terms that cancel in v^H (A - w M) v."""
        sizes = abs(vectors)
        return np.sum(sizes * (abs(self.a) @ sizes + (abs(self.m) @ sizes) * abs(values)), axis=0)


def next_pairs(
    problem: Problem, inverse: Any, pairs: Pair, noise: float, seed: int = 1, **options: Any
) -> Pair:
    """The eigenpairs that `which` prefers among those orthogonal to `pairs`.

    Asking ARPACK for a larger k would not do, since it can overlook copies of an eigenvalue.
    """
    a, m, sigma, rng = problem.a, problem.m, problem.sigma, np.random.default_rng(seed)
    basis = problem.orthonormal(pairs[1])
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

    def as_operator(product: Callable[[Array], Array]) -> Any:
        return sparse_linalg.LinearOperator(a.shape, product, dtype=a.dtype)

    image = deflated(start, 0)
    mean = np.vdot(start, image).real
    if np.linalg.norm(image - mean * end) <= noise * np.linalg.norm(end):
        # All the others are equal, which leaves ARPACK nothing to work on.
        return np.array([mean if sigma is None else sigma + 1 / mean if mean else np.inf]), probe[
            :, None
        ]
    # The known vectors get an eigenvalue from amidst the others, which `which` does not prefer.
    middle = mean
    if options["which"] == "SM":
        middle = np.sqrt(np.vdot(image, (inverse if sigma is None else m) @ image).real)
    options.update(k=2 if options["which"] == "BE" else 1, rng=rng)
    if sigma is not None:
        return problem.arpack(a, as_operator(lambda x: deflated(x, middle)), **options)
    # ARPACK starts in the range of its operator, and so can miss an eigenvalue of exactly zero, as
    # that of a graph's isolated node. A shift moves it. For "SM" it must hardly change the order.
    shift = max(abs(pairs[0]).max() * (0.037 if options["which"] == "SM" else 0.37), 1e-6)
    operator = as_operator(lambda x: deflated(x, middle) + shift * (m @ x))
    values, vectors = problem.arpack(operator, inverse, **options)
    return values - shift, vectors


def _preferred(iterated: Array, k: int, which: str) -> Array:
    """The positions of the k values that `which` asks for."""
    if which == "BE":
        order = np.argsort(iterated)
        return np.r_[order[: k // 2], order[len(order) - (k + 1) // 2 :]]
    keys = abs(iterated) if which in ("LM", "SM") else iterated
    return np.argsort(-keys if which in ("LM", "LA") else keys, kind="stable")[:k]


def _with_overlooked(problem: Problem, inverse: Any, pairs: Pair, **options: Any) -> Pair:
    """Puts in the eigenpairs that ARPACK has passed over.

    Its basis grows from one vector, so it finds further copies of a repeated eigenvalue only
    through rounding. This searches among the vectors orthogonal to those found, from a new start,
    until nothing there is better than the worst pair found.
    """
    (values, vectors), which, k = pairs, options["which"], len(pairs[0])

    def ranked(found: Array) -> Array:
        iterated = problem.iterated(found)
        return np.sort(abs(iterated) if which in ("LM", "SM") else iterated)

    for seed in range(1, k + 2):
        _, noise = problem.errors(values, vectors, options["tol"])
        margin = 2 * (noise + np.max(options["tol"] * abs(problem.iterated(values))))
        # The search must only tell a copy of a value that was found from what comes after them.
        # Full accuracy would take long where the next eigenvalues are clustered.
        gaps = np.diff(ranked(values))
        gap = gaps[gaps > margin].min(initial=np.inf)
        rough = max(min(1e-4, 0.01 * gap / (abs(ranked(values)).max() or 1)), options["tol"])
        for tol in (rough, options["tol"]):
            search = options | {"tol": tol}
            more = next_pairs(problem, inverse, (values, vectors), noise, seed, **search)
            every = np.r_[values, more[0].real]
            chosen = _preferred(problem.iterated(every), k, which)
            if np.all(abs(ranked(every[chosen]) - ranked(values)) <= margin):
                return values, vectors
        values, vectors = every[chosen], np.column_stack([vectors, more[1]])[:, chosen]
    raise np.linalg.LinAlgError("eigsh keeps finding better eigenvalues. Give it a smaller tol=.")


def _require_accurate(problem: Problem, values: Array, vectors: Array, tol: float) -> None:
    """ARPACK judges a pair by the norm of the matrix. This judges each row by its own size."""
    a, m, accuracy = problem.a, problem.m, 1e-5 + 10 * tol
    residuals = a @ vectors - (m @ vectors) * values
    distances = abs(values) + abs(problem.sigma or 0)
    # A typical entry is 1, which serves as the size of a row of zeros.
    row_sizes = abs(a).sum(axis=1)[:, None] + abs(m).sum(axis=1)[:, None] * distances + 1
    is_vector_off = abs(residuals / row_sizes).max(0) > accuracy * abs(vectors).max(0)
    allowed = accuracy * distances + 1e-10 * (problem.terms(values, vectors) + 1)
    is_value_off = abs(np.sum(vectors.conj() * residuals, axis=0)) > allowed
    if np.any(is_vector_off | is_value_off):
        raise np.linalg.LinAlgError(
            "eigsh has lost these eigenvalues in the rounding of much larger ones, as under a "
            "penalty boundary. Give it a sigma= that is near them, but is not an eigenvalue."
        )


def find_pairs(*entries: Array, n: int, sigma: float | None, v0: Any, **options: Any) -> Pair:
    if not all(np.isfinite(data).all() for data in entries[::3]):
        return np.full(options["k"], np.nan), np.full((n, options["k"]), np.nan)
    problem, rng = Problem(entries, n, sigma), np.random.default_rng(0)  # so that results repeat
    with problem.inverse() as inverse:
        values, vectors = problem.arpack(problem.a, inverse, rng=rng, v0=v0, **options)
        _require_accurate(problem, values, problem.orthonormal(vectors), options["tol"])
        # The user's limits were chosen for the first search, so they may only raise the defaults.
        search = dict(which=options["which"], tol=options["tol"])
        search["ncv"] = min(n, max(options["ncv"] or 0, 20))
        search["maxiter"] = max(options["maxiter"] or 0, 10 * n)
        values, vectors = _with_overlooked(problem, inverse, (values, vectors), **search)
    # For a complex matrix, SciPy's pairs are not sorted, nor always orthogonal.
    order = np.argsort(values)
    vectors = with_fixed_phase(problem.orthonormal(vectors[:, order]))
    return values[order] * problem.unit, vectors * problem.vector_unit
