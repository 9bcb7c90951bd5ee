"""Builds a shared library, or finds it in the cache.

A build's cache key is a hash of its preprocessed sources, its commands and its compilers. The
record under that key lists the other files that the compiler and the linker reported reading, and
the library is built again when one of them changes. If not all inputs can be listed, no record is
written, and the library is built afresh each time.
"""

import hashlib
import os
import platform
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from .._external.library import FileVersion, file_version
from . import cache, cpu_features, fortran, remedies, toolchain
from .sources import LIBRARY_SUFFIXES, Sources, Unit, folders_after
from .toolchain import LANGUAGES, CompileError, run

# On the linker's command line, these add code that flushes subnormals in the whole process.
_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_SEARCH_VARIABLES = ("LIBRARY_PATH", "LD_RUN_PATH", "CPATH")
# Inline assembly that reads a file, which the preprocessor does not see.
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?:incbin|include)\s*\\?"')


class Build(NamedTuple):
    path: str
    modules: dict[str, bytes]  # Fortran's module files, by name
    inputs: dict[str, FileVersion | None]


def build(
    sources: Sources, modules: Mapping[str, bytes] | None = None, compiled: Sequence[Unit] = ()
) -> Build:
    """`modules` are those of an earlier build, which Fortran sources may use.

    `compiled` are the sources of any object files among the libraries.
    """
    units = (*sources.units, *compiled)
    built = _cached_or_new(sources, modules, _link_command(sources, units))
    cpu_features.record(built.path, units)
    return built


def _cached_or_new(
    sources: Sources, modules: Mapping[str, bytes] | None, link: tuple[list[str], list[str]]
) -> Build:
    key, is_complete = _key(sources, link)
    if (record := cache.recall(key)) and _is_current(found := Build(*record)):
        return found
    with cache.scratch() as folder:
        fortran.write_modules(modules or {}, folder)
        objects = {unit: os.path.join(folder, f"{i}.o") for i, unit in enumerate(sources.units)}
        _compile(objects, folder)
        # Collect the module files before `_files_read` runs, since that writes them again, from the
        # preprocessed sources.
        made = fortran.modules_in(folder)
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
    # If the key has changed, a source was edited during the build, so the build is not recorded.
    if is_complete and key == _key(sources, link)[0]:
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

    fortran_units = [unit for unit in objects if unit.language == "fortran"]
    fortran.in_module_order(fortran_units, compile, folder)
    for unit in fortran_units:
        fortran.require_whole_lines(unit, folder)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {unit: pool.submit(compile, unit) for unit in objects if unit not in fortran_units}
    for unit, done in runs.items():
        try:
            done.result()
        except CompileError as error:
            raise remedies.with_flags_that_mend(error, unit, folder) from None


def _files_read(units: Sequence[Unit], folder: str) -> list[str] | None:
    """The files that gfortran read and that the key does not cover, or None if unknown."""
    read = []
    for unit in filter(_is_gfortran, units):
        if (files := fortran.files_read(unit, folder)) is None:
            return None
        read += [path for path in files if path != unit.path]
    return read


def _is_gfortran(unit: Unit) -> bool:
    return unit.language == "fortran" and toolchain.is_gnu(toolchain.compiler("fortran"))


def _key(sources: Sources, link: Sequence[Sequence[str]]) -> tuple[str, bool]:
    """The key, and whether it covers all that the sources include."""
    arguments = [word for part in link for word in part]
    # Which candidates exist is part of the key, since a new library earlier on the search path
    # would replace the one that was linked.
    candidates = [
        os.path.join(folder, f"lib{word[2:]}{suffix}")
        for folder in _library_folders(arguments)
        for word in arguments
        for suffix in (".so", ".dylib", ".a")
        if word.startswith("-l")
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        fingerprints = list(pool.map(_fingerprint, sources.units))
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
    """The existing files that flags name, as in `-specs=FILE` and `-Wl,--version-script,FILE`."""
    parts = [part for flag in flags for part in (flag, *re.split("^-T|[,=@]", flag))]
    return list(filter(os.path.isfile, dict.fromkeys(parts)))


def _fingerprint(unit: Unit) -> tuple[object, bool]:
    command = unit.command()
    context: list[object] = [command, toolchain.version(toolchain.compiler(unit.language))]
    if unit.language == "fortran":
        context += [(file, file_version(file)) for file in fortran.visible_modules(unit)]
        context += [platform.node() for flag in command if flag.endswith("=native")]
        # gfortran's preprocessor does not follow `include` lines: see `files_read`.
        text = Path(unit.path).read_bytes() if _is_gfortran(unit) else run([*command, "-E"])
    else:
        # `-dD` lists the macros too. Under -march=native they differ by CPU, and so does the key.
        text = run([*command, "-E", *(["-Xcompiler"] if unit.language == "cuda" else []), "-dD"])
    return (context, hashlib.sha256(text).digest()), not _ASSEMBLER_INCLUDE.search(text)


def _link_command(sources: Sources, units: Sequence[Unit]) -> tuple[list[str], list[str]]:
    """The parts of the link command before the object files and after them."""
    present = {unit.language for unit in units}
    language = next(each for each in ("cuda", "fortran", "c++", "c") if each in present)
    flags = [flag for flag in sources.flags if flag not in _FAST_MATH]
    links = [*sources.libraries, "-lm"]
    if language == "fortran" and "c++" in present:
        links.append("-lc++" if sys.platform == "darwin" else "-lstdc++")
    # Each folder in which the linker finds a library becomes an rpath, for the dynamic loader.
    folders = [os.path.dirname(link) for link in links if os.path.isabs(link)]
    folders = list(dict.fromkeys([*folders, *_library_folders(flags)]))
    settings = [word for path in folders for word in ("-rpath", path)]
    settings.append("-t")  # prints each file that it reads
    if sys.platform == "linux":  # macOS binds names like this by itself
        # Otherwise the library's calls of its own `step` or `index` would go to the C library's
        # function of that name.
        settings.append("-Bsymbolic")
    start = [*toolchain.compiler(language), *LANGUAGES[language].flags, "-shared"]
    return start, [*flags, *links, *linker_flags(*settings)]


def linker_flags(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-Xlinker", setting)]


def _library_folders(arguments: Sequence[str]) -> list[str]:
    from_variable = filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))
    return [*folders_after("-L", arguments), *map(os.path.abspath, from_variable)]
