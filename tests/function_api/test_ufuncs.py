"""`elementwise` calls a ufunc's compiled loop, and gets what calling the ufunc gives."""

import itertools

import jax
import numpy as np
import pytest
import scipy.special
from support.ops import random_array, run

import jaxbind
from jaxbind._kernels.python.ufuncs import ElementwiseFunction

rng = np.random.default_rng(0)
NUMPY = """
    add subtract multiply divide floor_divide remainder divmod power float_power maximum fmin
    arctan2 hypot logaddexp copysign nextafter heaviside ldexp less equal logical_and sin tan
    arccosh exp expm1 log sqrt cbrt absolute sign rint reciprocal conjugate modf frexp isnan signbit
"""
SCIPY = """
    jv yv kv hankel1 j0 erf erfi wofz gamma loggamma psi beta airy fresnel sici ellipj expit
    hyp2f1 eval_legendre eval_hermite eval_jacobi expn betainc gammaincinv owens_t elliprf xlogy
"""
UFUNCS = [getattr(np, name) for name in NUMPY.split()]
UFUNCS += [getattr(scipy.special, name) for name in SCIPY.split()]
SHAPES = [(3, 1), (17,), (), (2, 1, 17)]


@pytest.fixture
def python_calls(monkeypatch):
    """The ops whose function is called through Python."""
    names, original = [], ElementwiseFunction.python_call

    def spy(code, spec):
        names.append(code.name)
        return original(code, spec)

    monkeypatch.setattr(ElementwiseFunction, "python_call", spy)
    return names


def loops(ufunc, dtypes):
    """The inputs of the ufunc's own loops that have one precision, and at least one float."""
    for types in ufunc.types:
        inputs, outputs = (list(map(np.dtype, part)) for part in types.split("->"))
        floats = [dtype for dtype in inputs + outputs if dtype.kind in "fc"]
        is_known = all(dtype in dtypes or dtype.kind == "b" for dtype in inputs + outputs)
        is_even = len({np.finfo(dtype).bits for dtype in floats}) == 1
        if is_known and is_even and any(dtype.kind in "fc" for dtype in inputs):
            yield inputs


def assert_same(actual, expected):
    for a, e in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        # NumPy's vector and scalar paths may round differently, and strides choose between them.
        rtol = 4 * np.finfo(e.dtype).eps if e.dtype.kind in "fc" else 0
        np.testing.assert_allclose(a, e, rtol=rtol, strict=True)


@pytest.mark.filterwarnings("ignore:floating point number truncated")
@pytest.mark.parametrize(
    ("x64", "dtypes"), [(True, ["f8", "c16", "f2", "i8"]), (False, ["f4", "c8", "i4"])]
)
def test_every_loop_is_called_directly_with_broadcasting(x64, dtypes, python_calls):
    cases = [
        (ufunc, [np.asarray(2 * random_array(rng, s, d)) for s, d in zip(SHAPES, inputs)])
        for ufunc in UFUNCS
        for inputs in loops(ufunc, list(map(np.dtype, dtypes)))
    ]
    assert len(cases) > len(UFUNCS)
    ops = {ufunc: jaxbind.elementwise(ufunc) for ufunc in UFUNCS}
    with jax.enable_x64(x64):
        program = jax.jit(lambda arrays: [ops[f](*args) for (f, _), args in zip(cases, arrays)])
        results = run(program, [args for _, args in cases])
    with np.errstate(all="ignore"):
        for (ufunc, args), result in zip(cases, results):
            assert_same(result, ufunc(*args))
    assert not python_calls


def test_every_mix_of_shapes_is_bit_for_bit(python_calls):
    shapes = [(), (1,), (0,), (2, 1), (5000, 1, 1)]
    pairs = [
        (random_array(rng, a), random_array(rng, b)) for a, b in itertools.product(shapes, shapes)
    ]
    pairs = [(a, b) for a, b in pairs if a.size * b.size <= 10_000]
    op = jaxbind.elementwise(scipy.special.iv)
    results = jax.jit(lambda pairs: [op(*pair) for pair in pairs])(pairs)
    for pair, result in zip(pairs, results):
        np.testing.assert_array_equal(result, scipy.special.iv(*pair), strict=True)
    assert not python_calls


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(
    ("ufunc", "args"),
    [
        (np.sqrt, [np.arange(4)]),
        (np.gcd, [np.arange(4), 6]),
        (np.ldexp, [0.3, np.arange(4)]),
        (scipy.special.jv, [np.arange(4), 0.3 + 1j]),
        (scipy.special.eval_legendre, [np.arange(180, 184), 0.25]),
        (scipy.special.eval_hermite, [np.arange(4), 0.25]),
    ],
)
def test_integers_and_python_numbers(ufunc, args, x64):
    expected = ufunc(*args)
    with jax.enable_x64(x64):
        result = jaxbind.elementwise(ufunc)(*args)
        assert result.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
    np.testing.assert_allclose(result, expected, rtol=0 if x64 else 1e-6)


def test_special_values():
    x = np.array([np.nan, np.inf, -np.inf, -0.0, 5e-324, -1, 1e308])
    for ufunc in (np.sqrt, np.log1p, scipy.special.gamma):
        with np.errstate(all="ignore"):
            expected = ufunc(x)
        np.testing.assert_array_equal(jaxbind.elementwise(ufunc)(x), expected)


def test_an_integer_loop_reports_its_fault():
    with pytest.raises(jax.errors.JaxRuntimeError, match="negative integer powers"):
        run(jaxbind.elementwise(np.power), 2, -1)
