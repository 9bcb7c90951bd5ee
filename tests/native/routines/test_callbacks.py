"""Procedure parameters, also those of Debian's MINPACK, cminpack and GSL, against SciPy."""

import ctypes
import functools
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from support.ops import run
from support.requirements import require

import jaxbind
from jaxbind.native import routine

MINPACK = """
interface
  subroutine hybrd1(fcn, n, x, fvec, tol, info, wa, lwa)
    integer n, info, lwa
    double precision x(n), fvec(n), tol, wa(lwa)
    external fcn
  end subroutine
  subroutine lmdif1(fcn, m, n, x, fvec, tol, info, iwa, wa, lwa)
    integer m, n, info, lwa, iwa(n)
    double precision x(n), fvec(m), tol, wa(lwa)
    external fcn
  end subroutine
end interface
"""
FCN = "subroutine fcn({}n, x, fvec, iflag); double precision x(n), fvec({}); end"
ROLES = {"x": "inout", "tol, fcn.x": "in", "fcn.fvec": "out", "fvec, wa, fcn.iflag": "scratch"}
FORTRAN = """
module ode
  abstract interface
    pure subroutine slope(t, y, is_late, dy)
      real(8), intent(in) :: t, y(:, :)
      logical, intent(in) :: is_late
      real(8), intent(out) :: dy(:, :)
    end subroutine
  end interface
contains
  subroutine euler(f, y, dt, steps, report)
    procedure(slope) :: f
    real(8), intent(inout) :: y(:, :)
    real(8), intent(in) :: dt
    integer, intent(in) :: steps
    optional :: report
    interface
      subroutine report(step)
        integer, value :: step
      end subroutine
    end interface
    real(8) :: dy(size(y, 1), size(y, 2))
    do i = 1, steps
      call f((i - 1) * dt, y, i > 1, dy)
      y = y + dt * dy
      if (present(report)) call report(i)
    end do
  end subroutine
end module
"""
OUTSIDE = """
real(8) function midpoint(f, a, b)
  real(8), intent(in) :: a, b
  interface
    real(8) function f(x)
      real(8), intent(in) :: x
    end function
  end interface
  midpoint = (b - a) * f((a + b) / 2)
end function
real(8) function square(x)
  real(8), intent(in) :: x
  square = x**2
end function
"""
C = """
#include <pthread.h>
typedef double (*Function)(double x);
double twice(Function f, double x) { return f(f(x)); }
double root(double x) { return __builtin_sqrt(x); }
void cubic(int n, const double x[n], const double a[n], double y[n]) {
  for (int i = 0; i < n; ++i) y[i] = x[i] * x[i] * x[i] - a[i];
}
struct Job { Function f; double x; };
static void* work(void* job) { ((struct Job*)job)->x = ((struct Job*)job)->f(2); return 0; }
double on_a_thread(Function f, double x) {
  struct Job job = {f, x};
  pthread_t thread;
  pthread_create(&thread, 0, work, &job);
  pthread_join(thread, 0);
  return job.x + x;
}
void step(void (*f)(const double* y, double* dy), int n, const double y[n], double dy[n]) {
  f(y, dy);
}
"""
T = np.linspace(0, 2, 9)
DATA = 2 * np.exp(-0.7 * T) + 0.01 * np.cos(9 * T)


def cubic(x, a):
    return x**3 + x[::-1] - a


def misfit(p, t, y):
    return p[0] * np.exp(-p[1] * t) - y


@functools.cache
def hybrd1():
    parameters = ROLES | {
        "fcn": FCN.format("", "n"),
        "lwa": "= n*(3*n+13)/2",
        "info": "status != 1",
    }
    return routine(MINPACK, "hybrd1", parameters=parameters, libraries=["minpack"])


def test_hybrd1_under_transformations():
    a, solve = np.array([[2.0, 9], [3, 4]]), jaxbind.bind(hybrd1())
    expected = [scipy.optimize.fsolve(cubic, [1, 2], (row,), xtol=1e-12) for row in a]
    roots = jax.jit(jax.vmap(lambda a: solve(np.array([1.0, 2]), 1e-12, a, fcn=cubic)))(a)
    np.testing.assert_allclose(roots, expected, 1e-10)

    exact = jaxbind.implicit(solve, lambda x, tol, a, fcn: fcn(x, a))
    by_differences = jaxbind.bind(hybrd1(), finite_differences=True, fixed=(0, 1))
    inverse = np.linalg.inv(np.diag(3 * expected[0] ** 2) + np.eye(2)[::-1])
    for op, tolerance in ((exact, 1e-11), (by_differences, 1e-6)):
        jacobian = jax.jacrev(lambda a: op(np.array([1.0, 2]), 1e-12, a, fcn=cubic))(a[0])  # noqa: B023
        np.testing.assert_allclose(jacobian, inverse, tolerance)


def test_a_callback_may_call_jax_and_routines_and_get_pytrees():
    def nested(x, given):
        inner = hybrd1()(np.ones(1), 1e-12, given["a"], fcn=lambda y, a: y**2 - a)
        return jnp.sin(x - inner)

    root = jaxbind.bind(hybrd1())(np.full(1, 1.5), 1e-10, {"a": 4.0}, fcn=nested)
    np.testing.assert_allclose(root, [2], 1e-9)


def test_an_exception_fails_its_row_with_the_traceback():
    def picky(x, a):
        if a < 0:
            raise KeyError("negative")
        return x - a

    solve = functools.partial(jaxbind.bind(hybrd1()), np.ones(1), 1e-10, fcn=picky)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)fcn raised KeyError.*in picky"):
        run(solve, -1.0)
    lenient = jaxbind.bind(hybrd1(), on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="negative"):
        rows = jax.vmap(lambda a: lenient(np.ones(1), 1e-10, a, fcn=picky))(jnp.array([-1.0, 2]))
        np.testing.assert_allclose(rows, [[np.nan], [2]])
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"expected float64\[2\], got float64\[1\]"
    ):
        run(lambda x: lenient(x, 1e-10, fcn=lambda x: x[:1]), np.ones(2))
    with pytest.raises(RuntimeError, match="status info is"):
        hybrd1()(np.ones(1), 1e-10, fcn=lambda x: x**2 + 1)
    with pytest.raises(TypeError, match="fcn closes over a value that JAX is tracing"):
        jax.grad(lambda a: lenient(np.ones(1), 1e-10, fcn=lambda x: x - a)[0])(2.0)
    with pytest.raises(TypeError, match="Enzyme cannot differentiate a callback"):
        hybrd1().generated_derivatives()


def test_a_routine_as_the_callback_runs_without_python():
    given, events = routine(C, "cubic"), []
    solve = jax.jit(lambda a: jaxbind.bind(hybrd1())(np.ones(2), 1e-12, a, fcn=given))
    np.testing.assert_allclose(solve(np.array([8.0, 27])), [2, 3], 1e-10)
    sys.setprofile(lambda frame, event, _: events.append(frame.f_code.co_filename))
    try:
        solve(np.array([1.0, 64])).block_until_ready()
    finally:
        sys.setprofile(None)
    assert not any("_routines" in file for file in events)
    with pytest.raises(TypeError, match="does not fit that"):
        hybrd1()(np.ones(2), 1e-12, fcn=given)

    source = """subroutine fcn(n, x, fvec, iflag)
      double precision x(n), fvec(n)
      fvec = x**2 - 4
      if (x(1) > 9) iflag = -1
    end"""
    alike = routine(source, "fcn", parameters={"iflag": "inout"}, language="fortran")
    np.testing.assert_allclose(hybrd1()(np.ones(2), 1e-12, fcn=alike), [2, 2], 1e-10)


def test_lmdif1_of_minpack_and_of_cminpack():
    expected, _ = scipy.optimize.leastsq(misfit, [1, 1], (T, DATA), xtol=1e-12, ftol=1e-12)
    common, status = {"lwa": "= m*n + 5*n + m"}, "status < 1 or status > 4"
    parameters = ROLES | common | {"fcn": FCN.format("m, ", "m"), "iwa": "scratch", "info": status}
    fortran = routine(MINPACK, "lmdif1", parameters=parameters, libraries=["minpack"])
    parameters = common | {"p": "null", "x": "inout[n]", "fvec": "scratch[m]", "return": status}
    parameters |= {"iwa": "scratch[n]", "wa": "scratch[lwa]", "fcn_mn.x": "in[n]"}
    parameters |= {"fcn_mn.fvec": "out[m]", "fcn_mn.iflag": "scratch", "fcn_mn.return": "status"}
    header = "#include <cminpack-1/cminpack.h>"
    c = routine(header, "lmdif1", parameters=parameters, libraries=["cminpack"])
    for each, keyword in ((fortran, "fcn"), (c, "fcn_mn")):
        fitted = jaxbind.bind(each)(np.ones(2), 1e-12, T, DATA, m=len(T), **{keyword: misfit})
        np.testing.assert_allclose(fitted, expected, 1e-7)


def test_gsl_integration_qng():
    parameters = {"result, abserr": "out", "neval": "scratch", "return": "status"}
    header = "#include <gsl/gsl_integration.h>"
    qng = routine(header, "gsl_integration_qng", parameters=parameters, libraries=["gsl"])

    def f(x, k):
        return np.exp(-k * x**2)

    value, _ = jaxbind.bind(qng)(0.0, 1.0, 0.0, 1e-10, 3.0, f=f)
    np.testing.assert_allclose(value, scipy.integrate.quad(f, 0, 1, (3.0,))[0], 1e-12)


def test_erfa_warns_with_a_positive_status():
    parameters = {"deltat": "out", "return": "status < 0"}
    dat = routine("#include <erfa.h>", "eraDat", parameters=parameters, libraries=["erfa"])
    assert dat(0.0, iy=2017, im=6, id=1) == 37  # the leap seconds since 1972, plus 10
    assert dat(0.0, iy=1950, im=6, id=1) == 0  # a "dubious year", which has the status 1
    with pytest.raises(RuntimeError, match="status return is -2"):
        dat(0.0, iy=2017, im=13, id=1)


def test_c_pointers_threads_and_the_routines_own_extents():
    twice, libm = routine(C, "twice"), ctypes.CDLL("libm.so.6")
    libm.cbrt.argtypes, libm.cbrt.restype = [ctypes.c_double], ctypes.c_double
    libm.cbrtf.argtypes, libm.cbrtf.restype = [ctypes.c_float], ctypes.c_float
    np.testing.assert_allclose(jaxbind.bind(twice)(512.0, f=libm.cbrt), 2, 1e-15)
    with pytest.raises(TypeError, match=r"is called as `float64 f\(float64\)`"):
        twice(1.0, f=libm.cbrtf)
    with pytest.raises(TypeError, match="takes a callback"):
        jaxbind.elementwise(twice)(np.ones(2), f=np.square)
    threaded = routine(C, "on_a_thread")
    assert threaded(1.0, 5.0, f=lambda x, a: a * x) == 11
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        threaded(1.0, f=lambda x: 1 // 0)
    step = routine(C, "step", parameters={"f.y": "in[n]", "f.dy": "out[n]"})
    assert list(step([1.0, 2], f=np.negative)) == [-1, -2]


@pytest.mark.parametrize("compiler", os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split())
def test_fortrans_own_interfaces(compiler, monkeypatch):
    require(compiler)
    monkeypatch.setenv("FC", compiler)
    euler, steps = jaxbind.bind(routine(FORTRAN, "euler", language="fortran")), []
    y, a = np.arange(6.0).reshape(2, 3), np.arange(9.0).reshape(3, 3)

    def slope(t, y, is_late, a):
        assert is_late.dtype == bool
        return y @ a + t + is_late

    expected = y + 0.5 * (y @ a)
    expected += 0.5 * (expected @ a + 1.5)
    np.testing.assert_array_equal(euler(y, 0.5, a, f=slope, steps=2), expected)
    np.asarray(euler(y, 0.5, a, f=slope, steps=2, report=lambda i, a: steps.append(int(i))))
    assert steps == [1, 2]

    midpoint, square = (routine(OUTSIDE, n, language="fortran") for n in ("midpoint", "square"))
    assert midpoint(1.0, 3.0, f=square) == midpoint(1.0, 3.0, f=np.square) == 8
