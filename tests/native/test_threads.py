"""Native kernels run without the GIL, spread over XLA's threads, or keep to one at a time."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.native import library, runs_while_the_gil_is_held
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, like_first, run
from support.process import isolated
from support.requirements import require

import jaxbind
from jaxbind import native

pytestmark = pytest.mark.extension

HEAVY = np.full(96, 500.0)


def count(threads):
    return len(np.unique(threads))


def slow_product(**options):
    lib = library("threads.c")
    return jaxbind.bind(lib.slow_product, vjp=lib.slow_product_vjp, **options)


def test_no_gil_is_taken():
    require("numba")
    wave = library("wave.c").wave
    ops = [jaxbind.bind(wave), jaxbind.bind(wave, thread_safe=True)]
    ops.append(jaxbind.bind(native.numba(lambda x, a: a * x)))
    assert runs_while_the_gil_is_held(lambda x: sum(op(x, x) for op in ops), 20_000)
    assert not runs_while_the_gil_is_held(jaxbind.bind(np.sin), 100)


def test_only_heavy_thread_safe_rows_spread():
    kernel = library("threads.c").thread_of
    # So few rows that, with no pause, they are light in an emulator too.
    heavy, light = np.full(4, 20_000.0), np.zeros(4)
    for make in (jaxbind.bind, jaxbind.elementwise):
        spread = jax.jit(jax.vmap(make(kernel, thread_safe=True)))
        assert [count(spread(heavy)) > 1 for _ in range(3)] == [True] * 3
        # Light rows end before a second thread wakes. The next call shows what their time decided.
        assert any(count(spread(light)) == count(spread(heavy)) == 1 for _ in range(10))
        assert count(jax.vmap(make(kernel))(HEAVY)) == 1
    undeclared = jaxbind.get_linear_call(kernel, None, like_first, None)
    assert count(jax.vmap(undeclared)(HEAVY)) == 1


def test_cheap_last_rows_do_not_stop_the_spreading():
    op = jaxbind.bind(library("threads.c").thread_of, thread_safe=True)
    spread, pauses = jax.jit(jax.vmap(op)), np.concatenate([HEAVY, np.zeros(960)])
    assert [count(spread(pauses)[:96]) > 1 for _ in range(4)] == [True] * 4


def test_spread_rows_sum_their_cotangents_the_same_each_time():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=7), rng.normal(size=23) * np.logspace(-8, 0, 23)

    def gradient(f):
        table = jax.vmap(jax.vmap(f, (None, 0)), (0, None))
        return jax.jit(jax.value_and_grad(lambda x, y: jnp.sum(jnp.sin(table(x, y))), (0, 1)))

    spread = gradient(slow_product(thread_safe=True))
    first = spread(x, y)
    assert_trees_close(first, gradient(jnp.multiply)(x, y), 1e-13)
    for _ in range(5):
        jax.tree.map(np.testing.assert_array_equal, spread(x, y), first)


@isolated
def test_errors_in_spread_rows_and_parallel_calls():
    rows = jax.vmap(slow_product(thread_safe=True), (0, None))
    jitted, x = jax.jit(rows), np.linspace(0, 1, 100)
    for row in (0, 1, 50, 99):
        for bad, message in ((13, "failed: unlucky"), (17, "did not write output 0")):
            with pytest.raises(ERRORS_AFTER_SUCCESS, match=f"'slow_product' {message}"):
                run(jitted, np.where(np.arange(100) == row, bad, x), 2.0)
            assert_trees_close(jitted(x, 2.0), 2 * x)

    # More calls at once than the pool has threads: it would hang if any of them waited for it.
    mesh, split = jax.make_mesh((8,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P("i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=split, out_specs=split)
    def crowd(x):
        x = jax.lax.fori_loop(0, 2, lambda _, x: rows(x, 0.5), x)
        return sum(rows(x, float(k)) for k in range(8))

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: run(crowd, x[:64]), range(4)):
            assert_trees_close(result, 7 * x[:64])

    inner = jaxbind.bind(lambda x: np.asarray(jitted(x.copy(), 3.0)))
    outer = jax.jit(lambda x, m: (inner(x) + rows(x, 1.0), m @ m))
    assert_trees_close(outer(x, np.ones((64, 64)))[0], 4 * x)


def test_legacy_kernels_of_one_library_never_overlap():
    lib = library("threads.c")
    again = native.kernel(ctypes.CDLL(lib._path).legacy_triple)
    double, triple = jaxbind.bind(lib.legacy_double), jaxbind.bind(again)
    buffered = jaxbind.get_linear_call(lib.legacy_triple, None, like_first, None)
    programs = [jax.jit(jax.vmap(f)) for f in (double, triple, lambda x: buffered(x)[0])]

    def work(i):
        x = np.arange(8.0) + 10 * i
        for _ in range(10):
            assert_trees_close(programs[i % 3](x), (2, 3, 3)[i % 3] * x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
