"""Compiled kernels. Each goes wherever a host function goes, and runs without Python."""

from ._compile import compile
from ._ffi_target import ffi_target
from ._library import load
from ._numba import numba
from ._pointer import kernel
from ._sources import include_dir
from ._tvm import tvm

__all__ = ["compile", "ffi_target", "include_dir", "kernel", "load", "numba", "tvm"]
