"""Finds what some sources declare under a name, with the reader for their language and compiler."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...._base.errors import Refusal
from ..._building import cache, fortran, toolchain
from ..._building.sources import Unit
from ..declaration import CALLBACK, Declaration
from . import read_c, read_flang, read_gfortran


def declarations(
    units: Sequence[Unit],
    modules: Mapping[str, bytes],
    name: str,
    version: object,
    own: Collection[str] | None = None,
) -> list[Declaration]:
    """The routine of that name, or each of a generic's. Empty if there is none.

    `modules` are the module files of the units, and `version` changes whenever the units do.
    If some of the module files come from other sources, `own` names those that do not.
    """
    key = cache.digest("declarations", version, name, _code_version())
    return cache.remembered(
        key, lambda: _read(units, modules, name, modules if own is None else own)
    )


@functools.cache
def _code_version() -> str:
    return cache.code_version(Path(__file__).parents[1])


def _read(
    units: Sequence[Unit], modules: Mapping[str, bytes], name: str, own: Collection[str]
) -> list[Declaration]:
    fortran_units = [unit for unit in units if unit.language == "fortran"]
    found = _read_fortran(fortran_units, modules, name.lower(), own) if fortran_units else []
    for unit in () if found else units:
        found += [] if unit in fortran_units else read_c.declarations(unit, name)
    if len({(each.name, each.module) for each in found}) > 1:
        names = sorted({f"{e.module}::{e.name}" if e.module else e.name for e in found})
        raise Refusal(f"several routines have that name. Give one of {names}.")
    # A prototype may lack the names and extents that the definition has, so the fullest is kept.
    return list(
        {(each.symbol, each.overload): each for each in sorted(found, key=_detail)}.values()
    )


def _read_fortran(
    units: Sequence[Unit], modules: Mapping[str, bytes], name: str, own: Collection[str]
) -> list[Declaration]:
    compiler = toolchain.compiler("fortran")
    is_gnu = toolchain.is_gnu(compiler)
    if not is_gnu and "flang" not in toolchain.version(compiler):
        raise Refusal("only gfortran and flang can tell its parameters. Set FC to one of them.")
    scope, _, name = name.rpartition("::")
    searched = {file: modules[file] for file in own}
    if is_gnu and ((found := read_gfortran.from_modules(searched, name, scope)) or scope):
        return found
    found = []
    with cache.scratch() as folder:
        fortran.write_modules(modules, folder)
        for unit in units:
            command = (read_gfortran if is_gnu else read_flang).dump_command(unit.command())
            dump = toolchain.run(command, folder).decode("latin-1")
            if is_gnu:
                external = read_gfortran.from_dump(dump, name, modules)
                found += [_with_signatures(each, unit, folder) for each in external]
            else:
                found += read_flang.from_dump(dump, name, scope)
    # flang also dumps the modules that a unit uses. As for gfortran, a module's interface of an
    # external procedure comes before that procedure.
    found = [each for each in found if f"{each.module}.mod" not in modules.keys() - own]
    return [each for each in found if each.module] or found


def _with_signatures(declaration: Declaration, unit: Unit, folder: str) -> Declaration:
    """gfortran's dump leaves out the interfaces of callbacks, but a module file has them.

    So this compiles the file as the body of a module, which works if it has only procedures.
    """
    if all(each.dtype != CALLBACK for each in declaration.parameters):
        return declaration
    lines = ["module jaxbind_body", "contains", "include 'body.inc'", "end module"]
    with contextlib.suppress(toolchain.CompileError):
        is_plain = "f95" in unit.command() and "-cpp" not in unit.flags
        text = Path(unit.path).read_bytes() if is_plain else toolchain.run([*unit.command(), "-E"])
        Path(folder, "body.inc").write_bytes(text)
        outer = Path(folder, "outer" + Path(unit.path).suffix.lower())
        outer.write_text("".join(f"      {line}\n" for line in lines))
        flags = (*unit.flags, f"-I{Path(unit.path).parent}", "-fsyntax-only")
        toolchain.run(Unit(str(outer), "fortran", flags).command(), folder)
        modules = fortran.modules_in(folder)
        for found in read_gfortran.from_modules(modules, declaration.name, "jaxbind_body"):
            pairs = zip(declaration.parameters, found.parameters)
            own = [dataclasses.replace(each, signature=other.signature) for each, other in pairs]
            return dataclasses.replace(declaration, parameters=tuple(own))
    return declaration


def signature_in(text: str, flags: Sequence[str], modules: Mapping[str, bytes]) -> Declaration:
    """Reads the text of one Fortran procedure's interface, with or without the block around it."""
    body = re.sub(r"^\s*(abstract\s+|end\s*)?interface\s*$", "", text, flags=re.I | re.M)
    if not (name := re.search(r"\b(?:subroutine|function)\s+(\w+)", body, re.I)):
        raise Refusal("it has no subroutine or function.")
    source = f"module jaxbind_signature\ninterface\n{body}\nend interface\nend module\n"
    unit = Unit.of_text(source, "fortran", [*flags, "-ffree-form"])

    def read() -> Declaration:
        with cache.scratch() as folder:
            fortran.write_modules(modules, folder)
            try:
                toolchain.run([*unit.command(), "-fsyntax-only"], folder)
            except toolchain.CompileError as error:
                raise Refusal(f"the compiler says: {toolchain.first_error(error)}") from None
            all_modules = fortran.modules_in(folder)
        return _read_fortran(
            [unit], all_modules, f"jaxbind_signature::{name[1].lower()}", all_modules
        )[0]

    return cache.remembered(
        cache.digest("signature", unit.command(), modules, _code_version()), read
    )


def _detail(declaration: Declaration) -> int:
    fields = [dataclasses.astuple(each)[:3] for each in declaration.parameters]
    return sum(
        2 * bool(extents) + (not re.fullmatch(r"arg\d+", name)) for name, _, extents in fields
    )
