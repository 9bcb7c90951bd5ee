"""Derivatives that would silently be zero are errors, also where XLA drops the call of `f`."""

import jax
import numpy as np
import pytest
from support.ops import run

import jaxbind


def scale_vjp(args, out, cotangent):
    return None, args[0] * cotangent


def entropy(n, x):
    return 0 if x <= 0 else x * np.log(x)


@pytest.mark.parametrize(
    "op",
    [
        jaxbind.bind(np.multiply, vjp=scale_vjp),
        jaxbind.bind(np.multiply),
        jaxbind.linear(np.multiply, transpose=lambda c: (None, c)),
        jaxbind.bind(entropy, out="infer", vjp=scale_vjp),
        jaxbind.bind(entropy, out="infer", finite_differences=True),
        jaxbind.bind(entropy, out="infer", jax_jvp=lambda args, out, tangents: tangents[1]),
    ],
)
def test_a_result_that_was_only_guessed_to_be_an_integer(op):
    with pytest.raises(NotImplementedError, match=r"taken to be int64\[\].*args\[1\].*out="):
        jax.jit(jax.grad(lambda x: x + op(2, x)))(1.5)


@pytest.mark.parametrize("out", ["infer", lambda x: jax.ShapeDtypeStruct(x.shape, int)])
def test_a_true_integer_result_has_no_derivative_and_needs_none(out):
    order = jaxbind.bind(np.argsort, out=out)
    gradient = jax.grad(lambda x: x[order(x)][0])(np.array([2.0, 1.0]))
    assert gradient.tolist() == [0, 1]


@pytest.mark.parametrize(("step", "dtype"), [(1e-8, "f4"), (1e-6, "f4"), (1e-15, "f8")])
def test_a_step_that_rounding_would_swallow(step, dtype):
    op = jaxbind.bind(np.sin, finite_differences=step)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"lost in rounding.*larger step"):
        run(jax.grad(op), np.ones((), dtype))
