"""Debian's LAPACK, CBLAS and GSL, with no shim, against SciPy."""

import pickle

import jax
import numpy as np
import pytest
import scipy
from support.ops import run

import jaxbind
from jaxbind.native import routine

LAPACK = """
interface
  subroutine dgtsv(n, nrhs, dl, d, du, b, ldb, info)
    integer n, nrhs, ldb, info
    double precision dl(*), d(*), du(*), b(ldb, *)
  end subroutine
  subroutine zheev(jobz, uplo, n, a, lda, w, work, lwork, rwork, info)
    character jobz, uplo
    integer n, lda, lwork, info
    double precision w(*), rwork(*)
    complex*16 a(lda, *), work(*)
  end subroutine
end interface
"""
rng = np.random.default_rng(0)


def lapack(name, **parameters):
    found = routine(LAPACK, name, parameters=parameters, language="fortran", libraries=["lapack"])
    return jaxbind.bind(found)


def test_dgtsv():
    bands = {"dl": "inout[n-1]", "d": "inout[n]", "du": "inout[n-1]"}
    dgtsv = lapack("dgtsv", **bands, b="inout[n, nrhs]", ldb="= max(1, n)", info="status")
    (upper, diagonal, lower), b = (ab := rng.normal(size=(3, 5))), rng.normal(size=(5, 2))
    *_, x = dgtsv(lower[:-1], diagonal, upper[1:], b)
    np.testing.assert_allclose(x, scipy.linalg.solve_banded((1, 1), ab, b), 1e-12)
    with pytest.raises(jax.errors.JaxRuntimeError, match="status info is 1"):
        run(dgtsv, np.zeros(4), np.zeros(5), np.zeros(4), b)


def test_zheev():
    work = {"work": "scratch[lwork]", "lwork": "= 2*n", "rwork": "scratch[max(1, 3*n - 2)]"}
    zheev = lapack("zheev", a="inout[n, n]", lda="= n", w="out[n]", info="status", **work)
    a = rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4))
    vectors, values = zheev(a, jobz="V", uplo="L")
    expected, theirs = scipy.linalg.eigh(a, lower=True)
    np.testing.assert_allclose(values, expected, 1e-12)
    np.testing.assert_allclose(np.abs(theirs.conj().T @ vectors), np.eye(4), atol=1e-12)


def test_cblas_dgemv():
    parameters = {"a": "in[m, n]", "x": "in[n]", "y": "inout[m]", "order": "= CblasRowMajor"}
    parameters |= {"lda": "= n", "incx": "= 1", "incy": "= 1"}
    dgemv = routine("#include <cblas.h>", "cblas_dgemv", parameters=parameters, libraries=["blas"])
    a, x, y = rng.normal(size=(3, 4)), rng.normal(size=4), rng.normal(size=3)
    result = jaxbind.bind(dgemv)(2.0, a, x, 0.5, y, trans="CblasNoTrans")
    np.testing.assert_allclose(result, scipy.linalg.blas.dgemv(2.0, a, x, 0.5, y), 1e-13)


def test_gsl():
    debye = routine("#include <gsl/gsl_sf_debye.h>", "gsl_sf_debye_3", libraries=["gsl"])
    x = np.array([0.5, 3.0])
    integrals = [scipy.integrate.quad(lambda t: t**3 / np.expm1(t), 0, end)[0] for end in x]
    np.testing.assert_allclose(jaxbind.elementwise(debye)(x), 3 / x**3 * integrals, 1e-10)
    parameters = {"result_array": "out[nmax - nmin + 1]", "return": "status"}
    header = "#include <gsl/gsl_sf_bessel.h>"
    bessel = routine(header, "gsl_sf_bessel_Jn_array", parameters=parameters, libraries=["gsl"])
    values = jaxbind.bind(bessel)(2.5, nmin=1, nmax=4)
    np.testing.assert_allclose(values, scipy.special.jv(np.arange(1, 5), 2.5), 1e-12)


def test_a_linked_librarys_routine_pickles():
    debye = routine("#include <gsl/gsl_sf_debye.h>", "gsl_sf_debye_3", libraries=["gsl"])
    assert pickle.loads(pickle.dumps(debye))(0.0) == 1
