"""Symbols that nothing defines. They are an obstacle only to a routine that reaches them.

A library with an undefined symbol cannot be loaded, so each gets a stub. Whether a routine reaches
one is asked of the linker, which drops every function that the routine cannot call.
"""

import re
import sys
from collections.abc import Collection, Mapping, Sequence

from ..._base.errors import Refusal
from . import cache, toolchain
from .build import Build, build, linker_flags
from .sources import Sources, Unit
from .toolchain import CompileError

_STRICT = tuple(linker_flags("-z", "defs", "--no-demangle")) if sys.platform == "linux" else ()
_REFERENCE = re.compile(
    r"in function `(?P<function>[^'\n]+)':"
    r"|(?:(?P<file>[^\s:]+):[^\s]*: )?(?:more )?undefined references? to `(?P<symbol>[^'\n]+)'"
)


def with_sections(unit: Unit) -> Unit:
    """With these flags, the linker can drop single functions and variables. flang lacks them."""
    if unit.language == "fortran" and not toolchain.is_gnu(toolchain.compiler("fortran")):
        return unit
    return unit._replace(flags=(*unit.flags, "-ffunction-sections", "-fdata-sections"))


def build_with_stubs(
    sources: Sources, absent: Collection[str] = (), compiled: Sequence[Unit] = ()
) -> tuple[Build, set[str]]:
    """Builds the library with a stub for each of `absent` and each undefined symbol.

    Returns the names of all the stubs too. `compiled` is as for `build`.
    """

    def attempt(names: set[str]) -> tuple[Build, set[str]]:
        units = (*sources.units, *stubs(names))
        return build(
            Sources(units, (*sources.flags, *_STRICT), sources.libraries), None, compiled
        ), names

    try:
        return attempt(set(absent))
    except CompileError as error:
        if not (callers := callers_in(error)):
            raise
    return attempt({*absent, *callers})


def stubs(names: Collection[str]) -> list[Unit]:
    lines = [
        f'__attribute__((visibility("hidden"))) void stub{i}(void) __asm__("{name}");\n'
        f"void stub{i}(void) {{ __builtin_abort(); }}\n"
        for i, name in enumerate(sorted(names))
    ]
    return [Unit.of_text("".join(lines), "c")] if lines else []


def reached(
    sources: Sources,
    missing: Collection[str],
    modules: Mapping[str, bytes],
    compiled: Sequence[Unit] = (),
) -> dict[str, str]:
    """Those of `missing` that the kernels among `sources` can reach, each with its caller."""
    script = cache.stored(b"{ global: jaxbind_*; local: *; };", ".map")
    # A wrapped symbol stays undefined even if a library of the system has one of that name.
    settings = ["--gc-sections", f"--version-script={script}"]
    settings += [f"--wrap={name}" for name in sorted(missing)]
    flags = (*sources.flags, *_STRICT, *linker_flags(*settings))
    try:
        build(Sources(sources.units, flags, sources.libraries), modules, compiled)
    except CompileError as error:
        if not (callers := callers_in(error)):
            raise
        return {name.removeprefix("__wrap_"): caller for name, caller in callers.items()}
    return {}


def refuse(callers: Mapping[str, str]) -> None:
    if callers:
        (symbol, caller), *others = callers.items()
        more = f" So are {', '.join(f'`{name}`' for name, _ in others[:10])}." * bool(others)
        raise Refusal(
            f"{caller} refers to `{symbol}`, which is not defined.{more} Add its file to the "
            "source, or its library to libraries=."
        )


def callers_in(error: CompileError) -> dict[str, str]:
    """For each undefined symbol in the linker's output, the first function that refers to it."""
    callers, function = dict[str, str](), ""
    for found in _REFERENCE.finditer(error.output):
        if found["symbol"]:
            place = [f"`{function}`"] * bool(function) + [found["file"]] * bool(found["file"])
            callers.setdefault(found["symbol"], " in ".join(place) or "its source")
        else:
            function = found["function"]
    return callers
