"""Compiled code. Each goes wherever a host function goes, and runs without Python."""

from .._kernels.code import scalar_adapters
from ._compile import compile
from ._enzyme.derivative import Derivatives as _Derivatives
from ._ffi_target import ffi_target
from ._library import load
from ._numba import numba
from ._pointer import kernel
from ._routines.routine import Routine as _Routine
from ._routines.routine import routine
from ._routines.scalar_function import scalar_function as _scalar_function
from ._sources import include_dir
from ._tvm import tvm

scalar_adapters.append(_scalar_function)
_Routine.derivatives_of = _Derivatives

__all__ = ["compile", "ffi_target", "include_dir", "kernel", "load", "numba", "routine", "tvm"]
