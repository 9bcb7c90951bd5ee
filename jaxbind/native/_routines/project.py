"""The library that all routines of the same source and options share, and what is built on it."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import Refusal
from .._building import cache, toolchain, undefined
from .._building.build import build, linker_flags
from .._building.sources import Sources, Unit, folders_after
from .._external.library import Library
from .declaration import Declaration
from .generating import caller, fortran_caller, wrapper
from .interface import Interface
from .reading.declarations import declarations
from .running.state import hook, state_of

_HERE = Path(__file__).parent
_GUARD = Unit(str(_HERE / "running" / "guard.c"), "c", ("-fexceptions", "-U_FORTIFY_SOURCE"))


def wrap_flags() -> list[str]:
    """They send a library's calls of `exit`, `stop` and the like to guard.c, on Linux only."""
    names = re.findall(r"^STOPS void __wrap_(\w+)", Path(_GUARD.path).read_text(), re.M)
    return linker_flags(*(f"--wrap={name}" for name in names if sys.platform == "linux"))


def guarded(sources: Sources) -> Sources:
    """Adds guard.c, which turns `exit` and `stop` into a failed call."""
    units, flags, libraries = sources
    return Sources((*units, _GUARD), (*flags, *wrap_flags()), libraries)


def complete(sources: Sources) -> Sources:
    """All that goes into a library which routines are called in."""
    units, flags, libraries = guarded(sources)
    if sys.platform == "linux":
        # Versioned symbols keep a routine such as `step` apart from the C library's `step`.
        flags += (*linker_flags("--default-symver"),)
        # Libraries are linked in whole. The linker would drop a routine that nothing in the
        # sources calls, which may be the one that the user wants.
        start, end = linker_flags("--no-as-needed", "--whole-archive"), "--no-whole-archive"
        libraries = (*start, *libraries, *linker_flags(end))
    else:  # macOS's linker takes an archive in whole only by its path
        archives = [each for each in libraries if each.endswith(".a")]
        flags += tuple(word for each in archives for word in linker_flags("-force_load", each))
    return Sources(units, flags, libraries)


def link_flags(flags: Sequence[str]) -> tuple[str, ...]:
    """The flags for a link by the compiler of another language, which may not know them all."""
    return tuple(flag for flag in flags if not flag.startswith(("-std=", "-W")) or "," in flag)


def digest_of(sources: Sources) -> str:
    """Unlike a build's path, it is the same on a machine with other compilers."""
    return cache.digest(*(Path(unit.path).read_bytes() for unit in sources.units))


class Project:
    """The compiled sources that several routines share.

    Each routine's kernel is a small library of its own, which is linked against the project's.

    Attributes:
        sources: The user's files, flags and libraries.
        source_digest: Of the contents of those files.
        build: The library that has the routine's own file.
        library: That library, loaded.
        base: The path of the library with the guard. Routines with one base share their globals.
        parts: The paths of the libraries with the code that the routine needs. `build` is last.
        libraries: All that have been loaded for this base, the base first. The list may grow.
        is_partial: Files other than those in `sources` may write to its variables.
    """

    is_partial = False

    def __init__(self, sources: Sources) -> None:
        if any(unit.language == "cuda" for unit in sources.units):
            raise Refusal("it is CUDA code. Write a kernel, and use jaxbind.native.compile.")
        self.sources, self.source_digest = sources, digest_of(sources)
        self._missing: set[str] = set()  # the symbols that nothing defines
        self.build = build(self._complete(()))
        try:
            self.library = self._load_part(self.build.path, list(self.build.inputs))
        except OSError as error:
            if "undefined symbol" not in str(error):
                raise
            key = cache.digest("missing", self.build.path)
            self._missing = cache.remembered(
                key, lambda: undefined.build_with_stubs(self._complete(()))[1]
            )
            self.build = build(self._complete(()))
            self.library = self._load_part(self.build.path, list(self.build.inputs))
        self.base, self.parts, self.libraries = self.build.path, [self.build.path], [self.library]

    def _complete(self, more: Sequence[Unit]) -> Sources:
        units = (*self.sources.units, *undefined.stubs(self._missing), *more)
        return complete(self.sources._replace(units=units))

    def _load(self, path: str, inputs: Sequence[str]) -> Library:
        return Library(path, None, inputs, prefers_links=bool(self.sources.libraries))

    def _load_part(self, path: str, inputs: Sequence[str], base: str = "") -> Library:
        """Loads a library with the user's code, whose variables join those of the base."""
        has_cpp = any(unit.language == "c++" for unit in self.sources.units)
        return state_of(base or path).load(path, lambda: self._load(path, inputs), has_cpp)

    def _load_kernels(self, path: str, units: Sequence[Unit]) -> Library:
        if any("-include" in unit.flags for unit in units):  # it has a header's inline functions
            return self._load_part(path, (), self.base)
        library = self._load(path, ())
        hook(path)  # its code may free what the routine has allocated
        return library

    def declarations(self, name: str) -> list[Declaration]:
        """The routine of that name, or each of a generic's."""
        units = [unit for unit in self.sources.units if not unit.is_library]
        if found := declarations(units, self.build.modules, name, self.build.path):
            return found
        is_fortran = any(unit.language == "fortran" for unit in units)
        hint = " A module's procedure must be public." * is_fortran
        raise Refusal(f"the source declares no such routine.{hint}")

    @property
    def fortran_flags(self) -> list[str]:
        """Those with which generated Fortran finds the user's modules, and means the same."""
        units = [unit for unit in self.sources.units if unit.language == "fortran"]
        folders = [each for unit in units for each in folders_after("-I", unit.flags)]
        flags = [flag for flag in self.sources.flags if not flag.startswith(("-std=", "-W"))]
        return [*flags, *(f"-I{each}" for each in dict.fromkeys(folders))]

    def caller_units(self, interface: Interface, tag: str) -> list[Unit]:
        """What `invoke` needs in the routine's own language."""
        if interface.declaration.is_fortran:
            text = fortran_caller.source(interface, tag)
            return [Unit.of_text(text, "fortran", [*self.fortran_flags, "-ffree-form", "-w"])]
        units = [
            Unit.of_text(
                caller.local_source(interface, tag, unit.language),
                unit.language,
                [*unit.flags, "-w", "-include", unit.path],
            )
            for unit in self.sources.units
            if unit.path == interface.declaration.local_in
        ]
        if caller.needs_cpp(interface):
            flags = next(unit.flags for unit in self.sources.units if unit.language == "c++")
            units.append(Unit.of_text(caller.cpp_source(interface, tag), "c++", [*flags, "-w"]))
        return units

    def kernel_units(self, interface: Interface, tag: str) -> list[Unit]:
        flags = ["-std=gnu11", "-fexceptions", "-fno-plt", "-iquote", str(_HERE / "generating")]
        unit = Unit.of_text(wrapper.kernel_source(interface, tag), "c", flags)
        return [unit, *self.caller_units(interface, tag)]

    def linked(self, units: Sequence[Unit]) -> Library:
        _, flags, libraries = self.sources
        if not any(unit.language == "fortran" for unit in units):
            flags = link_flags(flags)
        own = dict.fromkeys([*reversed(self.parts), self.base])
        try:
            built = build(Sources(tuple(units), flags, (*own, *libraries)), self.build.modules)
        except toolchain.CompileError as error:
            raise Refusal(
                f"the compiler rejects jaxbind's call of it ({toolchain.first_error(error)}). Bind "
                "a routine that takes numbers and arrays, and calls this one."
            ) from error
        if self._missing:
            self._require_defined(units)
        try:
            return self._load_kernels(built.path, units)
        except OSError as error:
            if symbol := re.search(r"undefined symbol: ([^\s,]+)", str(error)):
                raise Refusal(
                    f"it is declared, but nothing defines its symbol `{symbol[1]}`. Add its file "
                    "to the source, or its library to libraries=. If it is inline, give its header."
                ) from None
            raise

    def _require_defined(self, units: Sequence[Unit]) -> None:
        """Refuses if these kernels can reach a symbol that nothing defines."""
        own = (*map(undefined.with_sections, self.sources.units), *units)
        sources = guarded(self.sources._replace(units=own))
        undefined.refuse(undefined.reached(sources, self._missing, {}))

    def require_unchanged(self) -> None:
        if build(self._complete(())).path != self.build.path:
            raise Refusal("its source has changed since it was loaded")

    def standalone(self, units: Sequence[Unit], projects: Sequence["Project"]) -> bytes:
        """One library with these kernels and the sources of `projects`, which have one base."""
        self.require_unchanged()
        return Path(build(self._complete(units)).path).read_bytes()
