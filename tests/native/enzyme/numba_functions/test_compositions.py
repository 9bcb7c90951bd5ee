"""A Numba function's derivatives under each transformation, and with each kind of argument."""

import functools
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import X, assert_derivatives
from support.ops import assert_trees_close

import jaxbind

pytestmark = pytest.mark.filterwarnings("error")

A, PICKS = np.random.default_rng(0).normal(size=(4, 2, 3)), np.array([2, 0, 0], np.int32)


def running(a, w, picks, power=2, weights=None, kind="cos"):
    if w < 0:
        raise ValueError("w is negative:", w)
    total, y = np.zeros(a.shape[0]), np.empty(a.shape)
    for j in range(a.shape[1]):
        total += a[:, picks[j]] ** power
        y[:, j] = weights[j] * np.sin(w * total)
    return y, picks.sum(), total


def out(a, w, picks, **kwargs):
    return a, jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct(a.shape[:1], a.dtype)


@functools.cache
def bound(**options):
    return jaxbind.bind(jaxbind.native.numba(running), out=out, autodiff="enzyme", **options)


def of(op):
    return lambda a, w: op(a, w, PICKS, power=3, weights=[0.5, 2.0, 3.0], kind="any")[0]


def twin(a, w):
    return jnp.array([0.5, 2, 3], a.dtype) * jnp.sin(w * jnp.cumsum(a[:, PICKS] ** 3, 1))


def gradient(f):
    return jax.grad(lambda a, w=0.5: jnp.sum(f(a, w) ** 3))


def scanned(f):
    step = jax.checkpoint(lambda a, w: (f(a, w), None))
    return jax.grad(lambda a: jax.lax.scan(step, a, X / 4)[0].sum())(A[0])


TRANSFORMATIONS = {
    "vmap of grad": lambda f: jax.vmap(gradient(f))(A),
    "grad of vmap": lambda f: gradient(jax.vmap(f, (None, 0)))(A[0], X),
    "jacfwd": lambda f: jax.jacfwd(f)(A[0], 0.5),
    "scalar argument": lambda f: jax.jacrev(f, 1)(A[0], 0.5),
    "hessian": lambda f: jax.hessian(f)(A[0], 0.5),
    "reverse twice": lambda f: jax.jacrev(gradient(f))(A[0]),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(f))(A[0], 0.5),
    "other shapes": lambda f: [gradient(f)(a) for a in (A[0, :0], A[0, :1], A[:, 0])],
    "scan": scanned,
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name):
    run = TRANSFORMATIONS[name]
    assert_trees_close(*jax.jit(lambda: (run(of(bound())), run(twin)))(), 1e-10)


def test_workers_and_pickles():
    op = pickle.loads(pickle.dumps(bound(workers=1)))
    assert_trees_close(*(jax.jit(jax.vmap(gradient(f)))(A) for f in (of(op), twin)), 1e-10)


def test_float32_with_x64_off(x64_off):
    a = A[0].astype(np.float32)
    assert_trees_close(*(jax.jit(gradient(f))(a) for f in (of(bound()), twin)), 1e-4)


def test_export_with_symbolic_shapes():
    f = gradient(of(bound(name="running sums in Numba")))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 3"), np.float64)
    exported = jax.export.export(jax.jit(f), disabled_checks=jaxbind.export_checks())(shape)
    for a in (A[0], A[:, 0]):
        assert_trees_close(exported.call(a), gradient(twin)(a), 1e-10)


def test_an_exception_fails_the_derivative():
    with pytest.raises(Exception, match=r"ValueError: .*w is negative.*-1"):
        jax.jit(jax.jacfwd(of(bound())))(A[0], -1.0).block_until_ready()


def test_a_row_that_raises_gives_nan():
    with pytest.warns(jaxbind.FailedCallWarning) as caught:
        rows = jax.jit(jax.vmap(gradient(of(bound(on_error="nan")))))(A[:2], np.array([-1, 0.5]))
        rows.block_until_ready()
    assert all("w is negative" in str(each.message) for each in caught)
    assert np.isnan(rows[0]).all() and np.allclose(rows[1], gradient(twin)(A[1]))


def test_one_op_serves_several_dtypes_and_ranks():
    def cubes(x, out):
        for i in np.ndindex(x.shape):
            out[i] = x[i] ** 3

    op = jaxbind.bind(jaxbind.native.numba(cubes), autodiff="enzyme")
    for x, tolerance in [(X, 1e-12), (X.astype(np.float32), 1e-5), (A[0], 1e-12), (2 * X, 1e-12)]:
        assert_trees_close(jax.jvp(op, (x,), (x,))[1], 3 * x**3, tolerance)


def test_elementwise():
    def f(a, b, shift):
        if a < 0:
            raise ValueError("a is negative")
        return math.exp(a * b) + shift * a * a * b, a > b

    code = jaxbind.native.numba(f)
    op = jaxbind.elementwise(code, dtype=(np.float64, np.bool_), autodiff="enzyme")

    def outer(f):
        return lambda x: f(x[:, None], x[:3] / 2)

    twin = outer(lambda a, b: jnp.exp(a * b) + 0.5 * a * a * b)
    assert_derivatives(outer(lambda a, b: op(a, b, shift=0.5)[0]), twin, order=2)
    with pytest.raises(Exception, match="ValueError: a is negative"):
        jax.jit(jax.grad(lambda a: op(a, 1.0, shift=0.5)[0]))(-1.0).block_until_ready()
