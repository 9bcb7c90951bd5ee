"""Finds what some sources declare under a name, with the reader for their language and compiler."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...._base.errors import Refusal
from ..._building import cache, fortran, toolchain
from ..._building.sources import Unit
from ..declaration import Declaration
from . import read_c, read_flang, read_gfortran


def declarations(
    units: Sequence[Unit], modules: Mapping[str, bytes], name: str, version: object
) -> list[Declaration]:
    """The routine of that name, or each of a generic's. Empty if there is none.

    `modules` are the module files of the units, and `version` changes whenever the units do.
    """
    key = cache.digest("declarations", version, name, _code_version())
    return cache.remembered(key, lambda: _read(units, modules, name))


@functools.cache
def _code_version() -> str:
    return cache.code_version(Path(__file__).parents[1])


def _read(units: Sequence[Unit], modules: Mapping[str, bytes], name: str) -> list[Declaration]:
    fortran_units = [unit for unit in units if unit.language == "fortran"]
    found = _read_fortran(fortran_units, modules, name.lower()) if fortran_units else []
    for unit in () if found else units:
        found += [] if unit in fortran_units else read_c.declarations(unit, name)
    if len({(each.name, each.module) for each in found}) > 1:
        names = sorted({f"{e.module}::{e.name}" if e.module else e.name for e in found})
        raise Refusal(f"several routines have that name. Give one of {names}.")
    # A prototype may lack the names and extents that the definition has, so the fullest is kept.
    return list({each.symbol: each for each in sorted(found, key=_detail)}.values())


def _read_fortran(
    units: Sequence[Unit], modules: Mapping[str, bytes], name: str
) -> list[Declaration]:
    compiler = toolchain.compiler("fortran")
    is_gnu = toolchain.is_gnu(compiler)
    if not is_gnu and "flang" not in toolchain.version(compiler):
        raise Refusal("only gfortran and flang can tell its parameters. Set FC to one of them.")
    if is_gnu and (found := read_gfortran.from_modules(modules, name)):
        return found
    reader = read_gfortran if is_gnu else read_flang
    with cache.scratch() as folder:
        fortran.write_modules(modules, folder)
        dumps = [toolchain.run(reader.dump_command(unit.command()), folder) for unit in units]
    return [each for dump in dumps for each in reader.from_dump(dump.decode("latin-1"), name)]


def _detail(declaration: Declaration) -> int:
    fields = [dataclasses.astuple(each)[:3] for each in declaration.parameters]
    return sum(
        2 * bool(extents) + (not re.fullmatch(r"arg\d+", name)) for name, _, extents in fields
    )
