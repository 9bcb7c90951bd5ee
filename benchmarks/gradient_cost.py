"""What a gradient costs, in runs of the code, for each source of derivatives.

The code is a row of cells in C. Each has a parameter, feels those of its two neighbours, and
integrates a reaction. With fewer cells it takes more steps, so that a run is never so short that
the cost of calling it would hide the cost of the method.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks.enzyme import with_enzyme
from benchmarks.harness import Contender, Sampler, Work, is_trial, timed

RUN = "one run"
SIZES = [10, 100] if is_trial() else [10, 100, 1000, 10_000, 100_000]
_MOST_FOR_DENSE = 10_000
_UPDATES = 20_000  # of a cell, in one run
_SOURCE = """
#include <math.h>
static double forcing(int n, const double p[n], int i) {
  return p[i] + 0.3 * ((i > 0 ? p[i - 1] : 0) + (i < n - 1 ? p[i + 1] : 0));
}
void react(int n, int steps, const double p[n], double u[n]) {
  for (int i = 0; i < n; ++i) {
    const double q = forcing(n, p, i);
    double x = 0.5 * q;
    for (int k = 0; k < steps; ++k) x += (q * exp(-x * x) - sin(x)) / steps;
    u[i] = x;
  }
}
void adjoint(int n, int steps, const double p[n], const double u_bar[n], double p_bar[n]) {
  for (int i = 0; i < n; ++i) p_bar[i] = 0;
  for (int i = 0; i < n; ++i) {
    const double q = forcing(n, p, i);
    double x = 0.5 * q, slope = 0.5;
    for (int k = 0; k < steps; ++k) {
      const double bell = exp(-x * x);
      slope += (bell - (2 * x * q * bell + cos(x)) * slope) / steps;
      x += (q * bell - sin(x)) / steps;
    }
    p_bar[i] += slope * u_bar[i];
    if (i > 0) p_bar[i - 1] += 0.3 * slope * u_bar[i];
    if (i < n - 1) p_bar[i + 1] += 0.3 * slope * u_bar[i];
  }
}
"""

Op = Callable[..., jax.Array]


def _react() -> Any:
    return jaxbind.native.routine(_SOURCE, "react")


def _with_pattern(size: int) -> Op:
    import scipy.sparse

    band = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(size, size))
    return jaxbind.bind(_react(), finite_differences=jaxbind.Differences(sparsity=band))


def _with_adjoint(size: int) -> Op:
    adjoint = jaxbind.native.routine(_SOURCE, "adjoint")

    def vjp(args: Any, out: Any, cotangent: Any, steps: int) -> Any:
        return (adjoint(*args, cotangent, steps=steps),)

    return jaxbind.bind(_react(), vjp=vjp)


SOURCES: dict[str, Callable[[int], Op]] = {
    "differences": lambda size: jaxbind.bind(_react(), finite_differences=True),
    "sparse differences": _with_pattern,
    "Enzyme": lambda size: with_enzyme(_react),
    "hand-written adjoint": _with_adjoint,
}


def _loss(op: Op, size: int) -> Op:
    return lambda p: jnp.sum(op(p, steps=max(1, _UPDATES // size)) ** 2)


def _at_new_points(program: Op, size: int) -> Sampler:
    """An op keeps the Jacobian of a point that it has seen."""
    random = np.random.default_rng(0)
    return lambda: timed(program, jnp.asarray(random.uniform(0.5, 1.5, size)))()


def _run(size: int) -> Sampler:
    return _at_new_points(jax.jit(_loss(jaxbind.bind(_react()), size)), size)


def _gradient(source: str, size: int) -> Sampler:
    program = jax.jit(jax.value_and_grad(_loss(SOURCES[source](size), size)))
    point = jnp.linspace(0.5, 1.5, size)
    expected = jax.grad(_loss(_with_adjoint(size), size))(point)
    if source == "differences" and size == _MOST_FOR_DENSE:  # so slow that it is timed only once
        program = program.lower(point).compile()
        seconds = timed(program, point)()
        return lambda: seconds
    np.testing.assert_allclose(program(point)[1], expected, rtol=1e-6)
    return _at_new_points(program, size)


def title(size: int) -> str:
    return f"value and gradient with {size:,} parameters"


def _work(size: int) -> Work:
    sources = [each for each in SOURCES if each != "differences" or size <= _MOST_FOR_DENSE]
    contenders = {each: Contender(functools.partial(_gradient, each, size)) for each in sources}
    return Work(title(size), {RUN: Contender(functools.partial(_run, size)), **contenders})


WORKS = [_work(size) for size in SIZES]
