"""A linear solve that JAX can transpose and differentiate, whatever computes it.

It has the same rules as `lax.custom_linear_solve`, which cannot be used for two reasons. That
traces both directions at once and keeps what they close over, while here only the direction that
runs is traced, from operands. And under `shard_map` it fails if a solve closes over a replicated
array.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import sharding
from .attached_jvp import nonzero_tangents
from .form import Arrays

_solve_p = Primitive("jaxbind_linear_solve")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class System:
    """A matrix A that depends on some arrays. Its functions must not close over traced ones.

    Attributes:
        product: `product(transposed, v, args)` is A v, or Aᵀ v. JAX differentiates it.
        solve: `solve(transposed, b, args, seeds)` is its inverse, and is never differentiated.
    """

    product: Callable[[bool, jax.Array, Arrays], jax.Array]
    solve: Callable[[bool, jax.Array, Arrays, Arrays], jax.Array]

    def __repr__(self) -> str:
        return "system"


def linear_solve(
    system: System, b: jax.Array, args: Arrays, seeds: Arrays = (), transposed: bool = False
) -> jax.Array:
    """Returns A⁻¹ b.

    `seeds` are the tangents that `b` was computed from. They are passed to this solve, but not to
    the solves of its transpose or its derivative. Under `shard_map`, `b` must vary over every mesh
    axis that the other operands vary over.
    """
    return _solve_p.bind(b, *args, *seeds, system=system, n_args=len(args), transposed=transposed)


def _solve(b: jax.Array, *rest: Any, system: System, n_args: int, transposed: bool) -> jax.Array:
    return system.solve(transposed, b, list(rest[:n_args]), list(rest[n_args:]))


def _jvp(
    primals: Arrays, raw_tangents: Sequence[Any], *, system: System, n_args: int, transposed: bool
) -> tuple[jax.Array, Any]:
    # From A y = b follows A dy = db - dA y.
    b, args, seeds = primals[0], primals[1 : 1 + n_args], primals[1 + n_args :]
    y = linear_solve(system, b, args, seeds, transposed)
    b_tangent, *tangents = nonzero_tangents(raw_tangents[: 1 + n_args])
    terms = [] if b_tangent is None else [b_tangent]
    if moving := [i for i, tangent in enumerate(tangents) if tangent is not None]:
        product = functools.partial(system.product, transposed, y)
        moved, directions = [args[i] for i in moving], [tangents[i] for i in moving]
        terms.append(-jax.jvp(of_positions(product, args, moving), [moved], [directions])[1])
    if not terms:
        return y, ad.Zero(jax.typeof(y).to_tangent_aval())
    rhs = sharding.like(functools.reduce(jnp.add, terms), jax.typeof(y))
    return y, linear_solve(system, rhs, args, transposed=transposed)


def of_positions(
    function: Callable[[Arrays], Any], args: Arrays, positions: Sequence[int]
) -> Callable[[Arrays], Any]:
    """Makes `function` depend only on the arrays at `positions`. `args` has the others."""

    def partial(arrays: Arrays) -> Any:
        given = dict(zip(positions, arrays))
        return function([given.get(i, arg) for i, arg in enumerate(args)])

    return partial


def _transpose(
    cotangent: Any, b: Any, *rest: Any, system: System, n_args: int, transposed: bool
) -> list[Any]:
    if type(cotangent) is ad.Zero or not ad.is_undefined_primal(b):
        return [None] * (1 + len(rest))
    seed = sharding.like(cotangent, b.aval)
    return [linear_solve(system, seed, rest[:n_args], (), not transposed), *[None] * len(rest)]


def _vmap(
    axis_data: Any,
    operands: Arrays,
    dims: Sequence[int | None],
    *,
    system: System,
    n_args: int,
    transposed: bool,
) -> tuple[jax.Array, int | None]:
    b, args, seeds = operands[0], operands[1 : 1 + n_args], operands[1 + n_args :]
    if all(dim is None for dim in dims):
        return linear_solve(system, b, args, seeds, transposed), None
    arg_dims, seed_dims = list(dims[1 : 1 + n_args]), list(dims[1 + n_args :])
    vmap = functools.partial(jax.vmap, axis_name=axis_data.name)

    def product(transposed: bool, v: jax.Array, args: Arrays) -> jax.Array:
        return vmap(functools.partial(system.product, transposed), (0, arg_dims))(v, list(args))

    def solve(transposed: bool, b: jax.Array, args: Arrays, seeds: Arrays) -> jax.Array:
        in_axes = (0, arg_dims, seed_dims if seeds else [])
        return vmap(functools.partial(system.solve, transposed), in_axes)(b, args, seeds)

    rows = jax.vmap(lambda *row: row[0], tuple(dims))(*operands)
    return linear_solve(System(product, solve), rows, args, seeds, transposed), 0


_solve_p.def_impl(_solve)
_solve_p.def_abstract_eval(lambda b, *rest, **params: b)
mlir.register_lowering(_solve_p, mlir.lower_fun(_solve, multiple_results=False))
ad.primitive_jvps[_solve_p] = _jvp
ad.primitive_transposes[_solve_p] = _transpose
batching.fancy_primitive_batchers[_solve_p] = _vmap
