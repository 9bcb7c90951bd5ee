"""Fortran's module files. A source can only be compiled after the modules that it uses."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import remedies
from .sources import Unit, folders_after
from .toolchain import CompileError, prerequisites, run


def modules_in(folder: str) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in sorted(Path(folder).glob("*.*mod"))}


def write_modules(modules: Mapping[str, bytes], folder: str) -> None:
    for name, content in modules.items():
        Path(folder, name).write_bytes(content)


def visible_modules(unit: Unit) -> list[Path]:
    """The module files of other builds that the compiler may find."""
    folders = [os.path.dirname(unit.path), *folders_after("-I", unit.flags)]
    return [file for folder in folders for file in sorted(Path(folder).glob("*.*mod"))]


def lacks_module(error: CompileError) -> bool:
    return "module file" in error.output.lower()


def in_module_order(units: Sequence[Unit], compile: Callable[[Unit], object], folder: str) -> None:
    """Compiles each Fortran unit once the modules that it uses exist, by trial and error.

    `compile` must write the module files into `folder`.
    """
    foreign = {file.name for unit in units for file in visible_modules(unit)}
    for _ in units:
        before, waiting = modules_in(folder), list(units)
        while waiting:
            errors = {}
            for unit in waiting:
                try:
                    compile(unit)
                except CompileError as error:
                    errors[unit] = error
            if len(errors) == len(waiting):
                # Report the error of the broken file, not of one that only lacks its module.
                unit = min(errors, key=lambda unit: lacks_module(errors[unit]))
                raise remedies.with_flags_that_mend(errors[unit], unit, folder)
            waiting = list(errors)
        # A unit may have read a stale module file from the user's own build before ours existed. In
        # that case compile everything again, until the module files stop changing.
        if (after := modules_in(folder)) == before or not foreign & after.keys():
            return


def require_whole_lines(unit: Unit, folder: str) -> None:
    """Refuses a unit that has compiled in `folder`, if the compiler may have dropped some code.

    Fixed form ends at column 72. What follows is a card's number in old code, and the rest of the
    statement in code that is built with longer lines. Only the latter also compiles with those.
    """
    command = unit.command()
    if "-ffixed-form" not in command or any("fixed-line-length" in word for word in command):
        return
    for number, line in enumerate(Path(unit.path).read_bytes().splitlines(), 1):
        code = re.sub(rb"^[ \d]{0,5}\t[1-9]?", b" " * 6, line)
        code = code[:6] + re.sub(rb"""('[^']*'|"[^"]*")|!.*""", rb"\1", code[6:])
        if re.match(rb"[ \d]{5}", code) and code[72:].strip(b" \t&"):
            longer = unit._replace(flags=(*unit.flags, "-ffixed-line-length-none"))
            try:
                run([*longer.command(), "-fsyntax-only"], folder)
            except CompileError:
                return
            raise ValueError(
                f"{unit.path}:{number} has text after column 72, which the compiler would drop. If "
                'it is code, pass flags=["-ffixed-line-length-none"]. If it is not, pass '
                'flags=["-ffixed-line-length-72"].'
            )


def files_read(unit: Unit, folder: str) -> list[str] | None:
    """The files that gfortran reads for a unit, or None if it cannot list them.

    It lists them only with its preprocessor on, which fails for some valid sources.
    """
    try:
        return prerequisites(run([*unit.command(), "-cpp", "-M"], folder))
    except CompileError:
        return None
