"""A new kind of code is one class, and so is a new source of derivatives."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close

import jaxbind
from jaxbind._kernels.python.python_code import PythonCall, PythonCode
from jaxbind._kernels.role import JVP
from jaxbind._kernels.source import Source

X = np.array([0.3, -0.7, 1.1])
POLYNOMIAL = np.polynomial.Polynomial([1.0, -2.0, 0.5, 3.0, 0.25])


class SumOfPolynomial(PythonCode):
    """sum(p(x)). Its k-th derivative is diagonal: the sum of p^(k)(x) v_1 ... v_k."""

    name = "sum of a polynomial"

    def result_types(self, arguments, kwargs):
        return jax.ShapeDtypeStruct((), arguments[0].dtype)

    def python_call(self, spec):
        slope = POLYNOMIAL.deriv(spec.role.order)

        def run(out, args, _):
            seeds = args[spec.n_primals + spec.n_results :]
            terms = slope(args[0]) * math.prod(seeds)
            out[0][...] = terms if spec.role.is_reverse else terms.sum()

        return PythonCall(run)


class PolynomialSource(Source):
    name = "polynomial"

    def code(self, definition, role, platform):
        return SumOfPolynomial() if 0 < role.order <= 3 and platform == "cpu" else None

    def remedy(self, order):
        return "the example stops at the third."


class ComplexStep(Source, PythonCode):
    """f'(x) v is the imaginary part of f(x + i h v) / h. It is its own code."""

    name, returns_results = "complex_step", True

    def validate(self, definition):
        self.function = definition.f.function

    def code(self, definition, role, platform):
        return self if (role, platform) == (JVP, "cpu") else None

    def python_call(self, spec):
        def run(out, args, _):
            point = list(args[: spec.n_primals])
            if spec.partials:  # of an elementwise op
                tangents = {spec.partials[0]: 1}
            else:
                tangents = dict(zip(spec.diff_arguments, args[spec.seed_starts[0] :]))
            moved = [x + 1e-20j * tangents.get(i, 0) for i, x in enumerate(point)]
            out[0][...] = self.function(*moved).imag * 1e20

        return PythonCall(run)


def twin(x):
    return jnp.polyval(POLYNOMIAL.coef[::-1], x).sum()


op = jaxbind.bind(SumOfPolynomial(), autodiff=PolynomialSource())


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
    with pytest.raises(NotImplementedError, match="no fourth derivative: the example stops"):
        jax.jit(jax.hessian(jax.hessian(op)))(X)


def test_a_rule_that_the_user_wrote_comes_first_and_check_sees_both():
    zeros = jaxbind.bind(
        SumOfPolynomial(), autodiff=PolynomialSource(), vjp=lambda args, out, c: (0 * args[0],)
    )
    assert_trees_close(jax.grad(zeros)(X), 0 * X)
    assert not jaxbind.check(op, X).skipped
    with pytest.raises(jaxbind.CheckError, match="wrong vjp"):
        jaxbind.check(zeros, X)


@pytest.mark.parametrize("make", [jaxbind.bind, jaxbind.elementwise])
def test_one_source_serves_bind_and_elementwise(make):
    op = make(lambda x, y: np.sin(x * y), autodiff=ComplexStep())
    actual, expected = (
        jax.vmap(jax.jacfwd(f, (0, 1)), (0, None))(np.stack([X, 2 * X]), X)
        for f in (op, lambda x, y: jnp.sin(x * y))
    )
    assert_trees_close(actual, expected)
    assert "forward mode by args[1] agrees" in str(jaxbind.check(op, X, 2 * X))
