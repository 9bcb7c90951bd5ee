"""`elementwise(finite_differences=)`: every element moves at once, to the second order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from support.ops import assert_trees_close

import jaxbind

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")

X = np.linspace(0.01, 0.99, 1000)


def f(a, x, np_=np):
    return np_.exp(a * x) / a, np_.sin(a + x**2)


def twin(a, x):
    return f(a, x, jnp)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_cost_of_betainc(dtype):
    sizes = []

    def betainc(a, b, x):
        sizes.append(a.size)
        return scipy.special.betainc(a, b, x)

    op, a = (
        jaxbind.elementwise(betainc, finite_differences=True),
        np.linspace(1, 4, 1000, dtype=dtype),
    )
    x = X.astype(dtype)
    found = jax.jit(jax.grad(lambda a: op(a, 1.0, x).sum()))(a)
    np.testing.assert_allclose(found, x**a * np.log(x), rtol=1e-6)
    assert sum(sizes) <= 7000
    assert len(sizes) < 10


@pytest.mark.parametrize(
    "derivatives", [None, [lambda a, x: jax.jvp(lambda a: twin(a, x), (a,), (a**0,))[1]]]
)
def test_both_orders_with_broadcasting(derivatives):
    op = jaxbind.elementwise(
        f, derivatives=derivatives, dtype=("f8", "f8"), finite_differences=True
    )

    def orders(g):
        def loss(p):
            first, second = jax.vmap(g, (0, None))(p[:2], p[2:])
            return jnp.sum(first * second)

        return jax.jit(lambda p: (jax.jacfwd(loss)(p), jax.hessian(loss)(p)))(np.linspace(1, 2, 5))

    assert_trees_close(orders(op), orders(twin), 1e-6)


def test_no_third_order():
    op = jaxbind.elementwise(np.sin, finite_differences=True)
    with pytest.raises(NotImplementedError, match=r"no third derivative.*derivatives="):
        jax.grad(jax.grad(jax.grad(op)))(1.0)


def test_a_ufunc_with_x64_off(x64_off):
    op, x = jaxbind.elementwise(np.sin, finite_differences=True), jnp.linspace(99, 101, 7)
    first, second = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(op))))(x)
    np.testing.assert_allclose([first, second], [np.cos(x), -np.sin(x)], rtol=1e-5)


def test_a_holomorphic_function_and_an_integer_argument():
    z = np.array([1 + 2j, -0.5j, 3])
    op = jaxbind.elementwise(np.exp, finite_differences=True)
    np.testing.assert_allclose(jax.vjp(op, z)[1](z)[0], z * np.exp(z), rtol=1e-9)
    ldexp = jaxbind.elementwise(np.ldexp, finite_differences=True)
    np.testing.assert_allclose(jax.grad(ldexp)(1.5, 3), 8)


def test_each_element_has_its_own_domain():
    def root(x):
        if (x < 1).any():
            raise ValueError("below 1")
        return np.sqrt(x - 1)

    x = np.array([1 + 2.0**-30, 2, np.nan])
    for option in (True, jaxbind.Differences(bounds=(1, np.inf))):
        op = jaxbind.elementwise(root, finite_differences=option)
        np.testing.assert_allclose(jax.vmap(jax.grad(op))(x), [2**14, 0.5, np.nan], rtol=1e-5)


def test_a_function_that_refuses_doubles(x64_off):
    def single(x):
        return np.exp(x.astype(np.float32, casting="no"))

    op, x = jaxbind.elementwise(single, finite_differences=True), X.astype("f4")
    np.testing.assert_allclose(jax.vmap(jax.grad(op))(x), np.exp(x), rtol=1e-3)


def test_the_warning_names_the_element():
    op = jaxbind.elementwise(np.maximum, finite_differences=True)
    with pytest.warns(jaxbind.InexactDerivativeWarning, match=r"args\[1\] at \(2., 2.\)"):
        jax.block_until_ready(jax.grad(lambda x: op(2.0, x).sum())(np.arange(4.0)))
