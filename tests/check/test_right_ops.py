"""A zoo of right ops that are hard to check. None may be accused, or pass untested."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse.linalg
import scipy.special
from support import own_batching
from support.ops import like_first, random_array

import jaxbind
from jaxbind import bind, elementwise, linear

rng = np.random.default_rng(1)
X, Y, Z = random_array(rng, (8,)), random_array(rng, (8,)), random_array(rng, (8,), complex)
X32, Z64 = X.astype(np.float32), Z.astype(np.complex64)
LARGE32 = random_array(rng, (200_000,), np.float32)
A, C = random_array(rng, (8, 8)), random_array(rng, (8, 8), complex)
SCALES = np.logspace(-100, 100, 8)

ZOO = []


def right(make):
    ZOO.append(pytest.param(make, id=make.__name__))


def diagonal(f, slope, modes=("jvp", "vjp"), **options):
    rules = {
        "jvp": lambda args, out, t: slope(args[0]) * t[0],
        "vjp": lambda args, out, c: (slope(args[0]) * c,),
    }
    return bind(f, **{mode: rules[mode] for mode in modes}, **options)


def in_each_mode(name, f, slope, x):
    for modes in (("jvp", "vjp"), ("vjp",)):
        case = pytest.param(lambda m=modes: (diagonal(f, slope, m), x), id=f"{name}-{modes[0]}")
        ZOO.append(case)


def strict_log(x):
    if (x <= 0).any():
        raise ValueError("outside the domain")
    return np.log(x)


in_each_mode("float32", np.sin, np.cos, X32)
in_each_mode("float16", np.exp, np.exp, X.astype(np.float16))
in_each_mode("complex64", np.exp, np.exp, Z64)
in_each_mode("large", np.tanh, lambda x: 1 - np.tanh(x) ** 2, 5 * LARGE32)
in_each_mode("badly scaled", np.log, np.reciprocal, SCALES)
in_each_mode("huge results", np.exp, np.exp, 600 * X)
in_each_mode("tiny arguments", np.exp, np.exp, 1e-20 * X)
in_each_mode("zeros", np.sin, np.cos, np.zeros(3))
in_each_mode("stationary", np.cos, lambda x: -np.sin(x), np.zeros(3))
in_each_mode("oscillating", np.sin, np.cos, 1e7 * X)
in_each_mode("near the edge", np.arcsin, lambda x: (1 - x * x) ** -0.5, np.array([1 - 1e-7, 0.2]))
in_each_mode("raises past the edge", strict_log, np.reciprocal, np.array([1e-9, 3.0]))
in_each_mode("near a kink", np.abs, np.sign, np.array([1e-9, -1e-5, 1.0]))
in_each_mode("near a jump", lambda x: x % 1, np.ones_like, np.array([1 + 1e-6, 0.5]))
in_each_mode("cancelling", lambda x: 1 - np.cos(x), np.sin, 1e-3 * X)
in_each_mode("staircase", lambda x: np.exp(x) - 1 - x, np.expm1, np.append(1e-6 * X, 0))
in_each_mode(
    "a tail that rounds as 1 does",
    lambda x: 1 - scipy.special.erf(x),
    lambda x: -2 / np.pi**0.5 * np.exp(-x * x),
    np.linspace(0.5, 4.5, 20, dtype="f"),
)
in_each_mode("large offset", lambda x: 1e8 + np.sin(x), np.cos, X)
in_each_mode("float32 inside", lambda x: x + np.sin(x.astype("f")), lambda x: 1 + np.cos(x), X)
in_each_mode("printed to 6 digits", lambda x: np.round(np.sin(x), 6), np.cos, X)


@right
def fft():
    return linear(scipy.fft.fft, transpose=scipy.fft.fft, batching="expand_dims"), Z64


@right
def large_fft():
    return linear(scipy.fft.fft, transpose=scipy.fft.fft, out="infer"), LARGE32


@right
def rfft_of_odd_length():
    def transpose(c, like):
        return scipy.fft.fft(c, like.shape[-1])

    return linear(scipy.fft.rfft, transpose=transpose, out="infer"), X[:7]


@right
def adjoint_of_complex_to_real():
    return linear(lambda z: (C @ z).real, adjoint=lambda c: C.conj().T @ c, out=X), Z


@right
def conjugation_is_linear():
    return linear(np.conj, transpose=np.conj), Z


@right
def badly_scaled_matrix():
    matrix = SCALES[:, None] * A * SCALES[::-1] ** 0.3
    return linear(lambda x: matrix @ x, transpose=lambda c: matrix.T @ c), X


@right
def ill_conditioned_solve_in_float32():
    matrix = (np.triu(scipy.linalg.hilbert(8), -1) + scipy.linalg.hilbert(8) * 1e3).astype("f")
    solve = functools.partial(scipy.linalg.lu_solve, scipy.linalg.lu_factor(matrix))
    return linear(solve, transpose=functools.partial(solve, trans=1)), X32


@right
def iterative_solve():
    matrix = np.diag(np.linspace(1, 5, 100))

    def solve(b):
        return scipy.sparse.linalg.cg(matrix, b, rtol=1e-9)[0]

    return linear(solve, transpose=solve), LARGE32[:100].astype(float)


@right
def projection_with_a_result_of_pure_rounding():
    def f(x):
        return x - x.mean(), (x - x.mean()).sum()

    return linear(f, transpose=lambda c: c[0] - c[0].mean(), out="infer"), X32


@right
def sum_in_an_order_that_changes():
    op = linear(
        lambda x: rng.permutation(x).sum(), transpose=lambda c: np.full(999, c), out="infer"
    )
    return op, LARGE32[:999]


@right
def zero_map():
    return linear(np.zeros_like, transpose=np.zeros_like), X


@right
def gather_with_integer_leaves():
    def transpose(c, like):
        return {"x": np.bincount(INDICES, c, like["x"].size), "count": None}

    INDICES = np.array([1, 4, 4])
    op = linear(lambda p: p["x"][INDICES[: p["count"]]], transpose=transpose, out=X[:3])
    return op, {"x": X, "count": np.array(3)}


@right
def in_place_with_a_fixed_matrix():
    def transpose(matrix, c, out):
        np.matmul(c, matrix, out=out)

    return linear(np.matmul, transpose=transpose, fixed=0, inplace=True), A, X


@right
def multilinear_with_own_batching():
    host = own_batching.host_function(lambda x, y: [x * y])
    abstract = own_batching.abstract_function(lambda x, y: [x * y])
    op = jaxbind.get_linear_call(host, (host, host), abstract, (abstract,) * 2, func_can_batch=True)
    return op, Z, Z[::-1]


@right
def transpose_that_sums_over_the_batch():
    def f(out, args, _):
        out[0][...] = args[0] * args[1]

    def transpose(out, args, _):
        product = args[0] * args[1]
        out[0][...] = product.sum(tuple(range(product.ndim - out[0].ndim)))

    def abstract(a, b, batch_axes=None):
        if batch_axes and (batch_axes[1] or batch_axes[0] != (0,)):
            raise NotImplementedError("only the weights may have a batch axis, in front")
        return ((a.shape, a.dtype, batch_axes and 0),)

    def summed(a, c, batch_axes=None):
        return (((8,), c.dtype, None),)

    options = dict(first_n_args_fixed=1, func_can_batch=True)
    return jaxbind.get_linear_call(f, transpose, abstract, summed, **options), X, Y


@right
def nonlinear_in_the_buffer_api():
    def f(out, args, _):
        out[0][...] = np.sin(args[0])

    def rule(out, args, _):
        out[0][...] = np.cos(args[0]) * args[1]

    return jaxbind.get_nonlinear_call(f, (rule, rule), like_first, like_first), X32


@right
def batched_rules():
    return diagonal(np.sin, np.cos, batching="expand_dims"), X


@right
def modulus_of_complex():
    return bind(np.abs, vjp=lambda args, out, c: (c * args[0].conj() / out,), out=X), Z


@right
def residuals_and_integer_results():
    def f(x):
        return (np.sort(x), np.argmax(x)), np.argsort(np.argsort(x))

    return bind(f, out="infer", residuals="infer", vjp=lambda _, out, c: (c[0][out[1]],)), X


@right
def many_leaves():
    def vjp(args, out, c):
        return ([2 * c * x for x in args[0]],)

    return bind(lambda xs: sum(x * x for x in xs), vjp=vjp, out=X), list(A) + list(A.T)


@right
def memoised_by_value():
    cache = {}

    def slope(x):
        return cache.setdefault(x.tobytes(), np.cos(x))

    return diagonal(lambda x: (slope(x), np.sin(x))[1], slope), X


@right
def finite_differences():
    return bind(np.sin, finite_differences=True), X32


@right
def finite_differences_at_a_small_scale():
    return bind(lambda x: np.sin(1e6 * x), finite_differences=True), 1e-6 * X


@right
def traced_rule():
    def rule(args, out, tangents):
        return -out @ tangents[0] @ out

    return bind(np.linalg.inv, jax_jvp=rule), A


@right
def bessel_on_a_grid():
    def slope(v, x):
        return (jv(v - 1, x) - jv(v + 1, x)) / 2

    jv = elementwise(scipy.special.jv, derivatives=[None, slope])
    return jv, np.arange(3)[:, None], 30 * Z


@right
def airy_where_one_result_overflows():
    def slopes(x, result):
        ai, aip, bi, bip = result
        return aip, x * ai, bip, x * bi

    return elementwise(scipy.special.airy, derivatives=[slopes]), np.array([-30, 0, 5, 150.0])


@right
def square_root_on_its_edge_and_past_it():
    return elementwise(np.sqrt, derivatives=[lambda x: 0.5 / jnp.sqrt(x)]), np.array([-1, 0, 2.0])


@right
def logarithm_on_its_branch_cut():
    return elementwise(np.log, derivatives=[jnp.reciprocal]), np.array([-1 + 0j, 1j, 2])


@right
def softplus_that_rounds_to_zero():
    op = elementwise(lambda x: np.log(1 + np.exp(x)), derivatives=[jax.nn.sigmoid])
    return op, np.array([-60, 1.0])


@right
def exponential_at_the_ends_of_its_range():
    return elementwise(np.exp, derivatives=[jnp.exp]), np.float32([-90, 1, 86])


@right
def bfloat16():
    return elementwise(np.exp, derivatives=[jnp.exp]), jnp.asarray(X, jnp.bfloat16)


def compares_a_derivative(report):
    return any("agrees with" in name and "vmap" not in name for name, _, _ in report.passed)


@pytest.mark.parametrize("make", ZOO)
def test_is_not_accused(make):
    assert compares_a_derivative(jaxbind.check(*make()))


@pytest.mark.parametrize(
    "op",
    [
        diagonal(np.sin, np.cos),
        linear(scipy.fft.fft, transpose=scipy.fft.fft, out="infer"),
        elementwise(np.sin, derivatives=[jnp.cos]),
    ],
)
def test_float64_examples_with_x64_off(op, x64_off):
    assert compares_a_derivative(jaxbind.check(op, X))


@pytest.mark.parametrize("modes", [("jvp",), ("vjp",)])
@pytest.mark.parametrize(("f", "slope"), [(np.abs, np.ones_like), (np.sqrt, lambda x: 0.5 / x)])
def test_a_point_without_a_derivative_is_skipped(f, slope, modes):
    with np.errstate(all="ignore"):
        report = jaxbind.check(diagonal(f, slope, modes), np.zeros(2))
    assert not compares_a_derivative(report)
    assert any("differences do not settle" in reason for _, _, reason in report.skipped)


@pytest.mark.filterwarnings("ignore:overflow|invalid value")
@pytest.mark.parametrize("modes", [("jvp", "vjp"), ("vjp",)])
def test_an_overflowing_result_is_skipped(modes):
    report = jaxbind.check(diagonal(np.exp, np.exp, modes), np.array([800.0, 1]))
    assert "skipped  reverse mode by args[0]" in str(report)


def test_debug_nans_does_not_stop_at_steps_outside_the_domain():
    with jax.debug_nans(True):
        report = jaxbind.check(diagonal(np.log, np.reciprocal), np.array([1e-9, 1.0]))
    assert compares_a_derivative(report)
