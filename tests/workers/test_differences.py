"""The points of finite differences run on the workers, and may fail."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run
from support.workers import ROWS, WEIGHTS, assert_same_bits, transformed, wave_op

import jaxbind


def test_results_are_those_of_a_serial_run():
    def results(**options):
        return transformed(
            jaxbind.bind(lambda x, w: np.sin(x * w), finite_differences=True, **options)
        )

    assert_same_bits(results(workers=2), results())


def test_second_derivatives_of_a_rule():
    def hessian(**options):
        op = wave_op(finite_differences=True, **options)
        return jax.jit(jax.hessian(lambda x: op(x, WEIGHTS).sum()))(ROWS[0, 0])

    assert_same_bits(hessian(workers=2), hessian())


def test_the_points_of_all_rows_are_under_way_at_once():
    x = np.array([[1.0, 2, 3], [4, 5, 6]])
    everyone = threading.Barrier(2 * x.size, timeout=30)

    def f(point):
        if np.any(point % 1):
            everyone.wait()
        return point @ point

    with ThreadPoolExecutor(everyone.parties) as threads:
        options = dict(out=np.float64(0), finite_differences=1e-4, thread_safe=True)
        op = jaxbind.bind(f, workers=threads, **options)
        assert_trees_close(jax.vmap(jax.grad(op))(x), 2 * x, 1e-8)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_failed_row(workers):
    def gradient(loss, **options):
        def root(x):
            return float(x) ** 0.5 if x > 0 else 1 / 0

        op = jaxbind.bind(root, finite_differences=True, workers=workers, **options)
        return run(jax.grad(lambda x: loss(jax.vmap(op)(x))), np.array([1.0, -1, 4]))

    with pytest.warns(jaxbind.FailedCallWarning, match="ZeroDivisionError"):
        assert_trees_close(gradient(jnp.nansum, on_error="nan"), np.array([0.5, 0, 0.25]), 1e-8)
        np.testing.assert_allclose(gradient(jnp.sum, on_error="nan"), [0.5, np.nan, 0.25], 1e-8)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="ZeroDivisionError"):
        gradient(jnp.sum)
