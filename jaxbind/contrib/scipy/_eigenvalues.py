"""A few eigenvalues of a sparse matrix's Hermitian part, and their first derivatives."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import jaxbind

from .._arrays import double
from ._factors import assemble, scipy_sparse, sparse_linalg

Array = np.ndarray
Pair = tuple[Array, Array]


def _hermitian_part(entries: Sequence[Array], n: int) -> Any:
    data, rows, columns = entries
    matrix = assemble(data, rows, columns, n)
    return (matrix + matrix.conj().T) / 2


def _eigenpairs(*entries: Array, n: int, **options: Any) -> Pair:
    if not np.isfinite(entries[0]).all():
        return np.full(options["k"], np.nan), np.full((n, options["k"]), np.nan)
    matrix = _hermitian_part(entries, n)
    # An op is pure, so the seed is fixed.
    _, vectors = sparse_linalg.eigsh(matrix, rng=np.random.default_rng(0), **options)
    # For a complex matrix, SciPy's pairs are not sorted, nor always orthogonal.
    basis = np.linalg.qr(vectors).Q
    values, rotation = np.linalg.eigh(basis.conj().T @ (matrix @ basis))
    return values, basis @ rotation


def _shapes(data: Any, *_: Any, n: int, k: int, **options: Any) -> Any:
    real = np.finfo(data.dtype).dtype
    return jax.ShapeDtypeStruct((k,), real), jax.ShapeDtypeStruct((n, k), data.dtype)


def _next_values(
    matrix: Any, vectors: Array, noise: float, sigma: float | None, which: str, **options: Any
) -> Array:
    """The eigenvalues next in line. A larger k would not do: ARPACK can overlook a repeated one."""
    n, basis = len(vectors), np.linalg.qr(double(vectors)).Q

    def outside(x: Array) -> Array:
        return x - basis @ (basis.conj().T @ x)

    rng = np.random.default_rng(1)
    probe = outside(rng.normal(size=n))
    probe /= np.linalg.norm(probe)
    mean = np.vdot(probe, matrix @ probe).real
    if np.linalg.norm(outside(matrix @ probe) - mean * probe) <= noise:
        return np.array([mean])  # all the others are equal, which leaves ARPACK nothing to work on

    apply = matrix.dot
    if sigma is not None:
        apply = sparse_linalg.splu((matrix - sigma * scipy_sparse.eye_array(n)).tocsc()).solve
    # The known vectors get an eigenvalue from amidst the others, which `which` does not prefer.
    image = outside(apply(probe))
    middle = np.linalg.norm(image) if which == "SM" else np.vdot(probe, image).real

    def deflated(x: Array) -> Array:
        rest = outside(x)
        return outside(apply(rest)) + middle * (x - rest)

    operator = sparse_linalg.LinearOperator((n, n), deflated, dtype=matrix.dtype)
    k = 2 if which == "BE" else 1
    _, found = sparse_linalg.eigsh(operator, k, which=which, rng=rng, **options)
    return np.sum(found.conj() * (matrix @ found), axis=0).real


def _equal_values(entries: Any, pair: Pair, *, n: int, k: int, v0: Any, **options: Any) -> Array:
    """Which of the k eigenvalues equal which. None may equal one that was left out."""
    values, vectors = pair
    if not np.isfinite(values).all():
        return np.eye(k, dtype=bool)
    matrix = _hermitian_part(entries, n)
    noise = 256 * np.finfo(np.float64).eps * sparse_linalg.norm(matrix, 1)
    every = np.concatenate([values, _next_values(matrix, vectors, noise, **options)])
    relative = 4 * float(np.finfo(values.dtype).eps) + options["tol"]
    equal = np.isclose(values[:, None], every, rtol=relative, atol=noise)
    if equal[:, k:].any():
        raise np.linalg.LinAlgError(
            f"eigsh: k={k} takes only some copies of a repeated eigenvalue, and these have no "
            "derivative. Choose k so that it takes all of them or none."
        )
    return equal[:, :k] | equal[:, :k].T


def _require_symmetry(departure: Array, scale: Array, dtype: np.dtype) -> None:
    if np.any(abs(departure) > np.sqrt(np.finfo(dtype).eps) * abs(scale).max(initial=0)):
        raise np.linalg.LinAlgError(
            "eigsh: a repeated eigenvalue has no derivative, since its copies move apart. Use "
            "jax.grad of a function that treats all copies alike, such as their sum."
        )


def _jvp(entries: Any, pair: Pair, tangents: Any, **options: Any) -> Pair:
    values, vectors = pair
    change = _hermitian_part([*tangents, *entries[1:]], len(vectors))
    coupling = vectors.conj().T @ (change @ vectors)
    slopes = np.diag(coupling).real
    splitting = abs(coupling - np.diag(slopes)) + abs(slopes[:, None] - slopes)
    _require_symmetry(splitting[_equal_values(entries, pair, **options)], coupling, values.dtype)
    # Forward mode asks for the vectors' tangent even if nobody uses it, so this cannot raise.
    return slopes, np.full_like(vectors, np.nan)


def _vjp(entries: Any, pair: Pair, cotangents: Pair, **options: Any) -> Any:
    (_, rows, columns), (values, vectors), (weights, by_vectors) = entries, pair, cotangents
    if by_vectors.any():
        raise NotImplementedError(
            "eigsh differentiates eigenvalues only. Wrap the eigenvectors in jax.lax.stop_gradient "
            "if that is what you mean, or use jnp.linalg.eigh."
        )
    equal = _equal_values(entries, pair, **options)
    _require_symmetry((weights[:, None] - weights)[equal], weights, values.dtype)
    return (sum(weight * v[rows].conj() * v[columns] for weight, v in zip(weights, vectors.T)),)


eigenpairs = jaxbind.bind(
    _eigenpairs,
    out=_shapes,
    jvp=_jvp,
    vjp=_vjp,
    fixed=(1, 2),
    name="jaxbind.contrib.scipy.sparse.eigsh",
)
