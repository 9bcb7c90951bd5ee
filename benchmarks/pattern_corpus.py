"""Random sparse functions, each differentiated with its pattern, and with one entry left out."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbind

_N, _WIDTH = 24, 3
_TERMS: list[Callable[[Any], Any]] = [
    lambda x: x,
    lambda x: x**2,
    np.sin,
    np.tanh,
    lambda x: np.exp(x / 3),
    lambda x: np.sqrt(1 + x**2),
    lambda x: np.where(x.real > 1, x, 0.1 * x + 0.9),
]
_POINTS: list[Callable[[np.ndarray], np.ndarray]] = [
    lambda x: x,
    lambda x: np.maximum(x, 0),
    lambda x: np.exp(-10 * x**2),
    lambda x: np.ones_like(x),
]


class Outcome(NamedTuple):
    """`is_wrong` means off by over 1% of the gradient, with neither an error nor a warning."""

    is_refused: bool
    has_warned: bool
    is_wrong: bool


def outcomes(seed: int, count: int, is_complete: bool) -> Iterator[Outcome]:
    """One op serves all the problems, so that it is compiled only once."""
    random = np.random.default_rng(seed)
    columns = np.array([random.choice(_N, _WIDTH, replace=False) for _ in range(_N)])
    pattern = np.zeros((_N, _N), bool)
    np.put_along_axis(pattern, columns, True, axis=1)
    pattern[0, columns[0, 0]] = is_complete
    problems = [_problem(random, columns) for _ in range(count)]
    options = jaxbind.Differences(sparsity=pattern)
    op = jaxbind.bind(lambda x, k: problems[k][0](x), finite_differences=options)
    gradient = jax.jit(jax.grad(lambda x, k, weights: weights @ op(x, k)))
    for k, (f, x, units, weights) in enumerate(problems):
        exact = np.array([weights @ f(x + 1e-30j * e).imag / 1e-30 for e in np.diag(units)])
        try:
            with warnings.catch_warnings(action="error", category=jaxbind.InexactDerivativeWarning):
                error = np.abs(np.asarray(gradient(x, k, weights)) * units - exact).max()
        except (jax.errors.JaxRuntimeError, ValueError) as failure:
            is_refused = "lacks the entry" in str(failure)
            if not (is_refused or "InexactDerivativeWarning" in str(failure)):
                raise
            yield Outcome(is_refused, not is_refused, False)
        else:
            yield Outcome(False, False, not error <= 1e-2 * np.abs(exact).max())


def _problem(random: np.random.Generator, columns: np.ndarray) -> tuple[Any, ...]:
    """Units from 1e-8 to 1e8 for all the elements or for each, and offsets of up to 1e4."""
    size = [1, _N][random.integers(2)]
    units, result_units = 10 ** (random.uniform(-8, 8, (2, size)) * random.integers(2, size=(2, 1)))
    terms = [_TERMS[k] for k in random.integers(len(_TERMS), size=_WIDTH)]
    factors, offset = random.normal(size=(_WIDTH, _N)), 10 ** random.uniform(-4, 4)

    def f(x: np.ndarray) -> np.ndarray:
        a, b, c = (k * term(y) for k, term, y in zip(factors, terms, (x / units)[columns.T]))
        return result_units * (offset + a + b + b * c)

    x = units * _POINTS[random.integers(len(_POINTS))](random.normal(size=_N))
    return f, x, np.broadcast_to(units, _N), random.normal(size=_N) / result_units
