"""A zoo of broken ops. `check` must catch each, and under the right name alone."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.special
from support.ops import like_first, random_array, self_transposed
from support.requirements import require

import jaxbind
from jaxbind import bind, elementwise, linear

rng = np.random.default_rng(0)
X, Y, Z = random_array(rng, (8,)), random_array(rng, (8,)), random_array(rng, (8,), complex)
X32, LARGE32 = X.astype(np.float32), random_array(rng, (200_000,), np.float32)
A, C = random_array(rng, (8, 8)), random_array(rng, (8, 8), complex)
SCALES = np.logspace(-5, 5, 8)

ZOO = []


def broken(name):
    def add(make):
        ZOO.append(pytest.param(name, make, id=make.__name__))

    return add


def sin_jvp(args, out, tangents):
    return np.cos(args[0]) * tangents[0]


def sin_vjp(args, out, cotangent):
    return (np.cos(args[0]) * cotangent,)


def scaled_at(index, factor):
    def function(x):
        y = x.copy()
        y[index] *= factor
        return y

    return function


def like_batched(x, batch_axes=None):
    return ((x.shape, x.dtype, batch_axes and batch_axes[0][-1]),)


@broken("adjoint given as transpose")
def inverse_fft_as_transpose():
    return linear(scipy.fft.fft, transpose=lambda c: scipy.fft.ifft(c, norm="forward")), Z


@broken("adjoint given as transpose")
def adjoint_of_real_to_complex():
    return linear(lambda x: C @ x, transpose=lambda c: C.conj().T @ c, out=Z), X


@broken("adjoint given as transpose")
def adjoint_of_complex_to_real():
    return linear(lambda z: (C @ z).real, transpose=lambda c: C.conj().T @ c, out=X), Z


@broken("adjoint given as transpose")
def adjoint_in_the_buffer_api():
    def times(matrix):
        return lambda out, args, _: np.matmul(matrix, args[0], out=out[0])

    op = jaxbind.get_linear_call(times(C), times(C.conj().T), like_first, like_first)
    return op, Z.astype(np.complex64)


@broken("adjoint given as transpose")
def conjugated_vjp():
    return bind(np.exp, vjp=lambda args, out, c: (out.conj() * c,)), Z


@broken("adjoint given as transpose")
def conjugated_vjp_beside_a_jvp():
    return bind(np.sin, jvp=sin_jvp, vjp=lambda args, out, c: (np.cos(args[0]).conj() * c,)), Z


@broken("transpose given as adjoint")
def transpose_as_adjoint():
    return linear(lambda z: C @ z, adjoint=lambda c: C.T @ c), Z


@broken("wrong transpose")
def irfft_for_rfft():
    return linear(scipy.fft.rfft, transpose=scipy.fft.irfft, out="infer"), X


@broken("wrong transpose")
def dct3_for_dct2():
    return linear(scipy.fft.dct, transpose=lambda c: scipy.fft.dct(c, 3)), X32


@broken("wrong transpose")
def matrix_not_transposed():
    return linear(lambda x: A @ x, transpose=lambda c: A @ c), X


@broken("wrong transpose")
def one_of_many_float32_elements():
    return linear(np.copy, transpose=scaled_at(12345, 2)), LARGE32


@broken("wrong transpose")
def smallest_element_of_a_badly_scaled_map():
    return linear(lambda x: SCALES * x, transpose=lambda c: scaled_at(0, 2)(SCALES * c)), X


@broken("wrong transpose")
def small_leaf_beside_a_large_one():
    op = linear(lambda x, y: 1e12 * x + 1e-12 * y, transpose=lambda c: (1e12 * c, -1e-12 * c))
    return op, X, Y


@broken("wrong transpose")
def second_transpose_of_a_product():
    def product(sign):
        return lambda out, args, _: np.multiply(sign * args[0], args[1], out=out[0])

    abstracts = like_first, (like_first,) * 2
    return jaxbind.get_linear_call(product(1), (product(1), product(-1)), *abstracts), X, Y


@broken("wrong transpose")
def scatter_that_drops_repeats():
    def scatter(indices, c):
        x = np.zeros(8)
        x[indices] += c
        return x

    op = linear(lambda i, x: x[i], transpose=scatter, fixed=0, out="infer")
    return op, np.array([1, 4, 4]), X


@broken("affine")
def offset():
    return linear(lambda x: 2 * x + 1, transpose=lambda c: 2 * c), X


@broken("affine")
def small_offset_in_one_element():
    return linear(lambda x: x + 1e-9 * (np.arange(8) == 3), transpose=np.copy), X


@broken("affine")
def fixed_argument_added():
    return linear(np.add, transpose=lambda b, c: c, fixed=0), X, Y


@broken("not linear")
def absolute_value_of_positive_example():
    return linear(np.abs, transpose=np.copy), np.abs(X)


@broken("not linear")
def product_is_not_jointly_linear():
    return linear(np.multiply, transpose=lambda c: (c, c)), X, Y


@broken("not linear")
def clipping_far_from_the_example():
    return linear(lambda x: np.clip(x, -100, 100), transpose=np.copy), X


@broken("not linear")
def median_is_only_homogeneous():
    return linear(np.median, out="infer"), X32


@broken("not linear")
def logarithm():
    return linear(np.log), np.abs(X)


@broken("not linear")
def index_that_is_not_fixed():
    def take(out, args, _):
        out[0][...] = args[0][args[1]]

    return jaxbind.get_linear_call(take, None, like_first, None), X, np.arange(8)[::-1]


@broken("wrong jvp")
def jvp_with_the_wrong_sign():
    return bind(np.cos, jvp=lambda args, out, t: np.sin(args[0]) * t[0]), X32


@broken("wrong jvp")
def jvp_that_forgets_an_argument():
    return bind(np.multiply, jvp=lambda args, out, t: t[0] * args[1]), X, Y


@broken("wrong jvp")
def jvp_slightly_off():
    return bind(np.exp, jvp=lambda args, out, t: 1.0001 * out * t[0]), X


@broken("wrong jvp")
def jvp_wrong_in_one_of_many_elements():
    return bind(np.exp, jvp=lambda args, out, t: scaled_at(777, 1.1)(out * t[0])), LARGE32


@broken("wrong jvp")
def jvp_wrong_near_the_edge():
    op = bind(np.sqrt, jvp=lambda args, out, t: t[0] / (2 * np.maximum(out, 1e-4)))
    return op, np.array([1e-12, 0.5, 2.0])


@broken("wrong jvp")
def jvp_wrong_at_zeros():
    return bind(np.sin, jvp=lambda args, out, t: 2 * t[0]), np.zeros(3)


@broken("wrong jvp")
def jvp_wrong_at_tiny_values():
    return bind(np.exp, jvp=lambda args, out, t: 2 * t[0]), np.full(3, 1e-30)


@broken("wrong jvp")
def jvp_of_a_tiny_function_on_a_tiny_scale():
    op = bind(lambda x: 1e-30 * np.sin(1e20 * x), jvp=lambda args, out, t: 1e-10 * t[0])
    return op, 1e-20 * X


@broken("wrong jvp")
def jvp_that_is_nan_where_f_is_smooth():
    def jvp(args, out, t):
        with np.errstate(invalid="ignore"):
            return (np.cos(np.pi * args[0]) - out) / args[0] * t[0]

    return bind(np.sinc, jvp=jvp), np.array([0.0, 0.3])


@broken("wrong jvp")
def jvp_in_the_buffer_api():
    def f(out, args, _):
        out[0][...] = args[0] ** 3

    def jvp(out, args, _):
        out[0][...] = 2 * args[0] ** 2 * args[1]

    return jaxbind.get_nonlinear_call(f, (jvp, None), like_first, None), X


@broken("wrong vjp")
def vjp_alone():
    return bind(np.sin, vjp=lambda args, out, c: (out * c,)), X


@broken("wrong vjp")
def vjp_alone_in_float32():
    return bind(np.exp, vjp=lambda args, out, c: (1.05 * out * c,)), X32


@broken("wrong vjp")
def vjp_alone_wrong_in_one_element():
    op = bind(np.exp, vjp=lambda args, out, c: (scaled_at(5, 0)(out * c),))
    return op, LARGE32[:10_000].astype(float)


@broken("wrong vjp")
def vjp_beside_a_right_jvp():
    return bind(np.sin, jvp=sin_jvp, vjp=lambda args, out, c: (np.cos(args[0]) * c[::-1],)), X


@broken("wrong vjp")
def vjp_of_a_small_parameter():
    def vjp(args, out, c):
        return ({"u": c * np.exp(1e6 * args[0]["nu"]), "nu": np.sum(c * out)},)

    op = bind(lambda p: p["u"] * np.exp(1e6 * p["nu"]), vjp=vjp, out=X)
    return op, {"u": X, "nu": 1e-6}


@broken("wrong vjp")
def vjp_that_misreads_needed():
    def vjp(args, out, c, needed):
        return c * args[1], c * args[0] * needed[0]

    return bind(np.multiply, vjp=vjp), X, Y


@broken("wrong derivative")
def wrong_jax_jvp():
    return bind(np.tanh, jax_jvp=lambda args, out, t: (1 - out) * t[0]), X


@broken("wrong derivative")
def jax_jvp_without_the_conjugate():
    return bind(np.conj, jax_jvp=lambda args, out, t: t[0]), Z


@broken("wrong derivative")
def wrong_recurrence():
    jv = elementwise(scipy.special.jv, derivatives=[None, lambda v, x: jv(v - 1, x) - jv(v + 1, x)])
    return jv, 1.0, 1.5


@broken("wrong derivative")
def holomorphic_with_a_wrong_derivative():
    return elementwise(np.cos, derivatives=[jnp.sin]), Z


@broken("wrong derivative")
def derivative_wrong_only_in_the_tail():
    op = elementwise(np.exp, derivatives=[lambda x: jnp.exp(jnp.maximum(x, -50))])
    return op, np.array([-60.0, 1.0])


@broken("wrong derivative")
def custom_rule_around_a_right_op():
    sin = jax.custom_jvp(lambda x: op(x))
    op = bind(np.sin)
    sin.defjvps(lambda t, out, x: out * t)
    return sin, X


@broken("wrong finite differences")
def step_far_too_large_for_the_argument():
    return bind(lambda x: np.sin(1e6 * x), finite_differences=True), 1e-6 * X


@broken("wrong batching")
def cumsum_over_the_first_axis():
    return linear(lambda x: np.cumsum(x, 0), batching="broadcast_all"), X


@broken("wrong batching")
def norm_over_all_rows():
    return bind(lambda x: x / np.linalg.norm(x), batching="expand_dims"), X


@broken("wrong batching")
def only_the_transpose_mixes_rows():
    return linear(lambda x: x[..., ::-1], transpose=np.flip, batching="expand_dims"), X


@broken("wrong batching")
def only_the_vjp_mixes_rows():
    def vjp(args, out, c):
        return (np.flip(np.flip(out, -1)) * c,)

    return bind(np.exp, vjp=vjp, batching="broadcast_all"), X


@broken("wrong batching")
def matrix_product_that_fails_on_rows():
    return linear(lambda x: A @ x, batching="expand_dims"), X


@broken("wrong batching")
def own_batching_that_assumes_leading_axes():
    def flip(out, args, _):
        out[0][...] = args[0][..., ::-1]

    return self_transposed(flip, like_batched, func_can_batch=True), X


@broken("partly written")
def last_element_left():
    def f(out, args, _):
        out[0][:-1] = args[0][1:]

    return self_transposed(f), X


@broken("partly written")
def boundary_left_in_place():
    def f(x, out):
        out[1:-1] = x[2:] - x[:-2]

    return linear(f, inplace=True), X


@broken("partly written")
def transpose_that_skips_the_zeros():
    def transpose(c, out):
        out[::2] = c

    def f(x, out):
        out[...] = x[::2]

    return linear(f, transpose=transpose, out=X[:4], inplace=True), X


@broken("partly written")
def returns_part_of_np_empty():
    def f(x):
        y = np.empty_like(x)
        y[1:] = x[:-1]
        return y

    return linear(f), X


@broken("partly written")
def integer_output_partly_written():
    def f(x, out):
        out[x > 0] = 1

    return bind(f, out=np.zeros(8, np.int32), inplace=True), X


@broken("accumulated output")
def adds_into_the_output():
    def f(out, args, _):
        out[0] += args[0]

    return self_transposed(f), X


@broken("accumulated output")
def scales_the_old_output_by_zero():
    def f(x, out):
        out[...] = 0 * out + x

    return linear(f, inplace=True), X


@broken("accumulated output")
def vjp_that_scatters_with_add_at():
    def vjp(args, out, c, into):
        np.add.at(into[0], np.arange(8), out * c)

    return bind(np.exp, vjp=vjp, inplace=True), X


@broken("not repeatable")
def draws_random_numbers():
    return bind(lambda x: x + rng.normal(size=8)), X


@broken("not repeatable")
def counts_its_calls():
    counter = itertools.count()
    return elementwise(lambda x: x + 1e-3 * next(counter)), X


@broken("not repeatable")
def keeps_a_running_maximum():
    peak = np.full(8, -np.inf)
    return bind(lambda x: np.maximum(peak, x, out=peak).copy()), X


@broken("hidden state")
def vjp_reads_a_global():
    state = {}

    def f(x):
        state["slope"] = np.cos(x)
        return np.sin(x)

    return bind(f, vjp=lambda args, out, c: (state["slope"] * c,)), X


@broken("hidden state")
def vjp_pops_a_tape():
    tape = []

    def f(out, args, _):
        tape.append(np.cos(args[0]))
        out[0][...] = np.sin(args[0])

    def vjp(out, args, _):
        out[0][...] = tape.pop() * args[1]

    return jaxbind.get_nonlinear_call(f, (None, vjp), like_first, like_first), X


@broken("hidden state")
def transpose_reads_the_last_matrix():
    state = {}

    def f(matrix, x):
        state["matrix"] = matrix.copy()
        return matrix @ x

    return linear(f, transpose=lambda _, c: state["matrix"].T @ c, fixed=0), A, X


@broken("not elementwise")
def softmax():
    return elementwise(scipy.special.softmax), X


@broken("not elementwise")
def running_sum_checked_on_a_scalar():
    return elementwise(lambda x: np.cumsum(x).reshape(x.shape)), 0.7


@broken("not elementwise")
def branches_on_the_whole_array():
    return elementwise(lambda x: np.sin(x) if np.all(x > 0) else x), X


@broken("not holomorphic")
def conjugate():
    return elementwise(np.conj, derivatives=[jnp.ones_like]), Z


@broken("not holomorphic")
def times_its_modulus():
    op = elementwise(lambda z: z * np.abs(z), derivatives=[lambda z: 2 * jnp.abs(z)])
    return op, Z.astype(np.complex64)


@broken("failed call")
def vjp_returns_a_bare_array():
    return bind(np.exp, vjp=lambda args, out, c: out * c), X


@broken("failed call")
def f_raises():
    return bind(np.linalg.cholesky), -np.eye(2)


@broken("failed call")
def jax_jvp_of_the_wrong_shape():
    return bind(np.exp, jax_jvp=lambda args, out, t: (out * t[0]).sum()), X


def names(op, *args):
    with pytest.raises(jaxbind.CheckError) as caught:
        jaxbind.check(op, *args)
    for finding in caught.value.findings:
        assert f"{finding.name}: {finding.subject}" in str(caught.value)
        assert f"Fix: {finding.remedy}" in str(caught.value)
        assert not finding.error <= 0
    return {finding.name for finding in caught.value.findings}


@pytest.mark.parametrize(("name", "make"), ZOO)
def test_is_caught(name, make):
    assert names(*make()) == {name}


def test_both_rules_are_named_if_both_are_wrong():
    assert names(bind(np.cos, jvp=sin_jvp, vjp=sin_vjp), X) == {"wrong jvp", "wrong vjp"}


_KERNELS = """
#include <jaxbind/kernel.h>
#define EACH(name, start, statement)                                                    \\
  JAXBIND_KERNEL(name) {                                                                \\
    double *x = (double*)call->args[0].data, *y = (double*)call->out[0].data;           \\
    for (int64_t i = start; i < jaxbind_size(&call->args[0]); ++i) statement;           \\
    return 0;                                                                           \\
  }
EACH(right, 0, y[i] = 2 * x[i])
EACH(skips, 1, y[i] = 2 * x[i])
EACH(adds, 0, y[i] += 2 * x[i])
EACH(overwrites, 0, y[i] = x[i] *= 2)
EACH(triples, 0, y[i] = 3 * x[i])
"""


def test_native_kernels():
    require("cc")
    lib = jaxbind.native.compile(_KERNELS)
    assert not jaxbind.check(linear(lib.right, transpose=lib.right), X).skipped
    assert names(linear(lib.skips), X) == {"partly written"}
    assert names(linear(lib.right, transpose=lib.adds), X) == {"accumulated output"}
    assert names(elementwise(lib.skips), X) == {"partly written"}
    assert jaxbind.check(elementwise(lib.right, derivatives=[lambda x: 2]), X).passed
    assert names(linear(lib.overwrites), X) == {"overwritten argument"}
    assert names(linear(lib.right, transpose=lib.triples), X) == {"wrong transpose"}
