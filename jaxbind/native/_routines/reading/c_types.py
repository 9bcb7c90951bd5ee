"""Turns the types that libclang reports into `Parameter`s."""

import dataclasses
import re
from typing import Any

from .. import extents
from ..declaration import CALLBACK, RETURN, STRING, STRUCT, Declaration, Parameter

_SIGNED = {"CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"}
_UNSIGNED = {"CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"}
_ARRAYS = {"CONSTANTARRAY", "VARIABLEARRAY", "INCOMPLETEARRAY"}
_OTHERS = {"BOOL": "bool", "FLOAT": "float32", "DOUBLE": "float64"}
VOID_POINTER = "a void pointer, whose type nothing tells"
_REFUSED = {
    "FUNCTIONNOPROTO": "a callback whose parameters are not declared",
    "POINTER": "a pointer to a pointer",
    "VOID": VOID_POINTER,
}
_CONTAINER = re.compile(r"(?:const )?std::(?:\w+::)?(vector|array|span)<.*?(?:, (\d+)\w*)?>")


def referenced(cursor: Any, kind: Any) -> list[Any]:
    return [each.referenced for each in cursor.walk_preorder() if each._kind_id == kind.value]


def parameter(name: str, declared: Any, cursor: Any) -> Parameter:
    """`cursor` is the declaration of a parameter, a field or a function, of the type `declared`."""
    element = declared.get_canonical()
    sizes: list[extents.Expression] = []
    is_pointer = element.kind.name == "POINTER"
    is_reference = element.kind.name == "LVALUEREFERENCE"
    if is_pointer or is_reference:
        element = element.get_pointee()
        sizes += [None] * is_pointer
    if element.kind.name == "FUNCTIONPROTO":
        return _callback(name, element, cursor)
    is_const = element.is_const_qualified()
    while element.kind.name in _ARRAYS:
        sizes.append(_extent(element, cursor))
        element = element.element_type
        is_const |= element.is_const_qualified()
    by_value = not sizes and not is_reference
    is_plain = sizes == [None]
    role = "in" if is_const or by_value else None if is_plain or not sizes else "out"
    is_pointer |= bool(sizes) and cursor.kind.name == "PARM_DECL"
    if _CONTAINER.fullmatch(element.spelling) and (is_plain or not sizes):
        found = dataclasses.replace(_container(name, element), by_value=by_value)
        # A span refers to its elements, so only their own `const` says that they are not written.
        return dataclasses.replace(
            found, role=found.role if found.container == "span" else role, is_pointer=is_pointer
        )
    if is_plain and element.kind.name == "RECORD" and cursor.kind.name == "FIELD_DECL":
        return Parameter(name, is_pointer=True, refusal="a pointer")  # it may lead back here
    found = dataclasses.replace(
        _element(name, element),
        extents=None if is_plain else tuple(sizes),
        role=role,
        by_value=by_value,
        is_pointer=is_pointer,
    )
    if element.kind.name in ("CHAR_S", "CHAR_U"):
        return dataclasses.replace(
            found, dtype=STRING if is_plain else found.dtype, is_character=not sizes
        )
    if found.dtype in (STRUCT, CALLBACK) and is_plain:
        return dataclasses.replace(found, extents=())
    return found


def _extent(array: Any, cursor: Any) -> extents.Expression:
    if array.kind.name == "CONSTANTARRAY":
        return array.element_count
    # Only the printed type has the expression, as in "const double[static n + 1U][3]".
    text = re.sub(r"\b(static|const|(__)?restrict)\b", "", array.spelling.partition("[")[2])
    text = re.sub(r"\((unsigned|long|int|size_t| )+\)|(?<=\d)[UL]+\b", "", text.partition("]")[0])
    used = referenced(cursor, type(cursor.kind).DECL_REF_EXPR)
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


def _container(name: str, type_: Any) -> Parameter:
    kind, size = _CONTAINER.fullmatch(type_.spelling).groups()  # type: ignore[union-attr]
    inner = type_.get_template_argument_type(0).get_canonical()
    found = _element(name, inner)
    is_number = found.dtype not in ("", STRUCT, CALLBACK) and (kind, found.dtype) != (
        "vector",
        "bool",
    )
    has_own_allocator = kind == "vector" and not re.match(
        r"std::(\w+::)?allocator<", type_.get_template_argument_type(1).get_canonical().spelling
    )
    if not is_number or has_own_allocator:
        return Parameter(
            name, refusal=f"a {type_.spelling}, which is no plain container of numbers"
        )
    is_fixed = size is not None and int(size) < 2**63
    return dataclasses.replace(
        found,
        extents=(int(size) if is_fixed else None,),
        role="in" if inner.is_const_qualified() else None,
        is_assumed_shape=not is_fixed,
        container=kind,
    )


def _callback(name: str, function: Any, cursor: Any) -> Parameter:
    if function.is_function_variadic():
        return Parameter(name, is_pointer=True, refusal="a callback with any number of arguments")
    # The parameters' names and extents are where the type is spelled out, perhaps in a typedef.
    types, kinds = list(function.argument_types()), type(cursor.kind)
    places = [cursor]
    for place in places:
        children = [each for each in place.get_children() if each._kind_id == kinds.PARM_DECL.value]
        if len(children) == len(types):
            own = [
                parameter(each.spelling or f"arg{i}", each.type, each)
                for i, each in enumerate(children)
            ]
            break
        places += [each for each in referenced(place, kinds.TYPE_REF) if each not in places]
    else:
        own = [parameter(f"arg{i}", each, cursor) for i, each in enumerate(types)]
    if function.get_result().kind.name != "VOID":
        result = parameter(RETURN, function.get_result(), cursor)
        refusal = result.refusal if result.by_value else "a pointer"
        own.append(dataclasses.replace(result, role="out", refusal=refusal))
    signature = Declaration(name, False, tuple(own))
    return Parameter(name, CALLBACK, is_pointer=True, signature=signature)


def _struct(name: str, type_: Any) -> Parameter:
    record, members = type_.get_declaration(), list(type_.get_fields())
    spelling = type_.spelling.removeprefix("const ")
    if not members and type_.get_size() < 0:
        return Parameter(name, refusal=f"an opaque handle, {spelling}")
    has_base = any(each.kind.name == "CXX_BASE_SPECIFIER" for each in record.get_children())
    is_hidden = any(each.access_specifier.name in ("PRIVATE", "PROTECTED") for each in members)
    if not _is_plain_data(record) or has_base or is_hidden:
        return Parameter(name, refusal=f"a C++ object, {spelling}")
    is_simple = all(each.spelling.isidentifier() and not each.is_bitfield() for each in members)
    if not (members and is_simple and record.kind.name != "UNION_DECL"):
        return Parameter(name, refusal=f"a {spelling}, which is no struct of numbers")
    if not _has_natural_layout(type_, members):
        return Parameter(name, refusal="a packed or aligned struct")
    fields = tuple(map(_field, members))
    function = next((each for each in fields if each.dtype == CALLBACK), None)
    if function and len(fields) == 2 and any(each.refusal == VOID_POINTER for each in fields):
        return Parameter(name, CALLBACK, fields=fields, signature=function.signature)
    return Parameter(name, STRUCT, fields=fields, item_size=type_.get_size())


def _field(member: Any) -> Parameter:
    found = dataclasses.replace(parameter(member.spelling, member.type, member), role=None)
    kind = member.type.get_canonical().kind.name
    if kind in ("POINTER", "LVALUEREFERENCE") or found.container == "span":
        refusal = found.refusal or "a pointer"
        return dataclasses.replace(found, refusal=refusal, is_pointer=kind == "POINTER")
    if kind == "INCOMPLETEARRAY":
        return Parameter(found.name, refusal="an array without a size")
    return found


def _has_natural_layout(type_: Any, members: list[Any]) -> bool:
    """Whether a struct with the same members, and no attribute or pragma, would look the same."""
    end, largest = 0, 1
    for member in members:
        own = member.type.get_canonical()
        alignment = max(own.get_align(), 1)
        if member.get_field_offsetof() != 8 * (start := end + -end % alignment):
            return False
        end, largest = start + own.get_size(), max(largest, alignment)
    return type_.get_align() == largest


def _is_plain_data(record: Any) -> bool:
    """Whether a record is a plain struct. Unlike C++'s POD, it may have default member values."""
    special = ("CONSTRUCTOR", "DESTRUCTOR")
    members = list(record.get_children())
    is_template = record.type.get_num_template_arguments() > 0
    return not is_template and not any(
        each.kind.name in special or (each.kind.name == "CXX_METHOD" and each.is_virtual_method())
        for each in members
    )
