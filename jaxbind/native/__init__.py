"""Ways to use compiled code. What they return goes wherever a Python function goes in an op."""

from .._derivatives.enzyme import GeneratedCode as _GeneratedCode
from .._kernels.code import scalar_adapters
from ._building.sources import include_dir
from ._compile import compile
from ._external.ffi_target import ffi_target
from ._external.library import load
from ._external.numba import NumbaKernel as _NumbaKernel
from ._external.numba import numba
from ._external.pointer import kernel
from ._external.tvm import tvm
from ._routines.routine import Routine as _Routine
from ._routines.routine import routine
from ._routines.scalar_function import scalar_function as _scalar_function

scalar_adapters.append(_scalar_function)


def _derivatives_of(routine: _Routine) -> _GeneratedCode:
    from ._enzyme.derivative import Derivatives  # only on use

    return Derivatives(routine)


def _numba_derivatives_of(code: _NumbaKernel) -> _GeneratedCode:
    from ._enzyme.numba_functions.derivative import NumbaDerivatives  # only on use

    return NumbaDerivatives(code)


_Routine.derivatives_of = _derivatives_of
_NumbaKernel.derivatives_of = _numba_derivatives_of

__all__ = ["compile", "ffi_target", "include_dir", "kernel", "load", "numba", "routine", "tvm"]
