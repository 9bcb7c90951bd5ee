"""`finite_differences=`, in both APIs: missing rules, and the second order."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import own_batching
from support.ops import assert_trees_close, like_first, random_array, run

import jaxbind

rng = np.random.default_rng(0)
X, Y, ROWS = random_array(rng, (3,)), random_array(rng, (3,)), random_array(rng, (2, 3))
RULE_SETS = [("jvp", "vjp"), ("jvp",), ("vjp",)]


def f(x, y, np_=np):
    return np_.sin(x * y[::-1]) + np_.exp(x)


def jvp(x, y, dx, dy):
    return np.cos(x * y[::-1]) * (dx * y[::-1] + x * dy[::-1]) + np.exp(x) * dx


def vjp(x, y, c):
    inner = np.cos(x * y[::-1]) * c
    return inner * y[::-1] + np.exp(x) * c, (inner * x)[::-1]


twin = functools.partial(f, np_=jnp)


def with_bind(given):
    """Its rules read residuals, which the second order must compute anew at each step."""
    rules = {
        "jvp": lambda args, out, tangents: jvp(out[1], args[1], *tangents),
        "vjp": lambda args, out, c: vjp(out[1], args[1], c),
    }
    return jaxbind.bind(
        lambda x, y: (f(x, y), x),
        residuals="infer",
        finite_differences=True,
        **{role: rules[role] for role in given},
    )


def with_own_batching(given):
    functions = {"f": lambda *a: [f(*a)], "jvp": lambda *a: [jvp(*a)], "vjp": vjp}
    hosts = {role: own_batching.host_function(functions[role]) for role in ("f", *given)}
    op = jaxbind.get_nonlinear_call(
        hosts["f"],
        (hosts.get("jvp"), hosts.get("vjp")),
        own_batching.abstract_function(functions["f"], 2),
        own_batching.abstract_function(vjp) if "vjp" in given else None,
        func_can_batch=True,
        finite_differences=True,
    )
    return lambda x, y: op(x, y)[0]


def in_one_program(transforms, f, *args):
    return jax.jit(lambda *args: [transform(f)(*args) for transform in transforms])(*args)


MODES = [functools.partial(mode, argnums=(0, 1)) for mode in (jax.jacfwd, jax.jacrev)]


def second_order(f, pairs):
    """By both arguments at once, as one array: a block for each pair would compile slowly."""
    transforms = [lambda f, a=a, b=b: a(b(f)) for a, b in pairs]
    return in_one_program(transforms, lambda xy: jnp.sin(f(*xy)), np.stack([X, Y]))


@pytest.mark.parametrize("given", RULE_SETS)
def test_second_order_in_every_pair_of_modes(given):
    actual = second_order(with_bind(given), itertools.product([jax.jacfwd, jax.jacrev], repeat=2))
    assert_trees_close(actual, 4 * second_order(twin, [(jax.jacfwd, jax.jacrev)]), 1e-8)


@pytest.mark.parametrize("given", RULE_SETS)
def test_second_order_with_own_batching(given):
    def hessian(f):
        def loss(rows, y):
            return (jax.vmap(f, (0, None))(rows, y) ** 2).sum()

        return jax.jit(jax.jacfwd(jax.grad(loss, (0, 1)), (0, 1)))(ROWS, Y)

    assert_trees_close(hessian(with_own_batching(given)), hessian(twin), 1e-8)


@pytest.mark.parametrize("make", [with_bind, with_own_batching])
def test_first_order_with_no_rule_at_all(make):
    actual, expected = (
        in_one_program(MODES, jax.vmap(f, (0, None)), ROWS, Y) for f in (make(()), twin)
    )
    assert_trees_close(actual, expected, 1e-9)


def test_second_order_with_no_rule_at_all():
    actual = second_order(with_bind(()), itertools.product([jax.jacfwd, jax.jacrev], repeat=2))
    assert_trees_close(actual, 4 * second_order(twin, [(jax.jacfwd, jax.jacrev)]), 1e-6)
    with pytest.raises(NotImplementedError, match="Differences of differences"):
        jax.jit(jax.hessian(jaxbind.bind(f, finite_differences=1e-5)))(X, Y)


def test_no_third_order():
    with pytest.raises(NotImplementedError, match="no third derivative"):
        jax.jit(jax.jacfwd(jax.hessian(with_bind(("jvp", "vjp")))))(X, Y)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex128, 1e-9), (np.complex64, 2e-4)])
def test_complex_pytrees_that_are_not_holomorphic(dtype, tolerance):
    def g(np_, p, weights):
        return np_.abs(p["z"]) * p["z"][p["index"]] * weights, np_.argmax(weights)

    op = jaxbind.bind(functools.partial(g, np), out="infer", fixed=1, finite_differences=True)
    z = random_array(rng, (3,), dtype)

    def both(g, z):
        def of_z(z):
            return g({"z": z, "index": np.array([1, 1, 0])}, X.astype(z.real.dtype))[0]

        return jax.jvp(of_z, (z,), (z**2,)), jax.vjp(of_z, z)[1](z)

    jitted = jax.jit(both, static_argnums=0)
    assert_trees_close(jitted(op, z), jitted(functools.partial(g, jnp), z), tolerance)


def test_second_order_of_a_vjp_that_writes_complex_cotangents_for_a_real_argument():
    def phase(out, args, _):
        np.exp(1j * args[0], out=out[0])

    def pull_back(out, args, _):
        np.multiply(1j * np.exp(1j * args[0]), args[1], out=out[0])

    def abstract(x, *_):
        return ((x.shape, complex),)

    op = jaxbind.get_nonlinear_call(
        phase, (None, pull_back), abstract, abstract, finite_differences=True
    )
    hessian = jax.jit(jax.hessian(lambda x: op(x)[0].imag.sum()))(X)
    assert_trees_close(hessian, np.diag(-np.sin(X)), 1e-8)


@pytest.mark.parametrize("option", [1e-3, jaxbind.Differences(step=1e-3)])
def test_a_fixed_step_and_its_cost(option):
    seen, step = [], 1e-3

    def record(out, args, _):
        seen.append(args[0].copy())
        out[0][...] = args[0]

    op = jaxbind.get_nonlinear_call(record, None, like_first, None, finite_differences=option)
    x = np.array([1e-3, 100.0])
    run(jax.jit(jax.grad(lambda x: op(x)[0].sum())), x)
    moves = [[step, 0], [-step, 0], [0, 100 * step], [0, -100 * step]]
    np.testing.assert_allclose(np.array(seen) - x, moves, rtol=1e-6)


def test_the_size_of_a_tangent_does_not_matter():
    op = jaxbind.bind(np.exp, finite_differences=True)
    sizes = np.array([0, 1e-200, 1, 1e200])
    tangents = jax.vmap(lambda t: jax.jvp(op, (0.5,), (t,))[1])(sizes)
    np.testing.assert_allclose(tangents, np.exp(0.5) * sizes, rtol=1e-9)
