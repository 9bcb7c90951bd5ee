"""Detects a `linear` op that adds an integer argument to its result, as x + n does.

Integers have no tangent, so forward mode calls the op with the tangents of the floats and with the
integers as they are. That is right for indices and factors, but an integer that is added would end
up in the tangent. Subtracting it again could lose a small tangent to rounding, so the op fails
instead.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np

from .._kernels.definition import Definition
from .elementwise import elementwise


def _require_zeros(offset: np.ndarray, *, label: str) -> np.ndarray:
    if np.any(np.abs(offset) > 0):
        raise ValueError(
            f"{label} is not zero where its float arguments are, so it is not linear in them. "
            "Convert the integer argument that it adds to a float, or add it in JAX."
        )
    return np.zeros_like(offset)


_guard = elementwise(_require_zeros, thread_safe=True, name="jaxbind.linear.offset")


def guard_for(definition: Definition) -> Callable[[jax.Array], jax.Array]:
    return functools.partial(_guard, label=definition.label)
