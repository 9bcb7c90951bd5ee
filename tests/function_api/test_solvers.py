"""Bound ops inside real solvers, against their twins in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.ops import assert_trees_close
from support.requirements import require

import jaxbind

T = np.linspace(0, 1, 8)
RULES = {
    "jvp": lambda args, out, tangents: out * tangents[0],
    "vjp": lambda args, out, cotangent: (out * cotangent,),
}
REVERSE_ONLY = jaxbind.bind(np.exp, vjp=RULES["vjp"])
BLACK_BOX = jaxbind.bind(np.exp, **RULES, finite_differences=True)
ANY_ORDER = jaxbind.elementwise(np.exp, derivatives=[lambda x, result: result])


def test_optax_loop():
    require("optax")
    import optax

    optimiser = optax.adam(0.1)

    def loss(p):
        return ((p["a"] * REVERSE_ONLY(p["k"] * T) - 2 * np.exp(-T)) ** 2).sum()

    @jax.jit
    def step(p, state):
        updates, state = optimiser.update(jax.grad(loss)(p), state)
        return optax.apply_updates(p, updates), state

    p = {"a": jnp.ones(()), "k": jnp.zeros(())}
    state = optimiser.init(p)
    for _ in range(400):
        p, state = step(p, state)
    assert_trees_close(p, {"a": 2.0, "k": -1.0}, 1e-6)


@pytest.mark.parametrize(
    ("solver", "exp"), [("LevenbergMarquardt", BLACK_BOX), ("BFGS", ANY_ORDER)]
)
def test_gradient_through_optimistix(solver, exp):
    require("optimistix")
    import optimistix

    def residuals(p, data):
        return p[0] * exp(p[1] * T) - data

    def fit(data):
        method = getattr(optimistix, solver)(rtol=1e-12, atol=1e-12)
        return optimistix.least_squares(residuals, method, jnp.array([1.0, 0.0]), data).value

    data = 2 * np.exp(-T) + 0.1 * np.cos(9 * T)
    p, pull_back = jax.jit(lambda data: jax.vjp(fit, data))(data)

    # The implicit function theorem, on the twin.
    hessian = jax.hessian(lambda p, y: ((p[0] * jnp.exp(p[1] * T) - y) ** 2).sum(), (0, 1))
    by_p, by_data = jax.jit(hessian)(p, data)[0]
    expected = -np.linalg.solve(by_p, by_data)[1]
    assert_trees_close(jax.jit(lambda f: f(jnp.array([0.0, 1.0])))(pull_back), (expected,), 1e-6)


def test_diffrax_vector_field():
    require("diffrax")
    import diffrax

    def final(y0, rate):
        term = diffrax.ODETerm(lambda t, y, rate: rate * REVERSE_ONLY(-y))
        solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.05, y0, rate, max_steps=32)
        return solution.ys[0]

    def exact(y0, rate):
        return jnp.log(jnp.exp(y0) + rate)

    actual, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(0.2, 1.5) for f in (final, exact))
    assert_trees_close(actual, expected, 1e-8)


def logarithm(exp, y):
    def newton(f, x):
        return lax.fori_loop(0, 20, lambda _, x: x - f(x) / exp(x), x)

    return lax.custom_root(lambda x: exp(x) - y, 0.0, newton, lambda g, t: t / g(1.0))


def test_custom_root_needs_a_jvp():
    exp = jaxbind.bind(np.exp, jvp=RULES["jvp"])
    assert_trees_close(jax.jit(jax.grad(logarithm, 1), static_argnums=0)(exp, 4.0), 0.25)
    with pytest.raises(NotImplementedError, match=r"no jvp.*custom_root"):
        jax.jit(jax.grad(logarithm, 1), static_argnums=0)(REVERSE_ONLY, 4.0)
