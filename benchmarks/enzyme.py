"""Derivatives that Enzyme generates, against the routine's own time."""

import ctypes
import importlib.util
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed
from demos import kelvin_helmholtz as kh
from jaxbind.native._enzyme import generation

POINTS, STEPS, CELLS = 4096, 100, 256
ALONE, BUDGET, BOTH_MODES = "the routine", "budget", "its vjp and jvp"
SOURCES = {
    "C": """
#include <math.h>
void react(int n, int steps, const double start[n], double u[n]) {
  double change[n];
  for (int i = 0; i < n; ++i) u[i] = start[i];
  for (int k = 0; k < steps; ++k) {
    for (int i = 1; i < n - 1; ++i)
      change[i] = 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1]) + 0.01 * sin(u[i]) * exp(-u[i] * u[i]);
    for (int i = 1; i < n - 1; ++i) u[i] += change[i];
  }
}
""",
    "Fortran": """
subroutine react(n, steps, start, u)
  integer, intent(in) :: n, steps
  real(8), intent(in) :: start(n)
  real(8), intent(out) :: u(n)
  u = start
  do k = 1, steps
    u(2:n - 1) = u(2:n - 1) + 0.2d0 * (u(:n - 2) - 2 * u(2:n - 1) + u(3:)) &
                 + 0.01d0 * sin(u(2:n - 1)) * exp(-u(2:n - 1)**2)
  end do
end subroutine
""",
}

Function = Callable[..., Any]


def with_enzyme(routine: Any) -> Function:
    if not (
        importlib.util.find_spec("enzyme_ad") and all(map(shutil.which, ["clang-22", "flang-22"]))
    ):
        raise Unavailable("it needs the extra enzyme, clang-22 and flang-22")
    return jaxbind.bind(routine(), autodiff="enzyme")


def _stencil(language: str) -> Function:
    op = with_enzyme(
        lambda: jaxbind.native.routine(SOURCES[language], "react", language=language.lower())
    )
    return lambda u: op(u, steps=STEPS)


def _jvp(f: Function) -> Function:
    return lambda u: jax.jvp(f, (u,), (u,))[1]


def _gradient(f: Function) -> Function:
    return jax.grad(lambda u: jnp.sum(f(u)))


def _start(points: int = POINTS) -> jax.Array:
    return jnp.sin(jnp.linspace(0, 20, points))


def _both_modes(language: str, points: int) -> Sampler:
    """A gradient without its check, and then a jvp."""
    f = _stencil(language)
    reverse, forward = (timed(jax.jit(mode(f)), _start(points)) for mode in (_gradient, _jvp))
    is_checked = ctypes.c_int.in_dll(ctypes.CDLL(generation.runtime()), "jaxbind_is_checked")

    def sample() -> float:
        is_checked.value = 0
        try:
            return reverse() + forward()
        finally:
            is_checked.value = 1

    return sample


def _stencil_work(
    language: str, title: str, transform: Function, factor: float | None, points: int = POINTS
) -> Work:
    contenders = {
        OURS: Contender(lambda: timed(jax.jit(transform(_stencil(language))), _start(points))),
        ALONE: Contender(lambda: timed(jax.jit(_stencil(language)), _start(points))),
    }
    targets = [Target(factor, "time", ALONE)] if factor else []
    if transform is _gradient:
        contenders[BOTH_MODES] = Contender(lambda: _both_modes(language, points))
        targets.append(Target(1.1, "time", BOTH_MODES))
    return Work(f"{language} stencil, {title}", contenders, targets)


def _flux_gradient(flux: Function) -> Sampler:
    rng = np.random.default_rng(0)
    cells, slopes, weights = (
        kh.Primitive(*scale * rng.uniform(1, 2, (4, CELLS, CELLS))) for scale in (1, 0.1, 1)
    )

    def loss(cells: Any, slopes: Any, weights: Any) -> jax.Array:
        return sum(map(jnp.vdot, flux(cells, slopes, 0), weights))

    return timed(
        jax.jit(jax.grad(loss, (0, 1))), *jax.device_put((cells, slopes, weights)), calls=5
    )


def _generated_flux() -> Function:
    op = with_enzyme(lambda: kh.flux_routine("rusanov"))
    return lambda cells, slopes, axis: op(jnp.stack(cells), jnp.stack(slopes), axis=axis)


def _from_source() -> float:
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, JAXBIND_CACHE_DIR=cache),
    ):
        start = time.perf_counter()
        jax.jit(_gradient(_stencil("Fortran")))(_start()).block_until_ready()
        return time.perf_counter() - start


def _first_gradient() -> Sampler:
    seconds = _from_source()
    return lambda: seconds


def _growth() -> Sampler:
    gradient, start, sizes = jax.jit(_gradient(_stencil("C"))), _start()[:32], []
    for count in (1000, 9000):
        for _ in range(count):
            gradient(start).block_until_ready()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
    return lambda: round(sizes[1] - sizes[0], 1)


# A derivative computes the value on its way, but a program that reads the value also calls f.
_DERIVATIVES: list[tuple[str, Function, float | None, int]] = [
    ("jvp", _jvp, 2, POINTS),
    ("checked gradient", _gradient, 7, POINTS),
    ("checked gradient, ten times the inputs", _gradient, 7, 10 * POINTS),
    ("checked Hessian-vector product", lambda f: _jvp(_gradient(f)), 16, POINTS),
    (
        "value and gradient",
        lambda f: jax.value_and_grad(lambda u: jnp.sum(f(u) ** 2)),
        None,
        POINTS,
    ),
]
WORKS = [
    *(_stencil_work(language, *each) for language in SOURCES for each in _DERIVATIVES),
    Work(
        "Kelvin-Helmholtz flux, 256 by 256, gradient",
        {
            OURS: Contender(lambda: _flux_gradient(_generated_flux())),
            "hand-written adjoint": Contender(lambda: _flux_gradient(kh.bound_flux())),
            "pure JAX": Contender(lambda: _flux_gradient(kh.jax_flux)),
        },
    ),
    Work(
        "first gradient, from Fortran source",
        {OURS: Contender(_first_gradient), BUDGET: Contender(lambda: lambda: 10.0)},
        [Target(1, "time", BUDGET)],
    ),
    Work("gradients 1,000 to 10,000", {OURS: Contender(_growth)}, counts="MiB more"),
]
