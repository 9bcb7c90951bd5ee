"""Native kernels: the cost of a call, and the gain from XLA's thread pool."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, PEER, Contender, Sampler, Target, Work, timed
from benchmarks.workloads import Op, Workload

HANDLER = "FFI handler"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def kernels() -> Any:
    return jaxbind.native.compile(Path(__file__).with_name("native_kernels.c"))


def _with_kernel() -> Op:
    negate = kernels().negate
    return jaxbind.linear(negate, transpose=negate)


@functools.cache
def _with_handler() -> Op:
    source = Path(__file__).with_name("negate_handler.cc")
    flags = ["-isystem", jax.ffi.include_dir(), "-DNDEBUG"]
    library = ctypes.CDLL(jaxbind.native.compile(source, flags=flags)._path)
    jax.ffi.register_ffi_target("negate", jax.ffi.pycapsule(library.negate_handler))
    return lambda x: jax.ffi.ffi_call("negate", x, vmap_method="sequential")(x)


def _contenders(workload: Workload, ops: dict[str, Callable[[], Op]]) -> dict[str, Contender]:
    return {name: Contender(lambda make=make: workload(make())) for name, make in ops.items()}


def _heavy_rows(thread_safe: bool) -> Sampler:
    op = jaxbind.bind(kernels().heavy, thread_safe=thread_safe)
    return timed(jax.jit(jax.vmap(op)), jnp.ones(256 * CORES))


def _bessel(is_bound: bool) -> Sampler:
    from scipy.special import jv

    x = np.linspace(0, 50, 1_000_000)
    if is_bound:
        return timed(jax.jit(jaxbind.elementwise(jv)), jnp.asarray(2.5), jnp.asarray(x))
    return timed(jv, 2.5, x)


_NEGATIONS = {OURS: _with_kernel, HANDLER: _with_handler}

WORKS = [
    Work(
        "C kernel, 8 floats, in a jitted loop",
        _contenders(workloads.jitted_loop, _NEGATIONS | {PEER: workloads.with_buffer_api}),
        [Target(1.2, "time", HANDLER), Target(10, "speed", PEER)],
        is_small=True,
    ),
    Work(
        "C kernel, one of 100,000 rows",
        _contenders(functools.partial(workloads.vmap_rows, rows=100_000), _NEGATIONS),
        [Target(3, "speed", HANDLER)],
        is_small=True,
    ),
    Work(
        f"heavy rows, on {CORES} cores",
        {
            OURS: Contender(lambda: _heavy_rows(thread_safe=True)),
            "one core": Contender(lambda: _heavy_rows(thread_safe=False)),
        },
        [Target(0.85 * CORES, "speed", "one core")],
    ),
    Work(
        f"jv on a million points, on {CORES} cores",
        {
            OURS: Contender(lambda: _bessel(is_bound=True)),
            "SciPy": Contender(lambda: _bessel(is_bound=False)),
        },
        [Target(0.8 * CORES, "speed", "SciPy")],
    ),
]
