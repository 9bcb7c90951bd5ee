"""`scipy.fft` for JAX, with derivatives of any order and one SciPy call for a whole `vmap`.

The arguments are SciPy's. All but the array are static. `overwrite_x` has no effect.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._arrays import axes_from_end, complex_dtype, floating, real_floating, refuse
from .._constants import keeps_constants
from .._limits import require_static
from . import _fft_ops as ops
from ._fft_docs import docstring

__all__ = [
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fftn",
    "fht",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifftn",
    "ifht",
    "irfft",
    "irfftn",
    "rfft",
    "rfftn",
]

_Ints = int | Sequence[int] | None


def _lengths_and_axes(x: jax.Array, s: _Ints, axes: _Ints) -> tuple[ops.Axes, ops.Axes]:
    lengths = None if s is None else [operator.index(n) for n in np.atleast_1d(s)]
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = axes_from_end(axes, x.ndim)
    if lengths is None:
        lengths = [-1] * len(axes)
    if len(lengths) != len(axes):
        raise ValueError(f"s has {len(lengths)} entries and axes has {len(axes)}. Make them agree.")
    return tuple(_length(x.shape[i] if n == -1 else n) for n, i in zip(lengths, axes)), axes


def _length(n: int) -> int:
    if n < 1:
        raise ValueError(f"invalid number of data points ({n}) specified")
    return n


def _one(n: int | None) -> _Ints:
    """`n` as an `s`, where -1 would have a meaning."""
    return None if n is None else [_length(n)]


def _resized(x: jax.Array, s: ops.Axes, axes: ops.Axes) -> jax.Array:
    """Truncated or padded at the end. JAX knows the transpose of that."""
    padding = [(0, 0, 0)] * x.ndim
    for n, axis in zip(s, axes):
        padding[axis] = (0, n - x.shape[axis], 0)
    return lax.pad(x, np.zeros((), x.dtype), padding) if any(map(any, padding)) else x


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in ops.DUAL_NORM:
        raise ValueError(f"Invalid norm value {norm!r}: use one of {list(ops.DUAL_NORM)}.")
    return norm or "backward"


@keeps_constants("x")
def _fourier(
    function: str,
    x: ArrayLike,
    s: _Ints,
    axes: _Ints,
    norm: str | None,
    workers: int | None,
    plan: Any,
) -> jax.Array:
    refuse(__name__, plan=plan is not None)
    require_static(__name__, workers=workers)
    array = real_floating(x, "rfft") if function == "rfftn" else floating(x)
    lengths, axes = _lengths_and_axes(array, s, axes)
    options = {"axes": axes, "norm": _norm(norm), "workers": workers}
    if function in ("fftn", "ifftn"):
        resized = _resized(array, lengths, axes)
        return ops.fourier(resized, function=function, **options) if axes else array
    if not axes:
        raise ValueError("at least 1 axis must be transformed")
    if function == "rfftn":
        return ops.real_to_half(_resized(array, lengths, axes), s=lengths, **options)
    n = lengths[-1] if s is not None else _length(2 * (lengths[-1] - 1))
    spectrum = _resized(array.astype(complex_dtype(array.dtype)), (*lengths[:-1], n // 2 + 1), axes)
    return ops.half_to_real(spectrum, s=(*lengths[:-1], n), **options)


@keeps_constants("x")
def _trigonometric(
    function: str,
    x: ArrayLike,
    type: int,
    s: _Ints,
    axes: _Ints,
    norm: str | None,
    workers: int | None,
    orthogonalize: bool | None,
) -> jax.Array:
    require_static(__name__, type=type, workers=workers, orthogonalize=orthogonalize)
    if type not in ops.INVERSE_TYPE:
        raise ValueError(f"invalid type {type!r}: use 1, 2, 3 or 4.")
    array, norm = floating(x), _norm(norm)
    lengths, axes = _lengths_and_axes(array, s, axes)
    if function.startswith("i"):
        function, type, norm = function[1:], ops.INVERSE_TYPE[type], ops.DUAL_NORM[norm]
    if (function, type) == ("dctn", 1) and 1 in lengths:
        raise ValueError("A DCT of type 1 needs at least 2 points along each axis.")
    if not axes:
        return array
    # SciPy ignores the option for complex input, and the transpose must know what was computed.
    if orthogonalize is None or array.dtype.kind == "c":
        orthogonalize = norm == "ortho"
    options = {"axes": axes, "norm": norm, "workers": workers, "orthogonalize": bool(orthogonalize)}
    return ops.trigonometric(
        _resized(array, lengths, axes), function=function, type=type, **options
    )


def _hankel(function: str, a: ArrayLike, **options: float) -> jax.Array:
    require_static(function, **options)
    array = real_floating(a, function)
    _lengths_and_axes(array, None, -1)  # else a scalar's batch axis would be transformed
    return ops.hankel(array, function=function, **options)


def _fourier_pair(name: str) -> tuple[Callable[..., jax.Array], Callable[..., jax.Array]]:
    def along_axis(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> jax.Array:
        return _fourier(f"{name}n", x, _one(n), [axis], norm, workers, plan)

    def along_axes(
        x: ArrayLike,
        s: _Ints = None,
        axes: _Ints = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> jax.Array:
        return _fourier(f"{name}n", x, s, axes, norm, workers, plan)

    return _named(along_axis, name), _named(along_axes, f"{name}n")


def _trigonometric_pair(name: str) -> tuple[Callable[..., jax.Array], Callable[..., jax.Array]]:
    def along_axis(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> jax.Array:
        return _trigonometric(f"{name}n", x, type, _one(n), [axis], norm, workers, orthogonalize)

    def along_axes(
        x: ArrayLike,
        type: int = 2,
        s: _Ints = None,
        axes: _Ints = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> jax.Array:
        return _trigonometric(f"{name}n", x, type, s, axes, norm, workers, orthogonalize)

    return _named(along_axis, name), _named(along_axes, f"{name}n")


def _named(function: Callable[..., jax.Array], name: str) -> Callable[..., jax.Array]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = docstring(function)
    return function


fft, fftn = _fourier_pair("fft")
ifft, ifftn = _fourier_pair("ifft")
rfft, rfftn = _fourier_pair("rfft")
irfft, irfftn = _fourier_pair("irfft")
dct, dctn = _trigonometric_pair("dct")
idct, idctn = _trigonometric_pair("idct")
dst, dstn = _trigonometric_pair("dst")
idst, idstn = _trigonometric_pair("idst")


@keeps_constants("a")
def fht(a: ArrayLike, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0) -> jax.Array:
    """`scipy.fft.fht`: the fast Hankel transform, with derivatives of any order for `a`.

    Args:
        a: Real samples, spaced logarithmically along the last axis.
        dln: The spacing of the logarithms.
        mu: The order of the Bessel function.
        offset: The offset of the result's logarithmic grid.
        bias: The exponent of the power law bias.

    Returns:
        The transform, with the shape of `a`.

    Raises:
        TypeError: If `a` is complex, or JAX traces another argument.

    Example:
        >>> print(fht(jnp.ones(4), dln=0.1, mu=0.5).round(3))
        [1. 1. 1. 1.]
    """
    return _hankel("fht", a, dln=dln, mu=mu, offset=offset, bias=bias)


@keeps_constants("A")
def ifht(A: ArrayLike, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0) -> jax.Array:
    """`scipy.fft.ifht`: the inverse of `fht`, with derivatives of any order for `A`.

    Args:
        A: Real samples, spaced logarithmically along the last axis.
        dln: The spacing of the logarithms.
        mu: The order of the Bessel function.
        offset: The offset of the result's logarithmic grid.
        bias: The exponent of the power law bias.

    Returns:
        The transform, with the shape of `A`.

    Raises:
        TypeError: If `A` is complex, or JAX traces another argument.

    Example:
        >>> print(ifht(jnp.ones(4), dln=0.1, mu=0.5).round(3))
        [1. 1. 1. 1.]
    """
    return _hankel("ifht", A, dln=dln, mu=mu, offset=offset, bias=bias)
