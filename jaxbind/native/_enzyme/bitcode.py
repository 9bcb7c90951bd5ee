"""Compiles a routine and all that it calls into one LLVM module, as Enzyme needs it."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import Refusal
from .._building import cache, fortran
from .._building.sources import Unit
from .._building.toolchain import CompileError, run
from .._routines.routine import Routine
from . import driver, externals, screening, tools

_SUPPORT = Path(__file__).with_name("support")
# These change how fast the code runs, what is checked, or what is linked, but not what it means.
_DROPPED = re.compile(
    r"-(O|W|g|l|L|pedantic|pthread|fopenmp|ffast-math|funsafe-math|ffinite-math|fcheck|fbounds"
    r"|fbacktrace|ffpe-|fsanitize|flto|funroll|ftree-|fallow-|ffree-line-length|frecursive"
    r"|fmax-stack|fstack-|fimplicit-none|std=(f|legacy|gnu$))"
)
# Keeps LLVM from turning a loop into `memcpy`. Enzyme can see which type a loop copies, but not
# which type a `memcpy` copies.
_NO_MEMCPY = "-disable-loop-idiom-all"
_COMMON = ("-O2", "-w", "-gline-tables-only", "-ffp-contract=off", "-emit-llvm", "-c")
_CLANG = (*_COMMON, "-fno-math-errno", "-U_FORTIFY_SOURCE", "-Xclang", "-disable-llvm-passes")
# Large local arrays go on the heap. Enzyme's run time grows with the size of an array on the stack,
# and each shadow of the array needs the same stack space again.
_FLANG = (
    *_COMMON,
    *("-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops", "-mllvm", _NO_MEMCPY),
    *("-mmlir", "-fdynamic-heap-array", "-mmlir", "-fstack-array-size=64"),
)
_LOCAL_ARRAY = re.compile(r"^  (%\S+) = alloca (\[.*\]), align (?:[1248]|16)$", re.M)
_MOST_ON_STACK = 256  # elements
# This pipeline does not vectorise. Enzyme's wheel does that after differentiating.
_SIMPLIFY = ("-passes=thinlto-pre-link<O2>", "-inline-threshold=1000", _NO_MEMCPY)


def module_of(routine: Routine) -> str:
    """Returns the routine's LLVM IR as text. Raises a `Refusal` for code that Enzyme gets wrong."""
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
        # Enzyme marks its functions as always inlined, and aborts if they are also never inlined.
        text = externals.with_own_rules(_without("noinline|optnone", run(link).decode("latin-1")))
        rules = [Unit(str(_SUPPORT / name), "c") for name in externals.sources_of_own_rules(text)]
        link = [tools.llvm("llvm-link"), "-S", *_compile(rules, folder).values()]
        text = whole = _filter(link, text, folder)

        # Simplify before the other routines are removed, so that a variable becomes a constant only
        # if no routine writes it.
        opt = [tools.llvm("opt"), "-S"]
        # In a folder, the files that were not built may write any variable that they can name.
        text = text if project.is_partial else _with_internal_variables(text)
        text = _filter([*opt, *_SIMPLIFY], text, folder)
        text = re.sub(r"^@llvm\.(global_[cd]tors|(compiler\.)?used) = .*", "", text, flags=re.M)
        only = ["-passes=internalize,globaldce", f"-internalize-public-api-list={driver.PRIMAL}"]
        text = _filter([*opt, *only], text, folder)
        screening.require_no_state(text, whole)
        text = _filter([*opt, *_SIMPLIFY], text, folder)
    screening.require_known_calls(text)
    text = _with_large_arrays_on_heap(text)
    # Enzyme assumes that a call which cannot throw returns, and would then drop the path that leads
    # to `stop`. Without `nounwind`, any call may throw.
    text = _without("nounwind", text).replace("= { }", '= { "jaxbind" }')
    text = _with_loops_kept(_with_loads_cached(externals.with_attributes(text)))
    return _with_types(text, routine)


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


def _filter(command: Sequence[str], text: str, folder: str) -> str:
    (path := Path(folder, "module.ll")).write_text(text, "latin-1")
    return run([*command, str(path)]).decode("latin-1")


def _without(attributes: str, text: str) -> str:
    group = r"^attributes #\d+ = .*"
    return re.sub(group, lambda m: re.sub(rf" ({attributes})\b", "", m[0]), text, flags=re.M)


def _with_internal_variables(text: str) -> str:
    linkage = r"(?:(?:common|weak|weak_odr|linkonce|linkonce_odr|dso_local|hidden|protected) )*"
    rest = r"((?:thread_local\S* )?(?:\w*unnamed_addr )?global .*?)(?:, comdat(?:\(\S+\))?)?"
    return re.sub(rf"^(@\S+ = ){linkage}{rest}(, align.*)?$", r"\1internal \2\3", text, flags=re.M)


def _with_large_arrays_on_heap(text: str) -> str:
    """Does for C's local arrays what `_FLANG` does for Fortran's."""

    def moved(function: re.Match[str]) -> str:
        body = function[0]
        for found in _LOCAL_ARRAY.finditer(body):
            name, kind = found.groups()
            if math.prod(map(int, re.findall(r"\[(\d+) x", kind))) > _MOST_ON_STACK:
                size = f"ptrtoint (ptr getelementptr ({kind}, ptr null, i64 1) to i64)"
                body = body.replace(found[0], f"  {name} = call ptr @malloc(i64 {size})")
                body = re.sub(rf".*@llvm\.lifetime\..* {re.escape(name)}\).*\n", "", body)
                body = body.replace("\n  ret ", f"\n  call void @free(ptr {name})\n  ret ")
        return body

    text = re.sub(r"^define .*?^}", moved, text, flags=re.M | re.S)
    for name, declaration in (("malloc", "noalias ptr @malloc(i64)"), ("free", "void @free(ptr)")):
        if f"@{name}(" in text and not re.search(rf"^(declare|define) .*@{name}\(", text, re.M):
            text += f"declare {declaration}\n"
    return text


def _with_loads_cached(text: str) -> str:
    """Makes reverse mode store each loaded value, and not load it again in the backward pass.

    Enzyme misjudges which memory is still unchanged by then, in stencils that work in place.
    """
    load = r"^  %\S+ = load (?:double|float|i\d+|<\d+ x \w+>),.*"
    return re.sub(load, r"\g<0>, !enzyme_mustcache !{}", text, flags=re.M)


def _with_loops_kept(text: str) -> str:
    """Keeps loops from becoming `memcpy` in the passes that the wheel runs. See `_NO_MEMCPY`."""
    attributes = " ".join(f'"no-builtin-mem{name}"' for name in ("cpy", "move", "set"))
    return re.sub(r"^(define .* #\d+)", rf"\1 {attributes}", text, flags=re.M)


def _with_types(text: str, routine: Routine) -> str:
    own = driver.pointers(routine.interface, (), 0)
    kinds = iter(driver.type_attributes(routine.interface, own))
    return re.sub(
        rf"^define .*@{driver.PRIMAL}\(.*",
        lambda line: re.sub(r"%[\w.]+(?=[,)])", lambda name: f"{next(kinds)} {name[0]}", line[0]),
        text,
        flags=re.M,
    )
