"""Introduces the extension to XLA and to the interpreter. Starts no JAX backend."""

import atexit
import contextlib

import jax

from .. import _extension
from .array_types import DTYPE_CODES
from .custom_call import PARTITIONED_TARGET, TARGET
from .sites import find_kernel


def connect_extension() -> None:
    for dtype, code in DTYPE_CODES.items():
        _extension.define_dtype(code, dtype)
    _extension.set_kernel_finder(find_kernel)
    # JAX holds these back until the platform's backend starts, if it ever does.
    handlers = {"cpu": _extension.host_handler(), "CUDA": _extension.cuda_handler()}
    for platform, handler in handlers.items():
        for target in (TARGET, PARTITIONED_TARGET):
            stages = {"instantiate": handler, "execute": handler}
            jax.ffi.register_ffi_target(target, stages, platform=platform)
    jax.ffi.register_ffi_target_as_batch_partitionable(PARTITIONED_TARGET)
    atexit.register(_finish_calls)


def _finish_calls() -> None:
    # A thread that asks for the GIL during finalization is killed, and XLA's abort the process.
    # JAX waits for programs with side effects at exit as well, but only after this has run.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.effects_barrier()
    _extension.close()
