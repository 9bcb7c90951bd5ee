"""A zoo of ops with wrong rules. `check` must catch each, under the right name alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.special
from support.broken_ops import LARGE32, SCALES, X32, A, C, X, Y, Z, Zoo, names
from support.ops import like_first

import jaxbind
from jaxbind import bind, elementwise, linear

ZOO = Zoo()
broken = ZOO.broken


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


@broken("affine")
def integer_argument_added():
    return linear(np.add, transpose=lambda c: (c, None)), X, np.arange(8)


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


@broken("wrong vjp")
def zeros_on_a_narrow_line_in_float32():
    def line(c):
        return 1 + np.exp(-(((656.7 - c) / 0.1) ** 2))

    return bind(line, vjp=lambda args, out, c: (0 * c,)), np.float32(656.6)


def flipped_beside_a_large_term(modes, size=2):
    def gradient(p):
        return np.array([1e4, *(-2 * p[1:])], p.dtype)

    rules = {
        "jvp": lambda args, out, t: gradient(args[0]) @ t[0],
        "vjp": lambda args, out, c: (c * gradient(args[0]),),
    }
    given = {mode: rules[mode] for mode in modes}
    op = bind(lambda p: 1e4 * p[0] + np.sum(p[1:] ** 2), out="infer", **given)
    return op, np.float32([1] + [0.5] * (size - 1))


@broken("wrong jvp")
def jvp_flipped_beside_a_large_term():
    return flipped_beside_a_large_term(["jvp"])


@broken("wrong vjp")
def vjp_flipped_beside_a_large_term():
    return flipped_beside_a_large_term(["vjp"])


@broken("wrong vjp")
def vjp_flipped_in_many_small_terms():
    return flipped_beside_a_large_term(["vjp"], 40)


@broken("inexact finite differences")
def differences_of_a_rounded_result():
    return bind(lambda x: np.round(np.sin(x), 3), finite_differences=True), 1.0


@broken("inexact finite differences")
def elementwise_differences_at_a_kink():
    return elementwise(np.abs, finite_differences=True), np.array([0.0, 1.0])


@broken("wrong finite differences")
def step_far_too_large_for_the_argument():
    return bind(lambda x: np.sin(1e6 * x), finite_differences=6e-6), 1e-6 * X


@pytest.mark.parametrize(("name", "make"), ZOO)
def test_is_caught(name, make):
    assert names(*make()) == {name}


def test_differences_that_are_off_by_one_factor_need_another_step():
    with pytest.raises(jaxbind.CheckError, match="Pass a step that suits f"):
        jaxbind.check(bind(lambda x: np.tanh(1e7 * x), finite_differences=6e-6), np.zeros(2))


def test_both_rules_are_named_if_both_are_wrong():
    assert names(bind(np.cos, jvp=sin_jvp, vjp=sin_vjp), X) == {"wrong jvp", "wrong vjp"}


def test_a_point_that_prints_with_full_stops_stays_out_of_the_remedy():
    op = bind(lambda x: np.round(np.sin(x), 3), finite_differences=True)
    with pytest.raises(jaxbind.CheckError) as error:
        jaxbind.check(op, np.array([1.0, 0.25]))
    finding = error.value.findings[0]
    assert "at ([1.  , 0.25]) is" in finding.detail
    assert finding.remedy.startswith("If f is only accurate")
