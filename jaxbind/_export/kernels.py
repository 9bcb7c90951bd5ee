"""Collects the kernels of a program while it is lowered."""

import platform
import sys
from pathlib import Path
from typing import Any

from .. import native
from .._base.array_types import DTYPE_CODES, STRING_CODE
from .._kernels.definition import Definition
from .._kernels.registry import KernelSpec
from ..native._kwargs import native_kwargs
from ..native._pointer import Kernel
from .archive import Archive

_DTYPE_NAMES = {code: dtype.name for dtype, code in DTYPE_CODES.items()} | {STRING_CODE: "string"}
_REMEDY = (
    "A bundle runs without Python, and holds only C functions that a library file exports. Use a "
    "kernel from jaxbind.native.compile or jaxbind.native.load, or write this part in JAX."
)


class Kernels:
    """A kernel's key in the program is its index in the manifest."""

    def __init__(self) -> None:
        self._indices: dict[tuple[Definition, KernelSpec], int] = {}
        self._libraries: dict[str | None, bytes] = {}

    def key(self, definition: Definition, spec: KernelSpec) -> str:
        kernel = _kernel_of(definition, spec)
        if kernel._origin.path not in self._libraries:
            self._libraries[kernel._origin.path] = _read_library(definition, spec, kernel)
        return str(self._indices.setdefault((definition, spec), len(self._indices)))

    def store(self, archive: Archive) -> dict[str, Any]:
        """Adds the libraries and the kwargs to the archive, and returns the manifest's part."""
        entries = {path: archive.add("lib", code, ".so") for path, code in self._libraries.items()}
        kernels = []
        for definition, spec in self._indices:
            origin = _kernel_of(definition, spec)._origin
            place = {"library": entries[origin.path], "symbol": origin.symbol}
            kernels.append(place | _describe(definition, spec, archive))
        target = f"{sys.platform}-{platform.machine()}" if kernels else None
        return {"target": target, "kernels": kernels}


def _describe(definition: Definition, spec: KernelSpec, archive: Archive) -> dict[str, Any]:
    kwargs = [
        {
            "name": kwarg.name,
            "dtype": _DTYPE_NAMES[kwarg.dtype],
            "shape": kwarg.shape,
            "data": archive.add("kwargs", kwarg.data, ".bin"),
        }
        for kwarg in native_kwargs(spec.kwargs, definition.label)
    ]
    return {
        "op": definition.name,
        "role": spec.role,
        "thread_safe": None if definition.thread_safe is None else bool(definition.thread_safe),
        "n_primals": spec.n_primals,
        "n_results": spec.n_results,
        "needed": spec.needed,
        "batch_axes": spec.batch_axes or (),
        "elementwise": spec.elementwise,
        "kwargs": kwargs,
    }


def _refusal(definition: Definition, reason: str, remedy: str = _REMEDY) -> ValueError:
    return ValueError(f"{definition.label} cannot go into a bundle: {reason}. {remedy}")


def _kernel_of(definition: Definition, spec: KernelSpec) -> Kernel:
    role, code = spec.role, definition.codes.get(spec.role)
    if code is None:
        raise _refusal(definition, "its derivative takes finite differences, which Python computes")
    if callable(code):
        raise _refusal(definition, f"its {role} is a Python function")
    if not isinstance(code, Kernel) or not (code._origin.path and code._origin.symbol):
        raise _refusal(definition, f"its {role}, {code.name}, is no kernel that a library exports")
    return code


def _read_library(definition: Definition, spec: KernelSpec, kernel: Kernel) -> bytes:
    path = Path(kernel._origin.path or "")
    subject = f"its {spec.role} comes from {str(path)!r}"
    try:
        content = path.read_bytes()
        if b"\0PyInit_" in content or b"\0libpython3" in content:
            remedy = "Build the kernel into a library of its own, and use jaxbind.native.load."
            raise _refusal(definition, f"{subject}, which needs Python", remedy)
        # Refuses a file that is no longer the one that this process runs.
        current = getattr(native.load(path), kernel._origin.symbol or "")._origin
    except (OSError, AttributeError):
        current = None
    if current != kernel._origin:
        remedy = "Restart Python, and load the library again."
        raise _refusal(definition, f"{subject}, which has changed since it was loaded", remedy)
    return content
