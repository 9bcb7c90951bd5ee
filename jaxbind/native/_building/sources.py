"""What to build: the arguments of `compile`, validated, and with absolute paths."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import cache, toolchain
from .toolchain import FIXED_FORM, LANGUAGES, language_of

SourceCode = str | os.PathLike[str] | Sequence[os.PathLike[str]]

LIBRARY_SUFFIXES = (".a", ".o", ".so", ".dylib")

_MAX_RESPONSE_DEPTH = 16
_FOLDER_OPTIONS = ("-I", "-L", "-isystem", "-iquote", "-idirafter")
_FILE_OPTIONS = ("-include", "-imacros")
_MODULE_FOLDER = re.compile(r"(?:-J|-module-dir)(.*)", re.S)
# These suit a program or a finished library. They would hide a routine, or keep it from linking.
_NOT_FOR_ROUTINES = re.compile(
    r"-fvisibility=\w+|-flto.*|-f(no-)?(pie|PIE)|-fno-(pic|PIC)|-(no-)?pie"
)


def include_dir() -> str:
    """The folder to give a compiler for `#include <jaxbind/kernel.h>`.

    Example:
        >>> flags = ["-I", jaxbind.native.include_dir()]
    """
    return str(Path(__file__).resolve().parents[2] / "include")


class Unit(NamedTuple):
    """One source file. It is compiled where it is, so that it finds the files beside it."""

    path: str
    language: str
    flags: tuple[str, ...] = ()
    is_library: bool = False  # it is only linked, and no routine's declaration is read from it

    @classmethod
    def of_text(cls, text: str, language: str, flags: Sequence[str] = ()) -> "Unit":
        path = cache.stored(text.encode(), LANGUAGES[language].suffixes[0])
        return cls(path, language, tuple(flags))

    def command(self, compiler: Sequence[str] | None = None) -> list[str]:
        """The compiler's command for this file. The caller adds the action, such as `-c`."""
        compiler = compiler or toolchain.compiler(self.language)
        folder, suffix = os.path.dirname(self.path), os.path.splitext(self.path)[1]
        flags = [*LANGUAGES[self.language].flags, f"-I{include_dir()}"]
        # Nobody sees the warnings of a build that succeeds, and they would bury an error.
        if not any(flag.startswith(("-Werror", "-pedantic-errors")) for flag in self.flags):
            flags.append("-w")
        kind, last = self.language, ["-idirafter", folder]
        if self.language == "cuda":
            kind, last = "cu", [f"-I{folder}"]
        elif self.language == "fortran":
            is_preprocessed = suffix != suffix.lower() or suffix == ".fpp"
            kind, last = "f95-cpp-input" if is_preprocessed else "f95", [f"-I{folder}"]
            if not {"-ffixed-form", "-ffree-form"} & set(self.flags):
                flags.append("-ffixed-form" if suffix.lower() in FIXED_FORM else "-ffree-form")
            # This accepts what older compilers did, such as an array where a number is declared.
            if suffix.lower() in FIXED_FORM and toolchain.is_gnu(compiler):
                flags += [] if any(f.startswith("-std=") for f in self.flags) else ["-std=legacy"]
        elif self.language == "c++" and toolchain.is_gnu(compiler):
            # Otherwise all libraries in the process would share the first one's inline variables.
            flags.append("-fno-gnu-unique")
        return [*compiler, *flags, *self.flags, *last, "-x", kind, self.path]


class Sources(NamedTuple):
    units: tuple[Unit, ...]
    flags: tuple[str, ...]  # for the linker; each unit has its own
    libraries: tuple[str, ...]  # arguments of the linker

    @classmethod
    def of(
        cls, source: Any, language: str | None, flags: Sequence[str], libraries: Sequence[str]
    ) -> "Sources":
        """Takes what `with_absolute_paths` returns."""
        if language is not None and language not in LANGUAGES:
            raise _unknown(language)
        kept, more, links = [], [], []
        for before, word in zip(["", *flags], flags):
            is_input = os.path.isabs(word) and before not in (*_FILE_OPTIONS, *_FOLDER_OPTIONS)
            if is_input and (other := language_of(os.path.splitext(word)[1])):
                more.append((word, other))
            elif is_input and word.endswith(LIBRARY_SUFFIXES):
                links.append(word)
            else:
                kept.append(word)
        if isinstance(source, str):
            units = [Unit.of_text(source, language or "c", kept)]
        else:
            paths = source if isinstance(source, list) else [source]
            units = [Unit(str(path), _language(path, language), tuple(kept)) for path in paths]
        units += [Unit(path, other, tuple(kept)) for path, other in more]
        for name in libraries:
            # The linker's driver would compile a source too, but not tell which headers it read.
            other = language_of(os.path.splitext(name)[1])
            if not (other and os.path.isabs(name)):
                links.append(name if os.path.isabs(name) else f"-l{name}")
            elif all(name != unit.path for unit in units):
                units.append(Unit(name, other, tuple(kept), is_library=True))
        for unit in units:
            require_line_feeds(unit)
        return cls(tuple(dict.fromkeys(units)), tuple(kept), tuple(links))


def with_absolute_paths(
    source: SourceCode, flags: Sequence[str], libraries: Sequence[str]
) -> dict[str, Any]:
    """These arguments with absolute paths, so that a pickle means the same in any directory."""
    for keyword, value in (("flags", flags), ("libraries", libraries)):
        if isinstance(value, str):
            raise TypeError(
                f"{keyword} must be a list of strings, as in {keyword}={value.split()}."
            )
    if isinstance(source, str):
        is_file_name = language_of(os.path.splitext(source)[1]) and (
            len(source.split()) == 1 or os.path.isfile(source)
        )
        if is_file_name or os.path.isdir(source):
            raise ValueError(f"A string is source code. For a file, pass pathlib.Path({source!r}).")
    elif isinstance(source, os.PathLike):
        source = Path(source).absolute()
    elif isinstance(source, list | tuple) and source:
        source = [Path(path).absolute() for path in source]
    else:
        raise TypeError(f"source must be a string, a path or a list of paths, not {source!r}.")
    names = map(os.fspath, libraries)
    return {
        "source": source,
        "flags": absolute_flags(list(map(os.fspath, flags))),
        "libraries": [os.path.abspath(name) if _is_file_name(name) else name for name in names],
    }


def absolute_flags(flags: Sequence[str], directory: str = "") -> list[str]:
    """The flags with their paths made absolute, counting from `directory` or the current one."""
    words = _with_response_files(flags, directory)
    # jaxbind writes module files into a folder of its own, so it only reads those of this one.
    words = [
        f"-I{found[1]}" if (found := _MODULE_FOLDER.fullmatch(word)) else word for word in words
    ]
    return [_absolute_flag(*pair, directory) for pair in zip(["", *words], words)]


def for_routines(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if not _NOT_FOR_ROUTINES.fullmatch(flag)]


def folders_after(option: str, words: Sequence[str]) -> list[str]:
    pairs = zip(words, [*words[1:], ""])
    return [word.removeprefix(option) or after for word, after in pairs if word.startswith(option)]


def _with_response_files(words: Sequence[str], directory: str, depth: int = 0) -> list[str]:
    """Replaces each `@FILE` by the flags in that file, as a compiler would."""
    if depth > _MAX_RESPONSE_DEPTH:
        raise ValueError(f"The response files in flags name each other in a circle: {words}.")
    expanded = []
    for before, word in zip(["", *words], words):
        file = Path(directory, word[1:])
        if word.startswith("@") and not before.startswith("-X") and os.path.isfile(file):
            expanded += _with_response_files(shlex.split(file.read_text()), directory, depth + 1)
        else:
            expanded.append(word)
    return expanded


def _absolute_flag(before: str, word: str, directory: str) -> str:
    path = os.path.join(directory, word)
    if before in _FOLDER_OPTIONS or (not word.startswith("-") and os.path.isfile(path)):
        return os.path.abspath(path)
    for option in _FOLDER_OPTIONS:
        if word.startswith(option) and word != option:
            return option + os.path.abspath(os.path.join(directory, word.removeprefix(option)))
    return word


def _is_file_name(library: str) -> bool:
    return os.sep in library or library.endswith(LIBRARY_SUFFIXES)


def _language(path: Path, language: str | None) -> str:
    path.stat()  # a missing file raises here, with a clearer error than the compiler's
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Only `routine` takes one, and not in a list.")
    if found := language or (language_of(path.suffix) if path.suffix else "c"):
        return found
    raise _unknown(path.suffix)


def require_line_feeds(unit: Unit) -> None:
    """gfortran joins lines that end in CR alone, so a comment would swallow the code after it."""
    if unit.language == "fortran" and re.search(rb"\r[^\r\n\0]", Path(unit.path).read_bytes()):
        raise ValueError(
            f"{unit.path} has lines that end in a carriage return alone. Save it with LF or CRLF "
            "line ends."
        )


def _unknown(name: str) -> ValueError:
    return ValueError(
        f"language must be one of {list(LANGUAGES)}, not {name!r}. Build other languages into a "
        "shared library, and use jaxbind.native.load."
    )
