"""Calls the function API's host functions, which take pytrees, on flat lists of arrays."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._base.jax_compat import TreeDef
from .._base.kwargs import Kwargs
from .._base.static import thaw
from .._extension import Convention
from .code import PythonCall
from .registry import KernelSpec
from .results import Store

Arrays = Sequence[np.ndarray]


class Structure(NamedTuple):
    """The pytrees of one signature."""

    arguments: TreeDef  # of the tuple of all arguments
    free: tuple[int, ...]  # the positions of the arguments that are not fixed
    wrt: tuple[int, ...]  # their leaves that have tangents
    output: TreeDef  # of the result, or of (result, residuals)
    result: TreeDef
    gives: tuple[int, ...]  # the result's leaves that have tangents

    def free_arguments(self, tangents: Sequence[Any]) -> tuple[Any, ...]:
        """One pytree for each argument not fixed, with None where there is no tangent."""
        filled = _scattered(self.arguments, self.wrt, tangents)
        return tuple(filled[position] for position in self.free)

    def result_tangent(self, tangents: Sequence[Any]) -> Any:
        return _scattered(self.result, self.gives, tangents)


def _scattered(tree: TreeDef, indices: Sequence[int], values: Sequence[Any]) -> Any:
    if len(indices) == tree.num_leaves:
        return tree.unflatten(values)
    by_index = dict(zip(indices, values))
    return tree.unflatten([by_index.get(i) for i in range(tree.num_leaves)])


def has_parameter(function: object, name: str) -> bool:
    try:
        return callable(function) and name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled functions need not have a signature
        return False


def python_call(function: Callable[..., Any], spec: KernelSpec, inplace: bool) -> PythonCall:
    adapters = {"f": _forward, "jvp": _jvp, "vjp": _vjp, "transpose": _transpose}
    structure = Structure(*thaw(spec.structure))
    bound = Kwargs(spec.kwargs).applied_to(function)
    call = adapters[spec.role](function, bound, structure, spec, inplace)
    if not inplace:
        return call
    keyword = "into" if spec.role in ("jvp", "vjp") else "out"
    return call._replace(
        unwritten_remedy=f"With inplace=True the return value is ignored, and `{keyword} = result` "
        f"only renames. Write into the array: {keyword}[...] = result"
    )


def _is_flat(structure: Structure) -> bool:
    """Whether arrays go in and one array comes out, which the extension serves by itself."""
    trees = [*structure.arguments.children(), structure.output]
    return all(tree.num_nodes == tree.num_leaves == 1 for tree in trees)


def _forward(
    _: object, f: Callable[..., Any], structure: Structure, spec: KernelSpec, inplace: bool
) -> PythonCall:
    store = Store(structure.output, "result")
    if _is_flat(structure):
        return PythonCall(Convention.IN_PLACE if inplace else Convention.RETURNS, f, store)
    arguments, output = structure.arguments.unflatten, structure.output.unflatten

    def in_place(out: Arrays, args: Arrays, _: None) -> None:
        f(*arguments(args), out=output(out))

    def returning(out: Arrays, args: Arrays, _: None) -> None:
        store(f(*arguments(args)), out)

    return PythonCall(Convention.BUFFERS, in_place if inplace else returning)


def _primals(structure: Structure, args: Arrays) -> tuple[Any, Any, Arrays]:
    """A rule's `args` and `out`, and the arrays that follow them."""
    n_arguments = structure.arguments.num_leaves
    n_known = n_arguments + structure.output.num_leaves
    arguments = structure.arguments.unflatten(args[:n_arguments])
    return arguments, structure.output.unflatten(args[n_arguments:n_known]), args[n_known:]


def _jvp(
    _: object, jvp: Callable[..., Any], structure: Structure, spec: KernelSpec, inplace: bool
) -> PythonCall:
    store = Store(structure.result, "tangent", structure.gives)

    def run(out: Arrays, args: Arrays, _: None) -> None:
        arguments, output, seeds = _primals(structure, args)
        tangents = structure.free_arguments(seeds)
        if inplace:
            jvp(arguments, output, tangents, into=structure.result_tangent(out))
        else:
            store(jvp(arguments, output, tangents), out)

    return PythonCall(Convention.BUFFERS, run)


class _CotangentStore:
    """Stores one pytree for each argument not fixed. Those that are not needed may be anything."""

    def __init__(self, structure: Structure, needed: Sequence[bool], *, is_bare: bool) -> None:
        trees = structure.arguments.children()
        starts = np.cumsum([0, *(tree.num_leaves for tree in trees)])
        self.needed = needed or [True] * len(structure.wrt)
        self.entries: list[tuple[Store, list[int]]] = []
        for entry, position in enumerate(structure.free):
            leaves = range(starts[position], starts[position + 1])
            outputs = [
                k for k, leaf in enumerate(structure.wrt) if leaf in leaves and self.needed[k]
            ]
            kept = [structure.wrt[k] - leaves.start for k in outputs]
            root = "cotangent" if is_bare else f"cotangents[{entry}]"
            self.entries.append((Store(trees[position], root, kept, take_real=True), outputs))
        self.is_bare = is_bare

    def __call__(self, returned: Any, out: Arrays) -> None:
        if self.is_bare:
            returned = (returned,)
        elif not isinstance(returned, tuple | list) or len(returned) != len(self.entries):
            came = type(returned).__name__
            came += f" of {len(returned)}" if isinstance(returned, tuple | list) else ""
            raise TypeError(
                f"expected a tuple of {len(self.entries)}, with one cotangent for each argument "
                f"that is not fixed, got {came}. For a single one: return (cotangent,)"
            )
        for value, (store, outputs) in zip(returned, self.entries):
            if outputs:
                store(value, [out[k] for k in outputs])


def _vjp(
    original: object, vjp: Callable[..., Any], structure: Structure, spec: KernelSpec, inplace: bool
) -> PythonCall:
    store = _CotangentStore(structure, spec.needed, is_bare=False)
    if has_parameter(original, "needed"):
        vjp = functools.partial(vjp, needed=tuple(bool(outputs) for _, outputs in store.entries))

    def run(out: Arrays, args: Arrays, _: None) -> None:
        arguments, output, seeds = _primals(structure, args)
        cotangent = structure.result_tangent(seeds)
        if inplace:
            vjp(arguments, output, cotangent, into=structure.free_arguments(out))
        else:
            store(vjp(arguments, output, cotangent), out)

    return PythonCall(Convention.BUFFERS, run)


@functools.lru_cache(maxsize=256)
def _struct(shape: tuple[int, ...], dtype: np.dtype) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def _transpose(
    original: object,
    transpose: Callable[..., Any],
    structure: Structure,
    spec: KernelSpec,
    inplace: bool,
) -> PythonCall:
    is_bare = len(structure.free) == 1
    store = _CotangentStore(structure, spec.needed, is_bare=is_bare)
    takes_like = has_parameter(original, "like")
    if _is_flat(structure) and is_bare and not takes_like:
        return PythonCall(Convention.IN_PLACE if inplace else Convention.RETURNS, transpose, store)
    known = [i for i in range(structure.arguments.num_leaves) if i not in structure.wrt]

    def linear_arguments(leaves: Sequence[Any]) -> Any:
        trees = structure.free_arguments(leaves)
        return trees[0] if is_bare else trees

    def run(out: Arrays, args: Arrays, _: None) -> None:
        arguments = _scattered(structure.arguments, known, args[: len(known)])
        fixed = [tree for position, tree in enumerate(arguments) if position not in structure.free]
        cotangent = structure.result_tangent(args[len(known) :])
        extra = {}
        if takes_like:
            extra["like"] = linear_arguments([_struct(array.shape, array.dtype) for array in out])
        if inplace:
            transpose(*fixed, cotangent, out=linear_arguments(out), **extra)
        else:
            store(transpose(*fixed, cotangent, **extra), out)

    return PythonCall(Convention.BUFFERS, run)
