"""`implicit` with a residual that is an op."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support import stencils
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run

import jaxbind
from jaxbind._ops.implicit import linear_solvers

N = 12
K = np.linspace(1, 2, N)
twin_residual = functools.partial(stencils.residual, xp=jnp)


@pytest.fixture
def splu(monkeypatch):
    """Counts factorisations, and forbids the dense solve."""
    monkeypatch.setattr(linear_solvers, "MAX_DENSE_UNKNOWNS", 0)
    monkeypatch.setattr(scipy.sparse.linalg, "splu", stencils.Counted(scipy.sparse.linalg.splu))
    return scipy.sparse.linalg.splu


def solution(residual, solver=stencils.newton, **options):
    solve = jaxbind.implicit(solver, residual, **options)
    return lambda k: solve(jnp.ones_like(k), k)


def exact(k):
    """The solution, and its Jacobian by dense linear algebra."""
    u = stencils.newton(np.ones_like(k), k)
    by_u, by_k = (block.toarray() for block in stencils.jacobian((u, k)))
    return u, -np.linalg.solve(by_u, by_k)


U, S = exact(K)
GRADIENT = 2 * U @ S


def gradient(f):
    return jax.grad(lambda k: jnp.sum(f(k) ** 2))


def gauss_newton(f):
    def step(k):
        u, jvp = jax.linearize(f, k)
        vjp = jax.linear_transpose(jvp, k)
        return jax.scipy.sparse.linalg.cg(lambda v: vjp(jvp(v))[0] + v, vjp(u)[0], tol=1e-12)[0]

    return step


def stencil_op(**options):
    return jaxbind.bind(stencils.residual, jacobian=stencils.jacobian, **options)


@pytest.mark.parametrize(
    "transform, expected",
    [
        (lambda f: jax.jit(gauss_newton(f)), [np.linalg.solve(S.T @ S + np.eye(N), U @ S)]),
        (
            lambda f: jax.jit(lambda k: jax.vmap(jax.jacfwd(f))(jnp.stack([k, 2 * k]))),
            [S, exact(2 * K)[1]],
        ),
        (gradient, [GRADIENT]),
    ],
    ids=["Gauss-Newton", "vmap of jacfwd", "eager gradient"],
)
def test_one_jacobian_and_one_factorisation(transform, expected, splu):
    jacobian = stencils.Counted(stencils.jacobian)
    f = solution(jaxbind.bind(stencils.residual, jacobian=jacobian))
    assert_trees_close(transform(f)(K), np.squeeze(expected), 1e-9)
    assert jacobian.calls == splu.calls == len(expected)


def test_more_unknowns_than_the_dense_solve_takes(x64_off):
    k = np.ones(30_000, np.float32)
    found = jax.jit(gradient(solution(stencil_op())))(k)
    # Far from the ends u = k^(-1/3), and the derivative of u^2 is -2/3.
    np.testing.assert_allclose(found[5000:-5000], -2 / 3, rtol=1e-4)


def test_elementwise_arithmetic_around_the_op_keeps_the_sparse_lu(splu):
    op, is_held = stencil_op(), np.arange(N) == 0

    def residual(v, k, op):
        return jnp.where(is_held, v - k, (v - 0.1) / 3 + k * op(jnp.exp(v), k**2))

    @jax.jit
    def step(v, k):
        of_v = functools.partial(residual, k=k, op=twin_residual)
        return v - jnp.linalg.solve(jax.jacfwd(of_v)(v), of_v(v))

    def solver(v, k):
        return functools.reduce(step, [k] * 12, v)

    f = solution(functools.partial(residual, op=op), solver)
    assert_trees_close(jax.jit(jax.jacrev(f))(K), jax.jit(jax.jacrev(step, 1))(f(K), K), 1e-9)
    assert splu.calls == 1


@pytest.mark.parametrize(
    "wrap",
    [lambda op, u, k: op(u, k)[::-1], lambda op, u, k: op(u, k) + 2 * op(u, k)],
    ids=["reordered", "called twice"],
)
def test_other_arithmetic_around_the_op_gets_the_dense_solve(wrap):
    f = solution(functools.partial(wrap, stencil_op()))
    assert_trees_close(jax.jit(gradient(f))(K), GRADIENT, 1e-9)


def test_pytrees_with_dense_sparse_and_operator_blocks(splu):
    def residual(x, p, *, power):
        return {"a": x["u"].ravel() ** power - p * x["v"], "b": x["v"] - p.sum()}

    def jacobian(args, out, *, power):
        x, p = args
        by_u = scipy.sparse.diags_array(power * x["u"].ravel() ** (power - 1))
        by_v = scipy.sparse.linalg.aslinearoperator(-p[:, None])
        return {
            "a": ({"u": by_u, "v": by_v}, -x["v"] * np.eye(4)),
            "b": ({"u": np.zeros((2, 2)), "v": 1.0}, -np.ones(4)),
        }

    def solver(x, p, *, power):
        return {"u": (p * p.sum()).reshape(2, 2) ** (1 / power), "v": p.sum()}

    op = jaxbind.bind(residual, out={"a": K[:4], "b": K[0]}, jacobian=jacobian)
    solve, guess = jaxbind.implicit(solver, op), {"u": np.ones((2, 2)), "v": 1.0}
    found, expected = (
        jax.jit(jax.jacrev(functools.partial(f, guess, power=3)))(K[:4]) for f in (solve, solver)
    )
    assert_trees_close(found, expected)


def test_the_second_order_if_the_residual_has_one():
    def hessian(f):
        return jax.jit(jax.hessian(lambda k: f(k).sum()))(K[:4])

    with pytest.raises(NotImplementedError, match="no second derivative"):
        hessian(solution(stencil_op()))
    steps = 1e-5 * np.eye(4)
    expected = [(exact(K[:4] + h)[1] - exact(K[:4] - h)[1]).sum(axis=0) / 2e-5 for h in steps]
    found = hessian(solution(stencil_op(finite_differences=True)))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def scalar_gradient(residual, slope, **options):
    """For a solver that is told what to answer. The equations are `residual(x) == p`."""
    op = jaxbind.bind(
        lambda x, _, p: residual(x) - p,
        fixed=1,
        jacobian=lambda args, out: (scipy.sparse.csr_array(slope(args[0])), -np.eye(2)),
    )
    solve = jaxbind.implicit(lambda x0, x, p: x, op, fixed=1, **options)
    return jax.jit(jax.grad(lambda x, p: solve(x, x, p).sum(), 1))


def test_the_checks_hold():
    square = scalar_gradient(lambda x: (x - [1, 0]) ** 2, lambda x: np.diag(2 * (x - [1, 0])))
    assert_trees_close(square(np.array([2, 1e-9]), np.array([1, 1e-18])), np.array([0.5, 5e8]))
    for x, p, message in [
        ([2.1, 1], [1, 1], "residual is not zero"),
        ([2, 2e-9], [1, 1e-18], "residual is not zero"),  # a small unknown that has not converged
        ([1 + 1e-8, 1], [0, 1], "residual is not zero"),  # a double root
        ([1, 1], [0, 1], "singular"),
    ]:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(square, np.array(x, float), np.array(p, float))

    matrix = np.array([[0.1, 0.3], [0.1 * 3, 0.9]])
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="singular"):
        run(scalar_gradient(matrix.dot, lambda x: matrix), np.ones(2), matrix.sum(axis=1))


def test_a_loose_solver_passes_and_a_failed_row_gives_nan():
    def solver(u, k):
        return stencils.newton(u, k) * (1.0001 if k[0] < 1.5 else 2)

    f = solution(stencil_op(), solver, on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="residual is not zero"):
        found = run(jax.jit(jax.vmap(gradient(f))), np.stack([K, 2 * K]))
    np.testing.assert_allclose(found[0], GRADIENT, rtol=1e-3)
    assert np.isnan(found[1]).all()


def test_an_exported_gradient_and_check(splu):
    f = solution(stencil_op(name="tests.residual"), name="tests.newton")
    exported = jax.export.export(jax.jit(gradient(f)), disabled_checks=jaxbind.export_checks())(K)
    found = jax.export.deserialize(exported.serialize()).call(K)
    assert_trees_close(found, GRADIENT, 1e-9)
    assert not jaxbind.check(f, K).findings


def test_the_error_for_a_numpy_residual_shows_the_way():
    with pytest.raises(jax.errors.TracerArrayConversionError) as caught:
        gradient(solution(stencils.residual))(K)
    assert "jaxbind.bind(residual, jacobian=...)" in caught.value.__notes__[0]


def test_a_residual_with_a_pattern(splu):
    residual = stencils.Counted(stencils.residual)
    differences = jaxbind.Differences(sparsity=stencils.pattern(N))
    f = solution(jaxbind.bind(residual, finite_differences=differences))
    expected = np.linalg.solve(S.T @ S + np.eye(N), U @ S)
    assert_trees_close(jax.jit(gauss_newton(f))(K), expected, 1e-8)
    assert splu.calls == 1 and residual.calls < 60


def test_differences_do_not_make_a_singular_jacobian_look_regular():
    def insulated(u, k):
        flux = np.pad(np.diff(u) + np.diff(u) ** 3, 1)
        return np.diff(flux * np.append(k, 1)) - source

    u, source = np.sin(np.arange(N)), 0
    source = insulated(u, K)
    differences = jaxbind.Differences(sparsity=jaxbind.sparsity(insulated, u, K))
    f = solution(jaxbind.bind(insulated, finite_differences=differences), lambda *_: u)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="singular"):
        run(jax.jit(gradient(f)), K)


def test_the_checks_keep_the_unknowns_within_their_bounds():
    seen, p = [], np.array([0, 0.75, 2.0])
    bounds = ((0, None), (1, None))
    differences = jaxbind.Differences(sparsity=np.tile(np.eye(3), 2), bounds=bounds)
    op = jaxbind.bind(lambda x, p: seen.append(x) or x + x**2 - p, finite_differences=differences)
    loose = solution(op, lambda *_: np.array([1e-9, 0.5001, 1]))
    np.testing.assert_allclose(jax.jit(jax.jacrev(loose))(p), np.diag([1, 1 / 2, 1 / 3]), 1e-3)
    assert (np.min(seen), np.max(seen)) == (0, 1)
