"""On Auto and Explicit meshes, each device computes its own rows and nothing is gathered."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scaling
from support.ops import assert_trees_close
from support.scaling import CORE, example, put, value_and_derivatives

import jaxbind

AXIS_TYPES = ["Auto", "Explicit"]


def assert_split(transform, kind, mesh, x, w):
    """`x` and `w` are pairs of an array and its spec."""
    program = value_and_derivatives(transform(scaling.op(kind)))
    expected = value_and_derivatives(transform(scaling.twin))(x[0], w[0])
    with jax.set_mesh(mesh):
        args = [put(array, mesh, *spec) for array, spec in (x, w)]
        compiled = program.lower(*args).compile()
        scaling.rows_seen.clear()
        assert_trees_close(jax.block_until_ready(compiled(*args)), expected)
    assert not scaling.data_movement(compiled)
    if "native" not in kind and kind != "ufunc":
        # f, jvp and vjp each meet every row once; an elementwise op's rules are JAX's.
        passes = 1 if kind == "elementwise" else 3
        assert sum(scaling.rows_seen) == passes * expected[0].size // CORE


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
@pytest.mark.parametrize("kind", scaling.KINDS)
def test_sharded_rows_beside_an_unbatched_operand(kind, axis_type):
    mesh = scaling.mesh(axis_type, a=4)
    x, w = (example(12, CORE), ["a"]), (example(CORE), [])
    assert_split(lambda f: jax.vmap(f, (0, None)), kind, mesh, x, w)


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
@pytest.mark.parametrize("kind", ["sequential", "expand_dims", "own", "native", "ufunc"])
@pytest.mark.parametrize("sizes", [(8, 16), (4, 6)], ids=["divisible", "not divisible"])
def test_two_vmaps_that_batch_different_operands(sizes, kind, axis_type):
    mesh = scaling.mesh(axis_type, a=2, b=4)
    x, w = (example(sizes[0], CORE), ["b"]), (example(CORE, sizes[1]), [None, "a"])
    assert_split(lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 1)), kind, mesh, x, w)


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
@pytest.mark.parametrize("kind", ["elementwise", "ufunc"])
def test_any_axis_of_an_elementwise_op(kind, axis_type):
    mesh = scaling.mesh(axis_type, a=2, b=4)
    x, w = (example(2, 5, 4 * CORE), ["a", None, "b"]), (example(5, 1), [])
    assert_split(lambda f: f, kind, mesh, x, w)


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
def test_rows_that_are_scalars_beside_rows_that_are_not(axis_type):
    op = jaxbind.bind(
        lambda s, w: (s * w, s + 1),
        out=lambda s, w: (w, s),
        vjp=lambda args, out, c: (c[0] @ args[1] + c[1], c[0] * args[0]),
    )
    mesh, s, w = scaling.mesh(axis_type, a=4), example(8), example(CORE)

    def gradient(f):
        def loss(s, w):
            products, successors = jax.vmap(f, (0, None))(s, w)
            return jnp.sum(products**2) + jnp.sum(successors**3)

        return jax.jit(jax.value_and_grad(loss, (0, 1)))

    expected = gradient(lambda s, w: (s * w, s + 1))(s, w)
    with jax.set_mesh(mesh):
        args = put(s, mesh, "a"), put(w, mesh)
        compiled = gradient(op).lower(*args).compile()
    assert_trees_close(compiled(*args), expected)
    assert not scaling.data_movement(compiled)


@pytest.mark.parametrize("kind", ["sequential", "expand_dims", "own"])
@pytest.mark.parametrize("rows", [6, 7])
def test_padding_of_an_uneven_split_reaches_no_sum(rows, kind):
    mesh = scaling.mesh("Auto", a=4)

    def transform(f):
        def uneven(x, w):
            split = jax.NamedSharding(mesh, jax.P("a"))
            y = jax.vmap(f, (0, None))(jax.lax.with_sharding_constraint(x[:rows], split), w)
            return jax.lax.with_sharding_constraint(y + 1, split)

        return value_and_derivatives(uneven)(put(example(8, CORE), mesh, "a"), example(CORE))

    assert_trees_close(transform(scaling.op(kind)), transform(scaling.twin))


def reverse():
    return jaxbind.linear(np.flip, transpose=np.flip, name="reverse")


def test_a_sharded_core_axis_is_gathered_on_an_auto_mesh():
    mesh, x = scaling.mesh("Auto", a=2, b=4), example(4, 8)
    op = reverse()
    assert_trees_close(jax.jit(op)(put(x, mesh, "a", "b")), x[::-1, ::-1])
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(jax.vmap(op)(x) * jnp.arange(8.0))))
    assert_trees_close(gradient(put(x, mesh, "a", "b")), np.tile(np.arange(8.0)[::-1], (4, 1)))


def test_a_sharded_core_axis_is_refused_on_an_explicit_mesh():
    mesh, x = scaling.mesh("Explicit", a=2, b=4), example(4, 8)
    op = reverse()
    with jax.set_mesh(mesh):
        sharded = put(x, mesh, "a", "b")
        with pytest.raises(ValueError, match=r"'reverse'.*@b.*sharded along axis.*jax\.reshard"):
            jax.vmap(op)(sharded)
        assert_trees_close(jax.vmap(op)(jax.reshard(sharded, jax.P("a"))), x[:, ::-1])


def test_operands_that_disagree_are_refused_on_an_explicit_mesh():
    mesh, x = scaling.mesh("Explicit", a=2, b=4), example(8)
    with jax.set_mesh(mesh), pytest.raises(ValueError, match=r"'a'.*'b'.*jax\.reshard"):
        scaling.op("elementwise")(put(x, mesh, "a"), put(x, mesh, "b"))


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
def test_an_own_transpose_that_sums(axis_type):
    def batch_axis(batch_axes, i):
        return batch_axes[i][-1] if batch_axes and batch_axes[i] else None

    def add(out, args, _):
        out[0][...] = args[0] + args[1]

    def split(out, args, _):
        out[0][...], out[1][...] = args[0], args[0].sum(0)

    op = jaxbind.get_linear_call(
        add,
        split,
        lambda x, w, batch_axes: ((x.shape, x.dtype, batch_axis(batch_axes, 0)),),
        lambda c, batch_axes: ((c.shape, c.dtype, 0), ((CORE,), c.dtype, None)),
        func_can_batch=True,
    )
    mesh, x, w = scaling.mesh(axis_type, a=4), example(8, CORE), example(CORE)
    gradient = jax.jit(jax.grad(lambda x, w: jnp.sum(jax.vmap(op, (0, None))(x, w)[0] ** 2), 1))
    with jax.set_mesh(mesh):
        args = put(x, mesh, "a"), put(w, mesh)
        assert_trees_close(gradient(*args), 2 * (x + w).sum(0))
        assert not scaling.data_movement(gradient.lower(*args).compile())


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.complex64])
@pytest.mark.parametrize("rows", [8, 6])
def test_sums_over_devices_in_other_dtypes(rows, dtype):
    op = jaxbind.linear(np.add, transpose=lambda c: (c, c))
    x = put(np.ones((rows, CORE), dtype), scaling.mesh("Auto", a=2, b=2), "a")
    pullback = jax.jit(lambda x: jax.vjp(lambda w: jax.vmap(op, (0, None))(x, w), x[0])[1](x))
    np.testing.assert_array_equal(pullback(x)[0], np.full(CORE, rows, dtype), strict=True)


def test_a_shard_map_over_one_axis_leaves_the_other_to_the_partitioner():
    mesh = scaling.mesh("Auto", a=2, b=4)

    def transform(f):
        rows = jax.vmap(f, (0, None))
        if f is scaling.twin:
            return rows
        return jax.shard_map(
            rows, in_specs=(jax.P("a"), jax.P()), out_specs=jax.P("a"), axis_names={"a"}
        )

    assert_split(
        transform, "sequential", mesh, (example(16, CORE), [("a", "b")]), (example(CORE), [])
    )


@pytest.mark.parametrize("kind", ["sequential", "broadcast_all", "elementwise"])
def test_an_eager_call_needs_no_mesh_context(kind):
    x, w = example(8, CORE), example(CORE)
    y = jax.vmap(scaling.op(kind), (0, None))(put(x, scaling.mesh("Explicit", a=4), "a"), w)
    assert_trees_close(y, scaling.twin(x, w))
    assert y.sharding.spec[0] == "a"
