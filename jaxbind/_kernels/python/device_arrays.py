"""GPU buffers as Python device kernels see them.

The extension orders CUDA's default stream with XLA's around each call. CuPy, PyTorch and Numba all
work on that stream unless they are told otherwise.
"""

import gc
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES, ArrayType

DEFAULT_STREAM = 1  # CUDA's legacy default stream, as DLPack and the driver number it
_DLPACK_CUDA = 2
_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DLPACK_NAMES = {
    **dict(bfloat16=4, float8_e3m4=7, float8_e4m3=8, float8_e4m3b11fnuz=9, float8_e4m3fn=10),
    **dict(float8_e4m3fnuz=11, float8_e5m2=12, float8_e5m2fnuz=13, float8_e8m0fnu=14),
}
_DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}

Buffers = Sequence[tuple[int, int, tuple[int, ...]]]  # each one's address, dtype code and shape


class DeviceArray:
    """One of XLA's buffers, valid during the call: for `cupy.asarray`, `torch.from_dlpack`."""

    __slots__ = ("__weakref__", "_address", "_device", "_is_output", "dtype", "shape")

    def __init__(
        self, address: int, dtype: np.dtype, shape: tuple[int, ...], device: int, is_output: bool
    ) -> None:
        self._address: int | None = address
        self.dtype, self.shape, self._device, self._is_output = dtype, shape, device, is_output

    def __repr__(self) -> str:
        return f"<DeviceArray {ArrayType.of(self)} on cuda:{self._device}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # PyTorch refuses read-only data, and naming a stream would make CuPy and Numba block on it.
        data = (self._live_address() if self.size else 0, False)
        return dict(shape=self.shape, typestr=self.dtype.str, data=data, strides=None, version=3)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CUDA, self._device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("A DeviceArray can be shared where it is, but not copied.")
        if stream not in (None, -1, 0, DEFAULT_STREAM):
            _extension.cuda_order(DEFAULT_STREAM, stream)
        kind = _DLPACK_NAMES.get(self.dtype.name) or _DLPACK_KINDS[self.dtype.kind]
        bits = 8 * self.dtype.itemsize
        return _extension.cuda_dlpack(
            self, self._live_address(), self._device, kind, bits, self.shape
        )

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(
            'This array is on the GPU. Use cupy.asarray or torch.from_dlpack, or device="host".'
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        """`out[...] = result` copies a GPU array of this shape."""
        if not self._is_output:
            raise ValueError("assignment destination is read-only")
        source = value if isinstance(value, ForeignArray) else ForeignArray(value)
        is_whole = index is Ellipsis or (isinstance(index, slice) and index == slice(None))
        if not is_whole or source.shape != self.shape:
            raise ValueError(
                f"{self!r} takes only `out[...] = result` with a result of its shape, not "
                f"{source.shape}. For anything else, wrap it: cupy.asarray(out)."
            )
        source = source.dense(self.dtype)
        if (stream := source.interface.get("stream")) not in (None, DEFAULT_STREAM):
            _extension.cuda_order(stream, DEFAULT_STREAM)
        size = self.size * self.dtype.itemsize
        _extension.cuda_copy(self._live_address(), source.interface["data"][0], size)

    def _live_address(self) -> int:
        if self._address is None:
            raise RuntimeError("This array belonged to a call that is over. Keep a copy instead.")
        return self._address


class ForeignArray:
    """A GPU array that a kernel has made. Its own library converts it where that is needed."""

    def __init__(self, value: Any) -> None:
        shown, dtype_name = value, str(getattr(value, "dtype", "")).removeprefix("torch.")
        if hasattr(value, "resolve_conj"):
            # PyTorch's interface refuses a tensor that requires a gradient or has an 8-bit float,
            # and shows the memory of a lazy conjugate or negation without applying that.
            shown = value = value.detach().resolve_conj().resolve_neg()
            if dtype_name.startswith("float8"):
                shown = value.view(sys.modules["torch"].uint8)
        if (interface := getattr(shown, "__cuda_array_interface__", None)) is None:
            raise TypeError(
                f"A device kernel's result must be an array on the GPU, not {type(value).__name__}."
            )
        self.value, self.interface = value, interface
        self.shape = tuple(interface["shape"])
        # The interface has no names for bfloat16 and the 8-bit floats.
        self.dtype = np.dtype(dtype_name if dtype_name in _DLPACK_NAMES else interface["typestr"])

    @property
    def real(self) -> "ForeignArray":
        return ForeignArray(self.value.real)

    def dense(self, dtype: np.dtype) -> "ForeignArray":
        if self.dtype == dtype and self._is_c_ordered():
            return self
        if hasattr(self.value, "astype"):
            return ForeignArray(self.value.astype(dtype, order="C"))
        if hasattr(self.value, "contiguous"):
            return ForeignArray(
                self.value.to(getattr(sys.modules["torch"], dtype.name)).contiguous()
            )
        raise TypeError(f"Return a C-contiguous {dtype} array: jaxbind cannot convert this one.")

    def _is_c_ordered(self) -> bool:
        expected = self.dtype.itemsize
        for size, stride in zip(self.shape[::-1], (self.interface.get("strides") or ())[::-1]):
            if size > 1 and stride != expected:
                return False
            expected *= size
        return True


def on_device_arrays(apply: Callable[..., None]) -> Callable[[Buffers, int, int], None]:
    """What the extension's device kernel calls for each row, for `apply(out, args)`."""

    def run(buffers: Buffers, n_args: int, device: int) -> None:
        arrays = [
            DeviceArray(address, _DTYPES[code], shape, device, i >= n_args)
            for i, (address, code, shape) in enumerate(buffers)
        ]
        try:
            apply(arrays[n_args:], arrays[:n_args])
        finally:
            references = [_expired(array) for array in arrays]
            del arrays
        if any(reference() for reference in references):
            gc.collect()
        if any(reference() for reference in references):
            raise RuntimeError(
                "it kept one of its arrays, or a view of one, after the call. That memory is "
                "XLA's, and what was kept must not be used. Keep a copy instead."
            )

    return run


def _expired(array: DeviceArray) -> weakref.ref[DeviceArray]:
    array._address = None
    return weakref.ref(array)
