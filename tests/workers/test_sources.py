"""Each source of derivatives, on workers and with rows that fail."""

import functools
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run

import jaxbind


@pytest.fixture
def calls(tmp_path):
    """Counts across processes."""
    log = tmp_path / "calls"
    log.touch()

    class Calls:
        def add(self):
            with log.open("a") as file:
                file.write(".")

        def __len__(self):
            return len(log.read_text())

    return Calls()


def test_each_points_jacobian_is_computed_once(calls):
    def jacobian(args, out):
        calls.add()
        time.sleep(0.11)  # long enough for a worker to hand back what is left of its task
        return (np.diag(np.cos(args[0])),)

    op, x = jaxbind.bind(np.sin, jacobian=jacobian, workers=2), np.arange(12.0).reshape(3, 4)
    assert_trees_close(jax.vmap(jax.jacfwd(op))(x), np.cos(x)[:, None] * np.eye(4))
    assert len(calls) == 3


@pytest.mark.parametrize("source", ["object", "autodiff"])
def test_a_rule_finds_what_f_has_left_in_its_worker(source, calls):
    def with_pullback(x):
        calls.add()
        return np.sin(x), lambda c: np.cos(x) * c

    def vjp(g, x):
        return g(x), lambda seeds: (np.cos(x) * seeds[0],)

    if source == "object":
        rules = dict(residuals=object, vjp=lambda args, out, c: (out[1](c),))
        op = jaxbind.bind(with_pullback, workers=2, **rules)
    else:
        op = jaxbind.bind(
            lambda x: with_pullback(x)[0], autodiff=jaxbind.Autodiff(vjp=vjp), workers=2
        )
    assert_trees_close(run(jax.grad(op), 1.0), np.cos(1.0))
    assert len(calls) == 1


def test_a_jacobian_that_cannot_be_sent():
    with open(os.devnull, "w") as file, pytest.raises(ValueError, match="cannot be sent"):
        jaxbind.bind(np.sin, jacobian=lambda args, out: file, workers=2)


def root(a, scale):
    return np.sqrt(scale * a) if a[0] > 0 else 1 / 0


def root_vjp(args, out, cotangent):
    return cotangent * out / (2 * args[0]), np.sum(cotangent * out) / (2 * args[1])


def root_jvp(args, out, tangents):
    return out * (tangents[0] / args[0] + tangents[1] / args[1]) / 2


def root_op(source):
    def vjp(g, *args):
        (out,) = g(*args)
        return (out,), lambda seeds: root_vjp(args, out, *seeds)

    def jacobian(args, out):
        return np.diag(out / (2 * args[0])), out / (2 * args[1])

    bind = functools.partial(jaxbind.bind, on_error="nan")
    if source == "implicit":
        solve = jaxbind.implicit(
            lambda x0, *params: root(*params), lambda x, a, s: x - jnp.sqrt(s * a), on_error="nan"
        )
        return functools.partial(solve, np.ones(2))
    if source == "object":
        return bind(
            lambda *args: (root(*args),) * 2,
            residuals=object,
            vjp=lambda args, out, cotangent: root_vjp(args, out[1], cotangent),
        )
    rules = dict(jax_jvp=root_jvp, jacobian=jacobian, autodiff=jaxbind.Autodiff(vjp=vjp))
    return bind(root, **{source: rules[source]})


ROOTS, SIGNS = np.array([[1.0, 2], [-1, 3]]), np.array([1.0, -1])


def first_root(a, scale):
    return jnp.sum(jnp.sqrt(scale * a[0]))


@pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning")
@pytest.mark.parametrize("source", ["jacobian", "object", "autodiff"])
def test_a_failed_row_spoils_only_what_depends_on_it(source):
    rows = jax.vmap(root_op(source), (0, None))
    masked = jax.grad(lambda *args: jnp.nansum(rows(*args)), (0, 1))
    assert_trees_close(run(masked, ROOTS, 2.0), jax.grad(first_root, (0, 1))(ROOTS, 2.0))
    unmasked = run(jax.grad(lambda a: jnp.sum(rows(a, 2.0) @ SIGNS)), ROOTS)
    assert np.isnan(unmasked).tolist() == [[False, False], [True, True]]


@pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning")
@pytest.mark.parametrize("source", ["implicit", "jax_jvp"])
def test_the_same_where_jax_computes_the_derivatives(source):
    rows = jax.vmap(root_op(source), (0, None))

    def masked(a, scale):
        return jnp.nansum(rows(a, scale))

    def derivatives(loss):
        gradient = jax.grad(loss, (0, 1))
        second = jax.grad(lambda *args: gradient(*args)[1], (0, 1))
        return gradient(ROOTS, 2.0), jax.hessian(loss, 1)(ROOTS, 2.0), second(ROOTS, 2.0)

    assert_trees_close(*jax.jit(lambda: (derivatives(masked), derivatives(first_root)))())

    def unmasked():  # with seeds that add up to zero
        gradient = jax.grad(lambda a: jnp.sum(rows(a, 2.0) @ SIGNS))
        tangent = jax.jvp(lambda a: rows(a, 2.0), (ROOTS,), (np.tile(SIGNS, (2, 1)),))[1]
        return gradient(ROOTS), tangent, jax.jvp(gradient, (ROOTS,), (np.ones((2, 2)),))[1]

    for values in jax.jit(unmasked)():
        assert np.isnan(values).tolist() == [[False, False], [True, True]]
