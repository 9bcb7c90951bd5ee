"""Under `shard_map` and `pmap`, values and gradients equal those on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support import scaling
from support.ops import assert_trees_close, like_first
from support.scaling import CORE, example, value_and_derivatives

import jaxbind

X, W = example(8, CORE), example(CORE)


def steps(f):
    """`w` is replicated, so its gradient needs the sum over devices."""

    def run(x, w):
        def step(carry, factor):
            return jax.vmap(f, (0, None))(carry * factor, w) + f(w, w), None

        return lax.scan(step, x, jnp.array([1.0, 2.0]))[0]

    return run


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("kind", scaling.KINDS)
def test_replicated_beside_sharded_through_scan(kind, check_vma):
    mesh = scaling.mesh("Auto", a=4)
    sharded = jax.shard_map(
        steps(scaling.op(kind)),
        mesh=mesh,
        in_specs=(P("a"), P()),
        out_specs=P("a"),
        check_vma=check_vma,
    )
    assert_trees_close(
        value_and_derivatives(sharded)(X, W), value_and_derivatives(steps(scaling.twin))(X, W)
    )


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_each_operand_varies_over_its_own_axis(axis_type):
    def outer(out, args, _):
        out[0][...] = args[0][:, None] * args[1]

    transposes = (
        lambda out, args, _: out[0].__setitem__(..., args[1] @ args[0]),
        lambda out, args, _: out[0].__setitem__(..., args[0] @ args[1]),
    )
    op = jaxbind.get_linear_call(
        outer, transposes, lambda x, y: ((x.shape + y.shape, x.dtype),), None
    )
    mesh, x, y = scaling.mesh(axis_type, a=2, b=4), example(4), example(8)

    def second_order(f):
        def slope(x, y):
            return jnp.sum(jax.grad(lambda x: jnp.sum(jnp.sin(f(x, y))))(x) ** 2)

        return jax.jit(jax.grad(slope, (0, 1)))

    expected = second_order(jnp.outer)(x, y)
    sharded = jax.shard_map(
        lambda x, y: op(x, y)[0], mesh=mesh, in_specs=(P("a"), P("b")), out_specs=P("a", "b")
    )
    with jax.set_mesh(mesh):
        actual = second_order(sharded)(scaling.put(x, mesh, "a"), scaling.put(y, mesh, "b"))
    assert_trees_close(actual, expected)


def test_a_gradient_taken_inside_and_without_jit():
    def gradient(f):
        def local(x, w):
            return jax.grad(lambda w: lax.psum(jnp.sum(f(x[0], w)), "a"))(w)

        mesh = scaling.mesh("Auto", a=8)
        return jax.shard_map(local, mesh=mesh, in_specs=(P("a"), P()), out_specs=P())(X, W)

    assert_trees_close(gradient(scaling.op("sequential")), (X * jnp.cos(X * W)).sum(0))


def test_a_zero_tangent_and_a_fixed_operand_that_are_replicated():
    def add(out, args, _):
        out[0][...] = args[0] * (args[1] + args[2])

    def split(out, args, _):
        out[0][...] = out[1][...] = args[0] * args[1]

    op = jaxbind.get_linear_call(add, split, like_first, None, first_n_args_fixed=1)
    sharded = jax.shard_map(
        lambda x, w: op(W, x[0], w)[0][None],
        mesh=scaling.mesh("Auto", a=8),
        in_specs=(P("a"), P()),
        out_specs=P("a"),
    )
    assert_trees_close(jax.jit(jax.grad(lambda w: sharded(X, w).sum()))(W), 8 * W)


@pytest.mark.parametrize("kind", ["sequential", "own", "native", "ufunc"])
def test_pmap(kind):
    devices = jax.devices("cpu")

    def results(f):
        def loss(x, w):
            return jnp.sum(jax.pmap(f, in_axes=(0, None), devices=devices)(x, w) ** 2)

        return jax.value_and_grad(loss, (0, 1))(X, W)

    expected = jax.value_and_grad(lambda x, w: jnp.sum(scaling.twin(x, w) ** 2), (0, 1))(X, W)
    assert_trees_close(results(scaling.op(kind)), expected)


@pytest.mark.parametrize(
    "op",
    [
        jaxbind.linear(np.add, transpose=lambda c: (c, c)),
        jaxbind.bind(np.add, jvp=lambda args, out, t: t[0] + t[1]),
        jaxbind.bind(np.add, jax_jvp=lambda args, out, t: t[0] + t[1]),
        jaxbind.elementwise(np.add, derivatives=[lambda x, y: 1] * 2),
    ],
)
def test_a_sharded_tangent_of_a_replicated_argument(op):
    def body(x, w, tangent):
        return jax.jvp(lambda w: op(x, w), (w,), (tangent,))[1]

    rows, mesh, x = jax.P("a"), scaling.mesh("Auto", a=2), np.arange(4.0)
    mapped = jax.shard_map(body, mesh=mesh, in_specs=(rows, jax.P(), rows), out_specs=rows)
    for f in (mapped, jax.jit(mapped)):
        np.testing.assert_array_equal(f(x, np.ones(2), x), x)
