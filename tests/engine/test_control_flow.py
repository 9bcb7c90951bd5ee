"""Ops inside JAX's loops, branches and custom rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import zoo
from support.compositions import (
    assert_matches_twin,
    checkpoint,
    cond,
    grad,
    jvp,
    name_of,
    scan,
    vjp,
    vmap,
    vmap_over,
)
from support.ops import assert_trees_close, forward_only, like_first, random_array, run

import jaxbind

rng = np.random.default_rng(0)
X = random_array(rng, (3,))


@pytest.mark.parametrize("specimen", [zoo.weighted_sum, zoo.matvec, zoo.power], ids=str)
@pytest.mark.parametrize(
    "steps",
    [
        (vmap, jvp, scan),
        (grad, scan, vmap_over(None, 0)),
        (vmap_over(0, None), vjp, cond),
        (grad, checkpoint, vmap),
        (grad, scan, checkpoint),
    ],
    ids=name_of,
)
def test_compositions(steps, specimen):
    assert_matches_twin(specimen, steps)


def assert_agree(program, specimen, *args):
    """`program(f, *args)` gives the same for the op and for its twin."""
    op = zoo.bind(specimen)
    assert_trees_close(*jax.jit(lambda *a: (program(op, *a), program(specimen.twin, *a)))(*args))


def test_gradient_through_the_carry_of_a_scan():
    def program(f, x, ys):
        def loss(x, ys):
            last, sums = lax.scan(lambda x, y: tuple(f(np.int32(1), x, y)), x, ys)
            return last.sum() + sums.sum()

        return jax.value_and_grad(loss, (0, 1))(x, ys)

    assert_agree(program, zoo.power, X, random_array(rng, (5, 3)))


def test_while_loops_whose_rows_stop_at_different_steps():
    def program(f, rows):
        def grow(x):
            return lax.while_loop(
                lambda x: x.sum() < 20, lambda x: f(np.int32(1), x, jnp.full(3, 0.5))[0], x
            )

        return jax.jvp(jax.vmap(grow), (rows,), (rows,))

    assert_agree(program, zoo.power, np.outer([0.1, 1.0, 30.0], [1.0, 2.0, 3.0]))


def test_cond_with_a_batched_predicate():
    def program(f, rows):
        def branch(x):
            return lax.cond(x[0] > 0, lambda x: f(np.int32(2), x, x)[1], jnp.sum, x)

        return jax.grad(lambda rows: jax.vmap(branch)(rows).sum())(rows)

    assert_agree(program, zoo.power, np.stack([X, -X]))


def test_the_branch_not_taken_does_not_run():
    def fail(out, args, kwargs_dump):
        raise AssertionError("the wrong branch ran")

    op = forward_only(fail)
    result = jax.jit(lambda p, x: lax.cond(p, lambda x: op(x)[0], jnp.negative, x))(False, X)
    assert_trees_close(result, -X)


def test_custom_vjp_made_of_ops_with_no_derivatives():
    sin = forward_only(lambda out, args, _: np.sin(args[0], out=out[0]))
    cos = forward_only(lambda out, args, _: np.cos(args[0], out=out[0]))
    f = jax.custom_vjp(lambda x: sin(x)[0])
    f.defvjp(lambda x: (f(x), x), lambda x, c: (cos(x)[0] * c,))
    assert_trees_close(jax.jit(jax.vmap(jax.value_and_grad(f)))(X), (np.sin(X), np.cos(X)))


def test_custom_linear_solve_with_ops_as_operator_and_solvers():
    def solve_host(out, args, kwargs_dump):
        out[0][...] = np.linalg.solve(*args)

    solve = forward_only(solve_host, lambda a, b: like_first(b))
    matvec = zoo.bind(zoo.matvec)

    def ours(a, b):
        return lax.custom_linear_solve(
            lambda x: matvec(a, x)[0],
            b,
            solve=lambda _, b: solve(a, b)[0],
            transpose_solve=lambda _, b: solve(a.T, b)[0],
        )

    def derivatives(f, a, b):
        return jax.jacfwd(f, (0, 1))(a, b), jax.jacrev(f, (0, 1))(a, b)

    both = jax.jit(lambda a, b: (derivatives(ours, a, b), derivatives(jnp.linalg.solve, a, b)))
    assert_trees_close(*both(random_array(rng, (3, 3)) + 3 * np.eye(3), X))


def test_eval_shape_runs_no_host_function():
    calls = []

    def host(out, args, kwargs_dump):
        calls.append(None)

    op = jaxbind.get_nonlinear_call(host, (host, host), like_first, like_first)
    result = jax.eval_shape(jax.vmap(jax.jacrev(op)), jax.ShapeDtypeStruct((10**6, 3), np.float32))
    assert [(y.shape, y.dtype) for y in result] == [((10**6, 3, 3), np.float32)]
    assert calls == []


@pytest.mark.extension
def test_a_donated_argument_is_not_also_the_output():
    def reverse(out, args, kwargs_dump):
        out[0][...] = 0  # would destroy the input if they shared memory
        out[0] += args[0][::-1]

    op = forward_only(reverse)
    donating = jax.jit(lambda x: op(x)[0], donate_argnums=0)
    for _ in range(3):
        x = jnp.arange(1000.0)
        assert_trees_close(run(donating, x), np.arange(1000.0)[::-1])
        assert x.is_deleted()


def test_an_op_runs_on_the_device_of_its_argument():
    device = jax.devices("cpu")[3]
    (y,) = zoo.bind(zoo.raise_rank)(jax.device_put(X, device))
    assert y.devices() == {device}
    assert_trees_close([y], zoo.raise_rank.f(X))
