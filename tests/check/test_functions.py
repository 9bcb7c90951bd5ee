"""`check` on JAX functions that call bound ops, its options, and its report."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
from jax import lax
from support.ops import random_array

import jaxbind

X = random_array(np.random.default_rng(0), (6,))


def log_with_slope(slope, **options):
    return jaxbind.bind(np.log, jvp=lambda args, out, t: slope(args[0]) * t[0], **options)


# Right below 10, so only the values that reach it show the fault.
LOG = log_with_slope(lambda x: 1 / np.minimum(x, 10), name="check.log")

PLACES = {
    "plain": LOG,
    "jit": jax.jit(LOG),
    "vmap": jax.vmap(LOG),
    "checkpoint": jax.checkpoint(LOG),
    "scan": lambda x: lax.scan(lambda total, row: (total + LOG(row), None), 0.0, x)[0],
    "while": lambda x: lax.while_loop(lambda y: y[0] > 1.9, LOG, x),
    "cond": lambda x: lax.cond(x[0] > 0, LOG, lambda y: LOG(y * 1e3), x),
}


@pytest.mark.parametrize("place", PLACES)
def test_ops_are_checked_at_the_values_that_reach_them(place):
    def wrapper(x, shift):
        return PLACES[place](x + shift)

    passed = {subject for _, subject, _ in jaxbind.check(wrapper, X, 4).passed}
    assert passed == {"jaxbind op 'check.log'", "the function 'wrapper'"}
    with pytest.raises(jaxbind.CheckError, match=r"wrong jvp: jaxbind op 'check\.log'"):
        jaxbind.check(wrapper, X, 20)


def skipped(report):
    return {name: reason for name, subject, reason in report.skipped if "function" in subject}


def test_what_has_no_derivative_is_skipped():
    scale = jaxbind.linear(lambda w, x, *, n: w * x * n, fixed=0)

    def wrapper(x, weights, stopped, accuracy, n, mode, *, gain):
        if not 0 < accuracy < 1 or mode != "fast":
            raise ValueError
        return gain * scale(weights, x, n=n) + lax.stop_gradient(stopped), jnp.argmax(x)

    report = jaxbind.check(wrapper, X, X, X, 1e-3, 2, "fast", kwargs={"gain": 3})
    reasons = skipped(report)
    assert "is fixed" in reasons.pop("derivative by args[1]")
    assert "zero" in reasons.pop("derivative by args[2]")
    assert "static" in reasons.pop("derivative by args[3]")
    assert "has no transpose" in reasons.pop("reverse mode")
    assert not reasons
    assert "passed   forward mode by args[0] agrees with differences: the function" in str(report)


def test_a_result_after_stop_gradient_is_left_out():
    report = jaxbind.check(lambda x: (LOG(x), lax.stop_gradient(x**2)), X + 2)
    assert list(skipped(report)) == ["reverse mode"]


def test_custom_vjp_and_random_keys():
    @jax.custom_vjp
    def log(x):
        return LOG(x)

    log.defvjp(lambda x: (LOG(x), x), lambda x, c: (c / x,))
    report = jaxbind.check(
        lambda x, key: log(x + jax.random.uniform(key)), X + 2, jax.random.key(0)
    )
    assert list(skipped(report)) == ["forward mode"]
    assert "reverse mode by args[0] agrees with differences" in str(report)


def test_float32_inside_a_float64_function_sets_the_tolerance():
    report = jaxbind.check(lambda x: LOG(x.astype(np.float32)).astype(float), X + 2)
    assert "forward mode by args[0] agrees with differences: the function" in str(report)


def test_an_op_that_no_values_reach_is_skipped():
    report = jaxbind.check(lambda x: lax.cond(x[0] > 9, LOG, jnp.sin, x), X)
    assert ("all tests", "jaxbind op 'check.log'") in [entry[:2] for entry in report.skipped]


def test_an_op_without_derivatives_passes():
    report = jaxbind.check(jaxbind.bind(np.sin), X)
    assert [name for name, _, _ in report.skipped] == ["forward mode", "reverse mode"]


def test_empty_arrays():
    op = jaxbind.linear(np.negative, transpose=np.negative)
    assert jaxbind.check(op, np.zeros((0, 3))).passed


def finding(op, *args, **options):
    with pytest.raises(jaxbind.CheckError) as caught:
        jaxbind.check(op, *args, **options)
    (found,) = pickle.loads(pickle.dumps(caught.value)).findings
    return found


def test_the_error_is_measured_and_rtol_accepts_it():
    op = log_with_slope(lambda x: 1.001 / x)
    found = finding(op, X + 2)
    assert found.error == pytest.approx(1e-3, rel=0.01)
    assert "1.001 times" in found.remedy
    assert "rtol=1e-02" in found.remedy
    assert jaxbind.check(op, X + 2, rtol=1e-2).passed


def test_a_wrong_factor_is_given():
    op = jaxbind.linear(scipy.fft.fft, adjoint=scipy.fft.ifft)
    assert "Multiply it by 6;" in finding(op, X + 0j).remedy


def test_a_wrong_element_is_located():
    def transpose(c):
        return {"a": c * (1 + (np.arange(600).reshape(20, 30) == 67))}

    op = jaxbind.linear(lambda p: p["a"].copy(), transpose=transpose, out="infer")
    assert "args[0]['a'][2, 7]" in finding(op, {"a": np.ones((20, 30))}).detail


def test_the_seed_decides_the_probes():
    op = jaxbind.linear(np.cumsum, transpose=np.cumsum)
    assert finding(op, X, seed=1) == finding(op, X, seed=1) != finding(op, X, seed=2)


def test_step_limits_how_far_differences_go():
    def rule(args, out, tangents):
        return 2 * tangents[0]

    seen = []
    op = jaxbind.bind(lambda x: seen.append(float(x)) or x.copy(), jax_jvp=rule)
    assert finding(op, 1.0, step=1e-4).name == "wrong derivative"
    assert 1 < max(seen) <= 1 + 1e-4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jaxbind.check(X), TypeError, "takes an op, then its arguments"),
        (lambda: jaxbind.check(jnp.sin, X), TypeError, "calls no bound op"),
        (lambda: jaxbind.check(LOG, X, kwargs=3), TypeError, "kwargs must be a dict"),
        (lambda: jaxbind.check(LOG, X, rtol=-1), ValueError, "rtol must lie between 0 and 1"),
        (lambda: jaxbind.check(LOG, X, step=np.nan), ValueError, "step must lie between"),
        (lambda: jaxbind.check(LOG, "text"), TypeError, "takes arrays and numbers"),
        (lambda: jax.jit(lambda x: jaxbind.check(LOG, x))(X), TypeError, "outside jit"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_solver_under_implicit_is_asked_for_no_rules():
    cube_root = jaxbind.implicit(lambda x, a: np.cbrt(a), lambda x, a: x**3 - a)
    report = jaxbind.check(cube_root, 1.0, 2.0)
    assert "jvp" not in str(report.skipped)
    assert any("reverse mode by args[1]" in entry.name for entry in report.passed)


def test_rows_that_fail_give_way_to_one_that_does_not():
    def f(x):
        return np.float64(math.sqrt(x))

    def roots(factor):
        op = jaxbind.bind(f, vjp=lambda args, y, w: (factor * w / y,), on_error="nan")
        return lambda x: jnp.nansum(jax.vmap(op)(x))

    with pytest.raises(jaxbind.CheckError, match="wrong vjp: jaxbind op"):
        jaxbind.check(roots(1), np.array([-1.0, 2.0]))
    report = jaxbind.check(roots(0.5), np.array([-1.0, -2.0]))
    assert 'f fails here, and on_error="nan" hides it' in str(report)
