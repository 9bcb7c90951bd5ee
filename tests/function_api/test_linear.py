"""`linear`: transposes and adjoints, between real and complex arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
from support.ops import assert_trees_close, random_array

import jaxbind

rng = np.random.default_rng(0)
MATRIX = random_array(rng, (4, 3), complex)


def derivatives(f, *args):
    """Both modes, and both again through the transpose."""

    def loss(*args):
        return sum((jnp.abs(y + 0.5 + 0.2j) ** 3).sum() for y in jax.tree.leaves(f(*args)))

    @jax.jit
    def everything(*args):
        gradient = jax.grad(loss, tuple(range(len(args))))
        first, pull_back = jax.vjp(gradient, *args)
        return jax.jvp(f, args, args), first, pull_back(args), jax.jvp(gradient, args, args)

    return everything(*args)


@pytest.mark.parametrize("keyword", ["transpose", "adjoint"])
@pytest.mark.parametrize(("source", "target"), [(complex,) * 2, (float, complex), (complex, float)])
def test_real_and_complex(source, target, keyword):
    def f(x):
        return MATRIX @ x if target is complex else (MATRIX @ x).real

    back = MATRIX.T if keyword == "transpose" else MATRIX.conj().T
    op = jaxbind.linear(f, out="infer", **{keyword: lambda c: back @ c})
    x = random_array(rng, (3,), source)
    assert_trees_close(derivatives(op, x), derivatives(f, x))


def test_the_adjoint_gets_fixed_arguments_unconjugated():
    def adjoint(matrix, c, out):
        np.matmul(matrix.conj().T, c, out=out)

    op = jaxbind.linear(np.matmul, adjoint=adjoint, fixed=0, out=MATRIX[:, 0], inplace=True)
    rows = random_array(rng, (2, 3), complex)
    actual, expected = (jax.vmap(functools.partial(f, MATRIX)) for f in (op, jnp.matmul))
    assert_trees_close(derivatives(actual, rows), derivatives(expected, rows))


@pytest.mark.parametrize("n", [6, 7])
def test_like_gives_the_length_that_rfft_forgets(n):
    def transpose(c, like):
        return scipy.fft.fft(c, like.shape[-1])

    op = jaxbind.linear(scipy.fft.rfft, transpose=transpose, out="infer", batching="expand_dims")
    rows = random_array(rng, (2, n))
    assert_trees_close(derivatives(jax.vmap(op), rows), derivatives(jnp.fft.rfft, rows))


def test_several_linear_arguments_around_a_fixed_one():
    def f(p, weights, y, *, gain):
        return {"sum": gain * p["a"] + weights * y, "first": p["b"][0], "count": np.int64(3)}

    def transpose(weights, c, *, gain, like):
        assert c["count"] is None
        b = np.zeros(like[0]["b"].shape)
        b[0] = c["first"]
        return {"a": gain * c["sum"], "b": b}, weights * c["sum"]

    op = jaxbind.linear(f, transpose=transpose, fixed=1, out="infer")
    a, weights, y = random_array(rng, (3, 3))

    def call(f):
        return lambda p, y: [f(p, weights, y, gain=2)[key] for key in ("sum", "first")]

    p = {"a": a, "b": a[:2]}
    assert_trees_close(derivatives(call(op), p, y), derivatives(call(f), p, y))
    only_y = [functools.partial(call(each), p) for each in (op, f)]
    assert_trees_close(*(derivatives(each, y) for each in only_y))


@pytest.mark.parametrize(
    "derivative", [jax.jacfwd, lambda f: jax.jacrev(jax.grad(lambda x: (f(x) ** 2).sum()))]
)
def test_an_integer_argument_that_is_added_in_never_reaches_a_tangent(derivative):
    op = jaxbind.linear(np.add, transpose=lambda c: (c, None))
    x, n = np.ones(3, np.float32), np.full(3, 100_000)
    assert_trees_close(jax.jit(jax.jacrev(lambda x: op(x, n)))(x), np.eye(3, dtype=np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"'add' is not zero where.*to a float"):
        jax.block_until_ready(jax.jit(derivative(lambda x: op(x, n)))(x))


def test_an_integer_argument_that_is_a_factor_needs_no_fixed_in_forward_mode():
    op = jaxbind.linear(np.multiply)
    assert_trees_close(jax.jacfwd(op)(np.ones(3), np.arange(3)), np.diag(np.arange(3.0)))


def test_forward_mode_needs_no_transpose():
    op = jaxbind.linear(np.cumsum)
    assert_trees_close(jax.jacfwd(op)(np.ones(3)), np.tri(3))
    with pytest.raises(NotImplementedError, match=r"no transpose.*transpose= or adjoint="):
        jax.jacrev(op)(np.ones(3))


def test_a_float64_library_with_x64_off(x64_off):
    op = jaxbind.linear(lambda x: MATRIX @ x, transpose=lambda c: MATRIX.T @ c, out="infer")
    x = random_array(rng, (3,))
    assert_trees_close(derivatives(op, x), derivatives(lambda x: jnp.dot(MATRIX, x), x), 1e-4)


def test_numpys_own_like_is_not_ours():
    op = jaxbind.linear(np.ascontiguousarray, transpose=np.ascontiguousarray)
    assert_trees_close(jax.grad(lambda x: (op(x) ** 2).sum())(np.ones(3)), np.full(3, 2.0))
