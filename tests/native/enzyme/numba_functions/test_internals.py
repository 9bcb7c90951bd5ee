"""Code that reaches each part of Numba that jaxbind replaces. CI runs it on two Numbas."""

import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from support.enzyme import X, assert_derivatives, no_fallback
from support.numba_models import assert_matches_twin
from support.ops import assert_trees_close

import jaxbind

pytestmark = pytest.mark.filterwarnings("error", "ignore::numba.NumbaPerformanceWarning")


# `make test-models` runs all the models.
@pytest.mark.parametrize(
    "name", ["acoustic_wave", "jacobi_poisson", "resistor_network", "snow_melt", "spiking_network"]
)
def test_model(name):
    assert_matches_twin(name)


def test_linear_algebra():
    def algebra(np):
        def f(x):
            a = x.reshape(2, 2)
            b = np.linalg.solve(a, x[:2]) @ np.linalg.cholesky(a.T @ a)
            return np.linalg.inv(a) @ b * np.linalg.norm(x[::2]) + x @ x

        return f

    op = jaxbind.bind(jaxbind.native.numba(algebra(np)), out=X[:2], autodiff="enzyme")
    with no_fallback():
        assert_derivatives(op, algebra(jnp))


def test_other_kinds_of_jitted_function(capfd):
    @numba.njit("float32(float32)")
    def rounded(x):
        return x

    @numba.vectorize
    def bump(x):
        return x * math.exp(-x)

    @numba.extending.register_jitable
    def square(x):
        return x * x

    def f(x):
        print("called")
        return square(bump(x)) * rounded(0.1)

    op = jaxbind.bind(jaxbind.native.numba(f), autodiff="enzyme")
    assert_derivatives(op, lambda x: (x * jnp.exp(-x)) ** 2 * float(np.float32(0.1)))
    capfd.readouterr()
    jax.grad(lambda x: op(x).sum())(X).block_until_ready()
    assert capfd.readouterr().out == "called\n"  # by the function, and by no pass of the derivative


def test_the_users_own_compilations_are_not_disturbed():
    helper = numba.njit(lambda x: np.cumsum(x))
    op = jaxbind.bind(jaxbind.native.numba(lambda x: helper(x * x)), autodiff="enzyme")
    assert_trees_close(jax.jvp(op, (X,), (X,))[1], np.cumsum(2 * X * X))
    assert len(helper.signatures) == 1
    np.testing.assert_allclose(
        numba.njit(lambda x: helper(x) - np.cumsum(x * x))(X), np.cumsum(X - X * X)
    )


def test_a_branch_that_is_not_taken_gives_no_nan():
    def guarded(x):
        y = np.zeros(x.size)
        for i, v in enumerate(x):
            y[i] = (math.exp(-900 * v) if v > 0 else 0.0) + (v**1.5 if v > 0 else 0.0)
        return y + np.where(x > 0, np.sqrt(np.abs(x)), 0)

    def twin(x):
        v = jnp.abs(x)
        return jnp.where(x > 0, jnp.exp(-900 * v) + v**1.5 + v**0.5, 0)

    op = jaxbind.bind(jaxbind.native.numba(guarded), autodiff="enzyme")
    with no_fallback():
        assert_derivatives(op, twin, X - 1.5, order=2)
