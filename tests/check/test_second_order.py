"""`check` tests the second order wherever an op has one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbind
from jaxbind import bind, check, elementwise

X = np.array([0.4, 0.9])


def cosine(slope):
    """Its value is right, and its derivative is `slope` times the right one."""

    @jax.custom_jvp
    def f(x):
        return jnp.cos(x)

    f.defjvps(lambda tangent, result, x: -slope * jnp.sin(x) * tangent)
    return f


def library(slope):
    """An `autodiff=` whose backward rule is right, and is differentiated by `cosine(slope)`."""
    sine = jax.custom_jvp(jnp.sin)
    sine.defjvps(lambda tangent, result, x: cosine(slope)(x) * tangent)
    autodiff = jaxbind.Autodiff(vjp=jax.vjp, wrap=jnp.asarray, unwrap=np.asarray)
    return bind(lambda x: sine(x), autodiff=autodiff)


MAKERS = {
    "jax_jvp": lambda slope: bind(
        np.sin, jax_jvp=lambda args, out, t: cosine(slope)(args[0]) * t[0]
    ),
    "elementwise": lambda slope: elementwise(np.sin, derivatives=[cosine(slope)]),
    "autodiff": library,
}


def second(entries):
    return [each for each in entries if each.name.startswith("second ")]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_wrong_second_derivative_beside_a_right_first(make):
    report = check(make(1), X)
    assert second(report.passed) and not report.skipped
    with pytest.raises(jaxbind.CheckError, match="differences of the first derivative") as caught:
        check(make(1.001), X)
    assert [finding.name for finding in caught.value.findings] == ["wrong second derivative"]


@pytest.mark.parametrize("rules", [{}, {"vjp": lambda args, out, c: (np.cos(args[0]) * c,)}])
def test_the_second_order_of_differences(rules):
    report = check(bind(np.sin, finite_differences=True, **rules), X)
    assert len(second(report.passed)) == 2 and not report.skipped


def test_an_op_without_a_second_order_lists_none():
    rules = dict(jvp=lambda args, out, t: out * t[0], vjp=lambda args, out, c: (out * c,))
    report = check(bind(np.exp, **rules), X)
    assert not second(report.passed) and not report.skipped


def test_the_second_order_of_a_whole_function():
    solve = jaxbind.implicit(lambda x0, a: np.cbrt(a), lambda x, a: x**3 - a)
    assert second(check(lambda a: solve(a, a), X).passed)


def test_an_iterative_linear_solve_in_single_precision_passes(x64_off):
    def solver(guess, p):
        return np.float32([max(np.roots([1, 0, 1, -each]).real) for each in np.float64(p)])

    def conjugate_gradients(matvec, b):
        return jax.scipy.sparse.linalg.cg(matvec, b)[0]

    solve = jaxbind.implicit(solver, lambda x, p: x**3 + x - p, linear_solve=conjugate_gradients)
    assert second(check(solve, jnp.ones(20), jnp.linspace(0, 30, 20)).passed)
