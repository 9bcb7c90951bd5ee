"""Calls leave nothing behind. Not run sanitized: AddressSanitizer holds on to freed memory."""

import gc
import sys

import jax
import numpy as np
import pytest
from jax import lax
from support.ops import forward_only, run
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind

pytestmark = needs_resident_bytes


def assert_no_growth(work, repeats):
    def usage():
        gc.collect()
        sys._clear_type_cache()  # it holds on to as many as 4,096 names of attributes
        dtype_references = sys.getrefcount(np.dtype(np.float64))
        return np.array([resident_bytes(), sys.getallocatedblocks(), dtype_references])

    work()
    work()
    before = usage()
    for _ in range(repeats):
        work()
    grown_bytes, grown_objects, grown_references = usage() - before
    assert grown_bytes < 4 * 2**20, grown_bytes
    assert grown_objects < 500, grown_objects
    assert abs(grown_references) < 100, grown_references


@isolated
def test_a_million_calls_leak_nothing():
    def negate(out, args, kwargs_dump):
        jaxbind.load_kwargs(kwargs_dump)
        np.negative(args[0], out=out[0])

    op = forward_only(negate)

    @jax.jit
    def many_calls(x, m):
        looped = lax.fori_loop(0, 50_000, lambda i, x: op(x, k=1)[0], x[0])
        return looped, jax.vmap(op)(x), m @ m

    x, m = jax.device_put((np.ones((50_000, 1)), np.ones((64, 64))))
    assert_no_growth(lambda: run(many_calls, x, m), repeats=10)


@isolated
def test_eager_calls_copies_and_errors_leak_nothing():
    latest = []

    def keep(out, args, kwargs_dump):
        latest[:] = args
        out[0][...] = 0

    def fail(out, args, kwargs_dump):
        raise ValueError("x" * 10_000)

    keeps, fails, x = forward_only(keep), forward_only(fail), jax.device_put(np.ones(1000))
    array = np.ones(2)  # made once: NumPy's own constructors can leak references to a dtype

    def work():
        run(keeps, x, k=[1, {"a": array}])
        with pytest.raises(jax.errors.JaxRuntimeError):
            run(fails, x)

    assert_no_growth(work, repeats=1500)
