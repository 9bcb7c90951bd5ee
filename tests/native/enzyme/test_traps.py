"""What Enzyme alone gets wrong, crashes on or cannot do. Each is right here, or refused."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from support.enzyme import X, assert_derivatives, in_c, in_fortran

import jaxbind

pytestmark = pytest.mark.filterwarnings("error")

EACH = "for (int i = 0; i < n; i++) "


def test_a_stencil_in_place():
    op = in_c(
        f"{EACH} y[i] = x[i]; double first = y[0];"
        f"{EACH} y[i] = x[0] * y[i] * (i + 1 < n ? y[i + 1] : first);"
    )
    assert_derivatives(op, lambda x: x[0] * x * jnp.roll(x, -1), order=2)


def test_a_pointer_that_selects_constant_or_active_data():
    op = in_c(
        f"const double* p = x[0] > 1 ? x : table; {EACH} y[i] = p[i] * x[i];",
        "const double table[] = {2, 3, 4, 5};",
    )
    for x in (X, X + 1):
        assert_derivatives(op, lambda x: jnp.where(x[0] > 1, x, jnp.arange(2.0, 6)) * x, x, 2)


def test_second_derivatives_where_a_first_one_is_zero():
    op = in_c(f"{EACH} {{ double r = sin(x[i]); y[i] = exp(r * r); }}")
    for outer, inner in itertools.product([jax.jacfwd, jax.jacrev], repeat=2):
        second = jax.jit(outer(inner(lambda x: op(x).sum())))
        second(X)  # verification sees this point, and not the next
        np.testing.assert_allclose(second(0 * X), 2 * np.eye(4))


def test_an_undefined_slope_spoils_no_other():
    op = in_c(f"{EACH} y[i] = pow(x[i], x[0]);")

    def square(base):
        return op(jnp.array([2.0, base]))[1]

    for derivative in (jax.jacfwd, jax.jacrev):
        derivative(square)(3.0)
        assert derivative(square)(-3.0) == -6  # the slope in the exponent is NaN there


def test_a_move_that_overlaps():
    op = in_c(
        f"{EACH} y[i] = x[i] * x[i]; memmove(y + 1, y, (n - 1) * sizeof *y);",
        "#include <string.h>\n",
    )
    assert_derivatives(op, lambda x: jnp.append(x[0], x[:-1]) ** 2, order=2)


def test_gamma_and_error_functions():
    op = in_c(f"{EACH} y[i] = lgamma(x[i]) * erf(x[i]) + tgamma(x[i]) + erfc(x[i]);")

    def twin(x):
        return special.gammaln(x) * special.erf(x) + special.gamma(x) + special.erfc(x)

    assert_derivatives(op, twin, np.array([0.3, 7.5, -1.4, -0.3]), order=2, tolerance=1e-9)


def test_the_maths_library():
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log log2 log10"
    unary = [*names.split(), "log1p", "sqrt", "cbrt", "fabs", "floor", "ceil", "trunc", "rint"]
    binary = ["atan2", "pow", "hypot", "fmin", "fmax", "fmod", "copysign"]
    calls = [f"{name}(a)" for name in unary] + [f"{name}(b, a)" for name in binary]
    calls += ["acosh(1 + a)", "ldexp(a, 3)", "round(a)", "fma(a, b, a)", "fdim(b, a)", "exp10(a)"]
    body = "".join(f"a = x[{i}], b = x[{i - 1}] + 1, y[{i}] = {c};" for i, c in enumerate(calls, 1))
    names = vars(jnp) | {"fma": lambda a, b, c: a * b + c, "fdim": lambda a, b: a - b}
    names |= {"exp10": lambda a: 10**a, "ldexp": lambda a, k: a * 2**k}

    def twin(x):
        values = [eval(c, names, {"a": x[i], "b": x[i - 1] + 1}) for i, c in enumerate(calls, 1)]
        return jnp.array([0, *values])

    x = np.random.default_rng(0).uniform(0.1, 0.9, len(calls) + 1)
    assert_derivatives(in_c(f"double a, b; {body}", flags=["-D_GNU_SOURCE"]), twin, x, order=2)


def test_bessel_functions():
    from scipy.special import jvp, yvp

    op = in_c(
        f"{EACH} y[i] = j0(x[i]) + j1(x[i]) + jn(3, x[i]) + y0(x[i]) + y1(x[i]) + yn(2, x[i]);"
    )
    for order, derivative in enumerate([jax.grad, lambda f: lambda x: jax.hessian(f)(x).sum(0)], 1):
        expected = sum(jvp(k, X, order) for k in (0, 1, 3)) + sum(
            yvp(k, X, order) for k in range(3)
        )
        np.testing.assert_allclose(derivative(lambda x: op(x).sum())(X), expected, rtol=1e-10)


def test_a_large_local_array():
    op = in_fortran("dimension w(8000)\nw(:n) = x**2\ny = w(n:1:-1) * x")
    assert_derivatives(op, lambda x: x[::-1] ** 2 * x)


def test_a_local_array_that_gfortran_makes_static():
    op = in_fortran("dimension w(100000)\nw(:n) = x**2\ny = w(n:1:-1) * x", flags=["-O0"])
    assert_derivatives(op, lambda x: x[::-1] ** 2 * x)


def test_a_large_local_array_in_c():
    op = in_c(f"double w[100000]; {EACH} w[i] = x[i] * x[i]; {EACH} y[i] = w[n - 1 - i] * x[i];")
    assert_derivatives(op, lambda x: x[::-1] ** 2 * x)


def test_a_large_local_array_that_starts_as_zeros():
    op = in_c(
        f"double w[300][300] = {{0}}; {EACH} w[i][i] += x[i] * x[i];"
        f"{EACH} y[i] = (w[n - 1 - i][n - 1 - i] + w[i][n]) * x[i];"
    )
    assert_derivatives(op, lambda x: x[::-1] ** 2 * x)


def test_seeds_are_not_changed_and_cotangents_do_not_pile_up():
    pullback, seed = jax.vjp(in_c(f"{EACH} y[i] = x[i] * x[i];"), X)[1], jnp.ones(4)
    for _ in range(3):
        np.testing.assert_allclose(pullback(seed)[0], 2 * X)
    np.testing.assert_array_equal(seed, 1)


def test_blas():
    op = in_fortran(
        "dimension a(n, n)\ndo j = 1, n\na(:, j) = sin(x * j)\nend do\ny = x\n"
        "call dgemv('T', n, n, ddot(n, x, 1, x, 1), a, n, x, 1, 2d0, y, 1)",
        libraries=["openblas"],
    )
    assert_derivatives(op, lambda x: x @ x * (x @ jnp.sin(x[:, None] * np.arange(1, 5))) + 2 * x)


def test_blas_that_overwrites_its_arguments():
    op = in_fortran(
        "dimension a(4), b(4)\na = x; y = x\ncall dscal(n, x(1), a, 1)\n"
        "call daxpy(n, x(2), a, 1, y, 1)\nb = y\n"
        "call dgemm('N', 'T', 2, 2, 2, x(3), a, 2, b, 2, x(4), y, 2)\na = y; y = a * b",
        libraries=["openblas"],
    )

    def twin(x):
        a, b = x[0] * x, x + x[1] * x[0] * x
        return (x[2] * (b.reshape(2, 2).T @ a.reshape(2, 2)).ravel() + x[3] * b) * b

    assert_derivatives(op, twin, order=2)


def test_cblas_in_every_order():
    calls = [
        f"cblas_dgemm({order}, {a}, {b}, 2, 3, 2, x[0], x, 4, x + 1, 3, 0.5, y, 3);"
        f"cblas_dgemv({order}, {a}, 2, 3, x[1], x, 3, x + 2, -2, 0.7, y + 1, 2);"
        for order, a, b in itertools.product((101, 102), (111, 112), (111, 112))
    ]
    body = f"cblas_dcopy(n, x, -1, y, 1); {''.join(calls)}"
    source = f"#include <cblas.h>\nvoid f(int n, const double x[n], double y[n]) {{ {body} }}"
    routine = jaxbind.native.routine(source, "f", libraries=["openblas"])
    x = np.random.default_rng(0).normal(size=12)
    # The oracle is the library itself, which a plain call uses.
    exact = jaxbind.bind(routine, autodiff="enzyme")
    differenced = jaxbind.bind(routine, finite_differences=True)
    np.testing.assert_allclose(jax.jacrev(exact)(x), jax.jacfwd(differenced)(x), atol=1e-7)


def test_matmul_print_and_stop():
    op = in_fortran(
        "dimension a(n, n)\nif (x(1) > 100) print *, 'large', x(1)\nif (x(1) < 0) stop 'negative'\n"
        "do j = 1, n\na(:, j) = x**j\nend do\ny = matmul(a, x)"
    )
    assert_derivatives(op, lambda x: jnp.stack([x**j for j in range(1, 5)], 1) @ x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="stop negative"):
        jax.jit(jax.grad(lambda x: op(x).sum()))(-X).block_until_ready()


@pytest.mark.parametrize("ending", ["exit(3)", "abort()", "assert(0)"])
def test_a_derivative_stops_where_the_routine_does(ending):
    op = in_c(f"if (x[0] < 0) {ending}; {EACH} y[i] = x[i] * x[i];", "#include <assert.h>\n")
    for derivative in (jax.jacfwd, jax.jacrev, jax.hessian):
        with pytest.raises(jax.errors.JaxRuntimeError, match=ending[:4]):
            jax.jit(derivative(op))(-X).block_until_ready()


def test_vectors_and_exceptions_in_cxx():
    op = in_c(
        'if (x[0] < 0) throw std::domain_error("negative"); std::vector<double> w(x, x + n), z(n);'
        f"{EACH} z[i] = std::exp(w[i]) * w[0]; {EACH} y[i] = z[n - 1 - i];",
        "#include <stdexcept>\n#include <vector>\n",
        "c++",
    )
    assert_derivatives(op, lambda x: jnp.exp(x[::-1]) * x[0], order=2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="negative"):
        jax.jit(jax.grad(lambda x: op(x).sum()))(-X).block_until_ready()


REFUSED = {
    "opaque call": (
        lambda: in_c(f"{EACH} y[i] = nextafter(x[i], 9);"),
        "calls `nextafter` in line 3",
    ),
    "qsort": (
        lambda: in_c(
            f"{EACH} y[i] = x[i]; qsort(y, n, 8, less);",
            "int less(const void* a, const void* b) { return *(double*)a > *(double*)b ? 1 : -1; }",
        ),
        "calls `qsort` in line 3",
    ),
    "complex arcsine": (
        lambda: in_c(f"{EACH} y[i] = creal(casin(x[i] * I));", "#include <complex.h>\n"),
        "calls `casin` in line 4",
    ),
    "dsyev": (
        lambda: in_fortran(
            "dimension w(9)\na = x(1); call dsyev('N', 'U', 1, a, 1, y, w, 9, info)",
            libraries=["openblas"],
        ),
        "calls `dsyev` in line 5",
    ),
    "bits": (
        lambda: in_c(
            f"{EACH} {{ union {{ double d; long i; }} u = {{x[i]}};"
            "u.i = 0x5fe6eb50c7b537a9 - (u.i >> 1); y[i] = u.d; }"
        ),
        "cannot handle the code in line 3",
    ),
    "a pointer that another routine sets": (
        lambda: in_c(
            f"{EACH} y[i] = (w ? *w : 1) * x[i];", "double* w; void set() { w = calloc(1, 8); }"
        ),
        "variable `w` in line 3, which holds",
    ),
    "an intrinsic in flang's library": (
        lambda: in_fortran("y = pack(x, x > 0)"),
        r"statement in line 4 into a call of _FortranAPack",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    make, message = REFUSED[name]
    op = make()
    assert np.isfinite(op(X)).all()
    for derivative in (jax.jacfwd, jax.jacrev):
        with pytest.raises(NotImplementedError, match=f"(?s)routine 'f'.*{message}.*jvp= and vjp="):
            derivative(op)(X)


def test_bisection_is_caught():
    op = in_c(
        f"{EACH} {{ double low = 0, high = x[i] + 1; for (int k = 0; k < 60; k++) {{"
        "y[i] = (low + high) / 2; if (y[i] * y[i] > x[i]) high = y[i]; else low = y[i]; } }"
    )
    np.testing.assert_allclose(op(X), np.sqrt(X))
    for derivative in (jax.jacfwd, jax.jacrev):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)'f'.*disagrees.*implicit"):
            jax.jit(derivative(op))(X).block_until_ready()
