"""A derivative by differences is within its tolerance, or warns. Any other warning fails a test."""

import ctypes
import math
import pickle
import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import run

import jaxbind
from jaxbind import Differences, InexactDerivativeWarning

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")


def box(f, option=True, **options):
    return jaxbind.bind(f, finite_differences=option, **options)


def scalar(x, *_):
    return jax.ShapeDtypeStruct((), x.dtype)


def recording(f):
    def recorded(*args):
        recorded.seen.append([np.array(arg) for arg in args])
        return f(*args)

    recorded.seen = []
    return recorded


def both_modes(op, x):
    return np.array(jax.jit(lambda x: [jax.jacrev(op)(x), jax.jacfwd(op)(x)])(x))


def line(c):
    return 1 + np.exp(-(((656.7 - c) / 0.1) ** 2))


def line_slope(c):
    return (line(float(c)) - 1) * 200 * (656.7 - float(c))


def only_single(f):
    def checked(x):
        if x.dtype != np.float32:
            raise TypeError("expected float32")
        return f(x)

    return checked


@pytest.mark.parametrize(("f", "x", "slope"), [(np.sin, 100, np.cos), (line, 656.5, line_slope)])
def test_float32_is_differenced_in_double_precision(f, x, slope, x64_off):
    found = both_modes(box(f), np.float32(x))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, slope(x), rtol=1e-6)


def test_a_function_that_refuses_doubles(x64_off):
    np.testing.assert_allclose(both_modes(box(only_single(np.sin)), 100.0), np.cos(100), rtol=2e-3)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: np.ctypeslib.as_array(x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), x.shape),
        lambda x: x.view(np.float32),
    ],
)
def test_a_function_that_misreads_doubles(read, x64_off):
    x = np.array([0.3, 1.7], np.float32)
    for found in both_modes(box(lambda x: np.exp(read(x))), x):
        np.testing.assert_allclose(found, np.diag(np.exp(x)), rtol=1e-3)


def test_a_zero_argument_of_a_tiny_scale():
    op = box(lambda p: np.arctan2(*p), out=scalar)
    np.testing.assert_allclose(both_modes(op, np.array([0, 2e-9])), [[5e8, 0]] * 2, rtol=1e-6)


def test_a_term_that_is_lost_beside_one():
    np.testing.assert_allclose(jax.grad(box(lambda x: np.exp(x) - 1 + x))(1e-17), 2, rtol=1e-9)


def test_a_nan_result_spoils_no_other():
    for f in (lambda x: (x**2, x * np.nan), lambda x: np.array([x**2, np.nan])):
        op = box(f, out="infer")
        np.testing.assert_allclose(jax.grad(lambda x: op(x)[0])(2.0), 4)  # noqa: B023
        assert np.isnan(jax.grad(lambda x: op(x)[1])(2.0))  # noqa: B023


def test_one_results_dtype_or_scale_spoils_no_other():
    op = box(lambda x: (np.float32(x + 100), np.sin(x), 1e9 + x), out="infer")
    single, double, large = jax.jacfwd(op)(1.0)
    np.testing.assert_allclose([single, large], 1, rtol=1e-3)
    np.testing.assert_allclose(double, np.cos(1), rtol=1e-11)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (math.sqrt, 1e-6, 500),
        (lambda x: math.sqrt(x - 1), 1 + 2.0**-20, 512),
        (lambda x: math.sqrt(x) ** 2 + math.exp(x), 0.0, 2),
        (lambda x: np.where(x <= 2, x**3, np.nan), 2.0, 12),
        (lambda x: math.exp(x) + 0 * math.sqrt(x), 1e-15, 1),
    ],
)
def test_a_probe_that_fails_gives_way(f, x, slope):
    np.testing.assert_allclose(both_modes(box(f), x), slope, rtol=1e-6)


@pytest.mark.parametrize("step", [None, 1e-5])
def test_no_probe_leaves_the_bounds(step):
    def g(np_, p, q):
        return np_.exp(p * q) + np_.sum(p**2)

    f = recording(lambda p, n, q: g(np, p, q))
    op = box(f, Differences(step=step, bounds=((np.zeros(3), 2), ([1, 1, 1], None))), fixed=1)

    def derivatives(f, p, q):
        return jax.jacrev(f, (0, 1))(p, q), jax.jvp(f, (p, q), (np.ones(3), -1.0))

    point = (np.array([0, 1 - 1e-9, 1]), 2.0)
    found = jax.jit(derivatives, static_argnums=0)(lambda p, q: op(p, 7.0, q), *point)
    expected = derivatives(lambda p, q: g(jnp, p, q), *point)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-8), found, expected)
    assert all(p.min() >= 0 and p.max() <= 1 and q >= 2 for p, _, q in f.seen)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.cos, 0.0),
        (np.sin, np.pi / 2),
        (lambda x: x**3, 0.0),
        (lambda x: 1 + (x - 2) ** 3, 2.0),
        (lambda x: 1e4 + (x - 3) ** 2, 3.0),
        (lambda x: (x - 1) ** 4, 1.0),
        (lambda x: np.maximum(x, 0), -0.01),
        (lambda x: np.clip(x, -1, 1), 1.1),
        (np.floor, 2.5),
        (np.zeros_like, 5.0),
        (np.tanh, 40.0),
        (np.tanh, 20.0),
    ],
)
def test_a_slope_of_zero_is_no_cause_for_a_warning(f, x):
    np.testing.assert_allclose(jax.grad(box(f))(x), 0, atol=1e-7)


def test_the_warning_comes_once_and_says_where():
    op = box(lambda p, q: np.abs(q["a"] - 2) + p, name="kinked")
    gradient = jax.grad(lambda q: op(np.ones(2), q).sum())
    message = r"'kinked'.*args\[1\]\['a'\]\[1\] at \(\[1., 1.\], \[1., 2.\]\).*error of.*noise="
    with pytest.warns(InexactDerivativeWarning, match=message) as caught:
        run(gradient, {"a": np.array([1.0, 2.0])})
        run(jax.jit(gradient), {"a": np.array([2.0, 2.0])})
    assert len(caught) == 1


def test_the_warning_when_every_probe_fails():
    def f(x):
        assert x == 1, "only at one"
        return x

    with pytest.warns(InexactDerivativeWarning, match="(?s)is NaN.*only at one"):
        assert np.isnan(jax.grad(box(f))(1.0))


def test_rounded_output_and_rtol():
    def f(x):
        return np.round(np.sin(x), 3)

    with pytest.warns(InexactDerivativeWarning):
        run(jax.grad(box(f)), 1.0)
    np.testing.assert_allclose(jax.grad(box(f, Differences(rtol=0.1)))(1.0), np.cos(1), rtol=0.1)


def test_only_what_is_differentiated_moves():
    data = np.random.default_rng(0).normal(size=500)

    def loglike(theta, data, np_=np):
        return -np_.sum((data - theta[0]) ** 2) / (2 * theta[1] ** 2) - 500 * np_.log(theta[1])

    for dtype in ("f8", "f4"):
        f, args = recording(loglike), (np.array([0.3, 1.5], dtype), data.astype(dtype))
        found = run(jax.grad(box(f, out=scalar)), *args)
        np.testing.assert_allclose(found, jax.grad(loglike)(*args, jnp), rtol=1e-5)
        assert len(f.seen) <= 14  # the value, 4 for each of two elements, the long probe, a double


def test_jacrev_costs_what_jacfwd_does():
    t, x, counts = np.linspace(0, 1, 100), np.array([1.0, 2, 3, 4]), []

    def model(p, np_=np):
        return p[0] * np_.sin(p[1] * t + p[2]) + p[3]

    for mode in (jax.jacrev, jax.jacfwd):
        f = recording(model)
        found = run(jax.jit(mode(box(f, out=jax.ShapeDtypeStruct((100,), float)))), x)
        np.testing.assert_allclose(found, mode(model)(x, jnp), atol=1e-9)
        counts.append(len(f.seen))
    assert counts == [21, 21]


def test_probes_go_out_as_a_batch():
    f = recording(lambda x: np.sum(np.sin(x), axis=-1))
    op, x = box(f, out=scalar, batching="expand_dims"), np.linspace(0.5, 1.5, 60).reshape(3, 20)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(op)))(x), np.cos(x), rtol=1e-8)
    assert [args[0].shape for args in f.seen] == [(3, 20), (240, 20), (6, 20)]


def test_memory_stays_bounded():
    op = box(lambda x: np.einsum("...i,...i", x, x), out=scalar, batching="expand_dims")
    x = np.linspace(1, 2, 2000)  # all probes at once would take 128 MB
    gradient = jax.jit(jax.grad(op)).lower(x).compile()
    tracemalloc.start()
    try:
        np.testing.assert_allclose(gradient(x), 2 * x, rtol=1e-6)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_the_result_depends_on_the_arguments_alone():
    gradient, x = jax.grad(box(lambda x: np.sin(1 / x))), np.array([1.0, 1e-4, 30.0, 1.0])
    alone = [float(gradient(each)) for each in x]
    assert alone[0] == alone[3]
    assert alone == jax.vmap(gradient)(x).tolist()


def test_a_tangent_of_mixed_scale():
    op = box(lambda x: x[0] + (x[1] - 1) + 1e15 * x[2], out=scalar)
    _, tangent = jax.jvp(op, (np.array([1e-20, 1, 0]),), (np.array([1, 1, 1e-15]),))
    np.testing.assert_allclose(tangent, 3, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_hessian_for_a_laplace_approximation(dtype):
    t = np.linspace(0, 5, 200)
    data = 3e4 * np.exp(-0.7 * t) + 100 * np.random.default_rng(0).normal(size=200)

    def loss(p, np_=np):
        misfit = (data - p[0] * np_.exp(-p[1] * t) - p[2]) / np_.exp(p[3])
        return np_.sum(misfit**2) / 2 + 200 * p[3]

    p = np.array([3e4, 0.7, 0, 4.6], dtype)
    found = jax.jit(jax.hessian(box(loss, out=scalar)))(p)
    expected = jax.jit(jax.hessian(lambda p: loss(p, jnp)))(p.astype(float))
    scales = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(found / scales, expected / scales, atol=1e-5)


def lotka_volterra(rtol):
    integrate = pytest.importorskip("scipy.integrate")

    def loss(p):
        def rates(t, y):
            return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]

        options = dict(method="LSODA", t_eval=np.linspace(0, 10, 20), rtol=rtol, atol=rtol / 1e3)
        return np.sum((integrate.solve_ivp(rates, (0, 10), [1, 1], **options).y - 2) ** 2)

    return loss


def test_an_adaptive_solver():
    p = np.array([1.5, 1.0, 3.0, 1.0])
    exact = jax.grad(box(lotka_volterra(1e-11), 1e-4, out=scalar))(p)
    with warnings.catch_warnings(action="ignore", category=InexactDerivativeWarning):
        found = run(jax.grad(box(lotka_volterra(1e-6), Differences(noise=1e-6), out=scalar)), p)
    assert np.linalg.norm(found - exact) < 2e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("seed", range(3))
def test_an_adaptive_solver_whose_noise_is_not_declared(seed):
    p = np.array([1.5, 1.0, 3.0, 1.0]) * np.random.default_rng(seed).uniform(0.8, 1.2, 4)
    with pytest.warns(InexactDerivativeWarning, match="noise="):
        run(jax.grad(box(lotka_volterra(1e-3), out=scalar)), p)


def test_the_options_pickle():
    op = pickle.loads(pickle.dumps(box(np.sqrt, Differences(noise=1e-12, bounds=(0, None)))))
    np.testing.assert_allclose(jax.grad(op)(4.0), 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(noise=0), "noise must lie between 0 and 1"),
        (dict(rtol=np.nan), "rtol must lie between 0 and 1"),
        (dict(step=True), "step must lie between 0 and 1"),
        (dict(step=1e-3, noise=1e-6), "a fixed step has no search"),
        (dict(bounds=0), r"must be a pair \(lower, upper\)"),
        (dict(bounds=((0, 0, 0), 9)), "a tuple of 2"),
        (dict(bounds=(np.nan, 9)), "a bound is NaN"),
        (dict(bounds=((np.zeros(5), 0), 9)), r"shape \(5,\).*shape \(2,\)"),
        (dict(bounds=(0, 0.5)), r"is 1, outside its bounds \[0, 0.5\]"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        run(jax.jacrev(box(np.add, Differences(**options))), np.ones(2), np.ones(2))


@pytest.mark.parametrize("batching", ["sequential", "expand_dims"])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_that_are_zero_give_no_warning(outer, inner, batching):
    def f(x, w, np=np):
        return np.sin(x * w) + x.sum(-1, keepdims=True) * w

    def second(f):
        x, w = np.array([0.06, 1e-3, 0.32]), np.array([-0.58, -0.055, -0.31])
        return outer(inner(f, (0, 1)), (0, 1))(x, w)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = second(jaxbind.bind(f, finite_differences=True, batching=batching))
        jax.block_until_ready(found)
    expected = second(lambda x, w: f(x, w, jnp))
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), atol=1e-6)


def test_a_second_derivative_that_is_lost_in_rounding_warns():
    op = jaxbind.bind(lambda x: 1e9 + np.sin(x), finite_differences=True)
    with pytest.warns(jaxbind.InexactDerivativeWarning, match="second derivative"):
        jax.hessian(op)(1e-4).block_until_ready()
