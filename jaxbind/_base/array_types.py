"""Shapes and element types, and which of them a kernel can take."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .jax_compat import allows_explicit_x64

Arrays = Sequence[np.ndarray]

MAX_RANK = 64  # NumPy's

# The codes of jaxbind/kernel.h.
DTYPE_CODES: dict[np.dtype, int] = {
    np.dtype(getattr(jnp, name)): code
    for name, code in {
        **dict(bool_=1, int8=2, int16=3, int32=4, int64=5, uint8=6, uint16=7, uint32=8, uint64=9),
        **dict(float16=10, float32=11, float64=12, bfloat16=16, complex64=15, complex128=18),
        **dict(float8_e5m2=19, float8_e4m3fn=20, float8_e4m3b11fnuz=23, float8_e5m2fnuz=24),
        **dict(float8_e4m3fnuz=25, float8_e4m3=28, float8_e3m4=29, float8_e8m0fnu=33),
    }.items()
}
STRING_CODE = 100


class ArrayType(NamedTuple):
    shape: tuple[Any, ...]  # under `jax.export`, a size may be symbolic
    dtype: np.dtype

    @classmethod
    def of(cls, array: Any) -> "ArrayType":
        return cls(tuple(array.shape), array.dtype)

    @property
    def inexact(self) -> bool:
        return is_inexact(self.dtype)

    def struct(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


Types = tuple[ArrayType, ...]


@functools.cache
def is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def is_complex(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.complexfloating))


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def require_supported(array: ArrayType, subject: str) -> ArrayType:
    """`subject` starts the error, as in "jaxbind op 'f': argument 0"."""
    if is_key(array.dtype):
        raise TypeError(
            f"{subject} is a PRNG key, which only Python functions on the host can take, through "
            "jaxbind.bind or jaxbind.linear. Pass jax.random.key_data(key) instead."
        )
    if array.dtype not in DTYPE_CODES:
        raise TypeError(
            f"{subject} has dtype {array.dtype}, but only JAX's array dtypes of 8 bits or more can "
            "reach a kernel. Convert it with astype."
        )
    if len(array.shape) > MAX_RANK:
        raise ValueError(
            f"{subject} has rank {len(array.shape)}, batch axes included, and NumPy's limit is "
            f"{MAX_RANK}. Merge some axes with reshape."
        )
    return array


def implied_dtype(dtype: Any, arguments: Iterable[Any]) -> np.dtype:
    """For a dtype that NumPy chose. With x64 off, it has 64 bits only if an argument's has."""
    is_wide = any(jax.dtypes.canonicalize_dtype(each) != each for each in arguments)
    return np.dtype(dtype if is_wide else jax.dtypes.canonicalize_dtype(dtype))


def declared_type(shape: Any, dtype: Any, subject: str, *, narrow: bool = False) -> ArrayType:
    """A result's type as a user wrote it. `narrow` lets 64 bits become 32 while x64 is off."""
    try:
        sizes = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        sizes = tuple(s if jax.export.is_symbolic_dim(s) else s.__index__() for s in sizes)
    except (TypeError, AttributeError):
        raise TypeError(f"{subject} has the shape {shape!r}. Give a tuple of integers.") from None
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"{subject} has the shape {sizes}. Give sizes that are not negative.")
    try:
        if dtype is None:
            raise TypeError
        declared = np.dtype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"{subject} has the dtype {dtype!r}. Give a NumPy dtype.") from None
    require_supported(ArrayType(sizes, declared), subject)
    canonical = declared if allows_explicit_x64() else jax.dtypes.canonicalize_dtype(declared)
    if canonical != declared and not narrow:
        raise TypeError(
            f"{subject} is {declared}, but JAX's 64-bit mode is off. Declare {canonical}, or call "
            'jax.config.update("jax_enable_x64", True) first.'
        )
    return ArrayType(sizes, canonical)
