"""`autodiff=` with the `autograd` package, and `batching=` a function."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run
from support.requirements import require

import jaxbind

require("autograd")
import autograd  # noqa: E402
import autograd.numpy as anp  # noqa: E402

X, W = np.array([0.3, -0.8, 1.1]), np.array([[0.5, -1.0, 0.2], [1.5, 0.1, -0.3]])
ROWS = np.outer([1.0, 0.5, -1.0, 2.0], X)


def vjp(g, *primals):
    pullback, results = autograd.make_vjp(lambda xs: autograd.builtins.tuple(g(*xs)))(primals)
    return results, lambda seeds: pullback(autograd.builtins.tuple(seeds))


def jvp(g, primals, tangents):
    pack = autograd.builtins.tuple
    return autograd.make_jvp(lambda xs: pack(g(*xs)))(pack(primals))(pack(tangents))


def loop(f, in_axes, stack=anp.stack):
    """A batching function, as slow as can be."""

    def batched(*args):
        leaves, tree = jax.tree.flatten(args)
        axes = tree.flatten_up_to(in_axes)
        count = next(len(leaf) for leaf, axis in zip(leaves, axes) if axis == 0)
        rows = [
            [x if axis is None else x[i] for x, axis in zip(leaves, axes)] for i in range(count)
        ]
        return jax.tree.map(lambda *ys: stack(ys), *(f(*tree.unflatten(row)) for row in rows))

    return batched


def layer(x, w, np_=anp):
    return np_.tanh(np_.sum(w * x[..., None, :], axis=-1)) * x[..., :2]


def twin(x, w):
    return layer(x, w, jnp)


def bound(f=layer, library=None, **options):
    return jaxbind.bind(f, out="infer", autodiff=library or jaxbind.Autodiff(vjp=vjp), **options)


@pytest.mark.parametrize("library", [jaxbind.Autodiff(vjp=vjp), jaxbind.Autodiff(vjp=vjp, jvp=jvp)])
def test_the_third_order_in_every_mix_of_modes(library):
    def thirds(f):
        def third(modes):
            g = lambda s: f(s * X, s**2 * W).sum()  # noqa: E731
            for mode in modes:
                g = mode(g)
            return g(0.7)

        mixes = list(itertools.product([jax.jacfwd, jax.jacrev], repeat=3))
        return jax.jit(lambda: [third(modes) for modes in mixes[::3]])()

    assert_trees_close(thirds(bound(library=library)), thirds(twin), 1e-9)


@pytest.mark.parametrize("batching", ["sequential", "expand_dims", "broadcast_all", loop])
def test_derivatives_inside_and_outside_vmap(batching):
    def program(f):
        def loss(x, w):
            return jnp.sum(f(x, w) ** 2)

        def total(x, w):
            return jax.vmap(loss, (0, None))(x, w).sum()

        by_both = jax.vmap(jax.vmap(f, (0, None)), (None, 0))
        return (
            jax.grad(total, (0, 1))(ROWS, W),
            jax.vmap(jax.grad(loss, (0, 1)), (0, None))(ROWS, W),
            jax.jacrev(by_both, (0, 1))(ROWS[:2], jnp.stack([W, -W, 2 * W])),
            jax.jacfwd(jax.grad(total, 1), 1)(ROWS, W),
            jax.grad(lambda w: jax.vmap(lambda c: jax.jvp(f, (X, w), (X, c * w))[1])(X).sum())(W),
            jax.grad(total, 1)(ROWS[:1], W),
        )

    op = bound(batching=batching)
    assert_trees_close(jax.jit(lambda: program(op))(), jax.jit(lambda: program(twin))(), 1e-10)


def test_under_grad_f_runs_once_and_check_agrees():
    calls = []
    op = bound(lambda x, w: (calls.append(1), layer(x, w))[1])
    jax.eval_shape(op, X, W)
    calls.clear()
    run(jax.jit(jax.value_and_grad(lambda x: op(x, W).sum())), X)
    assert len(calls) == 1
    assert not jaxbind.check(op, X, W).skipped


def test_complex_numbers_and_integer_results():
    def f(z, np_=anp):
        return np_.abs(z) * z**2, np.array(3)

    actual, expected = (
        jax.jit(jax.grad(lambda z, g=g: g(z)[0].imag.sum()))(X + 1j)
        for g in (bound(f), lambda z: f(z, jnp))
    )
    assert_trees_close(actual, expected)


def test_a_batching_function_serves_rules_too_and_unbatched_arguments_keep_their_shape():
    seen = []

    def spy(f, in_axes):
        seen.append(in_axes)
        return loop(f, in_axes, np.stack)

    def f(x, w):
        assert (x.shape, w.shape) == ((3,), (3,))
        return x * w

    op = jaxbind.bind(f, vjp=lambda args, out, c: (c * args[1], c * args[0]), batching=spy)
    actual, expected = (
        jax.value_and_grad(lambda w, g=g: (jax.vmap(g, (0, None))(ROWS, w) ** 2).sum())(X)
        for g in (op, jnp.multiply)
    )
    assert_trees_close(actual, expected)
    assert seen == [(0, None), ((0, None), 0, 0)]
    assert not jaxbind.check(op, X, 2 * X).findings


def test_a_key_gives_every_order_the_same_numbers():
    op = bound(lambda x, rng: anp.sin(x * rng.normal()))
    keys = jax.random.split(jax.random.key(0), 2)
    scales = jax.vmap(jaxbind.bind(lambda rng: rng.normal(), out="infer"))(keys)

    def program(f, second):
        return jax.vmap(lambda s: [g(0.3, s) for g in (f, jax.grad(f), jax.hessian(f))])(second)

    assert_trees_close(program(op, keys), program(lambda x, s: jnp.sin(x * s), scales))


def test_refusals():
    with pytest.raises(TypeError, match=r"must be a jaxbind\.Autodiff"):
        jaxbind.bind(np.sin, autodiff=autograd)
    with pytest.raises(TypeError, match="vjp must be a function"):
        jaxbind.Autodiff(vjp=None)
    with pytest.raises(ValueError, match="Leave out inplace"):
        jaxbind.bind(np.sin, batching=loop, inplace=True)


@pytest.mark.parametrize("make", [jaxbind.bind, jaxbind.elementwise])
def test_enzyme_needs_a_routine(make):
    with pytest.raises(TypeError, match="needs the source of f"):
        make(np.sin, autodiff="enzyme")
    with pytest.raises(TypeError, match=r'must be a jaxbind\.Autodiff or "enzyme"'):
        make(np.sin, autodiff="_enzyme")


def test_elementwise_takes_no_other_library():
    with pytest.raises(TypeError, match=r"whole arrays\. Use jaxbind\.bind"):
        jaxbind.elementwise(np.sin, autodiff=jaxbind.Autodiff(vjp=autograd.make_vjp))
