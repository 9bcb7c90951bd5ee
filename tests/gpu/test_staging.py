"""Host kernels in CUDA programs, on a stand-in driver whose copies run late."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import stand_in_cuda
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run
from support.process import isolated

import jaxbind

pytestmark = pytest.mark.extension

MIB = 2**20


def doubling():
    return jaxbind.bind(lambda x: 2 * x, thread_safe=True, name="doubling")


@isolated
def test_a_whole_vmap_is_staged_once_in_a_block_that_is_reused():
    driver = stand_in_cuda.activate()
    scale = jax.jit(jax.vmap(jaxbind.bind(np.multiply), (0, None)))
    rows, weights = np.arange(300.0).reshape(100, 3), np.array([1.0, 2.0, 3.0])
    for _ in range(5):
        assert_trees_close(scale(rows, weights), rows * weights)
    counts = ("cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize")
    assert [driver.count(name) for name in counts] == [10, 5, 5]
    assert driver.count("cuMemHostAlloc") == 1


@isolated
def test_streams_threads_and_devices_never_share_a_block_too_early():
    os.environ["JAXBIND_PINNED_MIB"] = "1"
    driver = stand_in_cuda.activate()
    driver.delay(0.001)
    op = doubling()

    def work(thread):
        for step in range(15):
            # Sizes differ, so that blocks are evicted too; the stand-in aborts if one is in use.
            x = np.full([8, 20_000, 45_000][step % 3], 100.0 * thread + step)
            assert_trees_close(op(jax.device_put(x, jax.devices()[thread % 3])), 2 * x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert 0 < driver.count("peak") <= MIB
    assert driver.count("cuMemFreeHost") > 0


@isolated
def test_a_block_on_its_way_back_is_not_given_to_another_stream():
    driver = stand_in_cuda.activate()
    op = doubling()
    run(op, np.zeros(8))
    driver.delay(0.002)

    def work(thread):
        for step in range(25):
            x = np.full(8, 100.0 * thread + step)
            assert_trees_close(op(x), 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@isolated
def test_an_array_larger_than_the_pool():
    os.environ["JAXBIND_PINNED_MIB"] = "1"
    driver = stand_in_cuda.activate()
    driver.delay(0.005)
    x = np.arange(float(MIB))
    assert_trees_close(doubling()(x), 2 * x)
    assert driver.count("peak") == 0


@isolated
def test_failures_are_reported_and_lose_no_pinned_memory():
    driver = stand_in_cuda.activate()

    def checked_double(x):
        if x[0] < 0:
            raise ArithmeticError("negative")
        return 2 * x

    op, x = jaxbind.bind(checked_double, name="fragile"), jnp.ones(8)
    driver.fail_once("cuMemHostAlloc")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"fragile.*OUT_OF_MEMORY.*PINNED_MIB"):
        run(op, x)
    assert driver.count("pinned") == 0
    run(op, x)
    one_block = driver.count("pinned")

    for function in ("cuMemcpyDtoHAsync_v2", "cuStreamSynchronize", "cuMemcpyHtoDAsync_v2"):
        driver.fail_once(function)
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=f"fragile.*{function}.*ILLEGAL_ADDRESS"):
            run(op, x)
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="ArithmeticError: negative"):
            run(op, -x)
        assert_trees_close(op(x), 2 * x)
        assert driver.count("pinned") == one_block

    driver.fail_once("cuEventRecord")
    assert_trees_close(op(x), 2 * x)
    assert driver.count("pinned") == 0


@isolated
def test_a_malformed_pool_size():
    os.environ["JAXBIND_PINNED_MIB"] = "1 GiB"
    stand_in_cuda.activate()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"JAXBIND_PINNED_MIB=1 GiB.*whole number"):
        run(doubling(), np.ones(2))
