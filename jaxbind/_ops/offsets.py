"""Refuses a `linear` op that adds an integer argument in, as in x + n.

Integers have no tangent, so forward mode passes them on as they are, which is right for indices and
factors. An added one would end up in the tangent, and subtracting it again would round that away.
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
