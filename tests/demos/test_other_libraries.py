"""Sparse Jacobians as CasADi and scikit-fem give them."""

import casadi
import jax
import numpy as np
import skfem
from skfem.helpers import dot, grad

import jaxbind


def test_casadi_functions_serve_as_they_are():
    n = 200
    x, p, a = casadi.SX.sym("x", n), casadi.SX.sym("p", n), casadi.SX.sym("a")
    r = 2.1 * x - casadi.vertcat(0, x[:-1]) - 0.5 * casadi.vertcat(x[1:], 0) + a * x**3 - p
    residual = casadi.Function("residual", [x, p, a], [r])
    jacobian = casadi.Function("jacobian", [x, p, a], [casadi.jacobian(r, v) for v in (x, p, a)])
    newton = casadi.rootfinder("newton", "newton", residual)
    op = jaxbind.bind(lambda *args: residual(*args), jacobian=lambda args, out: jacobian(*args))
    solve, guess = jaxbind.implicit(lambda *args: newton(*args), op), np.zeros(n)

    point, q = np.linspace(0.1, 1, n + 1), casadi.MX.sym("q", n + 1)
    exact = casadi.gradient(casadi.sum1(newton(guess, q[:n], q[n])), q)
    found = jax.jit(jax.grad(lambda q: solve(guess, q[:n], q[n]).sum()))(point)
    np.testing.assert_allclose(found, casadi.Function("g", [q], [exact])(point).full()[:, 0], 1e-9)
    pattern = jaxbind.sparsity(residual, guess, guess, 0.0)
    np.testing.assert_array_equal(pattern.toarray(), casadi.hcat(jacobian(1, 1, 1)).full() != 0)


def test_a_scikit_fem_residual_with_no_jacobian():
    basis = skfem.Basis(skfem.MeshTri.init_circle(2), skfem.ElementTriP2())
    cells, rim = basis.with_element(skfem.ElementTriP0()), basis.get_dofs().all()
    stiffness = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)))

    def system(k):
        return skfem.enforce(stiffness.assemble(basis, k=cells.interpolate(k)), load, D=rim)

    def residual(u, k):
        matrix, rhs = system(k)
        return matrix @ u - rhs

    load = skfem.LinearForm(lambda v, w: v).assemble(basis)
    guess, k = basis.zeros(), np.linspace(1, 2, cells.N)
    differences = jaxbind.Differences(sparsity=jaxbind.sparsity(residual, guess, k))
    op = jaxbind.bind(residual, finite_differences=differences)
    solve = jaxbind.implicit(lambda u, k: skfem.solve(*system(k)), op)

    # The derivative of the compliance, load @ u, is minus the energy in each cell.
    energy = skfem.Functional(lambda w: dot(grad(w.u), grad(w.u)))
    expected = -energy.elemental(basis, u=basis.interpolate(skfem.solve(*system(k))))
    np.testing.assert_allclose(
        jax.jit(jax.grad(lambda k: load @ solve(guess, k)))(k), expected, 1e-7
    )
