"""Linear filters of one signal, whose arrays all have one dtype.

With * for the full convolution, the output y and the final state zf are defined by

    a * y + a[0] (0, ..., 0, zf) = b * x + a[0] (zi, 0, ..., 0)

Differentiating that gives dy as the solution of a * dy = (a sum of convolutions).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbind._base.extras import require

from .._arrays import Array, double
from .._ops import bind, get_linear_call
from ._solves import _varying_alike, solver

scipy_signal = require("scipy.signal", "scipy")

Filtered = tuple[jax.Array, jax.Array]

_NAME = "jaxbind.contrib.scipy.signal"
_CHUNK = 1 << 15  # samples of one SciPy call: its result stays in the cache until it is copied
_CORRELATION_CHUNK = 1 << 13  # so that the products stay in the cache, and BLAS wakes no threads


def _in_chunks(step: Callable[..., Any], x: Array, state: Array, y: Array) -> Array:
    for start in range(0, x.shape[-1], _CHUNK):
        y[..., start : start + _CHUNK], state = step(x[..., start : start + _CHUNK], zi=state)
    return state


def _lfilter_rows(b: Array, a: Array, x: Array, zi: Array, y: Array) -> Array:
    if a[0] == 0:
        raise ValueError("lfilter needs a[0] != 0. Remove the leading zeros of a.")
    return _in_chunks(partial(scipy_signal.lfilter, double(b), double(a)), x, zi, y)


def _sosfilt_rows(sos: Array, x: Array, zi: Array, y: Array) -> Array:
    if np.any(sos[:, 3] == 0):
        raise ValueError("sosfilt needs sos[:, 3] != 0. SciPy's designs have 1 there.")
    sos = double(sos) / sos[:, 3:4]
    sos[:, 3] = 1
    state = _in_chunks(partial(scipy_signal.sosfilt, sos), x, np.moveaxis(zi, -2, 0), y)
    return np.moveaxis(state, 0, -2)


def _bind(
    name: str, rows: Callable[..., Array], rank: int, jvp: Callable[..., Filtered]
) -> Callable[..., Filtered]:
    """An op of the coefficients, of `rank` axes each, the signal and the state."""

    def host(*args: Array, out: tuple[Array, Array]) -> None:
        (*coefficients, x, zi), (y, zf) = args, out
        x, zi = np.broadcast_to(x, y.shape), np.broadcast_to(zi, zf.shape)
        batch = np.broadcast_shapes(*(each.shape[:-rank] for each in coefficients))
        coefficients = [np.broadcast_to(c, batch + c.shape[-rank:]) for c in coefficients]
        for index in np.ndindex(batch):  # one call for all the signals that share a filter
            shared = tuple(slice(None) if size == 1 else i for i, size in zip(index, batch))
            zf[shared] = rows(*(c[index] for c in coefficients), x[shared], zi[shared], y[shared])

    return bind(
        host,
        out=lambda *args: args[-2:],
        jax_jvp=jvp,
        batching="expand_dims",
        inplace=True,
        thread_safe=True,
        name=f"{_NAME}.{name}",
    )


def _convolve_on_host(out: list[Array], args: list[Array], _: Any) -> None:
    out[0][...] = np.convolve(args[0], args[1])


def _correlate_on_host(out: list[Array], args: list[Array], _: Any) -> None:
    (other, cotangent), (result,) = args, out
    if len(other) <= len(result):
        for start in range(0, len(result), _CORRELATION_CHUNK):
            stop = start + _CORRELATION_CHUNK
            part = cotangent[start : stop + len(other) - 1]
            result[start:stop] = np.correlate(part, other.conj(), "valid")
        return
    total = double(np.zeros_like(result))
    for start in range(0, len(other), _CORRELATION_CHUNK):
        stop = start + _CORRELATION_CHUNK
        part = cotangent[start : stop + len(result) - 1]
        total += np.correlate(part, other[start:stop].conj(), "valid")
    result[...] = total


def _all_pole_block(a: Array, columns: Array, *, transposed: bool) -> Array:
    """The transposed filter runs backwards in time."""
    time, y = slice(None, None, -1 if transposed else 1), np.empty_like(columns.T)
    state = np.zeros((len(y), len(a) - 1), a.dtype)
    _lfilter_rows(np.ones(1, a.dtype), a, columns.T[:, time], state, y[:, time])
    return y.T


_all_pole = solver(_all_pole_block, f"{_NAME}.all_pole")
_convolution = get_linear_call(
    _convolve_on_host,
    (_correlate_on_host, _correlate_on_host),
    lambda p, q: (((p.size + q.size - 1,), p.dtype),),
    None,
    name=f"{_NAME}.convolve",
)


def _fitted(x: jax.Array, length: int) -> jax.Array:
    return jnp.pad(x[:length], (0, max(length - len(x), 0)))


def _convolve(p: jax.Array, q: jax.Array, length: int) -> jax.Array:
    return _fitted(_convolution(p, q)[0], length)


def _lfilter_jvp(args: Any, out: Filtered, tangents: Any) -> Filtered:
    (b, a, x, zi), (y, zf), (db, da, dx, dzi) = args, out, tangents
    n, length = len(x), len(x) + len(zi)
    # Subtracting the last term instead would cost reverse mode one more pass over the signal.
    right = _convolve(db, x, length) + _convolve(b, dx, length) + _convolve(-da, y, length)
    right += jnp.concatenate([a[0] * dzi + da[0] * zi, jnp.zeros_like(x)])
    dy = _all_pole(lambda a, y: _convolve(a, y, n), [a], right[:n])
    last = dy[-len(a) :]  # no earlier output reaches the final state
    tail = right[n:] - _convolve(a, last, len(last) + len(zi))[len(last) :]
    return dy, (tail - da[0] * zf) / a[0]


def _cascade(sos: jax.Array, x: jax.Array, zi: jax.Array) -> Filtered:
    def section(x: jax.Array, row: tuple[jax.Array, jax.Array]) -> Filtered:
        coefficients, state = row
        return lfilter(coefficients[:3], coefficients[3:], x, state)

    sos, x, zi = _varying_alike([sos, x, zi])
    return lax.scan(section, x, (sos, zi))


def _sosfilt_jvp(args: Any, _: Filtered, tangents: Any) -> Filtered:
    return jax.jvp(_cascade, args, tangents)[1]


lfilter = _bind("lfilter", _lfilter_rows, 1, _lfilter_jvp)
sosfilt = _bind("sosfilt", _sosfilt_rows, 2, _sosfilt_jvp)
