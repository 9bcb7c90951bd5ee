"""A new kind of code needs one class, and its own derivatives need no more than a method."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close

import jaxbind
from jaxbind._kernels.python_code import PythonCall, PythonCode

X = np.array([0.3, -0.7, 1.1])
POLYNOMIAL = np.polynomial.Polynomial([1.0, -2.0, 0.5, 3.0, 0.25])


class SumOfPolynomial(PythonCode):
    """sum(p(x)). Its k-th derivative is diagonal: the sum of p^(k)(x) v_1 ... v_k."""

    name = "sum of a polynomial"

    def result_types(self, arguments, kwargs):
        return jax.ShapeDtypeStruct((), arguments[0].dtype)

    def derivative(self, role):
        return self if 0 < role.order <= 3 else None

    def python_call(self, spec):
        slope = POLYNOMIAL.deriv(spec.role.order)

        def run(out, args, _):
            seeds = args[spec.n_primals + spec.n_results :]
            terms = slope(args[0]) * math.prod(seeds)
            out[0][...] = terms if spec.role.is_reverse else terms.sum()

        return PythonCall(run)


def twin(x):
    return jnp.polyval(POLYNOMIAL.coef[::-1], x).sum()


op = jaxbind.bind(SumOfPolynomial())


@pytest.mark.parametrize("modes", list(itertools.product([jax.jacfwd, jax.jacrev], repeat=3)))
def test_the_third_order_in_every_mix_of_modes(modes):
    def third(f):
        def composed(x):
            return jnp.sin(f(x))

        for mode in modes:
            composed = mode(composed)
        return jax.jit(jax.vmap(composed))(np.stack([X, 2 * X]))

    assert_trees_close(third(op), third(twin), 1e-9)


def test_the_fourth_order_is_refused():
    with pytest.raises(NotImplementedError, match="has no fourth derivative"):
        jax.jit(jax.hessian(jax.hessian(op)))(X)


def test_a_rule_that_the_user_wrote_comes_first_and_check_sees_both():
    zeros = jaxbind.bind(SumOfPolynomial(), vjp=lambda args, out, c: (0 * args[0],))
    assert_trees_close(jax.grad(zeros)(X), 0 * X)
    assert not jaxbind.check(op, X).skipped
    with pytest.raises(jaxbind.CheckError, match="wrong vjp"):
        jaxbind.check(zeros, X)
