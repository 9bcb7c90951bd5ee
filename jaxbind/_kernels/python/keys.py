"""PRNG keys travel through a program as their data, and reach Python as NumPy's generators.

Each run gets new generators. So a function gives the same result whenever XLA repeats it, and its
rules and the probes of finite differences draw the same numbers that it drew.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..role import TRANSPOSE, F
from ..spec import KernelSpec


def generators_for(leaves: Sequence[Any], keys: Sequence[int]) -> list[Any]:
    """The leaves, with a generator in place of the key's data at each of the positions `keys`."""
    return [_generator(leaf) if i in keys else leaf for i, leaf in enumerate(leaves)]


def with_generators(function: Callable[..., Any], spec: KernelSpec) -> Callable[..., Any]:
    """Adapts the user's function for `spec.role`, which takes pytrees, to arguments with keys."""
    if not spec.keys:
        return function
    tree = spec.argument_tree

    def seeded(arguments: tuple[Any, ...]) -> Any:
        return tree.unflatten(generators_for(tree.flatten_up_to(arguments), spec.keys))

    if spec.role == F:
        return lambda *arguments, **more: function(*seeded(arguments), **more)
    if spec.role != TRANSPOSE:
        return lambda arguments, *rest, **more: function(seeded(arguments), *rest, **more)

    # A transpose gets the fixed arguments, and then the cotangent.
    is_key = tree.unflatten([i in spec.keys for i in range(tree.num_leaves)])
    in_fixed = [each for position, each in enumerate(is_key) if position not in spec.free]
    keys = [i for i, found in enumerate(jax.tree.leaves(in_fixed)) if found]

    def transpose(*args: Any, **more: Any) -> Any:
        structure: Any
        leaves, structure = jax.tree.flatten(args)
        return function(*structure.unflatten(generators_for(leaves, keys)), **more)

    return transpose


def _generator(key_data: np.ndarray) -> np.random.Generator:
    # A list, because the generator keeps its seed, and the array may be XLA's memory.
    return np.random.default_rng(key_data.tolist())
