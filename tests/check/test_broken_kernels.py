"""A zoo of ops with faulty kernels. `check` must catch each, under the right name alone."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.special
from support.broken_ops import A, X, Z, Zoo, names, rng
from support.ops import like_first, self_transposed
from support.requirements import require

import jaxbind
from jaxbind import bind, elementwise, linear

ZOO = Zoo()
broken = ZOO.broken


def like_batched(x, batch_axes=None):
    return ((x.shape, x.dtype, batch_axes and batch_axes[0][-1]),)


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


@pytest.mark.parametrize(("name", "make"), ZOO)
def test_is_caught(name, make):
    assert names(*make()) == {name}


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
