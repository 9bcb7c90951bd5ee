"""A function of pytrees as a function of named arrays."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._base.array_types import DTYPE_CODES


class FlatFunction:
    """`jitted` takes the arrays that `types` describes, and returns a flat list."""

    def __init__(self, fn: Callable[..., Any], example_args: Sequence[Any]) -> None:
        if not callable(fn):
            raise TypeError(f"jaxbind.export takes a function first, not {fn!r:.80}.")
        names = _parameter_names(fn, len(example_args))
        leaves = [leaf for name, arg in zip(names, example_args) for leaf in _named(name, arg)]
        self.types = [_type_of(name, leaf) for name, leaf in leaves]
        self.inputs = [_describe(name, array) for (name, _), array in zip(leaves, self.types)]
        self.outputs: list[dict[str, Any]] = []
        tree = jax.tree.structure(tuple(example_args))

        # JAX caches lowerings by function. A new function is sure to be lowered again, with kernel
        # keys that point into this bundle's manifest.
        def bundle(*arrays: jax.Array) -> list[Any]:
            results = _named("result", fn(*jax.tree.unflatten(tree, arrays)))
            self.outputs = [_describe(name, _type_of(name, leaf)) for name, leaf in results]
            return [leaf for _, leaf in results]

        self.jitted = jax.jit(bundle, keep_unused=True)
        self.traced = self.jitted.trace(*self.types)
        if not self.outputs:
            raise ValueError("The function to export returns no array. Return its results.")


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{i}]" for i in range(count - len(names))]


def _named(name: str, tree: Any) -> list[tuple[str, Any]]:
    return [(name + jax.tree_util.keystr(at), leaf) for at, leaf in jax.tree.leaves_with_path(tree)]


def _type_of(name: str, leaf: Any) -> jax.ShapeDtypeStruct:
    """The leaf's shape and dtype. Its sharding is dropped, since a bundle runs on one device."""
    try:
        aval = jax.eval_shape(lambda x: x, leaf)
    except TypeError:
        raise TypeError(
            f"Cannot export {name} = {leaf!r:.80}: a bundle takes and returns only arrays. Fix "
            "other arguments with functools.partial."
        ) from None
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _describe(name: str, array: jax.ShapeDtypeStruct) -> dict[str, Any]:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise TypeError(
            f"Cannot export {name}, a PRNG key. Pass jax.random.key_data(key) in and out, and use "
            "jax.random.wrap_key_data inside."
        )
    if array.dtype not in DTYPE_CODES:
        raise TypeError(
            f"Cannot export {name}, of dtype {array.dtype}: a bundle takes and returns dtypes of "
            "8 bits or more. Convert it with astype, or leave it out."
        )
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise ValueError(
            f"Cannot export {name}, of shape {array.shape}: a bundle's shapes are fixed. Export "
            "one bundle for each size."
        )
    return {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
