"""`batching=` a function, such as `torch.func.vmap`, which adds one batch axis at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .python_code import Copies

Batcher = Callable[[Callable[..., Any], Any], Callable[..., Any]]


def call_batched(
    batcher: Batcher, function: Callable[..., Any], args: Sequence[Any], n_levels: int
) -> Any:
    """Each array of `args` has `n_levels` leading axes, of size 1 where it is not batched.

    The results have them too, at their full sizes. The arrays may be any library's.
    """
    tree: Any
    leaves, tree = jax.tree.flatten(tuple(args))
    batch = [tuple(leaf.shape[:n_levels]) for leaf in leaves]
    # Along a level of size 1, every array counts as batched.
    sizes = [next((size for size in column if size != 1), 1) for column in zip(*batch)]
    is_shared = [list(shape) != sizes for shape in batch]
    if any(shared and type(leaf) is np.ndarray for leaf, shared in zip(leaves, is_shared)):
        function = _with_own_copies(function, is_shared)
    for level in reversed(range(n_levels)):
        in_axes = [0 if shape[level] == sizes[level] else None for shape in batch]
        function = batcher(function, tree.unflatten(in_axes))

    def squeezed(leaf: Any, shape: tuple[int, ...]) -> Any:
        kept = [size for size, full in zip(shape, sizes) if size == full]
        return leaf if len(kept) == n_levels else leaf.reshape((*kept, *leaf.shape[n_levels:]))

    return function(*tree.unflatten(map(squeezed, leaves, batch)))


def _with_own_copies(function: Callable[..., Any], is_shared: Sequence[bool]) -> Callable[..., Any]:
    """A batcher may loop over the rows, and what one row writes must not reach the next."""

    def protected(leaf: Any, shared: bool) -> Any:
        if not (shared and type(leaf) is np.ndarray):
            return leaf
        if leaf.nbytes <= Copies.SMALL:
            return leaf.copy()
        view = leaf.view()
        view.flags.writeable = False
        return view

    def for_one_row(*args: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten(args)
        return function(*tree.unflatten(map(protected, leaves, is_shared)))

    return for_one_row
