"""Each kind of `batching=`, under nested `vmap`s and with unbatched operands."""

import functools

import jax
import numpy as np
import pytest
from support.ops import assert_trees_close, random_array, run

import jaxbind

rng = np.random.default_rng(0)
A, X = random_array(rng, (2, 3)), random_array(rng, (3, 4))
KINDS = ["sequential", "expand_dims", "broadcast_all"]


def nested(f):
    return jax.vmap(jax.vmap(f, (None, 1), -1), (0, None))


def sine_of_product(a, x):
    return jax.numpy.sin(a * x)


def scaled_flip(a, x):
    return a * x[..., ::-1]


@pytest.mark.parametrize("kind", KINDS)
def test_f_sees_what_pure_callback_would(kind):
    seen = []

    def f(a, x):
        seen.append((a.shape, x.shape))
        return scaled_flip(a, x)

    def callback(a, x):
        return jax.pure_callback(f, jax.ShapeDtypeStruct((3,), float), a, x, vmap_method=kind)

    expected = run(nested(callback), A, X)
    expected_shapes, seen[:] = seen[:], []
    assert_trees_close(nested(jaxbind.bind(f, batching=kind))(A, X), expected)
    assert seen == expected_shapes


@functools.cache
def compositions(f, argnums):
    def loss(a, x):
        return (f(a, x) ** 2).sum()

    def plain_sum(a, x):  # its cotangent has no batch axes
        return f(a, x).sum()

    return jax.jit(
        lambda: (
            jax.grad(lambda a, x: nested(loss)(a, x).prod(), argnums)(A, X),
            nested(jax.grad(loss, argnums))(A, X),
            jax.vmap(jax.grad(plain_sum, argnums), (0, None))(A, X[:, 0]),
            nested(jax.jacrev(f, argnums))(A, X),
            nested(jax.jacfwd(f, argnums))(A, X),
            jax.jacfwd(nested(f), argnums)(A, X),
        )
    )()


@pytest.mark.parametrize("kind", KINDS)
def test_rules(kind):
    def jvp(args, out, tangents):
        return scaled_flip(tangents[0], args[1]) + scaled_flip(args[0], tangents[1])

    def vjp(args, out, c):
        return scaled_flip(c, args[1]), (args[0] * c)[..., ::-1]

    op = jaxbind.bind(scaled_flip, jvp=jvp, vjp=vjp, batching=kind)
    assert_trees_close(compositions(op, (0, 1)), compositions(scaled_flip, (0, 1)))


@pytest.mark.parametrize("kind", KINDS)
def test_transposes(kind):
    def f(a, x, out):
        out[...] = scaled_flip(a, x)

    def transpose(a, c, out):
        np.multiply(a, c, out=out[..., ::-1])

    op = jaxbind.linear(f, transpose=transpose, fixed=0, batching=kind, inplace=True)
    assert_trees_close(compositions(op, 1), compositions(scaled_flip, 1))


@pytest.mark.parametrize("kind", KINDS)
def test_residuals_have_the_batch_axes(kind):
    def f(a, x):
        return np.sin(a * x), np.cos(a * x)

    def jvp(args, out, tangents):
        return out[1] * (tangents[0] * args[1] + args[0] * tangents[1])

    def vjp(args, out, c):
        return out[1] * c * args[1], out[1] * c * args[0]

    op = jaxbind.bind(f, residuals=lambda a, x: x, jvp=jvp, vjp=vjp, batching=kind)
    assert_trees_close(compositions(op, 0), compositions(sine_of_product, 0))
