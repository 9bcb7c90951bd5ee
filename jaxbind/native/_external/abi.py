"""The structs of jaxbind/kernel.h, as far as Python reads them. Pointers are plain integers."""

from ctypes import CFUNCTYPE, Structure, c_char_p, c_int, c_int32, c_int64, c_size_t

import numpy as np

from ..._base.array_types import DTYPE_CODES, ArrayType

Kind = tuple[np.dtype, int]  # an array's dtype and rank

DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}


class ArrayStruct(Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("data", "shape", "batch_axes")),
        *((name, c_int32) for name in ("dtype", "ndim", "n_batch_axes", "needed")),
    )


class KwargStruct(Structure):
    _fields_ = (("name", c_size_t), ("value", ArrayStruct))


class CallStruct(Structure):
    _fields_ = (
        *((name, c_int32) for name in ("abi_version", "n_args", "n_out", "n_kwargs")),
        *((name, c_int32) for name in ("n_primals", "n_results", "n_seeds", "device")),
        *((name, c_size_t) for name in ("args", "out", "kwargs", "stream", "fail")),
    )


def type_of(array: ArrayStruct) -> ArrayType:
    return ArrayType(tuple((c_int64 * array.ndim).from_address(array.shape)), DTYPES[array.dtype])


def types_of(address: int) -> tuple[list[ArrayType], list[ArrayType]]:
    """The types of the arguments and of the outputs of the call at `address`."""
    call = CallStruct.from_address(address)
    args, out = (
        [type_of(array) for array in (ArrayStruct * count).from_address(first)]
        for first, count in ((call.args, call.n_args), (call.out, call.n_out))
    )
    return args, out


def kinds_of(address: int) -> tuple[list[Kind], list[Kind]]:
    args, out = ([(dtype, len(shape)) for shape, dtype in types] for types in types_of(address))
    return args, out


def fail(address: int, message: str) -> None:
    function = CFUNCTYPE(c_int, c_size_t, c_char_p)(CallStruct.from_address(address).fail)
    function(address, message.encode(errors="backslashreplace"))
