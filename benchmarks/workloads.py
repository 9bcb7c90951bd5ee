"""Programs that time one op, and JAX's own ways to negate an array on the host."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

import jaxbind
from benchmarks.harness import Sampler, timed

Op = Callable[[jax.Array], jax.Array]
Workload = Callable[[Op], Sampler]


def negate_host(out: list[np.ndarray], args: list[np.ndarray], kwargs_dump: object) -> None:
    np.negative(args[0], out=out[0])


def with_buffer_api(host: Callable[..., None] = negate_host, **options: Any) -> Op:
    def abstract(x: Any) -> tuple[tuple[Any, Any]]:
        return ((x.shape, x.dtype),)

    op = jaxbind.get_linear_call(host, host, abstract, abstract, **options)
    return lambda x: op(x)[0]


def with_pure_callback() -> Op:
    def op(x: jax.Array) -> jax.Array:
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(np.negative, like, x, vmap_method="sequential")

    return op


def with_buffer_callback() -> Op:
    def host(context: object, out: Any, x: Any) -> None:
        np.negative(np.asarray(x), out=np.asarray(out))

    def op(x: jax.Array) -> jax.Array:
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return buffer_callback(host, like, vmap_method="sequential")(x)

    return op


def _long_enough(make: Callable[[int], Sampler], seconds: float = 0.02) -> Sampler:
    """`make(n)` for an n that takes about `seconds`: contenders differ a thousandfold."""
    n = 10
    for _ in range(2):  # the first guess is low: dispatch weighs on so few units
        trial = make(n)
        trial()
        n = max(1, round(seconds / trial()))
    return make(n)


def jitted_loop(op: Op) -> Sampler:
    """So small a program runs on the calling thread."""
    loop = jax.jit(lambda n, x: jax.lax.fori_loop(0, n, lambda i, x: op(x), x))
    return _long_enough(lambda n: timed(loop, jnp.asarray(n), jnp.ones(8), units=n))


def loop_in_larger_program(op: Op) -> Sampler:
    """The matrix product moves the program to one of XLA's own threads."""
    loop = jax.jit(lambda n, m: jax.lax.fori_loop(0, n, lambda i, x: op(x), (m @ m)[0, :8]))
    return _long_enough(lambda n: timed(loop, jnp.asarray(n), jnp.ones((64, 64)), units=n))


def vmap_rows(op: Op, rows: int | None = None) -> Sampler:
    def over(n: int) -> Sampler:
        return timed(jax.jit(jax.vmap(op)), jnp.ones((n, 8)), units=n)

    return over(rows) if rows else _long_enough(over)


def eager_call(op: Op) -> Sampler:
    return _long_enough(lambda n: timed(op, jnp.ones(8), calls=n))


def eager_vmap(op: Op) -> Sampler:
    return _long_enough(lambda n: timed(lambda x: jax.vmap(op)(x), jnp.ones((16, 8)), calls=n))


def large_array(op: Op, size: int = 64 * 2**20) -> Sampler:
    return timed(jax.jit(op), jnp.ones(size // 8))


def compile_100_calls(op: Op) -> Sampler:
    def sample() -> float:
        def chain(x: jax.Array) -> jax.Array:  # a new function each time, so that no cache hits
            for _ in range(100):
                x = op(x)
            return x

        start = time.perf_counter()
        jax.jit(chain).lower(jax.ShapeDtypeStruct((8,), np.float64)).compile()
        return time.perf_counter() - start

    return sample
