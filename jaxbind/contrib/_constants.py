"""Lets NumPy's and Python's 64-bit numbers reach a library whole while x64 is off.

JAX would round them to 32 bits, which can ruin a filter's coefficients or a stiffness matrix. Here
they enter the program as raw bits. The binding and its derivatives then compute in double
precision, and only their results are rounded.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import lax

from jaxbind._base.errors import Refusal
from jaxbind._base.static import freeze, thaw

from ._arrays import double
from ._x64_call import call_with_x64, needs_x64_call

Function = TypeVar("Function", bound=Callable[..., Any])

_NARROWER = {
    np.dtype(np.float64): np.float32,
    np.dtype(np.complex128): np.complex64,
    np.dtype(np.int64): np.int32,
    np.dtype(np.uint64): np.uint32,
}


def is_wide_constant(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype in _NARROWER


def as_constant(x: Any) -> Any:
    """Numbers, and lists of them, as a NumPy array. Anything else is left as it is."""
    if isinstance(x, list | tuple):
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x)):
            return [as_constant(each) for each in x]
    elif not isinstance(x, int | float | complex | np.generic | np.ndarray):
        return x
    return np.asarray(x)


def as_double_constant(x: Any) -> Any:
    """Like `as_constant`, but 64-bit integers become floats. With x64 on, it does nothing."""
    if not needs_x64_call():
        return x
    return jax.tree.map(lambda c: double(c) if is_wide_constant(c) else c, as_constant(x))


def keeping_constants(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f(*arrays, **options)`, whose 64-bit NumPy arrays are not rounded. Options are static."""

    @functools.partial(jax.jit, static_argnums=(0, 1, 2))
    def staged(tree: Any, dtypes: Any, options: Any, *operands: Any) -> Any:
        result_trees = []

        def flat(*operands: jax.Array) -> list[jax.Array]:
            leaves = [x if t is None else _from_bits(x, t) for x, t in zip(operands, dtypes)]
            results, result_tree = jax.tree.flatten(f(*tree.unflatten(leaves), **thaw(options)))
            result_trees.append(result_tree)
            # With `jax_explicit_x64_dtypes`, a caller may have asked for 64 bits.
            if any(x.dtype in _NARROWER for x in operands):
                return results
            return [y.astype(_NARROWER.get(y.dtype, y.dtype)) for y in results]

        results = call_with_x64(flat, *operands)
        return jax.tree.unflatten(result_trees[0], results)

    def call(*arrays: Any, **options: Any) -> Any:
        if not needs_x64_call():
            return f(*arrays, **options)
        leaves, tree = jax.tree.flatten(arrays)
        if not any(map(is_wide_constant, leaves)):
            return f(*arrays, **options)
        try:
            frozen = freeze(options)
        except Refusal:
            return f(*arrays, **options)  # f raises a better error, which names the option
        dtypes = tuple(x.dtype if is_wide_constant(x) else None for x in leaves)
        operands = [_to_bits(x) if is_wide_constant(x) else x for x in leaves]
        return staged(tree, dtypes, frozen, *operands)

    return call


def keeps_constants(*names: str) -> Callable[[Function], Function]:
    """Decorates a function with `keeping_constants`. `names` are its floating-point arrays."""

    def decorate(f: Function) -> Function:
        signature = inspect.signature(f)
        by_name = keeping_constants(lambda arrays, /, **options: f(**arrays, **options))

        @functools.wraps(f)
        def function(*args: Any, **kwargs: Any) -> Any:
            if not needs_x64_call():
                return f(*args, **kwargs)
            signature.bind(*args, **kwargs)  # refuses wrong arguments as a call would
            given = dict(zip(signature.parameters, args)) | kwargs
            arrays = {name: as_double_constant(given.pop(name)) for name in names if name in given}
            return by_name(arrays, **given)

        return cast(Function, function)

    return decorate


def _to_bits(x: np.ndarray) -> np.ndarray:
    parts = (2,) if x.dtype.kind == "c" else ()
    return x.ravel().view(np.uint32).reshape(*x.shape, *parts, 2)


def _from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    bits = lax.optimization_barrier(bits)  # XLA takes seconds to fold this for a large constant
    if dtype.kind != "c":
        return lax.bitcast_convert_type(bits, dtype)
    parts = lax.bitcast_convert_type(bits, np.float64)
    return lax.complex(parts[..., 0], parts[..., 1])
