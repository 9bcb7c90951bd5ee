"""Builds a shared library, or finds it in the cache.

A build's key holds all that the preprocessor makes of its sources. Its record lists the other files
that the compiler and the linker said they read, and it is built again when one of them changes. A
build whose inputs cannot all be listed gets no record, and so is made afresh each time.
"""

import hashlib
import os
import platform
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._external.library import FileVersion, file_version
from . import cache, cpu_features, toolchain
from . import fortran as _fortran
from .sources import LIBRARY_SUFFIXES, Sources, Unit, folders_after
from .toolchain import LANGUAGES, run

# On the linker's command line, these add code that flushes subnormals in the whole process.
_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_SEARCH_VARIABLES = ("LIBRARY_PATH", "LD_RUN_PATH", "CPATH")
# Inline assembly that reads a file, which the preprocessor does not see.
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?:incbin|include)\s*\\?"')


class Build(NamedTuple):
    path: str
    modules: dict[str, bytes]  # Fortran's module files, by name
    inputs: dict[str, FileVersion | None]


def build(sources: Sources, modules: Mapping[str, bytes] | None = None) -> Build:
    """`modules` are those of an earlier build, which Fortran sources may use."""
    built = _cached_or_new(sources, modules)
    cpu_features.record(built.path, sources.units)
    return built


def _cached_or_new(sources: Sources, modules: Mapping[str, bytes] | None) -> Build:
    link = _link_command(sources)
    key, is_complete = _key(sources, link)
    if (record := cache.recall(key)) and _is_current(found := Build(*record)):
        return found
    with cache.scratch() as folder:
        _fortran.write_modules(modules or {}, folder)
        objects = {unit: os.path.join(folder, f"{i}.o") for i, unit in enumerate(sources.units)}
        _compile(objects, folder)
        # Now, since `_files_read` writes them again, from what the preprocessor makes of a source.
        made = _fortran.modules_in(folder)
        read = _files_read(sources.units, folder)
        library = Path(folder, "library.so")
        trace = run([*link[0], *objects.values(), "-o", str(library), *link[1]])
        # A member of an archive may be given as "libmine.a(member.o)".
        linked = [re.sub(r"\([^/]*\)$", "", line) for line in os.fsdecode(trace).splitlines()]
        files = [os.path.abspath(path) for path in (*(read or ()), *linked)]
        inputs = {path: file_version(path) for path in files if not path.startswith(folder)}
        path = cache.stored(library.read_bytes(), ".so", key)
        built = Build(path, made, inputs)
    is_complete &= read is not None and not _has_hidden_inputs(sources.libraries, inputs)
    if is_complete and key == _key(sources, link)[0]:  # or a file was saved during the build
        cache.remember(key, tuple(built))
    return built


def _has_hidden_inputs(libraries: Sequence[str], linked: Collection[str]) -> bool:
    """Whether the link step read files that the linker does not report.

    The compiler's driver translates a source that it gets there, such as one in assembly. A thin
    archive holds only the paths of its members.
    """
    files = [path for path in libraries if os.path.isfile(path)]
    if any(path not in linked and not path.endswith(LIBRARY_SUFFIXES) for path in files):
        return True
    return any(_is_thin_archive(path) for path in linked if path.endswith(".a"))


def _is_thin_archive(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(7) == b"!<thin>"


def _is_current(found: Build) -> bool:
    is_same = all(file_version(path) == version for path, version in found.inputs.items())
    return is_same and os.path.exists(found.path)


def _compile(objects: Mapping[Unit, str], folder: str) -> None:
    def compile(unit: Unit) -> None:
        cwd = folder if unit.language == "fortran" else None  # where module files go
        run([*unit.command(), "-c", "-o", objects[unit]], cwd)

    fortran = [unit for unit in objects if unit.language == "fortran"]
    _fortran.in_module_order(fortran, compile, folder)
    for unit in objects:
        if unit not in fortran:
            compile(unit)


def _files_read(units: Sequence[Unit], folder: str) -> list[str] | None:
    """Those that the key lacks, or None if they are unknown."""
    read = []
    for unit in filter(_is_gfortran, units):
        if (files := _fortran.files_read(unit, folder)) is None:
            return None
        read += [path for path in files if path != unit.path]
    return read


def _is_gfortran(unit: Unit) -> bool:
    return unit.language == "fortran" and toolchain.is_gnu(toolchain.compiler("fortran"))


def _key(sources: Sources, link: Sequence[Sequence[str]]) -> tuple[str, bool]:
    """The key, and whether it covers all that the sources include."""
    arguments = [word for part in link for word in part]
    # A library that appears earlier on the search path takes the place of the one that was read.
    candidates = [
        os.path.join(folder, f"lib{word[2:]}{suffix}")
        for folder in _library_folders(arguments)
        for word in arguments
        for suffix in (".so", ".dylib", ".a")
        if word.startswith("-l")
    ]
    fingerprints = [_fingerprint(unit) for unit in sources.units]
    key = cache.digest(
        fingerprints,
        arguments,
        list(filter(os.path.exists, candidates)),
        [Path(path).read_bytes() for path in _files_named([*link[0][1:], *sources.flags])],
        [os.environ.get(name) for name in _SEARCH_VARIABLES],
        platform.machine(),
        platform.libc_ver(),
    )
    return key, all(is_complete for _, is_complete in fingerprints)


def _files_named(flags: Sequence[str]) -> list[str]:
    """Those that a flag is or holds, as in `-specs=FILE` and `-Wl,--version-script,FILE`."""
    parts = [part for flag in flags for part in (flag, *re.split("^-T|[,=@]", flag))]
    return list(filter(os.path.isfile, dict.fromkeys(parts)))


def _fingerprint(unit: Unit) -> tuple[object, bool]:
    command = unit.command()
    context: list[object] = [command, toolchain.version(toolchain.compiler(unit.language))]
    if unit.language == "fortran":
        context += [(file, file_version(file)) for file in _fortran.visible_modules(unit)]
        context += [platform.node() for flag in command if flag.endswith("=native")]
        # gfortran's preprocessor does not follow `include` lines: see `files_read`.
        text = Path(unit.path).read_bytes() if _is_gfortran(unit) else run([*command, "-E"])
    else:
        # With every macro, so that the CPU counts under -march=native.
        text = run([*command, "-E", *(["-Xcompiler"] if unit.language == "cuda" else []), "-dD"])
    return (context, hashlib.sha256(text).digest()), not _ASSEMBLER_INCLUDE.search(text)


def _link_command(sources: Sources) -> tuple[list[str], list[str]]:
    """What comes before the object files, and what after."""
    present = {unit.language for unit in sources.units}
    language = next(each for each in ("cuda", "fortran", "c++", "c") if each in present)
    flags = [flag for flag in sources.flags if flag not in _FAST_MATH]
    links = [*sources.libraries, "-lm"]
    if language == "fortran" and "c++" in present:
        links.append("-lc++" if sys.platform == "darwin" else "-lstdc++")
    # What the linker found, the loader must find too.
    folders = [os.path.dirname(link) for link in links if os.path.isabs(link)]
    settings = [word for path in (*folders, *_library_folders(flags)) for word in ("-rpath", path)]
    settings.append("-t")  # prints each file that it reads
    if sys.platform == "linux":  # macOS binds names like this by itself
        # Or the library's own `step` or `index` would be the C library's function of that name.
        settings.append("-Bsymbolic")
    start = [*toolchain.compiler(language), *LANGUAGES[language].flags, "-shared"]
    return start, [*flags, *links, *linker_flags(*settings)]


def linker_flags(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-Xlinker", setting)]


def _library_folders(arguments: Sequence[str]) -> list[str]:
    from_variable = filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))
    return [*folders_after("-L", arguments), *map(os.path.abspath, from_variable)]
