"""Bound ops in GPU programs. Without a GPU, every contender is skipped."""

import ctypes
import importlib
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed
from benchmarks.workloads import Op, Workload

HANDLER, STEPS = "FFI handler", 500


def _contenders(workload: Workload, ops: Mapping[str, Callable[[], Op]]) -> dict[str, Contender]:
    def prepare(name: str) -> Sampler:
        if jax.default_backend() != "gpu":
            raise Unavailable("JAX sees no GPU")
        return workload(ops[name]())

    # The other topics run on the CPU; an empty value lets JAX choose.
    return {name: Contender(lambda name=name: prepare(name), {"JAX_PLATFORMS": ""}) for name in ops}


def _jitted_loop(op: Op) -> Sampler:
    """Of a fixed length: otherwise XLA waits for the GPU in each step, to learn whether to stop."""
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, STEPS, lambda i, x: op(x), x))
    return timed(loop, jnp.ones(8), units=STEPS)


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError:
        raise Unavailable("CuPy is not installed") from None


def _cupy_kernel() -> Op:
    cupy = _cupy()

    def negate(x: Any, out: Any) -> None:
        cupy.negative(cupy.asarray(x), out=cupy.asarray(out))

    return jaxbind.bind(negate, inplace=True, device="cuda")


def _cupy_in_buffer_callback() -> Op:
    cupy = _cupy()

    def negate(context: Any, out: Any, x: Any) -> None:
        with cupy.cuda.ExternalStream(context.stream):
            cupy.negative(cupy.asarray(x), out=cupy.asarray(out))

    return lambda x: buffer_callback(negate, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def _cuda_library() -> Any:
    if not shutil.which("nvcc"):
        raise Unavailable("nvcc is not installed")
    flags = ["-isystem", jax.ffi.include_dir(), "-DNDEBUG"]
    return jaxbind.native.compile(Path(__file__).with_name("negate.cu"), flags=flags)


def _cuda_handler() -> Op:
    handler = jax.ffi.pycapsule(ctypes.CDLL(_cuda_library()._path).negate_handler)
    jax.ffi.register_ffi_target("negate", handler, platform="CUDA")
    return lambda x: jax.ffi.ffi_call("negate", x)(x)


_HOST = {OURS: workloads.with_buffer_api, "pure_callback": workloads.with_pure_callback}
_CUPY = {OURS: _cupy_kernel, "buffer_callback": _cupy_in_buffer_callback}
_CUDA = {OURS: lambda: jaxbind.bind(_cuda_library().negate, device="cuda"), HANDLER: _cuda_handler}

WORKS = [
    Work(f"GPU: {title}", _contenders(workload, ops), [target])
    for title, workload, ops, target in [
        ("host kernel, 8 floats", _jitted_loop, _HOST, Target(4.5, "speed", "pure_callback")),
        ("host kernel, one row", workloads.vmap_rows, _HOST, Target(60, "speed", "pure_callback")),
        ("host kernel, 64 MiB", workloads.large_array, _HOST, Target(7, "speed", "pure_callback")),
        ("CuPy kernel, 8 floats", _jitted_loop, _CUPY, Target(2, "speed", "buffer_callback")),
        ("CUDA kernel, 8 floats", _jitted_loop, _CUDA, Target(1.2, "time", HANDLER)),
    ]
]
