"""Frozen values as JSON, for exported programs. Reading it imports nothing and runs no pickle."""

import base64
import enum
import functools
import hashlib
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np

from . import jax_compat
from .array_types import DTYPE_CODES
from .errors import Refusal
from .static import COLLECTIONS, Frozen, Identity, freeze, thaw

_SEQUENCES = (*COLLECTIONS, "slice", "range")
_DTYPES = {dtype.name: dtype for dtype in DTYPE_CODES}
# Classes that users pass as dtypes. JAX's have no importable name.
_SCALAR_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex)},
    **{f"numpy.{name}": dtype.type for name, dtype in _DTYPES.items()},
    **{f"jax.numpy.{name}": getattr(jnp, name) for name in _DTYPES},
}


def encode(frozen: Frozen, *, portable: bool) -> Any:
    """If not `portable`, what cannot be written out is only described, and cannot be decoded."""
    items = functools.partial(_encode_all, portable=portable)
    match frozen:
        case ("none" | "bool" | "int" | "str", _):
            return frozen
        case ("bytes" | "float" | "complex" as tag, data):
            return (tag, _text(data, portable))
        case (tag, children) if tag in _SEQUENCES:
            return (tag, items(children))
        case ("dict", keys, values):
            return ("dict", items(keys), items(values))
        case ("namedtuple", kind, children):
            return ("namedtuple", _class_name(kind.value, portable), items(children))
        case ("array" | "scalar" as tag, dtype, shape, data) if dtype.names is None:
            return (tag, _dtype_name(dtype), shape, _text(data, portable))
        case ("dtype", dtype) if dtype.names is None:
            return ("dtype", _dtype_name(dtype))
        case ("tree", tree):
            return ("tree", _encode_tree(tree) if portable else tree.num_nodes)
        case ("identity", identity):
            value = identity.value
            if isinstance(value, enum.Enum):
                return ("enum", _class_name(type(value), portable), value.name)
            for name, kind in _SCALAR_TYPES.items():
                if value is kind:
                    return ("scalar type", name)
    if portable:
        raise Refusal(
            f"holds a {type(thaw(frozen)).__name__}, which an exported program cannot store. Use "
            "numbers, strings, arrays, dtypes, enums, and tuples, lists and dicts of them."
        )
    return ("opaque",)


def decode(node: Any) -> Frozen:
    match node:
        case ["none" | "bool" | "int" | "str" as tag, value]:
            return (tag, value)
        case ["bytes" | "float" | "complex" as tag, text]:
            return (tag, base64.b64decode(text))
        case [tag, children] if tag in _SEQUENCES:
            return (tag, tuple(map(decode, children)))
        case ["dict", keys, values]:
            return ("dict", tuple(map(decode, keys)), tuple(map(decode, values)))
        case ["namedtuple", name, children]:
            return ("namedtuple", Identity(_find_class(name, tuple)), tuple(map(decode, children)))
        case ["array" | "scalar" as tag, dtype, shape, text]:
            return (tag, _find_dtype(dtype), tuple(shape), base64.b64decode(text))
        case ["dtype", dtype]:
            return ("dtype", _find_dtype(dtype))
        case ["tree", tree]:
            return ("tree", _decode_tree(tree))
        case ["enum", name, member]:
            return ("identity", Identity(_find_class(name, enum.Enum)[member]))
        case ["scalar type", name]:
            return ("identity", Identity(_SCALAR_TYPES[name]))
    raise Refusal("holds a value that this version cannot read. Upgrade jaxbind.")


def _encode_all(children: tuple[Frozen, ...], portable: bool) -> list[Any]:
    return [encode(child, portable=portable) for child in children]


def _text(data: bytes, portable: bool) -> str:
    return base64.b64encode(data).decode() if portable else hashlib.sha256(data).hexdigest()


def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name if dtype in DTYPE_CODES else dtype.str


def _find_dtype(name: str) -> np.dtype:
    return _DTYPES[name] if name in _DTYPES else np.dtype(name)


def _class_name(kind: type, portable: bool) -> str:
    if portable and "<locals>" in kind.__qualname__:
        raise Refusal(f"uses the local class {kind.__name__}. Define it at the top of a module.")
    return f"{kind.__module__}:{kind.__qualname__}"


def _find_class(name: str, base: type) -> Any:
    if name == "builtins:NoneType":
        return type(None)
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise Refusal(f"uses the class {path}. Import it from {module} first.")
    return found


def _encode_tree(tree: jax_compat.TreeDef) -> Any:
    if (node := tree.node_data()) is None:
        return None
    children = [_encode_tree(child) for child in tree.children()]
    return (_class_name(node[0], portable=True), encode(freeze(node[1]), portable=True), children)


def _decode_tree(node: Any) -> jax_compat.TreeDef:
    if node is None:
        return jax_compat.tree_from_node(None, [])
    name, data, children = node
    head = (_find_class(name, object), thaw(decode(data)))
    return jax_compat.tree_from_node(head, [_decode_tree(child) for child in children])
