"""`check` says how sharp each pass was, and lists what it could not test."""

import pickle

import jax
import numpy as np
import pytest

import jaxbind
from jaxbind import Differences, bind, check

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")


def with_gradient(f, gradient):
    return bind(f, vjp=lambda args, out, c: (c * gradient(args[0]).astype(c.dtype),), out="infer")


def entries(outcomes, text):
    return [each for each in outcomes if text in each.name]


@pytest.mark.parametrize(
    ("level", "dtype", "sharpest", "bluntest"),
    [(0, "f8", 1e-6, 1e-5), (0, "f4", 1e-3, 1e-2), (1e3, "f4", 1e-2, 0.2)],
)
def test_a_mistake_of_the_stated_size_is_seen(level, dtype, sharpest, bluntest):
    def op(factor):
        return with_gradient(lambda p: level + np.sin(p).sum(), lambda p: np.cos(p) * [1, factor])

    x = np.array([0.4, 0.9], dtype)
    (passed,) = entries(pickle.loads(pickle.dumps(check(op(1), x))).passed, "reverse mode")
    assert sharpest <= passed.sensitivity <= bluntest
    assert f"would see {passed.sensitivity:.0e}" in str(passed)
    with pytest.raises(jaxbind.CheckError, match=r"with respect to args\[0\]\[1\]"):
        check(op(1 + passed.sensitivity), x)


@pytest.mark.parametrize(
    ("large", "slope", "reason"),
    [(1e6, -1, "do not settle"), (1e9, -1, "does not change")],
)
def test_an_element_that_is_lost_in_rounding_is_named(large, slope, reason):
    op = with_gradient(lambda p: large * p[0] + p[1], lambda p: np.array([large, slope]))
    (skipped,) = entries(check(op, np.float32([1, 0.5])).skipped, "reverse mode")
    assert skipped.name.endswith("for args[0][1]")
    assert reason in skipped.reason


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elements_that_the_function_ignores_pass(dtype):
    fft = jaxbind.linear(np.fft.fft, transpose=np.fft.fft)

    def spectrum(x, n, *, power):
        return abs(fft(x[:n])) ** power

    x = np.linspace(0.3, 2, 8).astype(dtype) ** 2 * (1 + 0.5j)
    assert not check(spectrum, x, 6, kwargs={"power": 2}).skipped


def test_an_ignored_argument_passes_only_if_a_long_step_changes_nothing():
    def report(f):
        return check(bind(f, vjp=lambda args, out, c: (0 * c,)), 2.2)

    assert entries(report(lambda x: np.minimum(x, 1)).passed, "is zero, and f does not change")
    assert not entries(report(np.floor).passed, "f does not change")


@pytest.mark.parametrize("options", [{}, {"scale": 1e-3}])
def test_a_right_rule_at_zero_beside_declared_noise(options):
    seen = []
    op = bind(
        lambda x: seen.append(abs(float(x))) or 1e5 + np.tanh(x) - 0.1 * x,
        vjp=lambda args, out, c: (c * (np.cosh(args[0]) ** -2 - 0.1),),
        finite_differences=Differences(noise=1e-6, **options),
    )
    with pytest.raises(jaxbind.CheckError) as caught:
        check(op, 0.0)
    assert [each.name for each in caught.value.findings] == ["inexact finite differences"]
    assert max(seen) <= options.get("scale", 1) / 2


@pytest.mark.parametrize("rules", [{}, {"jvp": lambda args, out, t: np.cos(args[0]) * t[0]}])
def test_reverse_mode_by_differences_is_run_or_listed(rules):
    op = bind(np.sin, finite_differences=True, **rules)
    assert entries(check(op, np.array([0.4, 0.9])).passed, "reverse mode")
    (skipped,) = entries(check(op, np.linspace(1, 2, 101)).skipped, "reverse mode")
    assert "101 elements" in skipped.reason


def test_a_vjp_beside_differences_is_held_to_its_own_tolerance():
    op = bind(np.exp, vjp=lambda args, out, c: (1.00002 * out * c,), finite_differences=True)
    with pytest.raises(jaxbind.CheckError, match="wrong vjp"):
        check(op, 1.0)


def test_the_op_keeps_its_one_warning():
    op = bind(np.abs, finite_differences=True)
    with pytest.raises(jaxbind.CheckError, match="noise="):
        check(op, 0.0)
    with pytest.warns(jaxbind.InexactDerivativeWarning):
        jax.block_until_ready(jax.grad(op)(0.0))


def test_declared_noise_and_bounds_hold():
    seen = []

    def f(x):
        seen.append(float(x))
        return np.round(np.exp(x), 4)

    op = bind(f, finite_differences=Differences(noise=1e-4, bounds=(1, 2)))
    assert len(entries(check(op, 1.1).passed, "agrees with differences")) == 2
    assert 1 <= min(seen) < max(seen) <= 2
