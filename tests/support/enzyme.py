"""Small routines from x[n] to y[n], with Enzyme's derivatives."""

import contextlib
import ctypes
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from jaxbind.native._enzyme import driver, generation, kernel, verification
from support.ops import assert_trees_close

X = np.array([0.7, 1.3, 0.4, 1.9])


def in_c(body, before="", language="c", flags=(), **options):
    """The body starts in line 3, if nothing comes before it."""
    source = (
        "#include <math.h>\n#include <stdlib.h>\n"
        f"{before}void f(int n, const double* x, double* y) {{ {body} }}"
    )
    roles = {"x": "in[n]", "y": "out[n]"}
    routine = jaxbind.native.routine(source, "f", language=language, parameters=roles, flags=flags)
    return jaxbind.bind(routine, autodiff="enzyme", **options)


def in_fortran(body, **options):
    """The body starts in line 4."""
    source = (
        "subroutine f(n, x, y)\nimplicit real(8) (a-h, o-z)\n"
        f"intent(in) :: n, x; intent(out) :: y; dimension x(n), y(n)\n{body}\nend"
    )
    routine = jaxbind.native.routine(source, "f", language="fortran", **options)
    return jaxbind.bind(routine, autodiff="enzyme")


@contextlib.contextmanager
def _setting(name, value):
    variable = ctypes.c_int.in_dll(ctypes.CDLL(generation.runtime()), name)
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def unchecked():
    """Inside it, reverse mode is not compared with forward mode."""
    return _setting("jaxbind_is_checked", 0)


def no_fallback():
    """Inside it, every disagreement between the modes is an error."""
    return _setting("jaxbind_most_columns", 0)


def unverified():
    """Inside it, a first call is neither rehearsed nor compared with differences."""
    return mock.patch.object(verification, "verify", return_value=verification.Outcome(True))


def spoil(monkeypatch, code, modes=(True,)):
    """Runs `code` after each pass in reverse mode, or in the modes with these `is_reverse`.

    It sees the pointers `p` of driver.py. For a routine from x to y, `p[LAST]` is y's last shadow.
    """
    source = kernel.kernel_source

    def spoilt(interface, module, wanted):
        text = source(interface, module, wanted)
        for role in (role for role in wanted.roles if role.is_reverse in modes):
            name = kernel.suffixed(driver.DERIVATIVE, role)
            text += f"""static void (*right_{name})(const int64_t*, void**);
            static void spoilt_{name}(const int64_t* v, void** p) {{
              enum {{ LAST = {4 * role.order - 1} }}; right_{name}(v, p); {code} }}
            __attribute__((constructor)) static void spoil_{name}(void) {{
              right_{name} = {name}, {name} = spoilt_{name}; }}"""
        return text

    monkeypatch.setattr(kernel, "kernel_source", spoilt)


def assert_derivatives(op, twin, x=X, order=1, tolerance=1e-11):
    def derivatives(f):
        second = [jax.hessian(lambda x: jnp.sum(f(x) ** 2))] * (order == 2)
        return jax.jit(lambda x: [g(x) for g in (f, jax.jacfwd(f), jax.jacrev(f), *second)])(x)

    assert_trees_close(derivatives(op), derivatives(twin), tolerance)
