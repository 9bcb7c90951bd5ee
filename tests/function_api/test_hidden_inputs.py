"""Values that reach a function by other ways than its arguments."""

import jax
import numpy as np
import pytest
import scipy.linalg
from support.ops import run

import jaxbind


@pytest.mark.parametrize("transform", [jax.grad, lambda f: jax.jit(jax.grad(f))])
def test_a_closure_over_a_traced_value_is_refused_even_if_f_would_never_run(transform):
    def loss(scale):
        return jaxbind.bind(lambda x: np.asarray(scale * x), finite_differences=True)(3.0)

    with pytest.raises(TypeError, match="closes over a value that JAX is tracing"):
        transform(loss)(2.0)


def test_a_traced_value_that_f_holds_and_does_not_use_is_no_fault():
    class Model:
        def __init__(self, weight):
            self.weight, self.power = weight, 2

        def run(self, x):
            return x**self.power

    def loss(weight):
        return weight * jaxbind.bind(Model(weight).run)(3.0)

    assert jax.jit(jax.grad(loss))(2.0) == 9


def test_compiled_code_that_overwrites_a_large_kwarg_is_an_error():
    def f(b, matrices):
        return scipy.linalg.lapack.dgesv(matrices["a"].T, b, overwrite_a=True)[2]

    a = np.random.default_rng(0).normal(size=(100, 100))
    with pytest.raises(jax.errors.JaxRuntimeError, match="wrote into the kwarg 'matrices'"):
        run(jaxbind.bind(f), np.ones(100), matrices={"a": a})
