"""Code that is Python. Each subclass adapts its function to the flat arrays of a kernel."""

import abc
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _extension
from .._base.errors import Refusal
from .._extension import Convention
from .code import Code, Origin
from .device_arrays import on_device_arrays
from .spec import KernelSpec


class PythonCall(NamedTuple):
    """How the extension calls Python for each row: see csrc/python/python_kernel.h.

    Attributes:
        function: By default it is called as `function(out, args, extra)`, on lists of arrays.
        extra: Passed on to it, or for `Convention.RETURNS` what stores its result.
        convention: The other two spare the simplest functions a wrapper.
    """

    function: Callable[..., Any]
    extra: Any = None
    convention: Convention = Convention.BUFFERS

    def run(self, out: Sequence[Any], args: Sequence[Any]) -> None:
        if self.convention == Convention.BUFFERS:
            self.function(out, args, self.extra)
        elif self.convention == Convention.IN_PLACE:
            self.function(*args, out=out[0])
        else:
            self.extra(self.function(*args), out)


class PythonCode(Code):
    @abc.abstractmethod
    def python_call(self, spec: KernelSpec) -> PythonCall: ...

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        call = self.python_call(spec)
        if spec.on_device:
            return _extension.device_kernel(traits, on_device_arrays(call.run))
        return _extension.python_kernel(traits, call.convention, call.function, call.extra)

    def origin(self, spec: KernelSpec) -> Origin:
        raise Refusal(f"its {spec.role} is a Python function")


class UserFunction(PythonCode):
    """A function that the user passed."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, name_of(function)


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def has_parameter(function: object, name: str) -> bool:
    try:
        return callable(function) and name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled functions need not have a signature
        return False
