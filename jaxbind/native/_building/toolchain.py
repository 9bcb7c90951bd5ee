"""The languages that jaxbind compiles, and their compilers."""

import functools
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple


class Language(NamedTuple):
    variables: tuple[str, ...]  # the environment variables that name the compiler
    compiler: str
    suffixes: tuple[str, ...]  # in any letter case; source in a string gets the first
    flags: tuple[str, ...]


_MAX_OUTPUT = 5000  # characters of a compiler's output in an error
FIXED_FORM = (".f", ".for", ".ftn", ".f77", ".fpp")
HEADERS = (".h", ".hh", ".hpp", ".hxx")
LANGUAGES = {
    "c": Language(("CC",), "cc", (".c", ".h"), ("-O3", "-fPIC")),
    "c++": Language(
        ("CXX",),
        "c++",
        (".cc", ".cpp", ".cxx", ".c++", *HEADERS[1:]),
        ("-O3", "-fPIC", "-std=c++17"),
    ),
    "fortran": Language(
        ("FC",), "gfortran", (".f90", ".f95", ".f03", ".f08", ".f18", *FIXED_FORM), ("-O3", "-fPIC")
    ),
    "cuda": Language(("NVCC", "CUDACXX"), "nvcc", (".cu",), ("-Xcompiler", "-fPIC,-O3")),
}


class CompileError(RuntimeError):
    """A compiler or a linker failed. `output` is all that it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def first_error(error: CompileError) -> str:
    """The compiler's own words, without the place that they are about."""
    errors = re.findall(r"\berror: (?!Semantic errors|Could not)(.*)", error.output, re.I)
    return re.sub(r" at \(\d\)", "", errors[0]) if errors else error.output.strip()[:300]


def language_of(suffix: str) -> str | None:
    if suffix == ".C":  # compilers treat a capital C as C++
        return "c++"
    return next((name for name, each in LANGUAGES.items() if suffix.lower() in each.suffixes), None)


def compiler(language: str) -> list[str]:
    variables = LANGUAGES[language].variables
    variable = next(filter(os.environ.get, variables), variables[0])
    command = shlex.split(os.environ.get(variable, "")) or [LANGUAGES[language].compiler]
    if (program := shutil.which(command[0])) is None:
        raise FileNotFoundError(
            f"jaxbind found no compiler {command[0]!r}. Install one, or set {variable} to it."
        )
    return [os.path.abspath(program), *command[1:]]


def has_compiler(language: str) -> bool:
    try:
        return bool(compiler(language))
    except FileNotFoundError:
        return False


def version(command: Sequence[str]) -> str:
    return _version(tuple(command), os.stat(command[0]).st_mtime_ns)


@functools.cache
def _version(command: tuple[str, ...], modified: int) -> str:
    done = subprocess.run([*command, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode(errors="replace")


def is_gnu(command: Sequence[str]) -> bool:
    return "Free Software Foundation" in version(command)


def binary_tool(name: str) -> str:
    if (program := shutil.which(name)) is None:
        raise FileNotFoundError(f"jaxbind needs the program {name!r} for this. Install binutils.")
    return program


def symbol_lister() -> list[str]:
    """`nm`, for Linux. Without a target, it would first load each compiler's plugin."""
    return [binary_tool("nm"), f"--target=elf64-{sys.byteorder}"]


def environment(command: Sequence[str]) -> list[object]:
    """What a compiler's result depends on, besides its command, its version and its files."""
    variables = [os.environ.get(name) for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")]
    is_native = any(flag.endswith("=native") for flag in command)
    return [*variables, platform.machine(), platform.node() * is_native]


def prerequisites(rule: bytes) -> list[str]:
    """The absolute paths in a rule for `make`, as a compiler writes one."""
    text = os.fsdecode(rule).replace("\\\n", " ").partition(": ")[2]
    words = re.findall(r"(?:\\[ #]|\S)+", text)
    paths = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
    return [path for path in paths if os.path.isabs(path)]


def run(command: Sequence[str], cwd: str | None = None) -> bytes:
    env = {**os.environ, "LANGUAGE": "C"}  # some of the messages are read, so they must be English
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=cwd, env=env)
    if done.returncode != 0:
        is_c = ("-x", "c") in itertools.pairwise(command)
        hint = ' as C (for C++, pass language="c++")' if is_c else ""
        if ("-x", "c++") in itertools.pairwise(command) and any(w.endswith(".C") for w in command):
            hint = ' as C++, which ".C" means (for C, pass language="c")'
        output = done.stderr.decode(errors="replace")
        shown = output[:_MAX_OUTPUT].rstrip() + "\n[...]" * (len(output) > _MAX_OUTPUT)
        raise CompileError(
            f"jaxbind could not compile the source{hint}.\n{shown}\n$ {shlex.join(command)}", output
        )
    return done.stdout
