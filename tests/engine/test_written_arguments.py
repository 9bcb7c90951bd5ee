"""Foreign code ignores NumPy's read-only flag, and must not reach the caller's arrays."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg.blas import daxpy
from support.ops import assert_trees_close, forward_only

import jaxbind

pytestmark = pytest.mark.extension

MIB = 2**20 // 8


def writable(x):
    return np.ctypeslib.as_array((ctypes.c_double * x.size).from_address(x.ctypes.data))


def relu_in_place(x):
    return np.maximum(writable(x), 0, out=writable(x)).copy()


def through_buffers(out, args, _):
    out[0][...] = daxpy(*args, a=2.0)


def into(x, y, out):
    out[...] = daxpy(x, y, a=2.0)


@pytest.mark.parametrize("size", [4, 2 * MIB])
@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxbind.bind(lambda x, y: daxpy(x, y, a=2.0)),
        lambda: jaxbind.bind(into, inplace=True),
        lambda: jaxbind.elementwise(lambda x, y: daxpy(x, y, a=2.0)),
        lambda: forward_only(through_buffers),
    ],
    ids=["bind", "inplace", "elementwise", "buffers"],
)
def test_a_function_that_writes_in_its_first_call(make, size):
    op, x, y = make(), jnp.ones(size), jnp.ones(size)
    assert [set(np.unique(op(x, y))) for _ in range(4)] == [{3.0}] * 4
    assert (np.asarray(y) == 1).all()


@pytest.mark.parametrize("size", [3, MIB])
def test_a_write_that_begins_later(size):
    op, negative = jaxbind.bind(relu_in_place), -jnp.ones(size)
    for x in (jnp.ones(size), jnp.ones(size), negative, negative):
        np.testing.assert_array_equal(op(x), np.maximum(x, 0))
    assert (np.asarray(negative) == -1).all()


def test_rows_that_share_an_argument_and_rules_that_write():
    def f(x, w):
        if x > 1:
            writable(w)[...] += 1
        return x * w.sum() - 2 * x * (x > 1)

    def vjp(args, out, cotangent):
        if args[0] > 1:
            writable(out)[...], writable(args[1])[...] = 0, 2 * args[1]
        return cotangent * args[1].sum() / (1 + (args[0] > 1)), cotangent * args[0] * np.ones(2)

    def loss(f):
        def total(x, w):
            return jnp.sum(jax.vmap(f, (0, None))(x, w) ** 2)

        return jax.jit(jax.value_and_grad(total, (0, 1)))(jnp.arange(5.0), jnp.ones(2))

    assert_trees_close(loss(jaxbind.bind(f, vjp=vjp)), loss(lambda x, w: x * w.sum()))
