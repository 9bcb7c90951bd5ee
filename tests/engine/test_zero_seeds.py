"""A row whose tangents or cotangents are all zero gives zeros, whatever its rule would make."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import own_batching
from support.ops import assert_trees_close, run

import jaxbind

pytestmark = [pytest.mark.extension, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ROWS = np.array([[0.5, 1.0], [2.0, 3.0], [np.nan, 1.0]])
C_RULE = """#include <jaxbind/kernel.h>
#include <math.h>
JAXBIND_KERNEL(rule) {
  const double *x = call->args[0].data, *c = call->args[2].data;
  double *y = call->out[0].data, norm = hypot(c[0], c[1]);
  for (int i = 0; i < 2; ++i) y[i] = cos(x[i]) * (c[i] / norm) * norm;
  return 0;
}"""


def normalised(seed):
    """As an iterative solver treats its right-hand side."""
    norm = np.linalg.norm(seed, axis=-1, keepdims=True)
    return seed / norm * norm


def with_rules(**options):
    return jaxbind.bind(
        np.sin,
        jvp=lambda args, out, tangents: np.cos(args[0]) * normalised(tangents[0]),
        vjp=lambda args, out, cotangent: (np.cos(args[0]) * normalised(cotangent),),
        **options,
    )


def native():
    rule = jaxbind.native.compile(C_RULE).rule
    return jaxbind.bind(np.sin, jvp=rule, vjp=rule)


def own():
    f, rule = (lambda x: [np.sin(x)]), (lambda x, seed: [np.cos(x) * normalised(seed)])
    abstracts = own_batching.abstract_function(f, 1), own_batching.abstract_function(rule)
    hosts = own_batching.host_function(f), (own_batching.host_function(rule),) * 2
    op = jaxbind.get_nonlinear_call(*hosts, *abstracts, func_can_batch=True)
    return lambda x: op(x)[0]


OPS = {
    "sequential": with_rules,
    "expand_dims": lambda: with_rules(batching="expand_dims"),
    "broadcast_all": lambda: with_rules(batching="broadcast_all"),
    "native": native,
    "own batching": own,
}


@pytest.mark.parametrize("make", OPS.values(), ids=OPS)
def test_unused_rows_in_both_modes(make):
    rows, mask = jax.vmap(make()), np.array([[1.0], [0.0], [-0.0]]) * np.ones(2)
    expected = np.stack([np.cos(ROWS[0]), np.zeros(2), np.zeros(2)])

    def modes(x):
        nested = jax.vmap(lambda m: jax.vjp(rows, x)[1](m)[0], 2, 2)(jnp.stack([mask] * 4, 2))
        return jax.grad(lambda x: rows(x)[0].sum())(x), jax.jvp(rows, (x,), (mask,))[1], nested

    assert_trees_close(jax.jit(modes)(ROWS), (expected, expected, np.stack([expected] * 4, 2)))


@pytest.mark.parametrize("batching", ["sequential", "expand_dims"])
def test_a_transpose_and_a_sum_over_rows(batching):
    op = jaxbind.linear(np.add, transpose=lambda c: (normalised(c),) * 2, batching=batching)
    gradient = jax.grad(lambda w: jax.vmap(op, (0, None))(ROWS, w)[1].sum())(np.ones(2))
    assert_trees_close(gradient, np.ones(2))


def test_masked_rows_run_nothing_and_a_tiny_seed_is_no_zero():
    seen = []
    op = jaxbind.bind(np.negative, vjp=lambda args, out, c: (seen.append(float(c)), -c)[1:])
    run(jax.vjp(jax.vmap(op), np.ones(4))[1], np.array([0.0, 5e-324, -0.0, np.nan]))
    np.testing.assert_array_equal(seen, [5e-324, np.nan])
