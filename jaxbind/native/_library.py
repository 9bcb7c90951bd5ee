"""Shared libraries of kernels."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _extension
from ._linker import is_function_of
from ._pointer import PointerKernel

_loaded: dict[Path, tuple[int, int, int]] = {}  # each file, as it was when it was loaded


class Library:
    """A shared library, whose kernels are its attributes. It is never unloaded."""

    def __init__(self, path: str, remake: Callable[[], "Library"]) -> None:
        self._path, self._remake = path, remake
        try:
            self._handle = ctypes.CDLL(path)
        except OSError as error:
            raise OSError(f"jaxbind could not load the library {path!r}: {error}") from None

    def __repr__(self) -> str:
        return f"<jaxbind library {self._path!r}>"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return (self._remake, ())

    def __getattr__(self, name: str) -> PointerKernel:
        if name.startswith("__") or "\0" in name:
            raise AttributeError(name)
        address = self._address_of(name)
        marker = self._address_of(f"jaxbind_abi_{name}")  # only JAXBIND_KERNEL leaves one
        # The linker also finds variables, and the functions of dependencies, such as `exp`.
        if not address or not (marker or is_function_of(address, self._handle)):
            raise AttributeError(
                f"{self!r} has no kernel {name!r}. Define it with JAXBIND_KERNEL({name}), or "
                'export it under that name: extern "C" in C++ and Rust, bind(C) in Fortran.'
            )
        version = ctypes.c_int32.from_address(marker).value if marker else 1
        if version > _extension.ABI_VERSION:
            raise RuntimeError(
                f"The kernel {name!r} in {self!r} was built for a newer ABI, version {version}, "
                f"and this jaxbind has version {_extension.ABI_VERSION}. Upgrade jaxbind, or build "
                "it with the header in jaxbind.native.include_dir()."
            )
        return PointerKernel(address, self, name, functools.partial(getattr, self, name))

    def _address_of(self, symbol: str) -> int | None:
        try:
            return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value
        except AttributeError:
            return None


def load(path: str | os.PathLike[str], /) -> Library:
    """Load a shared library, whose kernels become attributes: `load("libmine.so").negate`.

    A bare file name is looked up in the current directory, then where the system keeps libraries.
    """
    name, file = os.fspath(path), Path(path)
    if file.is_file():
        file = file.resolve()
        status = file.stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        # The dynamic linker would silently hand back the old code.
        if _loaded.get(file, version) != version:
            raise OSError(
                f"{name!r} has changed since this process loaded it, and a library cannot be "
                "loaded twice. Restart Python, or give the new build another name."
            )
        library = Library(str(file), functools.partial(load, file))
        _loaded[file] = version
        return library
    if not name or os.sep in name or not isinstance(path, str):
        raise FileNotFoundError(f"jaxbind could not load the library {name!r}: no such file.")
    return Library(name, functools.partial(load, name))
