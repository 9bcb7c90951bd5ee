"""A kernel that is a pointer to a C function."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _extension
from ..._kernels.code import NativeCode, Origin, Ranked
from ..._kernels.spec import KernelSpec
from .kwargs import native_kwargs, native_signature
from .linker import origin_of

_locks: dict[int, _extension.Lock] = {}  # by the address of a library, or of a lone function


def lock_of(address: int) -> _extension.Lock:
    return _locks.setdefault(origin_of(address).base, _extension.Lock())


class PointerKernel(NativeCode):
    """A compiled function `int f(jaxbind_call*)`. Get one from `load`, `compile` or `kernel`."""

    def __init__(
        self,
        address: int,
        owner: object,
        name: str | None = None,
        remake: Callable[[], "PointerKernel"] | None = None,
    ) -> None:
        self._address, self._owner, self._remake = address, owner, remake
        self._origin = origin_of(address)
        self.name = name or self._origin.symbol or "native kernel"
        self.lock = lock_of(address)

    def __repr__(self) -> str:
        return f"<jaxbind kernel {self.name}>"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[()]]:
        if self._remake is None:
            raise TypeError(
                f"{self!r} is an address in this process, and cannot be pickled. Kernels from "
                "jaxbind.native.load and jaxbind.native.compile can."
            )
        return (self._remake, ())

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        native_kwargs(spec.kwargs, label)

    def origin(self, spec: KernelSpec) -> Origin:
        return self._origin

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        signature = native_signature(spec, self.name)
        return _extension.native_kernel(traits, signature, self._address, self._owner)


def kernel(function: Any, /) -> PointerKernel:
    """Make a kernel of a function `int f(jaxbind_call*)` that is already in this process.

    Args:
        function: A ctypes or cffi function pointer, a capsule that holds one, or a Numba `cfunc`.
            It is kept alive for as long as any op or executable uses the kernel.

    Returns:
        Code that goes wherever a host function goes.

    Raises:
        TypeError: It is no function pointer, or its declared signature is not a kernel's.
        ValueError: The pointer is null.

    Example:
        >>> negate = jaxbind.bind(jaxbind.native.kernel(ctypes.CDLL("./libmine.so").negate))
    """
    if isinstance(function, PointerKernel):
        return function
    if not (address := address_of(function)):
        raise ValueError("jaxbind.native.kernel got a null pointer. Pass a function.")
    if (types := declared_types(function)) and types[1:] and types != ["int32", "pointer"]:
        raise TypeError(
            f"jaxbind.native.kernel takes `int f(jaxbind_call*)`, but this function is declared "
            f"`{types[0]} f({', '.join(types[1:])})`. Use jaxbind.native.routine, or for a "
            "function of numbers jaxbind.elementwise."
        )
    return PointerKernel(address, function, getattr(function, "__name__", None))


def declared_types(function: Any) -> list[str] | None:
    """The types of a function pointer's result and declared arguments, or None if it is none.

    Each type is a dtype's name, "pointer" or "other".
    """
    module = type(function).__module__
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return [_ctypes_name(each) for each in (function.restype, *(function.argtypes or ()))]
    if module.startswith("numba.") and hasattr(function, "address"):
        return declared_types(function.ctypes)
    if module == "_cffi_backend":
        import _cffi_backend

        ffi = _cffi_backend.FFI()
        if isinstance(function, ffi.CData) and (kind := ffi.typeof(function)).kind == "function":
            return [_cffi_name(each, ffi) for each in (kind.result, *kind.args)]
    return None


def _ctypes_name(kind: Any) -> str:
    code = getattr(kind, "_type_", "O")  # for a pointer, what it points to
    if not isinstance(code, str) or code in "Pz":
        return "pointer"
    return np.dtype(kind).name if code in "?bBhHiIlLqQfd" else "other"


def _cffi_name(kind: Any, ffi: Any) -> str:
    if kind.kind != "primitive":
        return "pointer" if kind.kind == "pointer" else "other"
    if kind.cname in ("float", "double", "_Bool"):
        return {"float": "float32", "double": "float64", "_Bool": "bool"}[kind.cname]
    if "double" in kind.cname or "complex" in kind.cname.lower():
        return "other"
    return f"{'u' * (int(ffi.cast(kind, -1)) > 0)}int{8 * ffi.sizeof(kind)}"


def address_of(function: Any) -> int | None:
    kind = type(function)
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]
    if kind.__name__ == "PyCapsule":
        return _capsule_pointer(function, _capsule_name(function))
    if kind.__module__.startswith("numba.") and isinstance(getattr(function, "address", None), int):
        return function.address
    if kind.__module__ == "_cffi_backend":
        import _cffi_backend

        ffi = _cffi_backend.FFI()
        if isinstance(function, ffi.CData) and ffi.typeof(function).kind == "function":
            return int(ffi.cast("uintptr_t", function))
    raise TypeError(
        "jaxbind.native.kernel takes a ctypes or cffi function pointer, a capsule or a Numba "
        f"cfunc, not {function!r}. For a Python function, use jaxbind.native.numba."
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
