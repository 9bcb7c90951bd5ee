"""TVM-FFI functions as kernels."""

from collections.abc import Sequence
from typing import Any

from ... import _extension
from ..._base.extras import require
from ..._kernels.code import NativeCode, Ranked
from ..._kernels.spec import KernelSpec
from .kwargs import native_kwargs, native_signature


class TvmKernel(NativeCode):
    # All such functions share one lock, since there is no telling which library each is from.
    lock = _extension.Lock()
    name = "TVM-FFI function"
    unwritten_remedy = (
        "A TVM-FFI function gets its outputs after the arguments, and must fill them. What it "
        "returns is ignored."
    )

    def __init__(self, runtime: int, function: Any, kwargs: tuple[str, ...]) -> None:
        self._runtime, self._function, self._kwargs = runtime, function, kwargs

    def __repr__(self) -> str:
        return f"<jaxbind.native.tvm of {self._function!r}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} is an address in this process, and cannot be pickled.")

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        given = [kwarg.name for kwarg in native_kwargs(spec.kwargs, label)]
        if unlisted := [name for name in given if name not in self._kwargs]:
            raise TypeError(
                f"{label}: a TVM-FFI function takes values by position, and the kwarg "
                f"{unlisted[0]!r} has none. List the kwargs in the function's order, as in "
                f"jaxbind.native.tvm(function, kwargs={[*self._kwargs, *unlisted]})."
            )

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        self.prepare(spec, (), (), self.name)
        signature, function = native_signature(spec, self.name), self._function
        return _extension.tvm_kernel(
            traits, signature, self._runtime, function.__chandle__(), function, self._kwargs
        )


def tvm(function: Any, /, *, kwargs: Sequence[str] = ()) -> NativeCode:
    """Make a kernel of a TVM-FFI function, which is called through its C ABI with no copy.

    The function gets a tensor for each argument, then one for each output, which it fills, then
    the kwargs. What it returns is ignored.

    Args:
        function: A `tvm_ffi.Function`, such as `tvm_ffi.load_module(path).negate`.
        kwargs: The names of the op's kwargs, in the order in which the function takes them. One
            that a call leaves out arrives as None.

    Returns:
        Code that goes wherever a host function goes.

    Raises:
        TypeError: It is no `tvm_ffi.Function`, or `kwargs` is no list of names.

    Example:
        >>> scale = jaxbind.native.tvm(tvm_ffi.load_module("libscale.so").scale, kwargs=["by"])
    """
    tvm_ffi = require("tvm_ffi", "tvm")
    if not isinstance(function, tvm_ffi.Function) or not function.__chandle__():
        raise TypeError(
            "jaxbind.native.tvm takes a tvm_ffi.Function, such as an attribute of "
            f"tvm_ffi.load_module(path), not {function!r}."
        )
    if isinstance(kwargs, str) or not all(isinstance(name, str) for name in kwargs):
        raise TypeError(f'kwargs must be a list of names, as in kwargs=["scale"], not {kwargs!r}.')
    return TvmKernel(tvm_ffi.LIB._handle, function, tuple(kwargs))
