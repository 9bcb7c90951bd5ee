"""Fortran's module files. A source can only be compiled after the modules that it uses."""

import os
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


def files_read(unit: Unit, folder: str) -> list[str] | None:
    """The files that gfortran reads for a unit, or None if it cannot list them.

    It lists them only with its preprocessor on, which fails for some valid sources.
    """
    try:
        return prerequisites(run([*unit.command(), "-cpp", "-M"], folder))
    except CompileError:
        return None
