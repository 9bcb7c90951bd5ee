"""The ops behind `fft`. Their input has its final size, and their axes count from the end."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbind._base.extras import require

from .._arrays import complex_dtype, with_length
from .._ops import linear

scipy_fft = require("scipy.fft", "scipy")

Axes = tuple[int, ...]

# The norm with which the opposite transform is scaled as this one is.
DUAL_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

# The entries that count half in a transform that is not orthogonalized.
_HALVED_INPUTS = {("dctn", 1): [0, -1], ("dctn", 3): [0], ("dstn", 3): [-1]}


def _op(
    name: str, f: Callable[..., Any], transpose: Callable[..., Any], **options: Any
) -> Callable[..., Any]:
    name = f"jaxbind.contrib.scipy.fft.{name}"
    return linear(
        f, transpose=transpose, batching="expand_dims", thread_safe=True, name=name, **options
    )


def _into(x: np.ndarray, *, out: np.ndarray, function: str, **options: Any) -> None:
    """SciPy has no `out`, but works in place if it may, which saves a fresh array."""
    transform = getattr(scipy_fft, function)
    if x.dtype == out.dtype:
        out[...] = x
        result = transform(out, overwrite_x=True, **options)
    else:
        result = transform(x, **options)
    if not np.may_share_memory(result, out):
        out[...] = result if np.iscomplexobj(out) else result.real


def _as_complex(x: jax.ShapeDtypeStruct, **_: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, complex_dtype(x.dtype))


def _half_spectrum(x: jax.ShapeDtypeStruct, *, s: Axes, axes: Axes, **_: Any) -> Any:
    shape = with_length(x.shape, axes[-1], s[-1] // 2 + 1)
    return jax.ShapeDtypeStruct(shape, complex_dtype(x.dtype))


def _real_signal(x: jax.ShapeDtypeStruct, *, s: Axes, axes: Axes, **_: Any) -> Any:
    return jax.ShapeDtypeStruct(with_length(x.shape, axes[-1], s[-1]), np.finfo(x.dtype).dtype)


def _mirrored(spectrum: np.ndarray, n: int, axis: int) -> np.ndarray:
    """A view of the frequencies that also stand for their negatives."""
    return np.moveaxis(spectrum, axis, 0)[1 : (n + 1) // 2]


def _rfftn_transpose(c: np.ndarray, *, s: Axes, axes: Axes, norm: str, **options: Any) -> Any:
    spectrum = np.conj(c)
    _mirrored(spectrum, s[-1], axes[-1])[...] /= 2
    return scipy_fft.irfftn(spectrum, s, axes, DUAL_NORM[norm], overwrite_x=True, **options)


def _irfftn_transpose(c: np.ndarray, *, s: Axes, axes: Axes, norm: str, **options: Any) -> Any:
    spectrum = scipy_fft.rfftn(c, s, axes, DUAL_NORM[norm], **options)
    _mirrored(spectrum, s[-1], axes[-1])[...] *= 2
    return np.conj(spectrum, out=spectrum)


def _trigonometric_transpose(
    c: np.ndarray, *, out: np.ndarray, function: str, type: int, **options: Any
) -> None:
    """The transform of the inverse type, with the halved entries moved to the other side."""

    def scale(halved_in: int, factor: float) -> None:
        if not options["orthogonalize"]:
            for axis in options["axes"]:
                np.moveaxis(out, axis, 0)[_HALVED_INPUTS.get((function, halved_in), [])] *= factor

    out[...] = c
    scale(INVERSE_TYPE[type], 2)
    _into(out, out=out, function=function, type=INVERSE_TYPE[type], **options)
    scale(type, 0.5)


def _hankel(a: np.ndarray, *, function: str, **options: Any) -> np.ndarray:
    return getattr(scipy_fft, function)(a, **options)


# The matrices of the Fourier and the Hankel transform are symmetric, with any bias.
fourier = _op("fftn", _into, _into, out=_as_complex, inplace=True)
hankel = _op("fht", _hankel, _hankel)
trigonometric = _op("dctn", _into, _trigonometric_transpose, inplace=True)
real_to_half = _op("rfftn", scipy_fft.rfftn, _rfftn_transpose, out=_half_spectrum)
half_to_real = _op("irfftn", scipy_fft.irfftn, _irfftn_transpose, out=_real_signal)
