"""Makes the library of one derivative, or finds it or its refusal in the build cache."""

import functools
import math
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..._base.errors import Refusal
from ..._kernels.role import Role
from .._building import cache, toolchain
from .._building.build import build, linker_flags
from .._building.sources import Sources, Unit
from .._external.library import Library, file_version
from .._routines import routine as routines
from .._routines.project import guarded
from .._routines.routine import Routine
from . import bitcode, driver, kernel, screening, tools, wheel

T = TypeVar("T")

DEFAULT_TIME_LIMIT = 300.0

_HERE, _ROUTINES = Path(__file__).parent, Path(routines.__file__).parent
_SUPPORT = _HERE / "support"
_ALLOCATORS = {
    **dict.fromkeys(("malloc", "_Znwm", "_Znam"), "jaxbind_malloc"),
    **dict.fromkeys(("free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"), "jaxbind_memory_free"),
    "calloc": "jaxbind_calloc",
    "realloc": "jaxbind_realloc",
}
_HARMLESS = re.compile(
    r"|warning: linking module .*|\d+ warnings? generated\."  # whatever the code is
    r"|'-[\w.-]+' is not a recognized feature .*"  # one that the CPU lacks anyway
    r"| caching call: .*"  # only says that a call's result is stored for the backward pass
    r"|freeing without malloc .*"  # it leaves out the `free`, and memory.c makes up for that
)


class _Interrupted(Refusal):
    """A refusal that may not recur, such as a timeout, and so is not stored in the cache."""


def library_of(routine: Routine, wanted: kernel.Wanted) -> Library:
    """Builds and loads one derivative's library. Raises a `Refusal` if Enzyme cannot make it."""
    if complex_variables := [s.title for s in routine.interface.variables if s.storage.kind == "c"]:
        raise Refusal(f"its parameter {complex_variables[0]} is complex. Pass two real arrays.")
    active = driver.active_variables(routine.interface, wanted.diff_arguments)
    code = _cached(routine, (active, wanted.role), lambda: _generate(routine, active, wanted.role))
    flags = ["-O1", "-std=gnu11", "-fexceptions"]
    flags += ["-iquote", str(_SUPPORT), "-iquote", str(_ROUTINES / "generating")]
    units = (Unit.of_text(kernel.kernel_source(routine.interface, wanted), "c", flags),)
    languages = {unit.language for unit in routine.project.sources.units}
    libraries = [cache.stored(code, ".o"), _support(), *routine.project.sources.libraries]
    libraries += [tools.fortran_runtime()] if "fortran" in languages else []
    libraries += ["-lstdc++"] if languages & {"c++", "fortran"} else []
    # A JIT's code is not position independent, so the loader must patch it.
    settings = ["-z", "notext", "-z", "defs", "-S"]
    folders = [flag for flag in routine.project.sources.flags if flag.startswith(("-L", "-l"))]
    sources = Sources(units, tuple(linker_flags(*settings)), (*libraries, *folders))
    try:
        return Library(build(guarded(sources)).path, None)
    except toolchain.CompileError as error:
        if missing := re.search(r"undefined reference to `(.*)'", str(error)):
            raise Refusal(f"its derivative calls `{missing[1]}`: add that to libraries=.") from None
        raise


def epsilon_of(routine: Routine) -> float:
    """The epsilon of the narrowest float that the routine uses, even if only internally."""
    is_single = re.search(r"^  .*\bfloat\b", _module(routine), re.M)
    return 2.0**-23 if is_single else 2.0**-52


def _module(routine: Routine) -> str:
    def make() -> str:
        try:
            return bitcode.module_of(routine)
        finally:  # if the source has changed, the outcome must not be cached under the old key
            try:
                routine.project.require_unchanged()
            except Refusal as refusal:
                raise _Interrupted(f"{refusal}. Make the routine again.") from None

    return _cached(routine, "module", make)


def _cached(routine: Routine, subject: object, make: Callable[[], T]) -> T:
    """Returns `make()` through the build cache, which also stores a `Refusal` that it raises."""

    def attempt() -> tuple[T | None, str]:
        try:
            return make(), ""
        except _Interrupted:
            raise
        except Refusal as refusal:
            return None, str(refusal)

    versions = (tools.WHEEL_VERSION, _code_version())
    key = cache.digest("enzyme", routine.project.build.path, routine.tag, subject, versions)
    made, reason = cache.remembered(key, attempt)
    if made is None:
        raise Refusal(reason)
    return made


@functools.cache
def _code_version() -> str:
    return cache.code_version(_HERE) + cache.code_version(_ROUTINES)


def _support() -> str:
    units = tuple(Unit(str(_SUPPORT / name), "c") for name in ("inactive.c", "memory.c"))
    return build(Sources(units, ("-pthread",), ())).path


def _generate(routine: Routine, active: Sequence[int], role: Role) -> bytes:
    """Runs Enzyme, and returns the contents of an object file with the derivative."""
    extension = tools.wheel()
    module = _module(routine)
    libraries = [routine.project.build.path, _placeholders(module)]
    with cache.scratch() as folder:
        primal, requests, linked, output = (
            Path(folder, name) for name in ("primal.ll", "requests.ll", "linked.bc", "output.o")
        )
        primal.write_text(module, "latin-1")
        # Checking at run time whether a pointer has a shadow is slower, and seldom needed.
        for runtime_activity in (False, True):
            requests.write_text(driver.requests(routine.interface, active, role, runtime_activity))
            toolchain.run([tools.llvm("llvm-link"), str(primal), str(requests), "-o", str(linked)])
            settings = _settings(role, runtime_activity)
            arguments = [extension, _symbol_offsets(extension), settings, str(linked), str(output)]
            status, messages = _run_wheel([*arguments, *libraries])
            if "Mismatched activity" not in messages:
                break
        if complaints := [line for line in messages.splitlines() if not _HARMLESS.fullmatch(line)]:
            raise Refusal(_explained(complaints))
        if status:
            raise Refusal(f"Enzyme crashed, with status {status}.")
        renamed = [f"--redefine-sym={old}={new}" for old, new in _ALLOCATORS.items()]
        toolchain.run([tools.llvm("llvm-objcopy"), *renamed, str(output)])
        return output.read_bytes()


def _settings(role: Role, runtime_activity: bool) -> str:
    # With fast maths, LLVM would drop the tests for a zero tangent, and assume that nothing is NaN.
    settings = "-enzyme-fast-math=false"
    # Reverse mode loses cotangents if it recomputes a loop's temporary array instead of storing it.
    settings += " -enzyme-rematerialize=false"
    # These derivatives compare pointers on the tape that may never have been set, which LLVM may
    # compile into an endless loop. So the tape starts as zeros.
    if role.is_reverse and (runtime_activity or role.order > 1):
        settings += " -enzyme-zero-cache"
    return settings


def _placeholders(module: str) -> str:
    """A library with a dummy definition of each symbol that the module lacks, for the wheel's JIT.

    The JIT must resolve them, but none is ever called.
    """
    names = [*screening.declared_functions(module), *screening.declared_variables(module)]
    names = sorted(name for name in names if name.startswith(("_Fortran", "_Z", "__", "jaxbind")))
    text = "".join(f'char name{i} __asm__("{name}") = 1;\n' for i, name in enumerate(names))
    return build(Sources((Unit.of_text(text, "c"),), (), ())).path


def _symbol_offsets(extension: str) -> str:
    def read() -> str:
        table = toolchain.run([tools.llvm("llvm-nm"), "--no-sort", "--defined-only", extension])
        ends = [table.index(f" {name}\n".encode()) for name in wheel.SYMBOLS]
        return " ".join(table[end - 18 : end - 2].decode() for end in ends)

    key = cache.digest("places", extension, file_version(extension), wheel.SYMBOLS)
    return cache.remembered(key, read)


def _run_wheel(arguments: Sequence[str]) -> tuple[int, str]:
    limit = _time_limit()
    command = [sys.executable, "-I", "-S", wheel.__file__, *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise _Interrupted(
            f"Enzyme had not finished after {limit:g} s. To wait longer, set the environment "
            "variable JAXBIND_ENZYME_TIMEOUT to a number of seconds."
        ) from None
    if -done.returncode in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        raise _Interrupted("Enzyme's process was ended, perhaps for lack of memory.")
    if b"Traceback (most recent call last)" in done.stderr:
        last_line = done.stderr.decode(errors="replace").splitlines()[-1]
        raise _Interrupted(f"Enzyme's wheel has failed: {last_line}")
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
    said = re.search(r"^.*(?:Assertion|LLVM ERROR|error:|warning:).*", text, re.M)
    words = found[3] if found else said[0] if said else complaints[-1]
    return f"Enzyme cannot handle the code{place}. It says: {words.removeprefix('Enzyme: ')[:300]}"
