"""Makes the library of one derivative, or finds it or its refusal in the build cache."""

import concurrent.futures
import contextlib
import functools
import math
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..._base.errors import Refusal
from ..._kernels.role import Role
from .._building import cache, cpu_features, toolchain
from .._building.build import build, linker_flags
from .._building.sources import Sources, Unit
from .._external.library import Library, file_version
from .._routines import routine as routines
from .._routines.routine import Routine
from . import (
    bitcode,
    driver,
    externals,
    global_variables,
    kernel,
    screening,
    tools,
    wheel,
    workarounds,
)
from .bitcode import SUPPORT, Module

T = TypeVar("T")

DEFAULT_TIME_LIMIT = 300.0
_NOTICE_SECONDS = 2.0  # a terminal is told of a build that takes longer

_HERE, _ROUTINES = Path(__file__).parent, Path(routines.__file__).parent
_FLAGS = ("-std=gnu11", "-fexceptions", "-U_FORTIFY_SOURCE")
_FLAGS += ("-iquote", str(SUPPORT), "-iquote", str(_ROUTINES / "generating"))  # type: ignore[assignment]
_RUNTIME = tuple(
    Unit(str(SUPPORT / f"{name}.c"), "c", ("-O2", *_FLAGS))
    for name in ("check", "inactive", "memory", "passes")
)
_REDIRECTED = {
    **dict.fromkeys(("malloc", "_Znwm", "_Znam"), "jaxbind_malloc"),
    **dict.fromkeys(("free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"), "jaxbind_free"),
    **dict.fromkeys(externals.ENDINGS, "jaxbind_stopped"),
    "calloc": "jaxbind_calloc",
    "realloc": "jaxbind_realloc",
}
_HARMLESS = re.compile(
    r"|warning: linking module .*|\d+ warnings? generated\."  # whatever the code is
    r"|'-[\w.-]+' is not a recognized feature .*"  # one that the CPU lacks anyway
    r"| caching call: .*"  # only says that a call's result is stored for the backward pass
    r"|warning: binary operator is integer and constant: .*"  # comes of -enzyme-loose-types
    r"|freeing without malloc .*"  # it leaves out the `free`, and memory.c makes up for that
)


_reading_symbols = threading.Lock()


class Interrupted(Refusal):
    """A refusal that may not recur, such as a timeout, and so is not stored in the cache."""


def library_of(routine: Routine, wanted: kernel.Wanted, is_standalone: bool = False) -> Library:
    """Builds and loads the library of `wanted.roles`. Raises a `Refusal` if Enzyme cannot make it.

    It needs the library `runtime()`, unless it is standalone.
    """
    interface = routine.interface
    if complex_variables := [s.title for s in interface.variables if s.storage.kind == "c"]:
        raise Refusal(f"its parameter {complex_variables[0]} is complex. Pass two real arrays.")
    active = driver.active_variables(interface, wanted.diff_arguments)

    def object_file(role: Role) -> str:
        make = functools.partial(generate, module.text, driver.contents_of(interface), active, role)
        return cache.stored(_cached(routine, (active, role), make), ".o")

    with notice(f"the {wanted.role} of {routine.name!r}"):
        module = module_of(routine)
        if wanted.role.order > 1:
            _require_no_shadows(module)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            libraries = list(threads.map(object_file, wanted.roles))
    called = set(screening.declared_functions(module.text)) - set(externals.ENDINGS)
    if any(name.startswith("_Fortran") for name in called):
        libraries += [tools.fortran_runtime(), "-lstdc++"]
    elif any(unit.language == "c++" for unit in routine.project.sources.units):
        libraries += ["-lstdc++"]
    path = linked(kernel.kernel_source(interface, module, wanted), libraries, is_standalone)
    cpu_features.record(path, routine.project.sources.units)
    return Library(path, None)


def linked(source: str, libraries: Sequence[str], is_standalone: bool = False) -> str:
    """Builds a library from the C source of kernels and from object files, and returns its path."""
    units = [Unit.of_text(source, "c", ["-O1", *_FLAGS]), *(_RUNTIME if is_standalone else ())]
    libraries = [*libraries, *([] if is_standalone else [runtime()])]
    # A JIT's code is not position independent, so the loader must patch it.
    flags = ("-pthread", *linker_flags("-z", "notext", "-z", "defs", "-S"))
    try:
        return build(Sources(tuple(units), flags, tuple(libraries))).path
    except toolchain.CompileError as error:
        if missing := re.search(r"undefined reference to `(.*)'", str(error)):
            raise Refusal(f"its derivative calls `{missing[1]}`, which has no source.") from None
        raise


def module_of(routine: Routine) -> Module:
    def make() -> Module:
        try:
            return bitcode.module_of(routine)
        finally:  # if the source has changed, the outcome must not be cached under the old key
            try:
                routine.project.require_unchanged()
            except Refusal as refusal:
                raise Interrupted(f"{refusal}. Make the routine again.") from None

    tools.wheel()  # without it, say so before all else
    return _cached(routine, "module", make)


def runtime() -> str:
    """The path of the library that runs and checks the passes of every derivative."""
    return _runtime_in(cache.folder())


@functools.cache
def _runtime_in(folder: Path) -> str:
    return build(Sources(_RUNTIME, ("-pthread",), ())).path


def _require_no_shadows(module: Module) -> None:
    """Enzyme would use a variable's one shadow for both orders."""
    for each in module.global_variables:
        if each.has_shadow:
            raise Refusal(
                f"it may write to the global, static or saved variable {each.title}, and then has "
                "only first derivatives. Make that a local variable or an argument."
            )


@contextlib.contextmanager
def notice(subject: str) -> Iterator[None]:
    text = f"jaxbind: Enzyme is building {subject}. That can take minutes, and is done only once."
    timer = threading.Timer(_NOTICE_SECONDS, print, [text], {"file": sys.stderr, "flush": True})
    if sys.stderr and sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _cached(routine: Routine, subject: object, make: Callable[[], T]) -> T:
    return cached((routine.project.parts, routine.tag, subject), make)


def cached(subject: object, make: Callable[[], T]) -> T:
    """Returns `make()` through the build cache, which also stores a `Refusal` that it raises."""

    def attempt() -> tuple[T | None, str]:
        try:
            return make(), ""
        except Interrupted:
            raise
        except Refusal as refusal:
            return None, str(refusal)

    versions = (tools.WHEEL_VERSION, _code_version())
    key = cache.digest("enzyme", subject, versions)
    made, reason = cache.remembered(key, attempt)
    if made is None:
        raise Refusal(reason)
    return made


@functools.cache
def _code_version() -> str:
    return cache.code_version(_HERE) + cache.code_version(_ROUTINES)


def generate(
    module: str, contents: driver.Contents, active: Sequence[int], role: Role, options: str = ""
) -> bytes:
    """Runs Enzyme, and returns the contents of an object file with the derivative.

    `options` are further settings for LLVM.
    """
    extension = tools.wheel()
    # Enzyme and the code generator add calls of their own, into the last two.
    libraries = [*_placeholders(module), "libgcc_s.so.1", "libstdc++.so.6"]
    if role.is_reverse:
        module = workarounds.with_phis_shielded(module)
    with cache.scratch() as folder:
        primal, requests, whole, output = (
            Path(folder, name) for name in ("primal.ll", "requests.ll", "linked.bc", "output.o")
        )
        primal.write_text(module, "latin-1")
        # Checking at run time whether a pointer has a shadow is slower, and seldom needed.
        for runtime_activity in (False, True):
            requests.write_text(driver.requests(contents, active, role, runtime_activity))
            toolchain.run([tools.llvm("llvm-link"), str(primal), str(requests), "-o", str(whole)])
            settings = f"{workarounds.settings(module, role, runtime_activity)} {options}"
            arguments = [extension, _symbol_offsets(extension), settings, str(whole), str(output)]
            status, messages = _run_wheel([*arguments, *libraries])
            if "Mismatched activity" not in messages:
                break
        if complaints := [line for line in messages.splitlines() if not _HARMLESS.fullmatch(line)]:
            raise Refusal(_explained(complaints))
        if status:
            raise Refusal(f"Enzyme crashed, with status {status}.")
        exported = {
            s: kernel.suffixed(s, role) for s in (driver.DERIVATIVE, global_variables.TABLE)
        }
        edits = [f"--redefine-sym={old}={new}" for old, new in (_REDIRECTED | exported).items()]
        edits += [f"--keep-global-symbol={name}" for name in exported]
        toolchain.run([tools.llvm("llvm-objcopy"), *edits, str(output)])
        return output.read_bytes()


def _placeholders(module: str) -> list[str]:
    """A library with a dummy definition of each symbol that the module lacks, for the wheel's JIT.

    The JIT must resolve them, but none is ever called.
    """
    names = [*screening.declared_functions(module), *screening.declared_variables(module)]
    names = sorted(name for name in names if name.startswith(("_Fortran", "_Z", "__", "jaxbind")))
    text = "".join(f'char name{i} __asm__("{name}") = 1;\n' for i, name in enumerate(names))
    return [build(Sources((Unit.of_text(text, "c"),), (), ())).path] if names else []


def _symbol_offsets(extension: str) -> str:
    def read() -> str:
        table = toolchain.run([tools.llvm("llvm-nm"), "--no-sort", "--defined-only", extension])
        ends = [table.index(f" {name}\n".encode()) for name in wheel.SYMBOLS]
        return " ".join(table[end - 18 : end - 2].decode() for end in ends)

    key = cache.digest("places", extension, file_version(extension), wheel.SYMBOLS)
    with _reading_symbols:  # it takes a second, so one thread does it for all
        return cache.remembered(key, read)


def _run_wheel(arguments: Sequence[str]) -> tuple[int, str]:
    limit = _time_limit()
    command = [sys.executable, "-I", "-S", wheel.__file__, *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise Interrupted(
            f"Enzyme had not finished after {limit:g} s. To wait longer, set the environment "
            "variable JAXBIND_ENZYME_TIMEOUT to a number of seconds."
        ) from None
    if -done.returncode in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        raise Interrupted("Enzyme's process was ended, perhaps for lack of memory.")
    if b"Traceback (most recent call last)" in done.stderr:
        last_line = done.stderr.decode(errors="replace").splitlines()[-1]
        raise Interrupted(f"Enzyme's wheel has failed: {last_line}")
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def _time_limit() -> float:
    text = os.environ.get("JAXBIND_ENZYME_TIMEOUT") or str(DEFAULT_TIME_LIMIT)
    try:
        if 0 < float(text) < math.inf:
            return min(float(text), 1e6)  # as long as `subprocess` can wait
    except ValueError:
        pass
    raise ValueError(f"JAXBIND_ENZYME_TIMEOUT must be a positive number of seconds, not {text!r}.")


def _explained(complaints: Sequence[str]) -> str:
    """Picks the error out of Enzyme's output, which may start with the IR of whole functions."""
    text = re.sub(r"in Mode: \w+\n", "", "\n".join(complaints))
    found = re.search(
        r"^(?:error|warning): (.*?):(\d+):\d+: (?:in function .*?: )?(.*)", text, re.M
    )
    place = screening.at(found[1], int(found[2])) if found and int(found[2]) else ""
    place = "" if found and "_enzyme/support/" in found[1] else place
    said = re.search(r"^.*(?:Assertion|LLVM ERROR|error:|warning:).*", text, re.M)
    words = found[3] if found else said[0] if said else complaints[-1]
    if cause := re.search(r"\b(?:[Cc]annot (?:handle|deduce|compute)|Illegal) .*", text):
        words = cause[0]
    return f"Enzyme cannot handle the code{place}. It says: {words.removeprefix('Enzyme: ')[:300]}"
