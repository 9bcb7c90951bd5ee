"""Compiles kernels from source, into a cache that several processes can share."""

import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ._library import Library


class _Language(NamedTuple):
    variables: tuple[str, ...]  # the environment variables that name the compiler
    compiler: str
    suffixes: tuple[str, ...]
    flags: tuple[str, ...]
    keep_macros: tuple[str, ...] = ("-dD",)


_LANGUAGES = {
    "c": _Language(("CC",), "cc", (".c",), ("-O3", "-fPIC")),
    "c++": _Language(
        ("CXX",), "c++", (".cc", ".cpp", ".cxx", ".C"), ("-O3", "-fPIC", "-std=c++17")
    ),
    "cuda": _Language(
        ("NVCC", "CUDACXX"), "nvcc", (".cu",), ("-Xcompiler", "-fPIC,-O3"), ("-Xcompiler", "-dD")
    ),
}
_SUFFIXES = {suffix: spec for spec in _LANGUAGES.values() for suffix in spec.suffixes}


def include_dir() -> str:
    """The folder to give a compiler for `#include <jaxbind/kernel.h>`."""
    return str(Path(__file__).resolve().parents[1] / "include")


def compile(
    source: str | os.PathLike[str],
    *,
    language: str | None = None,
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> Library:
    """Compile and load a library, whose kernels become attributes: `compile(source).negate`.

    The compiler is `$CC`, `$CXX`, or for CUDA `$NVCC` or `$CUDACXX`. Builds are cached by content,
    included headers too, in `$JAXBIND_CACHE_DIR`, by default `~/.cache/jaxbind`.

    Args:
        source: The code as a string, or the `pathlib.Path` of a file.
        language: `"c"`, `"c++"` or `"cuda"`. By default a file's suffix tells, and a string is C.
        flags: Arguments for the compiler, one in each string. No shell reads them.
        libraries: Names to link, as in `["fftw3"]`, or the paths of library files.
    """
    remake = functools.partial(compile, **locals())
    for keyword, value in (("flags", flags), ("libraries", libraries)):
        if isinstance(value, str):
            raise TypeError(
                f"{keyword} must be a list of strings, as in {keyword}={value.split()}."
            )
    options = [f"-I{include_dir()}", *map(os.fspath, flags)]
    if isinstance(source, str):
        if os.path.splitext(source)[1] in _SUFFIXES and len(source.split()) == 1:
            raise ValueError(f"A string is source code. For a file, pass pathlib.Path({source!r}).")
        text, suffix = source.encode(), ""
    else:
        file = Path(source).resolve()
        text, suffix = _line_directive(file) + file.read_bytes().removeprefix(BOM_UTF8), file.suffix
        options.append(f"-I{file.parent}")
    spec = _language(language, suffix)
    command = [*_compiler(spec), *spec.flags]
    links = _link_arguments(options, [*map(os.fspath, libraries), "m"])

    cache = _cache_dir()
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=cache, prefix="build-") as scratch:
        unit = Path(scratch, "kernel" + spec.suffixes[0])
        unit.write_bytes(text)
        # With every macro, so that the headers count, and the CPU under -march=native.
        expanded = _run([*command, str(unit), *options, "-E", *spec.keep_macros])
        target = cache / f"{_digest(expanded, scratch, command, [*options, *links])}.so"
        if not target.exists():
            built = Path(scratch, "kernel.so")
            _run([*command, str(unit), *options, "-shared", "-o", str(built), *links])
            built.replace(target)  # atomic: a racing process sees all of a build, or none
    return Library(str(target), remake)


def _language(name: str | None, suffix: str) -> _Language:
    if name is None and not suffix:
        return _LANGUAGES["c"]
    spec = _SUFFIXES.get(suffix) if name is None else _LANGUAGES.get(name)
    if spec is None:
        raise ValueError(
            f"language must be one of {list(_LANGUAGES)}, not {name or suffix!r}. Build other "
            "languages into a shared library, and use jaxbind.native.load."
        )
    return spec


def _line_directive(file: Path) -> bytes:
    """A copy is compiled, so that it cannot change after it is hashed. Errors name the original."""
    return b'#line 1 "%s"\n' % b"".join(b"\\%03o" % byte for byte in os.fsencode(file))


def _compiler(spec: _Language) -> list[str]:
    variable = next(filter(os.environ.get, spec.variables), spec.variables[0])
    command = shlex.split(os.environ.get(variable, "")) or [spec.compiler]
    if shutil.which(command[0]) is None:
        raise FileNotFoundError(
            f"jaxbind found no compiler {command[0]!r}. Install one, or set {variable} to it."
        )
    return command


def _link_arguments(options: list[str], libraries: list[str]) -> list[str]:
    links = [os.path.abspath(name) if _is_file_name(name) else f"-l{name}" for name in libraries]
    # What the linker found, the loader must find too.
    folders = [os.path.dirname(link) for link in links if os.path.isabs(link)]
    settings = [
        word for path in (*folders, *_library_folders(options)) for word in ("-rpath", path)
    ]
    if sys.platform == "linux":
        # Or the library's own `step` or `index` would call the C library's function of that name.
        settings.append("-Bsymbolic-functions")
    return [*links, *(word for setting in settings for word in ("-Xlinker", setting))]


def _is_file_name(library: str) -> bool:
    return os.sep in library or library.endswith((".a", ".o", ".so", ".dylib"))


def _library_folders(arguments: list[str]) -> list[str]:
    pairs = zip(arguments, [*arguments[1:], ""])
    return [os.path.abspath(word[2:] or after) for word, after in pairs if word.startswith("-L")]


def _cache_dir() -> Path:
    if folder := os.environ.get("JAXBIND_CACHE_DIR"):
        return Path(folder).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxbind").resolve()


def _digest(expanded: bytes, scratch: str, command: list[str], arguments: list[str]) -> str:
    digest = hashlib.sha256(expanded.replace(os.path.basename(scratch).encode(), b""))
    digest.update(repr((command, arguments, platform.machine(), platform.libc_ver())).encode())
    # Object files and static libraries end up inside the build.
    folders = _library_folders(arguments)
    names = [f"lib{argument[2:]}.a" for argument in arguments if argument.startswith("-l")]
    for file in (*arguments, *(os.path.join(folder, name) for folder in folders for name in names)):
        if os.path.isfile(file):
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:32]


def _run(command: list[str]) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        is_c = any(word.endswith("kernel.c") for word in command)
        hint = ' as C (for C++, pass language="c++")' if is_c else ""
        raise RuntimeError(
            f"jaxbind could not compile the kernel{hint}.\n"
            f"$ {shlex.join(command)}\n{done.stderr.decode(errors='replace')}"
        )
    return done.stdout
