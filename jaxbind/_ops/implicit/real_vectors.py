"""Pytrees of floats as vectors of real numbers, since a residual need not be holomorphic."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._base.array_types import ArrayType, Types, is_complex
from ..._base.jax_compat import TreeDef


@dataclasses.dataclass(frozen=True)
class RealVectors:
    """Converts between pytrees of one type and real vectors. A complex number is two elements."""

    tree: TreeDef
    types: Types

    @classmethod
    def like(cls, example: Any) -> "RealVectors":
        leaves, tree = jax.tree.flatten(example)
        return cls(tree, tuple(ArrayType.of(jax.typeof(leaf)) for leaf in leaves))

    @property
    def size(self) -> Any:
        """An integer, or a symbolic size under `jax.export`."""
        return sum(map(_real_size, self.types))

    @property
    def dtype(self) -> np.dtype:
        is_double = any(jnp.finfo(array.dtype).bits == 64 for array in self.types)
        return np.dtype(np.float64 if is_double else np.float32)

    def flatten(self, tree: Any) -> jax.Array:
        return flatten(tree, self.dtype)

    def unflatten(self, vector: jax.Array) -> Any:
        leaves, start = [], 0
        for array in self.types:
            part = lax.slice_in_dim(vector, start, start + _real_size(array))
            start += _real_size(array)
            if is_complex(array.dtype):
                pairs = part.reshape(math.prod(array.shape), 2)
                part = lax.complex(*jnp.unstack(pairs, axis=1))
            leaves.append(part.reshape(array.shape).astype(array.dtype))
        return self.tree.unflatten(leaves)


def flatten(tree: Any, dtype: np.dtype) -> jax.Array:
    parts = [
        jnp.stack([leaf.real, leaf.imag], axis=-1) if jnp.iscomplexobj(leaf) else leaf
        for leaf in map(jnp.asarray, jax.tree.leaves(tree))
    ]
    return jnp.concatenate([part.astype(dtype).ravel() for part in parts])


def _real_size(array: ArrayType) -> Any:
    return math.prod(array.shape) * (2 if is_complex(array.dtype) else 1)
