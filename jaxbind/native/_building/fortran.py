"""What a Fortran build needs beyond C's: module files, which put the sources in an order."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .sources import Unit, folders_after
from .toolchain import CompileError, run


def modules_in(folder: str) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in sorted(Path(folder).glob("*.*mod"))}


def write_modules(modules: Mapping[str, bytes], folder: str) -> None:
    for name, content in modules.items():
        Path(folder, name).write_bytes(content)


def visible_modules(unit: Unit) -> list[Path]:
    """The module files of other builds that the compiler may find."""
    folders = [os.path.dirname(unit.path), *folders_after("-I", unit.flags)]
    return [file for folder in folders for file in sorted(Path(folder).glob("*.*mod"))]


def in_module_order(units: Sequence[Unit], compile: Callable[[Unit], object], folder: str) -> None:
    """Compiles each unit once the modules that it uses are in `folder`, where `compile` works."""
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
                # A file that only lacks the module of a broken one is not the cause.
                raise min(errors.values(), key=lambda error: "module file" in str(error))
            waiting = list(errors)
        # A unit may have read an old module file from the user's own build, in place of ours.
        if (after := modules_in(folder)) == before or not foreign & after.keys():
            return


def files_read(unit: Unit, folder: str) -> list[str] | None:
    """As gfortran tells, or None. It tells only with its preprocessor, which may fail."""
    try:
        rule = os.fsdecode(run([*unit.command(), "-cpp", "-M"], folder))
    except CompileError:
        return None
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " ").partition(": ")[2])
    paths = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
    return [path for path in paths if os.path.isabs(path)]
