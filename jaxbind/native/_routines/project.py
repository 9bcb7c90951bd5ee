"""The library that all routines of the same source and options share, and what is built on it."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import Refusal
from .._building import cache, fortran, toolchain
from .._building.build import build, linker_flags
from .._building.sources import Sources, Unit
from .._external.library import Library
from .declaration import Declaration
from .generating import caller, wrapper
from .interface import Interface
from .reading import read_c, read_flang, read_gfortran

_HERE = Path(__file__).parent
_GUARD = Unit(str(_HERE / "running" / "guard.c"), "c", ("-fexceptions", "-U_FORTIFY_SOURCE"))


def guarded(sources: Sources) -> Sources:
    """Adds guard.c, which turns `exit` and `stop` into a failed call. That works only on Linux."""
    units, flags, libraries = sources
    if sys.platform == "linux":
        names = re.findall(r"^HIDDEN void __wrap_(\w+)", Path(_GUARD.path).read_text(), re.M)
        flags += (*linker_flags(*(f"--wrap={name}" for name in names)),)
    return Sources((*units, _GUARD), flags, libraries)


class Project:
    """The compiled sources that several routines share.

    Each routine's kernel is a small library of its own, which is linked against this one.
    """

    def __init__(self, sources: Sources) -> None:
        if any(unit.language == "cuda" for unit in sources.units):
            raise Refusal("it is CUDA code. Write a kernel, and use jaxbind.native.compile.")
        self.sources = sources
        self.build = build(self._complete(()))
        self.library = self._load(self.build.path, list(self.build.inputs))

    def _complete(self, more: Sequence[Unit]) -> Sources:
        units, flags, libraries = guarded(self.sources)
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
        return Sources((*units, *more), flags, libraries)

    def _load(self, path: str, inputs: Sequence[str]) -> Library:
        return Library(path, None, inputs, prefers_links=bool(self.sources.libraries))

    def declaration(self, name: str) -> Declaration:
        key = cache.digest("declaration", self.build.path, name, cache.code_version(_HERE))
        return cache.remembered(key, lambda: self._read(name))

    def _read(self, name: str) -> Declaration:
        units = [unit for unit in self.sources.units if not unit.is_library]
        fortran_units = [unit for unit in units if unit.language == "fortran"]
        found = self._read_fortran(fortran_units, name.lower()) if fortran_units else []
        for unit in () if found else units:
            found += [] if unit in fortran_units else read_c.declarations(unit, name)
        if not found:
            hint = " A module's procedure must be public, and not generic." if fortran_units else ""
            raise Refusal(f"the source declares no such routine.{hint}")
        if len({(each.symbol, each.module) for each in found}) > 1:
            raise Refusal(
                f"several routines have that name: {sorted({e.module or e.name for e in found})}. "
                "Give its namespace, or bind a routine with a name of its own that calls it."
            )
        # A prototype may lack the names and extents that the definition has.
        return max(reversed(found), key=_detail)

    def _read_fortran(self, units: Sequence[Unit], name: str) -> list[Declaration]:
        compiler = toolchain.compiler("fortran")
        is_gnu = toolchain.is_gnu(compiler)
        if not is_gnu and "flang" not in toolchain.version(compiler):
            raise Refusal("only gfortran and flang can tell its parameters. Set FC to one of them.")
        if is_gnu and (found := read_gfortran.from_modules(self.build.modules, name)):
            return found
        reader = read_gfortran if is_gnu else read_flang
        with cache.scratch() as folder:
            fortran.write_modules(self.build.modules, folder)
            dumps = [toolchain.run(reader.dump_command(unit.command()), folder) for unit in units]
        return [each for dump in dumps for each in reader.from_dump(dump.decode("latin-1"), name)]

    def caller_units(self, interface: Interface, tag: str) -> list[Unit]:
        """What `invoke` needs in the routine's own language."""
        if interface.declaration.is_fortran:
            flags = [flag for flag in self.sources.flags if not flag.startswith(("-std=", "-W"))]
            text = caller.fortran_source(interface, tag)
            return [Unit.of_text(text, "fortran", [*flags, "-ffree-form", "-w"])]
        return [
            Unit.of_text(
                caller.local_source(interface, tag, unit.language),
                unit.language,
                [*unit.flags, "-w", "-include", unit.path],
            )
            for unit in self.sources.units
            if unit.path == interface.declaration.local_in
        ]

    def kernel_units(self, interface: Interface, tag: str) -> list[Unit]:
        flags = ["-std=gnu11", "-fexceptions", "-fno-plt", "-iquote", str(_HERE / "generating")]
        unit = Unit.of_text(wrapper.kernel_source(interface, tag), "c", flags)
        return [unit, *self.caller_units(interface, tag)]

    def linked(self, units: Sequence[Unit]) -> Library:
        _, flags, libraries = self.sources
        # Without a Fortran unit, another compiler links, and it may not know these flags.
        if not any(unit.language == "fortran" for unit in units):
            flags = tuple(
                flag for flag in flags if not flag.startswith(("-std=", "-W")) or "," in flag
            )
        sources = Sources(tuple(units), flags, (self.build.path, *libraries))
        return self._load(build(sources, self.build.modules).path, ())

    def require_unchanged(self) -> None:
        if build(self._complete(())).path != self.build.path:
            raise Refusal("its source has changed since it was loaded")

    def standalone(self, units: Sequence[Unit]) -> bytes:
        """One library with the sources and these kernels, for a bundle."""
        self.require_unchanged()
        return Path(build(self._complete(units)).path).read_bytes()


def _detail(declaration: Declaration) -> int:
    fields = [dataclasses.astuple(each)[:3] for each in declaration.parameters]
    return sum(
        2 * bool(extents) + (not re.fullmatch(r"arg\d+", name)) for name, _, extents in fields
    )
