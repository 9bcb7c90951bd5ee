"""Finite differences: how often they are wrong, and what they cost beyond the calls of `f`."""

import functools
import importlib
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.linalg import norm

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Work, is_trial, timed

LIMIT, CALLS, ROWS = "limit", "the calls alone", "as many vmap rows"
_SEED = 3  # the method was tuned on the seeds 0 to 2
_INPUTS = 100
_MISLEADING = [
    "few_digits",
    "six_digits",
    "rounded_terms",
    "lost_terms",
    "noise_at_zero",
    "loose_solvers",
    "stalled_optimisers",
]
_SCALAR = jax.ShapeDtypeStruct((), np.float64)
_KERNEL = """
#include <jaxbind/kernel.h>
#include <math.h>

JAXBIND_KERNEL(sum_of_sines) {
  const double* x = call->args[0].data;
  double sum = 0;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) sum += sin(x[i]);
  *(double*)call->out[0].data = sum;
  return 0;
}
"""


@functools.cache
def _outcomes(module: str, group: str) -> list[Any]:
    """For the functions that the dict `group` in that module of this folder counts."""
    from benchmarks import difference_corpus

    counts = getattr(importlib.import_module(f"benchmarks.{module}_corpus"), group)
    share = 20 if is_trial() else 1
    return list(difference_corpus.outcomes(_SEED, {k: -(-n // share) for k, n in counts.items()}))


def _general() -> list[Any]:
    return _outcomes("difference", "COUNTS")


def _smooth() -> list[Any]:
    from benchmarks.difference_corpus import SMOOTH

    return [each for each in _general() if each.kind in SMOOTH]


def _family(group: str, name: str) -> list[Any]:
    return [each for each in _outcomes("simulator", group) if each.kind.__name__ == name]


def _percent_wrong(outcomes: list[Any]) -> float:
    return 100 * float(np.mean([each.is_silently_wrong for each in outcomes]))


def _percent_warned(outcomes: list[Any]) -> float:
    return 100 * float(np.mean([each.has_warned for each in outcomes]))


def _calls_for_each_element(name: str) -> float:
    return float(np.mean([o.calls / o.case.x.size for o in _family("SOLVERS_WITH_NOISE", name)]))


def _populations(p: np.ndarray, method: str, rtol: float) -> np.ndarray:
    from scipy.integrate import solve_ivp

    def rates(t: float, y: np.ndarray) -> list[Any]:
        return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]

    options = dict(t_eval=np.linspace(0, 10, 20), rtol=rtol, atol=rtol / 1e3)
    return solve_ivp(rates, (0, 10), np.ones(2, p.dtype), method, **options).y


@functools.cache
def _fit() -> tuple[Callable[..., Any], list[tuple[np.ndarray, list[float]]]]:
    """A least-squares loss, and 25 points with its exact gradient by a complex step."""
    truth = np.array([1.5, 1, 3, 1])
    data = _populations(truth, "DOP853", 1e-8)

    def loss(p: np.ndarray, method: str = "DOP853", rtol: float = 1e-8) -> Any:
        return np.sum((_populations(p, method, rtol) - data) ** 2)

    points = truth * np.random.default_rng(_SEED).uniform(0.8, 1.2, (25, 4))
    return loss, [(p, [loss(p + 1e-30j * e).imag / 1e-30 for e in np.eye(4)]) for p in points]


def _lotka_volterra(method: str, rtol: float) -> float:
    """The median relative error of that gradient."""
    loss, cases = _fit()
    f, options = functools.partial(loss, method=method, rtol=rtol), jaxbind.Differences(noise=rtol)
    gradient = jax.jit(jax.grad(jaxbind.bind(f, out=_SCALAR, finite_differences=options)))
    with warnings.catch_warnings(action="ignore", category=jaxbind.InexactDerivativeWarning):
        errors = [norm(np.asarray(gradient(p)) - exact) / norm(exact) for p, exact in cases]
    return float(np.median(errors))


def _python_function(x: np.ndarray) -> Any:
    return np.sum(np.sin(x) * np.exp(-x) + np.log1p(x * x))


def _gradient(f: Any) -> Sampler:
    gradient = jax.jit(jax.grad(jaxbind.bind(f, out=_SCALAR, finite_differences=True)))
    return timed(gradient, jnp.linspace(0.2, 0.6, _INPUTS), calls=10)


def _count_calls() -> float:
    calls: list[None] = []
    _gradient(lambda x: calls.append(None) or _python_function(x))()
    return len(calls) / 10


def _calls_alone() -> Sampler:
    x, count = np.linspace(0.2, 0.6, _INPUTS), int(_count_calls())

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(10 * count):
            _python_function(x)
        return (time.perf_counter() - start) / 10

    return sample


def _kernel() -> Any:
    return jaxbind.native.compile(_KERNEL).sum_of_sines


def _rows() -> Sampler:
    rows = jnp.tile(jnp.linspace(0.2, 0.6, _INPUTS), (4 * _INPUTS + 3, 1))
    return timed(jax.jit(jax.vmap(jaxbind.bind(_kernel(), out=_SCALAR))), rows, calls=10)


def _field(x: np.ndarray) -> np.ndarray:
    return np.sin(x) * np.exp(-x)


def _field_size() -> int:
    return 1000 if is_trial() else 4000


def _field_gradient() -> Sampler:
    op = jaxbind.bind(_field, finite_differences=True)
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(op(x) ** 2)))
    return timed(gradient, jnp.linspace(0.5, 1.5, _field_size()))


def _field_calls() -> Sampler:
    x = np.linspace(0.5, 1.5, _field_size())

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(4 * x.size + 3):
            _field(x)
        return time.perf_counter() - start

    return sample


def _figure(title: str, measure: Callable[[], Any], limit: float, unit: str) -> Work:
    """One that does not depend on the machine's load, and so is measured once."""
    once = functools.cache(lambda: float(f"{measure():.3g}"))
    contenders = {OURS: Contender(lambda: once), LIMIT: Contender(lambda: lambda: limit)}
    return Work(title, contenders, [Target(1, "count", LIMIT)], counts=unit)


WORKS = [
    _figure(
        "2,100 functions: off by 10 times the tolerance, with no warning",
        lambda: _percent_wrong(_general()),
        0.2,
        "%",
    ),
    _figure(
        "the 1,200 smooth ones in float64: warnings",
        lambda: _percent_warned(_smooth()),
        1,
        "%",
    ),
    _figure(
        "their median error",
        lambda: np.nanmedian([each.error for each in _smooth()]),
        1e-9,
        "relative",
    ),
    _figure(
        "500 functions with slopes of zero in results that jitter: warnings",
        lambda: _percent_warned(_outcomes("zero_slope", "ZEROS")),
        1,
        "%",
    ),
    _figure(
        "those and 450 that look like them: off by 10 times the tolerance, with no warning",
        lambda: _percent_wrong(
            [o for group in ("ZEROS", "FAINT", "OTHERS") for o in _outcomes("zero_slope", group)]
        ),
        0.2,
        "%",
    ),
    *(
        _figure(
            f"{name.replace('_', ' ')}: off by 10 times the tolerance, with no warning",
            lambda name=name: _percent_wrong(_family("MISLEADING", name)),
            2,
            "%",
        )
        for name in _MISLEADING
    ),
    _figure(
        "300 functions with kinks, real jumps or ripples nearby: wrong, or a warning",
        lambda: sum(
            f(_outcomes("simulator", "NOT_NOISE")) for f in (_percent_wrong, _percent_warned)
        ),
        2,
        "%",
    ),
    *(
        _figure(
            f"a solver with noise=, {name}: for each element",
            functools.partial(_calls_for_each_element, name),
            12,
            "calls",
        )
        for name in ("reactions", "populations", "lasso")
    ),
    *(
        _figure(
            f"Lotka-Volterra through {method}, noise=rtol={rtol:g}: median error",
            functools.partial(_lotka_volterra, method, rtol),
            limit,
            "relative",
        )
        for rtol, limit in [(1e-3, 0.15), (1e-6, 2e-3)]
        for method in ["LSODA", "RK45"]
    ),
    _figure("a gradient with respect to 100 inputs", _count_calls, 4 * _INPUTS + 9, "calls"),
    Work(
        "that gradient, of a Python function of 8 µs",
        {OURS: Contender(lambda: _gradient(_python_function)), CALLS: Contender(_calls_alone)},
        [Target(2, "time", CALLS)],
    ),
    Work(
        "the same of a C kernel of 1 µs",
        {OURS: Contender(lambda: _gradient(_kernel())), ROWS: Contender(_rows)},
        [Target(3, "time", ROWS)],
    ),
    Work(
        "a gradient with 4,000 inputs and outputs",
        {OURS: Contender(_field_gradient), CALLS: Contender(_field_calls)},
        [Target(2, "time", CALLS)],
    ),
]
