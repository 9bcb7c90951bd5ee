"""Reads a C or C++ declaration with libclang, from the output of the real preprocessor."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from ...._base.errors import Refusal
from ...._base.extras import require
from ..._building.sources import Unit
from ..._building.toolchain import HEADERS, compiler, run
from ..declaration import RETURN, Declaration
from . import c_shims
from .c_types import parameter, referenced

_LAYOUT_FLAGS = ("-std=", "-fshort-enums", "-fpack-struct", "-fsigned-char", "-funsigned-char")
# Unlike GCC, clang takes no old-style definition in C23. For those, macros stand in for keywords.
_C23_DIALECTS = [
    ("-std=gnu2x",),
    ("-std=gnu17", "-Dbool=_Bool", "-Dtrue=1", "-Dfalse=0", "-Dstatic_assert=_Static_assert"),
]


def declarations(unit: Unit, name: str) -> list[Declaration]:
    """One for each function of that name, which in C++ may include its namespaces."""
    cindex = require("clang.cindex", "routines")
    parsed = _parsed(unit, cindex)
    found = []
    for qualified, cursor in _functions(parsed.cursor, ""):
        if f"::{qualified}".endswith(f"::{name.removeprefix('::')}"):
            if any(map(cindex.conf.lib.clang_isInvalidDeclaration, _with_types(cursor, cindex))):
                raise Refusal("libclang does not know one of its types. Declare it with others.")
            found.append(_declaration(cursor, qualified, unit))
    exact = [each for each in found if each.name == name.removeprefix("::")]
    if len({each.symbol for each in exact or found}) > 1:
        return exact or found
    return [dataclasses.replace(each, overload="") for each in exact or found]


def _parsed(unit: Unit, cindex: Any) -> Any:
    command = unit.command()
    flags = [flag for flag in command if flag.startswith(_LAYOUT_FLAGS)]
    text = run([*command, "-E"]).decode(errors="replace")
    errors = []
    for dialect in _C23_DIALECTS if _is_c23(unit, flags) else [()]:
        parsed = cindex.Index.create().parse(
            "unit",
            ["-x", unit.language, "-w", "-ferror-limit=0", "-undef", *flags, *dialect],
            [("unit", text)],
            cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
        )
        # Errors in system headers are ignored, since GCC's use extensions that clang lacks. A
        # declaration that depends on one is marked invalid, and is refused later.
        own = [
            each.format()
            for each in parsed.diagnostics
            if each.severity >= each.Error and not each.location.is_in_system_header
        ]
        if not own:
            return parsed
        errors += own
    raise Refusal(f"libclang cannot read {unit.path}: {errors[0]}")


def _is_c23(unit: Unit, flags: list[str]) -> bool:
    """Whether the compiler takes it for C23, as GCC does by default from version 15 on."""
    if unit.language != "c":
        return False
    macros = run([*compiler("c"), *flags, "-dM", "-E", "-x", "c", os.devnull]).decode()
    return bool(re.search(r"__STDC_VERSION__ 20[2-9]", macros))


def _functions(scope: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for cursor in scope.get_children():
        with contextlib.suppress(ValueError):  # a kind that the bindings have no name for
            kind = cursor.kind.name
            if kind in ("FUNCTION_DECL", "CXX_METHOD", "FUNCTION_TEMPLATE"):
                # What is defined outside its class or namespace was declared inside it before.
                if cursor.semantic_parent == cursor.lexical_parent or not _is_scope(
                    cursor.semantic_parent
                ):
                    yield prefix + cursor.spelling, cursor
            elif _is_scope(cursor) and cursor.spelling not in ("std", "__gnu_cxx"):
                yield from _functions(cursor, f"{prefix}{cursor.spelling}::")
            elif kind in ("LINKAGE_SPEC", "UNEXPOSED_DECL"):
                yield from _functions(cursor, prefix)


def _is_scope(cursor: Any) -> bool:
    return cursor.kind.name in ("NAMESPACE", "STRUCT_DECL", "CLASS_DECL", "CLASS_TEMPLATE")


def _with_types(cursor: Any, cindex: Any) -> list[Any]:
    cindex.conf.lib.clang_isInvalidDeclaration.argtypes = [cindex.Cursor]
    return [cursor, *referenced(cursor, cindex.CursorKind.TYPE_REF)]


def _declaration(cursor: Any, name: str, unit: Unit) -> Declaration:
    function = cursor.type.get_canonical()
    if "TEMPLATE" in cursor.kind.name + cursor.semantic_parent.kind.name:
        return _refused(cursor, name, "it is a template")
    if cursor.kind.name == "CXX_METHOD" and not cursor.is_static_method():
        return _refused(cursor, name, "it is a method of a C++ object")
    if function.kind.name == "FUNCTIONPROTO" and function.is_function_variadic():
        return _refused(cursor, name, "it takes any number of arguments")
    parameters = [
        parameter(each.spelling or f"arg{i}", each.type, each)
        for i, each in enumerate(cursor.get_arguments())
    ]
    # An old-style definition gets its floats as doubles. Only the function's type says so.
    passed = function.argument_types() if function.kind.name == "FUNCTIONPROTO" else ()
    for i, type_ in enumerate(passed):
        if parameters[i].by_value and type_.get_canonical().kind.name == "DOUBLE":
            parameters[i] = dataclasses.replace(parameters[i], dtype="float64")
    if cursor.result_type.get_canonical().kind.name != "VOID":
        result = parameter(RETURN, cursor.result_type, cursor)
        if not result.by_value or result.is_pointer or result.container == "span":
            result = dataclasses.replace(result, refusal="a pointer", is_pointer=True)
        parameters.append(dataclasses.replace(result, role="out"))
    cindex = require("clang.cindex", "routines")
    is_inlined = cindex.conf.lib.clang_Cursor_isFunctionInlined
    is_inlined.argtypes = [cindex.Cursor]
    local_in = ""
    if cursor.linkage.name != "EXTERNAL" or is_inlined(cursor):
        local_in = unit.path if _only_declares(unit) else ""
        if not local_in and cursor.linkage.name != "EXTERNAL":
            raise Refusal("it is static, so nothing outside its file can call it. Remove `static`.")
    return Declaration(
        name,
        False,
        tuple(parameters),
        cursor.mangled_name,
        local_in=local_in,
        overload=function.spelling,
        shim=c_shims.sketch(cursor, name),
    )


def _refused(cursor: Any, name: str, refusal: str) -> Declaration:
    symbol = f"{name} {cursor.type.spelling}"  # only to tell it from its overloads
    return Declaration(name, False, (), symbol, refusal=refusal, shim=c_shims.sketch(cursor, name))


def _only_declares(unit: Unit) -> bool:
    """Whether the unit is a header or a list of includes, and so can safely be included again."""
    with open(unit.path, "rb") as file:
        is_list = all(line.strip()[:1] in (b"", b"#") for line in file)
    return is_list or os.path.splitext(unit.path)[1].lower() in HEADERS
