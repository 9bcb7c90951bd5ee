"""A kernel that is an XLA FFI handler, which its author has registered with JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ... import _extension
from ..._base.array_types import Types
from ..._base.errors import Refusal
from ..._base.kwargs import Kwargs
from ..._kernels.code import Code
from ..._kernels.spec import KernelSpec


class FfiTarget(Code):
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"jaxbind.native.ffi_target({self.name!r})"

    def inline(self, spec: KernelSpec) -> Callable[..., Sequence[Any]]:
        def one_row(operands: Sequence[jax.Array], results: Types) -> list[Any]:
            call = jax.ffi.ffi_call(self.name, [array.struct() for array in results])
            return list(call(*operands, **Kwargs(spec.kwargs).fresh()))

        return one_row

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        raise Refusal(
            f"would have to call the FFI target {self.name!r} from outside a JAX program. Give the "
            "op its derivatives as kernels, without finite_differences."
        )


def ffi_target(name: str, /) -> FfiTarget:
    """Make a kernel of a handler that `jax.ffi.register_ffi_target` has registered as `name`.

    It gets a native kernel's arrays, and the op's kwargs as attributes, as from `jax.ffi.ffi_call`.
    XLA calls it directly, so it must be thread-safe, whatever the op's `thread_safe` says.

    Returns:
        Code that goes wherever a host function goes.

    Raises:
        TypeError: `name` is no string.

    Example:
        >>> jax.ffi.register_ffi_target("negate", jax.ffi.pycapsule(library.Negate))
        >>> negate = jaxbind.bind(jaxbind.native.ffi_target("negate"))
    """
    if not (isinstance(name, str) and name):
        raise TypeError(f"ffi_target takes the name of a registered FFI target, not {name!r}.")
    return FfiTarget(name)
