"""Pytree classes from a script or a notebook.

Pickling sends such a class, but JAX's registry stays behind, so a worker registers it again.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ..._base.jax_compat import TreeDef


@dataclasses.dataclass(frozen=True)
class _CalledOnLoad:
    """Unpickles as `function(*args)`."""

    function: Callable[..., object]
    args: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return (self.function, self.args)


def with_registrations(value: object, *trees: TreeDef) -> object:
    """An object that unpickles as `value`, after the classes in `trees` have been registered."""
    calls = [_CalledOnLoad(_register, (call,)) for tree in trees for call in _registrations(tree)]
    return _CalledOnLoad(_last, (calls, value))


def _last(*values: object) -> object:
    return values[-1]


def _register(call: Callable[[], object]) -> None:
    with contextlib.suppress(ValueError):  # its module or an earlier task has done so
        call()


def _registrations(tree: TreeDef) -> Iterator[Callable[[], object]]:
    """JAX does not give back the functions of `register_pytree_node`, so that kind is left out."""
    if tree is None or (node := tree.node_data()) is None:
        return
    kind, static = node
    if hasattr(kind, "tree_flatten") and hasattr(kind, "tree_unflatten"):
        yield functools.partial(jax.tree_util.register_pytree_node_class, kind)
    elif hasattr(kind, "__dataclass_fields__") and (fields := _fields(tree, static)):
        yield functools.partial(jax.tree_util.register_dataclass, kind, *fields)
    for child in tree.children():
        yield from _registrations(child)


def _fields(tree: TreeDef, static: Any) -> tuple[list[str], list[str]] | None:
    """The names of the data and the static fields, if `register_dataclass` has made this node."""
    try:
        example = tree.unflatten([np.zeros(())] * tree.num_leaves)
    except Exception:  # the class checks its fields
        return None
    children, _ = jax.tree.flatten_with_path(example, is_leaf=lambda x: x is not example)
    data = [getattr(key, "name", "") for (key,), _ in children]
    meta = [f.name for f in dataclasses.fields(example) if f.init and f.name not in data]
    is_plain = all(data) and isinstance(static, tuple) and len(static) == len(meta)
    is_in_order = is_plain and all(getattr(example, name) is x for name, x in zip(meta, static))
    return (data, meta) if is_in_order else None
