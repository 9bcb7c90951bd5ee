"""A Dask cluster on this machine."""

import os
import time

import jax
import numpy as np
import pytest
import support.workers
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.requirements import require
from support.workers import assert_same_bits, square_command, transformed, wave_op

import jaxbind

require("distributed")

import dask  # noqa: E402
from dask.distributed import Client, LocalCluster  # noqa: E402


@pytest.fixture(scope="module")
def client():
    options = dict(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_results_are_those_of_a_serial_run(client):
    executor = client.get_executor()
    assert_same_bits(transformed(wave_op(workers=executor)), transformed(wave_op()))
    x = np.arange(3000.0)
    assert_same_bits(jax.vmap(jaxbind.bind(np.negative, workers=executor))(x), -x)
    assert executor.submit(abs, -1).result() == 1  # it is still ours


def test_all_workers_get_rows_and_the_argument_that_those_share(client):
    def f(x, table):
        time.sleep(0.05)
        return x + table[-1], np.int64(os.getpid())

    op = jaxbind.bind(f, out=(np.float64(0), np.int64(0)), workers=client.get_executor())
    x, table = np.arange(16.0), np.arange(float(1 << 18))
    values, pids = jax.vmap(op, (0, None))(x, table)
    assert_same_bits(values, x + table[-1])
    assert set(pids.tolist()) == set(client.run(os.getpid).values())


def test_a_command_under_a_monitor(client):
    op = jaxbind.bind(square_command(), finite_differences=1e-4, workers=client.get_executor())
    x = np.arange(1.0, 5)
    with jaxbind.monitor() as m:
        values, slopes = run(jax.vmap(jax.value_and_grad(op)), x)
    np.testing.assert_allclose([values, slopes], [x**2, 2 * x], rtol=1e-9)
    assert m[op].calls >= 12 and m[op].failures == 0


def test_the_setting_of_a_module(client, monkeypatch):
    monkeypatch.setattr(support.workers, "SCALE", 3.0)
    assert jaxbind.bind(support.workers.scaled, workers=client.get_executor())(2.0) == 6


def test_rows_that_wait_behind_a_crash_keep_their_results():
    def f(x):
        if x == 0:
            os._exit(1)
        return 2 * x

    options = dict(host="127.0.0.1", n_workers=1, threads_per_worker=1, dashboard_address=None)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        pytest.warns(jaxbind.FailedCallWarning),
    ):
        op = jaxbind.bind(f, workers=client.get_executor(), on_error="nan")
        values = run(jax.vmap(op), np.arange(4.0))
    np.testing.assert_array_equal(values, [np.nan, 2, 4, 6])


def test_failures(client):
    def f(x):
        if x == 5:
            os._exit(1)
        return 1 / int(x)

    executor = client.get_executor()
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"(?s)return 1 / int.*row 1 of 2.*on: 0"):
        run(jax.vmap(jaxbind.bind(f, workers=executor)), np.array([1.0, 0.0]))
    op = jaxbind.bind(f, workers=executor, on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning):
        values = run(jax.vmap(op), np.array([0.0, 1, 2, 5, 4]))
    np.testing.assert_array_equal(values, [np.nan, 1, 0.5, np.nan, 0.25])

    executor.shutdown()
    with pytest.raises(ValueError, match="shut down"):
        jaxbind.bind(f, workers=executor)
