"""With x64 off, 64-bit constants keep their digits, and arrays that lost theirs are checked."""

import ducc0
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import onnx
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
from jax.experimental.sparse import BCOO
from support.ops import ERRORS_AFTER_SUCCESS, run

import jaxbind
from jaxbind.contrib import jaxducc0
from jaxbind.contrib.onnx import load
from jaxbind.contrib.scipy import fft, linalg, signal, sparse, special

pytestmark = [pytest.mark.usefixtures("x64_off"), pytest.mark.filterwarnings("error")]

N = 100
X = np.random.default_rng(0).normal(size=N).astype(np.float32)
CHAIN = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(N, N))
BEAM = (CHAIN @ CHAIN * (0.7 * (N + 1) ** 4)).tocsc()
INTEGERS = CHAIN.astype(np.int64) * 3_000_000_001
HIGH_PASS = scipy.signal.butter(6, 0.02, "high")
# The gain, which SciPy puts in the first section, is below the range of float32.
SECTIONS = scipy.signal.butter(30, 0.02, output="sos")


def assert_close(actual, expected, tolerance=1e-6):
    assert actual.dtype in (np.float32, np.complex64)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.max(abs(expected)))


def bands(matrix, width):
    return np.array(
        [np.pad(matrix.diagonal(k), (max(k, 0), max(-k, 0))) for k in range(width, -width - 1, -1)]
    )


LINEAR_MAPS = {
    "lfilter": (signal.lfilter, scipy.signal.lfilter, HIGH_PASS),
    "sosfilt": (signal.sosfilt, scipy.signal.sosfilt, (SECTIONS,)),
    "spsolve": (sparse.spsolve, scipy.sparse.linalg.spsolve, (BEAM,)),
    "int64": (sparse.spsolve, scipy.sparse.linalg.spsolve, (INTEGERS.tocsc(),)),
    "solve_banded": (linalg.solve_banded, scipy.linalg.solve_banded, ((2, 2), bands(BEAM, 2))),
}


@pytest.mark.parametrize("name", LINEAR_MAPS)
def test_a_linear_map_with_constant_coefficients(name):
    ours, scipys, constants = LINEAR_MAPS[name]
    matrix = np.array([scipys(*constants, column) for column in np.eye(N)]).T

    def f(x):
        return ours(*constants, x)

    assert_close(f(X), matrix @ X)
    assert_close(jax.vmap(jax.jit(f), 1, 1)(jnp.eye(N)), matrix)
    assert_close(jax.jacfwd(jax.jit(f))(X), matrix)
    assert_close(jax.jit(jax.jacrev(f))(X), matrix)


def test_the_step_response_of_a_narrow_filter():
    step = jnp.ones(2000)
    assert_close(signal.lfilter(*scipy.signal.butter(6, 0.02), step)[-1], 1)
    assert_close(signal.sosfilt(scipy.signal.butter(2, 1e-4, output="sos"), jnp.ones(10**5))[-1], 1)


def test_higher_derivatives_in_a_loop_with_a_traced_coefficient():
    def loss(gain):
        def step(total, scale):
            b = [gain**2, *HIGH_PASS[0][1:]]
            return total + jnp.sum(signal.lfilter(b, HIGH_PASS[1], scale * X) ** 2), None

        return jax.lax.scan(jax.checkpoint(step), 0.0, jnp.array([1.0, 2.0]))[0]

    first = scipy.signal.lfilter([1], HIGH_PASS[1], X)
    rest = scipy.signal.lfilter([0, *HIGH_PASS[0][1:]], HIGH_PASS[1], X)
    polynomial = 5 * np.polynomial.Polynomial([rest @ rest, 0, 2 * first @ rest, 0, first @ first])
    assert_close(jax.hessian(loss)(0.5), polynomial.deriv(2)(0.5), 1e-5)
    assert_close(jax.grad(jax.grad(jax.grad(loss)))(0.5), polynomial.deriv(3)(0.5), 1e-5)


def test_on_a_mesh_and_in_an_exported_program():
    def energy(f):
        return jax.grad(lambda x: jnp.sum(f(x) ** 2) / 2)

    def f(x):
        return signal.lfilter(*HIGH_PASS, x)

    x = np.stack([X, 2 * X])
    y = scipy.signal.lfilter(*HIGH_PASS, x)
    expected = scipy.signal.lfilter(*HIGH_PASS, y[:, ::-1])[:, ::-1]
    exported = jax.export.export(jax.jit(energy(f)), disabled_checks=jaxbind.export_checks())(x)
    assert_close(jax.export.deserialize(exported.serialize()).call(x), expected)
    with jax.set_mesh(jax.make_mesh((2,), ("i",))):
        rows = jax.device_put(x, jax.P("i"))
        assert_close(energy(jax.shard_map(f, out_specs=jax.P("i")))(rows), expected)


@pytest.mark.parametrize("platforms", [["cpu"], ["cpu", "cuda"]])
def test_an_exported_program_of_any_length(platforms):
    def f(x):
        # The same operation on the same types, inside the call with x64 and outside it.
        return jnp.cumsum(jax.grad(lambda x: special.kv(1.3, x * x).sum())(x)) * x

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    export = jax.export.export(
        jax.jit(f), platforms=platforms, disabled_checks=jaxbind.export_checks()
    )
    expected = np.cumsum(2 * X * scipy.special.kvp(1.3, X.astype(float) ** 2)) * X
    assert_close(export(x).call(X), expected, 1e-5)


def test_eigenvalues_of_a_constant_stiffness():
    lowest = 0.7 * (N + 1) ** 4 * (2 - 2 * np.cos(np.pi / (N + 1))) ** 2
    diagonal = np.column_stack([np.arange(N)] * 2)

    def dense(mass):
        return linalg.eigh(BEAM.toarray(), mass * jnp.eye(N))[0][0]

    def arpack(mass):
        M = BCOO((jnp.full(N, mass), diagonal), shape=(N, N))
        return sparse.eigsh(BEAM, 1, M, sigma=0.0)[0][0]

    for f in (dense, arpack):
        assert_close(jnp.array(jax.value_and_grad(f)(2.0)), [lowest / 2, -lowest / 4] * np.ones(2))


def test_dense_functions_near_the_identity():
    a, one = np.array([[1 - 1e-9]]), jnp.ones((1, 1))
    assert_close(linalg.logm(a), np.log(a))
    assert_close(linalg.sqrtm([[1e-60]]), 1e-30)
    assert_close(linalg.solve_discrete_lyapunov(a, one), 1 / (1 - a**2))
    slope = jax.grad(lambda q: linalg.solve_discrete_are(a, 0 * one, q, one)[0, 0])(one)
    assert_close(slope, 1 / (1 - a**2))


def test_transforms_of_a_constant_with_a_large_mean():
    x = 1e9 + X.astype(float)
    assert_close(fft.rfft(x)[1:], scipy.fft.rfft(x)[1:], 1e-5)
    assert_close(fft.dct(x)[1:], scipy.fft.dct(x)[1:], 1e-5)
    assert_close(jaxducc0.c2c(x + 1j * x)[0][1:], scipy.fft.fft(x + 1j * x)[1:], 1e-5)
    assert_close(sparse.as_op(CHAIN)(x)[1:-1], (CHAIN @ x)[1:-1])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("ndtri", (1 - 1e-10,)),
        ("gammaln", (1e-50,)),
        ("jv", (2, np.array([1e9 + 0.5]))),
        ("jv", (np.float32(2), 2**24 + 1)),
        ("spherical_jn", (3, 1e9 + 0.5)),
        ("hankel1", (1, 1e8 + 0.5 + 1j)),
        ("lambertw", (1e-60, -1)),
        ("eval_legendre", (3, 0.7745966)),
    ],
)
def test_a_special_function_of_constants(name, args):
    exact = [x.astype(float) if isinstance(x, np.float32) else x for x in args]
    assert_close(getattr(special, name)(*args), getattr(scipy.special, name)(*exact))


def test_derivatives_of_a_special_function_of_a_constant():
    x = 1e6 + 0.03
    assert_close(jax.grad(special.jv)(1.0, 2.1), float(mp.diff(lambda v: mp.besselj(v, 2.1), 1)))
    slope = jax.jit(jax.vmap(jax.grad(lambda v: special.jv(v, x))))(jnp.ones(2))
    assert_close(slope, float(mp.diff(lambda v: mp.besselj(v, x), 1)), 1e-5)


def test_the_gridder_with_long_baselines():
    rng = np.random.default_rng(0)
    uvw, freq = rng.normal(size=(9, 3)) * 1e6, np.array([1.4123456789e9])
    dirty = rng.normal(size=(32, 32)).astype(np.float32)
    options = dict(pixsize_x=1e-8, pixsize_y=1e-8, center_x=0.01, epsilon=1e-5, do_wgridding=False)
    op = jaxducc0.get_wgridder(npix_x=32, npix_y=32, **options)
    options |= dict(uvw=uvw, freq=freq)
    vis, transpose = jax.vjp(jax.jit(lambda dirty: op(uvw, freq, dirty)[0]), dirty)
    assert_close(vis, ducc0.wgridder.dirty2vis(dirty=dirty.astype(float), **options), 1e-4)
    image = ducc0.wgridder.vis2dirty(vis=np.asarray(vis, complex), npix_x=32, npix_y=32, **options)
    assert_close(transpose(vis.conj())[0], image, 1e-4)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="too long for uvw and freq in single"):
        run(jax.jit(op), uvw, freq, dirty)


def test_a_model_with_64_bit_inputs(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18]>
    g (double t, double w, int64 i, int64 j) => (double y, int64 k)
    { phase = Add(t, w) y = Sin(phase) k = Sub(i, j) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model")
    model, t = load(tmp_path / "model", finite_differences=1e-3), 1e8 + 0.3
    assert model(t, 0.0, 2**40 + 5, 2**40)["k"] == 5
    found = jax.value_and_grad(lambda w: model(t, w, 1, 1)["y"])(0.5)
    assert_close(jnp.array(found), np.array([np.sin(t + 0.5), np.cos(t + 0.5)]), 1e-4)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="does not fit int32"):
        run(model, t, 0.0, 2**40, 0)


def test_a_filter_that_jit_has_rounded():
    x = jnp.ones(10**5)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="too close together for single precision"):
        run(jax.jit(signal.lfilter), *scipy.signal.butter(6, 0.02), x)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="too close together for single precision"):
        run(jax.jit(signal.sosfilt), scipy.signal.butter(2, 1e-4, output="sos"), x)
    assert_close(jax.jit(signal.lfilter)(*scipy.signal.butter(4, 0.1), x)[-1], 1, 1e-3)
    for a in ([1, -2, 1], [1, -2 * np.cos(0.3), 1], [1, -1.0001, 0]):  # poles on or past the circle
        a = np.float32(a)
        assert_close(signal.lfilter(a[:1], a, x[:9999]), scipy.signal.lfilter([1.0], a, x[:9999]))


def chain_of(springs):
    n = len(springs) + 1
    difference = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    return (difference.T @ scipy.sparse.diags_array(springs) @ difference).tocsc()


SOLVERS = {
    "spsolve": sparse.spsolve,
    "solve_banded": lambda A, b: linalg.solve_banded((1, 1), bands(A, 1), b),
    "five bands": lambda A, b: linalg.solve_banded((2, 2), bands(A, 2), b),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SOLVERS)
def test_a_chain_needs_a_support(name, dtype):
    rng = np.random.default_rng(0)
    for springs in (*rng.uniform(1, 2, (5, 49)), np.resize([0.1, 0.7], 49)):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="singular"):
            run(SOLVERS[name], chain_of(springs).astype(dtype), np.eye(50)[0])
    # The condition number of the second is far beyond 1 / eps, but its rounding is harmless.
    for springs in (rng.uniform(1, 2, 1000), np.full(20000, 0.7)):
        supported = chain_of(springs)[1:, 1:].astype(dtype)
        tip = SOLVERS[name](supported, jnp.zeros(len(springs)).at[-1].set(1))[-1]
        assert_close(tip, np.sum(1 / springs), 1e-2)
