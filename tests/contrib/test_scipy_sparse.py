"""Sparse solves, eigenvalues and products against JAX's dense ones."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from jax.experimental.sparse import BCOO, BCSR
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind
from jaxbind.contrib.scipy import _factors
from jaxbind.contrib.scipy.sparse import as_op, eigsh, spsolve

# Unsorted, with a duplicate, a negative index and padding.
INDICES = np.array([[2, 2], [0, 0], [1, 1], [0, 2], [2, 1], [0, 2], [-2, 0], [3, 3], [1, 3]])


def untidy_bcoo(data):
    return BCOO((data, INDICES), shape=(3, 3))


def untidy_bcsr(data):
    return BCSR((data, np.array([2, 0, 1, 2, 1, 1, 0, 3, 3]), np.array([0, 2, 3, 7])), shape=(3, 3))


def entries(dtype=np.float64, seed=0):
    data = random_array(np.random.default_rng(seed), (9,), dtype)
    data[:4] += 3
    return data


def dense_solve(A, b):
    return jnp.linalg.solve((A.to_bcoo() if isinstance(A, BCSR) else A).todense(), b)


def laplacian(n):
    return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))


def poisson(n):
    return scipy.sparse.kronsum(laplacian(n), laplacian(n), "coo")


@pytest.fixture
def factorisations(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    _factors._owner.run(_factors._store.clear)
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k)
    )
    return calls


@pytest.mark.parametrize(
    ("build", "a_dtype", "b_dtype", "shape"),
    [
        (untidy_bcoo, float, float, (3,)),
        (untidy_bcsr, complex, float, (3, 2)),
        (untidy_bcoo, float, complex, (3,)),
    ],
)
def test_spsolve_to_second_order(build, a_dtype, b_dtype, shape):
    def results(solve, data, b):
        def loss(data, b):
            x = solve(build(data), b)
            return jnp.sum(jnp.sin(x.real + 2 * x.imag)), x

        return jax.jvp(jax.grad(loss, (0, 1), has_aux=True), (data, b), (data**2, b**2))

    b = random_array(np.random.default_rng(1), shape, b_dtype)
    both = jax.jit(lambda *args: [results(solve, *args) for solve in (spsolve, dense_solve)])
    assert_trees_close(*both(entries(a_dtype), b))


def test_nested_vmaps_factorise_each_matrix_once(factorisations):
    def gradients(solve):
        def loss(data, b):
            return jnp.sum(solve(untidy_bcoo(data), b) ** 2)

        each = jax.value_and_grad(loss, (0, 1))
        return jax.jit(jax.vmap(jax.vmap(each, (0, None)), (None, 1)))(data, b)

    data = np.stack([entries(seed=1), entries(seed=2)])
    b = random_array(np.random.default_rng(0), (3, 4))
    assert_trees_close(gradients(spsolve), gradients(dense_solve))
    assert len(factorisations) == 2


def test_right_hand_sides_under_shard_map():
    def loss(data, b):
        solve = jax.vmap(lambda data, b: spsolve(untidy_bcoo(data), b), (None, 0))
        return jax.shard_map(solve, in_specs=(jax.P(), jax.P("i")), out_specs=jax.P("i"))(
            data, b
        ).sum()

    b = random_array(np.random.default_rng(0), (2, 3))
    expected = jax.jit(jax.grad(lambda data: dense_solve(untidy_bcoo(data), b.T).sum()))(entries())
    with jax.set_mesh(jax.make_mesh((2,), ("i",))):
        assert_trees_close(
            jax.jit(jax.grad(loss))(entries(), jax.device_put(b, jax.P("i"))), expected
        )


@pytest.mark.parametrize(("limit", "value"), [("max_count", 1), ("max_bytes", 0)])
def test_the_cache_is_bounded_and_recomputes(factorisations, monkeypatch, limit, value):
    monkeypatch.setattr(_factors._store, limit, value)
    for seed in (0, 0, 1, 0):
        A = untidy_bcoo(entries(seed=seed))
        assert_trees_close(spsolve(A, np.ones(3)), dense_solve(A, np.ones(3)))
    assert len(factorisations) == 3


def test_the_same_values_in_other_places_are_another_matrix():
    A = untidy_bcoo(entries())
    for each in (A, A.T):
        assert_trees_close(spsolve(each, np.ones(3)), dense_solve(each, np.ones(3)))


@needs_resident_bytes
@isolated
def test_factors_neither_leak_between_threads_nor_spoil_a_fork_or_the_exit():
    _factors._store.max_count = 1
    A, threads = poisson(70), [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
    b, sizes = np.ones((A.shape[0], 1)), []
    for i in range(30):
        arrays = (A.data * (i + 1), *A.coords, b)
        threads[i % 2].submit(_factors.solve, *arrays, transposed=False, permc_spec=None).result()
        sizes.append(resident_bytes())
    assert sizes[-1] - sizes[5] < 25 << 20  # each leaked factorisation would add 3 MiB
    if not (child := os.fork()):
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    run(spsolve, laplacian(3), np.ones(3))


def test_singular_matrices_are_errors_and_badly_scaled_ones_are_not():
    weights = scipy.sparse.triu(poisson(6), 1) * np.random.default_rng(0).uniform(1, 2, (36, 36))
    neumann = scipy.sparse.csgraph.laplacian(abs(weights + weights.T))
    for singular in (neumann, scipy.sparse.diags_array([1.0, 0.0])):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="singular"):
            run(spsolve, singular, np.ones(singular.shape[0]))
    scale, x = np.array([1e-20, 1, 1e30]), np.array([1.0, 2, 3])
    assert_trees_close(spsolve(laplacian(3) * scale[:, None], scale * (laplacian(3) @ x)), x)
    assert_trees_close(spsolve(laplacian(3) * scale, laplacian(3) @ x) * scale, x)


def test_spsolve_edges(x64_off):
    data, b = entries(np.float32), np.arange(3)
    x = dense_solve(untidy_bcoo(data), b)
    data[-2:] = np.nan  # padding
    assert_trees_close(spsolve(untidy_bcoo(data), b[:, None], "NATURAL"), x, 1e-5)
    assert np.isnan(spsolve(untidy_bcoo(data * np.nan), b)).all()


def eigenvalue_gradients(A, select, weights, **options):
    """Values and gradients of a weighted sum: ours, and those from JAX's dense solver."""

    def ours(data):
        values, _ = eigsh(BCOO((data, A.indices), shape=A.shape), len(weights), **options)
        return values @ weights

    def dense(data):
        values = jnp.linalg.eigvalsh(BCOO((data, A.indices), shape=A.shape).todense())
        return values[np.array(select)] @ weights

    return ours, dense


@pytest.mark.parametrize(
    ("dtype", "select", "options"),
    [
        (float, [9, 10, 11], {}),
        (float, [0, 10, 11], {"which": "BE"}),
        (float, [0, 1, 2], {"which": "SM"}),
        (complex, [0, 1, 2], {"which": "SA"}),
        (complex, [0, 1, 2], {"sigma": 0.0}),
    ],
)
def test_eigenvalues_in_both_modes(dtype, select, options):
    rng = np.random.default_rng(0)
    A = BCOO.fromdense(random_array(rng, (12, 12), dtype) + 6 * np.eye(12))
    tangent = random_array(rng, A.data.shape, dtype)
    functions = eigenvalue_gradients(A, select, np.array([1.0, -2, 3]), **options)
    both = jax.jit(lambda x: [(jax.grad(f)(x), jax.jvp(f, (x,), (tangent,))) for f in functions])
    assert_trees_close(*both(A.data), tolerance=1e-9)


@pytest.mark.parametrize(
    ("options", "x64", "tolerance"), [({"which": "SA"}, True, 1e-9), ({"sigma": 0.0}, False, 1e-4)]
)
def test_repeated_eigenvalues(options, x64, tolerance):
    with jax.enable_x64(x64):
        A = BCOO.from_scipy_sparse(poisson(5))  # its second and third eigenvalues are equal
        ours, dense = eigenvalue_gradients(A, [0, 1, 2], np.array([3.0, 1, 1]), **options)
        assert_trees_close(
            jax.jit(jax.grad(ours))(A.data), jax.jit(jax.grad(dense))(A.data), tolerance
        )
        value, slope = jax.jvp(ours, (A.data,), (A.data,))
        assert_trees_close(slope, value, tolerance)
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="move apart"):
            run(jax.jvp, ours, (A.data,), (jnp.sin(jnp.arange(A.nse) ** 2.0).astype(A.dtype),))
        for weights, words in [([1.0, 1, 2], "move apart"), ([1.0, 1], "only some copies")]:
            ours, _ = eigenvalue_gradients(A, None, np.array(weights), **options)
            with pytest.raises(ERRORS_AFTER_SUCCESS, match=words):
                run(jax.jit(jax.grad(ours)), A.data)


def test_the_null_space_of_a_low_rank_matrix_is_a_repeated_eigenvalue():
    A = BCOO.fromdense(np.diag([3.0, 2, 0, 0, 0, 0]))
    ours, _ = eigenvalue_gradients(A, None, np.ones(3))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="only some copies"):
        run(jax.jit(jax.grad(ours)), A.data)


def test_eigenvectors_are_orthonormal_and_repeated_ones_have_no_derivative():
    A = BCOO.from_scipy_sparse(poisson(4).astype(complex))
    values, vectors = map(np.asarray, eigsh(A, 3))
    np.testing.assert_allclose(poisson(4) @ vectors, vectors * values, atol=1e-12)
    np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(3), atol=1e-12)

    def entry(scale):
        return eigsh(A * scale, 3)[1][0, 0].real

    with pytest.raises(ERRORS_AFTER_SUCCESS, match="eigenvectors of a repeated"):
        run(jax.grad(entry), 1.0)
    assert np.isnan(jax.jvp(entry, (1.0,), (1.0,))[1])


def as_operator(matrix):
    return scipy.sparse.linalg.LinearOperator(
        matrix.shape,
        matvec=lambda x: matrix @ x.astype(matrix.dtype),
        rmatvec=lambda y: matrix.conj().T @ y.astype(matrix.dtype),
        dtype=matrix.dtype,
    )


@pytest.mark.parametrize("wrap", [scipy.sparse.coo_array, as_operator])
@pytest.mark.parametrize(("a_dtype", "x_dtype"), [(float, complex), (complex, float)])
def test_as_op(wrap, a_dtype, x_dtype):
    rng = np.random.default_rng(0)
    matrix, x = random_array(rng, (2, 3), a_dtype), random_array(rng, (3, 4), x_dtype)

    def results(f):
        gradient = jax.grad(lambda x: jnp.sum(jnp.sin(f(x).real + 2 * f(x).imag)))
        return jax.jit(lambda x: (f(x[:, 0]), jax.jvp(gradient, (x,), (x,))))(x)

    assert_trees_close(results(as_op(wrap(matrix))), results(lambda x: jnp.dot(matrix, x)))


def test_as_op_keeps_a_copy(x64_off):
    matrix = laplacian(3).tocsr()
    op, expected = as_op(matrix), (matrix @ np.arange(3)).astype(np.float32)
    matrix.data[:] = 0
    assert_trees_close(op(np.arange(3)), expected)


def test_check():
    jaxbind.check(lambda data, b: spsolve(untidy_bcoo(data), b), entries(), np.ones(3))
    jaxbind.check(lambda data: eigsh(untidy_bcoo(data), 2, return_eigenvectors=False), entries())
    jaxbind.check(as_op(laplacian(3)), np.ones(3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda A: spsolve(np.eye(3), np.ones(3)), TypeError, "BCOO.fromdense"),
        (lambda A: spsolve(A, A), TypeError, "dense b"),
        (lambda A: spsolve(A, np.ones(2)), ValueError, r"expected shape \(3,\)"),
        (lambda A: spsolve(scipy.sparse.eye_array(2, 3), np.ones(2)), ValueError, "square"),
        (lambda A: eigsh(A, 3), ValueError, "k < 3"),
        (lambda A: eigsh(A, 1, Minv=A), NotImplementedError, "Minv="),
        (lambda A: eigsh(A, 1, mode="cayley"), NotImplementedError, "mode="),
        (lambda A: as_op(A), TypeError, "LinearOperator"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(untidy_bcoo(entries()))
