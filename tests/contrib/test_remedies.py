"""A binding's errors and warnings advise only what its user can do."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator
from support.ops import run

import jaxbind
from jaxbind._kernels.definition import latest_named
from jaxbind.contrib import jaxducc0
from jaxbind.contrib.onnx import load
from jaxbind.contrib.scipy import fft, linalg, signal, sparse, special  # noqa: F401

# What only the author of an op can change.
FOR_AUTHORS = re.compile(
    r"jax_jvp|derivatives=|\bjvp=|out=|fixed=|Differences\(|jaxbind\.(bind|linear|elementwise)"
    r"|write the rule|positional argument"
)
X, MATRIX = np.array([0.5, 1.0, 2.0]), scipy.sparse.diags_array([1.0, 2.0, 3.0])
GRID = dict(
    pixsize_x=0.004, pixsize_y=0.004, npix_x=32, npix_y=32, epsilon=1e-5, do_wgridding=False
)


def assert_advises(words, call, *args):
    with pytest.raises(Exception, match=words) as caught:
        run(call, *args)
    assert not FOR_AUTHORS.search(str(caught.value))


def grad(f, order=1):
    return grad(jax.grad(f), order - 1) if order else f


def gridded(scale=1.0, **options):
    op = jaxducc0.get_wgridder(**GRID, **options)
    return op(scale * np.eye(3), 1e9 * X, np.ones((32, 32)))[0].real.sum()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (grad(lambda n: special.spherical_jn(n, 2.0)), "n is an integer"),
        (grad(lambda k: special.bdtr(k, 5, 0.5)), "k is an integer"),
        (grad(lambda k: special.pdtri(k, 0.5)), "k is an integer"),
        (grad(lambda k: special.lambertw(2.0, k).real), "k is an integer"),
        (grad(lambda v: special.kv(v, 2.0), 3), "respect to v.*two orders at most"),
        (grad(lambda a: special.gammaincinv(a, 0.5), 3), "respect to a.*two orders at most"),
        (grad(gridded), "dirty only"),
    ],
)
def test_a_missing_derivative(f, words):
    assert_advises(words, f, 1.0)


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("mu", lambda t: fft.fht(X, 0.1, t)),
        ("workers", lambda t: fft.fft(X, workers=t)),
        ("type", lambda t: fft.dct(X, t)),
        ("tol", lambda t: special.lambertw(X, tol=t)),
        ("sigma", lambda t: sparse.eigsh(MATRIX, 1, sigma=t)),
        ("v0", lambda t: sparse.eigsh(MATRIX, 1, v0=t * X)),
        ("inorm", lambda t: jaxducc0.c2c(X, inorm=t)),
        ("nside", lambda t: jaxducc0.get_healpix_sht(t, 1, 1, 0)),
        ("wgt", lambda t: gridded(wgt=t * jnp.ones((3, 3)))),
    ],
)
def test_a_traced_option(name, f):
    assert_advises(f"{name} is traced.*constant", jax.jit(f), 1)


@pytest.fixture
def square(tmp_path):
    """Loads a model of x * x, with or without the model of its vjp."""
    graphs = {
        "f": "(double x, double w) => (double y) { y = Mul(x, x) }",
        "vjp": """(double x, double y_grad) => (double x_grad)
            { slope = Add(x, x) x_grad = Mul(slope, y_grad) }""",
    }
    for name, graph in graphs.items():
        text = f'<ir_version: 10, opset_import: ["": 18]> g {graph}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)

    def square(vjp=False, **options):
        model = load(tmp_path / "f", vjp=tmp_path / "vjp" if vjp else None, **options)
        return lambda x, w=1.0: model(x, w)["y"]

    return square


def in_loop(f):
    """JAX moves the call out of this loop, since it is the same in each step."""
    return lambda x: jax.lax.fori_loop(0, 2, lambda _, total: total + f(x), 0.0)


@pytest.mark.parametrize(
    ("options", "works", "fails", "words"),
    [
        ({}, 0, grad, "vjp= or finite_differences=True to load"),
        ({"vjp": True}, 1, jax.jacfwd, "reverse mode only"),
        ({"vjp": True}, 1, lambda f: jax.jit(jax.jacfwd(f)), "reverse mode only"),
        ({"vjp": True}, 1, lambda f: grad(in_loop(f), 2), "reverse mode only"),
        ({"vjp": True}, 1, lambda f: grad(lambda w: f(1.0, w)), "does not return 'w_grad'"),
        ({"finite_differences": 1e-5}, 1, lambda f: grad(f, 2), "fixed step"),
        ({"finite_differences": True}, 2, lambda f: grad(f, 3), "second order only"),
        ({"vjp": True, "finite_differences": 1e-5}, 2, lambda f: grad(f, 3), "second order only"),
    ],
)
def test_a_derivative_that_a_model_lacks(square, options, works, fails, words):
    f = square(**options)
    np.testing.assert_allclose(grad(f, works)(3.0), [9, 6, 2][works], rtol=1e-6)
    assert_advises(words, fails(f), 3.0)


def test_an_operator_with_the_wrong_dtype():
    op = sparse.as_op(LinearOperator((3, 3), lambda x: 1j * x, dtype=float))
    assert_advises("dtype=complex", op, X)


def test_an_inexact_derivative_of_a_special_function():
    # Only for a negative integer a is this a polynomial, and so real beyond z = 1.
    with pytest.warns(jaxbind.InexactDerivativeWarning, match="hyp2f1.*stop_gradient") as caught:
        assert np.isnan(jax.grad(special.hyp2f1)(-2.0, 1.0, 2.0, 3.0))
    assert not FOR_AUTHORS.search(str(caught[0].message))


def test_no_binding_can_be_warned_to_pass_calls_jax():
    ours = [each for name, each in latest_named.items() if name.startswith("jaxbind.contrib.")]
    assert len(ours) > 400
    assert [each.name for each in ours if each.may_call_jax()] == []
