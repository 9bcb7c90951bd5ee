"""What the dynamic linker knows about an address."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from ..._kernels.code import Origin

_PROCESS = ctypes.CDLL(None)


class _DlInfo(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def origin_of(address: int) -> Origin:
    info = _DlInfo()
    if not _PROCESS.dladdr(ctypes.c_void_p(address), ctypes.byref(info)):
        return Origin(address, None, None)
    symbol = os.fsdecode(info.symbol) if info.symbol and info.address == address else None
    return Origin(info.base, os.fsdecode(info.path), symbol)


def is_function_of(address: int, library: ctypes.CDLL) -> bool:
    path = origin_of(address).path
    if path is None or ctypes.CDLL(path, os.RTLD_NOLOAD)._handle != library._handle:
        return False
    if not hasattr(_PROCESS, "dladdr1"):  # only glibc tells a symbol's type
        return True
    symbol, want_symbol, variable = ctypes.POINTER(ctypes.c_uint8)(), 1, 1
    _PROCESS.dladdr1(
        ctypes.c_void_p(address), ctypes.byref(_DlInfo()), ctypes.byref(symbol), want_symbol
    )
    return not symbol or symbol[4] & 0xF != variable  # the low bits of Elf64_Sym.st_info


@contextlib.contextmanager
def floating_point_mode_kept() -> Iterator[None]:
    """Restores the thread's floating-point mode afterwards.

    Loading a library that was linked with -ffast-math makes the thread flush subnormals to zero.
    """
    environment = (ctypes.c_uint64 * 64)()  # more than any platform's fenv_t
    _PROCESS.fegetenv(environment)
    try:
        yield
    finally:
        _PROCESS.fesetenv(environment)
