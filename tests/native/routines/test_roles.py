"""Roles that the compiler's analysis finds, and the protection of what is only to be read."""

import ast
import functools
import os

import jax
import numpy as np
import pytest
from support.requirements import require

import jaxbind
from jaxbind import native

FORTRAN = {
    "main.f90": """
subroutine root(x, y, ierr)
  real(8) x, y
  ierr = 0
  call require_positive(x, ierr)
  if (ierr /= 0) return
  y = sqrt(x)
end
subroutine model(n, a, b, total, state, count, word)
  real(8) a(n), b(n), total, state(n)
  integer count
  character(*) word
  call twice(n, a, b)
  total = 0
  do i = 1, n
    total = total + a(i)
  end do
  if (word == 'step') state = state + a
  count = count + 1
end
subroutine upper(n, a, u)
  real(8) a(n, n), u(n, n)
  do j = 1, n
    u(:j, j) = a(:j, j)
  end do
end
subroutine solve(n, a, b, x, info)
  integer, intent(in) :: n
  real(8), intent(in) :: a(n, n), b(n)
  real(8), intent(out) :: x(n)
  integer ipiv(n)
  x = b
  call dgesv(n, 1, a, n, ipiv, x, n, info)
end
subroutine inverse(a, x, info)
  real(8), intent(in) :: a
  real(8), intent(out) :: x
  x = 1
  call dposv("U", 1, 1, a + 0, 1, x, 1, info)
end
subroutine explain(x, text)
  character(*) text
  text = merge('yes', 'no ', x > 0)
end
module sections
contains
  subroutine tail(a, b)
    real(8) a(:), b(size(a))
    call copy(a(size(a):1:-1), b)
  end subroutine
  subroutine copy(from, to)
    real(8) from(:), to(:)
    do i = 1, size(from)
      to(i) = from(i)
    end do
  end subroutine
  pure integer function interior(n)
    integer, intent(in) :: n
    interior = n - 2
  end function
  pure integer function abs(n)
    integer, intent(in) :: n
    abs = n - 2
  end function
  pure integer function size_i4(a)
    real, intent(in) :: a(:)
    size_i4 = 1
  end function
end module
subroutine inner(n, x, a, b, c)
  use sections
  integer, intent(in) :: n
  real, intent(in) :: x(n)
  real, intent(out) :: a(interior(n)), b(abs(n)), c(size_i4(x))
end
""",
    "helpers.f90": """
subroutine require_positive(x, ierr)
  real(8) x
  if (x < 0) ierr = 1
end
subroutine twice(n, from, to)
  real(8) from(*), to(*)
  to(:n) = 2 * from(:n)
end
""",
}
C = """
#include <stdbool.h>
#include <string.h>
struct Job { const double* from; double* to; };
double* kept;
__attribute__((noinline)) double dot(double* a, double* b) { return a[0] * b[0] + a[1] * b[1]; }
double length(double p[2]) { return dot(p, p); }
void relax(int n, const double f[n], double u[n], double r[n]) {
  for (int i = 0; i < n; ++i) u[i] += 0.5 * (f[i] - u[i]), r[i] = f[i];
}
void halves(int n, const double* x, double* y, double* w) {
  for (int i = 0; i < 2 * n; ++i) w[i] = x[i % n];
  for (int i = 0; i < n; ++i) y[i] = w[i] + w[n + i];
}
void spread(double x, int n, int first, int count, double y[n]) {
  for (int i = first; i < first + count; ++i) y[i] += x;
}
__attribute__((noinline)) void run(struct Job* job) { job->to[0] = job->from[1]; }
__attribute__((noinline)) void clear_kept(void) { kept[0] = 0; }
static void (*volatile indirect)(double*) = (void (*)(double*))clear_kept;
double by_struct(const double x[2]) { struct Job job = {x, (double*)x}; run(&job); return 1; }
double by_global(const double x[2]) { kept = (double*)x; clear_kept(); return 1; }
double by_pointer(const double x[2]) { indirect(kept = (double*)x); return 1; }
double by_memcpy(const double x[2]) { memcpy((void*)x, x + 1, sizeof *x); return 1; }
double by_integer(const double x[2]) { *(double*)((size_t)x & ~7ul) = 0; return 1; }
double last(int n, const double x[n], bool writes) { return writes ? ((double*)x)[n - 1]++ : 0; }
double consume(double* store) { return *store /= 2; }
float old(x, y, c) float x, y; char c; { return x * y + c; }
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    for name, text in FORTRAN.items():
        (folder / name).write_text(text)
    return [folder / name for name in FORTRAN]


@pytest.fixture(params=os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split())
def fortran(request, monkeypatch, files):
    require(request.param)
    monkeypatch.setenv("FC", request.param)
    return lambda name, **roles: native.routine(files, name, parameters=roles, libraries=["lapack"])


@functools.cache
def c(name, **parameters):
    return native.routine(C, name, parameters=parameters)


def suggested(make, *args, **kwargs):
    with pytest.raises(ValueError, match="parameters=") as caught:
        make(*args, **kwargs)
    return ast.literal_eval(str(caught.value).partition("parameters=")[2])


def test_an_error_flag_without_intent_is_a_result(fortran):
    root = fortran("root")
    assert root(4.0) == (2, 0) and root(-4.0) == (0, 1)


def test_only_what_is_read_and_written_is_asked_for_and_the_dict_then_works(fortran):
    roles = suggested(fortran, "model", B="out[n]")
    both = {"state": "in|out|inout|scratch", "count": "in|out|inout|scratch|status"}
    assert roles == {"B": "out[n]", **both}
    model = fortran("model", **roles | dict.fromkeys(both, "inout"))
    b, total, state, count = model([1.0, 2], [10.0, 20], 5, word="step")
    assert (list(b), total, list(state), count) == ([2, 4], 3, [11, 22], 6)


def test_an_integer_that_is_both_stays_a_keyword_if_all_else_has_a_role(fortran):
    model = fortran("model", a="in", b="out", total="out", state="inout")
    with pytest.raises(RuntimeError, match="wrote to count"):
        model([1.0], [1.0], count=0, word="")


def test_sections_of_assumed_shape_arrays_are_followed(fortran):
    assert list(fortran("tail")([1.0, 2, 3])) == [3, 2, 1]


def test_an_inferred_output_must_be_written_in_full(fortran):
    a = np.arange(1.0, 5).reshape(2, 2)
    with pytest.raises(RuntimeError, match=r'only 3 of the 4 elements of u.*"out".*"inout"'):
        fortran("upper")(a)
    np.testing.assert_array_equal(fortran("upper", u="out")(a), np.triu(a))


def test_a_declared_input_is_protected_from_a_library(fortran):
    a = jax.numpy.array([[1.0, 2], [3, 4]])
    solve = jaxbind.bind(fortran("solve", info="status"), on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="wrote to a"):
        assert np.isnan(jax.vmap(solve, (None, 0))(a, np.ones((3, 2)))).all()
    assert a.tolist() == [[1, 2], [3, 4]]


def test_an_integer_without_a_verdict_is_compared_after_the_call(fortran):
    inverse = fortran("inverse")
    assert inverse(4.0, info=0) == 0.25
    with pytest.raises(RuntimeError, match=r'wrote to info.*"status"'):
        inverse(0.0, info=0)


def test_a_string_that_is_written_is_not_lost_in_silence(fortran):
    with pytest.raises(ValueError, match="'text' is a string that it may write"):
        fortran("explain")


def test_the_users_functions_in_extents_are_not_taken_for_intrinsics(fortran):
    assert suggested(fortran, "inner") == dict.fromkeys("abc", "out[...]")


def test_a_c_array_that_is_only_read_is_an_input():
    assert c("length")([3.0, 4]) == 25


def test_too_many_arguments_name_the_array_that_may_need_inout():
    with pytest.raises(TypeError, match=r'no value for u, since.*\{"u": "inout"\}'):
        c("relax")(np.ones(2), np.full(2, 3.0))


@pytest.mark.parametrize("way", ["struct", "global", "pointer", "memcpy", "integer"])
def test_no_way_of_writing_to_an_input_escapes(way):
    x = np.array([1.0, 2])
    with pytest.raises(RuntimeError, match="wrote to x"):
        c(f"by_{way}")(x)
    assert list(x) == [1, 2]


def test_an_address_that_goes_into_a_parallel_loop_is_not_lost():
    source = """
    double fill(int n, double y[n], double x) {
      #pragma omp parallel for num_threads(2)
      for (int i = 0; i < n; ++i) y[i] = x;
      return y[0];
    }"""
    y, first = native.routine(source, "fill", flags=["-fopenmp"])(2.0, n=3)
    assert list(y) == [2, 2, 2] and first == 2


def test_inputs_are_protected_at_any_size_and_in_every_call():
    x, last = np.zeros(300_000), c("last", writes="in")
    assert last(x, False) == 0
    with pytest.raises(RuntimeError, match="wrote to x"):
        last(x, True)
    assert not x.any()
    with pytest.raises(RuntimeError, match="wrote to store"):
        c("consume", store="in")(1.0)


def test_a_write_past_an_extent_names_the_parameter():
    halves = c("halves", x="in[n]", y="out[n]", w="scratch[n]")
    for size in (1, 100, 100, 200_000):
        with pytest.raises(RuntimeError, match="past the end of w"):
            halves(np.ones(size))
    assert list(c("spread")(2.0, n=3, first=1, count=2)) == [0, 2, 2]
    with pytest.raises(RuntimeError, match="past the end of y"):
        c("spread")(2.0, n=3, first=0, count=100_000)
    with pytest.raises(RuntimeError, match="before the start of y"):
        c("spread")(2.0, n=3, first=-1, count=2)


def test_an_old_style_definition_gets_doubles():
    assert c("old")(2.0, 3.0, c=1) == 7


def test_bool_as_a_keyword_of_c23():
    source = "double pick(bool first, double a, double b) { return first ? a : b; }"
    flags = ["-std=gnu2x", "-include", "stdbool.h"]
    assert native.routine(source, "pick", flags=flags)(1.0, 2.0, first=False) == 2
