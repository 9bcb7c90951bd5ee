"""Run CUDA programs without a GPU: the real lowering and handler, on a stand-in driver.

It changes the process for good, so only processes of their own may activate it.
"""

import ctypes
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import jax
from jax.interpreters import mlir

from jaxbind import _extension
from jaxbind._lowering import custom_call, lowering
from jaxbind._primitive.call import call_p
from support.xla_library import build_library

_SOURCES = sorted(Path(__file__).parent.glob("*.cc"))


def lower_cpu_programs_as(platform):
    mlir.register_lowering(call_p, functools.partial(lowering.lower, platform=platform), "cpu")


def library_path():
    """Built once for all the processes of a run."""
    content = b"".join(source.read_bytes() for source in _SOURCES) + jax.__version__.encode()
    folder = Path(os.environ["JAXBIND_CACHE_DIR"])
    target = folder / f"stand-in-{hashlib.sha256(content).hexdigest()[:16]}.so"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # The extension's dlopen finds a library of this name that is loaded already.
            build_library(Path(scratch, "built"), "-Wl,-soname,libcuda.so.1", *_SOURCES)
            Path(scratch, "built").replace(target)
    return target


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL(library_path(), ctypes.RTLD_GLOBAL)
        self.library.stand_in_count.restype = ctypes.c_int64
        self.library.stand_in_stream.restype = ctypes.c_void_p
        self.library.stand_in_multiply.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int64]

    def count(self, name):
        """The calls of a driver function so far, or the "pinned" bytes, or their "peak"."""
        return self.library.stand_in_count(name.encode())

    def set(self, name, value):
        """The number of "devices", or of "late_peers", which the first device waits for."""
        self.library.stand_in_set(name.encode(), ctypes.c_int64(value))

    def delay(self, seconds):
        self.set("delay_us", round(seconds * 1e6))

    def fail_once(self, function):
        self.library.stand_in_fail_once(function.encode())


@functools.cache
def activate():
    jax.config.update("jax_platforms", "cpu")
    driver = Driver()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    slot = ctypes.c_void_p.in_dll(driver.library, "stand_in_cuda_handler")
    slot.value = pointer_of(_extension.cuda_handler(), None)
    handler = jax.ffi.pycapsule(driver.library.stand_in_handler)
    custom_call.TARGET, custom_call.PARTITIONED_TARGET = "stand_in", "stand_in_partitioned"
    for target in (custom_call.TARGET, custom_call.PARTITIONED_TARGET):
        jax.ffi.register_ffi_target(target, {"instantiate": handler, "execute": handler})
    jax.ffi.register_ffi_target_as_batch_partitionable(custom_call.PARTITIONED_TARGET)
    lower_cpu_programs_as("cuda")
    return driver
