"""Enzyme's derivative of a NumPy model under Numba, beside a rewrite in JAX and differences."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed
from demos import shallow_water

ALONE, BUDGET = "the model under Numba", "budget"
SMALL = 16  # differences take minutes on the demo's grid, so they also compete on this one

Function = Callable[..., Any]


def _bound(cells: int, **derivatives: Any) -> Function:
    needed = ["numba", *["enzyme_ad"] * ("autodiff" in derivatives)]
    if not all(map(importlib.util.find_spec, needed)) or (
        needed[1:] and not shutil.which("clang-22")
    ):
        raise Unavailable("it needs the extras numba and enzyme, and clang-22")
    out = jax.ShapeDtypeStruct((10, cells, cells), float)
    return jaxbind.bind(jaxbind.native.numba(shallow_water.waves), out=out, fixed=1, **derivatives)


def _in_jax(depth: jax.Array, start: jax.Array) -> jax.Array:
    def outflow(height: jax.Array, depth: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        u -= shallow_water.GRAVITY / 100 * (height[1:] - height[:-1])
        flux = u * ((depth[1:] + depth[:-1]) / 2 + jnp.where(u > 0, height[:-1], height[1:]))
        return jnp.diff(jnp.pad(flux, ((1, 1), (0, 0))), axis=0), u

    def step(state: Any, _: None) -> tuple[Any, None]:
        height, u, v = state
        (along_x, u), (along_y, v) = outflow(height.T, depth.T, u.T), outflow(height, depth, v)
        return (height - (along_x.T + along_y) / 100, u.T, v), None

    def frame(state: Any, _: None) -> tuple[Any, jax.Array]:
        state = jax.lax.scan(step, state, length=20)[0]
        return state, state[0]

    return jax.lax.scan(frame, (start, 0 * start[:, 1:], 0 * start[1:]), length=10)[1]


def _point(cells: int) -> tuple[jax.Array, jax.Array]:
    return jax.device_put((shallow_water.sea_floor(cells), shallow_water.swell(cells)))


def _gradient(f: Function) -> Function:
    return jax.jit(jax.grad(lambda depth, start: jnp.sum(f(depth, start) ** 2)))


def _gradient_work(cells: int, rivals: dict[str, Contender], targets: list[Target]) -> Work:
    def ours() -> Sampler:
        return timed(_gradient(_bound(cells, autodiff="enzyme")), *_point(cells))

    contenders = {
        OURS: Contender(ours),
        ALONE: Contender(lambda: timed(jax.jit(_bound(cells)), *_point(cells))),
        "a rewrite in JAX": Contender(lambda: timed(_gradient(_in_jax), *_point(cells))),
    }
    title = f"shallow water in NumPy, {cells} by {cells}, checked gradient"
    return Work(title, contenders | rivals, targets)


def _differences() -> Sampler:
    """The cheapest kind, with one call for each depth."""
    rule = jaxbind.Differences(step=1e-5, scheme="forward")
    return timed(_gradient(_bound(SMALL, finite_differences=rule)), *_point(SMALL))


def _first_gradient() -> Sampler:
    """In a new process with an empty cache, since Numba keeps what it has compiled."""
    _bound(100, autodiff="enzyme")
    code = "from benchmarks.numba_enzyme import _from_source; _from_source()"
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "JAXBIND_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            check=True,
        )
    return lambda: float(done.stdout)


def _from_source() -> None:
    start = time.perf_counter()
    _gradient(_bound(100, autodiff="enzyme"))(*_point(100)).block_until_ready()
    print(time.perf_counter() - start)


WORKS = [
    _gradient_work(100, {}, [Target(10, "time", ALONE)]),
    _gradient_work(SMALL, {"forward differences": Contender(_differences)}, []),
    Work(
        "shallow water in NumPy, first gradient",
        {OURS: Contender(_first_gradient), BUDGET: Contender(lambda: lambda: 30.0)},
        [Target(1, "time", BUDGET)],
    ),
]
