"""Shared libraries of kernels."""

import ctypes
import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ... import _extension
from .linker import floating_point_mode_kept, is_function_of
from .pointer import PointerKernel

FileVersion = tuple[int, int, int]

# Libraries in these folders may change while a process runs, by a system update. That is no reason
# to refuse a build that links them.
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_loaded: dict[str, FileVersion | None] = {}  # each file, as it was when it was loaded


def file_version(path: str | Path) -> FileVersion | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def open_library(path: str, inputs: Iterable[str] = (), prefers_links: bool = False) -> ctypes.CDLL:
    """Loads a library, and refuses if a shared library that it needs has changed since loading.

    `inputs` are the files that went into the build, including those shared libraries. With
    `prefers_links`, their symbols take precedence over symbols of the same name in the process.
    """
    shared = [file for file in inputs if re.search(r"\.(so(\.\d+)*|dylib)$", file)]
    versions = {os.path.realpath(file): file_version(file) for file in shared}
    for file, version in versions.items():
        # The dynamic linker would silently hand back the old code.
        if _loaded.get(file, version) != version and not file.startswith(_SYSTEM_FOLDERS):
            raise _changed(file)
    mode = os.RTLD_LOCAL
    # A preloaded allocator or sanitizer must go on replacing the C library's functions.
    if prefers_links and not os.environ.get("LD_PRELOAD"):
        mode |= getattr(os, "RTLD_DEEPBIND", 0)
    try:
        with floating_point_mode_kept():
            handle = ctypes.CDLL(path, mode)
    except OSError as error:
        raise OSError(f"jaxbind could not load the library {path!r}: {error}") from None
    _loaded.update(versions)
    return handle


def _changed(name: str) -> OSError:
    return OSError(
        f"{name!r} has changed since this process loaded it, and a library cannot be "
        "loaded twice. Restart Python, or give the new build another name."
    )


class Library:
    """A shared library, whose kernels are its attributes. It is never unloaded."""

    def __init__(
        self,
        path: str,
        remake: Callable[[], "Library"] | None,
        inputs: Iterable[str] = (),
        prefers_links: bool = False,
    ) -> None:
        self._path, self._remake = path, remake
        self._handle = open_library(path, inputs, prefers_links)

    def __repr__(self) -> str:
        return f"<jaxbind library {self._path!r}>"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[()]]:
        assert self._remake  # only a routine's libraries lack it, and those are never pickled
        return (self._remake, ())

    def __getattr__(self, name: str) -> PointerKernel:
        if name.startswith("__") or "\0" in name:
            raise AttributeError(name)
        address = self._address_of(name)
        marker = self._address_of(f"jaxbind_abi_{name}")  # the macro JAXBIND_KERNEL defines it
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
    """Load a shared library of kernels.

    Args:
        path: A bare file name is looked up in the current directory, then where the system keeps
            libraries.

    Returns:
        The library, whose kernels are its attributes.

    Raises:
        OSError: The file is missing, cannot be loaded, or has changed since this process loaded it.

    Example:
        >>> negate = jaxbind.bind(jaxbind.native.load("libmine.so").negate)
    """
    name, file = os.fspath(path), Path(path)
    if file.is_file():
        file = file.resolve()
        version = file_version(file)
        if _loaded.get(str(file), version) != version:
            raise _changed(name)
        library = Library(str(file), functools.partial(load, file))
        _loaded[str(file)] = version
        return library
    if not name or os.sep in name or not isinstance(path, str):
        raise FileNotFoundError(f"jaxbind could not load the library {name!r}: no such file.")
    return Library(name, functools.partial(load, name))
