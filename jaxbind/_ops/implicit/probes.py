"""Estimates |A|w, the size of each row's terms, for a matrix A that is known by its products."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .equation import LinearMap

# Three rows, since a sum with random weights may cancel by chance, but hardly three times over.
# The weights stay away from zero, so that none hides its element. With this seed the signs of
# the first three columns are independent, which matters for two or three unknowns.
_UNIFORM = np.random.default_rng(2).uniform(-1, 1, (3, 509))
_RANDOM = _UNIFORM + np.sign(_UNIFORM) / 2


def term_sizes(matvec: LinearMap, sizes: jax.Array) -> jax.Array:
    return largest(jax.vmap(matvec)(probes(sizes)))


@jax.jit
def probes(sizes: jax.Array) -> jax.Array:
    """Three random vectors with elements of about these sizes, the same in each call."""
    return sizes[None] * random_rows(sizes.size, sizes.dtype)


def random_rows(count: Any, dtype: np.dtype) -> jax.Array:
    period = _RANDOM.shape[1]
    return jnp.tile(_RANDOM.astype(dtype), (count + period - 1) // period)[:, :count]


@jax.jit
def largest(rows: jax.Array) -> jax.Array:
    """Each element's largest absolute value among a few vectors."""
    return functools.reduce(jnp.maximum, jnp.abs(rows))
