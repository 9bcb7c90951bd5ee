"""`implicit`: SciPy's solvers against closed forms, and against Newton's method in JAX."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from jax import lax
from jax.flatten_util import ravel_pytree
from scipy.sparse.linalg import spsolve
from support import scaling
from support.ops import assert_trees_close

import jaxbind

A = np.array([1.5, 4.0])


@jax.jit
def coupled(x, a):
    return x**3 + x[::-1] / 4 - a


def newton(residual, x, *params):
    def step(x, _):
        return x - jnp.linalg.solve(jax.jacfwd(residual)(x, *params), residual(x, *params)), None

    return jax.lax.scan(step, x, length=12)[0]


def find_root(x0, a):
    return scipy.optimize.root(lambda x: np.asarray(coupled(x, a)), x0, tol=1e-14).x


root = jaxbind.implicit(find_root, coupled)


def test_a_root_in_both_modes_and_to_second_order_under_vmap():
    def derivatives(f):
        def every(a):
            return f(a), jax.jacfwd(f)(a), jax.jacrev(f)(a), jax.jacrev(jax.jacfwd(f))(a)

        return jax.jit(jax.vmap(every))(np.stack([A, 2 * A]))

    expected = derivatives(lambda a: newton(coupled, jnp.ones(2), a))
    assert_trees_close(derivatives(lambda a: root(np.ones(2), a)), expected, 1e-9)
    assert_trees_close(jax.jacrev(root)(np.ones(2), A), np.zeros((2, 2)))


def test_brentq_to_third_order_with_kwargs():
    solve = jaxbind.implicit(
        lambda x0, a, *, n: scipy.optimize.brentq(lambda x: x**n - a, 0, 10, xtol=1e-15),
        lambda x, a, *, n: x**n - a,
    )
    third = jax.jit(jax.grad(jax.jacfwd(jax.grad(lambda a: solve(0.0, a, n=3)))))
    assert_trees_close(third(8.0), np.float64(10 / 27 * 8 ** (-8 / 3)), 1e-10)


def test_an_optimiser_on_pytrees_whose_solver_is_an_op():
    def objective(x, p):
        return jnp.sum((x["u"] - p["target"]) ** 2) + p["weight"] * x["v"] ** 2 - 2 * x["v"]

    def minimise(x0, p):
        def f(z):
            value, slope = jax.value_and_grad(objective)({"u": z[:2], "v": z[2]}, p)
            return float(value), np.append(slope["u"], slope["v"])

        z = scipy.optimize.minimize(f, np.zeros(3), jac=True, tol=1e-12).x
        return {"u": z[:2], "v": z[2]}

    solve = jaxbind.implicit(jaxbind.bind(minimise), jax.grad(objective))
    start, p = {"u": np.zeros(2), "v": 0.0}, {"target": A, "weight": 2.0}
    expected = jax.jacrev(lambda p: {"u": p["target"], "v": 1 / p["weight"]})(p)
    assert_trees_close(jax.jit(jax.jacrev(solve, 1))(start, p), expected, 1e-7)


def test_a_complex_equation_that_is_not_holomorphic():
    def exact(a):
        return a.real / 3 + 1j * a.imag

    solve = jaxbind.implicit(lambda z0, a: exact(a), lambda z, a: 2 * z + z.conj() - a)
    actual, expected = (
        jax.jit(jax.grad(lambda a, f=f: jnp.abs(f(a) + 1j) ** 2))(1 + 2j)
        for f in (lambda a: solve(0j, a), exact)
    )
    assert_trees_close(actual, expected)


def pseudoinverse(matvec, b):
    """A linear solve for pytrees of real and complex numbers."""
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: (x.real, x.imag), b))

    def as_tree(vector):
        parts = unravel(vector)
        return jax.tree.map(lambda x, p: lax.complex(*p) if jnp.iscomplexobj(x) else p[0], b, parts)

    def product(vector):
        return ravel_pytree(jax.tree.map(lambda x: (x.real, x.imag), matvec(as_tree(vector))))[0]

    return as_tree(jnp.linalg.pinv(jax.jacfwd(product)(flat)) @ flat)


@pytest.mark.parametrize(
    ("arrange", "linear_solve"),
    [(tuple, None), (lambda pair: pair[::-1], None), (jnp.stack, None), (tuple, pseudoinverse)],
)
def test_a_real_and_a_complex_unknown(arrange, linear_solve):
    def exact(a, xp=jnp):
        return xp.sqrt(a), (1 + 2j) * a / (xp.sqrt(a) + 1j)

    solve = jaxbind.implicit(
        lambda x0, a: exact(a, np),
        lambda x, a: arrange([x[0] ** 2 - a, (x[0] + 1j) * x[1] - (1 + 2j) * a]),
        linear_solve=linear_solve,
    )
    actual, expected = (
        jax.jit(jax.grad(lambda a, f=f: f(a)[0] + f(a)[1].imag + 3 * f(a)[1].real))(4.0)
        for f in (lambda a: solve((1.0, 1j), a), exact)
    )
    assert_trees_close(actual, expected)


def test_unknowns_of_two_precisions():
    solve = jaxbind.implicit(lambda x0, a: (np.cbrt(a), a), lambda x, a: (x[0] ** 3 - a, x[1] - a))
    gradient = jax.jit(jax.grad(lambda a: sum(solve((np.float32(1), np.float64(1)), a))))
    assert gradient(np.float64(8)) == pytest.approx(13 / 12)


def test_parts_of_a_residual_that_have_only_reverse_mode():
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, cotangent: (3 * x**2 * cotangent,))
    double = jaxbind.bind(lambda a: 2 * a, vjp=lambda args, out, cotangent: (2 * cotangent,))
    solve = jaxbind.implicit(lambda x0, a: np.cbrt(2 * a), lambda x, a: cube(x) - double(a))
    assert jax.jit(jax.grad(solve, 1))(1.0, 4.0) == pytest.approx(1 / 6)


def test_a_sparse_pde_with_10000_unknowns_and_its_own_linear_solve():
    n = 100
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    laplacian = scipy.sparse.kronsum(line, line, "csc")

    def slope(u):
        return (laplacian + scipy.sparse.diags_array(3 * u.ravel() ** 2)).tocsc()

    def solver(u, source):
        u = u.ravel()
        for _ in range(8):
            u = u - spsolve(slope(u), laplacian @ u + u**3 - source.ravel())
        return u.reshape(n, n)

    def residual(u, source):
        p = jnp.pad(u, 1)
        return 4 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2] + u**3 - source

    solve = jaxbind.implicit(
        solver, residual, linear_solve=lambda f, b: jax.scipy.sparse.linalg.cg(f, b, tol=1e-12)[0]
    )
    source = np.random.default_rng(0).uniform(0.5, 1.5, (n, n))
    loss = jax.value_and_grad(
        lambda s: (lambda u: ((u**2).sum(), u))(solve(np.ones((n, n)), s)), has_aux=True
    )
    (_, u), gradient = jax.jit(loss)(source)
    u = np.asarray(u)
    assert_trees_close(gradient, spsolve(slope(u), 2 * u.ravel()).reshape(n, n), 1e-8)


def test_under_shard_map_with_a_replicated_parameter():
    solve = jaxbind.implicit(lambda x0, a, b: np.cbrt(a * b), lambda x, a, b: x**3 - a * b)
    rows, mesh = jax.P("a"), scaling.mesh("Auto", a=2)

    def gradient(f):
        mapped = jax.shard_map(f, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
        return jax.jit(jax.grad(lambda a, b: mapped(a, b).sum(), (0, 1)))(A, 2.0)

    expected = gradient(lambda a, b: jnp.cbrt(a * b))
    assert_trees_close(gradient(lambda a, b: solve(jnp.ones(1), a, b)), expected)


def test_check_reports_a_solver_that_does_not_solve_its_equation():
    report = jaxbind.check(root, np.ones(2), A)
    assert "the solution makes the residual zero" in [each.name for each in report.passed]
    hasty = jaxbind.implicit(lambda x0, a: np.cbrt(a), coupled)
    for f in (hasty, jax.jit(lambda x0, a: jax.vmap(hasty, (None, 0))(x0, a[None]).sum())):
        with pytest.raises(jaxbind.CheckError) as error:
            jaxbind.check(f, np.ones(2), A)
        assert [each.name for each in error.value.findings] == ["residual is not zero"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("shares_solver", [False, True])
def test_check_tests_each_equation_of_solvers_with_one_name(order, shares_solver):
    solver, twin = (jaxbind.bind(lambda x0, a: np.cbrt(a)) for _ in range(2))
    right = jaxbind.implicit(solver, lambda x, a: x**3 - a)
    wrong = jaxbind.implicit(solver if shares_solver else twin, lambda x, a: x**2 - a)
    with pytest.raises(jaxbind.CheckError) as error:
        jaxbind.check(lambda a: [solve(1.0, a) for solve in [right, wrong][::order]], 2.0)
    assert [each.name for each in error.value.findings] == ["residual is not zero"]


def test_check_tests_the_rules_of_an_op_that_has_a_solvers_name():
    solve = jaxbind.implicit(lambda x0, a: np.cbrt(a), lambda x, a: x**3 - a, name="step")
    sine = jaxbind.bind(np.sin, vjp=lambda args, out, w: (2 * np.cos(args[0]) * w,), name="step")
    with pytest.raises(jaxbind.CheckError) as error:
        jaxbind.check(lambda a: sine(solve(1.0, a)), 2.0)
    assert {each.subject for each in error.value.findings} == {"jaxbind op 'step'"}


def test_a_residual_in_numpy_is_told_to_use_jax():
    solve = jaxbind.implicit(lambda x0, a: np.log(a), lambda x, a: np.exp(x) - a)
    with pytest.raises(jax.errors.TracerArrayConversionError, match=r"Write it in jax\.numpy"):
        jax.grad(solve, 1)(1.0, 2.0)


def test_it_returns_an_op():
    solve = jaxbind.implicit(find_root, coupled)
    again = jaxbind.implicit(solve, coupled)
    assert copy.deepcopy(solve) is solve
    assert_trees_close(jax.jacrev(again, 1)(np.ones(2), A), jax.jacrev(solve, 1)(np.ones(2), A))
    with pytest.raises(TypeError, match="got an op"):
        jaxbind.implicit(solve, coupled, name="other")


def test_refusals():
    with pytest.raises(ValueError, match="one equation for each unknown"):
        jax.jit(jaxbind.implicit(find_root, lambda x, a: coupled(x, a).sum()))(np.ones(2), A)
    for solve in (
        jaxbind.implicit(find_root, coupled, fixed=1),
        jaxbind.implicit(jaxbind.bind(find_root, fixed=1), coupled),
    ):
        with pytest.raises(NotImplementedError, match="is fixed"):
            jax.jacrev(solve, 1)(np.ones(2), A)
    with pytest.raises(TypeError, match="must hold floats"):
        jax.jit(root)(np.ones(2, int), A)


@pytest.mark.parametrize("on_error", ["raise", "nan"])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_through_a_loop(outer, on_error):
    """JAX drops a custom_jvp there, even that of its own custom_root."""
    cube_root = jaxbind.implicit(lambda x0, a: np.cbrt(a), lambda x, a: x**3 - a, on_error=on_error)

    def second(f):
        def looped(a):
            # One root changes from step to step, and JAX moves the other out of the loop.
            return jax.lax.fori_loop(0, 2, lambda _, x: f(x + a) * f(a), a)

        return jax.jit(jax.vmap(outer(jax.grad(looped))))(A)

    assert_trees_close(second(lambda a: cube_root(a, a)), second(jnp.cbrt), 1e-10)


def test_a_residual_and_a_linear_solve_that_close_over_traced_values():
    def solve(a, b):
        residual = lambda x, a, _: x**3 - a * b  # noqa: E731
        scaled = lambda matvec, rhs: rhs * b / matvec(b)  # noqa: E731
        root = jaxbind.implicit(lambda x0, a, b: np.cbrt(a * b), residual, linear_solve=scaled)
        return root(a, a, b)

    def hessians(f):
        return jax.jit(jax.vmap(jax.hessian(jax.jit(f), (0, 1)), (None, 0)))(2.0, A)

    assert_trees_close(hessians(solve), hessians(lambda a, b: jnp.cbrt(a * b)), 1e-10)
