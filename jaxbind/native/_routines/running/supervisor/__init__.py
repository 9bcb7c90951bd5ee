"""Builds and loads the supervisor, which supervisor.h describes."""

import ctypes
import functools
import sys
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from ...._building import cache, toolchain
from ...._building.build import build
from ...._building.sources import Sources, Unit

_HERE = Path(__file__).parent
_FLAGS = ("-std=gnu11", "-O2", "-fexceptions", "-fvisibility=hidden", "-U_FORTIFY_SOURCE")

Prepare = ctypes.CFUNCTYPE(c_void_p, c_int64, c_int)
AFTER_STOP, BEFORE_CALL, IN_CALLBACK = range(3)  # the occasions on which calls.c calls that


class Library(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("epoch", "stopped_by", "is_gated", "has_thread_locals")),
        *((name, c_void_p) for name in ("loaded", "start")),
    )


class Caller(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("library", POINTER(Library)),
        *((name, c_int64) for name in ("id", "epoch", "is_fresh", "runs_alone")),
    )


_SIGNATURES = {  # the result, then the parameters
    "initialise": (None, Prepare),
    "new_library": (POINTER(Library),),
    "hook_dependency": (None, c_char_p),
    "attach": (c_size_t, POINTER(Library), c_char_p),
    "hold": (None, POINTER(Library), c_int),
    "release": (None,),
    "new_snapshot": (c_void_p, POINTER(Library)),
    "extend": (c_int, c_void_p),
    "restore": (None, c_void_p),
    "restore_variable": (None, c_void_p, c_size_t, c_size_t),
    "drop": (None, c_void_p),
    "digest": (c_uint64, POINTER(Library), c_size_t, c_size_t),
}


@functools.cache
def functions() -> ctypes.CDLL:
    """Call it under state.py's lock the first time, since there must be only one."""
    handle = ctypes.CDLL(_built())
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(handle, f"jaxbind_{name}")
        function.restype, function.argtypes = result, parameters
    return handle


def address_of(function: Callable[..., object]) -> int:
    return ctypes.cast(function, c_void_p).value or 0  # type: ignore[arg-type]


def _built() -> str:
    """Its own key spares each process a run of the preprocessor on every file."""
    compiler = toolchain.compiler("c")
    key = cache.digest("supervisor", cache.code_version(_HERE), toolchain.version(compiler))
    if not (path := cache.recall(key)) or not Path(path).exists():
        units = tuple(Unit(str(file), "c", _FLAGS) for file in sorted(_HERE.glob("*.c")))
        libraries = ("-pthread", *["-ldl"] * (sys.platform == "linux"))
        cache.remember(key, path := build(Sources(units, (), libraries)).path)
    return path
