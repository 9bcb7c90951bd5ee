"""A seeded corpus of well-posed equations, SciPy's answers to them, and what `implicit` refuses.

Each problem is h(y, q) = b in natural units, where b is chosen to give a known root. The unknowns
that `implicit` sees are x = units * y, and each equation has a unit of its own.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jaxbind

Array = Any
COUNT = 200


class Family(NamedTuple):
    """`function(y, q)` is h, or if it `is_objective`, the function whose gradient is h."""

    size: int
    function: Callable[[Array, Array], Array]
    is_objective: bool = False


def _laplacian(y: Array) -> Array:
    padded = jnp.pad(y, 1)
    return 2 * y - padded[2:] - padded[:-2]


_MATRIX = np.random.default_rng(0).normal(size=(12, 6))
_TIMES = np.linspace(0, 3, 12)

FAMILIES = {
    "cubic": Family(1, lambda y, q: y**3 + q * y),
    "Kepler": Family(1, lambda y, q: y - q / 2 * jnp.sin(y)),
    "exponential": Family(1, lambda y, q: jnp.exp(q * y) - 1),
    "decay": Family(1, lambda y, q: q * y),
    "well": Family(1, lambda y, q: jnp.sum(jnp.cosh(y) + q * y**2), True),
    "independent": Family(4, lambda y, q: jnp.sinh(y) + q * y),
    "network": Family(6, lambda y, q: y - jnp.tanh(_MATRIX[:6] @ (q * y)) / 6),
    "species": Family(3, lambda y, q: y * (1 + q + y**2 + jnp.roll(y, 1) / 3)),
    "Bratu": Family(20, lambda y, q: 21**2 * _laplacian(y) - q * jnp.exp(y)),
    "reaction and diffusion": Family(30, lambda y, q: _laplacian(y) + q * y + y**3),
    "quadratic": Family(6, lambda y, q: jnp.sum((_MATRIX @ y) ** 2) + jnp.sum(q * y**2), True),
    "logistic": Family(6, lambda y, q: jax.nn.softplus(_MATRIX @ y).sum() + q @ y**2 / 10, True),
    "valley": Family(2, lambda y, q: 20 * q[0] * (y[1] - y[0]) ** 2 + q[1] * jnp.cosh(y[0]), True),
    "rates": Family(2, lambda y, q: jnp.sum(jnp.exp(q[0] * y[0] - _TIMES * q[1] * y[1])), True),
}
_ROOT_FINDERS = ("hybr", "lm", "broyden1", "krylov", "df-sane", "least_squares")
_BRACKETING = ("brentq", "bisect", "ridder", "toms748", "secant")
_MINIMISERS = ("BFGS", "L-BFGS-B", "CG", "Newton-CG", "SLSQP", "Nelder-Mead", "Powell")


class Problem(NamedTuple):
    family: str
    method: str
    root: Array  # this and the guess are in natural units
    guess: Array
    q: Array
    units: Array
    equation_units: Array
    weights: Array  # the loss is weights @ y
    solver_scales: bool  # whether the solver works in natural units
    has_b_derivative: bool  # the gradient is with respect to q, and perhaps b


class Outcome(NamedTuple):
    """The errors are those of SciPy's answer, and of the untested gradient at that answer."""

    problem: Problem
    answer_error: float
    gradient_error: float
    refusal: str | None

    @property
    def is_right(self) -> bool:
        return self.answer_error <= 1e-4 and self.gradient_error <= 1e-4


def problem(seed: int, index: int) -> Problem:
    rng = np.random.default_rng([seed, index])
    name = list(FAMILIES)[index % len(FAMILIES)]
    size, _, is_objective = FAMILIES[name]
    root = rng.uniform(0.3, 1, size)
    root *= [1, 1, 0, rng.random(size) < 0.5, 10.0 ** -np.arange(size)][rng.integers(5)]
    nearby = root * rng.uniform(0.9, 1.1, size)
    guess = [np.zeros(size), np.ones(size), rng.uniform(0.1, 1, size), nearby][rng.integers(4)]
    # The sizes are natural, all alike, or different for each unknown.
    exponents = [0, rng.uniform(-9, 9), rng.uniform(-9, 9, size)][rng.choice(3, p=[0.3, 0.4, 0.3])]
    units = np.full(size, 10.0) ** exponents
    if is_objective:
        equation_units = 10.0 ** (rng.uniform(-6, 6) * rng.integers(2)) / units
    else:
        equation_units = [np.ones(size), units, 10.0 ** rng.uniform(-9, 9, size)][rng.integers(3)]
    methods = _MINIMISERS if is_objective else _ROOT_FINDERS + _BRACKETING * 2 * (size == 1)
    q, weights = rng.uniform(0.5, 1.5, size), rng.normal(size=size)
    choices = (bool(rng.random() < 0.5), bool(rng.random() < 0.5))
    method = str(rng.choice(methods))
    return Problem(name, method, root, guess, q, units, equation_units, weights, *choices)


@functools.cache
def _functions(name: str) -> tuple[Callable[..., Array], ...]:
    """The family's own function, h, and the Jacobians of h with respect to y and q."""
    _, function, is_objective = FAMILIES[name]
    h = jax.grad(function) if is_objective else function
    return jax.jit(function), jax.jit(h), jax.jit(jax.jacfwd(h, (0, 1)))


def _scipy_answer(problem: Problem, b: Array) -> Array:
    """In natural units. Every tolerance is SciPy's default, and nobody looks at its status."""
    function, h, _ = _functions(problem.family)
    ones, method = np.ones_like(b), problem.method
    units, equation_units = (
        (ones, ones) if problem.solver_scales else (problem.units, problem.equation_units)
    )

    def residual(x: Array) -> Array:
        return equation_units * (np.asarray(h(x / units, problem.q)) - b)

    def objective(x: Array) -> float:
        return (
            equation_units[0] * units[0] * float(function(x / units, problem.q) - b @ (x / units))
        )

    x0 = units * problem.guess
    if method in _MINIMISERS:
        jacobian = None if method in ("Nelder-Mead", "Powell", "L-BFGS-B") else residual
        x = scipy.optimize.minimize(objective, x0, method=method, jac=jacobian).x
    elif method in _BRACKETING:
        options = (
            {"x0": x0[0]} if method == "secant" else {"bracket": units[0] * np.array([-1, 2.3])}
        )
        x = scipy.optimize.root_scalar(lambda x: residual(x)[0], method=method, **options).root
    elif method == "least_squares":
        x = scipy.optimize.least_squares(residual, x0).x
    else:
        x = scipy.optimize.root(residual, x0, method=method).x
    return x / units


@functools.cache
def _gradient(name: str, has_b_derivative: bool) -> Callable[..., Any]:
    """The solver is handed SciPy's answer, so that a family is compiled only once."""
    h = _functions(name)[1]
    solve = jaxbind.implicit(
        lambda x0, answer, *_: answer,
        lambda x, _, q, b, units, equation_units: equation_units * (h(x / units, q) - b),
    )

    def loss(q: Array, b: Array, x0: Array, answer: Array, *scales: Array) -> Array:
        weights, units, equation_units = scales
        return weights @ (solve(x0, answer, q, b, units, equation_units) / units)

    return jax.jit(jax.grad(loss, (0, 1) if has_b_derivative else (0,)))


def _formula(problem: Problem, y: Array) -> Array:
    """The gradient by the implicit function theorem, as if `y` were the root."""
    by_y, by_q = map(np.asarray, _functions(problem.family)[2](y, problem.q))
    adjoint = np.linalg.solve(by_y.T, problem.weights)
    return np.concatenate([-adjoint @ by_q, adjoint][: 1 + problem.has_b_derivative])


def outcome(problem: Problem) -> Outcome | None:
    """None if SciPy raises or gives no finite answer, for there is nothing to differentiate."""
    b = np.asarray(_functions(problem.family)[1](problem.root, problem.q))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            y = _scipy_answer(problem, b)
            untested = _formula(problem, y)
        except (ValueError, ArithmeticError):
            return None
    if not np.isfinite(untested).all():
        return None

    # What is exactly zero has no relative error, and is compared with its natural size of 1.
    exact, root_size = _formula(problem, problem.root), np.abs([problem.root, problem.guess]).max()
    answer_error = np.abs(y - problem.root).max() / (root_size or 1)
    gradient_error = np.abs(untested - exact).max() / (np.abs(exact).max() or 1)
    gradient = _gradient(problem.family, problem.has_b_derivative)
    scales = (problem.weights, problem.units, problem.equation_units)
    try:
        parts = gradient(problem.q, b, problem.units * problem.guess, problem.units * y, *scales)
        gradient_error = np.abs(np.concatenate(parts) - exact).max() / (np.abs(exact).max() or 1)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "has no derivative" not in str(error):
            raise
        return Outcome(problem, answer_error, gradient_error, str(error))
    return Outcome(problem, answer_error, gradient_error, None)


def outcomes(seed: int, count: int = COUNT) -> Iterator[Outcome]:
    """Those of the first `count` problems that SciPy has an answer to."""
    index = 0
    with jax.enable_x64(True):
        while count:
            if result := outcome(problem(seed, index)):
                count -= 1
                yield result
            index += 1
