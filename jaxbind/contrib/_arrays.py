"""What the bindings do to their arguments before a library sees them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.lib.array_utils import normalize_axis_tuple

Array = np.ndarray


def working_dtype(*arrays: Any) -> np.dtype:
    """The promoted dtype, made one that the libraries compute in: single or double precision."""
    return jnp.promote_types(jnp.result_type(*arrays, float), np.float32)


def floating(x: ArrayLike) -> jax.Array:
    array = jnp.asarray(x)
    return array.astype(working_dtype(array))


def real_floating(x: ArrayLike, function: str) -> jax.Array:
    array = floating(x)
    if jnp.iscomplexobj(array):
        raise TypeError(f"{function} takes a real array, not {array.dtype}. Pass its real part.")
    return array


def complex_dtype(dtype: DTypeLike) -> np.dtype:
    return np.promote_types(dtype, np.complex64)


def double(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float64), copy=False)


def axes_from_end(axes: int | Sequence[int], ndim: int) -> tuple[int, ...]:
    """Negative axes stay right when `vmap` puts more axes in front."""
    return tuple(axis - ndim for axis in normalize_axis_tuple(axes, ndim))


def with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    """`axis` is negative."""
    return tuple(length if i - len(shape) == axis else size for i, size in enumerate(shape))


def refuse(function: str, **is_given: bool) -> None:
    for option, given in is_given.items():
        if given:
            raise NotImplementedError(f"{function} does not support {option}=. Leave it out.")
