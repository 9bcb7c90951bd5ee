"""The check in every reverse-mode call sees small errors, and raises no alarm on right code."""

import ctypes
import functools

import jax
import numpy as np
import pytest
from support.enzyme import X, in_c, no_fallback, spoil, unchecked, unverified

import jaxbind

# Code that is hard on the check. `kind` chooses the case, so that all share one build.
HARD = """#include <tgmath.h>
#define EACH for (int i = 0; i < n; ++i)
void f(int n, int kind, int steps, const T x[n], T y[n]) {
  T a = x[0], b = x[1], c = x[2], s = 0, q = 0, change[n];
  EACH y[i] = x[i];
  for (int k = 0; k < steps; ++k) {
    if (kind == 0) {
      EACH change[i] = (y[(i + 1) % n] - 2 * y[i] + y[(i + n - 1) % n]) * x[i] / 1000;
      EACH y[i] += change[i];
    } else if (kind == 1) {
      const T da = 10 * (b - a), db = a * (28 - c) - b, dc = a * b - 8 * c / 3;
      y[0] = a += da / 200, y[1] = b += db / 200, y[2] = c += dc / 200;
    } else if (kind == 2) EACH y[i] = (T)3.9 * y[i] * (1 - y[i]);
    else if (kind == 3) EACH y[i] = sin(y[i]) / 8;
  }
  EACH s += x[i], q += x[i] * x[i];
  if (kind == 4) EACH y[i] = q / n - s / n * (s / n);
  if (kind == 5) EACH y[i] = fabs(x[i]) + fmax(x[i], a) * fmin(x[i], b) + sqrt(x[i] * x[i] + a * a);
  if (kind == 6) EACH y[i] = 100 * (x[i] - a * a) * (x[i] - a * a) + (1 - a) * (1 - a);
  if (kind == 7) EACH y[i] = sin(x[i]) * sin(x[i]) + cos(x[i]) * cos(x[i]) + x[i] / s * (s / x[i]);
  if (kind == 8) EACH y[i] = a * pow(x[i], (T)0.6) + log(x[i] + b);
  if (kind == 9) EACH y[i] = sin(x[i] * x[(i + 1) % n]) + x[i] / (x[i] + x[(i + 3) % n]);
  if (kind == 10) EACH y[i] = sin(x[i] * x[(i + 1) % n]) + x[i] / (x[i] + a);
}"""


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def among(*values):
    return lambda rng, shape: rng.choice(values, shape)


# For each: its kind, its steps, the points, and how many of them.
CASES = {
    "a long run": (0, 10_000, uniform(0.2, 1.2), 6),
    "Lorenz's chaos": (1, 4000, uniform(1, 10), 40),
    "the logistic map's chaos": (2, 60, uniform(0.1, 0.9), 500),
    "a gradient that underflows in single precision": (3, 46, uniform(-1, 1), 500),
    "a gradient that underflows in double precision": (3, 350, uniform(-1, 1), 100),
    "cancellation": (4, 0, uniform(1000, 1001), 5000),
    "kinks": (5, 0, among(-1.0, 0, 1), 500),
    "a minimum": (6, 0, among(1.0), 10),
    "near a minimum": (6, 0, lambda rng, shape: 1 + 1e-7 * rng.normal(size=shape), 500),
    "a gradient of zero": (7, 0, uniform(0.2, 5), 500),
    "infinite slopes and NaN": (8, 0, among(0.0, 1, 2, -1, 3, 4, np.nan), 500),
    "sizes far apart": (9, 0, lambda rng, shape: 10 ** rng.uniform(-12, 3, shape), 500),
    "huge slopes that cancel": (10, 0, lambda rng, shape: 10 ** rng.uniform(-12, 3, shape), 500),
}
# At second order huge slopes do spoil reverse mode, so there the alarm is right. See the next test.
RUNS = [(case, dtype, 1) for dtype in ("float64", "float32") for case in CASES]
RUNS += [(case, "float64", 2) for case in CASES if case != "huge slopes that cancel"]


@functools.cache
def hard(dtype):
    flags = [f"-DT={'float' if dtype == 'float32' else 'double'}"]
    return jaxbind.bind(jaxbind.native.routine(HARD, "f", flags=flags), autodiff="enzyme")


@pytest.mark.parametrize(("case", "dtype", "order"), RUNS)
def test_no_false_alarm(case, dtype, order):
    kind, steps, points, count = CASES[case]
    rng = np.random.default_rng(0)
    x, w, u = (np.asarray(f(rng, (count, 8)), dtype) for f in (points, *[uniform(-1, 1)] * 2))
    w[::2] = np.eye(8)[rng.integers(8, size=len(w[::2]))]  # as in a Jacobian

    def derivative(x, w, u):
        gradient = jax.grad(lambda x: w @ hard(dtype)(x, kind=kind, steps=steps))
        return gradient(x) if order == 1 else jax.jvp(gradient, (x,), (u,))[1]

    compiled = jax.jit(jax.vmap(derivative))
    with unverified():
        with no_fallback():
            checked = np.asarray(compiled(x, w, u))
        with unchecked():
            np.testing.assert_array_equal(checked, compiled(x, w, u))
    assert np.isfinite(checked).any()


def test_forward_mode_takes_over_where_cancellation_spoils_reverse_mode():
    # The first result is sin(a * b) + a / (a + a). The quotient is constant, but at a = 1e-10 its
    # second derivative has terms of 1e20, and reverse mode adds the sine's term to one of those.
    a, b, u = 1e-10, 2.0, np.array([0.4, -0.7, 0, 0, 0, 0, 0, 0])
    x = np.array([a, b, 1, 1, 1, 1, 1, 1])
    gradient = jax.grad(lambda x: hard("float64")(x, kind=10, steps=0)[0])
    second = jax.jit(lambda x: jax.jvp(gradient, (x,), (u,))[1][:2])
    expected = u[1::-1] * np.cos(a * b) - x[1::-1] * np.sin(a * b) * (b * u[0] + a * u[1])
    with unverified():
        np.testing.assert_allclose(second(x), expected, rtol=1e-12)
        with unchecked():
            assert abs(second(x)[0] - expected[0]) > 0.1


@pytest.fixture
def spoilt(monkeypatch):
    """Makes ops whose reverse mode has an error, of a size and at a place that the test sets."""

    def make(kind, **options):
        # The pointers are x, y, and then their shadows.
        error = f"(({kind}*)p[LAST - 1])[(int)E[1]] *= 1 + E[0];"
        value = f"(({kind}*)p[1])[0] += E[2];"
        settings = (ctypes.c_double * 3)()
        monkeypatch.setenv("SPOILT_AT", str(ctypes.addressof(settings)))
        spoil(monkeypatch, f'const double* E = (void*)atol(getenv("SPOILT_AT")); {error} {value}')
        source = f"""void f(int n, const {kind} x[n], {kind} y[n]) {{
          for (int i = 0; i < n; ++i) y[i] = x[i] * x[i] * x[i] + x[i]; }}"""
        op = jaxbind.bind(jaxbind.native.routine(source, "f"), autodiff="enzyme", **options)
        return jax.grad(lambda x: op(x).sum()), settings

    with unverified():  # the rehearsal's process lacks the settings
        yield make


def test_a_later_call_falls_back_to_forward_mode(spoilt):
    gradient, error = spoilt("double")
    first, second = jax.jit(gradient), jax.jit(lambda x: jax.jvp(gradient, (x,), (X + 1,))[1])
    first(X).block_until_ready(), second(X).block_until_ready()
    error[:2] = 1e-9, 2
    for x in (X, X * [1, 1, 0, 1], X * [1, 1, 1e-30, 1], 1e-30 * X):
        np.testing.assert_allclose(first(x), 3 * x * x + 1, rtol=1e-14)
    np.testing.assert_allclose(second(X), 6 * X * (X + 1), rtol=1e-14)
    error[0] = np.nan
    np.testing.assert_allclose(first(X), 3 * X * X + 1, rtol=1e-14)
    with unchecked():
        assert np.isnan(first(X)[2])


def test_beyond_64_inputs_it_is_a_failure_of_the_row(spoilt):
    gradient, error = spoilt("double", on_error="nan")
    error[0] = 1e-6
    np.testing.assert_allclose(gradient(np.ones(64)), 4, rtol=1e-14)
    with pytest.warns(
        jaxbind.FailedCallWarning, match=r"(?s)disagrees.*jacfwd.*finite_differences"
    ):
        assert np.isnan(gradient(np.ones(65))).all()


def test_an_error_that_changes_from_run_to_run_is_not_taken_for_noise(monkeypatch):
    spoil(monkeypatch, "static int runs; ((double*)p[2])[0] += 1e-3 / (1 + runs++ % 97 * 0.1);")
    op = in_c("for (int i = 0; i < n; i++) y[i] = x[i] * x[i];")
    with unverified():
        for _ in range(5):
            np.testing.assert_allclose(jax.grad(lambda x: op(x).sum())(X), 2 * X, rtol=1e-14)


def test_the_values_are_compared_too(spoilt):
    gradient, error = spoilt("double")
    error[2] = 1e-3
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagrees"):
        jax.jit(gradient)(np.ones(65)).block_until_ready()


# docs/enzyme.md has this table: the relative error in one element of the gradient that is seen.
@pytest.mark.parametrize(
    ("kind", "n", "size"),
    [
        *[("double", 100, 1e-11), ("double", 10_000, 1e-10), ("double", 1_000_000, 1e-9)],
        *[("float", 100, 1e-3), ("float", 10_000, 1e-2), ("float", 1_000_000, 1e-1)],
    ],
)
def test_what_the_check_sees(spoilt, kind, n, size):
    gradient, error = spoilt(kind)
    gradient = jax.jit(gradient)
    x = np.random.default_rng(0).uniform(0.5, 1.5, n).astype("f" if kind == "float" else "d")
    gradient(x).block_until_ready()
    for error[1] in range(0, n, n // (10 if n < 1e6 else 2)):
        error[0] = size
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="disagrees"):
            gradient(x).block_until_ready()


def test_a_tape_that_does_not_fit_is_an_error():
    op = in_c(
        "double s = x[0]; for (long k = 0; k < (long)x[1]; ++k) s = s * sin(s) + x[0]; y[0] = s;"
    )
    gradient = jax.jit(jax.grad(lambda x: op(x)[0]))
    with unverified():
        right = gradient(np.array([0.3, 10]))
        with open("/proc/meminfo") as lines:
            sizes = {line.split()[0]: 1024 * int(line.split()[1]) for line in lines}
        # Linux would grant the first of these, and end the process once it was used.
        for size in (sizes["MemTotal:"] + sizes["SwapTotal:"] - 2**20, 1e17):
            with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"jax\.checkpoint"):
                gradient(np.array([0.3, size // 8])).block_until_ready()
        np.testing.assert_array_equal(gradient(np.array([0.3, 10])), right)
