"""Device kernels, on a stand-in driver whose "GPU" work runs late."""

import ctypes
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import stand_in_cuda
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, like_first, run
from support.process import isolated
from support.requirements import require

import jaxbind
from jaxbind._base.array_types import DTYPE_CODES
from jaxbind._lowering import custom_call

pytestmark = pytest.mark.extension

DEFAULT_STREAM = 1
ROWS, WEIGHTS = np.arange(24.0).reshape(8, 3), np.array([1.0, -2.0, 0.5])

NATIVE = """
#include <jaxbind/kernel.h>
void stand_in_multiply(void* stream, double* out, const double* x, const double* y, int64_t n);
JAXBIND_KERNEL(multiply) {
  if (!call->stream || call->device < 0) return jaxbind_fail(call, "not on a GPU");
  stand_in_multiply(call->stream, call->out[0].data, call->args[0].data, call->args[1].data,
                    jaxbind_size(&call->out[0]));
  return 0;
}
"""


def address(array):
    return array.__cuda_array_interface__["data"][0]


class GpuArray:
    """As a library like CuPy would make it: its memory is safe to reuse in stream order."""

    pool = []  # noqa: RUF012

    def __init__(self, shape, dtype=np.float64):
        memory = np.full(shape, np.nan, dtype)
        self.pool.append(memory)
        self.__cuda_array_interface__ = memory.__array_interface__


def launcher(driver, stream=DEFAULT_STREAM):
    def multiply(x, y, *, out):
        driver.library.stand_in_multiply(stream, address(out), address(x), address(y), x.size)
        return out

    return multiply


def assert_like_a_product(op):
    def program(f, rows, weights):
        def loss(rows, weights):
            return jnp.sum(jax.vmap(f, (0, None))(rows, weights) ** 2)

        return jax.value_and_grad(loss, (0, 1))(rows, weights), jax.hessian(loss, 1)(rows, weights)

    sharded = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:4], "rows"), jax.P("rows"))
    for rows in (ROWS, jax.device_put(ROWS, sharded)):
        actual, expected = (
            jax.jit(program, static_argnums=0)(f, rows, WEIGHTS) for f in (op, jnp.multiply)
        )
        assert_trees_close(actual, expected)


def bilinear(kernel, **options):
    op = jaxbind.get_linear_call(kernel, (kernel,) * 2, like_first, (like_first,) * 2, **options)
    return lambda x, y: op(x, y)[0]


@isolated
def test_python_and_native_kernels_are_ordered_with_xla_and_copy_nothing():
    driver = stand_in_cuda.activate()
    multiply = launcher(driver)

    def host(out, args, kwargs_dump):
        multiply(*args, out=out[0])

    assert_like_a_product(bilinear(host, device="cuda"))
    assert_like_a_product(bilinear({"cpu": print, "cuda": jaxbind.native.compile(NATIVE).multiply}))
    assert_trees_close(jaxbind.bind(multiply, inplace=True, device="cuda")(ROWS, ROWS), ROWS**2)
    for copy in ("DtoH", "HtoD", "DtoD"):
        assert driver.count(f"cuMemcpy{copy}Async_v2") == 0


@isolated
def test_returned_results_and_a_host_rule_beside_a_device_kernel():
    multiply = launcher(stand_in_cuda.activate())

    def f(pair):
        return {"product": multiply(*pair, out=GpuArray(pair[0].shape))}

    def vjp(args, out, cotangent):
        x, y = args[0]
        return ((cotangent["product"] * y, cotangent["product"] * x),)

    op = jaxbind.bind({"cuda": f}, out=lambda pair: {"product": pair[0]}, vjp=vjp)
    value, gradient = jax.value_and_grad(lambda w: op((WEIGHTS, w))["product"].sum())(ROWS[1])
    assert_trees_close((value, gradient), (WEIGHTS @ ROWS[1], WEIGHTS))

    for result, message in [
        (GpuArray((2,)), r"expected float64\[3\], got float64\[2\]"),
        (GpuArray((3,), np.complex128), r"expected float64\[3\], got complex128\[3\]"),
        (GpuArray((3,), np.float32), "C-contiguous float64"),
        (np.ones(3), "must be an array on the GPU, not ndarray"),
    ]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            run(jaxbind.bind(lambda x, result=result: result, device="cuda"), WEIGHTS)


@isolated
def test_a_dlpack_consumer_sees_the_buffer_and_its_stream_waits():
    require("tvm_ffi")
    import tvm_ffi

    driver = stand_in_cuda.activate()
    driver.delay(0.005)
    own_stream = driver.library.stand_in_stream(0)

    def square(x, *, out):
        tensor = tvm_ffi.from_dlpack(x.__dlpack__(stream=own_stream))
        assert (tensor.data_ptr(), tensor.shape, tensor.strides) == (address(x), (8, 3), (3, 1))
        assert (str(tensor.dtype), str(tensor.device)) == ("float64", "cuda:0")
        out.__dlpack__()  # a capsule that nobody consumes lets go too
        launcher(driver, own_stream)(x, x, out=out)
        driver.library.stand_in_drain(ctypes.c_void_p(own_stream))

    assert_trees_close(jaxbind.bind(square, inplace=True, device="cuda")(ROWS), ROWS**2)


@isolated
def test_misuse_and_failures():
    driver = stand_in_cuda.activate()
    kept = []

    def fails(function, message):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(jaxbind.bind(function, inplace=True, device="cuda", name="on_gpu"), WEIGHTS)

    fails(lambda x, out: np.negative(x), r"on_gpu.*on the GPU\. Use cupy")
    fails(lambda x, out: x.__setitem__(..., out), "read-only")
    fails(lambda x, out: out.__setitem__(0, x), r"only `out\[\.\.\.\] = result`")
    fails(lambda x, out: kept.append(x.__dlpack__()), "kept one of its arrays")
    fails(lambda x, out: kept.append(x), "kept one of its arrays")
    with pytest.raises(RuntimeError, match="call that is over"):
        address(kept[-1])
    driver.fail_once("cuStreamWaitEvent")
    fails(lambda x, out: out.__setitem__(..., x), "on_gpu.*cuStreamWaitEvent.*ILLEGAL_ADDRESS")
    assert_trees_close(jaxbind.bind(lambda x: x, device="cuda")(WEIGHTS), WEIGHTS)


@isolated
def test_assignment_copies_every_dtype():
    stand_in_cuda.activate()
    op = jaxbind.bind(
        lambda x, out: [a.__setitem__(..., b) for a, b in zip(out, x)], inplace=True, device="cuda"
    )
    arrays = [np.array([1, 2, 4]).astype(dtype) for dtype in DTYPE_CODES]
    for copy, array in zip(op(arrays), arrays, strict=True):
        assert (copy.dtype, copy.tobytes()) == (array.dtype, array.tobytes())


@isolated
def test_a_gpu_that_waits_in_a_collective_leaves_the_lock_to_its_peer():
    driver = stand_in_cuda.activate()
    driver.set("devices", 2)

    def waits_for_its_stream(x, *, out):  # as `tensor.item()` does
        driver.library.cuStreamSynchronize(ctypes.c_void_p(DEFAULT_STREAM))
        out[...] = x

    op = jax.jit(jaxbind.bind(waits_for_its_stream, inplace=True, device="cuda"))
    first, second = (jax.device_put(WEIGHTS, device) for device in jax.devices()[:2])
    run(lambda: [op(first), op(second)])

    # The first GPU is at the op after the collective, and the second at the op before it.
    driver.set("late_peers", 1)
    waits = driver.count("cuStreamSynchronize")
    ahead, behind = (threading.Thread(target=run, args=(op, x)) for x in (first, second))
    ahead.start()
    while driver.count("cuStreamSynchronize") == waits:
        time.sleep(0.001)
    behind.start()
    behind.join(20)
    is_deadlocked = behind.is_alive()
    driver.set("late_peers", 0)
    ahead.join()
    assert not is_deadlocked


@isolated
def test_the_handler_for_offloaded_calls_runs_host_kernels():
    driver = stand_in_cuda.activate()
    jax.devices()  # the backend registers the CUDA handler, and that one the other
    address = ctypes.c_void_p.in_dll(driver.library, "stand_in_offloaded_handler")
    handler, custom_call.TARGET = jax.ffi.pycapsule(address), "offloaded"
    jax.ffi.register_ffi_target("offloaded", {"instantiate": handler, "execute": handler})
    assert_trees_close(jax.vmap(jaxbind.bind(np.negative))(ROWS), -ROWS)
    assert driver.count("cuStreamSynchronize") == 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="GPU kernel on the host"):
        run(jaxbind.bind(lambda x: x, device="cuda"), ROWS)
