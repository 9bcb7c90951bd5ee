"""Tells whether an object from `residuals=object` still is what its call of `f` returned.

Two things make one invalid: `f` returns the same solver or work array again in a later call, or a
rule changes it. The first is seen by identity, which also serves objects whose state is in compiled
code. The second is seen by comparing contents.
"""

import collections
import enum
import functools
import gc
import itertools
import numbers
import threading
import types
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

_MOST_PARTS = 2000  # how many of the objects that it refers to are compared, the nearest first
_MOST_HASHED_BYTES = 16 << 10
_COLUMNS = 509  # how many sums, and about how many samples, stand for a large array

_CONSTANTS = (types.NoneType, enum.Enum, np.dtype, np.ufunc, jax.ShapeDtypeStruct)
_VALUES = (numbers.Number, str, bytes, np.generic, np.ndarray, jax.Array)
# Every function and instance refers to some. They count only where they are stored as data.
_NAMESPACES = (type, types.ModuleType)
# These have no state but the objects that they hold.
_CONTAINERS = (
    *(tuple, list, dict, set, frozenset, slice, range, functools.partial, types.CellType),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType),
)


class _Validity:
    """Valid until one of an object's instances is returned again.

    It does not hold them, so any thread may free it.
    """

    is_valid = True


# For the id of each instance, the validity of the latest object that holds it.
_validities: weakref.WeakValueDictionary[int, _Validity] = weakref.WeakValueDictionary()
_updating = threading.Lock()


class ObjectState:
    """An object, with what it held when `f` returned it.

    Attributes:
        value: The object.
        has_instances: It holds something whose state may be hidden, such as a solver.
        has_grown: A rule has added something to it.
    """

    def __init__(self, value: Any) -> None:
        self.value, self._validity = value, _Validity()
        # While the parts are held here, no other object can get one of their ids.
        self._parts = _parts(value)
        self._contents = _contents(self._parts)
        self._instances = [part for part in self._parts if _is_instance(part)]
        self.has_instances, self.has_grown = bool(self._instances), False
        with _updating:
            for instance in self._instances:
                _validities.get(id(instance), _Validity()).is_valid = False
                _validities[id(instance)] = self._validity

    def is_intact(self) -> bool:
        """New attributes do no harm, so that a rule may cache something in the object."""
        if not self._validity.is_valid:
            return False
        parts = _parts(self.value)
        contents = _contents(parts)
        if contents != self._contents:
            if not self._contents <= contents:
                return False
            self._parts, self._contents, self.has_grown = parts, contents, True
        return True


def note_reuse(value: Any) -> None:
    """For an object that `f` returned, and that no rule will read."""
    if _validities:
        with _updating:
            for instance in filter(_is_instance, _parts(value)):
                _validities.get(id(instance), _Validity()).is_valid = False


def holds_tracer(value: Any) -> bool:
    """Whether a function or an object refers to a value that JAX is tracing."""
    return any(isinstance(part, jax.core.Tracer) for part in _parts(value))


def holds_superlu(value: Any) -> bool:
    """Whether it refers to factors from SciPy's `splu`, which only their own thread can free."""
    return any(type(part).__name__ == "SuperLU" for part in _parts(value))


def _is_instance(part: Any) -> bool:
    # SciPy's sparse matrices are only arrays, and closures often share a constant one.
    is_sparse_matrix = type(part).__module__.startswith("scipy.sparse._")
    return not (isinstance(part, _VALUES + _CONTAINERS) or is_sparse_matrix)


def _parts(value: Any) -> list[Any]:
    """The object and all that it refers to. Only numbers and the like may appear twice."""
    parts, seen = [] if isinstance(value, _CONSTANTS) else [value], {id(value)}
    for part in parts:
        for held in () if isinstance(part, _VALUES + _NAMESPACES) else _held_by(part):
            if len(parts) == _MOST_PARTS:
                return parts
            if isinstance(held, _NAMESPACES) and not _is_stored_solver(held, part):
                continue
            if not isinstance(held, _CONSTANTS) and (id(held) not in seen or isinstance(held, int)):
                seen.add(id(held))
                parts.append(held)
    return parts


def _is_stored_solver(namespace: Any, holder: Any) -> bool:
    """A module or a class may hold a solver's state. One such as `np.float64` does not."""
    is_number_type = isinstance(namespace, type) and issubclass(namespace, _VALUES)
    return type(holder) in (tuple, list, dict) and not is_number_type


def _held_by(part: Any) -> Iterator[Any]:
    if isinstance(part, types.FunctionType):
        yield from (part.__closure__, part.__defaults__, part.__kwdefaults__)
        # Of the globals, those that it names. Other functions would lead through whole libraries.
        named = map(part.__globals__.get, part.__code__.co_names)
        yield from (each for each in named if not isinstance(each, types.FunctionType))
    else:
        yield from gc.get_referents(part)


def _contents(parts: list[Any]) -> collections.Counter[tuple[int, Any]]:
    return collections.Counter(
        (id(part), _checksum(part) if isinstance(part, np.ndarray) else _order(part))
        for part in parts
    )


def _order(part: Any) -> tuple[int, ...] | None:
    is_sequence = isinstance(part, list | collections.deque)
    return (len(part), *map(id, itertools.islice(part, _MOST_PARTS))) if is_sequence else None


def _checksum(array: np.ndarray) -> tuple[Any, ...]:
    flat = np.asarray(array).ravel(order="K")
    if flat.nbytes <= _MOST_HASHED_BYTES or flat.dtype.hasobject:
        return array.shape, zlib.crc32(flat.tobytes())
    # Hashing it all would take several times as long as a rule that reads it. Sums of its words see
    # any local change, and a sample sees those that cancel in a sum, such as a change of all signs.
    rows, rest = np.split(flat.view(np.uint8), [flat.nbytes - flat.nbytes % (8 * _COLUMNS)])
    sums = rows.view(np.uint64).reshape(-1, _COLUMNS).sum(axis=0)
    sample = flat[:: flat.size // _COLUMNS + 1]
    return array.shape, *(zlib.crc32(each.tobytes()) for each in (sums, rest, sample))
