"""Compiles a routine and all that it calls into one LLVM module, as Enzyme needs it."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._base.errors import Refusal
from .._building import cache, fortran, toolchain
from .._building.sources import Unit
from .._building.toolchain import CompileError, run
from .._routines.routine import Routine
from . import driver, externals, global_variables, indirect_calls, screening, tools, workarounds
from .global_variables import GlobalVariable

SUPPORT = Path(__file__).with_name("support")
# These change how fast the code runs, what is checked, or what is linked, but not what it means.
_DROPPED = re.compile(
    r"-(O|W|g|l|L|pedantic|pthread|fopenmp|ffast-math|funsafe-math|ffinite-math|fcheck|fbounds"
    r"|fbacktrace|ffpe-|fsanitize|flto|funroll|ftree-|fallow-|ffree-line-length|frecursive"
    r"|fmax-stack|fstack-|fimplicit-none|std=(f|legacy|gnu$)|fdec|fdollar-ok|fno-range-check"
    r"|f(function|data)-sections|fdiagnostics|fmax-errors)"
)
# Keeps LLVM from turning a loop into `memcpy`. Enzyme can see which type a loop copies, but not
# which type a `memcpy` copies.
_NO_MEMCPY = "-disable-loop-idiom-all"
_COMMON = ("-O2", "-w", "-gline-tables-only", "-ffp-contract=off", "-emit-llvm", "-c")
_CLANG = (
    *_COMMON,
    *("-fno-math-errno", "-U_FORTIFY_SOURCE", "-Xclang", "-disable-llvm-passes"),
    # A pass constructs its own copy of a function's static object, and memory.c frees that.
    *("-fno-threadsafe-statics", "-fno-c++-static-destructors"),
)
_FLANG = (
    *_COMMON,
    *("-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops", "-mllvm", _NO_MEMCPY),
    # Large local arrays go on the heap, as workarounds.py does for C's.
    *("-mmlir", "-fdynamic-heap-array", "-mmlir", "-fstack-array-size=64"),
    # Saved variables must keep the layout that they have in the routine's library.
    *("-mllvm", "-opt-disable=globalopt"),
)
# This pipeline does not vectorise. Enzyme's wheel does that after differentiating.
# Nothing catches an exception, since Enzyme's reverse mode fails on the code that cleans up after
# one. It fails the call, and memory.c does the cleaning up.
SIMPLIFY = (
    "-S",
    "-passes=function(lower-invoke),thinlto-pre-link<O2>",
    "-inline-threshold=1000",
    _NO_MEMCPY,
)
_ONLY_PRIMAL = (
    "-S",
    "-passes=internalize,globaldce",
    f"-internalize-public-api-list={driver.PRIMAL}",
)


class Module(NamedTuple):
    """A routine's LLVM IR, and what it shows.

    Attributes:
        text: The IR.
        global_variables: Those that the routine uses, in the order of their table.
        read_only: For each of the interface's variables, whether the routine never writes to it.
        epsilon: That of the narrowest float that the routine uses, even if only internally.
    """

    text: str
    global_variables: tuple[GlobalVariable, ...]
    read_only: tuple[bool, ...]
    epsilon: float


def module_of(routine: Routine) -> Module:
    """Raises a `Refusal` for code that Enzyme gets wrong."""
    whole = _linked(routine)
    # In a folder, the files that were not built may write any variable that they can name.
    visible = set(global_variables.defined(whole, True) if routine.project.is_partial else ())
    text = _reached(whole, visible)
    if (used := global_variables.originals(text, whole)) - visible:
        text = _reached(whole, visible | used)  # again, and this time they keep their layout
    if (moved := externals.with_memmove_substituted(text)) != text:
        text = _with_substitutes_linked(moved)
    text = indirect_calls.with_direct_calls(global_variables.with_visible(text, used))
    text = tools.filtered("opt", SIMPLIFY, text)
    text = workarounds.with_long_functions_inlined(text)
    screening.require_defined_variables(text, whole)
    screening.require_known_calls(text)
    read_only = global_variables.read_only_parameters(text)[driver.PRIMAL][1:]
    epsilon = epsilon_of(text)
    text, variables = global_variables.with_table(text, whole)
    text = workarounds.for_both_modes(externals.with_attributes(text))
    text = with_types(text, driver.contents_of(routine.interface))
    return Module(text, variables, tuple(read_only), epsilon)


def epsilon_of(text: str) -> float:
    return 2.0**-23 if re.search(r"^  .*\bfloat\b", text, re.M) else 2.0**-52


def _linked(routine: Routine) -> str:
    project, interface = routine.project, routine.interface
    primal = Unit.of_text(driver.primal_source(interface, routine.tag), "c", ["-std=gnu11"])
    own = [*project.sources.units, primal]
    callers = project.caller_units(interface, routine.tag)
    with cache.scratch() as folder:
        paths = _compile([*own, *callers], folder)
        # The caller of a static function includes that function's whole file, so its definitions
        # must override those of the first copy.
        again = [f"--override={paths[unit]}" for unit in callers]
        link = [tools.llvm("llvm-link"), "-S", *(paths[unit] for unit in own), *again]
        text = externals.with_substitutes(run(link).decode("latin-1"))
    # Enzyme marks its functions as always inlined, and aborts if they are also never inlined.
    return _with_substitutes_linked(workarounds.without("noinline|optnone", text))


def _with_substitutes_linked(text: str) -> str:
    substitutes = shared_bitcode(SUPPORT / "substitutes.c")
    return tools.filtered("llvm-link", ["-S", "--only-needed", "--internalize", substitutes], text)


def shared_bitcode(source: Path) -> str:
    """The path of the bitcode of one of our own C files, which may include those in support/."""

    def compile() -> bytes:
        with cache.scratch() as folder:
            (path,) = _compile([Unit(str(source), "c")], folder).values()
            return Path(path).read_bytes()

    versions = cache.code_version(SUPPORT), toolchain.version(tools.compiler("c"))
    key = cache.digest(source.read_bytes(), _CLANG, versions)
    return cache.stored(cache.remembered(key, compile), ".bc")


def _reached(whole: str, visible: Collection[str]) -> str:
    """What the routine reaches, simplified.

    The other routines are removed last, so that a variable becomes a constant only if none of them
    writes it.
    """
    text = tools.filtered("opt", SIMPLIFY, global_variables.with_visible(whole, visible))
    text = re.sub(r"^@llvm\.(global_[cd]tors|(compiler\.)?used) = .*", "", text, flags=re.M)
    return tools.filtered("opt", _ONLY_PRIMAL, text)


def _compile(units: Sequence[Unit], folder: str) -> dict[Unit, str]:
    paths = {unit: os.path.join(folder, f"{i}.bc") for i, unit in enumerate(units)}

    def compile(unit: Unit) -> None:
        is_fortran = unit.language == "fortran"
        flags = [flag for flag in unit.flags if not _DROPPED.match(flag)]
        command = unit._replace(flags=tuple(flags)).command(tools.compiler(unit.language))
        options = _FLANG if is_fortran else _CLANG
        run([*command, *options, "-o", paths[unit]], folder if is_fortran else None)

    fortran_units = [unit for unit in paths if unit.language == "fortran"]
    try:
        fortran.in_module_order(fortran_units, compile, folder)
        for unit in paths.keys() - fortran_units:
            compile(unit)
    except CompileError as error:
        details = str(error).partition("\n")[2]
        raise Refusal(f"LLVM's compiler, which Enzyme needs, rejects it:\n{details}") from None
    return paths


def with_types(text: str, contents: driver.Contents) -> str:
    kinds = iter(driver.type_attributes(contents, driver.pointers(contents, (), 0)))
    return re.sub(
        rf"^define .*@{driver.PRIMAL}\(.*",
        lambda line: re.sub(r"%[\w.]+(?=[,)])", lambda name: f"{next(kinds)} {name[0]}", line[0]),
        text,
        flags=re.M,
    )
