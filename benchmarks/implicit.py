"""What the tests of `implicit` cost, and how they fare on a corpus of equations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Work, timed

UNTESTED = "custom_root"
_UNKNOWNS = 1000
_SEED = 1  # the tests' thresholds were chosen on seed 0


@functools.cache
def _coupling() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(_UNKNOWNS, _UNKNOWNS)) / _UNKNOWNS**0.5 / 3


def _network(x: Any, p: Any, xp: Any = jnp) -> Any:
    return x - xp.tanh(_coupling() @ x + p)


def _iterate(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    for _ in range(20):
        x = x - _network(x, p, np)
    return x


def _diffusion(x: Any, p: Any, xp: Any = jnp) -> Any:
    padded = xp.pad(x, 1)
    return 100 * (2 * x - padded[2:] - padded[:-2]) + x**3 - p


def _newton(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    """With a banded solve, so it costs next to nothing beside the derivative's dense one."""
    from scipy.linalg import solve_banded

    for _ in range(6):
        bands = np.stack([np.full_like(x, -100), 200 + 3 * x**2, np.full_like(x, -100)])
        x = x - solve_banded((1, 1), bands, _diffusion(x, p, np))
    return x


def _dense(matvec: Callable[[Any], Any], b: Any) -> Any:
    return jnp.linalg.solve(jax.jacfwd(matvec)(b), b)


def _conjugate_gradients(matvec: Callable[[Any], Any], b: Any) -> Any:
    return jax.scipy.sparse.linalg.cg(matvec, b, tol=1e-10)[0]


def _gradient(solver: Any, residual: Any, linear_solve: Any, is_tested: bool) -> Sampler:
    if is_tested:
        solve = jaxbind.implicit(solver, residual, linear_solve=linear_solve)
    else:
        op, method = jaxbind.bind(solver), linear_solve or _dense

        def solve(x0: Any, p: Any) -> Any:
            return lax.custom_root(
                lambda x: residual(x, p),
                op(x0, lax.stop_gradient(p)),
                lambda _, x: x,
                lambda matvec, b: lax.custom_linear_solve(matvec, b, method, method),
            )

    gradient = jax.grad(lambda p: jnp.sum(solve(jnp.ones_like(p), p) ** 2))
    return timed(jax.jit(gradient), jnp.linspace(0.5, 1.5, _UNKNOWNS), calls=3)


def _cost(title: str, solver: Any, residual: Any, linear_solve: Any = None) -> Work:
    prepare = functools.partial(_gradient, solver, residual, linear_solve)
    contenders = {
        name: Contender(functools.partial(prepare, name == OURS)) for name in (OURS, UNTESTED)
    }
    return Work(title, contenders, [Target(1.15, "time", UNTESTED)])


@functools.cache
def _outcomes() -> list[Any]:
    from benchmarks import implicit_corpus

    return list(implicit_corpus.outcomes(_SEED))


def _count(title: str, counts: Callable[[Any], bool]) -> Work:
    contender = Contender(lambda: lambda: int(sum(map(counts, _outcomes()))))
    return Work(title, {OURS: contender}, counts="problems")


WORKS = [
    _cost("a gradient with 1,000 unknowns, all coupled", _iterate, _network),
    _cost("the same for a stencil", _newton, _diffusion),
    _cost("the stencil with conjugate gradients", _newton, _diffusion, _conjugate_gradients),
    _cost(
        "the same where the solver is off by 1e-8",
        lambda x, p: _newton(x, p) * (1 + 1e-8),
        _diffusion,
        _conjugate_gradients,
    ),
    _count("200 equations: answer and gradient right to 1e-4", lambda each: each.is_right),
    _count(
        "of those, refused (the target is 0)", lambda each: each.is_right and bool(each.refusal)
    ),
    _count("gradient off by over 1e-3", lambda each: each.gradient_error > 1e-3),
    _count("of those, passed", lambda each: each.gradient_error > 1e-3 and not each.refusal),
]
