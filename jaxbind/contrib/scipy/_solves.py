"""Linear solves on the host, which JAX differentiates through the product with the matrix."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from .._ops import bind

Solve = Callable[..., jax.Array]


def solver(solve_block: Callable[..., np.ndarray], name: str) -> Solve:
    """Makes `solve(product, matrix, b, **options)` for a vector `b`, with any derivative.

    `matrix` is a sequence of arrays, and `product(*matrix, x)` multiplies by it in JAX.
    `solve_block(*matrix, columns, transposed=, **options)` runs once for each matrix of a `vmap`,
    with all the right-hand sides that share it.
    """

    def host(
        matrix: Sequence[np.ndarray], b: np.ndarray, *, out: np.ndarray, **options: Any
    ) -> None:
        depth = b.ndim - 1
        batch = np.broadcast_shapes(*(part.shape[:depth] for part in matrix))
        parts = [np.broadcast_to(part, batch + part.shape[depth:]) for part in matrix]
        b = np.broadcast_to(b, out.shape)
        for index in np.ndindex(batch):
            rows = tuple(slice(None) if size == 1 else i for i, size in zip(index, batch))
            columns = b[rows].reshape(-1, b.shape[-1]).T
            solution = solve_block(*(part[index] for part in parts), columns, **options)
            out[rows] = solution.T.reshape(b[rows].shape)

    op = bind(host, fixed=0, batching="expand_dims", inplace=True, name=name)

    def solve(
        product: Solve, matrix: Sequence[jax.Array], b: jax.Array, **options: Any
    ) -> jax.Array:
        def on_host(_: Solve, rhs: jax.Array, *, transposed: bool) -> jax.Array:
            return op(matrix, rhs, transposed=transposed, **options)

        if b.size == 0:
            return b
        *matrix, b = _varying_alike([*matrix, b])
        forward, backward = partial(on_host, transposed=False), partial(on_host, transposed=True)
        return lax.custom_linear_solve(partial(product, *matrix), b, forward, backward)

    return solve


def _varying_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Under `shard_map`, `custom_linear_solve` fails if only some of its arrays vary."""
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    lacking = [tuple(frozenset().union(*own) - axes) for axes in own]
    return [lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(arrays, lacking)]
