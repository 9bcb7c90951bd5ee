"""C and C++ routines, by their own signatures."""

import ctypes
import functools
import os
import subprocess

import cffi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import run
from support.process import isolated

import jaxbind
from jaxbind import native

C = r"""
#include <assert.h>
#include <complex.h>
#include <stdbool.h>
#include <stdlib.h>
typedef double real;
typedef enum { PLAIN, TWICE = 2 } Mode;
enum { WIDTH = 2 };
typedef struct { float gain; int shift; double weights[2]; } Options;
static double total;
void step(int m, int n, const real a[m][n], const double x[restrict n], double y[m]);
void step(int m, int n, const real a[m][n], const double x[restrict n], double y[m]) {
  for (int i = 0; i < m; ++i) for (int j = 0; j < n; ++j) y[i] += a[i][j] * x[j];
}
int smooth(size_t n, const double* x, double* y, double* work) {
  for (size_t i = 0; i < n; ++i) work[n + i] = x[i] + x[(i + 1) % n];
  for (size_t i = 0; i < n; ++i) y[i] = work[n + i] / 2;
  return n < 2 ? 7 : 0;
}
double complex turn(double complex z, Mode mode, bool negate, const char* word) {
  return (negate ? -z : z) * I * (mode == TWICE ? 2 : 1) + (word[0] == 'y');
}
Options apply(Options o, int n, const int x[WIDTH * n + 1], long* sum) {
  for (int i = 0; i <= 2 * n; ++i) *sum += x[i] + o.shift;
  o.gain *= 2, o.weights[1] += o.weights[0];
  return o;
}
double add(double x) { return total += x; }
double peek(double x) { return total + x; }
double leave(double x) { if (x > 1) exit(3); assert(x >= 0); return x; }
void reverse(int n, double y[n], const double x[n]) {
  for (int i = 0; i < n; ++i) y[i] += x[n - 1 - i];
}
void narrow(signed char n, const double x[n], int m, int k, double y[m * k]) {}
double power(double x, int n) { return n ? x * power(x, n - 1) : 1; }
void table(double** rows) {}
static double hidden(double x) { return x; }
"""


@functools.cache
def routine(name, **parameters):
    return native.routine(C, name, parameters=parameters)


def test_extents_typedefs_and_conversions():
    a, x = np.arange(6).reshape(2, 3), np.array([1, -0.5, 2])
    assert repr(routine("step")) == "<jaxbind routine step(a, x) -> y>"
    np.testing.assert_array_equal(routine("step")(np.asfortranarray(a), list(x)), a @ x)
    for dtype in (jnp.float64, jnp.float32, jnp.float16, jnp.bfloat16):
        y = jaxbind.bind(routine("step"))(a, jnp.asarray(x, dtype))
        assert y.dtype == np.float64 and np.array_equal(y, a @ x)


def test_a_double_routine_with_x64_off(x64_off):
    y = jaxbind.bind(routine("step"))(jnp.ones((1, 3)), jnp.array([1e8, 1, -1e8]))
    assert y.dtype == np.float32 and y[0] == 1


def test_pointers_scratch_and_status():
    roles = {"x": "in[n]", "y": "out[n]", "work": "scratch[2*n]", "return": "status"}
    smooth = jaxbind.bind(routine("smooth", **roles))
    np.testing.assert_array_equal(smooth(jnp.arange(3.0)), [0.5, 1.5, 1])
    with pytest.raises(jax.errors.JaxRuntimeError, match="status return is 7"):
        run(smooth, jnp.ones(1))


def test_complex_numbers_enums_bools_and_strings():
    turn = jaxbind.bind(routine("turn"))
    assert turn(1 + 2j, mode="TWICE", negate=True, word="yes") == 5 - 2j
    assert turn(3.0, mode=0, negate=False, word="no") == 3j


def test_structs_are_dicts():
    apply = jaxbind.bind(routine("apply", sum="out"))
    total, options = apply({"shift": 10, "gain": 1.5, "weights": np.array([1.0, 2])}, np.arange(5))
    assert total == 60 and options["gain"] == 3 and list(options["weights"]) == [1, 3]
    with pytest.raises(jax.errors.JaxRuntimeError, match="a value of x does not fit"):
        run(apply, options, np.array([2**40]))
    with pytest.raises(ValueError, match=r"extents \[\(?2 \* n\)? \+ 1\] make \(3,\)"):
        apply(options, np.arange(4))
    with pytest.raises(TypeError, match="must be a dict with the keys"):
        apply({"gain": 1.0}, np.arange(5))


def test_routines_of_one_source_share_globals():
    routine("add")(2.0)
    assert routine("peek")(1.0) == 3


def test_inout_is_in_place_and_the_callers_array_stays():
    op = jaxbind.bind(routine("reverse", y="inout"))
    x = jnp.arange(4.0)
    assert "output_operand_alias" in jax.jit(op).lower(x, x).as_text()
    for y in (
        op(x, x),
        jax.jit(lambda x: op(*[x + 0.0] * 2))(x),
        routine("reverse", y="inout")(x, x),
    ):
        np.testing.assert_array_equal(y, [3, 3, 3, 3])
    rows = jax.vmap(op, (None, 0))(x, jnp.ones((2, 4)))
    np.testing.assert_array_equal(rows, [x + 1, x + 1])
    np.testing.assert_array_equal(x, np.arange(4))


@isolated
def test_exit_fails_the_call_and_the_process_lives():
    leave = jaxbind.bind(routine("leave"))
    for x, message in [(2.0, r"called exit\(3\)"), (-1.0, "assertion `x >= 0`")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            run(leave, x)
    assert leave(0.5) == 0.5


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "error", "message"),
    [
        ("step", [np.ones((2, 3)), np.ones(4)], {}, ValueError, r"x has the shape \(4,\).*n=3"),
        ("step", [np.ones((2, 3)), np.ones(3) * 1j], {}, TypeError, "x is complex128"),
        ("step", [np.ones(3), np.ones(3)], {}, ValueError, r"declared as the extents \[m, n\]"),
        ("step", [np.ones(3)], {}, TypeError, r"Call it as step\(a, x\)"),
        ("step", [np.ones((2, 3)), np.ones(3)], {"n": 2}, ValueError, "arguments make it 3"),
        ("step", [np.ones((2, 3)), np.ones(3)], {"N": 2}, TypeError, "no keyword 'N'"),
        ("narrow", [np.ones(128)], {"m": 1, "k": 1}, OverflowError, "n would be 128"),
        ("narrow", [np.ones(1)], {"m": 2**16, "k": 2**16}, OverflowError, "routine's integers"),
        ("narrow", [np.ones(1)], {"m": -1, "k": 1}, ValueError, "negative"),
        ("narrow", [np.ones(1)], {"m": 1}, TypeError, "needs the keyword k="),
        ("narrow", [np.ones(1)], {"m": 1, "k": 1.5}, TypeError, "must be an integer"),
    ],
)
def test_mistakes_stop_while_tracing(name, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(functools.partial(jaxbind.bind(routine(name)), **kwargs), *args)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("smooth", {}, r'parameters=\{"x": "in\[...\]", "y": "out\[...\]"'),
        ("table", {}, "parameter 'rows' is a pointer to a pointer"),
        ("hidden", {}, "Remove `static`"),
        ("absent", {}, "declares no such routine"),
        ("step", {"z": "in"}, "none of its parameters"),
        ("step", {"y": "out[k]"}, "'k' is none of its parameters"),
        ("step", {"y": 'out[n]); system("x"'}, "Give a role"),
        ("step", {"n": "out"}, 'can only be "in"'),
    ],
)
def test_refusals(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        routine(name, **parameters)


def test_extents_must_hold_what_the_routine_declares():
    with pytest.raises(ValueError, match=r"but it declares \[m\]"):
        routine("step", y="out[m - 1]")(np.ones((2, 3)), np.ones(3))


def test_cpp_with_namespaces_references_and_exceptions(tmp_path):
    file = tmp_path / "my model.CPP"
    text = """\ufeff#include <complex>
#include <stdexcept>
namespace model::flow {
struct Options { double gain = 1; };
enum class Sign : short { plus = 1, minus = -1 };
std::complex<double> scale(const std::complex<double>& z, const Options& o, Sign sign,
                           float& size) {
\tif (o.gain < 0) throw std::domain_error("negative gain");
\tsize = std::abs(z);
\treturn z * o.gain * double(sign);
}
}"""
    file.write_bytes(text.replace("\n", "\r\n").encode())
    scale = jaxbind.bind(native.routine(file, "flow::scale", parameters={"size": "out"}))
    assert scale(3 + 4j, {"gain": 2.0}, sign="minus") == (5, -6 - 8j)
    with pytest.raises(jax.errors.JaxRuntimeError, match="negative gain"):
        run(scale, 1j, {"gain": -1.0}, sign=1)


def test_an_inline_function_in_a_header(tmp_path):
    (tmp_path / "half.h").write_text("static inline float half(float x) { return x / 2; }")
    assert native.routine(tmp_path / "half.h", "half")(3.0) == 1.5


def test_elementwise():
    x, n = np.linspace(1, 2, 3)[:, None], np.arange(4)
    power = jaxbind.elementwise(routine("power", n="in"), finite_differences=True)
    np.testing.assert_allclose(power(x, n), x**n)
    np.testing.assert_allclose(jax.grad(power)(2.0, 3), 12, 1e-8)
    np.testing.assert_allclose(jaxbind.elementwise(routine("power"))(x, n=2), x**2)


def test_compiled_functions_of_numbers_are_no_kernels():
    import numba

    libm, ffi = ctypes.CDLL("libm.so.6"), cffi.FFI()
    libm.ldexp.argtypes, libm.ldexp.restype = (ctypes.c_double, ctypes.c_int), ctypes.c_double
    ffi.cdef("double ldexp(double, int);")
    opened = ffi.dlopen("libm.so.6")
    jitted = numba.cfunc("float64(float64, int32)")(lambda x, n: x * 2.0**n)
    for function in (libm.ldexp, opened.ldexp, jitted):
        with pytest.raises(TypeError, match=r"declared `float64 f\(float64, int32\)`"):
            native.kernel(function)
        np.testing.assert_array_equal(jaxbind.elementwise(function)(1.5, np.arange(3)), [1.5, 3, 6])
    with pytest.raises(TypeError, match="set argtypes and restype"):
        jaxbind.elementwise(libm.sin)


@pytest.mark.parametrize("kind", ["so", "a"])
def test_a_header_and_a_built_library(kind, tmp_path):
    name, header = f"ramp_{kind}", tmp_path / "ramp.h"
    header.write_text(f"void {name}(int n, float by, float y[n]);")
    (tmp_path / "it.c").write_text(
        f"void {name}(int n, float by, float* y) {{ while (n--) y[n] = by * n; }}"
    )
    subprocess.run(["cc", "-fPIC", "-c", "it.c"], cwd=tmp_path, check=True)
    command = ["ar", "rcs"] if kind == "a" else ["cc", "-shared", "-o"]
    subprocess.run([*command, f"libramp.{kind}", "it.o"], cwd=tmp_path, check=True)
    ramp = native.routine(header, name, flags=[f"-L{tmp_path}"], libraries=["ramp"])
    np.testing.assert_array_equal(jaxbind.bind(ramp)(0.5, n=3), [0, 0.5, 1])


def test_an_edit_that_changes_only_the_declaration_is_seen(tmp_path):
    file = tmp_path / "first.c"
    for size in (2, 3):
        file.write_text(f"void first(double x, double y[{size}]) {{ y[0] = x; }}")
        assert native.routine(file, "first")(1.0).shape == (size,)


@pytest.mark.parametrize("thread_safe", [False, True])
def test_elementwise_spreads_over_threads_only_if_it_may(thread_safe):
    source = """
    #include <pthread.h>
    #include <unistd.h>
    double thread(double x) { if (x) usleep(1000); return pthread_self(); }
    """
    op = jaxbind.elementwise(native.routine(source, "thread"), thread_safe=thread_safe)
    threads = np.unique(jax.jit(op)(1.0 * (np.arange(200_000) % 2000 == 0)))
    assert (len(threads) > 1) == (thread_safe and len(os.sched_getaffinity(0)) > 1)


def test_c_in_a_file_with_the_suffix_of_cpp(tmp_path):
    file = tmp_path / "LAST.C"
    file.write_text("double last(int n, const double x[n]) { return x[n - 1]; }")
    with pytest.raises(RuntimeError, match='for C, pass language="c"'):
        native.routine(file, "last")
    assert native.routine(file, "last", language="c")(np.arange(3.0)) == 2
