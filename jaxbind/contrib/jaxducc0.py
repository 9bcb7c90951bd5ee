"""ducc0's Fourier, Hartley and spherical harmonic transforms and its gridder, as JAX ops.

All are linear, and so have derivatives of any order. Each returns a list of one array.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxbind._base.extras import require

from ._arrays import axes_from_end, complex_dtype, floating, real_floating, refuse
from ._constants import keeps_constants
from ._limits import require_static, up_to_order
from ._ops import linear
from ._rounding import REMEDY, is_single, rounding_errors

ducc0 = require("ducc0", "ducc0")

__all__ = [
    "c2c",
    "genuine_fht",
    "get_healpix_sht",
    "get_wgridder",
    "nalm",
    "pack_alm",
    "unpack_alm",
]

_Op = Callable[..., list[jax.Array]]

_ONLY_DIRTY = (
    "The gridder has derivatives with respect to dirty only. Wrap uvw and freq in "
    "jax.lax.stop_gradient if that is what you mean."
)
_SPEED_OF_LIGHT = 299792458.0
_MAX_PHASE_ERROR = 0.01  # radians
_GRIDDER_OPTIONS = {
    "allow_nshift",
    "center_x",
    "center_y",
    "divide_by_n",
    "double_precision_accumulation",
    "flip_u",
    "flip_w",
    "mask",
    "sigma_max",
    "sigma_min",
    "wgt",
}


def _symmetric_transform(name: str) -> Callable[..., list[jax.Array]]:
    f = getattr(ducc0.fft, name)
    op = linear(
        f,
        transpose=f,
        batching="expand_dims",
        inplace=True,
        thread_safe=True,
        name=f"{__name__}.{name}",
    )

    def transform(a: jax.Array, axes: Sequence[int] | None, **options: Any) -> list[jax.Array]:
        require_static(name, **options)
        axes = axes_from_end(range(a.ndim) if axes is None else axes, a.ndim)
        if not axes:
            raise ValueError(f"{name} needs at least one axis to transform.")
        return [op(a, axes=axes, **options)]

    return transform


_c2c, _genuine_fht = _symmetric_transform("c2c"), _symmetric_transform("genuine_fht")


@keeps_constants("a")
def c2c(
    a: ArrayLike,
    *,
    axes: Sequence[int] | None = None,
    forward: bool = True,
    inorm: int = 0,
    nthreads: int = 1,
) -> list[jax.Array]:
    """The complex Fourier transform.

    Args:
        a: A real or complex array.
        axes: The axes to transform. By default, all.
        forward: Whether the exponent is negative.
        inorm: 0, 1 or 2 divides by 1, sqrt(N) or N.
        nthreads: The threads that ducc0 may use.

    Returns:
        A list of one complex array, with the shape of `a`.

    Raises:
        TypeError: If JAX traces an option.
        ValueError: If `axes` is empty or out of range.

    Example:
        >>> print(c2c(jnp.array([3.0, 1.0]))[0].real)
        [4. 2.]
    """
    a = floating(a)
    return _c2c(
        a.astype(complex_dtype(a.dtype)), axes, forward=forward, inorm=inorm, nthreads=nthreads
    )


@keeps_constants("a")
def genuine_fht(
    a: ArrayLike, *, axes: Sequence[int] | None = None, inorm: int = 0, nthreads: int = 1
) -> list[jax.Array]:
    """The Hartley transform: the Fourier transform's real part minus its imaginary part.

    Args:
        a: A real array.
        axes, inorm, nthreads: As for `c2c`.

    Returns:
        A list of one real array, with the shape of `a`.

    Raises:
        TypeError: If `a` is complex, or JAX traces an option.
        ValueError: If `axes` is empty or out of range.

    Example:
        >>> print(genuine_fht(jnp.array([3.0, 1.0]))[0])
        [4. 2.]
    """
    return _genuine_fht(real_floating(a, "genuine_fht"), axes, inorm=inorm, nthreads=nthreads)


def nalm(lmax: int, mmax: int) -> int:
    """Counts the complex coefficients of a spherical harmonic transform.

    Args:
        lmax: The largest degree l.
        mmax: The largest order m.

    Returns:
        The number of pairs with m <= l <= lmax and 0 <= m <= mmax.

    Example:
        >>> nalm(2, 2)
        6
    """
    return (mmax + 1) * (2 * lmax + 2 - mmax) // 2


def _alm2realalm(
    alm: np.ndarray, lmax: int, dtype: DTypeLike, out: np.ndarray | None = None
) -> np.ndarray:
    """Packs complex coefficients, which lie along the last axis, into real numbers."""
    if out is None:
        out = np.empty((*alm.shape[:-1], 2 * alm.shape[-1] - lmax - 1), dtype)
    out[..., : lmax + 1] = alm[..., : lmax + 1].real
    out[..., lmax + 1 :: 2] = alm[..., lmax + 1 :].real * math.sqrt(2)
    out[..., lmax + 2 :: 2] = alm[..., lmax + 1 :].imag * math.sqrt(2)
    return out


def _realalm2alm(
    alm: np.ndarray, lmax: int, dtype: DTypeLike, out: np.ndarray | None = None
) -> np.ndarray:
    """The inverse of `_alm2realalm`."""
    if out is None:
        out = np.empty((*alm.shape[:-1], (alm.shape[-1] + lmax + 1) // 2), dtype)
    out[..., : lmax + 1] = alm[..., : lmax + 1]
    out[..., lmax + 1 :].real = alm[..., lmax + 1 :: 2] * math.sqrt(0.5)
    out[..., lmax + 1 :].imag = alm[..., lmax + 2 :: 2] * math.sqrt(0.5)
    return out


def pack_alm(alm: ArrayLike, lmax: int) -> jax.Array:
    """Turns complex coefficients into the real ones that `get_healpix_sht` takes.

    Args:
        alm: The coefficients, in healpy's order along the last axis.
        lmax: The largest degree.

    Returns:
        The real parts of the `lmax + 1` coefficients of m = 0, then the real and imaginary parts of
        the others, interleaved and times sqrt(2).

    Example:
        >>> print(pack_alm(jnp.array([1, 2, 1j]), lmax=1).round(2))
        [1.   2.   0.   1.41]
    """
    alm = floating(alm)
    pairs = math.sqrt(2) * jnp.stack([alm.real, alm.imag], -1)[..., lmax + 1 :, :]
    flat = pairs.reshape(*alm.shape[:-1], 2 * pairs.shape[-2])
    return jnp.concatenate([alm[..., : lmax + 1].real, flat], -1)


def unpack_alm(packed: ArrayLike, lmax: int) -> jax.Array:
    """The inverse of `pack_alm`.

    Args:
        packed: Real coefficients along the last axis.
        lmax: The largest degree.

    Returns:
        The complex coefficients, in healpy's order.

    Raises:
        TypeError: If `packed` is complex.

    Example:
        >>> print(unpack_alm(jnp.array([1, 2, 0, 2**0.5]), lmax=1).round(2))
        [1.+0.j 2.+0.j 0.+1.j]
    """
    packed = real_floating(packed, "unpack_alm")
    others = jax.lax.complex(packed[..., lmax + 1 :: 2], packed[..., lmax + 2 :: 2])
    return jnp.concatenate([packed[..., : lmax + 1], others * math.sqrt(0.5)], -1)


@functools.lru_cache(maxsize=16)
def _rings(nside: int) -> dict[str, np.ndarray]:
    return ducc0.healpix.Healpix_Base(nside, "RING").sht_info()


def _synthesis(packed: np.ndarray, *, out: np.ndarray, nside: int, **options: int) -> None:
    alm = _realalm2alm(packed, options["lmax"], complex_dtype(packed.dtype))
    ducc0.sht.synthesis(alm=alm, map=out, **_rings(nside), **options)


def _synthesis_transpose(sky: np.ndarray, *, out: np.ndarray, nside: int, **options: int) -> None:
    alm = ducc0.sht.adjoint_synthesis(map=sky, **_rings(nside), **options)
    _alm2realalm(alm, options["lmax"], out.dtype, out)


_healpix_sht = linear(
    _synthesis,
    transpose=_synthesis_transpose,
    out=lambda alm, nside, **_: jax.ShapeDtypeStruct((alm.shape[0], 12 * nside**2), alm.dtype),
    inplace=True,
    thread_safe=True,
    name=f"{__name__}.healpix_sht",
)


@keeps_constants("alm")
def _checked_sht(
    alm: ArrayLike, *, lmax: int, mmax: int, spin: int, **options: int
) -> list[jax.Array]:
    alm = real_floating(alm, "The HEALPix transform")
    shape = (2 if spin else 1, 2 * nalm(lmax, mmax) - lmax - 1)
    if alm.shape != shape:
        raise ValueError(
            f"With lmax={lmax}, mmax={mmax} and spin={spin}, the real-packed coefficients have "
            f"shape {shape}, not {alm.shape}. For a batch, use jax.vmap."
        )
    return [_healpix_sht(alm, lmax=lmax, mmax=mmax, spin=spin, **options)]


def get_healpix_sht(nside: int, lmax: int, mmax: int, spin: int, nthreads: int = 1) -> _Op:
    """Makes the synthesis of a HEALPix map from spherical harmonic coefficients.

    Args:
        nside: The map's resolution. It has `12 * nside**2` pixels, in ring order.
        lmax: The largest degree.
        mmax: The largest order.
        spin: The field's spin.
        nthreads: The threads that ducc0 may use.

    Returns:
        `op(alm)`, which returns a list of one array of maps. `alm` and the maps have one row for
        spin 0, and two otherwise. `pack_alm` makes `alm` from complex coefficients.

    Raises:
        TypeError: If JAX traces an argument. From `op`, if `alm` is complex.
        ValueError: For an argument out of range. From `op`, for a wrong shape.

    Example:
        >>> (sky,) = get_healpix_sht(nside=2, lmax=1, mmax=1, spin=0)(jnp.ones((1, 4)))
        >>> sky.shape
        (1, 48)
    """
    require_static("get_healpix_sht", **locals())
    if nside < 1 or not 0 <= mmax <= lmax or not 0 <= spin <= lmax:
        raise ValueError(
            "get_healpix_sht needs nside >= 1, and mmax and spin from 0 to lmax, but got "
            f"nside={nside}, lmax={lmax}, mmax={mmax} and spin={spin}."
        )
    return functools.partial(
        _checked_sht, nside=nside, lmax=lmax, mmax=mmax, spin=spin, nthreads=nthreads
    )


def _largest_error(x: np.ndarray) -> np.ndarray:
    """For each column, the rounding error of its largest entry, which has lost the most."""
    largest = abs(x).max(0, initial=0, keepdims=True)
    return abs(rounding_errors(largest)).max((0, 1)) if is_single(x.dtype) else 0 * largest[0]


def _require_accurate_phases(
    uvw: np.ndarray, freq: np.ndarray, shape: tuple[int, ...], options: dict[str, Any]
) -> None:
    """A pixel's phase is 2 pi freq / c (u l + v m + w (n - 1)), for its direction (l, m, n)."""
    if not (is_single(uvw.dtype) or is_single(freq.dtype)):
        return
    corner = [
        abs(options.get(f"center_{axis}", 0)) + size / 2 * options[f"pixsize_{axis}"]
        for axis, size in zip("xy", shape)
    ]
    height = 1 - math.sqrt(max(1 - math.hypot(*corner) ** 2, 0)) if options["do_wgridding"] else 0
    errors = _largest_error(uvw) * abs(freq).max(initial=0)
    errors += abs(uvw).max(0, initial=0) * _largest_error(freq)
    radians = 2 * math.pi / _SPEED_OF_LIGHT * errors @ [*corner, height]
    if radians > max(_MAX_PHASE_ERROR, options["epsilon"]):
        raise ValueError(
            "These baselines are too long for uvw and freq in single precision: their rounding "
            f"changes phases by about {radians:.1g} radians. {REMEDY}"
        )


def _gridder_arguments(
    uvw: np.ndarray, freq: np.ndarray, dtype: np.dtype, options: dict[str, Any]
) -> dict[str, Any]:
    wanted: dict[str, Any] = {"uvw": np.float64, "freq": np.float64, "wgt": dtype, "mask": np.uint8}
    given = options | {"uvw": uvw, "freq": freq}
    return given | {
        name: np.asarray(given[name], dtype)
        for name, dtype in wanted.items()
        if given.get(name) is not None
    }


def _dirty2vis(
    uvw: np.ndarray, freq: np.ndarray, dirty: np.ndarray, *, out: np.ndarray, **options: Any
) -> None:
    options.pop("double_precision_accumulation", None)  # only the transpose accumulates
    _require_accurate_phases(uvw, freq, dirty.shape, options)
    arguments = _gridder_arguments(uvw, freq, dirty.dtype, options)
    ducc0.wgridder.dirty2vis(dirty=dirty, vis=out, **arguments)


def _vis2dirty(
    uvw: np.ndarray, freq: np.ndarray, vis: np.ndarray, *, out: np.ndarray, **options: Any
) -> None:
    _require_accurate_phases(uvw, freq, out.shape, options)
    arguments = _gridder_arguments(uvw, freq, out.dtype, options)
    ducc0.wgridder.vis2dirty(vis=vis, dirty=out, **arguments)


_wgridder = linear(
    _dirty2vis,
    adjoint=_vis2dirty,
    out=lambda uvw, freq, dirty, **_: jax.ShapeDtypeStruct(
        (uvw.shape[0], freq.shape[0]), complex_dtype(dirty.dtype)
    ),
    fixed=(0, 1),
    inplace=True,
    thread_safe=True,
    name=f"{__name__}.wgridder",
)


@keeps_constants("uvw", "freq", "dirty")
def _checked_wgridder(
    uvw: ArrayLike, freq: ArrayLike, dirty: ArrayLike, *, npix_x: int, npix_y: int, **options: Any
) -> list[jax.Array]:
    uvw, freq, dirty = (real_floating(each, "The gridder") for each in (uvw, freq, dirty))
    if uvw.shape[1:] != (3,) or freq.ndim != 1 or dirty.shape != (npix_x, npix_y):
        raise ValueError(
            f"The gridder takes uvw, freq and dirty of shapes (rows, 3), (channels,) and "
            f"{(npix_x, npix_y)}, not {uvw.shape}, {freq.shape} and {dirty.shape}."
        )
    uvw, freq = (up_to_order(each, 0, _ONLY_DIRTY) for each in (uvw, freq))
    return [_wgridder(uvw, freq, dirty, **options)]


def get_wgridder(
    *,
    pixsize_x: float,
    pixsize_y: float,
    npix_x: int,
    npix_y: int,
    epsilon: float,
    do_wgridding: bool,
    nthreads: int = 1,
    flip_v: bool = False,
    verbosity: int = 0,
    **kwargs: Any,
) -> _Op:
    """Makes `ducc0.wgridder.dirty2vis`, which gives the visibilities of a radio image.

    Args:
        pixsize_x, pixsize_y: A pixel's size, in radians.
        npix_x, npix_y: The image's shape.
        epsilon: The accuracy.
        do_wgridding: Whether to correct for the w term.
        nthreads: The threads that ducc0 may use.
        flip_v: Whether to negate the v coordinates.
        verbosity: How much ducc0 prints.
        kwargs: Further constant options of ducc0, such as `wgt` and `mask`.

    Returns:
        `op(uvw, freq, dirty)`, for shapes (rows, 3), (channels,) and (npix_x, npix_y). It returns a
        list of one complex array of shape (rows, channels).

    Raises:
        NotImplementedError: For an unknown option. From `op`, for a derivative with respect to
            `uvw` or `freq`.
        TypeError: If JAX traces an option.
        ValueError: From `op`, for a wrong shape. The call fails when it runs if `uvw` or `freq` is
            in single precision, and its rounding changes a phase by 0.01 radians.

    Example:
        >>> grid = dict(pixsize_x=1e-3, pixsize_y=1e-3, npix_x=32, npix_y=32)
        >>> op = get_wgridder(**grid, epsilon=1e-4, do_wgridding=False)
        >>> op(jnp.eye(3), jnp.array([1e9, 2e9]), jnp.ones((32, 32)))[0].shape
        (3, 2)
    """
    options = {name: value for name, value in locals().items() if name != "kwargs"}
    refuse("get_wgridder", **{name: name not in _GRIDDER_OPTIONS for name in kwargs})
    require_static("get_wgridder", **options, **kwargs)
    return functools.partial(_checked_wgridder, **options, **kwargs)
