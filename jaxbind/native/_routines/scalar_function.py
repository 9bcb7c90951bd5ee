"""A ctypes, cffi or Numba function of numbers, which `elementwise` takes as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import _extension
from ..._base.array_types import ArrayType
from ..._base.kwargs import capture
from ..._kernels.spec import KernelSpec
from .._building.sources import Sources
from .._external.pointer import address_of, declared_types, lock_of
from . import sizes
from .calling.overloads import Overloads
from .declaration import RETURN, Declaration, Parameter
from .generating.caller import ADDRESS
from .interface import Interface
from .project import Project
from .routine import Routine


class ScalarFunction(Routine):
    """A routine that calls a function pointer.

    The address is added as a kwarg only when the kernel is built, so that no program contains it.
    """

    def __init__(self, function: Any, result: str, dtypes: Sequence[str]) -> None:
        self._function, self._address = function, address_of(function) or 0
        named = {f"x{i}": dtype for i, dtype in enumerate(dtypes)}
        parameters = [
            Parameter(name, dtype, role="out" if name == RETURN else "in", by_value=True)
            for name, dtype in {ADDRESS: "int64", **named, RETURN: result}.items()
        ]
        declaration = Declaration("function", False, tuple(parameters))
        interface = Interface(declaration, dict.fromkeys(named, "in"))
        super().__init__(Project(Sources((), (), ())), Overloads([interface]), None)
        self.name = getattr(function, "__name__", self.name)
        self.lock = lock_of(self._address)

    def resolve(self, inputs: Sequence[ArrayType], kwargs: Mapping[str, Any]) -> sizes.Shapes:
        return super().resolve(inputs, {ADDRESS: self._address})

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        return super().build(traits, spec.replace(kwargs=capture({ADDRESS: self._address}, "")))


def scalar_function(function: Any) -> ScalarFunction | None:
    """Wraps a compiled function of numbers. Returns None if `function` is no compiled function."""
    if (types := declared_types(function)) is None:
        return None
    if len(types) < 2 or not address_of(function) or set(types) & {"pointer", "other"}:
        raise TypeError(
            f"jaxbind.elementwise needs a function from numbers to a number, not {function!r}. For "
            "ctypes, set argtypes and restype. For a kernel, use jaxbind.native.kernel."
        )
    return ScalarFunction(function, types[0], types[1:])
