"""Kernels compute as they would outside JAX, though XLA's threads flush subnormals to zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import forward_only, like_first, run, self_transposed

import jaxbind

pytestmark = pytest.mark.extension


def in_a_large_program(op):
    """The matrix product moves the program to one of XLA's own threads."""
    return lambda x: jax.jit(lambda x, m: (op(x), m @ m))(x, np.ones((64, 64)))[0]


@pytest.mark.parametrize("transform", [lambda op: op, jax.vmap, in_a_large_program])
@pytest.mark.parametrize("tiny", [np.float64(1e-310), np.float32(1e-40)], ids=["f64", "f32"])
def test_subnormals_survive(tiny, transform):
    f, x = transform(self_transposed()), np.full(3, tiny)
    for _ in range(2):
        assert np.asarray(f(x)[0]).tobytes() == (2 * x).tobytes() != bytes(x.nbytes)


def test_subnormals_survive_in_rules():
    def underflow(out, args, kwargs_dump):
        out[0][...] = args[-1] * 1e-300 * 1e-10 * 1e300  # subnormal half way

    op = jaxbind.get_nonlinear_call(underflow, (underflow, underflow), like_first, like_first)
    expected = 1e-300 * 1e-10 * 1e300
    assert jax.jvp(op, (1.0,), (1.0,)) == ([expected], [expected])
    assert jax.grad(lambda x: op(x)[0])(1.0) == expected


def test_xlas_own_arithmetic_is_the_same_after_a_call():
    def one(out, args, kwargs_dump):
        out[0][...] = 1

    op, tiny = forward_only(one), np.full(3, 1e-310)
    after_op = run(jax.jit(lambda x: x * (1 + op(x)[0])), tiny)
    alone = run(jax.jit(jnp.multiply), tiny, np.full(3, 2.0))
    assert np.asarray(after_op).tobytes() == np.asarray(alone).tobytes()


def test_nan_infinity_and_negative_zero_pass_through():
    x = np.array([np.nan, np.inf, -np.inf, -0.0])
    assert np.asarray(self_transposed()(x)[0]).tobytes() == (2 * x).tobytes()
