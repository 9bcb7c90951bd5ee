"""Differences of what behaves as a real simulator does: few digits, solvers, a start from zero."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from support.ops import run

import jaxbind
from jaxbind import Differences

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")


def box(f, **options):
    """An op that lists the arguments of its calls in `seen`."""
    seen = []
    op = jaxbind.bind(
        lambda *args: seen.append(np.hstack(args)) or f(*args),
        out="infer",
        finite_differences=Differences(**options),
    )
    return op, seen


def with_warnings(f, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return run(f, *args), [str(each.message) for each in caught]


def printed(value, digits):
    return np.vectorize(lambda each: float(f"{each:.{digits}g}"))(value)


@pytest.mark.parametrize("x", [0.11, 1.0, 1.255, 2.4, 3.77])
def test_four_printed_digits_give_a_rough_slope_and_a_warning(x):
    op, _ = box(lambda x: printed(293 + np.sin(x), 4))
    slope, (message,) = with_warnings(jax.grad(op), x)
    assert "noise=" in message
    assert abs(slope - np.cos(x)) < 0.3


@pytest.mark.parametrize("kind", ["hessian", "forward twice", "elementwise", "sparse"])
@pytest.mark.parametrize("digits", [6, 8])
def test_the_second_derivative_of_a_printed_result(digits, kind):
    def f(x):
        return printed(np.exp(-x) * np.cos(2 * x), digits)

    op, _ = box(f, sparsity=np.ones((1, 1), bool) if kind == "sparse" else None)
    if kind == "elementwise":
        op = jaxbind.elementwise(f, finite_differences=True)
    second = jax.jacfwd(jax.jacfwd(op)) if kind == "forward twice" else jax.hessian(op)
    x = np.array([0.1, 0.5, 1.0, 1.4])
    found, _ = with_warnings(jax.vmap(second), x)  # it may warn, since it has about three digits
    np.testing.assert_allclose(found, np.exp(-x) * (4 * np.sin(2 * x) - 3 * np.cos(2 * x)), 2e-2)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("rounded", [functools.partial(printed, digits=6), np.float32])
def test_a_rounded_term_beside_an_exact_one(mode, rounded):
    op, _ = box(lambda x: rounded(np.exp(x[0])) + x[0] + np.sin(x[1]))
    x = np.array([[first, 0.5] for first in (1e-3, -1e-5, 1e-9, 0)])
    expected = np.transpose([np.exp(x[:, 0]) + 1, np.cos(x[:, 1])])
    np.testing.assert_allclose(jax.vmap(mode(op))(x), expected, rtol=1e-3)


def test_a_rounded_term_near_the_end_of_the_domain():
    op, _ = box(lambda x: np.where(x < 0.02, printed(np.exp(x), 6) + x, np.nan))
    np.testing.assert_allclose(jax.grad(op)(1e-4), 2, rtol=2e-3)


def test_a_rounded_term_in_an_elementwise_op():
    op = jaxbind.elementwise(lambda x: printed(np.exp(x), 6) + x, finite_differences=True)
    x = np.geomspace(1e-7, 1e-3, 40)
    np.testing.assert_allclose(jax.vmap(jax.grad(op))(x), np.exp(x) + 1, rtol=1e-3)


def test_six_printed_digits_give_a_good_gradient_by_default():
    times = np.linspace(0.2, 3, 10)

    def decay(p, np_=np):
        return p[0] * np_.exp(-p[1] * times) + p[2]

    def gradient(model):
        return jax.grad(lambda p: jnp.sum((model(p) - 50) ** 2))(np.array([120.0, 0.7, 3.0]))

    op, _ = box(lambda p: printed(decay(p), 6))
    found, exact = gradient(op), gradient(lambda p: decay(p, jnp))
    assert np.linalg.norm(found - exact) < 1e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_printed_series_whose_slope_crosses_zero(mode):
    times = np.linspace(0.5, 4, 30)
    op, _ = box(lambda rate: printed(10 * rate * np.exp(-rate * times), 6))
    exact = 10 * (1 - 0.6 * times) * np.exp(-0.6 * times)
    np.testing.assert_allclose(mode(op)(0.6), exact, atol=1e-3 * exact.max())


def test_a_small_result_in_other_units_is_not_excused():
    op, _ = box(lambda x: np.array([1e9 * x, np.round(np.sin(x), 3)]))
    _, (message,) = with_warnings(jax.jacfwd(op), 1.0)
    assert "of result[1]" in message


@pytest.mark.parametrize("a", [1.14, 1.6, 1.69])
def test_a_solver_at_its_default_tolerance_warns(a):
    def prey(a, **options):
        def rates(t, y):
            return [a * y[0] - y[0] * y[1], -3 * y[1] + y[0] * y[1]]

        return solve_ivp(rates, (0, 10), np.ones(2, type(a + 0)), **options).y[0, -1]

    slope, (message,) = with_warnings(jax.grad(box(prey)[0]), a)
    assert "noise=" in message
    assert abs(slope - prey(a + 1e-30j, method="DOP853", rtol=1e-8).imag / 1e-30) < 20


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (np.floor, 7.3, 0),
        (lambda x: x + np.floor(x), 25.5, 1),
        (lambda x: 50 * x % (2 * np.pi), 9.0, 50),
        (lambda x: np.log(x) + 0.01 * (x > 2.05), 2.0, 0.5),
        (lambda x: np.abs(x - np.linspace(0, 4, 201)).sum(), 1.01, -99),
        (lambda x: x + 1e-4 * np.sin(1e4 * x), 1.0, 1 + np.cos(1e4)),
    ],
)
def test_real_jumps_kinks_and_ripples_are_not_taken_for_noise(f, x, slope):
    np.testing.assert_allclose(jax.grad(box(f)[0])(x), slope, rtol=1e-6)


def test_an_optimiser_that_stalls_in_float32(x64_off):
    def fit(a):
        def cost(z):
            return (z[0] - a[0]) ** 2 + (z[1] - a[1] * z[0]) ** 2 + z[1] ** 4

        single = np.asarray if a.dtype == float else np.float32
        return minimize(lambda z: float(cost(single(z))), np.ones(2), method="L-BFGS-B").x

    op = jaxbind.bind(fit, finite_differences=True)
    jacobian, (message,) = with_warnings(jax.jacfwd(op), np.float32([2, 0.5]))
    assert "[1., 1.] in float32" in message
    assert "the two disagree" in message
    assert abs(jacobian[0, 0] - 0.86) < 0.02


def test_a_value_that_cancels_in_float32_is_no_disagreement(x64_off):
    op = jaxbind.bind(lambda x: np.exp(x) - 1, finite_differences=True)
    np.testing.assert_allclose(jax.grad(op)(1e-9), 1, rtol=1e-6)


def test_a_start_from_zero_beside_declared_noise():
    op, seen = box(lambda x: 1e5 + np.tanh(x) - 0.1 * x, noise=1e-6)
    slope, (_,) = with_warnings(jax.grad(op), 0.0)
    assert abs(slope - 0.9) < 0.01
    assert np.abs(seen).max() <= 0.5


@pytest.mark.parametrize("mode", [jax.grad, lambda f, _: lambda *x: jax.jvp(f, x, (x[0] + 1, 1.0))])
def test_probes_stay_within_the_scale(mode):
    scale = np.array([1e-6, 1e3])
    op, seen = box(lambda p, q: 1 + 1e-14 * np.tanh(p / scale).sum() + 0 * q, scale=(scale, None))
    with_warnings(mode(op, (0, 1)), np.zeros(2), 4.0)
    assert (np.abs(np.array(seen[1:]) - [0, 0, 4]) <= [5e-7, 500, 2]).all()


def test_the_scale_sets_the_first_step_at_zero():
    op, seen = box(lambda x: np.exp(x / 1e-9), scale=1e-9)
    np.testing.assert_allclose(jax.grad(op)(0.0), 1e9, rtol=1e-9)
    assert len(seen) <= 8


def test_without_a_scale_a_line_that_is_lost_in_rounding_is_followed_far():
    np.testing.assert_allclose(jax.grad(box(lambda x: 1 + x / 1e14)[0])(0.0), 1e-14, rtol=1e-3)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_the_long_probe_keeps_signs_and_bounds(mode):
    x = np.array([1e-3, -1e-3, 0.02])
    op, seen = box(lambda x: x.sum(), bounds=(-1, [1, 1, 0.021]))
    np.testing.assert_allclose(mode(op)(x), 1)
    assert (np.sign(seen[1:]) == np.sign(x)).all()
    assert 0.05 < np.max(seen, axis=0)[0] < 0.5
    assert np.max(seen, axis=0)[2] <= 0.021


def test_declared_noise_excuses_what_is_far_below_it():
    op, seen = box(lambda x: np.array([x, 1e-10 * np.round(np.sin(x), 3)]), noise=1e-8)
    np.testing.assert_allclose(jax.jacfwd(op)(1.0), [1, 0], atol=1e-9)
    assert len(seen) <= 12


def test_a_gradient_is_judged_as_a_whole():
    op, seen = box(lambda x: printed(np.exp(x[0]) + 1e-7 * np.sin(x[1:]).sum(), 9), noise=1e-8)
    np.testing.assert_allclose(jax.grad(op)(np.zeros(6)), np.eye(6)[0], atol=1e-5)
    assert len(seen) <= 12 * 6


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_the_warning_quotes_the_error_that_matters_most(mode):
    def f(x):
        return {"flow": np.array([3e-5 * np.round(np.sin(x[0]), 2), np.round(np.sin(x[1]), 3)])}

    _, (message,) = with_warnings(mode(box(f)[0]), np.ones(2))
    assert "the derivative of result['flow'][1] with respect to args[0][1] at" in message


def test_the_warning_of_a_sum_names_its_worst_term():
    op, _ = box(lambda x: np.array([x, np.round(np.sin(x), 3), x**2]))
    _, (message,) = with_warnings(jax.grad(lambda x: op(x).sum()), 1.0)
    assert "to which result[1] adds most" in message


def test_an_op_warns_again_of_an_error_ten_times_as_large():
    op, _ = box(lambda x, kink: x + kink * np.abs(x - 1))
    kinks = [2e-3, 2e-3, 6e-3, 0.06, 0.1, 2e-3]
    assert [len(with_warnings(jax.grad(op), 1.0, kink)[1]) for kink in kinks] == [1, 0, 0, 1, 0, 0]


def test_pullbacks_share_one_jacobian():
    x, (op, seen) = np.array([1.0, 2, 0.5]), box(np.sin)
    _, pullback = jax.vjp(op, x)
    seen.clear()
    for cotangent in [*np.eye(3), x, -x]:
        np.testing.assert_allclose(pullback(cotangent)[0], cotangent * np.cos(x), atol=1e-10)
    assert len(seen) <= 16


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_gauss_newton_step_takes_one_jacobian(wrap):
    times, p = np.linspace(0, 3, 40), np.array([2.0, 0.7, 0.3])

    def residual(p, np_=np):
        return p[0] * np_.exp(-p[1] * times) + p[2] - np_.cos(times)

    def step(f, p):
        r, push = jax.linearize(f, p)
        pull = jax.linear_transpose(push, p)
        return jax.scipy.sparse.linalg.cg(lambda v: pull(push(v))[0], pull(r)[0], tol=1e-10)[0]

    op, seen = box(residual)
    expected = np.linalg.lstsq(jax.jacfwd(residual)(p, jnp), residual(p))[0]
    np.testing.assert_allclose(wrap(functools.partial(step, op))(p), expected, rtol=1e-7)
    assert len(seen) <= 1 + 4 * 3 + 9


def test_a_later_pullback_searches_for_the_elements_that_the_first_did_not_need():
    op, _ = box(lambda x: np.array([x, np.sin(1e4 * x)]))
    _, pullback = jax.vjp(op, 1.0)
    found = [pullback(cotangent)[0] for cotangent in np.eye(2)]
    np.testing.assert_allclose(found, [1, 1e4 * np.cos(1e4)], rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_new_gradient_at_the_same_point_sees_changed_data(wrap):
    data = [2.0]
    gradient = wrap(jax.grad(box(lambda x: data[0] * x)[0]))
    before = float(gradient(0.0))
    data[0] = 3.0
    np.testing.assert_allclose([before, gradient(0.0)], [2, 3])


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_forward_differences_take_one_call_for_each_element(mode):
    x, scale = np.array([0.5, -3, 1]), np.array([1, 1, 10])
    op, seen = box(np.sin, step=1e-7, scheme="forward", scale=scale, bounds=(-9, 1))
    np.testing.assert_allclose(mode(op)(x), np.diag(np.cos(x)), atol=1e-6)
    moves = np.array(seen[2:]) - x  # after the calls for the result's type and its value
    np.testing.assert_allclose(np.abs(moves), np.diag([1e-7, 3e-7, 1e-6]), rtol=1e-6)
    assert np.max(seen) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(scheme="backward", step=1e-6), 'must be "central" or "forward"'),
        (dict(scheme="forward"), "needs a fixed step"),
        (dict(scale=0), "positive and finite"),
        (dict(scale=(1, np.nan)), "positive and finite"),
        (dict(scale=(1, 1, 1)), "a tuple of 2"),
        (dict(scale=(np.ones(5), 1)), r"scale=.*shape \(5,\).*shape \(2,\)"),
    ],
)
def test_bad_scales_and_schemes(options, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        run(jax.jacrev(box(np.add, **options)[0]), np.ones(2), np.ones(2))
