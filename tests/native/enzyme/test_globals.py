"""Routines with COMMON blocks, saved and static variables, and module data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from support.enzyme import X, assert_derivatives, in_c, in_fortran

import jaxbind
from jaxbind.native import routine

pytestmark = pytest.mark.filterwarnings("error")

EACH = "for (int i = 0; i < n; i++) "
FAILED = (jax.errors.JaxRuntimeError, ValueError)


def gradient(op, x=X):
    return np.asarray(jax.grad(lambda x: op(x).sum())(x))


def test_scratch_space_in_c_on_threads():
    op = in_c(
        f"static double w[9], *v; if (!v) v = malloc(99); calls++;"
        f"{EACH} v[i] = w[i] = x[i] * x[i];"
        f"{EACH} y[i] = w[i] * v[0];",
        "int calls;",
        thread_safe=True,
    )
    # The routine's own library has allocated `v` by now, and the derivative allocates its own.
    assert_derivatives(op, lambda x: x**2 * x[0] ** 2)
    rows = np.random.default_rng(0).uniform(0.5, 1, (200, 4))
    ours, theirs = (jax.vmap(jax.jacrev(f))(rows) for f in (op, lambda x: x**2 * x[0] ** 2))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    with pytest.raises(NotImplementedError, match=r"variable `[wv]` in line 3.*only first"):
        jax.hessian(op)(X)


def test_scratch_space_in_fortran():
    op = in_fortran(
        "common /store/ k, j, w(9)\ncommon t\nsave v\ndimension v(9)\n"
        "k = n; t = x(2)\nw(:k) = x**2\nv(:n) = w(:n) * t\ny = v(k:1:-1) * x"
    )
    assert_derivatives(op, lambda x: x[::-1] ** 2 * x[1] * x)


def test_functions_that_share_only_globals():
    # A function that calls itself is not inlined, and these get and return no float that varies.
    op = in_c(
        f"{EACH} w[i] = x[i]; sweep(n - 1); {EACH} y[i] = total(i, 1.0);",
        "double w[9]; void sweep(int i) { if (i) sweep(i - 1), w[i] *= sin(w[i - 1]); }"
        "double total(int i, double c) { return i < 0 ? c : cos(total(i - 1, c)) * w[i]; }",
    )

    def twin(x):
        w, totals = [x[0]], [1.0]
        for each in x[1:]:
            w.append(each * jnp.sin(w[-1]))
        for each in w:
            totals.append(jnp.cos(totals[-1]) * each)
        return jnp.stack(totals[1:])

    assert_derivatives(op, twin)


def test_a_variable_that_is_only_read_follows_the_library(tmp_path):
    source = """static double rate = 1; void set(double to) { rate = to; }
    double f(double x) { return rate * x * x * x; }"""
    set_rate, op = routine(source, "set"), jaxbind.bind(routine(source, "f"), autodiff="enzyme")
    slopes = jax.jit(lambda x: (jax.grad(op)(x), jax.hessian(op)(x)))
    with pytest.raises(ValueError, match="global variable `rate` in line 2"):
        jaxbind.export(jax.grad(op), 2.0, path=tmp_path / "bundle")
    for rate in (1.0, 5.0, -2.0):
        set_rate(rate)
        np.testing.assert_allclose(slopes(2.0), (12 * rate, 12 * rate))


MODEL = """
module tables
  real(8), allocatable :: weights(:, :), work(:)
end module
subroutine start(n, rate)
  use tables
  integer, intent(in) :: n
  real(8), intent(in) :: rate
  real(8) :: r, w, last
  common /all/ r, w(9), last, k
  if (allocated(work)) deallocate(weights, work)
  allocate(weights(0:n - 1, 2), work(n))
  weights = 1
  weights(:, 2) = [(rate * i, i = 1, n)]
  r = rate; k = 3; last = -1
end
subroutine f(n, x, y)
  use tables
  integer, intent(in) :: n
  real(8), intent(in) :: x(n)
  real(8), intent(out) :: y(n)
  real(8) :: r, w, last
  common /all/ r, w(9), last, k
  if (x(1) < 0) stop 'negative'
  if (sum(x * weights(:, 2)) /= last) w(:n) = r * x**k
  last = sum(x * weights(:, 2))
  work = w(:n) * weights(:, 2)
  y = work(n:1:-1) * x
end
"""


def model_twin(rate):
    return lambda x: (rate * x**3 * rate * jnp.arange(1, 5))[::-1] * x


@pytest.mark.parametrize("workers", [None, 1])
def test_setup_is_honoured(workers):
    start = routine(MODEL, "start", language="fortran")
    model = routine(MODEL, "f", language="fortran", setup=lambda: start(0.5, n=4))
    op = jaxbind.bind(model, autodiff="enzyme", workers=workers)
    # A pass that found the remembered result of the call before it would give no derivative.
    assert_derivatives(op, model_twin(0.5))
    with pytest.raises(FAILED, match="stop negative"):
        gradient(op, -X)
    np.testing.assert_allclose(gradient(op, 2 * X), gradient(model_twin(0.5), 2 * X))


def test_a_library_that_is_set_up_by_hand_again():
    source = MODEL.replace("if (sum(x * weights(:, 2)) /= last) ", "")
    start, model = (routine(source, name, language="fortran") for name in ("start", "f"))
    op = jaxbind.bind(model, autodiff="enzyme")
    compiled = jax.jit(jax.grad(lambda x: op(x).sum()))
    for rate in (0.5, 2.0, 0.5):
        start(rate, n=4)
        np.testing.assert_allclose(compiled(X), gradient(model_twin(rate)))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_result_that_depends_on_earlier_calls(fresh):
    source = """double f(double x) { static int first = 1; static double c;
      if (first) c = x * x, first = 0; return c * x; }"""
    op = jaxbind.bind(routine(source + " " * fresh, "f", fresh=fresh), autodiff="enzyme")
    if fresh:
        assert [jax.grad(op)(x) for x in (2.0, 3.0)] == [12, 27]
        return
    op(2.0)
    with pytest.raises(FAILED, match=r"earlier calls.*`c`.*fresh=True"):
        jax.grad(op)(3.0).block_until_ready()


def test_static_objects_that_a_function_constructs():
    op = in_c(
        "static const std::vector<double> w{2, 3, 4, 5}; static const double scale = exp(n);"
        f"{EACH} y[i] = scale * w[i] * x[i] * x[i];",
        "#include <vector>\n",
        "c++",
    )
    op(X)  # the routine's own library has constructed them by now
    assert_derivatives(op, lambda x: np.exp(4) * jnp.arange(2, 6) * x * x)


def test_library_calls_beside_a_variable_that_is_written():
    op = in_c(
        f"{EACH} y[i] = w[i] = lgamma(x[i]); memmove(y + 1, y, (n - 1) * sizeof *y);"
        "y[0] *= w[n - 1];",
        "#include <string.h>\ndouble w[9];",
    )
    assert_derivatives(op, lambda x: jnp.append(gammaln(x[0]) * gammaln(x[-1]), gammaln(x[:-1])))
