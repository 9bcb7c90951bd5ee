"""What is refused, what is checked, and what is freed."""

import ctypes
import ctypes.util
import resource

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from support.enzyme import X
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind
from jaxbind.native._enzyme import driver
from jaxbind.native._enzyme.kernel import suffixed
from jaxbind.native._enzyme.numba_functions import kernel

pytestmark = pytest.mark.filterwarnings("error")

SINE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(
    ("sin", ctypes.CDLL(ctypes.util.find_library("m")))
)


def bound(function, **options):
    return jaxbind.bind(jaxbind.native.numba(function), autodiff="enzyme", **options)


def gradient(op):
    return jax.jit(jax.grad(lambda x: op(x).sum()))


def noisy(x):
    return x + np.random.normal()


def spectrum(x):
    return np.linalg.eigvalsh(np.diag(x))


def foreign(x):
    return x * SINE(x[0])


def bits(x):
    return x.view(np.int64).copy().view(np.float64)


def catching(x):
    try:
        return 1 / x
    except Exception:
        return 0 * x


@pytest.mark.parametrize(
    ("function", "deed", "remedy"),
    [
        (noisy, "draws random numbers", "Draw them outside"),
        (spectrum, "np.linalg.eigvalsh", "with loops"),
        (foreign, "uses a C function", "as an argument"),
        (bits, "reinterprets bits with view", "astype"),
        (catching, "catches exceptions", "if statement"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_refusal_names_the_line(function, deed, remedy):
    line = function.__code__.co_firstlineno + 1 + (function is catching)
    with pytest.raises(
        NotImplementedError, match=rf"{deed}.* line {line} of test_guards.*{remedy}"
    ):
        gradient(bound(function))(X)


def test_a_complex_argument_is_refused():
    with pytest.raises(NotImplementedError, match="complex argument or result"):
        jax.jvp(bound(lambda z: z), (1j,), (1j,))


def test_a_global_that_has_changed_fails_the_call_that_reads_it():
    table = np.array([2.0])

    @numba.njit
    def clipped(x):
        return x if x < 10 else table[0] * x

    op = bound(lambda x: clipped(x))
    assert op(20.0) == 40
    table[0] = 3
    slope = jax.jit(jax.grad(op))
    assert slope(1.0) == 1  # so the tests of the first call see nothing
    with pytest.raises(Exception, match="value that a global variable had"):
        slope(20.0).block_until_ready()


def test_the_first_call_refuses_bisection():
    def root(x):
        low, high = 0.0, 2.0
        while high - low > 1e-13:
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < x else (low, middle)
        return low

    with pytest.raises(
        Exception, match=r"function '.*root' with respect to x disagrees with finite"
    ):
        jax.jvp(bound(root), (2.0,), (1.0,))[1].block_until_ready()


def test_a_wrong_reverse_mode_is_replaced_or_fails(monkeypatch):
    source = kernel.kernel_source

    def spoilt(signature, epsilon, wanted):
        name = suffixed(driver.DERIVATIVE, wanted.role)
        return f"""{source(signature, epsilon, wanted)}
        static void (*right)(const int64_t*, void**);
        static void wrong(const int64_t* v, void** p) {{ right(v, p); ((double*)p[2])[0] += 1e-6; }}
        __attribute__((constructor)) static void spoil(void) {{
          right = {name}, {name} = wrong; }}"""

    monkeypatch.setattr(kernel, "kernel_source", spoilt)
    slopes = gradient(bound(lambda x: x * x))
    np.testing.assert_allclose(slopes(X), 2 * X, rtol=1e-14)
    with pytest.raises(Exception, match="reverse mode disagrees with its forward mode"):
        slopes(np.linspace(1, 2, 100)).block_until_ready()


def decay(u, steps):
    for _ in range(steps):
        loss = u * u
        u = u - 1e-4 * loss
    return u.copy()


@needs_resident_bytes
@isolated
def test_memory_is_freed():
    op = bound(decay)

    def tangent(u, steps):
        return jax.jvp(lambda u: op(u, steps=steps), (u,), (jnp.ones_like(u),))[1]

    u = np.linspace(0.5, 1, 2000)
    tangent(u, 1).block_until_ready()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # The steps solve u' = -u**2 up to t = 1. Their temporaries and tangents come to 640 MB.
    np.testing.assert_allclose(tangent(u, 10_000), 1 / (1 + u) ** 2, rtol=1e-3)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 64 << 10  # KiB

    slopes = gradient(lambda u: op(u, steps=2))
    loop = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, u: slopes(u), u[:600]))
    loop(100).block_until_ready()
    before = resident_bytes()
    np.testing.assert_allclose(loop(10_000), 1 - 4e-4, rtol=1e-6)
    assert resident_bytes() - before < 8 << 20  # one leaked array each time would be 48 MB
