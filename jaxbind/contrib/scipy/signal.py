"""The recursive filters of `scipy.signal`, with derivatives of any order for all their arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._arrays import axes_from_end, working_dtype
from . import _filters

__all__ = ["lfilter", "sosfilt"]


def _promoted(function: str, x: ArrayLike, *others: ArrayLike | None) -> list[Any]:
    arrays = [None if each is None else jnp.asarray(each) for each in (x, *others)]
    if jnp.ndim(jnp.asarray(x)) == 0:
        raise ValueError(f"{function} needs a signal x with at least one axis.")
    dtype = working_dtype(*(each for each in arrays if each is not None))
    return [None if each is None else each.astype(dtype) for each in arrays]


def _state(function: str, zi: jax.Array, shape: tuple[int, ...], exact: set[int]) -> jax.Array:
    """Along the axes that are not `exact`, one state may serve all signals."""
    fits = zi.ndim == len(shape) and all(
        size == shape[i] or (size == 1 and i - zi.ndim not in exact)
        for i, size in enumerate(zi.shape)
    )
    if not fits:
        raise ValueError(f"{function} needs a zi of shape {shape}, not {zi.shape}.")
    return jnp.broadcast_to(zi, shape)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if i - len(shape) == axis else size for i, size in enumerate(shape))


@partial(jax.jit, static_argnames=("f", "axis"))
def _along(f: Callable[..., Any], coefficients: Any, x: jax.Array, zi: jax.Array, axis: int) -> Any:
    """Maps `f` over every axis of `x` but one. `zi` may have one more axis, in front."""
    if x.size == 0:
        return x, zi
    each, extra = partial(f, *coefficients), zi.ndim - x.ndim
    for _ in range(x.ndim - 1):
        each = jax.vmap(each, (0, extra), (0, extra))
    y, zf = each(jnp.moveaxis(x, axis, -1), jnp.moveaxis(zi, axis, -1))
    return jnp.moveaxis(y, -1, axis), jnp.moveaxis(zf, -1, axis)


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
        ValueError: For a wrong shape. If `a[0]` is zero, the call fails when it runs.

    Example:
        >>> lfilter([1.0], [1.0, -0.5], jnp.ones(3)).tolist()
        [1.0, 1.5, 1.75]
    """
    signal, *coefficients, state = _promoted("lfilter", x, b, a, zi)
    coefficients = [jnp.atleast_1d(each) for each in coefficients]
    if any(each.ndim != 1 or each.size == 0 for each in coefficients):
        raise ValueError(
            f"lfilter needs a b and an a of one axis and some entries, not of shapes "
            f"{[each.shape for each in coefficients]}. For a batch of filters, use jax.vmap."
        )
    (axis,) = axes_from_end(axis, signal.ndim)
    shape = _with_length(signal.shape, axis, max(map(len, coefficients)) - 1)
    state = (
        jnp.zeros(shape, signal.dtype) if zi is None else _state("lfilter", state, shape, {axis})
    )
    y, zf = _along(_filters.lfilter, coefficients, signal, state, axis)
    return y if zi is None else (y, zf)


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
        ValueError: For a wrong shape. If an `a0` is zero, the call fails when it runs.

    Example:
        >>> sosfilt([[1.0, 0, 0, 1, -0.5, 0]], jnp.ones(3)).tolist()
        [1.0, 1.5, 1.75]
    """
    signal, sections, state = _promoted("sosfilt", x, sos, zi)
    sections = jnp.atleast_2d(sections)
    if sections.shape[1:] != (6,) or len(sections) == 0:
        raise ValueError(
            f"sosfilt needs an sos of shape (sections, 6), not {sections.shape}. For a batch of "
            "filters, use jax.vmap."
        )
    (axis,) = axes_from_end(axis, signal.ndim)
    shape = (len(sections), *_with_length(signal.shape, axis, 2))
    exact = {axis, -len(shape)}
    state = jnp.zeros(shape, signal.dtype) if zi is None else _state("sosfilt", state, shape, exact)
    y, zf = _along(_filters.sosfilt, [sections], signal, state, axis)
    return y if zi is None else (y, zf)
