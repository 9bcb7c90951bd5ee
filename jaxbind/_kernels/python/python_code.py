"""Code that is Python. Each subclass adapts its function to the flat arrays of a kernel."""

import abc
import enum
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _extension
from ..._extension import Convention
from ..code import Code
from ..spec import KernelSpec
from .device_arrays import on_device_arrays


class Copies(enum.IntEnum):
    """Which arguments are copies that the function may write into or keep.

    An argument is writable exactly if it is such a copy. Each value is the size in bytes up to
    which an argument always is one.

    Attributes:
        NONE: Arguments are read-only. After a first call on copies, they are views of XLA's memory.
        SMALL: Larger arguments are copies too, unless the function only looks things up in them.
            csrc/python/host_function/large_arguments.h decides that.
        ALL: Every argument is a copy.
    """

    NONE = 0
    SMALL = 1 << 20
    ALL = sys.maxsize


class PythonCall(NamedTuple):
    """How the extension calls Python for each row: see csrc/python/host_function/python_kernel.h.

    Attributes:
        function: By default it is called as `function(out, args, extra)`, on lists of arrays.
        extra: Passed on to it, or for `Convention.RETURNS` what stores its result.
        convention: The others spare the simplest functions a wrapper.
        copies: By default `SMALL` for code that returns its results, and `NONE` for other code.
    """

    function: Callable[..., Any]
    extra: Any = None
    convention: Convention = Convention.BUFFERS
    copies: Copies | None = None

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

    def trial(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What it returns for these NumPy arrays, for `out="infer"`. It needs `returns_results`."""
        assert self.function
        return self.function(*args, **kwargs)

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        call = self.python_call(spec)
        if spec.on_device:
            return _extension.device_kernel(traits, on_device_arrays(call.run))
        # A function that returns its results gets copies, which it may change or keep. One that
        # writes in place was written for speed, and gets views.
        default = Copies.SMALL if self.returns_results else Copies.NONE
        options = (spec.n_primals, default if call.copies is None else call.copies)
        return _extension.python_kernel(
            traits, call.convention, call.function, call.extra, *options
        )


class UserFunction(PythonCode):
    """A function that the user passed."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, name_of(function)
        self.may_call_jax = not isinstance(_unwrapped(function), np.ufunc)


def _unwrapped(function: object) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: object) -> str:
    function = _unwrapped(function)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def has_parameter(function: object, name: str) -> bool:
    """Whether it asks for a keyword of jaxbind's. NumPy's own `like` means something else."""
    if str(getattr(_unwrapped(function), "__module__", "")).partition(".")[0] == "numpy":
        return False
    try:
        return callable(function) and name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled functions need not have a signature
        return False
