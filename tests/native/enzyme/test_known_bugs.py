"""Without each workaround reverse mode is wrong, and the check in every call must see that."""

from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import unchecked
from support.judge_programs import judge, summary
from support.process import isolated

import jaxbind
from jaxbind.native._enzyme import generation, workarounds

POINTS = np.random.default_rng(0).uniform(0.2, 1.2, (50, 8))


def without(name, replacement):
    """Takes a workaround out. The cache must keep these builds apart from the others."""
    version = mock.patch.object(generation, "_code_version", return_value=f"without {name}")
    return version, mock.patch.object(workarounds, name, replacement)


def loops():
    routine = jaxbind.native.routine(Path(__file__).with_name("loops.c"), "loops")
    return jaxbind.bind(routine, autodiff="enzyme")


def twin(x):
    n, a, b = len(x), x[0], 0.0
    bucket, partial_sums = [], []
    for i in range(n):
        a = jnp.maximum(a + x[i] - 0.5, 0)
        bucket.append(jnp.where(a > 1, a, a * a))
        a = jnp.minimum(a, 1)
        b = jnp.where(b > 2, b, b + x[i] ** 2)
        partial_sums.append(jnp.where(b > 2, 0, b))
    matrix = 4 * jnp.eye(n) + jnp.diag(x[1:], -1) + jnp.diag(x[:-1], 1)
    rows = [jax.lax.cummax(x)] * 2 + [x[0] / jnp.cumprod(x), x[0] * jnp.cumprod(x)]
    rows += [jnp.sort(x) * x.min() ** np.array([1] + [2] * (n - 1)), jnp.stack(bucket)]
    rows += [jnp.linalg.solve(matrix, jnp.ones(n).at[0].set(4 * x[1]))]
    return jnp.stack([*rows, jnp.stack([*partial_sums[:-1], jnp.sqrt(b)])])


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.vmap(jax.jacfwd(twin)))(POINTS)


def jacobians(op):
    return np.asarray(jax.jit(jax.vmap(jax.jacrev(op)))(POINTS))


def test_everyday_loops_are_right_without_the_check(expected):
    with unchecked():
        np.testing.assert_allclose(jacobians(loops()), expected, rtol=1e-10, atol=1e-12)


def test_running_values_that_are_taken_for_reductions(expected):
    version, workaround = without("with_phis_shielded", lambda text: text)
    with version, workaround:
        op = loops()
        np.testing.assert_allclose(jacobians(op), expected, rtol=1e-10, atol=1e-12)
        with unchecked():
            assert np.abs(jacobians(op) - expected).max() > 0.1
        # With too many inputs for forward mode, it is an error.
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)disagrees.*65 passes.*jacfwd"):
            source = Path(__file__).with_name("loops.c")
            op = jaxbind.bind(jaxbind.native.routine(source, "running_max"), autodiff="enzyme")
            jax.jit(jax.grad(lambda x: op(x).sum()))(POINTS.ravel()[:65]).block_until_ready()


@pytest.mark.parametrize(("name", "seed"), [("NO_PEELING", 131), ("NO_NEW_LOADS", 221)])
@isolated  # the first writes to memory that it has freed
def test_a_tape_that_is_wrong(name, seed):
    version, workaround = without(name, "")
    with version, workaround:
        verdicts = judge(seed, with_second_order=False)
    assert [summary(each) for each in verdicts.values()] == ["wrong", "alarm", "right"], verdicts
