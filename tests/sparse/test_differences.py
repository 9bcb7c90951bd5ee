"""`Differences(sparsity=)`."""

import functools
import math
import pickle
import re
import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from support import stencils
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, like_first, run

import jaxbind

pytestmark = pytest.mark.filterwarnings("error::jaxbind.InexactDerivativeWarning")

N = 40
U, K = np.random.default_rng(0).normal(size=(2, N))
twin = functools.partial(stencils.residual, xp=jnp)


def band(n, *offsets):
    return scipy.sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n))


def sparse_op(f, pattern, options=(), **more):
    differences = jaxbind.Differences(sparsity=pattern, **dict(options))
    return jaxbind.bind(f, finite_differences=differences, **more)


def gradient(f, positions=0):
    return jax.jit(jax.grad(lambda *args: jnp.sum(jnp.sin(f(*args))), positions))


def neighbours(x, xp=np):
    return xp.exp(x) * xp.append(x[1:], xp.ones_like(x[:1]))


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev, gradient])
def test_every_mode_takes_a_few_calls(mode):
    f = stencils.Counted(stencils.residual)
    op, rows = sparse_op(f, stencils.pattern(N)), (np.stack([U + np.sign(U), K + np.sign(K)]), K)
    found, expected = (jax.jit(jax.vmap(mode(g, (0, 1)), (0, None)))(*rows) for g in (op, twin))
    assert_trees_close(found, expected, 1e-7)
    assert f.calls <= 2 * 34


@pytest.mark.parametrize(
    "x",
    [
        np.random.default_rng(0).normal(size=9000),
        np.zeros(9000),
        np.sin(np.linspace(0, np.pi, 9000)),
    ],
    ids=["normal", "zero", "rounding at the end"],
)
def test_calls_and_memory_do_not_grow_with_the_square(x):
    f = stencils.Counted(lambda u: stencils.residual(u, 2))
    compiled = gradient(sparse_op(f, band(x.size, -1, 0, 1))).lower(x).compile()
    tracemalloc.start()
    found = run(compiled, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_trees_close(found, gradient(lambda u: twin(u, 2))(x), 1e-5)
    assert f.calls <= 30 and peak < 300 * x.nbytes


def test_each_column_has_its_own_scale():
    x = np.logspace(-12, 12, N)[np.random.default_rng(0).permutation(N)]

    def f(x, xp=np):
        return xp.log(x) + xp.sqrt(xp.append(x[1:] / scales[1:], 1))

    scales = x.copy()
    found = jax.jacrev(sparse_op(f, band(N, 0, 1)))(x)
    np.testing.assert_allclose(found, jax.jit(jax.jacrev(lambda x: f(x, jnp)))(x), rtol=1e-6)


@pytest.mark.parametrize(
    "f, x, slope",
    [
        (lambda x: np.exp(x) - 1 + x, 1e-17, 2),
        (lambda x: 1 + np.exp(-(((656.7 - x) / 0.1) ** 2)), 656.5, 40 * math.exp(-4)),
        (lambda x: x + 1e-20 * np.tanh(1e20 * x), 1e-20, 1 + math.cosh(1) ** -2),
        (lambda x: 1e9 + np.sin(x), 1, math.cos(1)),
        (lambda x: np.array([math.exp(math.sqrt(a) ** 2) for a in x]), 0, 1),
        (lambda x: x + np.round(x, 6), 1e-4, 2),
        (np.floor, 0.5, 0),
    ],
    ids=["tiny", "narrow", "tiny and narrow", "offset", "edge", "printed term", "constant"],
)
def test_a_column_that_needs_the_search(f, x, slope):
    """It stands among columns that do not, and they share its calls."""
    op = sparse_op(lambda v: np.append(f(v[:1]), np.sin(v[1:])), np.eye(5, dtype=bool))
    point = np.array([x, 1, 2, 3, 4], float)
    found = jax.grad(lambda v: op(v).sum())(point)
    np.testing.assert_allclose(found, [slope, *np.cos(point[1:])], rtol=1e-3)


def test_a_faint_column_in_a_row_of_steep_ones():
    op = sparse_op(lambda x: 5e3 + x[0] + np.tanh(x[1:] / 3e7), np.ones((1, 2)), out=np.ones(1))
    np.testing.assert_allclose(jax.jacrev(op)(np.array([1.0, 0])), [[1, 1 / 3e7]], rtol=1e-3)


@pytest.mark.parametrize(
    "options, most_calls, tolerance",
    [
        ({}, 70, 1e-6),
        ({"noise": 1e-9}, 70, 1e-3),
        ({"step": 1e-5}, 16, 1e-8),
        ({"step": 1e-7, "scheme": "forward"}, 14, 1e-6),
    ],
)
def test_options_with_bounds_on_both_sides(options, most_calls, tolerance):
    seen, x = [], np.tile([0, 0.5, 1, 1, 0.3], 8)
    op = sparse_op(
        lambda x: seen.append(x) or neighbours(x), band(N, 0, 1), {"bounds": (0, 1), **options}
    )
    assert_trees_close(gradient(op)(x), gradient(lambda x: neighbours(x, jnp))(x), tolerance)
    assert (np.min(seen), np.max(seen)) == (0, 1) and len(seen) <= most_calls
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="outside its bounds"):
        run(gradient(op), x + 1)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_kink_warns_unless_its_seed_is_zero(mode):
    op, x = sparse_op(lambda x: np.maximum(x, 1), band(4, 0)), np.array([0.0, 2, 1, 3])
    assert_trees_close(jax.grad(lambda x: op(x)[1])(x), np.array([0.0, 1, 0, 0]), 1e-9)
    warning = r"of result\[2\] with respect to args\[0\]\[2\]"
    with pytest.warns(jaxbind.InexactDerivativeWarning, match=warning):
        run(mode(op), x)


def test_pytrees_with_integers_complex_numbers_and_a_dense_row_and_column():
    def f(p, count, fixed, xp=np):
        return {"count": count, "total": xp.sum(p["x"] ** 3), "y": p["a"] * p["z"] * p["x"] * fixed}

    p = {"a": 2.0, "x": U[:9], "z": K[:9] + 1j}
    out = jax.eval_shape(functools.partial(f, xp=jnp), p, 3, 0.5)
    pattern = jaxbind.sparsity(jaxbind.bind(f, out=out, fixed=2), p, 3, 0.5)
    assert pattern.shape == (11, 19)

    def modes(f):
        def real(p):
            result = f(p, 3, 0.5)
            return jnp.append((result["y"] ** 2).imag, result["total"])

        return jax.jit(lambda p: (jax.jacrev(real)(p), jax.jvp(real, [p], [p])))(p)

    expected = modes(functools.partial(f, xp=jnp))
    for rows in (pattern, pattern[1:]):  # with and without a row for the integer
        assert_trees_close(modes(sparse_op(f, rows, out=out, fixed=2)), expected, 1e-8)


def test_with_a_dense_row_a_tangent_costs_what_it_does_without_a_pattern():
    f, x = stencils.Counted(lambda x: x * x.sum()), np.linspace(1, 2, 100)
    op = sparse_op(f, np.ones((100, 100), bool))
    assert_trees_close(jax.jvp(op, [x], [x])[1], 2 * x * x.sum(), 1e-9)
    assert f.calls < 14
    assert_trees_close(jax.grad(lambda x: op(x).sum())(x), np.full(100, 300.0), 1e-9)
    assert f.calls < 440


@pytest.mark.parametrize("inner", [np.float32, np.float64])
def test_x64_off(inner, x64_off):
    op = sparse_op(lambda x: neighbours(x.astype(inner)), band(N, 0, 1))
    x = np.linspace(0.5, 2, N, dtype=np.float32)
    assert_trees_close(gradient(op)(x), gradient(lambda x: neighbours(x, jnp))(x), 2e-3)


def test_the_second_order_uses_the_pattern_too():
    f, x = stencils.Counted(neighbours), np.linspace(0.5, 1, 300)
    found, expected = (
        jax.jvp(gradient(g), [x], [x])[1]
        for g in (sparse_op(f, band(300, 0, 1)), lambda x: neighbours(x, jnp))
    )
    assert_trees_close(found, expected, 1e-4)
    assert f.calls < 300


def test_a_jvp_gives_the_exact_entries():
    def rule(args, out, tangents):
        return sum(block @ t for block, t in zip(stencils.jacobian(args), tangents))

    jvp = stencils.Counted(rule)
    op = sparse_op(stencils.residual, stencils.pattern(N), jvp=jvp)
    assert_trees_close(gradient(op, (0, 1))(U, K), gradient(twin, (0, 1))(U, K), 1e-12)
    assert jvp.calls < 12
    op = sparse_op(stencils.residual, band(N, -1, 0, 1) @ np.eye(N, 2 * N), jvp=jvp)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"depends on args\[1\]"):
        run(gradient(op, 1), U, K)


def test_products_at_a_point_share_a_jacobian_until_the_function_changes():
    factor = [2.0]
    f, x = stencils.Counted(lambda x: factor[0] * x), np.zeros(N)
    op = sparse_op(f, band(N, 0))
    _, pullback = jax.vjp(op, x)
    run(pullback, U)
    calls = f.calls
    assert_trees_close(pullback(K)[0], 2 * K, 1e-9)
    assert f.calls == calls
    factor[0] = 3.0
    assert_trees_close(jax.vjp(op, x)[1](K)[0], 3 * K, 1e-9)


def test_the_buffer_api_and_pickles():
    def f(out, args, kwargs_dump):
        out[0][...] = neighbours(args[0])

    options = pickle.loads(pickle.dumps(jaxbind.Differences(sparsity=band(N, 0, 1))))
    op = jaxbind.get_nonlinear_call(f, (None, None), like_first, None, finite_differences=options)
    expected = gradient(lambda x: neighbours(x, jnp))(U)
    assert_trees_close(gradient(lambda x: op(x)[0])(U), expected, 1e-7)


def coupled(strength, row=7, column=23):
    def f(x):
        y = 100 * np.diff(x, 2, prepend=0, append=0) + np.sin(x)
        y[row] += strength * x[column]
        return y

    return f


@pytest.mark.parametrize(
    "strength, x, options",
    [
        (1, U, {}),
        (1e-4, U, {}),
        (1, np.zeros(N), {}),
        (1, np.where(np.arange(N) == 23, 1e-20, U), {}),
        (1, np.ones(N), {"bounds": (0, 1)}),
        (1, U, {"step": 1e-6}),
        (10, U, {"noise": 1e-8}),
    ],
    ids=["plain", "faint", "at zero", "tiny column", "at a bound", "fixed step", "noise"],
)
def test_a_missing_entry_is_named(strength, x, options):
    op = sparse_op(coupled(strength), band(N, -1, 0, 1), options)
    message = re.escape("lacks the entry [7, 23]: result[7] depends on args[0][23]")
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
        run(gradient(op), x)


def test_a_missing_entry_of_a_function_that_rounds_to_single_precision():
    op = sparse_op(lambda x: coupled(1)(x).astype(np.float32), band(N, -1, 0, 1))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=re.escape("lacks the entry [7, 23]")):
        run(gradient(op), U)


@pytest.mark.parametrize("size", [1e-5, 1e-9])
def test_a_missing_entry_of_a_small_element_on_which_the_function_bends(size):
    x = np.array([1, size, 1])
    op = sparse_op(lambda v: (v / x) ** 3 + np.eye(3)[0] * (v[1] / size) ** 3, np.eye(3))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=re.escape("lacks the entry [0, 1]")):
        run(gradient(op), x)


def test_the_pattern_is_tested_in_each_call_and_a_row_may_give_nan():
    def f(x, p):
        return np.sin(x) + p["gain"] * (x[0] > 1)

    pattern, rows = scipy.sparse.eye_array(3, 4), np.array([[0.5, 1, 1], [2, 1, 1]])
    jacobian = jax.vmap(jax.jacfwd(sparse_op(f, pattern), (0, 1)), (0, None))
    run(jacobian, rows[:1], {"gain": 1.0})
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"depends on args\[1\]\['gain'\]"):
        run(jacobian, rows, {"gain": 1.0})
    op = sparse_op(f, pattern, on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="lacks the entry"):
        _, by_p = run(jax.vmap(gradient(op, (0, 1)), (0, None)), rows, {"gain": 1.0})
    np.testing.assert_array_equal(by_p["gain"], [0, np.nan])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.maximum(x, np.append(x[1:], 0)),
        lambda x: np.fft.ifft(np.fft.fft(x**2 * np.logspace(-9, 0, N))).real,
        lambda x: np.round(neighbours(x), 4),
        lambda x: neighbours(x) + 1e-8 * np.sin(1e12 * x.sum() + np.arange(N)),
    ],
    ids=["ties", "rounding from every element", "printed", "noise from every element"],
)
def test_kinks_and_noise_are_not_taken_for_missing_entries(f):
    compiled = gradient(sparse_op(f, band(N, 0, 1)))
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite([compiled(x) for x in (U, np.ones(N))]).all()


def test_bad_patterns():
    with pytest.raises(ValueError, match=r"has shape \(4, 4\).* has shape \(3, 3\)"):
        jax.eval_shape(sparse_op(np.sin, np.eye(4)), np.ones(3))
    with pytest.raises(ValueError, match="two axes"):
        jaxbind.Differences(sparsity=np.ones(3))
    op = jaxbind.elementwise(np.sin, finite_differences=jaxbind.Differences(sparsity=np.eye(3)))
    with pytest.raises(ValueError, match="Leave out Differences"):
        gradient(op)(np.ones(3))
