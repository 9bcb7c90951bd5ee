"""Static kwargs as a native kernel sees them: arrays and strings."""

from typing import Any, NamedTuple

import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES, STRING_CODE
from ..._base.kwargs import FrozenKwargs
from ..._base.static import thaw
from ..._kernels.spec import KernelSpec

MAX_KWARG_BYTES = 1 << 20

_WIDEST = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


class NativeKwarg(NamedTuple):
    name: str
    dtype: int
    shape: tuple[int, ...]
    data: bytes


def native_signature(spec: KernelSpec, label: str) -> _extension.NativeSignature:
    kwargs, batch_axes = native_kwargs(spec.kwargs, label), spec.batch_axes or ()
    return _extension.NativeSignature(
        spec.n_primals, spec.n_results, kwargs, batch_axes, spec.elementwise
    )


def native_kwargs(kwargs: FrozenKwargs, label: str) -> list[NativeKwarg]:
    """A kwarg that is None is left out."""
    converted = []
    for name, frozen in kwargs:
        if (value := thaw(frozen)) is None:
            continue
        kwarg = _converted(name, value)
        if kwarg is None:
            raise TypeError(
                f"{label}: a native kernel cannot read the kwarg {name}={value!r:.80}. Pass a "
                "number that fits 64 bits, a string without NUL, or an array of numbers."
            )
        if len(kwarg.data) > MAX_KWARG_BYTES:
            raise ValueError(
                f"{label}: the kwarg {name!r} has more than {MAX_KWARG_BYTES >> 20} MiB. Pass it "
                "as a fixed argument instead."
            )
        converted.append(kwarg)
    return converted


def _converted(name: str, value: Any) -> NativeKwarg | None:
    if isinstance(value, str):
        text = value.encode(errors="surrogateescape")
        return None if b"\0" in text else NativeKwarg(name, STRING_CODE, (len(text),), text)
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        return None
    array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in DTYPE_CODES:
        return None
    if array.ndim == 0:
        if array.dtype.kind == "u" and array > np.iinfo(np.int64).max:
            return None
        array = array.astype(_WIDEST.get(array.dtype.kind, np.float64))
    return NativeKwarg(name, DTYPE_CODES[array.dtype], array.shape, array.tobytes())
