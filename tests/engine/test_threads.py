"""Many threads may call at once, and a host function may call JAX."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, forward_only, run, self_transposed
from support.process import isolated

import jaxbind

pytestmark = pytest.mark.extension


def in_threads(n, work):
    start = threading.Barrier(n)

    def together(i):
        start.wait()
        return work(i)

    with ThreadPoolExecutor(n) as pool:
        return list(pool.map(together, range(n)))


def scale(out, args, kwargs_dump):
    factor = jaxbind.load_kwargs(kwargs_dump)["by"]
    time.sleep(0)  # lets another thread in, half way through the call
    if factor < 0:
        raise ValueError(f"bad factor {factor}")
    out[0][...] = factor * args[0]


@isolated
def test_threads_share_ops_and_executables():
    op = self_transposed(scale)
    shared = jax.jit(jax.value_and_grad(lambda x: jax.vmap(lambda r: op(r, by=3)[0])(x).sum()))

    def work(i):
        x = np.full((4, 3), float(i))
        for _ in range(50):
            assert_trees_close(shared(x), (36.0 * i, np.full(x.shape, 3.0)))
            assert_trees_close(op(x, by=i), [i * x])
            with pytest.raises(ERRORS_AFTER_SUCCESS, match=f"bad factor -{i + 1}"):
                run(op, x, by=-i - 1)
        for factor in range(3):  # new ops of one name, made and dropped at the same time
            own = forward_only(lambda out, args, _, factor=factor: out[0].fill(10 * i + factor))
            assert own(0.0) == [10 * i + factor]

    in_threads(8, work)


@isolated
def test_thread_safe_decides_whether_calls_may_overlap():
    # Both calls must be inside the host function at once to pass this barrier.
    inside = threading.Barrier(2, timeout=20)

    def meet(out, args, kwargs_dump):
        out[0][...] = inside.wait() if args[0] else 0

    for thread_safe in (None, True):
        op = forward_only(meet, thread_safe=thread_safe)
        run(op, 0.0)  # JAX makes other threads wait for a function's first call
        assert sorted(in_threads(2, lambda i, op=op: float(op(1.0)[0]))) == [0, 1]

    scratch = np.empty(())

    def legacy(out, args, kwargs_dump):
        scratch[...] = args[0]
        time.sleep(0.001)
        out[0][...] = 2 * scratch

    op = self_transposed(legacy, thread_safe=False)

    def work(i):
        for _ in range(10):
            y, pullback = jax.vjp(op, float(i))
            assert (y, pullback([float(i)])) == ([2 * i], (2 * i,))

    in_threads(4, work)


@isolated
def test_a_host_function_may_call_jax_and_other_ops():
    inner = self_transposed()

    def uses_jax(out, args, kwargs_dump):
        out[0][...] = jnp.sin(inner(args[0].copy())[0])

    def factorial(out, args, kwargs_dump):
        n = float(args[0])
        out[0][...] = n * float(recursive(n - 1)[0]) if n else 1

    op, recursive = forward_only(uses_jax), forward_only(factorial)
    x = np.arange(6.0).reshape(2, 3)
    large = jax.jit(lambda x, m: (op(x), m @ m))  # runs on one of XLA's threads
    for f in (op, jax.jit(op), jax.vmap(op), lambda x: large(x, np.ones((64, 64)))[0]):
        for _ in range(2):
            assert_trees_close(f(x), [np.sin(2 * x)])
    run(recursive, 0.0)  # JAX refuses to enter a function again during its first call
    assert recursive(4.0) == [24.0]


@isolated
def test_a_locked_op_that_calls_itself_works_or_raises():
    def countdown(out, args, kwargs_dump):
        n = float(args[0])
        out[0][...] = 1 + float(op(n - 1)[0]) if n else 0

    op = forward_only(countdown, thread_safe=False)
    run(op, 0.0)
    try:
        assert run(op, 2.0) == [2.0]
    except ERRORS_AFTER_SUCCESS as error:
        assert "countdown" in str(error)
    assert op(0.0) == [0.0]


@isolated
def test_a_long_wait_for_the_lock_warns_and_then_goes_on():
    warned, inside, messages = threading.Event(), threading.Event(), []

    def hold(out, args, kwargs_dump):
        if args[0] == 1:
            inside.set()
            assert warned.wait(60)
        out[0][...] = args[0]

    def work(i):
        if i == 1:
            inside.wait()
        return float(op(i + 1.0)[0])

    warnings.showwarning = lambda message, *_: (messages.append(str(message)), warned.set())
    op = forward_only(hold, thread_safe=False, name="slow_solver")
    run(op, 0.0)
    assert in_threads(2, work) == [1, 2]
    (message,) = messages
    assert "'slow_solver' has waited" in message and "thread_safe=True" in message


@isolated
def test_two_threads_contend_for_a_lock_after_a_subinterpreter():
    import importlib
    import sys

    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    interpreters.destroy(interpreters.create())
    op = jaxbind.bind(lambda x: (time.sleep(0.02), -x)[1])
    inputs = [jax.device_put(np.ones(2), device) for device in jax.devices("cpu")[:2]] * 4
    with ThreadPoolExecutor(2) as pool:
        assert [y.tolist() for y in pool.map(op, inputs)] == [[-1, -1]] * 8
