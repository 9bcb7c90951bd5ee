"""Introduces the extension to XLA and to the interpreter. Starts no JAX backend."""

import atexit
import contextlib
import threading
import time

import jax

from .. import _extension
from .._base.array_types import DTYPE_CODES
from .._kernels.registry import find_kernel
from .custom_call import PARTITIONED_TARGET, TARGET

# How long the exit leaves daemon threads to show that they call ops, and then to get out of JAX.
_SECONDS_TO_CALL = 0.05
_SECONDS_TO_LEAVE = 2.0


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
    _let_daemon_threads_leave_jax()


def _let_daemon_threads_leave_jax() -> None:
    # A thread whose call has just ended, or been refused, is on its way back through jaxlib, where
    # being killed crashes the process. The refusal's error ends a thread that keeps calling.
    start = time.monotonic()
    while threading.active_count() > 1:
        patience = _SECONDS_TO_LEAVE if _extension.exit_met_a_call() else _SECONDS_TO_CALL
        if time.monotonic() - start > patience:
            return
        time.sleep(0.005)
