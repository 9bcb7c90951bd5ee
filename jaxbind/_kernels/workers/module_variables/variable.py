"""One variable of a module: where it is, and how two processes compare their values of it."""

import ctypes
import dataclasses
import enum
import hashlib
import importlib
import importlib.machinery
import os
import re
import sys
import tempfile
import types
from typing import Any, NamedTuple

import numpy as np

from ..pickling import Reference, pickled

MISSING = object()


class Item(NamedTuple):
    """A step of a `VariablePath` into a container. Any other step is the name of an attribute."""

    key: Any


class VariablePath(NamedTuple):
    """The way from a module to a value, as in `mysim.model.options["dt"]`."""

    module: str
    steps: tuple[str | Item, ...] = ()

    def then(self, step: str | Item) -> "VariablePath":
        return VariablePath(self.module, (*self.steps, step))

    def is_within(self, other: "VariablePath") -> bool:
        return self.module == other.module and self.steps[: len(other.steps)] == other.steps

    def __str__(self) -> str:
        steps = (f"[{x.key!r}]" if isinstance(x, Item) else f".{x}" for x in self.steps)
        return self.module + "".join(steps)

    def get(self) -> Any:
        """The value in this process, or `MISSING`. It imports the module."""
        value: Any = sys.modules.get(self.module) or importlib.import_module(self.module)
        try:
            for step in self.steps:
                if isinstance(step, Item):
                    value = value[step.key]
                elif isinstance(value, type) and step in vars(value):
                    value = vars(value)[step]  # a property or a class method, as it was defined
                else:
                    value = getattr(value, step)
        except (AttributeError, LookupError, TypeError, ValueError):
            return MISSING
        return value

    def set(self, value: object) -> None:
        holder, step = VariablePath(self.module, self.steps[:-1]).get(), self.steps[-1]
        if isinstance(step, Item):
            holder[step.key] = value
        else:
            setattr(holder, step, value)


class Treatment(enum.Enum):
    """What a worker does if its own value is not the parent's. set_up.py says why.

    Attributes:
        ASSIGN: It takes the parent's value. If that could not be pickled, it raises an error.
        LEAVE: Its own set-up will assign the variable.
        VERIFY: The same, but the parent's set-up may have had other arguments, or the user may have
            assigned the variable. So the values are compared when the rows have run.
    """

    ASSIGN = enum.auto()
    LEAVE = enum.auto()
    VERIFY = enum.auto()


@dataclasses.dataclass(frozen=True)
class ModuleVariable:
    """A variable as the parent has it.

    Attributes:
        fingerprint: A digest of the value. Of what cannot be pickled, it has only the type.
        data: The pickled value, or None if it cannot be sent.
        alias: If several variables are one object, the place of the first.
        code: For a function, a digest of its bytecode, which shows an edit of its file.
    """

    place: VariablePath
    fingerprint: bytes
    data: bytes | None = dataclasses.field(repr=False)
    treatment: Treatment = Treatment.ASSIGN
    alias: VariablePath | None = None
    code: bytes | None = None

    @staticmethod
    def of(
        place: VariablePath, value: object, references: list[Reference] | None = None
    ) -> "ModuleVariable":
        """`references` gets the functions, classes and modules in the value."""
        try:
            data = None if is_defined_at(place, value) else pickled(value, references, strict=True)
        except Exception:  # objects refuse to be pickled with every kind of error
            data = None
        code = None
        if isinstance(value, types.FunctionType) and value.__module__ != "__main__":
            described, code = _described_function(value), _digest_of_code(value)
        elif data is None:
            described = _described_type(value)
        elif isinstance(value, str | os.PathLike) or type(value) is int:
            described = _without_process(value).encode(errors="surrogatepass")
        else:
            described = data
        return ModuleVariable(place, hashlib.sha256(described).digest(), data, code=code)

    def differs_here(self) -> bool:
        if (value := self.place.get()) is MISSING:
            return True
        if self.fingerprint == hashlib.sha256(_described_type(value)).digest():
            return False
        here = ModuleVariable.of(self.place, value)
        has_other_code = None not in (self.code, here.code) and self.code != here.code
        return self.fingerprint != here.fingerprint or has_other_code


def home_of(value: object) -> VariablePath | None:
    """Where a function or a class says that it was defined."""
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    is_named = isinstance(module, str) and isinstance(name, str)
    return VariablePath(module, tuple(name.split("."))) if is_named else None  # type: ignore


def is_defined_at(place: VariablePath, value: object) -> bool:
    """Then its pickle would be just this place, and tell a worker nothing."""
    return home_of(value) == place


def is_plain_data(value: object, depth: int = 8) -> bool:
    if type(value) in (tuple, list, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return depth > 0 and all(is_plain_data(item, depth - 1) for item in items)
    return value is None or isinstance(
        value, int | float | complex | str | bytes | os.PathLike | np.ndarray | np.generic
    )


def methods_of(kind: type) -> list[types.FunctionType]:
    return [x for x in list(vars(kind).values()) if isinstance(x, types.FunctionType)]


def module_of(function: types.FunctionType) -> str:
    """The one whose globals it reads. Under a decorator, that is the decorator's."""
    return str(function.__globals__.get("__name__"))


def _described_type(value: object) -> bytes:
    file = value._name if isinstance(value, ctypes.CDLL) else None
    file = value.filename if isinstance(value, np.memmap) else file
    return ascii((type(value).__qualname__, os.path.basename(str(file)))).encode()


def _described_function(function: types.FunctionType) -> bytes:
    code = function.__code__
    line = code.co_firstlineno if code.co_name == "<lambda>" else None
    return ascii((function.__module__, code.co_qualname, line)).encode()


def _digest_of_code(function: types.FunctionType) -> bytes | None:
    """None where the same source may give other bytecode: with -O, or under an import hook."""
    loader = function.__globals__.get("__loader__")
    if sys.flags.optimize or type(loader) is not importlib.machinery.SourceFileLoader:
        return None
    return hashlib.sha256(ascii(_described_code(function.__code__)).encode()).digest()


def _described_code(code: object) -> object:
    if isinstance(code, types.CodeType):
        return (code.co_code, code.co_names, [_described_code(each) for each in code.co_consts])
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _without_process(value: object) -> str:
    """A module may give each process a folder of its own, which workers must not come to share."""
    text = hex(value) if isinstance(value, int) else str(value)
    if value == os.getpid():
        text = "PID"
    elif os.path.dirname(text) == tempfile.gettempdir() and os.path.exists(text):
        text = re.sub(r"[a-z0-9_]{8}(\.\w+)?$", "RANDOM", text)
    return type(value).__name__ + re.sub(rf"(?<!\d){os.getpid()}(?!\d)", "PID", text)
