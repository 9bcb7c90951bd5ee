"""Compiles kernels from source, into a cache that several processes can share."""

import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ._library import Library


class _Language(NamedTuple):
    variable: str  # the environment variable that names the compiler
    compiler: str
    suffixes: tuple[str, ...]
    flags: tuple[str, ...]


_LANGUAGES = {
    "c": _Language("CC", "cc", (".c",), ("-O3", "-fPIC")),
    "c++": _Language("CXX", "c++", (".cc", ".cpp", ".cxx", ".C"), ("-O3", "-fPIC", "-std=c++17")),
}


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

    The compiler is `$CC` or `$CXX`. Builds are cached by content, included headers too, in
    `$JAXBIND_CACHE_DIR`, by default `~/.cache/jaxbind`.

    Args:
        source: The code as a string, or the `pathlib.Path` of a file.
        language: `"c"` or `"c++"`. By default it follows a file's suffix, and is C for a string.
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
        text, suffix = source.encode(), ""
    else:
        file = Path(source).resolve()
        text, suffix = file.read_bytes(), file.suffix
        options.append(f"-I{file.parent}")
    spec = _language(language, suffix)
    command = [*_compiler(spec), *spec.flags]
    links = [_link_argument(os.fspath(library)) for library in (*libraries, "m")]

    cache = _cache_dir()
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=cache, prefix="build-") as scratch:
        unit = Path(scratch, "kernel" + spec.suffixes[0])
        unit.write_bytes(text)
        # With every macro, so that the headers count, and the CPU under -march=native.
        expanded = _run([*command, str(unit), *options, "-E", "-dD"])
        target = cache / f"{_digest(expanded, scratch, command, [*options, *links])}.so"
        if not target.exists():
            built = Path(scratch, "kernel.so")
            _run([*command, str(unit), *options, "-shared", "-o", str(built), *links])
            built.replace(target)  # atomic: a racing process sees all of a build, or none
    return Library(str(target), remake)


def _language(name: str | None, suffix: str) -> _Language:
    if name is None:
        return next((s for s in _LANGUAGES.values() if suffix in s.suffixes), _LANGUAGES["c"])
    if name not in _LANGUAGES:
        raise ValueError(
            f"language must be one of {list(_LANGUAGES)}, not {name!r}. Build other languages into "
            "a shared library, and use jaxbind.native.load."
        )
    return _LANGUAGES[name]


def _compiler(spec: _Language) -> list[str]:
    command = shlex.split(os.environ.get(spec.variable, "")) or [spec.compiler]
    if shutil.which(command[0]) is None:
        raise FileNotFoundError(
            f"jaxbind found no compiler {command[0]!r}. Install one, or set {spec.variable} to it."
        )
    return command


def _link_argument(library: str) -> str:
    return os.path.abspath(library) if os.sep in library else f"-l{library}"


def _cache_dir() -> Path:
    if folder := os.environ.get("JAXBIND_CACHE_DIR"):
        return Path(folder).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxbind").resolve()


def _digest(expanded: bytes, scratch: str, command: list[str], arguments: list[str]) -> str:
    digest = hashlib.sha256(expanded.replace(os.path.basename(scratch).encode(), b""))
    digest.update(repr((command, arguments, platform.machine(), platform.libc_ver())).encode())
    # Object files and static libraries end up inside the build.
    folders = [argument[2:] for argument in arguments if argument.startswith("-L")]
    names = [f"lib{argument[2:]}.a" for argument in arguments if argument.startswith("-l")]
    for file in (*arguments, *(os.path.join(folder, name) for folder in folders for name in names)):
        if os.path.isfile(file):
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:32]


def _run(command: list[str]) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(
            f'jaxbind could not compile the kernel (for C++, pass language="c++").\n'
            f"$ {shlex.join(command)}\n{done.stderr.decode(errors='replace')}"
        )
    return done.stdout
