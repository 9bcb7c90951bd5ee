"""A slope of zero gives no warning, though the result jitters. What only looks like one does."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import run

import jaxbind
from jaxbind import Differences, InexactDerivativeWarning

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")

TIMES = np.array([0.25, 1, 2, 4, 8])
MODES = [jax.jacfwd, jax.jacrev]


def box(f, dtype="f8", option=True):
    def checked(x):
        if x.dtype != dtype:
            raise TypeError(f"expected {dtype}")
        return f(x)

    return jaxbind.bind(checked, out="infer", finite_differences=option)


def jitter(x):
    return np.random.default_rng(zlib.crc32(x.tobytes())).uniform(-1, 1)


def decay(times):
    y, results = times.dtype.type(100), []
    for factor in np.exp(-0.3 * np.diff(times, prepend=times[:1] * 0) / 50):
        for _ in range(50):
            y *= factor
        results.append(y)
    return np.array(results)


def length_after_turns(angle):
    z = np.exp(1j * angle)
    return np.abs(np.prod(np.full(200, z)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-7), ("f4", 0.1)])
def test_a_result_does_not_depend_on_earlier_output_times(mode, dtype, tolerance):
    found = mode(box(decay, dtype))(TIMES.astype(dtype))
    np.testing.assert_allclose(found, np.diag(-30 * np.exp(-0.3 * TIMES)), atol=tolerance)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_an_invariant_has_a_slope_of_exactly_zero(mode, dtype):
    angles = np.array([0.3, 1.1, 40], dtype)
    assert jax.vmap(mode(box(length_after_turns, dtype)))(angles).tolist() == [0, 0, 0]


def test_an_invariant_at_its_bound():
    def f(x):
        assert x >= 1
        return 1 + 1e-13 * jitter(x)

    op = jaxbind.bind(f, finite_differences=Differences(bounds=(1, None)))
    assert jax.grad(op)(1.0) == 0


def test_a_field_of_invariants():
    u = np.linspace(0.5, 2, 500)
    op = box(lambda x: u * (np.sin(x * u) ** 2 + np.cos(x * u) ** 2))
    np.testing.assert_allclose(jax.vmap(jax.jacfwd(op))(np.linspace(0.3, 2, 12)), 0, atol=1e-11)


def test_a_result_that_is_itself_zero_up_to_rounding():
    op, x = box(lambda x: np.fft.irfft(np.fft.rfft(x**2, 12))), np.array([0.3, 0.02, 1.7])
    for mode in MODES:
        np.testing.assert_allclose(mode(op)(x), np.eye(12, 3) * 2 * x, atol=1e-9)
    np.testing.assert_allclose(jax.grad(lambda x: op(x)[7])(x), 0, atol=1e-9)


def test_equations_that_share_only_a_solvers_steps():
    solve_ivp = pytest.importorskip("scipy.integrate").solve_ivp

    def f(rates):
        return solve_ivp(lambda t, y: -rates * y, (0, 1), [1, 1], rtol=1e-6, atol=1e-9).y[:, -1]

    rates = np.array([0.7, 1.9])
    found = jax.jacfwd(box(f, option=Differences(noise=1e-6)))(rates)
    np.testing.assert_allclose(found, np.diag(-np.exp(-rates)), atol=1e-4)


@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("f", [lambda x, np_: np_.exp(x).sum(), lambda x, np_: (x**2).sum()])
def test_a_second_derivative_of_zero_beside_a_tiny_argument(f, inner):
    points = np.array([[tiny, 0.4, 1.3] for tiny in (0, 1e-9, 1e-7, 1e-5, 1e-3)])
    found = jax.jit(jax.vmap(jax.jacfwd(inner(box(lambda x: f(x, np))))))(points)
    np.testing.assert_allclose(found, jax.vmap(jax.hessian(lambda x: f(x, jnp)))(points), atol=1e-5)


LOOKALIKES = {
    "a slope a little above the jitter": (lambda x: 1 + 1e-13 * (jitter(x) + 30 * x), 1.0),
    "the same at a tiny argument": (lambda x: 1 + 1e-13 * (jitter(x) + 30 * x), 1e-7),
    "jitter too large for rounding": (lambda x: 1 + 1e-10 * (jitter(x) + x), 1.0),
    "a staircase of roundings": (lambda x: 1e14 + np.sin(x), 1.0),
    "a wave a few roundings high": (lambda x: 1e15 + np.sin(1000 * x), 1.0),
    "a jump": (lambda x: 1 + 1e-13 * np.sign(x - 1), 1.0),
    "a kink beside a huge result": (lambda x: np.array([1e15 * x, np.maximum(x, 1)]), 1.0),
}


@pytest.mark.parametrize(("f", "x"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_what_only_looks_like_a_zero_warns(f, x):
    with pytest.warns(InexactDerivativeWarning):
        run(jax.jacrev(box(f)), x)


@pytest.mark.parametrize("kink", [np.maximum, lambda x, at: 1 + np.abs(x - at)], ids=["max", "abs"])
@pytest.mark.parametrize(("dtype", "noise"), [("f8", None), ("f8", 1e-6), ("f4", None)])
def test_a_kink_is_not_excused_by_the_rounding_of_a_tiny_step(kink, dtype, noise):
    for at in np.array([0.7, 1, 300], dtype):
        f = box(lambda x, at=at: np.array([1e7 * x, kink(x, at)]), dtype, Differences(noise=noise))
        with pytest.warns(InexactDerivativeWarning):
            run(jax.jacfwd(f), at)


def test_a_slope_that_is_alone_and_lost_in_declared_noise_warns():
    op = box(lambda x: 1 + 1e-4 * (jitter(x) + x), option=Differences(noise=1e-4))
    with pytest.warns(InexactDerivativeWarning):
        run(jax.grad(op), 1.0)


@pytest.mark.parametrize("inner", MODES)
def test_a_second_derivative_is_not_taken_for_zero_where_the_first_is_lost(inner):
    with pytest.warns(InexactDerivativeWarning, match="second derivative"):
        run(jax.jit(jax.jacfwd(inner(box(lambda x: 1e14 + np.sin(x))))), 1.0)


def test_a_low_and_narrow_tooth_of_rounding_is_a_zero():
    assert jax.grad(box(lambda x: 1 + ((x + 1e4) - 1e4 - x)))(0.7) == 0


@pytest.mark.parametrize(("level", "big"), [(0, 1e4), (0, 1e6), (0, 1e8), (1, 1e6), (1, 1e8)])
def test_the_slope_of_a_tooth_of_rounding_is_not_given_silently(level, big):
    with pytest.warns(InexactDerivativeWarning):
        run(jax.grad(box(lambda x: level + ((x + big) - big - x))), 0.7)


def test_a_fast_wave_beside_a_huge_result_is_no_tooth():
    op = box(lambda t: np.array([1e9 * t, np.sin(t)]))
    np.testing.assert_allclose(jax.jacfwd(op)(1e9), [1e9, np.cos(1e9)], rtol=1e-3)


def test_the_pairs_of_probes_stop_once_the_jitter_is_too_large():
    seen = []
    op = jaxbind.bind(lambda x: seen.append(float(x)) or 9 + jitter(x), finite_differences=True)
    with pytest.warns(InexactDerivativeWarning):
        run(jax.grad(op), 1.0)
    far = np.sort([x for x in seen if abs(x - 1) > 1e-3])
    assert (np.diff(far) < 1e-5).sum() == 2


def test_check_passes_a_model_with_such_zeros():
    report = jaxbind.check(box(decay), TIMES)
    assert sum("mode by args[0] agrees" in each.name for each in report.passed) == 2


def test_check_neither_accuses_nor_vouches_for_an_invariant_but_sees_a_wrong_rule():
    def op(slope):
        return jaxbind.bind(length_after_turns, vjp=lambda args, out, c: (slope * c,))

    for right in (op(0), box(length_after_turns)):
        report = jaxbind.check(right, 0.3)
        assert not any("agrees with differences" in each.name for each in report.passed)
        assert any("does not change" in each.reason for each in report.skipped)
    with pytest.raises(jaxbind.CheckError, match="wrong vjp"):
        jaxbind.check(op(1e-9), 0.3)
