"""Fortran routines, as gfortran and as flang read them."""

import os

import jax
import numpy as np
import pytest
from support.ops import run
from support.requirements import require

import jaxbind
from jaxbind import native

KINDS = "module kinds\ninteger, parameter :: dp = kind(1d0), two = 2\nend module\n"
BODY = """
subroutine Shapes(n, a, B, c, d, e)
  use kinds
  use iso_fortran_env
  integer, intent(in) :: n
  real(dp), intent(in) :: a(0:n, -1:0), B(2:, :)
  real(real64), intent(out) :: c(size(b, 2), max(1, two*n)/2), d(lbound(b, 1):ubound(b, 1))
  real*8, intent(inout) :: e(-n:size(b))
  c = a(1, -1)
  c(2, 1) = a(0, 0)
  d = b(:, 2)
  e(-n) = b(3, 1)
end subroutine
function Tally(word, letter, flag, mask, z, k) result(total)
  character(len=*), intent(in) :: word
  character(3) :: letter
  logical, intent(in) :: flag
  logical, intent(inout) :: mask(:)
  complex, intent(in), optional :: z
  integer(8), value :: k
  complex :: total(k + 1)
  total = z + len(word) + count(mask) + merge(10, 0, flag) + merge(100, 0, letter == 'N  ')
  mask = .not. mask
end function
"""
REST = """
subroutine halt(x, y)
  real, intent(in) :: x
  real, intent(out) :: y
  if (x > 2) error stop 'too large'
  if (x > 1) stop 4
  if (x > 0) stop
  y = x
end
subroutine takes_type(state)
  type pair; real x; end type
  type(pair) :: state
end
subroutine takes_callback(f)
  external f
end
"""
FIXED = """\ufeffC     A comment
      DOUBLE PRECISION FUNCTION TRACE(A, LDA,
     &                                N)
      IMPLICIT DOUBLE PRECISION (A-H, O-Z)
      DIMENSION A(LDA, *)
\tTRACE = OFFSET
      DO 10 I = 1, N
   10 TRACE = TRACE + A(I, I)
      END
"""


@pytest.fixture(autouse=True, params=os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split())
def compiler(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("FC", request.param)


@pytest.mark.parametrize("in_module", [False, True])
def test_arrays_logicals_strings_and_functions(in_module, tmp_path):
    files = [tmp_path / "model.f90", tmp_path / "kinds.F90"]
    files[0].write_text(f"module model\ncontains{BODY}end module" if in_module else BODY)
    files[1].write_text(KINDS)
    a, b, e = np.arange(8.0).reshape(4, 2), np.arange(10.0, 16).reshape(3, 2), np.zeros(10)
    shapes = native.routine(files, "SHAPES")
    for function in (shapes, jaxbind.bind(shapes)):
        c, d, updated = function(a, b, e)
        np.testing.assert_array_equal(c, [[2, 2, 2], [1, 2, 2]])
        np.testing.assert_array_equal(d, b[:, 1])
        assert updated[0] == 12 and not e.any()

    tally = jaxbind.bind(native.routine(files, "tally"))
    mask, total = tally(np.array([True, False]), 1j, word="four", letter="N", flag=True, k=1)
    assert list(mask) == [False, True] and list(total) == [115 + 1j] * 2
    with pytest.raises(ValueError, match=r"too long for character\(3\)"):
        tally(np.array([True]), 1j, word="", letter="NONE", flag=True, k=1)


def test_fixed_form_as_it_is_really_saved(tmp_path):
    file = tmp_path / "OLD CODE.FOR"
    file.write_bytes(FIXED.replace("\n", "\r\n").encode())
    with pytest.raises(ValueError, match=r'\{"a": "in\[lda, ...\]"\}'):
        native.routine(file, "trace", flags=["-DOFFSET=100"])
    trace = native.routine(file, "Trace", parameters={"A": "in[LDA, N]"}, flags=["-DOFFSET=100"])
    assert trace(np.arange(6.0).reshape(3, 2)) == 103


@pytest.mark.parametrize("count", [1, -1])
def test_lines_that_end_in_a_carriage_return_alone_are_refused(tmp_path, count):
    file = tmp_path / "old.f"
    file.write_bytes(FIXED.strip("\n").replace("\n", "\r", count).encode())
    with pytest.raises(ValueError, match=r"old\.f has lines that end in a carriage return"):
        native.routine(file, "trace")


def test_stop_fails_the_call():
    halt = jaxbind.bind(native.routine(REST, "halt", language="fortran"))
    for x, message in [(3.0, "`error stop too large`"), (2.0, "`stop 4`"), (1.0, "`stop")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            run(halt, x)
    assert halt(-1.0) == -1


def test_refusals():
    for name, message in [
        ("type", "'state' is of a derived type"),
        ("callback", "callback 'f' only as external"),
    ]:
        with pytest.raises(ValueError, match=message):
            native.routine(REST, f"takes_{name}", language="fortran")


def test_a_module_is_read_as_it_was_compiled(tmp_path):
    """A preprocessor would join the declaration to the comment, and leave `x` a default real."""
    file = tmp_path / "twice.f90"
    text = """\ufeffmodule m
contains
\telemental real(8) function twice(x)  ! in \xb5m, from C:\\
\t\treal(8) x
\t\tintent(in) x
\t\ttwice = 2 * x
\tend function
end module"""
    file.write_bytes(text.encode())
    x = np.array([0.1, 1 / 3])
    np.testing.assert_array_equal(jaxbind.elementwise(native.routine(file, "twice"))(x), 2 * x)


def test_a_matrix_updated_in_place_with_x64_off(x64_off):
    source = """
subroutine shift(a, first)
  real(8), intent(inout) :: a(2, 3)
  real(8), intent(out) :: first(3)
  first = a(1, :)
  a = cshift(a, 1, 2)
end"""
    shift = jaxbind.bind(native.routine(source, "shift", language="fortran"))
    a = jax.numpy.arange(6.0).reshape(2, 3)
    twice, first = jax.jit(lambda a: shift(shift(a)[0]))(a)
    assert twice.dtype == np.float32 and list(first) == [1, 2, 0]
    np.testing.assert_array_equal(twice, np.roll(a, -2, 1))
    np.testing.assert_array_equal(a.ravel(), np.arange(6))
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but it is declared with \(2, 3\)"):
        shift(a.T)


def test_a_wrong_role_of_in_fails_the_call_and_spares_the_array():
    source = "subroutine total(n, u, e)\nreal u(n)\nif (u(1) > 1) u = 2 * u\ne = sum(u)\nend"
    roles = {"u": "in", "e": "out"}
    op = jaxbind.bind(native.routine(source, "total", language="fortran", parameters=roles))
    assert op(np.ones(3, "f")) == 3
    u = jax.numpy.full(3, 2, "f")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r'wrote to u.*"inout"'):
        run(op, u)
    assert u.tolist() == [2, 2, 2]
