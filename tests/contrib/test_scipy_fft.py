"""Each transform against the dense matrix that SciPy's own function gives."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
from support.ops import assert_trees_close, random_array

import jaxbind
from jaxbind.contrib.scipy import fft

NORMS = [None, "ortho", "forward"]


def dense_transpose(f, x, cotangent):
    """By JAX's convention, the transpose of a real-linear map keeps the real part of pairings."""
    result = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            basis = np.zeros_like(x)
            basis[index] = unit
            result[index] += np.conj(unit) * np.sum(f(basis) * cotangent).real
    return result


def assert_like_scipy(name, shape, dtype, cases, tolerance=1e-11):
    rng = np.random.default_rng(0)
    x = random_array(rng, shape, dtype)
    expected, cotangents = [], []
    for kwargs in cases:

        def f(x, kwargs=kwargs):
            return getattr(scipy.fft, name)(x, **kwargs)

        y = f(x)
        cotangents.append(random_array(rng, y.shape, y.dtype))
        expected.append((y, dense_transpose(f, x, cotangents[-1])))

    @jax.jit
    def ours(x, cotangents):
        pairs = [jax.vjp(lambda x, k=k: getattr(fft, name)(x, **k), x) for k in cases]
        return [(y, pullback(c)[0]) for (y, pullback), c in zip(pairs, cotangents)]

    assert_trees_close(ours(x, cotangents), expected, tolerance)


def dtypes_of(name):
    return [np.float64] if name.startswith("rfft") else [np.float64, np.complex128]


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_truncated_and_padded(name):
    lengths = [None, 1, 2, 3, 8, 11]
    for dtype in dtypes_of(name):
        cases = [{"n": n, "norm": norm, "axis": 0} for n, norm in zip(lengths, NORMS * 2)]
        assert_like_scipy(name, (5, 2), dtype, cases)
        cases = [{}, {"s": (2, 7), "norm": "ortho", "workers": 2}, {"axes": 1, "norm": "forward"}]
        cases += [{"s": (6, -1), "axes": (2, 0)}, {"s": [-1, 4], "axes": [1, -3]}]
        assert_like_scipy(name + "n", (3, 2, 4), dtype, cases)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_every_type_norm_and_orthogonalization(name):
    options = list(itertools.product([1, 2, 3, 4], NORMS, [None, False, True]))
    cases = [{"type": t, "norm": norm, "orthogonalize": o} for t, norm, o in options]
    assert_like_scipy(name + "n", (3, 4), np.float64, cases)
    cases = [{"type": t, "n": n, "axis": 0} for t, n in [(1, 2), (2, 1), (3, 6), (4, 3)]]
    assert_like_scipy(name, (4, 2), np.complex128, cases)
    assert_like_scipy(name + "n", (3, 2, 4), np.float64, [{"s": (2, 5), "axes": (2, 0)}])


@pytest.mark.parametrize("name", ["fht", "ifht"])
@pytest.mark.parametrize("n", [6, 7])
def test_hankel(name, n):
    cases = [{"dln": 0.3, "mu": 0.5}, {"dln": 0.2, "mu": 2, "offset": 0.4, "bias": -0.6}]
    assert_like_scipy(name, (2, n), np.float64, cases)


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn", "dctn"])
def test_single_precision(name, x64_off):
    assert_like_scipy(name, (3, 4), np.float32, [{}, {"s": (4, 3)}], tolerance=2e-5)
    integers = np.arange(6).reshape(2, 3)
    expected = getattr(scipy.fft, name)(integers.astype(np.float32))
    assert_trees_close(getattr(fft, name)(integers), expected, 1e-5)


def test_hessian_under_vmap_matches_jax():
    def hessians(module):
        def loss(x):
            return jnp.sum(module.irfft(module.rfft(x, 6, 0) ** 2, 5, 0) ** 2)

        return jax.jit(jax.vmap(jax.hessian(loss), 2))(x)

    x = random_array(np.random.default_rng(0), (4, 2, 3))
    assert_trees_close(hessians(fft), hessians(jnp.fft))


def test_one_call_serves_nested_vmaps(monkeypatch):
    shapes, original = [], scipy.fft.dctn
    x = random_array(np.random.default_rng(0), (2, 3, 4, 5))
    expected = original(x, axes=(0, 2)).transpose(3, 1, 0, 2)
    monkeypatch.setattr(
        scipy.fft, "dctn", lambda x, **k: shapes.append(x.shape) or original(x, **k)
    )
    assert_trees_close(jax.vmap(jax.vmap(fft.dctn, 1), 3)(x), expected)
    assert shapes == [(5, 3, 2, 4)]


@pytest.mark.parametrize("name", ["ifftn", "rfftn", "irfftn", "idstn", "fht"])
def test_check(name):
    x = random_array(np.random.default_rng(0), (3, 4))
    kwargs = {"dln": 0.1, "mu": 1.0} if name == "fht" else {"s": (4, 3)}
    jaxbind.check(getattr(fft, name), x, kwargs=kwargs)


@pytest.mark.parametrize("name", fft.__all__)
def test_signature_is_scipys(name):
    def parameters(module):
        return [
            (p.name, p.default)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert parameters(fft) == parameters(scipy.fft)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: fft.fft(x, plan=object()), NotImplementedError, "plan="),
        (lambda x: fft.fft(x, n=-1), ValueError, "number of data points"),
        (lambda x: fft.irfft(x[:, :1]), ValueError, "number of data points"),
        (lambda x: fft.fft(x, norm="unit"), ValueError, "norm"),
        (lambda x: fft.fftn(x, axes=(0, -2)), ValueError, "repeated axis"),
        (lambda x: fft.fftn(x, s=(2,), axes=(0, 1)), ValueError, "agree"),
        (lambda x: jax.vmap(lambda row: fft.fft(row, axis=-2))(x), ValueError, "out of bounds"),
        (lambda x: jax.vmap(lambda a: fft.fht(a, 0.1, 0))(x[0]), ValueError, "out of bounds"),
        (lambda x: fft.rfft(1j * x), TypeError, "real array"),
        (lambda x: fft.dct(x, type=5), ValueError, "type"),
        (lambda x: fft.dct(x, type=1, n=1), ValueError, "2 points"),
        (lambda x: jax.jit(fft.fht)(x, 0.1, 0.0), TypeError, "dln is traced"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((2, 3)))


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize(("norm", "orthogonalize"), [("ortho", False), (None, True)])
def test_complex_input_with_orthogonalize_follows_scipy_in_both_modes(name, norm, orthogonalize):
    options = {"norm": norm, "orthogonalize": orthogonalize}
    z = np.array([1 + 1j, 2 - 1j, 3 + 0.5j, -1j])

    @jax.jit
    def jacobians(z):
        ours = [lambda z, kind=kind: getattr(fft, name)(z, kind, **options) for kind in (1, 2, 3)]
        return [[mode(f, holomorphic=True)(z) for mode in (jax.jacfwd, jax.jacrev)] for f in ours]

    for kind, both in zip((1, 2, 3), jacobians(z)):
        matrix = getattr(scipy.fft, name)(np.eye(4, dtype=complex), kind, axis=0, **options)
        np.testing.assert_allclose(both, [matrix, matrix], atol=1e-13)
