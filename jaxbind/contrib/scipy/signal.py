"""The recursive filters of `scipy.signal`, with derivatives of any order for all their arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._arrays import axes_from_end, with_length, working_dtype
from .._constants import keeps_constants
from . import _filters
from ._filter_precision import checked_denominators

__all__ = ["lfilter", "sosfilt"]


def _signal(function: str, x: ArrayLike, *others: ArrayLike | None) -> jax.Array:
    """`x` in the dtype to compute in."""
    signal, *arrays = (jnp.asarray(each) for each in (x, *others) if each is not None)
    if signal.ndim == 0:
        raise ValueError(f"{function} needs a signal x with at least one axis.")
    return signal.astype(working_dtype(signal, *arrays))


def _state(
    function: str, state: ArrayLike | None, shape: tuple[int, ...], exact: set[int], dtype: Any
) -> jax.Array:
    """Along the axes that are not `exact`, one state may serve all signals."""
    if state is None:
        return jnp.zeros(shape, dtype)
    zi = jnp.asarray(state).astype(dtype)
    fits = zi.ndim == len(shape) and all(
        size == shape[i] or (size == 1 and i - zi.ndim not in exact)
        for i, size in enumerate(zi.shape)
    )
    if not fits:
        raise ValueError(f"{function} needs a zi of shape {shape}, not {zi.shape}.")
    return jnp.broadcast_to(zi, shape)


@partial(jax.jit, static_argnames="axis")
def _lfilter(b: jax.Array, a: jax.Array, x: jax.Array, zi: jax.Array, axis: int) -> Any:
    a = checked_denominators(a, x.shape[axis])
    return _along(partial(_filters.lfilter, b.astype(x.dtype), a.astype(x.dtype)), x, zi, axis)


@partial(jax.jit, static_argnames="axis")
def _sosfilt(sos: jax.Array, x: jax.Array, zi: jax.Array, axis: int) -> Any:
    sos = jnp.hstack([sos[:, :3], checked_denominators(sos[:, 3:], x.shape[axis])])
    return _along(partial(_filters.sosfilt, sos.astype(x.dtype)), x, zi, axis)


def _along(f: Callable[..., Any], x: jax.Array, zi: jax.Array, axis: int) -> Any:
    """Maps `f` over every axis of `x` but one. `zi` may have one more axis, in front."""
    if x.size == 0:
        return x, zi
    each, extra = f, zi.ndim - x.ndim
    for _ in range(x.ndim - 1):
        each = jax.vmap(each, (0, extra), (0, extra))
    y, zf = each(jnp.moveaxis(x, axis, -1), jnp.moveaxis(zi, axis, -1))
    return jnp.moveaxis(y, -1, axis), jnp.moveaxis(zf, -1, axis)


@keeps_constants("b", "a", "x", "zi")
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> Any:
    """`scipy.signal.lfilter`: filters `x` with the transfer function `b / a`.

    Args:
        b: The numerator's coefficients. For a batch of filters, use `jax.vmap`.
        a: The denominator's.
        x: The signal.
        axis: The axis of time.
        zi: The first state: like `x`, but of length `max(len(a), len(b)) - 1` along `axis`.

    Returns:
        The filtered signal, and the final state if `zi` is given.

    Raises:
        ValueError: For a wrong shape. The call fails when it runs if `a[0]` is zero, or if `a` is
            in single precision and the filter needs more digits.

    Example:
        >>> lfilter([1.0], [1.0, -0.5], jnp.ones(3)).tolist()
        [1.0, 1.5, 1.75]
    """
    signal = _signal("lfilter", x, b, a, zi)
    coefficients = [jnp.atleast_1d(jnp.asarray(each)) for each in (b, a)]
    if any(each.ndim != 1 or each.size == 0 for each in coefficients):
        raise ValueError(
            f"lfilter needs a b and an a of one axis and some entries, not of shapes "
            f"{[each.shape for each in coefficients]}. For a batch of filters, use jax.vmap."
        )
    (axis,) = axes_from_end(axis, signal.ndim)
    shape = with_length(signal.shape, axis, max(map(len, coefficients)) - 1)
    state = _state("lfilter", zi, shape, {axis}, signal.dtype)
    y, zf = _lfilter(*coefficients, signal, state, axis)
    return y if zi is None else (y, zf)


@keeps_constants("sos", "x", "zi")
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None) -> Any:
    """`scipy.signal.sosfilt`: filters `x` with one second-order section after another.

    Args:
        sos: A row `b0, b1, b2, a0, a1, a2` for each section. Unlike in SciPy, `a0` need not be 1,
            so that a step of gradient descent leaves a valid filter.
        x: The signal.
        axis: The axis of time.
        zi: For each section, a first state like `x`, but of length 2 along `axis`.

    Returns:
        The filtered signal, and the final state if `zi` is given.

    Raises:
        ValueError: For a wrong shape. The call fails when it runs if an `a0` is zero, or if `sos`
            is in single precision and the filter needs more digits.

    Example:
        >>> sosfilt([[1.0, 0, 0, 1, -0.5, 0]], jnp.ones(3)).tolist()
        [1.0, 1.5, 1.75]
    """
    signal, sections = _signal("sosfilt", x, sos, zi), jnp.atleast_2d(jnp.asarray(sos))
    if sections.shape[1:] != (6,) or len(sections) == 0:
        raise ValueError(
            f"sosfilt needs an sos of shape (sections, 6), not {sections.shape}. For a batch of "
            "filters, use jax.vmap."
        )
    (axis,) = axes_from_end(axis, signal.ndim)
    shape = (len(sections), *with_length(signal.shape, axis, 2))
    state = _state("sosfilt", zi, shape, {axis, -len(shape)}, signal.dtype)
    y, zf = _sosfilt(sections, signal, state, axis)
    return y if zi is None else (y, zf)
