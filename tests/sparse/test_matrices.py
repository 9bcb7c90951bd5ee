"""`jacobian=` with sparse matrices, operators and column vectors."""

import functools
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu
from support import stencils
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run

import jaxbind
from jaxbind._derivatives import jacobian as jacobian_source

U, K = np.linspace(0.2, 1, 6), np.linspace(1, 2, 6)
twin = functools.partial(stencils.residual, xp=jnp)


def both_modes(f, *args):
    positions = tuple(range(len(args)))
    return jax.jit(lambda *a: [m(f, positions)(*a) for m in (jax.jacfwd, jax.jacrev)])(*args)


class CasadiMatrix:
    """What jaxbind may use of CasADi's `DM`, which always has two axes."""

    def __init__(self, array):
        self.shape, self.tocsc = array.shape, lambda: scipy.sparse.csc_matrix(array)


FORMS = {
    "csr": scipy.sparse.csr_array,
    "csc_matrix": scipy.sparse.csc_matrix,
    "coo": scipy.sparse.coo_array,
    "lil": scipy.sparse.lil_array,
    "operator": aslinearoperator,
    "casadi": lambda matrix: CasadiMatrix(matrix.toarray()),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_call_serves_both_modes(form):
    jacobian = stencils.Counted(lambda args, out: tuple(map(FORMS[form], stencils.jacobian(args))))
    op = jaxbind.bind(stencils.residual, jacobian=jacobian)
    assert_trees_close(both_modes(op, U, K), both_modes(twin, U, K))
    assert jacobian.calls == 1


@pytest.mark.parametrize("form", ["csr", "operator"])
def test_a_million_elements_are_never_dense(form, x64_off):
    x = np.linspace(0, 1, 10**6, dtype=np.float32).reshape(1000, 1000)

    def jacobian(args, out):
        return (FORMS[form](scipy.sparse.diags_array(np.cos(args[0]).ravel())),)

    op = jaxbind.bind(np.sin, jacobian=jacobian)
    assert_trees_close(jax.grad(lambda x: op(x).sum())(x), np.cos(x), 1e-6)


@pytest.mark.parametrize("form", [np.asarray, CasadiMatrix], ids=["dense", "casadi"])
def test_column_vectors(form):
    def f(x, a, xp=np):
        return a * xp.sin(x)[:, None], xp.sum(x**2)

    def jacobian(args, out):
        x, a = args
        columns = (np.sin(x)[:, None], 2 * x[:, None], np.zeros((1, 1)))
        return (form(np.diag(a * np.cos(x))), form(columns[0])), tuple(map(form, columns[1:]))

    op = jaxbind.bind(f, out="infer", jacobian=jacobian)
    assert_trees_close(both_modes(op, U, 2.0), both_modes(lambda *a: f(*a, jnp), U, 2.0))


@pytest.mark.parametrize("form", ["matrix", "operator"])
def test_a_work_array_that_later_calls_overwrite(form):
    matrix = scipy.sparse.eye_array(6, format="csr")

    def f(x):
        matrix.data[:] = 0
        return np.sin(x)

    def jacobian(args, out):
        matrix.data[:] = np.cos(args[0])
        return (matrix if form == "matrix" else LinearOperator((6, 6), matrix.dot, matrix.dot),)

    op = jaxbind.bind(f, jacobian=jacobian)
    pullbacks = [jax.vjp(op, x)[1] for x in (U, K)]
    for x, pullback in [*zip((U, K), pullbacks)] * 2:
        assert_trees_close(pullback(np.ones(6))[0], np.cos(x))
    run(op, U)
    assert_trees_close(pullbacks[1](np.ones(6))[0], np.cos(K))


def test_an_infinite_entry_whose_seed_is_zero():
    diagonal = scipy.sparse.diags_array([np.inf, 0.5])
    op = jaxbind.bind(np.sqrt, jacobian=lambda *_: (diagonal,))
    assert_trees_close(jax.grad(lambda x: op(x)[1])(np.array([0.0, 1.0])), np.array([0, 0.5]))


def test_operators_are_freed_on_the_thread_that_made_them(monkeypatch):
    """Otherwise SuperLU's factors would leak, and SciPy would raise an error at exit."""
    monkeypatch.setattr(jacobian_source, "MAX_BYTES", 1)
    is_same_thread = []

    def jacobian(args, out):
        factors = splu(scipy.sparse.diags_array(1 / np.cos(args[0]), format="csc"))
        operator, maker = LinearOperator((6, 6), factors.solve), threading.get_ident()
        weakref.finalize(operator, lambda: is_same_thread.append(threading.get_ident() == maker))
        return (operator,)

    op = jaxbind.bind(np.sin, jacobian=jacobian)
    for x in (U, K, 2 * U, 2 * K):
        assert_trees_close(jax.jvp(op, (x,), (K,))[1], np.cos(x) * K)
    assert is_same_thread == [True] * 3


@pytest.mark.parametrize(
    "entry, message",
    [
        (scipy.sparse.eye_array(6, 5), r"jacobian\[0\]: expected shape \(6, 6\), got .* \(6, 5\)"),
        (aslinearoperator(np.eye(5)), r"expected shape \(6, 6\), got .* \(5, 5\)"),
        (1j * scipy.sparse.eye_array(6), "expected real numbers"),
        (LinearOperator((6, 6), lambda v: v), "has no rmatvec, which reverse mode needs"),
        (CasadiMatrix(np.eye(6)), r"expected shape \(2, 3, 2, 3\).*Pass vectors"),
    ],
)
def test_bad_entries(entry, message):
    op = jaxbind.bind(np.sin, jacobian=lambda *_: (entry,), on_error="nan")
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
        run(jax.grad(lambda x: op(x).sum()), U.reshape(2, 3))
