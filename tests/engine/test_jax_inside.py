"""A host function may call JAX, however many programs its caller has queued."""

import pytest
from support.process import run_python

pytestmark = pytest.mark.cpu_only

PROGRAM = """
import os, sys, time, warnings
import jax, jax.numpy as jnp, numpy as np, scipy.optimize, jaxbind

objective = jax.jit(jax.value_and_grad(lambda y, x: jnp.sum((y - x) ** 2)))

def solve(x):
    def f(y):
        value, gradient = objective(y, x)
        return float(value), np.asarray(gradient, float)
    return scipy.optimize.minimize(f, np.zeros(2), jac=True).x

def queue_steps(op):
    # The matrix product makes the step large enough for XLA to run it on a thread of its own.
    step = jax.jit(lambda x, m: op(x + (m @ m)[0, :2]))
    x, m = jnp.zeros(2), jnp.eye(64)
    for _ in range(100):
        x = step(x, m)
    np.testing.assert_allclose(x, [100, 0], atol=1e-2)
"""
WITH_CACHE = """
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
"""


def test_by_default_in_both_apis():
    ending = """
queue_steps(jaxbind.bind(solve))
def host(out, args, _):
    out[0][...] = solve(args[0])
op = jaxbind.get_nonlinear_call(host, None, lambda x: ((x.shape, x.dtype),), None)
queue_steps(lambda x: op(x)[0])
rows = jax.vmap(jaxbind.bind(solve, thread_safe=True))
queue_steps(lambda x: rows(jnp.stack([x] * 4))[0])
"""
    run_python("-c", PROGRAM + ending)


def test_arguments_that_are_still_being_computed_cause_no_silent_hang():
    ending = """
product = jax.jit(lambda m: m @ m)
def square(m):
    time.sleep(delay)  # the caller fills the queue meanwhile
    return np.asarray(product(m))
def steps(step):
    m = jnp.eye(300)
    for _ in range(50):
        m = step(product(m))
    np.testing.assert_array_equal(m, np.eye(300))
def show(message, *_):
    print(message, flush=True)
    os._exit(0)
warnings.showwarning = show
op, delay = jaxbind.bind(square, calls_jax=True), 0.01
steps(op)
print("An eager call has waited.")
delay = 0.05
steps(jax.jit(op))
print("finished")
"""
    first, last = run_python("-c", PROGRAM + ending).stdout.splitlines()
    assert first == "An eager call has waited."
    # JAX 0.10.2 stalls in the jitted loop, and 0.12 does not.
    assert last == "finished" or ("'square'" in last and "jax.block_until_ready" in last)


def test_the_keyword_does_not_load_the_program_that_was_cached_without_it(tmp_path):
    ending = """
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
op, x = jaxbind.bind(solve, calls_jax=eval(sys.argv[2])), np.ones(2, np.float32)
jax.jit(op).lower(x).compile()
print(sum(hits))
"""
    hits = [
        run_python("-c", PROGRAM + WITH_CACHE + ending, tmp_path, calls_jax).stdout.strip()
        for calls_jax in ("None", "True", "False")
    ]
    assert hits == ["0", "0", "1"]


def test_with_the_persistent_cache_the_keyword_chooses_and_a_stall_names_it(tmp_path):
    ending = """
queue_steps(jaxbind.bind(solve, calls_jax=True))
def show(message, *_):
    print(message, flush=True)
    os._exit(0)
warnings.showwarning = show
small_solve, product = solve, jax.jit(lambda m: m @ m)
def solve(x):
    time.sleep(0.3)  # the caller fills the queue meanwhile
    product(np.eye(64)).block_until_ready()  # newer JAX lets only a small program skip the queue
    return small_solve(x)
queue_steps(jaxbind.bind(solve))
sys.exit("it did not stall")
"""
    warning = run_python("-c", PROGRAM + WITH_CACHE + ending, tmp_path).stdout
    assert "'solve'" in warning and "calls_jax=True" in warning
