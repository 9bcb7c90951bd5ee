"""The native kernels that tests share, and the JAX twins that they must match."""

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from support.ops import assert_trees_close, run

KERNELS = Path(__file__).parents[1] / "native" / "kernels"
STRICT = ("-Wall", "-Wextra", "-Werror")


@functools.cache
def library(name):
    return jaxbind.native.compile(KERNELS / name, flags=STRICT)


def source_of(name, body):
    return f"#include <jaxbind/kernel.h>\nJAXBIND_KERNEL({name}) {{ {body} }}\n"


def constant_source(value):
    return source_of("constant", f"*(double*)call->out[0].data = {value}; return 0;")


def value_of(kernel):
    return float(jaxbind.bind(kernel)(0.0))


def wave(x, a):
    return a * jnp.sin(x)


def assert_is_wave(op, twin=wave, dtype=np.float64, tolerance=1e-12):
    """Compares `op` with its twin under both modes, alone and with `vmap` inside and outside."""
    x, t = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(dtype)
    a = dtype(1.5)

    def transformed(f):
        rows = jax.vmap(f, (0, None))

        def loss(g):
            return lambda x, a: jnp.sum(g(x, a) ** 3)

        return (
            f(x[0], a),
            jax.jvp(rows, (x, a), (t, a)),
            jax.grad(loss(rows), (0, 1))(x, a),
            jax.vmap(jax.grad(loss(f), 1), (0, None))(x, a),
        )

    assert_trees_close(*jax.jit(lambda: (transformed(op), transformed(twin)))(), tolerance)


def runs_while_the_gil_is_held(op, milliseconds):
    lib = library("threads.c")
    enter, leave = (jaxbind.bind(kernel, thread_safe=True) for kernel in (lib.enter, lib.leave))
    # The first call of an executable may need Python. Later ones may not.
    program = jax.jit(lambda x: leave(jax.vmap(op)(enter(x) * jnp.arange(4.0)).sum()))
    with ThreadPoolExecutor(1) as pool:
        for keeps_gil in (ctypes.CDLL, ctypes.PyDLL):
            result = pool.submit(run, program, 1.0)
            ctypes.CDLL(lib._path).await_gate()
            finished = keeps_gil(lib._path).hold(milliseconds)
            result.result()
    return bool(finished)
