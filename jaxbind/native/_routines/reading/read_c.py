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
from .. import extents
from ..declaration import RETURN, STRING, STRUCT, Declaration, Parameter

_SIGNED = {"CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"}
_UNSIGNED = {"CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"}
_ARRAYS = {"CONSTANTARRAY", "VARIABLEARRAY", "INCOMPLETEARRAY"}
_OTHERS = {"BOOL": "bool", "FLOAT": "float32", "DOUBLE": "float64"}
_REFUSED = {
    **dict.fromkeys(["FUNCTIONPROTO", "FUNCTIONNOPROTO"], "a callback"),
    "POINTER": "a pointer to a pointer",
    "VOID": "a void pointer, whose type nothing tells",
}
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
    return exact or found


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
            if kind == "FUNCTION_DECL":
                yield prefix + cursor.spelling, cursor
            elif kind == "NAMESPACE" and cursor.spelling != "std":
                yield from _functions(cursor, f"{prefix}{cursor.spelling}::")
            elif kind in ("LINKAGE_SPEC", "UNEXPOSED_DECL"):
                yield from _functions(cursor, prefix)


def _referenced(cursor: Any, kind: Any) -> list[Any]:
    return [each.referenced for each in cursor.walk_preorder() if each._kind_id == kind.value]


def _with_types(cursor: Any, cindex: Any) -> list[Any]:
    cindex.conf.lib.clang_isInvalidDeclaration.argtypes = [cindex.Cursor]
    return [cursor, *_referenced(cursor, cindex.CursorKind.TYPE_REF)]


def _declaration(cursor: Any, name: str, unit: Unit) -> Declaration:
    function = cursor.type.get_canonical()
    if function.kind.name == "FUNCTIONPROTO" and function.is_function_variadic():
        raise Refusal("it takes any number of arguments. Bind a function that calls it.")
    parameters = [
        _parameter(each.spelling or f"arg{i}", each.type, each)
        for i, each in enumerate(cursor.get_arguments())
    ]
    # An old-style definition gets its floats as doubles. Only the function's type says so.
    passed = function.argument_types() if function.kind.name == "FUNCTIONPROTO" else ()
    for i, type_ in enumerate(passed):
        if parameters[i].by_value and type_.get_canonical().kind.name == "DOUBLE":
            parameters[i] = dataclasses.replace(parameters[i], dtype="float64")
    if cursor.result_type.get_canonical().kind.name != "VOID":
        result = _parameter(RETURN, cursor.result_type, cursor)
        refusal = result.refusal if result.by_value else "a pointer"
        parameters.append(dataclasses.replace(result, role="out", refusal=refusal))
    cindex = require("clang.cindex", "routines")
    is_inlined = cindex.conf.lib.clang_Cursor_isFunctionInlined
    is_inlined.argtypes = [cindex.Cursor]
    local_in = ""
    if cursor.linkage.name != "EXTERNAL" or is_inlined(cursor):
        local_in = unit.path if _only_declares(unit) else ""
        if not local_in and cursor.linkage.name != "EXTERNAL":
            raise Refusal("it is static, so nothing outside its file can call it. Remove `static`.")
    return Declaration(name, False, tuple(parameters), cursor.mangled_name, local_in=local_in)


def _only_declares(unit: Unit) -> bool:
    """Whether the unit is a header or a list of includes, and so can safely be included again."""
    with open(unit.path, "rb") as file:
        is_list = all(line.strip()[:1] in (b"", b"#") for line in file)
    return is_list or os.path.splitext(unit.path)[1].lower() in HEADERS


def _parameter(name: str, declared: Any, cursor: Any) -> Parameter:
    element = declared.get_canonical()
    sizes: list[extents.Expression] = []
    is_pointer = element.kind.name == "POINTER"
    is_reference = element.kind.name == "LVALUEREFERENCE"
    if is_pointer or is_reference:
        element = element.get_pointee()
        sizes += [None] * is_pointer
    is_const = element.is_const_qualified()
    while element.kind.name in _ARRAYS:
        sizes.append(_extent(element, cursor))
        element = element.element_type
        is_const |= element.is_const_qualified()
    by_value = not sizes and not is_reference
    is_plain = sizes == [None]
    role = "in" if is_const or by_value else None if is_plain or not sizes else "out"
    found = dataclasses.replace(
        _element(name, element),
        extents=None if is_plain else tuple(sizes),
        role=role,
        by_value=by_value,
    )
    if is_plain and element.kind.name in ("CHAR_S", "CHAR_U"):
        return dataclasses.replace(found, dtype=STRING)
    if found.dtype == STRUCT and is_plain:
        return dataclasses.replace(found, extents=())
    return found


def _extent(array: Any, cursor: Any) -> extents.Expression:
    if array.kind.name == "CONSTANTARRAY":
        return array.element_count
    # Only the printed type has the expression, as in "const double[static n + 1U][3]".
    text = re.sub(r"\b(static|const|(__)?restrict)\b", "", array.spelling.partition("[")[2])
    text = re.sub(r"\((unsigned|long|int|size_t| )+\)|(?<=\d)[UL]+\b", "", text.partition("]")[0])
    used = _referenced(cursor, type(cursor.kind).DECL_REF_EXPR)
    constants = {c.spelling: c.enum_value for c in used if c.kind.name == "ENUM_CONSTANT_DECL"}
    try:
        (expression,) = extents.parse(text, 0)
    except ValueError:
        return None
    return extents.substitute(expression, constants)


def _element(name: str, type_: Any) -> Parameter:
    kind, bits = type_.kind.name, 8 * type_.get_size()
    if kind == "ENUM":
        enum = type_.get_declaration()
        members = [each for each in enum.get_children() if each.kind.name == "ENUM_CONSTANT_DECL"]
        constants = tuple((each.spelling, each.enum_value) for each in members)
        stored = _element(name, enum.enum_type.get_canonical())
        return dataclasses.replace(stored, constants=constants)
    if kind in _SIGNED | _UNSIGNED:
        return Parameter(name, f"{'int' if kind in _SIGNED else 'uint'}{bits}")
    if kind in _OTHERS:
        return Parameter(name, _OTHERS[kind])
    spelling = type_.spelling.removeprefix("const ")
    if re.fullmatch(r"_Complex (float|double)|std::(\w+::)?complex<(float|double)>", spelling):
        return Parameter(name, "complex64" if "float" in spelling else "complex128")
    if kind == "RECORD":
        return _struct(name, type_)
    return Parameter(name, refusal=_REFUSED.get(kind, f"of the type {spelling}, which JAX lacks"))


def _struct(name: str, type_: Any) -> Parameter:
    record, members = type_.get_declaration(), list(type_.get_fields())
    has_base = any(each.kind.name == "CXX_BASE_SPECIFIER" for each in record.get_children())
    if not _is_plain_data(record) or has_base or record.kind.name == "CLASS_DECL":
        return Parameter(name, refusal=f"a C++ class, {type_.spelling}")
    fields = [_parameter(each.spelling, each.type, each) for each in members]
    is_numbers = all(
        field.dtype not in ("", STRING, STRUCT)
        and member.type.get_canonical().kind.name not in ("POINTER", "LVALUEREFERENCE")
        and all(isinstance(size, int) for size in (field.extents or ()))
        and field.extents is not None
        and not member.is_bitfield()
        for field, member in zip(fields, members)
    )
    if not (fields and is_numbers and record.kind.name == "STRUCT_DECL"):
        return Parameter(name, refusal=f"a {type_.spelling}, which is no struct of numbers")
    offsets = [member.get_field_offsetof() // 8 for member in members]
    return Parameter(name, STRUCT, fields=tuple(zip(fields, offsets)))


def _is_plain_data(record: Any) -> bool:
    """Whether a record is a plain struct. Unlike C++'s POD, it may have default member values."""
    special = ("CONSTRUCTOR", "DESTRUCTOR")
    members = list(record.get_children())
    is_template = record.type.get_num_template_arguments() > 0
    return not is_template and not any(
        each.kind.name in special or (each.kind.name == "CXX_METHOD" and each.is_virtual_method())
        for each in members
    )
