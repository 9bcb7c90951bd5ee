"""Derivatives of every kind of op, against its twin."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import zoo
from support.compositions import (
    assert_matches_twin,
    grad,
    jacfwd,
    jacrev,
    jit,
    jvp,
    linearize,
    name_of,
    transpose,
    vjp,
    vmap,
)
from support.ops import assert_trees_close, double, like_first, random_array, run, self_transposed

import jaxbind


@pytest.mark.parametrize("specimen", zoo.ALL, ids=str)
@pytest.mark.parametrize(
    "steps",
    [(jvp,), (linearize, jit), (grad,), (transpose, linearize), (transpose, vjp)],
    ids=name_of,
)
def test_first_order(steps, specimen):
    assert_matches_twin(specimen, steps)


@pytest.mark.parametrize("specimen", [zoo.matvec, zoo.power], ids=str)
@pytest.mark.parametrize("steps", [(), (jvp,), (vjp, vmap)], ids=name_of)
def test_without_jit(steps, specimen):
    assert_matches_twin(specimen, steps, eager=True)


@pytest.mark.parametrize("specimen", zoo.LINEAR, ids=str)
@pytest.mark.parametrize(
    "steps", [(transpose,), (transpose, transpose), (jvp, grad), (vjp, grad)], ids=name_of
)
def test_transposes_and_second_order(steps, specimen):
    assert_matches_twin(specimen, steps)


@pytest.mark.parametrize(
    "steps", [s for n in (2, 3) for s in itertools.product([jvp, vjp], repeat=n)], ids=name_of
)
def test_every_mix_of_modes_of_a_bilinear_op(steps):
    assert_matches_twin(zoo.matvec, steps)


def test_third_order_reverse_of_a_trilinear_op():
    assert_matches_twin(zoo.trilinear, (vjp, vjp, vjp))


@pytest.mark.parametrize("specimen", [s for s in zoo.ALL if s.is_real], ids=str)
@pytest.mark.parametrize(
    "steps", [(jacfwd, vmap), (jacrev, vmap), (vmap, jacfwd), (vmap, jacrev)], ids=name_of
)
def test_jacobians(steps, specimen):
    assert_matches_twin(specimen, steps)


@pytest.mark.parametrize("own_batching", [False, True])
@pytest.mark.parametrize(
    "transform",
    [jax.jacfwd, jax.jacrev, lambda f: lambda t: jax.vmap(f)(jnp.outer(t, t))],
    ids=["jacfwd", "jacrev", "vmap"],
)
def test_transformations_of_the_linearized_function(transform, own_batching):
    def result(f, x):
        _, linearized = jax.linearize(lambda y: f(np.int32(2), x, y)[0], x / 2)
        return transform(linearized)(x + 1)

    op, x = zoo.bind(zoo.power, own_batching), np.array([0.3, -0.5, 0.7])
    assert_trees_close(*jax.jit(lambda x: (result(op, x), result(zoo.power.twin, x)))(x))


@pytest.mark.parametrize("specimen", [zoo.weighted_sum, zoo.trilinear, zoo.power], ids=str)
def test_one_argument_and_one_output_at_a_time(specimen):
    """The other tangents and cotangents are symbolic zeros, which the rules see as dense ones."""
    rng = np.random.default_rng(1)
    args = [random_array(rng, a.shape, a.dtype) for a in specimen.inputs]

    def partials(f, *args):
        def one(i, j):
            def g(x):
                return f(*args[:i], x, *args[i + 1 :])[j]

            y, pullback = jax.vjp(g, args[i])
            return jax.jvp(g, (args[i],), (args[i],))[1], pullback(y)

        return [one(i, j) for i in range(specimen.fixed, len(args)) for j in range(2)]

    both = jax.jit(lambda *a: (partials(zoo.bind(specimen), *a), partials(specimen.twin, *a)))
    assert_trees_close(*both(*args))


def test_a_complex_transpose_is_not_conjugated():
    rng = np.random.default_rng(2)
    matrix = random_array(rng, (3, 3), complex)
    z = random_array(rng, (3,), complex)

    def f(out, args, kwargs_dump):
        out[0][...] = matrix @ args[0]

    def f_T(out, args, kwargs_dump):
        out[0][...] = matrix.T @ args[0]

    op = jaxbind.get_linear_call(f, f_T, like_first, like_first)
    assert_trees_close(jax.linear_transpose(op, z)([z]), (matrix.T @ z,))
    assert_trees_close(jax.jit(jax.jacrev(op, holomorphic=True))(z), [matrix])
    assert_trees_close(jax.jit(jax.jacfwd(op, holomorphic=True))(z), [matrix])


def logged_sine(log):
    def rule(name, function):
        def host(out, args, kwargs_dump):
            log.append(name)
            out[0][...] = function(*args)

        return host

    rules = tuple(rule(name, lambda x, t: np.cos(x) * t) for name in ("jvp", "vjp"))
    return jaxbind.get_nonlinear_call(rule("f", np.sin), rules, like_first, like_first)


def test_each_mode_runs_only_its_own_rules():
    log = []
    op = logged_sine(log)
    run(jax.value_and_grad(lambda x: op(x)[0]), 0.5)
    assert log == ["f", "vjp"]
    log.clear()
    run(jax.jvp, op, (0.5,), (1.0,))
    assert sorted(log) == ["f", "jvp"]


def test_no_rule_runs_on_symbolic_zeros():
    log = []
    op = logged_sine(log)

    def constant_input(x):
        return x * op(jax.lax.stop_gradient(x))[0]

    def unused_output(x):
        return [op(x), 2 * x][1]

    assert run(jax.jvp, constant_input, (0.5,), (1.0,))[1] == np.sin(0.5)
    assert run(jax.grad(unused_output), 0.5) == 2
    assert set(log) == {"f"}


def test_xla_may_drop_a_call_that_nothing_uses():
    log = []
    op = logged_sine(log)
    run(jax.jit(lambda x: [op(x), x + 1][1]), 0.5)
    assert log == []


def test_rules_may_be_missing_until_they_are_needed():
    def sine(out, args, kwargs_dump):
        out[0][...] = np.sin(args[0])

    def rule(out, args, kwargs_dump):
        out[0][...] = np.cos(args[0]) * args[1]

    def product(out, args, kwargs_dump):
        out[0][...] = args[0] * args[1]

    only_jvp = jaxbind.get_nonlinear_call(sine, (rule, None), like_first, None)
    only_vjp = jaxbind.get_nonlinear_call(sine, (None, rule), like_first, like_first)
    neither = jaxbind.get_nonlinear_call(sine, None, like_first, None)
    no_transpose = jaxbind.get_linear_call(product, None, like_first, None, first_n_args_fixed=1)
    one_transpose = jaxbind.get_linear_call(
        product, (None, product), like_first, (None, like_first)
    )

    assert jax.jvp(only_jvp, (0.5,), (1.0,))[1] == [np.cos(0.5)]
    assert jax.grad(lambda x: only_vjp(x)[0])(0.5) == np.cos(0.5)
    assert jax.jit(jax.grad(lambda x: only_vjp(x)[0]))(0.5) == np.cos(0.5)
    assert neither(0.5) == [np.sin(0.5)]
    assert jax.jvp(lambda x: no_transpose(3.0, x), (0.5,), (2.0,))[1] == [6.0]
    assert jax.grad(lambda y: one_transpose(3.0, y)[0])(0.5) == 3.0


def test_a_transpose_needs_no_abstract_function_since_its_shapes_are_the_arguments():
    op = jaxbind.get_linear_call(double, double, like_first, None)
    assert_trees_close(jax.grad(lambda x: jax.vmap(op)(x)[0].sum())(np.ones(2)), np.full(2, 2.0))


def test_kwargs_reach_every_rule():
    def scale(out, args, kwargs_dump):
        out[0][...] = jaxbind.load_kwargs(kwargs_dump)["by"] * args[-1]

    def abstract(*args, by):
        return like_first(*args)

    nonlinear = jaxbind.get_nonlinear_call(scale, (scale, scale), abstract, abstract)
    for op in (self_transposed(scale, abstract), nonlinear):

        def f(x, op=op):
            return op(op(x, by=2.0)[0], by=5.0)[0]

        assert_trees_close(jax.jit(jax.jacfwd(f))(np.ones(2)), 10 * np.eye(2))
        assert_trees_close(jax.jit(jax.jacrev(f))(np.ones(2)), 10 * np.eye(2))
