"""LAPACK, complex arithmetic and output, which have no source that Enzyme could read."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import X, assert_derivatives, in_c, in_fortran

import jaxbind

pytestmark = pytest.mark.filterwarnings("error")

# Each column of y gets a solution, and `left` gets what LAPACK has left in the matrices.
SOLVES = """
subroutine f(n, a, b, y, left)
  integer, intent(in) :: n
  REAL, intent(in) :: a(n, n), b(n)
  REAL, intent(out) :: y(n, 10), left(n, n, 5)
  integer :: pivots(n)
  REAL :: bands(n, 4)
  do j = 1, 10
    y(:, j) = b
  end do
  do j = 1, 3
    left(:, :, j) = a
  end do
  do i = 1, n
    left(i, i, 2:3) = a(i, i) + 9
    left(i, 1:3, 4) = [a(min(i + 1, n), i), a(i, i), a(i, min(i + 1, n))]
    left(i, 1:2, 5) = [a(i, i) + 9, a(min(i + 1, n), i)]
  end do
  bands(:, 1:3) = left(:, 1:3, 4)
  call Xgesv(n, 2, left(1, 1, 1), n, pivots, y(1, 1), n, info)
  call Xgetrs('T', n, 1, left(1, 1, 1), n, pivots, y(1, 3), n, info)
  call Xposv('L', n, 1, left(1, 1, 2), n, y(1, 4), n, info)
  call Xpotrf('U', n, left(1, 1, 3), n, info)
  call Xpotrs('U', n, 1, left(1, 1, 3), n, y(1, 5), n, info)
  call Xgtsv(n, 2, left(1, 1, 4), left(1, 2, 4), left(1, 3, 4), y(1, 6), n, info)
  call Xgttrf(n, bands(1, 1), bands(1, 2), bands(1, 3), bands(1, 4), pivots, info)
  call Xgttrs('T', n, 1, bands(1, 1), bands(1, 2), bands(1, 3), bands(1, 4), pivots, &
              y(1, 8), n, info)
  call Xptsv(n, 2, left(1, 1, 5), left(1, 2, 5), y(1, 9), n, info)
end
"""


def solutions(a, b):
    def symmetric(half):
        return half + half.T - jnp.diag(jnp.diag(a)) + 9 * jnp.eye(len(a), dtype=a.dtype)

    bands = jnp.triu(jnp.tril(a, 1), -1)
    matrices = [a, a, a.T, symmetric(jnp.tril(a)), symmetric(jnp.triu(a)), bands, bands, bands.T]
    matrices += [symmetric(jnp.tril(bands))] * 2
    return jnp.linalg.solve(jnp.stack(matrices), b).T


@pytest.mark.parametrize(("letter", "dtype"), [("d", "float64"), ("s", "float32")])
def test_lapacks_solves(letter, dtype):
    source = SOLVES.replace("X", letter).replace("REAL", f"real({np.dtype(dtype).itemsize})")
    routine = jaxbind.native.routine(source, "f", language="fortran", libraries=["openblas"])
    op = jaxbind.bind(routine, autodiff="enzyme")

    def flat(f):
        return lambda x: f(x[:25].reshape(5, 5), x[25:])

    # The first call also compares the factors with the library's own, and their slopes with its.
    x = np.random.default_rng(3).normal(size=30).astype(dtype)
    order, tolerance = (2, 1e-9) if letter == "d" else (1, 1e-3)
    assert_derivatives(flat(lambda a, b: op(a, b)[0]), flat(solutions), x, order, tolerance)


def test_a_function_of_the_users_with_a_name_from_blas():
    op = in_c(
        "int one = 1; y[0] = ddot_(&n, x, &one, x, &one);",
        "double ddot_(int* n, const double* x, int* dx, const double* y, int* dy) {"
        "return *n > 1 ? x[0] * sin(y[1]) + ddot_(&(int){*n - 1}, x + 1, dx, y + 1, dy) : 0; }",
    )
    assert_derivatives(op, lambda x: jnp.zeros(4).at[0].set(x[:-1] @ jnp.sin(x[1:])))


def complex_twin(x):
    z, w = x[0] + 1j * x[1], x[2] - 1j * x[3]
    trigonometric = jnp.sin(z) * jnp.cos(w) + jnp.tan(z) + jnp.sinh(w) / jnp.cosh(z) + jnp.tanh(w)
    a = z / w + jnp.exp(z) * jnp.log(w) + jnp.sqrt(z) + jnp.sqrt(-w) + z**w + w**-3 + trigonometric
    return jnp.stack([a.real, a.imag, abs(z * jnp.conj(w)), jnp.angle(w)])


def test_complex_arithmetic_in_c():
    op = in_c(
        "double complex z = x[0] + I * x[1], w = x[2] - I * x[3], a = z / w + cexp(z) * clog(w)"
        "+ csqrt(z) + csqrt(-w) + cpow(z, w) + cpow(w, -3) + csin(z) * ccos(w) + ctan(z)"
        "+ csinh(w) / ccosh(z) + ctanh(w);"
        "y[0] = creal(a), y[1] = cimag(a), y[2] = cabs(z * conj(w)), y[3] = carg(w);",
        "#include <complex.h>\n",
    )
    assert_derivatives(op, complex_twin, order=2)


@pytest.mark.parametrize(("kind", "tolerance"), [(8, 1e-11), (4, 1e-4)])
def test_complex_arithmetic_in_fortran(kind, tolerance):
    op = in_fortran(
        f"complex({kind}) z, w, a\nz = cmplx(x(1), x(2), 8); w = cmplx(x(3), -x(4), 8)\n"
        "a = z / w + exp(z) * log(w) + sqrt(z) + sqrt(-w) + z**w + w**(1 - n)\n"
        "a = a + sin(z) * cos(w) + tan(z) + sinh(w) / cosh(z) + tanh(w)\n"
        "y(1) = real(a); y(2) = aimag(a); y(3) = abs(z * conjg(w))\n"
        "y(4) = atan2(aimag(w), real(w))"
    )
    assert_derivatives(op, complex_twin, tolerance=tolerance)


def test_a_derivative_prints_nothing_and_leaves_files_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    op = in_fortran(
        "character(20) text\ny = x * x\nprint *, 'squares', y\n"
        "write(6, '(4f8.3)') (y(i), i = 1, n)\n"
        "open(10, file='log.txt', iostat=k)\nif (k /= 0) stop\nwrite(10, *) x(1), y(2:n:2)\n"
        "close(10)\n"
        "write(text, '(i2, f8.3)') n, x(1)\nif (text(2:2) == '4') y = y * x\nflush(6)"
    )
    gradient = jax.jit(jax.grad(lambda x: op(x).sum()))
    np.testing.assert_allclose(gradient(X), 3 * X * X)  # its tests run the routine itself
    capfd.readouterr(), (tmp_path / "log.txt").unlink()
    np.testing.assert_allclose(gradient(2 * X), 12 * X * X)
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


def test_a_read_is_an_error_if_it_is_reached(tmp_path):
    (tmp_path / "rate").write_text("3.0\n")
    op = in_fortran(
        f"r = 2\nif (x(1) > 1) then\nopen(10, file=&\n'{tmp_path}/rate')\nread(10, *) r\n"
        "close(10)\n"
        "end if\ny = r * x"
    )
    gradient = jax.jit(jax.grad(lambda x: op(x).sum()))
    np.testing.assert_array_equal(gradient(X / 2), 2)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"`read`.* line 8.*setup="):
        gradient(X + 1).block_until_ready()


def test_allocatable_arrays_and_intrinsics():
    op = in_fortran(
        "allocatable w(:), v(:, :), u(:), k(:)\ncharacter(9) name\nw = x\nw = [w(2:), x(1)**2, x]\n"
        "allocate(v(n, 2), stat=j)\nif (j /= 0) stop\nallocate(u, source=x)\n"
        "k = [(n - i, i = 0, n - 1)]\n"
        "v = spread(x, 1, n) * spread(w(:n), 2, n)\nu(2:) = u(:n - 1)\nname = 'abc'\n"
        "y = sum(v, 1) + mod(x, 0.6d0) * modulo(-x, 0.55d0) + norm2(w) * u(k) * len(trim(name))\n"
        "deallocate(v, stat=j)"
    )

    def twin(x):
        w, u = jnp.concatenate([x[1:], x[:1] ** 2, x]), jnp.append(x[0], x[:-1])
        return x * w[:4].sum() + (x % 0.6) * (-x % 0.55) + 3 * jnp.linalg.norm(w) * u[::-1]

    assert_derivatives(op, twin)
