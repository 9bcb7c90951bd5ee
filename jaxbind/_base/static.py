"""Captures static values, such as kwargs, by value and with their types.

A frozen value is a hashable tree of tuples, each of which starts with a tag.
"""

import enum
import io
import pickle
import struct
import types
from typing import Any

import jax
import numpy as np

from .errors import Refusal, TracedValueError

MAX_DEPTH = 32
MAX_ITEMS = 1_000_000

Frozen = tuple[Any, ...]

ATOMS: dict[type, str] = {type(None): "none", bool: "bool", int: "int", str: "str", bytes: "bytes"}
COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}


class Identity:
    """Stands for an object that is not copied."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Freezer:
    def __init__(self) -> None:
        self.items_left = MAX_ITEMS

    def freeze(self, value: Any, depth: int) -> Frozen:
        kind = type(value)
        if tag := ATOMS.get(kind):
            return (tag, value)
        if kind is float or kind is complex:
            # As bits, so that -0.0 is not 0.0 and NaN equals itself.
            return (kind.__name__, struct.pack("<dd", value.real, value.imag))
        if kind in (tuple, list, set, frozenset):
            items = self._items(value, depth)
            is_set = kind in (set, frozenset)
            return (kind.__name__, tuple(sorted(items, key=repr)) if is_set else items)
        if kind is dict:
            return ("dict", self._items(value, depth), self._items(value.values(), depth))
        if kind is slice or kind is range:
            return (kind.__name__, self._items((value.start, value.stop, value.step), depth))
        if isinstance(value, tuple) and hasattr(kind, "_fields") and not hasattr(value, "__dict__"):
            return ("namedtuple", Identity(kind), self._items(value, depth))
        return _freeze_leaf(value)

    def _items(self, items: Any, depth: int) -> tuple[Frozen, ...]:
        if depth >= MAX_DEPTH:
            raise Refusal(f"is cyclic, or nested more than {MAX_DEPTH} deep. Flatten it.")
        self.items_left -= len(items)
        if self.items_left < 0:
            raise Refusal(f"has more than {MAX_ITEMS:,} items. Pass a NumPy array instead.")
        return tuple([self.freeze(item, depth + 1) for item in items])


def freeze(value: Any) -> Frozen:
    return _Freezer().freeze(value, 0)


def _freeze_leaf(value: Any) -> Frozen:
    if isinstance(value, jax.core.Tracer):
        raise TracedValueError
    if isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype):
        value = np.asarray(value)  # host functions should not have to call JAX to read it
    if type(value) is np.ndarray or isinstance(value, np.number | np.bool_):
        if not value.dtype.hasobject and value.dtype.itemsize:
            tag = "array" if type(value) is np.ndarray else "scalar"
            return (tag, value.dtype, value.shape, value.tobytes())
    elif isinstance(value, np.dtype):
        return ("dtype", value)
    elif isinstance(value, jax.tree_util.PyTreeDef):
        return ("tree", value)
    if not _goes_by_identity(value):
        pickler = _Pickler()
        try:
            pickler.dump(value)
            frozen = ("pickle", pickler.stream.getvalue(), tuple(pickler.shared))
            thaw(frozen)
            return frozen
        except Refusal:
            raise
        except RecursionError:
            raise Refusal("is nested too deep to copy. Flatten it.") from None
        except Exception:  # objects refuse to be copied with every kind of error
            pass
    return ("identity", Identity(value))


def _goes_by_identity(value: object) -> bool:
    code = type | types.FunctionType | types.ModuleType | np.ufunc | enum.Enum
    return type(value) is object or isinstance(value, code) or hasattr(type(value), "_is_bound_op")


class _Pickler(pickle.Pickler):
    """Copies an object's data, and shares the functions and classes in it."""

    def __init__(self) -> None:
        self.stream = io.BytesIO()
        self.shared: list[Identity] = []
        super().__init__(self.stream, protocol=4)

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, jax.core.Tracer):
            raise TracedValueError
        if not _goes_by_identity(value):
            return None
        self.shared.append(Identity(value))
        return len(self.shared) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: tuple[Identity, ...]) -> None:
        super().__init__(io.BytesIO(data))
        self.shared = shared

    def persistent_load(self, index: int) -> object:
        return self.shared[index].value


def holds_object(frozen: Frozen) -> bool:
    """Whether anything in it was copied by pickling."""
    match frozen:
        case ("pickle", *_):
            return True
        case (tag, items) if tag in COLLECTIONS:
            return any(map(holds_object, items))
        case ("dict" | "namedtuple", _, items):
            return any(map(holds_object, items))
    return False


def thaw(frozen: Frozen) -> Any:
    """A value equal to the one that was frozen. Its arrays are read-only."""
    match frozen:
        case ("float", bits):
            return struct.unpack("<dd", bits)[0]
        case ("complex", bits):
            return complex(*struct.unpack("<dd", bits))
        case (tag, items) if tag in COLLECTIONS:
            return COLLECTIONS[tag](map(thaw, items))
        case ("dict", keys, values):
            return dict(zip(map(thaw, keys), map(thaw, values)))
        case ("slice", items):
            return slice(*map(thaw, items))
        case ("range", items):
            return range(*map(thaw, items))
        case ("namedtuple", kind, items):
            return tuple.__new__(kind.value, map(thaw, items))
        case ("array" | "scalar" as tag, dtype, shape, data):
            array = np.frombuffer(data, dtype).reshape(shape)
            return array if tag == "array" else array[()]
        case ("pickle", data, shared):
            return _Unpickler(data, shared).load()
        case ("identity", identity):
            return identity.value
    return frozen[1]
