"""Exported programs give what jax.jit gives."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_api import Failure, Program
from jax import lax

import jaxbind
from jaxbind._base.array_types import DTYPE_CODES

rng = np.random.default_rng(0)
A, X, XS = rng.normal(size=5), rng.normal(size=5), rng.normal(size=(3, 5))
M = rng.normal(size=(5, 5))
SPD = M @ M.T + np.eye(5)


@pytest.fixture
def results(exported):
    """Pairs of leaves: the runtime's, and those of jax.jit."""

    def run(fn, *args):
        actual = exported(fn, *args)(*jax.tree.leaves(args))
        return list(zip(actual, jax.tree.leaves(jax.jit(fn)(*args)), strict=True))

    return run


def assert_same_bits(pairs):
    for actual, expected in pairs:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == np.asarray(expected).tobytes()


def compositions(op, a, x, xs):
    def total(a, x):
        return jnp.vdot(op(a, x), X)

    def over_rows(a, xs):
        return jax.vmap(op, (None, 0))(a, xs)

    return (
        op(a, x),
        op(a[:2], x[:2]),
        jax.jvp(op, (a, x), (x, a))[1],
        jax.grad(total, (0, 1))(a, x),
        jax.grad(total, 1)(a, x),
        jax.vmap(jax.grad(total), (None, 1))(a, xs.T),
        jax.vjp(over_rows, a, xs)[1](xs),
        jax.vmap(over_rows, (0, None))(xs, xs),
        jax.jacfwd(op)(a, x),
        jax.jacrev(op, 1)(a, x),
        jax.vjp(lambda x: lax.scan(lambda c, row: (op(row, c), c), x, xs)[0], x)[1](a),
        over_rows(a, xs[:0]),
    )


@pytest.mark.parametrize("thread_safe", [False, True])
def test_compositions_of_a_kernel(lib, results, thread_safe):
    wave = jaxbind.bind(lib.wave, jvp=lib.wave_jvp, vjp=lib.wave_vjp, thread_safe=thread_safe)
    pairs = results(partial(compositions, wave), A, X, XS)
    assert_same_bits(pairs)
    twin = jax.jit(partial(compositions, lambda a, x: a * jnp.sin(x)))(A, X, XS)
    for (actual, _), expected in zip(pairs, jax.tree.leaves(twin), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


def test_kwargs_reach_the_kernel(lib, exported):
    op = jaxbind.bind(lib.read_kwargs)
    table = np.arange(6, dtype=np.int16).reshape(2, 3)

    def fn(x):
        return op(x, real=0.1, whole=-(2**40), text="naïve", table=table), op(
            x, text="", table=-table
        )

    actual = exported(fn, np.ones(4))(np.ones(4))
    np.testing.assert_array_equal(actual, [[0.1, -(2**40), 6, 3], [-1, -1, 0, -3]])


def test_own_batching_is_told_its_axes(lib, exported):
    def abstract(x, batch_axes=None):
        return ((x.shape, x.dtype, batch_axes[0][-1] if batch_axes else None),)

    op = jaxbind.get_linear_call(lib.last_batch_axis, None, abstract, None, func_can_batch=True)
    (axes,) = exported(jax.vmap(op, 1, 1), XS)(XS)
    np.testing.assert_array_equal(axes, np.ones_like(XS))


def test_elementwise_kernels_get_runs(lib, exported):
    op = jaxbind.elementwise(lib.run_length)
    np.testing.assert_array_equal(exported(op, XS)(XS)[0], np.full_like(XS, XS.size))


def test_kernels_keep_subnormals(lib, exported):
    tiny = np.array([5e-324])
    assert exported(jaxbind.bind(lib.scale), tiny)(tiny)[0].view(np.int64) == 2


def test_every_dtype_passes_through(results):
    arrays = [np.array([[1, 2, 4]]).astype(dtype) for dtype in DTYPE_CODES]
    assert_same_bits(results(lambda arrays: [array.T for array in arrays], arrays))


def test_unused_empty_repeated_and_constant_arrays(results):
    big = rng.normal(size=(300, 300))

    def fn(unused, empty, x, n):
        return x, x, empty, empty.sum(), jnp.asarray(big)[n], 7

    assert_same_bits(results(fn, A, np.zeros((0, 2)), X, 3))
    assert_same_bits(results(lambda: jnp.arange(3)))


def test_inputs_at_any_address_and_outputs_on_top_of_them(lib, exported):
    program = exported(jaxbind.bind(lib.scale), np.zeros(50_000))
    memory = np.zeros(400_000 + 128, np.uint8)
    for offset in (0, 1, 8, 16):
        start = -memory.ctypes.data % 64 + offset
        x = memory[start : start + 400_000].view(np.float64)
        x[:] = np.arange(x.size)
        program(x, out=[x])
        np.testing.assert_array_equal(x, 2 * np.arange(x.size))


def everyday_operations(m, x, key_data):
    key = jax.random.wrap_key_data(key_data)
    return (
        jax.grad(lambda m: jax.nn.logsumexp(jax.nn.gelu(jnp.tanh(m @ x), approximate=False)))(m),
        [f(x / 4) for f in (jnp.arcsin, jnp.sinh, jnp.arctanh, lax.erf, lax.erf_inv, lax.lgamma)],
        (jnp.fft.rfft(x), jnp.sort(x), jnp.cumsum(x), jnp.convolve(x, x), x.at[2].add(1)),
        (lax.top_k(x, 2), lax.approx_max_k(x.astype(np.float32), 2), jax.random.normal(key, (3,))),
        lax.cond(x[0] > 0, jnp.exp, jnp.cos, jax.checkpoint(jnp.square)(x)),
    )


def linear_algebra(m, x, _):
    r = jnp.linalg.qr(m)[1]
    return jnp.linalg.cholesky(m), jnp.linalg.solve(m, x), jnp.linalg.inv(m), r.T @ r


@pytest.mark.parametrize("fn", [everyday_operations, linear_algebra])
def test_plain_jax(results, fn):
    for actual, expected in results(fn, SPD, X, jax.random.key_data(jax.random.key(0))):
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13)


def test_a_sharding_constraint_on_one_device(results):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    assert_same_bits(results(lambda x: lax.with_sharding_constraint(-x, sharding), X))


def test_bundles_with_the_same_keys_and_names_stay_apart(exported):
    def program(factor):
        source = Path(__file__).with_name("kernels.c")
        library = jaxbind.native.compile(source, flags=[f"-DFACTOR={factor}"])
        return exported(jaxbind.bind(library.scale, name="scale"), X)

    twice, twin, thrice = program(2), program(2), program(3)
    np.testing.assert_array_equal([twice(X), thrice(X)], [[2 * X], [3 * X]])
    twice.free()
    thrice.free()
    np.testing.assert_array_equal([twin(X), program(5)(X)], [[2 * X], [5 * X]])


def test_a_bundle_needs_neither_its_file_nor_the_original_library(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXBIND_CACHE_DIR", str(tmp_path))
    library = jaxbind.native.compile(Path(__file__).with_name("kernels.c"), flags=["-DFACTOR=7"])
    jaxbind.export(jaxbind.bind(library.scale), X, path=tmp_path / "bundle")
    content = (tmp_path / "bundle").read_bytes()
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_array_equal(Program(content)(X), [7 * X])


def test_format_1_still_opens():
    """Never write this file again: it stands for the bundles that users already have."""
    program = Program(Path(__file__).with_name("format_1.jaxbind"))
    assert program.inputs == [
        ("x", "float32", (2, 2)),
        ("y", "float32", (2, 2)),
        ("z", "float32", ()),
    ]
    assert program.outputs == [("result", "float32", (2, 2))]
    x, y, z = np.float32([[1, 2], [3, 4]]), np.float32([[1, 2], [1, 1]]), np.float32(2)
    np.testing.assert_array_equal(program(x, y, z), [x @ y / z])


def test_a_routine_with_its_own_signature(exported):
    source = """
    #include <stdlib.h>
    void add(int n, const double x[n], double y[n], int times) {
      if (x[0] < 0) exit(3);
      for (int i = 0; i < n; ++i) y[i] += times * x[i];
    }
    """
    add = jaxbind.bind(jaxbind.native.routine(source, "add", parameters={"y": "inout"}))
    program = exported(jax.vmap(partial(add, times=2), (None, 0)), X, XS)
    with pytest.raises(Failure, match=r"called exit\(3\)"):
        program(-abs(X), XS)
    np.testing.assert_array_equal(program(abs(X), XS)[0], XS + 2 * abs(X))
