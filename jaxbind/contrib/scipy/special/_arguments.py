"""With x64 off, keeps the digits of a special function's constant arguments.

They matter in `ndtri(1 - 1e-10)`, in `j0(1e9 + 0.5)` and in `gammaln(1e-50)`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._constants import as_constant, is_wide_constant, keeping_constants
from ..._x64_call import needs_x64_call

_MAX_SINGLE_INTEGER = 2**24


def _narrowed_if_small(x: Any) -> Any:
    """An order or a count, which float32 holds exactly, is no reason for double precision."""
    if not is_wide_constant(x) or x.dtype.kind not in "iu":
        return x
    is_small = np.all((x >= -_MAX_SINGLE_INTEGER) & (x <= _MAX_SINGLE_INTEGER))
    return x.astype(np.int32) if is_small else x


def keeping_arguments(f: Callable[..., Any]) -> Callable[..., Any]:
    """Like `keeping_constants`, but integers stay integers, since SciPy has loops for them."""

    @keeping_constants
    def in_double(*args: Any, **options: Any) -> Any:
        # JAX promotes an int64 and a float32 to float32, so every float is widened here.
        arrays = [jnp.asarray(arg) for arg in args]
        return f(*map(_widened, arrays), **options)

    def function(*args: Any, **options: Any) -> Any:
        if not needs_x64_call():
            return f(*args, **options)
        constants = jax.tree.map(_narrowed_if_small, [as_constant(arg) for arg in args])
        has_wide = any(map(is_wide_constant, jax.tree.leaves(constants)))
        return in_double(*constants, **options) if has_wide else f(*args, **options)

    return function


def _widened(x: jax.Array) -> jax.Array:
    is_inexact = jnp.issubdtype(x.dtype, jnp.inexact)
    return x.astype(jnp.promote_types(x.dtype, np.float64)) if is_inexact else x
