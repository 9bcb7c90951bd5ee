"""What the derivatives of `implicit` refuse, and what they must not."""

import pickle
import warnings
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from jax import lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from support import scaling
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run
from support.process import run_python

import jaxbind
from jaxbind._kernels.registry import register
from jaxbind._lowering.custom_call import key_maker

NOT_A_ROOT = r"residual is not zero.*distance from a root.*pass rtol="
GOOD_AND_BAD = np.array([8.0, 27.0])


def cube(x, a):
    return x**3 - a


def gives_up_above_ten(x0, a):
    return np.where(a > 10, x0, np.cbrt(a))


def cube_root(**options):
    solve = jaxbind.implicit(gives_up_above_ten, cube, **options)
    return lambda a: solve(jnp.ones_like(a), a)


def conjugate_gradients(matvec, b):
    return jax.scipy.sparse.linalg.cg(matvec, b, tol=1e-12)[0]


def refused(match, f, *args):
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=match):
        run(f, *args)


def gradient_at(residual, **options):
    """The gradient of the solution's sum, for a solver that is told what to answer."""
    solve = jaxbind.implicit(lambda x0, x, p: x, lambda x, _, p: residual(x, p), **options)
    return jax.jit(jax.grad(lambda guess, answer, p: solve(guess, answer, p).sum(), 2))


def test_an_optimiser_that_stops_at_its_guess():
    times = np.linspace(0, 5, 20)

    def misfit(rate, amplitude):
        return jnp.sum((1e-3 * jnp.exp(-rate * times) - amplitude * np.exp(-0.7 * times)) ** 2)

    fit = jaxbind.implicit(
        lambda x0, a: scipy.optimize.minimize(jax.jit(misfit), x0, (a,)).x[0], jax.grad(misfit)
    )
    assert jax.jit(fit)(1.0, 1e-3) == 1
    refused(NOT_A_ROOT, jax.jit(jax.grad(fit, 1)), 1.0, 1e-3)


def in_scan(f):
    return lambda a: lax.scan(lambda total, _: (total + f(a), None), 0.0, length=1)[0]


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (lambda f: jax.jacfwd(jax.checkpoint(f)), 1 / 12),
        (lambda f: jax.grad(jax.checkpoint(in_scan(f))), 1 / 12),
        (lambda f: jax.grad(lambda a: lax.cond(a > 0, f, jnp.sin, a)), 1 / 12),
        (lambda f: jax.grad(jax.grad(f)), -1 / 144),
    ],
)
def test_under_transformations(derivative, expected):
    compiled = jax.jit(derivative(cube_root()))
    assert compiled(8.0) == pytest.approx(expected)
    refused(NOT_A_ROOT, compiled, 27.0)


def test_without_jit_and_at_python_floats():
    f = cube_root()
    assert jax.jvp(f, (8.0,), (1.0,))[1] == pytest.approx(1 / 12)
    refused(NOT_A_ROOT, jax.jvp, f, (27.0,), (1.0,))
    refused(NOT_A_ROOT, jax.grad(f), 27.0)


def test_on_meshes():
    weights = np.eye(1)  # a constant that does not vary over the mesh
    solve = jaxbind.implicit(gives_up_above_ten, lambda x, a: cube(weights @ x, a))
    mapped = jax.shard_map(
        lambda a: solve(jnp.ones(1), a),
        mesh=scaling.mesh("Auto", a=2),
        out_specs=jax.P("a"),
        in_specs=jax.P("a"),
    )
    gradient = jax.jit(jax.grad(lambda a: mapped(a).sum()))
    assert_trees_close(gradient(np.array([8.0, 1.0])), np.array([1 / 12, 1 / 3]))
    refused(NOT_A_ROOT, gradient, GOOD_AND_BAD)
    with jax.set_mesh(scaling.mesh("Explicit", a=2)):
        rows = jax.device_put(np.array([8.0, 1.0]), jax.P("a"))
        assert_trees_close(
            jax.jit(jax.vmap(jax.grad(cube_root())))(rows), np.array([1 / 12, 1 / 3])
        )


def test_a_plain_value_is_not_tested_and_leaves_no_dead_code():
    f = cube_root()
    assert_trees_close(jax.jit(jax.vmap(f))(GOOD_AND_BAD), np.array([2.0, 1.0]))
    assert jax.grad(lambda a: a * f(lax.stop_gradient(a)))(27.0) == 1
    assert "integer_pow" not in str(jax.make_jaxpr(f)(8.0))


def test_only_rows_with_a_seed_are_tested():
    rows = jax.vmap(cube_root())
    gradient = jax.jit(jax.grad(lambda a, weights: rows(a) @ weights))
    assert_trees_close(gradient(GOOD_AND_BAD, np.array([1.0, 0.0])), np.array([1 / 12, 0]))
    refused(r"row \[1\] of a batch of shape \(2,\)", gradient, GOOD_AND_BAD, np.ones(2))


def test_the_branch_that_a_row_does_not_take_is_not_tested():
    def piecewise(f):
        return lambda a: lax.cond(a < 10, lambda: f(a), lambda: jnp.sin(a) * f(a / 27))

    def both_orders(f):
        outside = jax.grad(lambda a: jax.vmap(piecewise(f))(a).sum())
        return jax.jit(lambda a: (outside(a), jax.vmap(jax.grad(piecewise(f)))(a)))(GOOD_AND_BAD)

    assert_trees_close(both_orders(cube_root()), both_orders(jnp.cbrt))


def test_a_tangent_that_is_zero_only_because_the_solver_has_not_moved():
    stuck = jaxbind.implicit(lambda x0, a: x0, lambda x, a: a * x - 1)
    refused(NOT_A_ROOT, jax.jit(jax.jacfwd(stuck, 1)), 0.0, 2.0)


def test_with_on_error_nan_only_that_rows_derivatives_are_nan():
    rows = jax.vmap(cube_root(on_error="nan"))

    def derivatives(weights):
        def first(scale):
            return jax.value_and_grad(lambda s: rows(s * GOOD_AND_BAD) @ weights)(scale)[::-1]

        (slope, value), curvature = jax.value_and_grad(first, has_aux=True)(1.0)
        return jnp.array([value, slope, curvature])

    compiled = jax.jit(derivatives)
    with warnings.catch_warnings(record=True, action="always") as caught:
        masked, unmasked = run(compiled, np.array([1.0, 0.0])), run(compiled, np.ones(2))
    assert_trees_close(masked, np.array([2, 2 / 3, -4 / 9]))
    np.testing.assert_equal(np.asarray(unmasked), [3, np.nan, np.nan])
    assert [each.category for each in caught] == [jaxbind.FailedCallWarning]
    assert "residual is not zero" in str(caught[0].message)


def test_a_solution_of_nan_gives_nan_and_no_error():
    assert np.isnan(gradient_at(cube)(1.0, np.nan, 8.0))


def test_rtol_and_its_default_in_single_precision(x64_off):
    default = gradient_at(cube)
    assert default(1.0, 2.004, 8.0) == pytest.approx(1 / 12, rel=1e-2)
    refused(r"more than 0\.01", default, 1.0, 2.04, 8.0)
    assert gradient_at(cube, rtol=0.1)(1.0, 2.04, 8.0) == pytest.approx(1 / 12, rel=0.1)


@pytest.mark.parametrize("rtol", [0, -1, np.nan, np.inf, True, "1e-3"])
def test_a_bad_rtol(rtol):
    with pytest.raises(ValueError, match="rtol must be a positive number"):
        cube_root(rtol=rtol)


def test_units_do_not_matter():
    gradient = gradient_at(cube)
    for sizes in np.array([[1e-9, 1e-9], [1e9, 1e9], [1e-9, 1e9]]):
        for guess in (0 * sizes, sizes):
            slopes = gradient(guess, sizes * (1 + 1e-5), sizes**3)
            np.testing.assert_allclose(slopes, 1 / (3 * sizes**2), rtol=1e-4)
            refused(NOT_A_ROOT, gradient, guess, sizes * [1.1, 1], sizes**3)


def test_roots_at_zero():
    gradient = gradient_at(lambda x, p: jnp.exp(x) - 1 - p)
    for guess, answer in [(0.0, 0.0), (0.0, 3e-16), (0.0, 1e-12), (0.0, 1e-6), (1.0, 1e-6)]:
        assert gradient(guess, answer, 0.0) == pytest.approx(1, rel=1e-5)
    refused(NOT_A_ROOT, gradient, 0.0, 0.1, 0.0)
    refused(NOT_A_ROOT, gradient, 0.0, 0.0, 1e-9)


def test_scipys_answers_at_its_default_tolerances_are_accepted():
    def residual(x, p, units=1):
        return jnp.sinh(x / units) + x / units - p

    gradient = gradient_at(lambda x, p: residual(x, p[0], p[1]))
    root, ones = np.array([0, 0.7]), np.ones(2)
    p = np.sinh(root) + root
    minimum = scipy.optimize.minimize(lambda y: np.sum(np.cosh(y) + y**2 / 2 - p * y), 0 * ones).x
    bisected = [
        scipy.optimize.bisect(lambda y, p: np.sinh(y) + y - p, -1, 2, (each,)) for each in p
    ]
    found = scipy.optimize.root(lambda y: np.sinh(y) + y - p, ones, method="broyden1").x
    for units in np.array([[1, 1], [1e-9, 1e-9], [1e9, 1e9], [1e9, 1e-9]]):
        for guess, answer in [(0, minimum), (0, bisected), (1, found)]:
            slopes = gradient(guess * units, answer * units, (p, units))[0]
            np.testing.assert_allclose(slopes, units / (np.cosh(root) + 1), rtol=1e-4)


def test_a_double_root_is_near_but_its_derivative_is_not():
    refused(r"derivatives change by 5\.0e-01", gradient_at(lambda x, p: x**2 - p), 1.0, 1e-8, 0.0)


def test_a_slope_in_the_parameter_that_changes_along_the_step():
    gradient = gradient_at(lambda x, p: x - 1 + (p - 1) * jnp.sin(1e4 * x))
    refused(NOT_A_ROOT, gradient, 1.0, 1.0001, 1.0)


def transitions(a):
    return jnp.array([[1 - a, a, 0], [0.2, 0.5, 0.3], [0.1, 0.3, 0.6]])


def stationary(a):
    return jnp.linalg.matrix_power(transitions(a), 256)[0]


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_markov_chain_needs_its_normalisation(mode):
    def derivative(residual):
        solve = jaxbind.implicit(lambda x0, x, a: x, lambda x, _, a: residual(x, a))
        return jax.jit(mode(lambda a: solve(jnp.ones(3) / 3, stationary(a), a)))

    singular = derivative(lambda x, a: x @ transitions(a) - x)
    for a in np.linspace(0.1, 0.9, 9):
        refused("Jacobian is singular", singular, a)
    regular = derivative(lambda x, a: (x @ transitions(a) - x).at[0].set(x.sum() - 1))
    assert_trees_close(regular(0.3), jax.jit(mode(stationary))(0.3), 1e-9)


def test_a_slow_markov_chain_whose_jacobian_has_lost_its_digits():
    gradient = gradient_at(lambda x, chain: x @ chain - x)
    for a in np.linspace(0.1, 0.9, 9):
        slow = (1 - 1e-6) * np.eye(3) + 1e-6 * transitions(a)
        refused("Jacobian is singular", gradient, np.ones(3) / 3, stationary(a), slow)


def test_a_matrix_is_not_singular_for_its_units():
    rng, line = np.random.default_rng(0), 2 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    solve = jaxbind.implicit(lambda x0, x, *_: x, lambda x, _, matrix, b: matrix @ x - b)
    gradient = jax.jit(jax.grad(lambda x, matrix, b: solve(0 * x, x, matrix, b) @ (1 / x), 2))
    for rows, x in 10 ** rng.uniform(-9, 9, (20, 2, 30)):
        matrix = rows[:, None] * line / x
        expected = np.linalg.solve(line, np.ones(30))
        np.testing.assert_allclose(rows * gradient(x, matrix, matrix @ x), expected, rtol=1e-4)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_conjugate_gradients_need_a_symmetric_jacobian(mode):
    solve = jaxbind.implicit(
        lambda x0, matrix, b: np.linalg.solve(matrix, b),
        lambda x, matrix, b: matrix @ x - b,
        linear_solve=conjugate_gradients,
    )
    jacobian = jax.jit(mode(lambda b, matrix: solve(b, matrix, b)))
    matrix = np.random.default_rng(0).normal(size=(20, 20)) + 3 * np.eye(20)
    refused("linear_solve did not solve", jacobian, np.ones(20), matrix)
    assert_trees_close(
        jacobian(np.ones(20), matrix @ matrix.T), np.linalg.inv(matrix @ matrix.T), 1e-8
    )


def test_a_linear_solve_that_ignores_the_transpose():
    matrix = np.array([[1.0, 2], [0, 1]])
    inverse = np.linalg.inv(matrix)
    solve = jaxbind.implicit(
        lambda x0, b: inverse @ b,
        lambda x, b: matrix @ x - b,
        linear_solve=lambda _, b: inverse @ b,
    )
    assert_trees_close(jax.jit(jax.jacfwd(solve, 1))(np.ones(2), np.ones(2)), inverse)
    refused("linear_solve did not solve", jax.jit(jax.jacrev(solve, 1)), np.ones(2), np.ones(2))


def test_the_newton_step_comes_from_the_users_linear_solve():
    refused(NOT_A_ROOT, jax.jit(jax.grad(cube_root(linear_solve=conjugate_gradients))), 27.0)
    refused("linear_solve", jax.jit(jax.grad(cube_root(linear_solve=lambda _, b: 0 * b))), 27.0)


def test_too_many_unknowns_are_refused_while_a_derivative_is_traced():
    f, a = cube_root(), jax.ShapeDtypeStruct((40_000,), float)
    assert jax.eval_shape(f, a).shape == a.shape
    with pytest.raises(ValueError, match=r"40,000 real unknowns.*at most 16,000.*linear_solve="):
        jax.eval_shape(jax.grad(lambda a: f(a).sum()), a)


def test_a_loop_keeps_no_matrix_for_its_backward_pass():
    f = cube_root()
    _, pullback = jax.eval_shape(
        lambda a: jax.vjp(lambda a: lax.scan(lambda x, _: (f(x), None), a, length=7)[0], a),
        jnp.ones(100),
    )
    assert max(leaf.size for leaf in jax.tree.leaves(pullback)) == 7 * 100


def test_check_reports_a_singular_jacobian():
    solve = jaxbind.implicit(lambda x0, a: a, lambda x, a: jnp.full(2, jnp.sum(x - a)))
    with pytest.raises(jaxbind.CheckError) as error:
        jaxbind.check(solve, np.ones(2), GOOD_AND_BAD)
    assert [each.name for each in error.value.findings] == ["singular Jacobian"]


LOAD = """
import sys, jax, jaxbind, numpy as np
jax.config.update("jax_enable_x64", True)
jaxbind.bind(lambda x0, a: np.where(a > 10, x0, np.cbrt(a)), name="exported.root")
call = jax.export.deserialize(open(sys.argv[1], "rb").read()).call
assert np.allclose(call(np.full(3, 8.0)), 1 / 12)
try:
    call(np.array([8.0, 27.0])).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
"""


def test_an_exported_gradient_is_tested_in_another_process(tmp_path):
    f = cube_root(name="exported.root")
    gradient = jax.jit(jax.grad(lambda a: f(a).sum()))
    export = jax.export.export(gradient, disabled_checks=jaxbind.export_checks())
    exported = export(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), float))
    (tmp_path / "program").write_bytes(exported.serialize())
    assert "residual is not zero" in run_python("-c", LOAD, tmp_path / "program").stdout


def test_a_bundle_holds_the_tests_but_no_python(tmp_path):
    source = """
    #include <jaxbind/kernel.h>
    JAXBIND_KERNEL(guess) { *(double*)call->out[0].data = *(double*)call->args[0].data; return 0; }
    """
    solve = jaxbind.implicit(jaxbind.native.compile(source).guess, cube)
    jaxbind.export(jax.grad(solve, 1), 2.0, 8.0, path=tmp_path / "bundle")
    with zipfile.ZipFile(tmp_path / "bundle") as archive, mlir.make_ir_context() as context:
        (name,) = [each for each in archive.namelist() if each.startswith("program")]
        text = str(stablehlo.deserialize_portable_artifact(context, archive.read(name)))
    assert text.count("custom_call @jaxbind") == 1


def test_without_python_a_failed_test_gives_nan():
    """It is lowered as a bundle is, but with keys that this process can run."""
    kernels = []
    token = key_maker.set(lambda *args: kernels.append(register(*args)) or kernels[-1].key)
    try:
        slopes = jax.jit(jax.vmap(jax.grad(cube_root())))(GOOD_AND_BAD)
    finally:
        key_maker.reset(token)
    np.testing.assert_allclose(slopes, [1 / 12, np.nan])


def test_pickles_keep_rtol():
    solve = pickle.loads(pickle.dumps(jaxbind.implicit(gives_up_above_ten, cube, rtol=0.5)))
    assert jax.grad(solve, 1)(2.9, 27.0) == pytest.approx(1 / 27, rel=0.1)
