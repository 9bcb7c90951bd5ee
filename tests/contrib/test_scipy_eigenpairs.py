"""Dense and sparse eigenpairs against JAX's own, after a reduction to the standard problem."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from jax.experimental.sparse import BCOO
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run

import jaxbind
from jaxbind.contrib.scipy.linalg import eigh
from jaxbind.contrib.scipy.sparse import eigsh


def hermitian(a):
    return (a + a.conj().T) / 2


def stored(a):
    return BCOO((a.ravel(), np.indices(a.shape).reshape(2, -1).T), shape=a.shape)


def twin(a, b):
    inverse = jnp.linalg.inv(jnp.linalg.cholesky(b))
    values, vectors = jnp.linalg.eigh(inverse @ a @ inverse.conj().T)
    return values[:2], inverse.conj().T @ vectors[:, :2]


SOLVERS = {
    "eigh": lambda a, b: eigh(a, b, subset_by_index=(0, 1)),
    "eigsh": lambda a, b: eigsh(stored(a), 2, stored(b), which="SA"),
    "shifted": lambda a, b: eigsh(stored(a), 2, stored(b), sigma=-5.0),
}


def pencil(dtype, n=7):
    a, b = random_array(np.random.default_rng(0), (2, n, n), dtype)
    return a, b + n * np.eye(n, dtype=dtype)


def laplacian(n, penalty=2.0):
    diagonal = np.r_[penalty, np.full(n - 2, 2.0), penalty]
    return scipy.sparse.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(n, n))


@pytest.mark.parametrize(("dtype", "tolerance"), [(complex, 1e-9), (np.float32, 2e-3)])
def test_pairs_to_second_order(dtype, tolerance):
    def results(solve, a, b):
        def loss(a, b):
            values, vectors = solve(hermitian(a), hermitian(b))
            product = (vectors * jnp.exp(values)) @ vectors.conj().T
            return jnp.sum(jnp.sin(3 * product.real + product.imag)), values

        return jax.jvp(jax.grad(loss, (0, 1), has_aux=True), (a, b), (a**2, a**3))

    names = ["eigh", "shifted"] if dtype is complex else ["eigh", "eigsh"]
    with jax.enable_x64(dtype is complex):
        solvers = [twin, *map(SOLVERS.get, names)]
        expected, *found = jax.jit(lambda *x: [results(f, *x) for f in solvers])(*pencil(dtype))
    for each in found:
        assert_trees_close(each, expected, tolerance)


def test_the_phase_is_fixed_so_that_vectors_themselves_have_derivatives():
    a, b = pencil(complex)
    f = jax.jit(lambda t: SOLVERS["shifted"](a + t * a**2, b)[1])
    assert_trees_close(jax.jvp(f, (0.0,), (1.0,))[1], (f(1e-6) - f(-1e-6)) / 2e-6, 1e-7)
    assert_trees_close(f(0.0), SOLVERS["eigh"](hermitian(a), hermitian(b))[1])


def test_eigh_reads_one_triangle_of_each_matrix_of_a_stack():
    a, b = pencil(float, 3)
    for lower in (True, False):
        expected = [scipy.linalg.eigh(x, b, lower=lower)[0] for x in (a, a**2)]
        found = eigh(np.stack([a, a**2]), b, lower=lower, eigvals_only=True)
        assert_trees_close(found, np.array(expected))
    jaxbind.check(eigh, a)
    assert np.isnan(jax.grad(lambda a: eigh(a)[1].sum())(a * np.nan)[np.tril_indices(3)]).all()


def test_a_simple_pair_has_derivatives_beside_a_repeated_one():
    a, change = np.diag([1.0, 3, 3]), np.array([[0.0, 1, 2], [1, 0, 1], [2, 1, 0]])

    def lowest(t):
        return eigh(a + t * change, subset_by_index=(0, 0))[0][0]

    assert_trees_close(jax.jit(jax.hessian(lowest))(0.0), np.float64(-5))
    pull = jax.jit(lambda *seeds: jax.vjp(lambda t: eigh(a + t * change), 0.0)[1](seeds))
    assert_trees_close(pull(np.array([1.0, 2, 2]), np.eye(3, k=-2)), (np.float64(-1),))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="eigenvectors of a repeated"):
        run(pull, np.zeros(3), np.eye(3))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="move apart"):
        run(pull, np.array([1e9, 1, 2]), np.zeros((3, 3)))
    # This change splits the copies, although it has no diagonal.
    change[0] = change[:, 0] = 0
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="repeated eigenvalue"):
        run(jax.jit(jax.grad(jax.grad(lambda t: jnp.sum(eigh(a + t * change)[0] ** 2)))), 0.0)
    _, (_, turning) = jax.jvp(eigh, (a,), (a,))
    assert np.isnan(turning).all(0).tolist() == [False, True, True]


@pytest.mark.parametrize("options", [{"which": "SM"}, {"sigma": 0.0}])
def test_a_copy_that_was_left_out_is_found_with_a_mass_matrix(options):
    masses = np.linspace(1, 5, 8)
    values = jax.jit(
        jax.grad(
            lambda a: eigsh(stored(jnp.diag(a * masses)), 2, stored(np.diag(masses)), **options)[
                0
            ].sum()
        )
    )
    assert_trees_close(values(np.arange(1.0, 9)), np.r_[1.0, 1, np.zeros(6)])
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="only some copies"):
        run(values, np.array([1.0, 2, 3, 4, 2, 5, 6, 7]))


def test_a_penalty_boundary():
    modes = np.arange(1, 4) * np.pi / 49
    shapes = np.sin(np.outer(np.arange(50), modes)) / np.sqrt(24.5)
    indices = BCOO.from_scipy_sparse(laplacian(50)).indices

    def loss(data):
        values, vectors = eigsh(BCOO((data, indices), shape=(50, 50)), 3, sigma=0.0)
        return values.sum() + jnp.sum(vectors**2), values

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    for penalty in (1e12, 1e30):
        data = BCOO.from_scipy_sparse(laplacian(50, penalty)).data
        slopes, values = gradient(data)
        assert_trees_close(values, 2 - 2 * np.cos(modes))
        assert_trees_close(slopes, (shapes @ shapes.T)[*indices.T], 1e-9)
        assert_trees_close(slopes @ data, values.sum(), 1e-9)  # they scale with the matrix


@pytest.mark.parametrize("penalty", [1e12, 1e20, 1e60])
def test_a_penalty_boundary_in_a_dense_matrix(penalty):
    modes, a = np.arange(1, 4) * np.pi / 49, laplacian(50, penalty).toarray()
    shapes = np.sin(np.outer(np.arange(50), modes)) / np.sqrt(24.5)

    def loss(shift):
        values, vectors = eigh(a + jnp.diag(shift), subset_by_index=(0, 2))
        return values.sum() + jnp.sum(vectors**2), values

    slopes, values = jax.jit(jax.grad(loss, has_aux=True))(np.zeros(50))
    assert_trees_close(values, 2 - 2 * np.cos(modes))
    assert_trees_close(slopes, np.sum(shapes**2, axis=1), 1e-9)
    if penalty > 1e12:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"lost these eigenvalues.*sigma="):
            run(lambda: eigsh(laplacian(50, penalty), 3, which="SA"))


@pytest.mark.parametrize("graded", ["a", "b"])
def test_rows_of_very_different_sizes(graded):
    a, b = map(hermitian, pencil(complex))
    sizes = 10.0 ** np.array([3, -9, 12, 0, -4, 7, -12])
    a, b = (a * np.outer(sizes, sizes), b) if graded == "a" else (a, np.diag(sizes + 0j))
    with mp.workdps(100):
        inverse = mp.inverse(mp.cholesky(mp.matrix(b)))
        exact = mp.eigh(inverse * mp.matrix(a) * inverse.H, eigvals_only=True)
    np.testing.assert_allclose(eigh(a, b)[0], sorted(map(float, exact)), rtol=1e-10)


@pytest.mark.parametrize("which", ["SA", "SM", "LA", "BE"])
def test_eigsh_finds_every_copy_and_every_zero(which):
    chains = scipy.sparse.block_diag([laplacian(50)] * 3)
    with_isolated_nodes = scipy.sparse.block_diag([laplacian(30), np.zeros((2, 2))])
    for A in (chains, with_isolated_nodes):
        values, vectors = eigsh(A, 3, which=which)
        chosen = {"LA": [-3, -2, -1], "BE": [0, -2, -1]}.get(which, [0, 1, 2])
        np.testing.assert_allclose(values, np.linalg.eigvalsh(A.toarray())[chosen], atol=1e-12)
        np.testing.assert_allclose(A @ vectors, vectors * values, atol=1e-9)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-12)


def test_the_slope_of_the_sum_of_three_copies():
    A = BCOO.from_scipy_sparse(scipy.sparse.block_diag([laplacian(50)] * 3))
    slope = jax.grad(lambda t: eigsh(t * A, 3, which="SA")[0].sum())(1.0)
    assert_trees_close(slope, 3 * (2 - 2 * np.cos(np.pi / 51)))


@pytest.mark.parametrize(("unit", "options"), [(1e-25, {"which": "SA"}), (1e25, {"sigma": 0.0})])
def test_units_do_not_matter(unit, options):
    values = eigsh(laplacian(80) * unit, 3, return_eigenvectors=False, **options)
    assert_trees_close(values / unit, 2 - 2 * np.cos(np.arange(1, 4) * np.pi / 81))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: eigh(np.eye(2), -np.eye(2)), "positive definite"),
        (lambda: eigh(np.eye(2), np.eye(3)), "one size"),
        (lambda: eigh(np.eye(2), subset_by_index=(1, 2)), "last < 2"),
        (lambda: eigh(np.eye(2), np.eye(2), type=2), "type="),
        (lambda: eigsh(laplacian(4), 1, -laplacian(4)), "positive definite"),
        (lambda: eigsh(laplacian(4), 1, laplacian(3)), "shape of A"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((NotImplementedError, *ERRORS_AFTER_SUCCESS), match=words):
        run(call)
