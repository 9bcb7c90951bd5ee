"""A library's state: `setup`, `fresh`, workers, stops, threads, and results that depend on it."""

import importlib
import itertools
import os
import pickle
import subprocess
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import run
from support.requirements import require

import jaxbind
from jaxbind import native

FORTRAN = """
module leaf
  real(8), allocatable :: work(:), table(:), weights(:, :)
  real(8) :: unit = 1
contains
  subroutine initialise(u)
    real(8), intent(in) :: u
    unit = u
    allocate(table(2))
    table = [1, 2]
    weights = spread(table, 1, size(table))
  end subroutine
  subroutine model(x, y)
    real(8), intent(in) :: x
    real(8), intent(out) :: y
    allocate(work(3))
    if (x < 0) stop 'negative'
    work = x
    y = unit * sum(work)
    deallocate(work)
  end subroutine
  real(8) function consume(x)
    real(8), intent(in) :: x
    table = table + x
    weights = weights + x
    consume = sum(table) + sum(weights)
    deallocate(table, weights)
  end function
end module
subroutine decay(k, t, y)
  real(8), intent(in) :: k, t
  real(8), intent(out) :: y
  logical, save :: first = .true.
  real(8), save :: rate
  common /space/ scratch(2)
  real(8) scratch
  if (first) rate = exp(-k)
  first = .false.
  scratch = t
  y = rate**scratch(2)
end
subroutine tabulated(x, y)
  real(8), intent(in) :: x
  real(8), intent(out) :: y
  real(8), allocatable, save :: coefficients(:)
  common /space/ scratch(2)
  real(8) scratch
  if (.not. allocated(coefficients)) coefficients = [2, 3]
  scratch = coefficients * [x, x**2]
  y = sum(scratch)
end
subroutine large_local(x, y)
  real(8), intent(in) :: x
  real(8), intent(out) :: y
  real(8) work(100, 100)
  work = x
  do k = 1, 20
    work = sqrt(work * work + (k - k))
  end do
  y = sum(work) / size(work)
end
"""
C = """
#include <math.h>
#include <stdlib.h>
static double unit = 1, total, seen, cached;
void set_unit(double u) { unit = u; }
double density(double x) { if (x < 0) exit(1); return unit * x; }
double add(double x) { return total += x; }
double lazy(double x) { if (fabs(x - seen) > 1e-5) cached = x * x, seen = x; return cached; }
"""
CPP = """
#include <string>
#include <vector>
static char huge[1 << 26];
std::vector<double> history(2, 1.0);
std::string last = "a text that is too long to stay inside the object";
double grow(double x, int i) {
  static std::vector<double> calls;
  calls.push_back(x), history[0] += x, history.resize(100, 0), last += last;
  return history[0] + calls.size() + last.size() + ++huge[i];
}
"""
_copies = itertools.count()


def library(source, language):
    """Routines of a library with variables of its own. Only the link differs between them."""
    flags = [f"-Wl,--defsym=copy={next(_copies)}"]
    return lambda name, **more: native.routine(source, name, language=language, flags=flags, **more)


@pytest.fixture(params=os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split())
def fortran(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("FC", request.param)
    return library(FORTRAN, "fortran")


def rows_of(routine, *xs):
    with pytest.warns(jaxbind.FailedCallWarning):
        return np.asarray(jax.vmap(jaxbind.bind(routine, on_error="nan"))(jnp.array(xs)))


def test_after_a_stop_the_library_starts_afresh_and_runs_its_setup(fortran):
    np.testing.assert_array_equal(rows_of(fortran("model"), 1.0, -1, 2), [3, np.nan, 6])

    runs, initialise = [], fortran("initialise")

    def setup():
        runs.append(initialise(10.0))

    model = fortran("model", setup=setup)
    assert not runs
    np.testing.assert_array_equal(rows_of(model, 1.0, -1, 2, 3), [30, np.nan, 60, 90])
    assert len(runs) == 2

    consume = fortran("consume", setup=setup, fresh=True)
    assert [consume(x) for x in (1.0, 1.0, 2.0)] == [15, 15, 21] and len(runs) == 2


def test_state_that_is_kept_fails_differences_and_workspace_does_not(fortran):
    decay = jaxbind.bind(fortran("decay"), finite_differences=True)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"through `rate`\. Pass fresh=True"):
        run(jax.value_and_grad(decay), 1.0, 2.0)
    with pytest.raises(jaxbind.CheckError, match=r"(?s)through `rate`.*fresh=True"):
        jaxbind.check(decay, 1.0, 2.0)
    assert decay(5.0, 2.0) == pytest.approx(np.exp(-2))  # the tests have left its state alone

    fresh = jaxbind.bind(fortran("decay", fresh=True), finite_differences=True)
    assert jax.grad(fresh)(3.0, 2.0) == pytest.approx(-2 * np.exp(-6))
    tabulated = jaxbind.elementwise(fortran("tabulated"), finite_differences=True)
    assert jax.grad(tabulated)(2.0) == pytest.approx(14)


def test_a_large_local_array_on_threads(fortran):
    large_local, results = fortran("large_local"), {}
    op = jax.jit(jax.vmap(jaxbind.bind(large_local, thread_safe=True)))
    x = jnp.arange(1.0, 65)
    threads = [threading.Thread(target=lambda i=i: results.update({i: op(i * x)})) for i in (1, 2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    np.testing.assert_allclose([results[1], results[2]], [x, 2 * x])


def test_state_that_was_set_by_hand(tmp_path):
    c = library(C, "c")
    density, set_unit = c("density"), c("set_unit")
    set_unit(1000.0)
    assert jax.grad(jaxbind.bind(density, finite_differences=True))(2.0) == pytest.approx(1000)
    with pytest.raises(Exception, match=r"workers would not get.*`unit`.*setup="):
        run(jaxbind.bind(density, timeout=60), 2.0)
    with pytest.raises(ValueError, match=r"a bundle would not get.*`unit`"):
        jaxbind.export(jaxbind.bind(density), 2.0, path=tmp_path / "bundle")
    with pytest.warns(RuntimeWarning, match="cannot start.*`unit`"), pytest.raises(RuntimeError):
        density(-1.0)
    assert density(2.0) == 2000
    sets_itself = jaxbind.bind(lambda x: (set_unit(3.0), density(x))[1], workers=1)
    assert sets_itself(2.0) == 6
    assert jaxbind.bind(c("add"), workers=1)(2.0) == 2  # it does not read that variable
    with pytest.warns(RuntimeWarning, match="fresh=True, which undoes.*`unit`"):
        assert c("density", fresh=True)(2.0) == 2

    # Each routine gets its own setup, here and in a worker.
    ten, five = (c("density", setup=lambda u=u: set_unit(u)) for u in (10.0, 5.0))
    assert [ten(1.0), five(1.0), ten(1.0)] == [10, 5, 10]
    assert jaxbind.bind(five, timeout=60)(2.0) == 10
    assert five(1.0) == 5 and set_unit(7.0) is None
    with pytest.raises(Exception, match="workers would not get"):
        run(jaxbind.bind(five, timeout=60), 2.0)
    with pytest.warns(RuntimeWarning, match="afresh for its setup, which undoes.*`unit`"):
        assert ten(1.0) == 10
    with pytest.raises(ValueError, match="setup= and fresh=True need Python"):
        jaxbind.export(jaxbind.bind(ten), 2.0, path=tmp_path / "bundle")
    with pytest.raises(RuntimeError, match="its setup raised ZeroDivisionError"):
        c("density", setup=lambda: 1 / 0)(1.0)
    assert ten(1.0) == 10


def test_a_setup_may_call_an_op_in_a_program_that_jax_would_run_in_the_background():
    source = "double u; double set(double x) { return u = x; } double get(double x) { return u; }"
    matrix = jnp.ones((300, 300))

    def in_large_program(name, **options):
        op = jaxbind.bind(native.routine(source, name, **options))
        return jax.jit(lambda a: op((a @ a)[0, 0]))

    get = in_large_program("get", setup=lambda: in_large_program("set")(matrix).block_until_ready())
    assert get(matrix) == 300


def test_cpp_objects_and_large_arrays_are_put_back():
    grow = native.routine(CPP, "grow", language="c++", fresh=True, parameters={"i": "in"})
    rows = jax.vmap(jaxbind.bind(grow, thread_safe=True))(jnp.ones(50), jnp.arange(50) // 2 << 20)
    assert set(rows.tolist()) == {2 + 1 + 2 * 49 + 1}


def test_a_running_total_and_a_loose_cache_are_found():
    c = library(C, "c")
    assert [pickle.loads(pickle.dumps(c("add", fresh=True)))(1.0) for _ in range(2)] == [1, 1]
    for name, variable, options in [("add", "total", {"workers": 1}), ("lazy", "cached", {})]:
        op = jaxbind.bind(c(name), finite_differences=True, **options)
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"through.* `{variable}`"):
            run(jax.grad(op), 1.0)


def test_workers_run_the_build_that_the_parent_has(tmp_path):
    file = tmp_path / "model.c"
    file.write_text("double f(double x) { return 2 * x; }")
    routines = [native.routine(source, "f") for source in (file, tmp_path)]
    file.write_text("double f(double x) { return 3 * x; } and this does not compile")
    assert [jaxbind.bind(each, workers=1)(1.0) for each in routines] == [2, 2]


def test_state_set_by_hand_is_noticed_in_a_routine_that_a_module_holds(tmp_path, monkeypatch):
    (tmp_path / "m.c").write_text(
        "double u; void set(double x) { u = x; } double f() { return u; }"
    )
    (tmp_path / "holds_routine.py").write_text(
        f"import jaxbind, pathlib\nSOURCE = pathlib.Path({str(tmp_path / 'm.c')!r})\n"
        "f = jaxbind.native.routine(SOURCE, 'f')\ndef g(x): return x * f()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("holds_routine")
    native.routine(module.SOURCE, "set")(2.0)
    with pytest.raises(Exception, match=r"workers would not get.*`u`"):
        run(jaxbind.bind(module.g, workers=1), 1.0)


def test_a_folder_has_one_state_that_grows(tmp_path):
    files = {
        "a.c": "double a = 1; void set(double x) { a = x; } double next(void) { return ++a; }",
        "b.c": "extern double a; static double b; double both(double x) { return a + (b += x); }",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def setup():
        native.routine(tmp_path, "set")(10.0)

    assert native.routine(tmp_path, "next", setup=setup)() == 11
    assert native.routine(tmp_path, "both")(1.0) == 12
    both = native.routine(tmp_path, "both", setup=setup, fresh=True)
    assert [both(1.0), both(2.0)] == [11, 12]


KEEPING_C = """
typedef struct { double a, b; } Pair;
static const double* tables[2];
static const Pair* pair;
static const char* text;
void keep(int k, int n, const double t[n], const Pair* p, const char* s) {
  tables[k] = t, pair = p, text = s;
}
double total(double x) { return x * (tables[0][1] + tables[1][1] + pair->b + text[0]); }
"""
KEEPING_FORTRAN = """
module keeping
  type pair
    real(8) :: a, b
  end type
  real(8), pointer :: table(:), factor
  type(pair), pointer :: kept
contains
  subroutine keep(t, p, f)
    real(8), intent(in), target :: t(:), f
    type(pair), intent(in), target :: p
    table => t
    kept => p
    factor => f
  end subroutine
  real(8) function total(x)
    real(8), intent(in) :: x
    total = x * factor * (sum(table) + kept%b)
  end function
end module
"""


def test_a_set_up_routine_in_c_may_keep_the_addresses_of_its_arguments():
    keep, total = (native.routine(KEEPING_C, name, language="c") for name in ("keep", "total"))
    for scale in (1.0, 2.0):  # only the first call with some extents has guard bands
        for k in (0, 1):
            keep(np.full(2, scale * (k + 1)), {"a": 0.0, "b": 10 * scale}, k=k, s="A")
        assert total(1.0) == 13 * scale + ord("A")


def test_a_set_up_routine_in_fortran_may_keep_pointers_to_its_arguments(fortran):
    keep, total = map(library(KEEPING_FORTRAN, "fortran"), ("keep", "total"))
    for scale in (1.0, 2.0):
        keep(np.full(3, scale), {"a": 0.0, "b": 10 * scale}, 2.0)
        assert total(1.0) == 26 * scale


def test_the_state_of_a_shared_library(tmp_path):
    (tmp_path / "air.c").write_text(C)
    subprocess.run(["cc", "-shared", "-fPIC", "air.c", "-o", "libair.so"], cwd=tmp_path, check=True)
    options = {"language": "c", "libraries": [str(tmp_path / "libair.so")]}
    set_unit = native.routine("void set_unit(double u);", "set_unit", **options)

    def density(**more):
        return native.routine("double density(double x);", "density", **options, **more)

    set_unit(1000.0)
    with pytest.raises(Exception, match=r"workers would not get.*libair.*'set_unit'.*setup="):
        run(jaxbind.bind(density(), timeout=60), 2.0)
    with pytest.raises(ValueError, match=r"fresh=True cannot put back.*libair"):
        density(fresh=True)
    assert jaxbind.bind(density(setup=lambda: set_unit(5.0)), timeout=60)(2.0) == 10


def test_a_callback_of_the_same_library_never_runs_in_the_wrong_state():
    c = library(C + "double twice(double f(double), double x) { return f(x) + f(2 * x); }", "c")
    set_unit, add = c("set_unit"), c("add", fresh=True)
    setups = [lambda u=u: set_unit(u) for u in (10.0, 100.0)]
    ten, hundred = (c("density", setup=setup) for setup in setups)
    assert c("twice")(1.0, f=hundred) == 300
    for routine, message in [(ten, "Give the same setup="), (add, "`total` cannot be put back")]:
        for f in (routine, lambda x, routine=routine: routine(x)):
            with pytest.raises(RuntimeError, match=message):
                c("twice", setup=setups[1])(1.0, f=f)
    assert c("twice", setup=setups[0])(1.0, f=ten) == 30


def test_a_routine_is_a_callback_on_the_threads_of_its_own_library():
    source = """
    double gain = 3;
    double scaled(double x) { return gain * x; }
    double total(double f(double), double x) {
      double sum = 0;
      #pragma omp parallel for reduction(+:sum) num_threads(2) schedule(static, 1)
      for (int i = 1; i < 3; ++i) sum += f(i * x);
      return sum;
    }"""
    total, scaled = (native.routine(source, e, flags=["-fopenmp"]) for e in ("total", "scaled"))
    assert total(1.0, f=scaled) == 9


def test_a_callback_may_call_its_own_library_in_a_program_that_jax_would_run_in_the_background():
    source = "double u; double set(double x) { return u = x; }"
    source += "double apply(double f(double), double x) { return f(x) + u; }"
    apply, op = native.routine(source, "apply"), jaxbind.bind(native.routine(source, "set"))
    large = jax.jit(lambda a: op((a @ a)[0, 0]))
    assert apply(1.0, f=lambda x: large(jnp.full((300, 300), x))) == 600
