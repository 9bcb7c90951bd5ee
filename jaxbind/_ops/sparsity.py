"""`jaxbind.sparsity`: from pytrees of arguments to the flat function whose pattern is detected."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.array_types import is_complex, is_inexact
from .._base.errors import Refusal
from .._base.extras import require
from .._base.jax_compat import TreeDef
from .._derivatives.matrices.detection import boxes_near, detect
from .._kernels.definition import label_of
from .._primitive.call import call_p
from .op import Op

Bounds = tuple[Sequence[Any], Sequence[Any]]


def sparsity(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Find which elements of a function's result depend on which elements of its arguments.

    It probes near the arguments, so it also finds an entry that happens to be zero at them. It
    does not find one on a branch that `f` takes only farther away than `max(abs(x), 1) / 10`.

    Args:
        f: A function on NumPy arrays, or an op. It must return the same for the same arguments.
        args: Typical arguments.
        kwargs: Passed on to `f`.

    Returns:
        A boolean SciPy sparse array, for `Differences(sparsity=)`. It has a row for each element
        of the result, and a column for each element of the arguments that hold floats, except
        those in an op's `fixed=`. Pytrees and arrays are flattened in order.

    Raises:
        TypeError: `f` is not callable, or JAX is tracing an argument.
        ValueError: Two calls of `f` with the same arguments differ.

    Example:
        >>> print(jaxbind.sparsity(np.diff, np.zeros(3)).toarray())
        [[ True  True False]
         [False  True  True]]
    """
    if not callable(f):
        raise TypeError(f"jaxbind.sparsity takes a Python function or an op, not {f!r}.")
    tree: TreeDef
    leaves, tree = jax.tree.flatten(args)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise TypeError("jaxbind.sparsity needs values. Call it outside jit, grad and vmap.")
    as_array: Any = jnp.asarray if isinstance(f, Op) else np.asarray
    floats = {i: np.asarray(as_array(x)) for i, x in enumerate(leaves) if _holds_floats(x)}
    free, bounds = _free_leaves_and_bounds(f, args, kwargs)
    arrays = {i: x for i, x in floats.items() if i in free}
    edges = np.cumsum([0, *(x.size for x in arrays.values())])

    def in_columns(values: Sequence[Any] | dict[int, Any]) -> np.ndarray:
        parts = [np.broadcast_to(values[i], x.shape).ravel() for i, x in arrays.items()]
        return np.concatenate([np.empty(0), *parts])

    x = in_columns({i: x.real.astype(np.float64) for i, x in arrays.items()})

    def flat(real_parts: np.ndarray) -> np.ndarray:
        given = [np.array(each) if _holds_numbers(each) else each for each in leaves]
        for (i, array), start, end in zip(arrays.items(), edges, edges[1:]):
            values = real_parts[start:end].reshape(array.shape)
            if is_complex(array.dtype):  # the imaginary part moves along
                values = values + 1j * (array.imag + 0.7 * (values - array.real))
            given[i] = np.asarray(values, array.dtype)
        results = jax.tree.leaves(f(*tree.unflatten(given), **kwargs))
        return np.concatenate([np.empty(0), *map(_flat_result, results)])

    epsilon = in_columns({i: float(jnp.finfo(x.dtype).eps) for i, x in arrays.items()})
    with np.errstate(all="ignore"):  # probes may leave the domain
        n_rows, boxes = flat(x).size, boxes_near(x, epsilon, *map(in_columns, bounds))
        try:
            return require("scipy.sparse", "scipy").csr_array(detect(flat, boxes, n_rows))
        except Refusal as refusal:
            name = label_of(f, None).removeprefix("jaxbind op ")
            raise ValueError(f"jaxbind.sparsity: {name} {refusal}") from None


def _holds_numbers(leaf: Any) -> bool:
    """Whether it is an array of numbers, of which `f` gets a copy that it may write into."""
    is_array = isinstance(leaf, np.ndarray | jax.Array)
    return is_array and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _holds_floats(leaf: Any) -> bool:
    is_array = _holds_numbers(leaf) or isinstance(leaf, np.generic)
    return is_inexact(leaf.dtype) if is_array else isinstance(leaf, float | complex)


def _flat_result(leaf: Any) -> np.ndarray:
    """An integer has no derivative, so its row stays empty."""
    array = np.ravel(np.asarray(leaf))
    if array.dtype.kind in "OSU":
        raise TypeError(f"jaxbind.sparsity: f must return arrays, not a {type(leaf).__name__}.")
    if not is_inexact(array.dtype):
        return np.zeros(array.size)
    return array.astype(np.complex128 if is_complex(array.dtype) else np.float64, copy=False)


def _free_leaves_and_bounds(f: Any, args: Any, kwargs: Any) -> tuple[Sequence[int], Bounds]:
    """The leaves of the arguments that are not fixed, and the range in which each may be probed."""
    count = len(jax.tree.leaves(args))
    unbounded = ([-np.inf] * count, [np.inf] * count)
    if isinstance(f, Op):
        for eqn in jax.make_jaxpr(lambda *args: f(*args, **kwargs))(*args).eqns:
            if eqn.primitive is call_p and eqn.params["call"].form.definition is f._definition:
                spec, sources = eqn.params["call"].plan.spec, f._definition.sources.values()
                known = filter(None, (source.bounds(spec) for source in sources))
                # The spec of an elementwise op lists none, and none of its arguments is fixed.
                return spec.diff_arguments or range(count), next(known, unbounded)
    return range(count), unbounded
