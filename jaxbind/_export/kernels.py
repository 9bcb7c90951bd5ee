"""Collects the kernels of a program while it is lowered."""

import platform
import sys
from pathlib import Path
from typing import Any

from .. import native
from .._base.array_types import DTYPE_CODES, STRING_CODE
from .._base.errors import Refusal
from .._kernels.code import HasOrigin, Origin
from .._kernels.definition import Definition
from .._kernels.spec import KernelSpec
from ..native._building import cpu_features
from ..native._external.kwargs import native_kwargs
from ..native._routines.routine import Routine
from ..native._routines.scalar_function import ScalarFunction
from .archive import Archive

_DTYPE_NAMES = {code: dtype.name for dtype, code in DTYPE_CODES.items()} | {STRING_CODE: "string"}
_REMEDY = (
    "A bundle runs without Python, and holds only C functions that a library file exports. Use a "
    "kernel from jaxbind.native.compile or jaxbind.native.load, or write this part in JAX."
)


class Kernels:
    """The kernels that go into a bundle. A kernel's key is its index in the manifest."""

    def __init__(self) -> None:
        self._indices: dict[tuple[Definition, KernelSpec], int] = {}
        self._libraries: dict[str | None, bytes] = {}

    def key(self, definition: Definition, spec: KernelSpec) -> str:
        code = definition.code_for(spec)
        if isinstance(code, Routine) and code.variant(spec).interface.callbacks:
            remedy = "Bind a routine that calls it with a callback of its own."
            raise _refusal(definition, "it takes a callback", remedy)
        if not isinstance(code, Routine) or isinstance(code, ScalarFunction):
            origin = _origin_of(definition, spec)
            if origin.path not in self._libraries:
                self._libraries[origin.path] = _read_library(definition, spec, origin)
        else:
            _require_no_state(definition, code)
        return str(self._indices.setdefault((definition, spec), len(self._indices)))

    def store(self, archive: Archive) -> dict[str, Any]:
        """Adds the libraries and the kwargs to the archive, and returns the manifest's part."""
        self._link_routines()
        entries = {path: archive.add("lib", code, ".so") for path, code in self._libraries.items()}
        kernels = []
        for definition, spec in self._indices:
            path, symbol = _place_of(definition, spec)
            place = {"library": entries[path], "symbol": symbol}
            kernels.append(place | _describe(definition, spec, archive))
        target = f"{sys.platform}-{platform.machine()}" if kernels else None
        return {"target": target, "kernels": kernels}

    def cpu_features(self) -> list[str]:
        """What the stored libraries need beyond the baseline of their architecture."""
        codes = [definition.code_for(spec) for definition, spec in self._indices]
        parts = [path for code in codes if isinstance(code, Routine) for path in code.project.parts]
        paths = {*self._libraries, *parts}
        return sorted({name for path in paths for name in cpu_features.needed_by(path or "")})

    def _link_routines(self) -> None:
        """Routines that share their globals go into one library, together with their source."""
        groups: dict[str, list[tuple[Definition, Routine]]] = {}
        for definition, spec in self._indices:
            if isinstance(code := definition.code_for(spec), Routine):
                groups.setdefault(code.project.base, []).append((definition, code.variant(spec)))
        for path, group in groups.items():
            units = dict.fromkeys(unit for _, routine in group for unit in routine.units)
            definition, routine = group[0]
            try:
                projects = [each.project for _, each in group]
                self._libraries[path] = routine.project.standalone(list(units), projects)
            except Refusal as refusal:
                raise _refusal(definition, str(refusal), "Bind the routine again.") from None


def _require_no_state(definition: Definition, routine: Routine) -> None:
    remedy = "Bind a routine that sets the library up by itself, and then calls this one."
    if routine.binding.setup is not None or routine.binding.is_fresh:
        raise _refusal(definition, "setup= and fresh=True need Python", remedy)
    try:
        routine.require_reproducible("a bundle", remedy, ())
    except Refusal as refusal:
        raise ValueError(f"{definition.label} {refusal}") from None


def _place_of(definition: Definition, spec: KernelSpec) -> tuple[str | None, str | None]:
    if isinstance(code := definition.code_for(spec), Routine):
        return code.project.base, code.symbol(spec)
    return _origin_of(definition, spec)[1:]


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
        "role": str(spec.role),
        "thread_safe": definition.locking.value,
        "n_primals": spec.n_primals,
        "n_results": spec.n_results,
        "needed": spec.needed,
        "batch_axes": spec.batch_axes or (),
        "elementwise": spec.elementwise,
        "kwargs": kwargs,
    }


def _refusal(definition: Definition, reason: str, remedy: str = _REMEDY) -> ValueError:
    return ValueError(f"{definition.label} cannot go into a bundle: {reason}. {remedy}")


def _origin_of(definition: Definition, spec: KernelSpec) -> Origin:
    if definition.workers or definition.on_failure:
        reason = 'workers, timeout and on_error="nan" need Python'
        raise _refusal(definition, reason, "Bind the kernel again without them.")
    try:
        code = definition.code_for(spec)
        if code.function is not None:
            raise Refusal(f"its {spec.role} is a Python function")
        if isinstance(code, HasOrigin) and (origin := code.origin(spec)).path and origin.symbol:
            return origin
    except Refusal as refusal:
        raise _refusal(definition, str(refusal)) from None
    raise _refusal(definition, f"its {spec.role}, {code.name}, is no kernel that a library exports")


def _read_library(definition: Definition, spec: KernelSpec, origin: Origin) -> bytes:
    path = Path(origin.path or "")
    subject = f"its {spec.role} comes from {str(path)!r}"
    try:
        content = path.read_bytes()
        if b"\0PyInit_" in content or b"\0libpython3" in content:
            remedy = "Build the kernel into a library of its own, and use jaxbind.native.load."
            raise _refusal(definition, f"{subject}, which needs Python", remedy)
        # `load` refuses the file if it has changed since this process loaded it.
        current = getattr(native.load(path), origin.symbol or "")._origin
    except (OSError, AttributeError):
        current = None
    if current != origin:
        remedy = "Restart Python, and load the library again."
        raise _refusal(definition, f"{subject}, which has changed since it was loaded", remedy)
    return content
