"""Lyapunov equations against Kronecker products; Riccati equations against SciPy's differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run

from jaxbind.contrib.scipy import linalg


def continuous(a, q):
    one = jnp.eye(len(a))
    return jnp.linalg.solve(jnp.kron(a, one) + jnp.kron(one, a.conj()), q.ravel()).reshape(a.shape)


def discrete(a, q):
    return jnp.linalg.solve(jnp.eye(a.size) - jnp.kron(a, a.conj()), q.ravel()).reshape(a.shape)


@pytest.mark.parametrize(("twin", "dtype"), [(continuous, complex), (discrete, complex)])
def test_lyapunov_to_second_order(twin, dtype):
    def results(solve, a, q):
        def loss(a, q):
            x = solve(a, q)
            return jnp.sum(jnp.sin(x.real + 2 * x.imag)), x

        return jax.jvp(jax.grad(loss, (0, 1), has_aux=True), (a, q), (a**2, q**2))

    solve = getattr(linalg, f"solve_{twin.__name__}_lyapunov")
    both = jax.jit(lambda *args: [results(f, *args) for f in (solve, twin)])
    assert_trees_close(*both(*random_array(np.random.default_rng(0), (2, 3, 3), dtype)), 1e-9)


def test_lyapunov_with_bad_scaling_and_without_a_solution():
    a, q = random_array(np.random.default_rng(0), (2, 3, 3))
    a, units, stiff = a - np.eye(3), np.array([1e-9, 1, 1e9]), np.array([-1e-12, -1, -1e12])
    stack = np.stack([units[:, None] * a / units, np.diag(stiff)])
    x, y = linalg.solve_continuous_lyapunov(stack, np.stack([np.outer(units, units) * q, q]))
    assert_trees_close(x / np.outer(units, units), scipy.linalg.solve_continuous_lyapunov(a, q))
    assert_trees_close(y * (stiff[:, None] + stiff), q)
    shift = np.eye(3, k=1)  # all its eigenvalues are zero
    assert_trees_close(linalg.solve_discrete_lyapunov(shift, np.eye(3)), np.diag([3.0, 2, 1]))
    rotation = scipy.linalg.expm(a - a.T)
    for solve, a in [
        (linalg.solve_discrete_lyapunov, rotation),
        (linalg.solve_continuous_lyapunov, rotation - np.eye(3)),
    ]:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="no unique solution"):
            run(solve, a, q)


@pytest.mark.parametrize(
    ("name", "dtype", "count"),
    [
        ("solve_continuous_are", complex, 6),
        ("solve_discrete_are", complex, 6),
        ("solve_discrete_are", float, 4),
    ],
)
def test_riccati_to_second_order(name, dtype, count):
    rng = np.random.default_rng(0)
    shapes = [(3, 3), (3, 2), (3, 3), (2, 2), (3, 3), (3, 2)][:count]
    point, direction = ([random_array(rng, shape, dtype) for shape in shapes] for _ in range(2))
    for i in {2, 3, 4} & set(range(count)):
        point[i] += 4 * np.eye(len(point[i]))
    weights = random_array(rng, (3, 3), dtype)

    def along(module, t):
        a, b, q, r, *rest = (x + t * dx for x, dx in zip(point, direction))
        x = getattr(module, name)(a, b, (q + q.conj().T) / 2, (r + r.conj().T) / 2, *rest)
        return (weights * x).real.sum()

    ours = jax.value_and_grad(lambda t: along(linalg, t))
    (value, first), (forward, second) = jax.jit(lambda t: jax.jvp(ours, (t,), (1.0,)))(0.0)
    t = np.linspace(-0.01, 0.01, 9)
    fit = np.polynomial.polynomial.polyfit(t, [along(scipy.linalg, each) for each in t], 8)
    np.testing.assert_allclose([value, first, forward, second / 2], fit[[0, 1, 1, 2]], rtol=1e-6)


def test_a_scalar_regulator_in_single_precision(x64_off):
    cost = jax.value_and_grad(lambda a: linalg.solve_continuous_are(a, 1, 1, 1)[0, 0])
    np.testing.assert_allclose(jax.jit(cost)(0.75), [2, 1.6], rtol=1e-6)  # a + sqrt(a**2 + 1)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="finite solution"):
        run(linalg.solve_continuous_are, 1, 0, 1, 1)
    with pytest.raises(ValueError, match=r"r must have shape \(1, 1\)"):
        linalg.solve_discrete_are(np.eye(2), np.ones((2, 1)), np.eye(2), np.eye(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_mode_that_no_input_controls(is_discrete, dtype):
    solve = linalg.solve_discrete_are if is_discrete else linalg.solve_continuous_are
    rng = np.random.default_rng(0)
    for growth in np.repeat([0.5, 1e-3, 0, -0.1], 4):
        a, b = rng.normal(size=(4, 4)) / 2, rng.normal(size=(4, 1))
        a[-1], b[-1] = [0, 0, 0, growth + is_discrete], 0
        basis = np.linalg.qr(rng.normal(size=(4, 4)))[0]
        a, b = (basis @ a @ basis.T).astype(dtype), (basis @ b).astype(dtype)
        if growth < 0:
            exact = getattr(scipy.linalg, solve.__name__)(a.astype(float), b, np.eye(4), np.eye(1))
            assert_trees_close(solve(a, b, np.eye(4), np.eye(1)), exact)
        else:
            with pytest.raises(ERRORS_AFTER_SUCCESS, match="LinAlgError"):
                run(solve, a, b, np.eye(4), np.eye(1))


@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_markov_chain_in_single_precision(is_discrete):
    solve = linalg.solve_discrete_lyapunov if is_discrete else linalg.solve_continuous_lyapunov
    rates = np.random.default_rng(0).uniform(0, 0.2, (4, 4))
    a = rates - np.diag(rates.sum(1) - is_discrete)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="no unique solution"):
        run(solve, a.astype(np.float32), np.eye(4))
    a -= 1e-4 * np.eye(4)
    exact = getattr(scipy.linalg, solve.__name__)(a, np.eye(4))
    assert_trees_close(solve(a.astype(np.float32), np.eye(4)), exact, 1e-3)
