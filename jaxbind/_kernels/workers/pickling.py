"""Pickles functions and what they refer to, by cloudpickle with a few additions."""

import contextlib
import contextvars
import ctypes
import functools
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.extras import require

CACHED_FUNCTION = type(functools.cache(int))


_sent_code: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("sent_code")


@contextlib.contextmanager
def one_delivery() -> Iterator[None]:
    """All that is pickled in the block goes to the same worker.

    At its end, compiled code among that may refuse, if it needs state that the rest does not make.
    """
    token = _sent_code.set(sent := list[Any]())
    try:
        yield
    finally:
        _sent_code.reset(token)
    for code in sent:
        code.require_state_on_workers(sent)


class Reference(NamedTuple):
    """A function, class or module in a pickle. If it is by name, a worker imports it."""

    value: Any
    is_by_name: bool


def pickled(
    value: object, references: list[Reference] | None = None, *, strict: bool = False
) -> bytes:
    """`references` gets those in the value. `strict` refuses what stands for a file on the disk."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return pickle.dumps(value, 5)
    stream = io.BytesIO()
    pickler = _pickler_class()(stream, protocol=5)
    pickler.references, pickler.strict = [] if references is None else references, strict
    pickler.dump(value)
    return stream.getvalue()


@functools.cache
def _pickler_class() -> Any:
    base: Any = require("cloudpickle", "workers").Pickler

    class Pickler(base):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.CodeType):
                # cloudpickle drops the name of the file, and so its lines from tracebacks.
                reduced = base.dispatch_table[type(value)](value)
                return (_code_in_file, (value.co_filename, *reduced))
            if hasattr(type(value), "reduce_for_workers"):  # code that is more than its recipe
                _sent_code.get([]).append(value)
                return value.reduce_for_workers()
            if isinstance(value, ctypes.CDLL):  # cloudpickle would write what it cannot read back
                raise pickle.PicklingError(f"cannot pickle {value!r}")
            if self.strict and isinstance(value, np.memmap | weakref.finalize):
                raise pickle.PicklingError
            reduced = super().reducer_override(value)
            is_decorated = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
            if is_decorated and not isinstance(value, types.FunctionType | type):
                reduced = _by_value_if_needed(value)
            if is_decorated or isinstance(value, types.FunctionType | types.ModuleType | type):
                self.references.append(Reference(value, reduced is NotImplemented))
            return reduced

    return Pickler


def _code_in_file(file: str, make: Any, args: Sequence[Any]) -> types.CodeType:
    return make(*args).replace(co_filename=file)


def _by_value_if_needed(decorated: Any) -> Any:
    """Some decorators make objects that pickle by name, which a worker cannot find in a script."""
    module = getattr(decorated, "__module__", None)
    found: Any = None if module == "__main__" else sys.modules.get(str(module))
    for part in str(getattr(decorated, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    if found is decorated:
        return NotImplemented
    if type(decorated) is CACHED_FUNCTION:
        return (_cached, (decorated.__wrapped__, decorated.cache_parameters()))
    if getattr(decorated, "_is_bound_op", False):
        return (decorated._recipe, ())
    if module == "__main__" and isinstance(decorated.__reduce_ex__(5), str):
        raise pickle.PicklingError(f"{decorated!r} pickles only as a name in the script")
    return NotImplemented


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)
