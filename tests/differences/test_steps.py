"""`finite_differences=True` shortens its step where a function bends, and only there."""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import like_first, run

import jaxbind

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # steps out of the domain

FAST = {
    "a step that reaches half way to a pole": (lambda np_, x: 1 / x, 1e-5),
    "a step across a pole": (lambda np_, x: 1 / x, 1e-9),
    "a step out of the domain": (lambda np_, x: np_.log(x), 1e-20),
    "a step that overflows": (lambda np_, x: np_.exp(-1e9 * x), 1e-9),
    "a peak narrower than the step": (lambda np_, x: np_.exp(-((1e8 * x) ** 2)), 1e-8),
    "a curve that looks like a kink": (lambda np_, x: np_.hypot(x, 1e-9), 1e-9),
    "an odd function of a tiny argument": (lambda np_, x: x**3, 1e-9),
    "a front at zero": (lambda np_, x: np_.tanh(1e9 * x + 0.3), 0.0),
    "a large offset": (lambda np_, x: np_.sin(x), 1e3),
}


def through_bind(f):
    return jaxbind.bind(f, finite_differences=True)


def through_buffers(f):
    def host(out, args, _):
        out[0][...] = f(args[0])

    op = jaxbind.get_nonlinear_call(host, None, like_first, None, finite_differences=True)
    return lambda x: op(x)[0]


@pytest.mark.parametrize("make", [through_bind, through_buffers])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 6e-6), ("f4", 5e-3)])
@pytest.mark.parametrize(("f", "x"), FAST.values(), ids=FAST)
def test_a_function_that_varies_faster_than_its_argument_shows(f, x, dtype, tolerance, make):
    op, x = make(functools.partial(f, np)), np.asarray(x, dtype)
    both_modes = jax.jit(lambda x: (jax.grad(op)(x), jax.jacfwd(op)(x)))(x)
    expected = jax.grad(functools.partial(f, jnp))(x.astype(float))
    np.testing.assert_allclose(both_modes, expected, rtol=tolerance)


def test_each_argument_and_each_result_gets_its_own_step():
    def flow(np_, p):
        return {"reynolds": p["speed"] / p["viscosity"], "phase": np_.sin(p["date"]) * p["speed"]}

    op = jaxbind.bind(functools.partial(flow, np), out="infer", finite_differences=True)
    rows = {"speed": np.array([3.0, 0.5]), "viscosity": np.array([1e-6, 1.0])}
    rows["date"] = np.array([2.4e6, 0.1])
    actual, expected = (jax.vmap(jax.jacrev(f))(rows) for f in (op, functools.partial(flow, jnp)))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=6e-6), actual, expected)


def test_the_second_order_at_a_small_scale():
    op = jaxbind.bind(np.log, vjp=lambda args, out, c: (c / args[0],), finite_differences=True)
    x = np.array([1e-7, 3.0])
    hessian = jax.jit(jax.hessian(lambda x: op(x).sum()))(x)
    np.testing.assert_allclose(hessian, np.diag(-1 / x**2), rtol=6e-6)


@pytest.mark.parametrize(
    ("f", "x", "slope", "calls"),
    [
        (np.sin, 1.0, np.cos(1), 6),  # two of them are the long probe
        (np.exp, 1e-17, 1, 12),
        (np.ones_like, 1.0, 0, 7),
        (np.sin, 0.0, 1, 6),
        (np.sin, 1e-17, 1, 6),
        (np.cos, 0.0, 0, 6),
        (lambda x: x**2 + x**3, 0.0, 0, 10),
    ],
)
def test_the_search_ends_early_where_the_first_step_is_good(f, x, slope, calls):
    seen = []
    op = through_bind(lambda x: (seen.append(1), f(x))[1])
    np.testing.assert_allclose(run(jax.grad(op), x), slope, atol=1e-10)
    assert len(seen) == 1 + calls


@pytest.mark.parametrize("x", [0.0, 1e-307, 5e-324, 1.0])
def test_the_search_ends_where_no_step_is_good(x):
    op = through_bind(lambda y: np.where(y == x, 0, np.nan))
    assert np.isnan(run(jax.grad(op), x))


@pytest.mark.parametrize(("dtype", "noise"), [("f8", 1e-9), ("f8", 1e-6), ("f4", 1e-3)])
def test_noise_is_not_taken_for_a_small_scale(dtype, noise):
    def noisy(x):
        return np.sin(x) + noise * np.random.default_rng(zlib.crc32(x.tobytes())).normal()

    x, step = np.linspace(0, 6, 300, dtype=dtype), float(np.finfo(dtype).eps) ** (1 / 3)
    searched, fixed = (
        jax.vmap(jax.grad(jaxbind.bind(noisy, finite_differences=option)))(x)
        for option in (True, step)
    )
    assert np.abs(searched - np.cos(x)).mean() < np.abs(fixed - np.cos(x)).mean()


def test_a_short_step_for_one_element_does_not_spoil_the_others():
    op = through_bind(lambda x: np.array([np.log(x[0]), np.sin(x[1]), x[2] - 1]))
    for tiny in (1e-8, 1e-20):
        _, tangent = jax.jvp(op, (np.array([tiny, 1.0, 1.0]),), (np.ones(3),))
        np.testing.assert_allclose(tangent[0], 1 / tiny, rtol=6e-6)
        np.testing.assert_allclose(tangent[1:], [np.cos(1), 1], rtol=1e-9)
