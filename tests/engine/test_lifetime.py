"""An executable owns its kernels, and nothing else keeps them alive."""

import gc
import time
import weakref

import jax
import numpy as np
import pytest
from support.ops import assert_trees_close, run, self_transposed
from support.process import isolated

import jaxbind

pytestmark = pytest.mark.extension

X = np.arange(6.0).reshape(2, 3)


def scaling(factor, **options):
    """A new op, and a weak reference to its host function."""

    def scale(out, args, kwargs_dump):
        out[0][...] = factor * args[0]

    return self_transposed(scale, **options), weakref.ref(scale)


def collect():
    # Each of JAX's weak caches that lets go can expose garbage to the next round only.
    for _ in range(5):
        gc.collect()


def is_freed(reference):
    for _ in range(10):
        if reference() is None:
            return True
        gc.collect()
        time.sleep(0.01)  # XLA's thread may let go last, and hands the kernel to this one
    return False


def gradient_of(op):
    return jax.grad(lambda x: jax.vmap(op)(x)[0].sum())


@isolated
def test_programs_outlive_their_op():
    def build():
        compiled = jax.jit(scaling(2)[0]).lower(X).compile()
        lowered = jax.jit(gradient_of(scaling(3)[0])).lower(X)
        jaxpr = jax.make_jaxpr(scaling(4)[0])(X)
        _, pullback = jax.vjp(scaling(5)[0], X)
        return compiled, lowered, jaxpr, pullback

    compiled, lowered, jaxpr, pullback = build()
    jax.clear_caches()
    collect()
    for factor in range(10, 14):  # new ops of the same name must not take their place
        run(scaling(factor)[0], X)

    assert_trees_close(compiled(X), [2 * X])
    assert_trees_close(lowered.compile()(X), np.full(X.shape, 3.0))
    assert_trees_close(jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, X), [4 * X])
    assert_trees_close(pullback([X]), (5 * X,))


@pytest.mark.parametrize(
    "transform",
    [lambda op: op, jax.jit, jax.vmap, gradient_of, lambda op: jax.jit(gradient_of(op))],
    ids=["eager", "jit", "vmap", "grad", "jit of grad"],
)
def test_an_op_that_nothing_uses_is_freed(transform):
    op, host = scaling(2)
    run(transform(op), X)
    del op
    assert is_freed(host)


def test_an_op_is_freed_with_its_last_executable():
    op, host = scaling(2)
    compiled = jax.jit(op).lower(X).compile()
    del op
    collect()
    assert host() is not None
    assert_trees_close(compiled(X), [2 * X])
    del compiled
    assert is_freed(host)


@isolated  # clearing JAX's caches would slow every later test
def test_an_op_whose_host_function_is_a_method_of_its_owner_is_freed_with_jaxs_caches():
    class Solver:
        def __init__(self):
            self.op = self_transposed(self.apply)

        def apply(self, out, args, kwargs_dump):
            out[0][...] = args[0]

    solver = Solver()
    run(solver.op, X)
    reference = weakref.ref(solver)
    del solver
    # The cycle passes through an XLA executable, where Python's collector cannot follow it.
    jax.clear_caches()
    assert is_freed(reference)


def test_kwargs_held_by_identity_live_as_long_as_the_executable():
    def apply(out, args, kwargs_dump):
        out[0][...] = jaxbind.load_kwargs(kwargs_dump)["function"](args[0])

    def build():
        def triple(x):
            return 3 * x

        op = self_transposed(apply)
        return jax.jit(lambda x: op(x, function=triple)).lower(X).compile(), weakref.ref(triple)

    compiled, function = build()
    collect()
    assert_trees_close(compiled(X), [3 * X])
    del compiled
    assert is_freed(function)


@pytest.mark.parametrize("options", [{}, {"name": "defined_again"}], ids=["anonymous", "named"])
def test_ops_of_one_name_each_run_their_own_kernel(options):
    first, _ = scaling(2, **options)
    earlier = jax.jit(first)
    run(earlier, X)
    second, _ = scaling(3, **options)
    assert_trees_close([second(X), first(X), earlier(X)], [[3 * X], [2 * X], [2 * X]])
    assert_trees_close(jax.jit(lambda x: first(x) + second(x))(X), [2 * X, 3 * X])
