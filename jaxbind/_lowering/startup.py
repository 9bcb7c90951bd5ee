"""Registers the extension with XLA, and its clean-up with `atexit`. Starts no JAX backend."""

import atexit
import contextlib
import threading
import time

import jax

from .. import _extension
from .._base.array_types import DTYPE_CODES
from .._kernels.registry import find_kernel
from .custom_call import PARTITIONED_TARGET, TARGET

# At exit, how long to wait for daemon threads: first to see whether any of them calls an op, and if
# one does, for it to return from JAX.
_SECONDS_TO_CALL = 0.05
_SECONDS_TO_LEAVE = 2.0


def connect_extension() -> None:
    for dtype, code in DTYPE_CODES.items():
        _extension.define_dtype(code, dtype)
    _extension.set_kernel_finder(find_kernel)
    # JAX keeps these registrations pending until the platform's backend starts.
    handlers = {"cpu": _extension.host_handler(), "CUDA": _extension.cuda_handler()}
    for platform, handler in handlers.items():
        for target in (TARGET, PARTITIONED_TARGET):
            stages = {"instantiate": handler, "execute": handler}
            jax.ffi.register_ffi_target(target, stages, platform=platform)
    jax.ffi.register_ffi_target_as_batch_partitionable(PARTITIONED_TARGET)
    atexit.register(_finish_calls)


def _finish_calls() -> None:
    # Python kills a thread that asks for the GIL during finalization, and if that is one of XLA's
    # threads, the process aborts. So running calls must end first. JAX also waits at exit for
    # programs with side effects, but only after this function has run.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.effects_barrier()
    _extension.close()
    _let_daemon_threads_leave_jax()


def _let_daemon_threads_leave_jax() -> None:
    # A thread whose call has just ended, or been refused, is on its way back through jaxlib, where
    # being killed crashes the process. The refusal's error ends a thread that keeps calling.
    start = time.monotonic()
    while threading.active_count() > 1:
        timeout = _SECONDS_TO_LEAVE if _extension.exit_met_a_call() else _SECONDS_TO_CALL
        if time.monotonic() - start > timeout:
            return
        time.sleep(0.005)
