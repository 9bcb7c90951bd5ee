"""`bind`: pytrees, kwargs, fixed arguments, and the rules of each mode."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from support.ops import assert_trees_close, random_array, run

import jaxbind

rng = np.random.default_rng(0)
X, Y, ROWS = random_array(rng, (3,)), random_array(rng, (3,)), random_array(rng, (4, 3))
Z = random_array(rng, (3,), complex)


def sin_jvp(args, out, tangents):
    return np.cos(args[0]) * tangents[0]


def sin_vjp(args, out, cotangent):
    return (np.cos(args[0]) * cotangent,)


def both_modes(f, *args):
    argnums = tuple(range(len(args)))
    return f(*args), jax.jacfwd(f, argnums)(*args), jax.jacrev(f, argnums)(*args)


def model(np_, p, weights, y, *, gain):
    picked = p["x"][p["index"]]
    return {"value": gain * weights * np_.sin(picked) * y, "largest": (np_.argmax(y), p["x"] ** 2)}


def model_jvp(args, out, tangents, *, gain):
    (p, weights, y), (dp, dy) = args, tangents
    assert dp["index"] is None
    x, dx = p["x"][p["index"]], dp["x"][p["index"]]
    value = gain * weights * (np.cos(x) * dx * y + np.sin(x) * dy)
    return {"value": value, "largest": (None, 2 * p["x"] * dp["x"])}


def model_vjp(args, out, cotangent, *, gain):
    (p, weights, y), (of_index, of_square) = args, cotangent["largest"]
    assert of_index is None
    x, c = p["x"][p["index"]], gain * weights * cotangent["value"]
    dx = np.bincount(p["index"], c * np.cos(x) * y, 3) + 2 * p["x"] * of_square
    return {"x": dx, "index": None}, c * np.sin(x)


def writing(function, keyword):
    def in_place(*args, **kwargs):
        targets = kwargs.pop(keyword)
        for target, value in zip(*map(jax.tree.leaves, (targets, function(*args, **kwargs)))):
            target[...] = value

    return in_place


@pytest.mark.parametrize("inplace", [False, True])
def test_pytrees_with_integer_leaves_kwargs_and_a_fixed_argument_in_the_middle(inplace):
    f, jvp, vjp = functools.partial(model, np), model_jvp, model_vjp
    if inplace:
        f, jvp, vjp = writing(f, "out"), writing(jvp, "into"), writing(vjp, "into")

    def out(*args, gain):
        return jax.eval_shape(functools.partial(model, jnp, gain=gain), *args)

    op = jaxbind.bind(f, out=out, jvp=jvp, vjp=vjp, fixed=[1], inplace=inplace)

    def everything(f, rows):
        def call(x, y):
            return f({"x": x, "index": np.array([2, 0, 2])}, np.arange(3.0), y, gain=1.5)

        def floats(x, y):
            result = call(x, y)
            return result["value"], result["largest"][1]

        return call(X, Y), jax.vmap(lambda x: both_modes(floats, x, Y))(rows)

    jitted = jax.jit(everything, static_argnums=0)
    assert_trees_close(jitted(op, ROWS), jitted(functools.partial(model, jnp), ROWS))


@pytest.mark.parametrize("fixed", [0, -2, np.int64(0), (0,)])
def test_the_default_result_is_like_the_first_free_argument(fixed):
    op = jaxbind.bind(lambda a, p: {"u": a * p["u"]}, fixed=fixed)
    assert_trees_close(op(2.0, {"u": X}), {"u": 2 * X})
    with pytest.raises(NotImplementedError, match=r"args\[0\] is fixed.*stop_gradient"):
        jax.grad(lambda a: op(a, {"u": X})["u"].sum())(2.0)


def test_infer_runs_f_once_for_each_signature_on_zeros():
    Moments, seen = collections.namedtuple("Moments", "mean count"), []

    def moments(x, axis):
        seen.append(x.copy())
        return Moments(x.mean(axis), x.shape[axis])

    op = jaxbind.bind(moments, out="infer")
    for _ in range(2):
        shapes = jax.eval_shape(jax.vmap(lambda x: op(x, axis=0)), np.ones((5, 4, 3)))
    assert shapes.mean.shape == (5, 3)
    assert_trees_close(seen, [np.zeros((4, 3))])
    assert_trees_close(op(ROWS, axis=1), Moments(ROWS.mean(1), np.int64(3)))


def test_without_arguments():
    assert_trees_close(jaxbind.bind(lambda n: np.arange(n), out="infer")(n=3), np.arange(3))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_grad_runs_f_once_and_vjp_once(transform):
    calls = []

    def f(x):
        calls.append("f")
        return np.sin(x)

    def vjp(*args):
        calls.append("vjp")
        return sin_vjp(*args)

    op = jaxbind.bind(f, vjp=vjp)
    result = run(transform(jax.value_and_grad(lambda x: (op(x) ** 2).sum())), X)
    assert_trees_close(result, ((np.sin(X) ** 2).sum(), np.sin(2 * X)))
    assert calls == ["f", "vjp"]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_each_rule_alone_serves_its_mode(transform):
    forward, reverse = jaxbind.bind(np.sin, jvp=sin_jvp), jaxbind.bind(np.sin, vjp=sin_vjp)
    assert_trees_close(transform(jax.jacfwd(forward))(X), np.diag(np.cos(X)))
    assert_trees_close(transform(jax.jacrev(reverse))(X), np.diag(np.cos(X)))
    with pytest.raises(NotImplementedError, match=r"'sin' has no vjp.*Pass vjp="):
        transform(jax.jacrev(forward))(X)
    with pytest.raises(NotImplementedError, match=r"'sin' has no jvp.*Pass jvp="):
        transform(jax.jacfwd(reverse))(X)


def test_without_rules_it_still_does_jit_and_vmap():
    op = jaxbind.bind(np.sort)
    assert_trees_close(jax.jit(jax.vmap(op, 1, 1))(ROWS), np.sort(ROWS, 0))
    with pytest.raises(NotImplementedError, match="has no vjp"):
        jax.jacrev(op)(X)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_host_rules_refuse_a_second_derivative(outer, inner):
    op = jaxbind.bind(np.sin, jvp=sin_jvp, vjp=sin_vjp)
    with pytest.raises(NotImplementedError, match=r"no second derivative.*jax_jvp="):
        jax.jit(outer(inner(op)))(X)


def test_needed_says_which_cotangents_to_compute():
    seen = []

    def vjp(args, out, c, needed):
        seen.append(needed)
        return [c * other if wanted else None for other, wanted in zip(args[::-1], needed)]

    op = jaxbind.bind(np.multiply, vjp=vjp)
    for argnums, expected in [(0, Y), (1, X), ((0, 1), (Y, X))]:
        assert_trees_close(jax.grad(lambda x, y: op(x, y).sum(), argnums)(X, Y), expected)
    assert seen == [(True, False), (False, True), (True, True)]


def test_a_real_argument_takes_the_real_part_of_a_complex_cotangent():
    def f(np_, x, z):
        return np_.exp(1j * x) * z

    def vjp(args, out, c):
        return 1j * out * c, np.exp(1j * args[0]) * c

    op = jaxbind.bind(functools.partial(f, np), vjp=vjp, out=Z)
    assert_trees_close(jax.vjp(op, X, Z)[1](Z), jax.vjp(functools.partial(f, jnp), X, Z)[1](Z))


STEPS = 2


def simulate(np_, u, rate):
    trajectory = []
    for _ in range(STEPS):
        trajectory.append(u)
        u = u + rate * np_.sin(u)
    return u, {"states": np_.stack(trajectory), "count": STEPS}


def simulate_backwards(args, out, c):
    (_, rate), (_, saved), of_rate = args, out, 0.0
    for u in saved["states"][: saved["count"]][::-1]:
        of_rate, c = of_rate + c @ np.sin(u), c * (1 + rate * np.cos(u))
    return c, of_rate


def repeated(f):
    return lambda u, rate: lax.scan(lambda u, _: (f(u, rate), None), u, length=3)[0]


@pytest.mark.parametrize(
    "compose",
    [
        lambda f: jax.vmap(f, (0, None)),
        lambda f: repeated(jax.vmap(f, (0, None))),
        lambda f: jax.vmap(repeated(jax.checkpoint(f)), (0, None)),
        lambda f: lambda u, rate: lax.cond(rate > 0, f, lambda u, _: u, f(u[0], rate), rate),
    ],
)
def test_residuals_carry_a_trajectory(compose):
    op = jaxbind.bind(functools.partial(simulate, np), residuals="infer", vjp=simulate_backwards)

    def gradients(f):
        gradient = jax.value_and_grad(lambda *args: (compose(f)(*args) ** 2).sum(), (0, 1))
        return jax.jit(jax.vmap(gradient, (None, 0)))(ROWS, np.array([0.1, 0.3]))

    assert_trees_close(gradients(op), gradients(lambda u, rate: simulate(jnp, u, rate)[0]))


def test_jax_jvp_that_calls_its_own_op_gives_any_order():
    def rule(args, out, tangents, *, order):
        return bessel(args[0], order=order - 1) * tangents[0] - order / args[0] * out * tangents[0]

    bessel = jaxbind.bind(lambda x, order: scipy.special.jv(order, x), jax_jvp=rule)
    third = jax.grad(jax.jacfwd(jax.grad(lambda x: bessel(x, order=2))))
    x = 2 + ROWS
    assert_trees_close(jax.jit(jax.vmap(jax.vmap(third)))(x), scipy.special.jvp(2, x, 3))


def test_jax_jvp_under_vmaps_with_unbatched_arguments():
    def rule(args, out, tangents):
        return jnp.linalg.inv(args[0]) @ (tangents[1] - tangents[0] @ out)

    solve = jaxbind.bind(np.linalg.solve, out=lambda a, b: b, jax_jvp=rule)
    matrices = random_array(rng, (2, 3, 3)) + 3 * np.eye(3)

    def hessian(f):
        batched = jax.vmap(jax.vmap(f, (None, 1)), (0, None))
        return jax.jit(jax.hessian(lambda *ab: (batched(*ab) ** 2).sum(), (0, 1)))(matrices, ROWS.T)

    assert_trees_close(hessian(solve), hessian(jnp.linalg.solve))


def test_residuals_of_jax_jvp_are_never_taken_for_constants():
    op = jaxbind.bind(
        lambda x: (np.sin(x), np.cos(x)), residuals="infer", jax_jvp=lambda _, out, t: out[1] * t[0]
    )
    assert_trees_close(jax.grad(lambda x: repeated(lambda u, _: op(u))(x, 0))(0.0), 1.0)
    assert_trees_close(jax.grad(op)(0.5), np.cos(0.5))

    def looped(x):
        return jax.lax.fori_loop(0, 2, lambda _, u: op(u), x)

    for second in (jax.grad(jax.grad(op)), jax.hessian(jax.jit(op)), jax.hessian(looped)):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            second(0.5)


def test_a_cotangent_that_the_program_drops_is_not_needed():
    seen = []

    def vjp(args, out, cotangent, needed):
        seen.append(needed)
        return cotangent * args[1], cotangent * args[0] if needed[1] else None

    gradients = jax.grad(jaxbind.bind(np.multiply, vjp=vjp), (0, 1))
    assert jax.jit(lambda x, y: gradients(x, y)[0])(2.0, 3.0) == 3
    assert jax.jit(gradients)(2.0, 3.0) == (3, 2)
    assert seen == [(True, False), (True, True)]
