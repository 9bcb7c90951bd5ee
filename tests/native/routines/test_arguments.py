"""Optional arguments, generics, names, statuses, extents, structures, and what is refused."""

import functools
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run
from support.requirements import require

import jaxbind
from jaxbind.native import routine

FORTRAN = """
module types
  type grid
    real(8) :: weights(2, 0:2)
    logical :: is_on = .true.
  end type
  type, extends(grid) :: circle
    real(8) :: r
  end type
  type model
    type(grid) :: grid
    real(8), allocatable :: u(:), spare(:, :)
    character(4) :: title = 'none'
  end type
  type handle
    real(8), pointer :: p(:)
  end type
  interface circle
    module procedure make
  end interface
contains
  type(circle) function make(d)
    real(8), intent(in) :: d
    make%r = d / 2
    make%weights = d
  end function
end module

module m
  use types
  private :: norm_1, norm_2, norm_single
  interface norm
    module procedure norm_1, norm_2, norm_single
  end interface
contains
  function scaled(x, factor, shift, twice, message, h) result(y)
    real(8), intent(in) :: x
    real(8), intent(in), optional :: factor, shift
    logical, intent(in), optional :: twice
    character(*), intent(out), optional :: message
    type(handle), optional :: h
    real(8) :: y
    y = 7 * x
    if (present(factor)) y = factor * x
    if (present(shift)) y = y + shift
    if (present(twice)) y = 2 * y
    if (present(message) .or. present(h)) y = -1
  end function
  real(8) function norm_1(x)
    real(8), intent(in) :: x(:)
    norm_1 = sum(abs(x))
  end function
  real(8) function norm_2(a)
    real(8), intent(in) :: a(:, :)
    norm_2 = maxval(a(1, :))
  end function
  real function norm_single(x)
    real, intent(in) :: x(:)
    norm_single = -1
  end function
  subroutine advance(s, dt)
    class(model), intent(inout) :: s
    real(8), intent(in) :: dt
    if (s%grid%is_on) s%u = s%u**2 * dt + s%grid%weights(2, 0)
    if (allocated(s%spare)) s%u = 0
    if (dt < 0) s%u = [s%u, dt]
  end subroutine
  subroutine use_handle(x, h)
    real(8), intent(in) :: x
    class(*) :: h
  end subroutine
end module

subroutine stencil(p, c, level, a, powers, copy, info, message, shift)
  use types
  integer, intent(in) :: p, level
  real(8), intent(in) :: c(-p:p), a(:, :)
  real(8), intent(out) :: powers(0:2**level), copy(size(a, kind=8))
  integer, intent(out) :: info
  character(20), intent(out) :: message
  type(grid), intent(in), optional :: shift
  powers = c(p)
  copy = reshape(a, [size(a)])
  if (present(shift)) copy = copy + shift%weights(1, 1)
  info = nint(c(0))
  message = 'done'
end subroutine
"""
CPP = """
struct Inner { float gain; double weights[2]; };
struct Outer { Inner inner; int shift; Outer* next; };
struct __attribute__((packed)) Tight { char sign; double size; };
struct Solver;
struct Earth { static double gravity(double h); double mass(double r) const; };
double Earth::gravity(double h) { return 9.8 - h; }
template <typename T> T twice(T x) { return 2 * x; }
double nested(const Outer& o, char side) {
  return o.next ? -1 : o.inner.gain * o.inner.weights[side == 'R'] + o.shift;
}
double area(double r) { return 3 * r * r; }
double area(double a, double b) { return a * b; }
double tight(Tight t) { return t.size; }
double solve(Solver* solver, double x) { return x; }
const char* version(double x, double* y) { *y = x; return "1"; }
"""
CONTAINERS = """
#include <array>
#include <span>
#include <vector>
struct Mesh { std::vector<double> x; std::array<double, 2> ends; };
std::vector<double> squares(const Mesh& mesh, std::span<const float> add,
                            std::vector<int>& counts) {
  std::vector<double> y;
  for (double x : mesh.x) if (x < 9) y.push_back(x * x + mesh.ends[1] + add[0]);
  counts[0] += add.size();
  return y;
}
"""
COMPILERS = os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split()


@pytest.fixture(params=COMPILERS)
def fortran(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("FC", request.param)
    return functools.partial(routine, FORTRAN, language="fortran")


cpp = functools.partial(routine, CPP, language="c++")


def test_optional_arguments_and_names(fortran):
    scaled = fortran("m::scaled")
    assert repr(scaled).endswith("scaled(x, factor=None, shift=None, twice=None) -> return>")
    op = jaxbind.bind(scaled, finite_differences=True, fixed=1)
    assert scaled(2.0) == op(2.0) == op(2.0, None) == jaxbind.elementwise(scaled)(2.0) == 14
    assert op(2.0, 3.0, 1.0, twice=False) == 14
    gradient = jax.jit(jax.grad(lambda x, s: op(shift=s**2, x=x), (0, 1)))(2.0, 3.0)
    np.testing.assert_allclose(gradient, (7, 6), 1e-8)
    with pytest.raises(TypeError, match="x both by position and by name"):
        op(1.0, x=2.0)
    with pytest.raises(TypeError, match="got 0 positional arguments, and no x"):
        op(shift=2.0)


def test_a_generic_is_resolved_by_ranks_and_dtypes(fortran):
    norm = fortran("norm")
    op = jaxbind.bind(pickle.loads(pickle.dumps(norm)))
    a = np.array([[1.0, -4], [3, 2]])
    assert (norm(a[0]), op(a=a), op(a[0].astype("f"))) == (5, 1, -1)
    np.testing.assert_array_equal(jax.vmap(op)(a), [5, 5])
    with pytest.raises(TypeError, match=r"(?s)none of its procedures.*norm\(a\): a is float64"):
        op(1.0)


def test_derived_types(fortran):
    made = fortran("circle")(4.0)
    assert made["r"] == 2 and made["is_on"] and made["weights"].shape == (2, 3)

    advance = fortran("advance", parameters={"s.title": "null"})
    op = jaxbind.bind(advance, finite_differences=True)
    grid = {"weights": jnp.arange(6.0).reshape(2, 3), "is_on": True}
    state = {"grid": grid, "u": jnp.array([1.0, 2]), "spare": None}
    assert_trees_close(op(state, 0.5), state | {"u": np.array([3.5, 5])}, 1e-15)
    gradient = jax.grad(lambda s: op(s, 0.5)["u"].sum(), allow_int=True)(state)
    np.testing.assert_allclose(gradient["u"], [1, 2], 1e-8)
    np.testing.assert_allclose(gradient["grid"]["weights"], [[0, 0, 0], [2, 0, 0]], atol=1e-8)
    with pytest.raises(RuntimeError, match=r"s\.u is not allocated with its extents"):
        advance(state, -1.0)
    with pytest.raises(ValueError, match=r'field s.title is a string.*\{"s.title": "null"\}'):
        fortran("advance")
    with pytest.raises(ValueError, match=r"(?s)'h' is of a derived.*call_use_handle\(x\)"):
        fortran("use_handle")


def test_extents_statuses_and_a_type_outside_any_module(fortran):
    parameters = {"info": "status < 1 or status > 2", "message": "scratch"}
    op = jaxbind.bind(fortran("stencil", parameters=parameters))
    a, shift = np.arange(6.0).reshape(2, 3), {"weights": np.ones((2, 3)), "is_on": False}
    powers, copy = op(np.array([0.0, 1, 5]), a, shift, level=2)
    assert list(powers) == [5] * 5 and list(copy) == list(a.T.ravel() + 1)
    for status in (0, 3):
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"status info is {status}"):
            run(functools.partial(op, level=0), np.full(1, float(status)), a, shift)
    with pytest.raises(ValueError, match=r"c has the shape \(2,\)"):
        op(np.ones(2), a, shift, level=1)
    with pytest.raises(OverflowError):
        op(np.ones(1), a, shift, level=10**9)
    with pytest.raises(ValueError, match=r'pass parameters=\{"message": "scratch"\}'):
        fortran("stencil")


def test_nested_structs_and_a_char():
    nested = jaxbind.bind(cpp("nested", parameters={"o.next": "null"}))
    outer = {"inner": {"gain": 2.0, "weights": np.array([3.0, 4])}, "shift": 1}
    assert (nested(outer, side="L"), nested(o=outer, side="R")) == (7, 9)
    with pytest.raises(TypeError, match=r"keys \['inner.gain', 'inner.weights', 'shift'\]"):
        nested({"inner": 1.0, "shift": 1}, side="L")


def test_containers():
    parameters = {"counts": "inout", "return": "out[size(counts)]"}
    squares = routine(
        CONTAINERS, "squares", parameters=parameters, language="c++", flags=["-std=c++20"]
    )
    mesh = {"x": np.array([1.0, 2]), "ends": np.array([0.0, 10])}
    counts, y = jaxbind.bind(squares)(mesh, np.full(3, 0.5), np.array([1, 1]))
    assert list(counts) == [4, 1] and list(y) == [11.5, 14.5]
    with pytest.raises(RuntimeError, match="return has 1 elements after the call"):
        squares(mesh | {"x": np.array([1.0, 9])}, np.ones(1), [1, 1])


def test_static_methods_overloads_and_a_dropped_pointer():
    assert cpp("Earth::gravity")(0.8) == 9
    area = jaxbind.bind(cpp("area"))
    assert (area(2.0), area(2.0, b=5.0)) == (12, 10)
    areas, x = jaxbind.elementwise(cpp("area")), np.array([1.0, 2])
    assert list(areas(x)) == [3, 12] and list(areas(x, b=x + 1)) == [2, 6]
    assert cpp("version", parameters={"return": "scratch", "y": "out"})(3.0) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tight", "'t' is a packed or aligned struct"),
        ("solve", r"opaque handle.*double call_solve\(double x\) \{\n  Solver \* solver = /\*"),
        ("mass", r"method of a C\+\+ object.*Earth object\{.*object.mass\(r\)"),
        ("twice", r"a template.*double call_twice\(double x\).*twice<double>\(x\)"),
        ("version", r'To drop it, pass parameters=\{"return": "scratch"\}'),
        ("nested", r'\{"o.next": "null"\}'),
    ],
)
def test_what_stays_out_is_refused_with_a_remedy(name, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        cpp(name)
