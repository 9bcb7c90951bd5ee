"""Runs the compilers on a project, and puts their verdicts into a declaration."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..._building import cache, fortran, toolchain
from ..._building.build import Build
from ..._building.sources import Unit
from ..declaration import CALLBACK, RETURN, STRING, STRUCT, Access, Answer, Declaration, Parameter
from . import flow, gimple, llvm
from .flow import Place, Program, Relation

_HERE = Path(__file__).parent


def with_access(declaration: Declaration, units: Sequence[Unit], build: Build) -> Declaration:
    """Adds what the routine does with each parameter and global. `build` was made of `units`."""
    key = cache.digest("access", build.path, cache.code_version(_HERE))
    files = [os.path.basename(unit.path) for unit in units]
    return cache.remembered(
        cache.digest(key, declaration),
        lambda: _analysed(declaration, _program(units, build.modules, key), files),
    )


def _program(units: Sequence[Unit], modules: Mapping[str, bytes], key: str) -> Program:
    def read_all() -> list[flow.Unit]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda unit: _functions(unit, modules), units))

    return Program(cache.remembered(cache.digest(key, units), read_all))


def _functions(unit: Unit, modules: Mapping[str, bytes]) -> flow.Unit:
    reader = gimple if toolchain.is_gnu(toolchain.compiler(unit.language)) else llvm
    with cache.scratch() as folder:
        fortran.write_modules(modules if unit.language == "fortran" else {}, folder)
        dump = Path(folder, "dump")
        dump.touch()  # GCC writes none for a file without functions
        try:
            toolchain.run(reader.dump_command(unit.command(), str(dump)), folder)
        except toolchain.CompileError:  # another compiler, which gives no verdicts
            return {}
        return reader.functions(dump.read_text("latin-1"))


def _analysed(declaration: Declaration, program: Program, files: Sequence[str]) -> Declaration:
    places = next(filter(None, map(program.places, _symbols(declaration))), [])
    if len(places) != 1:
        return dataclasses.replace(declaration, externals=tuple(_symbols(declaration)))
    (place,) = places
    values = _values(declaration, program.function(place).parameters)
    parameters = tuple(
        _with_verdicts(program, place, values[each.name], each)
        if each.name in values and not (each.by_value or each.is_indirect or each.dtype == CALLBACK)
        else each
        for each in declaration.parameters
    )
    reached = program.reached(place)
    users = defaultdict[tuple[str, int], list[Place]](list)
    externals = set[str]()
    for each in reached:
        for name, uses in program.function(each).uses.items():
            if name[0] == "@" and not program.places(name[1:]):
                externals.add(name[1:])
                if uses:
                    users[name, each[0]].append(each)
    variables = tuple(
        (name[1:], files[index], program.access((each, name, Relation.OWNER) for each in places))
        for (name, index), places in sorted(users.items())
    )
    is_direct = not any(program.function(each).calls_indirectly for each in reached)
    return dataclasses.replace(
        declaration,
        parameters=parameters,
        variables=variables,
        is_defined=True,
        externals=tuple(sorted(externals)),
        names_all_variables=is_direct,
    )


def _symbols(declaration: Declaration) -> list[str]:
    """The names that the linker may know the routine by, the likeliest first."""
    name, module = declaration.overload or declaration.name, declaration.module
    if declaration.symbol or not declaration.is_fortran:
        return [declaration.symbol]
    in_module = [f"__{module}_MOD_{name}", f"_QM{module}P{name}"]
    return in_module if module else [f"{name}_", f"{name}__", name]


def _values(declaration: Declaration, names: Sequence[str]) -> dict[str, str]:
    """For each parameter, its name in the intermediate code. Empty if they cannot be matched."""
    given = [each.name for each in declaration.parameters if each.name != RETURN]
    is_gimple = all(name.endswith("(D)") for name in names)
    if is_gimple and declaration.is_fortran:
        return {name: f"{name}(D)" for name in given if f"{name}(D)" in names}
    # In LLVM's code, a struct or a complex number that is no address may take any number of
    # parameters. An array that is returned takes the first.
    for each in () if is_gimple else declaration.parameters:
        if each.container and (each.by_value or each.name == RETURN):
            return {}
        if each.name == RETURN and each.extents:
            names = names[1:]
        elif (each.by_value or each.name == RETURN) and each.dtype.startswith(
            (STRUCT, CALLBACK, "complex")
        ):
            return {}
    return dict(zip(given, names)) if len(names) >= len(given) else {}


def _with_verdicts(program: Program, place: Place, value: str, parameter: Parameter) -> Parameter:
    relation = Relation.DESCRIPTOR if parameter.is_assumed_shape else Relation.POINTER
    if parameter.points_to_struct:
        is_indexed = program.is_indexed((place, value, relation), parameter.item_size)
        parameter = dataclasses.replace(parameter, is_indexed=is_indexed)
    return dataclasses.replace(
        parameter,
        access=_access(program, place, value, parameter),
        is_retained=program.is_retained((place, value, relation)),
    )


def _access(program: Program, place: Place, value: str, parameter: Parameter) -> Access:
    relation = Relation.DESCRIPTOR if parameter.is_assumed_shape else Relation.POINTER
    if parameter.dtype != STRING and not parameter.is_number:
        relation = Relation.UNCERTAIN if parameter.is_assumed_shape else Relation.OWNER
    access = program.access([(place, value, relation)])
    # A single number that is overwritten at once is not read, whatever follows.
    is_single = parameter.extents == () and parameter.is_number and "complex" not in parameter.dtype
    if is_single and value in program.function(place).overwritten:
        return access._replace(reads=Answer.NO)
    return access
