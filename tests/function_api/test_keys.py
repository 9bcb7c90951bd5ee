"""A PRNG key arrives as a NumPy generator, which is seeded afresh for each run."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run

import jaxbind

KEY, X = jax.random.key(7), np.array([0.5, -1.0, 2.0])
KEYS = jax.random.split(KEY, 4)


def noise(key):
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist()).normal(size=3)


NOISES = np.stack([noise(key) for key in KEYS])


def f(x, rng):
    assert type(rng) is np.random.Generator
    return np.sin(x) * rng.normal(size=3)


def jvp(args, out, tangents):
    assert tangents[1] is None
    return np.cos(args[0]) * args[1].normal(size=3) * tangents[0]


def vjp(args, out, cotangent):
    return np.cos(args[0]) * args[1].normal(size=3) * cotangent, None


def jacobian(args, out):
    return np.diag(np.cos(args[0]) * args[1].normal(size=3)), None


def into(rule):
    def in_place(*args, into):
        is_vjp = isinstance(into, tuple)
        (into[0] if is_vjp else into)[...] = rule(*args)[0] if is_vjp else rule(*args)

    return in_place


OPS = {
    "rules": lambda: jaxbind.bind(f, jvp=jvp, vjp=vjp, out="infer"),
    "whole batch": lambda: jaxbind.bind(f, jvp=jvp, vjp=vjp, batching="expand_dims"),
    "jacobian": lambda: jaxbind.bind(f, jacobian=jacobian),
    "differences": lambda: jaxbind.bind(f, finite_differences=True, batching="broadcast_all"),
    # A lambda travels by value. A worker could not import this module to find `f`.
    "workers": lambda: jaxbind.bind(
        lambda x, rng: np.sin(x) * rng.normal(size=3),
        finite_differences=True,
        out="infer",
        workers=1,
    ),
    "threads": lambda: jaxbind.bind(f, jvp=jvp, vjp=vjp, workers=ThreadPoolExecutor(1)),
    "inplace": lambda: jaxbind.bind(
        lambda x, rng, out: np.copyto(out, f(x, rng)), jvp=into(jvp), vjp=into(vjp), inplace=True
    ),
    "object": lambda: jaxbind.bind(
        lambda x, rng: (f(x, rng), "kept"), jvp=jvp, vjp=vjp, residuals=object
    ),
}


@pytest.mark.parametrize("make", OPS.values(), ids=OPS)
def test_values_and_derivatives_in_each_row(make):
    op = make()
    for _ in range(2):
        assert_trees_close(op(X, KEY), np.sin(X) * noise(KEY))

    @jax.jit
    def program(x, keys):
        rows = lambda x: jax.vmap(op, (None, 0))(x, keys)  # noqa: E731
        one_key = jax.vmap(op, (0, None))(jnp.stack([x, x]), keys[0])
        return jax.jvp(rows, (x,), (x,)), jax.grad(lambda x: rows(x).sum())(x), one_key

    values, slopes = np.sin(X) * NOISES, np.cos(X) * NOISES
    expected = (values, slopes * X), slopes.sum(0), values[[0, 0]]
    assert_trees_close(program(X, KEYS), expected, 1e-8)


def test_a_rule_in_jax_gets_the_key_itself():
    key = jax.random.key(3, impl="rbg")
    op = jaxbind.bind(f, jax_jvp=lambda args, _, t: op(args[0] + np.pi / 2, args[1]) * t[0])
    hessian = jax.hessian(lambda x: op(x, key).sum())(X)
    assert_trees_close(hessian, np.diag(-np.sin(X) * noise(key)))


def test_a_linear_op_with_a_fixed_key():
    op = jaxbind.linear(
        lambda x, given: given["scale"] * x * given["rng"].normal(size=3),
        transpose=lambda given, w: given["scale"] * w * given["rng"].normal(size=3),
        fixed=1,
    )
    gradient = jax.grad(lambda x: op(x, {"scale": 2.0, "rng": KEY}).sum())(X)
    assert_trees_close(gradient, 2 * noise(KEY))


def test_the_default_result_is_not_like_a_key(x64_off):
    op = jaxbind.bind(lambda rng, x: f(x, rng))
    assert_trees_close(op(KEY, jnp.asarray(X)), np.float32(np.sin(X) * noise(KEY)), 1e-6)
    with pytest.raises(TypeError, match=r"holds no key. Describe its result: out="):
        jaxbind.bind(lambda rng: rng.normal())(KEY)


@pytest.mark.cpu_only
def test_an_exported_program():
    op = jaxbind.bind(f, name="tests.keys")
    stored = jax.export.export(
        jax.jit(lambda x, seed: op(x, jax.random.key(seed))),
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("jaxbind")],
    )(X, 7)
    assert_trees_close(stored.call(X, 7), np.sin(X) * noise(KEY))


def test_check_passes_right_rules_and_finds_one_that_draws_other_numbers():
    assert not jaxbind.check(jaxbind.bind(f, jvp=jvp, vjp=vjp), X, KEY).findings
    wrong = jaxbind.bind(f, vjp=lambda args, *rest: (args[1].normal(), vjp(args, *rest))[1])
    with pytest.raises(jaxbind.CheckError):
        jaxbind.check(wrong, X, KEY)


def test_what_cannot_take_a_key_says_so():
    with pytest.raises(TypeError, match=r"args\[1\] is an array of PRNG keys.*vmap"):
        jaxbind.bind(f)(X, KEYS)
    for op in (jaxbind.elementwise(f), jaxbind.bind(f, device="cuda")):
        with pytest.raises(TypeError, match=r"is a PRNG key.*key_data"):
            op(X, KEY)


@pytest.mark.parametrize("out", [None, "infer"])
def test_an_integer_seed_gets_its_remedy(out):
    op = jaxbind.bind(lambda x, seed: x + np.random.default_rng(seed).normal(), out=out)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"int\(seed\).*jax.random.key"):
        run(op, 1.0, 3)
