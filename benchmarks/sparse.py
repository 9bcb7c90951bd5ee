"""Sparse Jacobians: by differences with a pattern, and under `implicit`."""

import functools
import itertools
import tracemalloc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Work, clock, timed

LIMIT, CALLS, SCIPY = "limit", "the calls alone", "least_squares"
FACTORS, TENTH = "one Jacobian and splu", "a tenth of the unknowns"
_SIDE = 300
_SEED = 2  # the test of a pattern was tuned on the seeds 0 and 1


def _stencil(u: np.ndarray) -> np.ndarray:
    """Diffusion with a conductivity that depends on the value, and a reaction."""
    padded = np.pad(u, 1)
    flux = np.exp((padded[1:] + padded[:-1]) / 4) * np.diff(padded)
    return np.diff(flux) + np.sin(u)


def _band(n: int) -> Any:
    import scipy.sparse

    return scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))


@functools.cache
def _points(n: int) -> Callable[[], np.ndarray]:
    """A new point for each sample, since an op keeps the Jacobian of a point that it has seen."""
    random = np.random.default_rng(0)
    return lambda: random.normal(size=n)


@functools.cache
def _gradient(n: int) -> tuple[Callable[..., Any], int]:
    """The gradient, and how many calls it takes."""
    calls = itertools.count()

    def f(u: np.ndarray) -> np.ndarray:
        next(calls)
        return _stencil(u)

    op = jaxbind.bind(f, finite_differences=jaxbind.Differences(sparsity=_band(n)))
    gradient = jax.jit(jax.grad(lambda u: jnp.sum(op(u) ** 2)))
    gradient(np.random.default_rng(1).normal(size=n)).block_until_ready()
    return gradient, next(calls)


def _at_new_points(f: Callable[..., Any], n: int) -> Sampler:
    point = _points(n)
    return lambda: timed(f, point())()


def _scipy_gradient(n: int) -> Sampler:
    """It stops after its first Jacobian. That has 3 calls, no error estimate, and a colouring."""
    from scipy.optimize import least_squares

    pattern = _band(n)

    def gradient(u: np.ndarray) -> np.ndarray:
        return least_squares(_stencil, u, jac_sparsity=pattern, max_nfev=1).grad

    return _at_new_points(gradient, n)


def _calls_alone(n: int) -> Sampler:
    def run(u: np.ndarray) -> None:
        for _ in range(_gradient(n)[1]):
            _stencil(u)

    _gradient(n)
    return _at_new_points(run, n)


def _ours(n: int) -> Contender:
    return Contender(lambda: _at_new_points(_gradient(n)[0], n))


def _stencil_works(n: int, beside_a_tenth: bool = False) -> list[Work]:
    counts = {
        OURS: Contender(lambda: lambda: _gradient(n)[1]),
        LIMIT: Contender(lambda: lambda: 30),
    }
    times = {
        OURS: _ours(n),
        CALLS: Contender(functools.partial(_calls_alone, n)),
        SCIPY: Contender(functools.partial(_scipy_gradient, n)),
    }
    targets = [Target(4, "time", CALLS)]
    if beside_a_tenth:
        times[TENTH] = _ours(n // 10)
        targets.append(Target(13, "time", TENTH))
    title = f"the gradient of a three-point stencil with {n:,} inputs"
    return [
        Work(title, counts, [Target(1, "count", LIMIT)], counts="calls"),
        Work("its time", times, targets),
    ]


def _peak_memory(n: int) -> Contender:
    def megabytes() -> float:
        gradient, point = _gradient(n)[0], _points(n)()
        tracemalloc.start()
        gradient(point).block_until_ready()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return round(peak / 1e6, 1)

    return Contender(lambda: megabytes)


def _laplacian(side: int) -> Any:
    import scipy.sparse

    return scipy.sparse.kronsum(_band(side), _band(side), format="csc")


def _colouring() -> Sampler:
    from jaxbind._derivatives.matrices.colouring import colour_columns

    pattern = _laplacian(1000)

    def sample() -> float:
        start = clock()
        colour_columns(pattern)
        return clock() - start

    return sample


@functools.cache
def _equation() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The residual of -Δu + k u³ = source, and its Jacobian."""
    import scipy.sparse

    matrix = -(_SIDE**2) * _laplacian(_SIDE)

    def jacobian(args: Any, out: Any = None) -> Any:
        u, k, _ = args
        return matrix + scipy.sparse.diags_array(3 * k * u**2), scipy.sparse.diags_array(u**3)

    return lambda u, k, source: matrix @ u + k * u**3 - source, jacobian


def _roots() -> Callable[[], tuple[np.ndarray, ...]]:
    """Each source is made to fit its solution, so no time goes into the solve itself."""
    random, wave = np.random.default_rng(0), np.sin(np.linspace(0, np.pi, _SIDE + 2)[1:-1])

    def root() -> tuple[np.ndarray, ...]:
        u, k = np.outer(wave, wave).ravel(), random.uniform(10, 20, _SIDE**2)
        return u * (1 + 1e-10), k, _equation()[0](u, k, 0)

    return root


def _through_a_solve() -> Sampler:
    residual, jacobian = _equation()
    op = jaxbind.bind(residual, jacobian=jacobian, fixed=2)
    solve, root = jaxbind.implicit(lambda u, k, source: u, op), _roots()
    gradient = jax.jit(jax.grad(lambda *args: jnp.sum(solve(*args) ** 2), 1))
    compiled = gradient.lower(*root()).compile()
    return lambda: timed(compiled, *root())()


def _jacobian_and_factors() -> Sampler:
    from scipy.sparse.linalg import splu

    root, jacobian = _roots(), _equation()[1]
    return lambda: timed(lambda args: splu(jacobian(args)[0].tocsc()).nnz, root())()


@functools.cache
def _outcomes(is_complete: bool) -> list[Any]:
    from benchmarks import pattern_corpus

    return list(pattern_corpus.outcomes(_SEED, 100, is_complete))


def _count(title: str, is_complete: bool, field: str) -> Work:
    def count() -> int:
        return sum(getattr(each, field) for each in _outcomes(is_complete))

    return Work(title, {OURS: Contender(lambda: count)}, counts="problems")


WORKS = [
    *_stencil_works(5_000),
    *_stencil_works(500_000, beside_a_tenth=True),
    Work(
        "its peak memory",
        {OURS: _peak_memory(500_000), TENTH: _peak_memory(50_000)},
        [Target(13, "count", TENTH)],
        counts="MB",
    ),
    Work(
        "colouring a five-point stencil with a million unknowns",
        {OURS: Contender(_colouring), LIMIT: Contender(lambda: lambda: 5.0)},
        [Target(1, "time", LIMIT)],
    ),
    Work(
        "a gradient through a solve with 90,000 unknowns, without that solve",
        {OURS: Contender(_through_a_solve), FACTORS: Contender(_jacobian_and_factors)},
        [Target(1.5, "time", FACTORS)],
    ),
    _count("100 functions with their patterns: refused (the target is 0)", True, "is_refused"),
    _count("of those, wrong with no warning", True, "is_wrong"),
    _count("the same with an entry left out: refused", False, "is_refused"),
    _count("of those, wrong with no error or warning", False, "is_wrong"),
]
