"""Generates `invoke`, the C function that calls a routine on variables, and Fortran's part of it.

    static void invoke(const int64_t* v, T0* s0, T1* s1, ..., const char* t0, ...)

`v` holds the static integers, every variable's extents, and the strings' lengths. The kernel and
Enzyme's driver both call this.
"""

import numpy as np

from ..declaration import RETURN, STRING, STRUCT, Parameter
from ..interface import Interface
from . import protection

ADDRESS = "jaxbind_address"  # the parameter that is the function itself, if it has no symbol

_C_TYPES = {"bool": "_Bool", "float32": "float", "float64": "double"}
_C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex", STRING: "char"}


def c_type(dtype: np.dtype | str) -> str:
    return _C_TYPES.get(str(dtype), f"{dtype}_t")


def extent_offsets(interface: Interface) -> list[int]:
    """Where each variable's extents start in `v`, and last where the strings' lengths do."""
    ranks = [len(var.extents) for var in interface.variables]
    return [len(interface.integers) + sum(ranks[:i]) for i in range(len(ranks) + 1)]


def pointer_types(interface: Interface) -> list[str]:
    variables = [f"{c_type(var.storage)}*" for var in interface.variables]
    return variables + ["const char*"] * len(interface.strings)


def invoke_source(interface: Interface, tag: str, protects: bool = False) -> str:
    """`tag` makes the names that the linker sees unique. See protection.py for `protects`."""
    declaration = interface.declaration
    top, before, after = ["#include <stddef.h>", "#include <stdint.h>"], [], []
    types, arguments, result, assignment = [], [], "void", ""
    for i, each in enumerate(interface.parameters.values()):
        variables = {
            var.field: f"s{k}" for k, var in enumerate(interface.variables) if var.name == each.name
        }
        kind = f"struct record{i}" if each.dtype == STRUCT else c_type(each.dtype)
        place = f"p{i}"
        if each.name in interface.strings:
            place = f"*s{len(interface.variables) + interface.strings.index(each.name)}"
        elif each.name in interface.integers:
            before.append(f"{kind} p{i} = ({kind})v[{interface.integers.index(each.name)}];")
        elif each.dtype == STRUCT:
            top += _struct(each, kind)
            before.append(f"{kind} p{i} = {{0}};")
            for k, (field, _) in enumerate(each.fields):
                member, var = f"p{i}.f{k}", variables[field.name]
                if each.role in ("in", "inout"):
                    before.append(f"__builtin_memcpy(&{member}, {var}, sizeof {member});")
                if each.role != "in":
                    after.append(f"__builtin_memcpy({var}, &{member}, sizeof {member});")
        elif each.role == "in" and not each.extents:
            before.append(f"{kind} p{i} = *{variables['']};")  # old Fortran may write to it
        else:
            place = f"*{variables['']}"
        if protects and protection.is_compared(each):
            saving, comparing = protection.comparison(each, f"p{i}")
            before, after = [*before, saving], [*after, comparing]
        if each.name == ADDRESS:
            continue
        if each.name == RETURN and not declaration.is_fortran:
            result, assignment = kind, f"{place} = "
        elif each.by_value and not declaration.is_fortran:
            types.append(kind)
            arguments.append(place)
        else:
            types.append("void*")
            arguments.append(f"(void*)&{place}")
    if declaration.is_fortran:
        types.append("const int64_t*")
        arguments.append("v")
    top.append(f"typedef {result} Routine({', '.join(types) or 'void'});")
    if declaration.is_fortran:
        target = f"jaxbind_call_{tag}"
        top.append(f"Routine {target};")
    elif declaration.local_in:
        target = f"jaxbind_local_{tag}"
        top.append(f"extern Routine* const {target};")
    elif declaration.symbol:
        target = "routine"
        top.append(f'Routine routine __asm__("{declaration.symbol}");')
    else:
        target = f"((Routine*)v[{interface.integers.index(ADDRESS)}])"
    pointers = "".join(f", {kind} s{k}" for k, kind in enumerate(pointer_types(interface)))
    body = [*before, f"{assignment}{target}({', '.join(arguments)});", *after]
    top.append(f"static inline void invoke(const int64_t* v{pointers}) {{")
    return "\n".join([*top, *(f"  {line}" for line in body), "}", ""])


def _struct(parameter: Parameter, kind: str) -> list[str]:
    members, checks = [], []
    for k, (field, offset) in enumerate(parameter.fields):
        sizes = "".join(f"[{size}]" for size in field.extents or ())
        members.append(f"{c_type(field.dtype)} f{k}{sizes};")
        message = f"{parameter.name} is a packed or aligned struct, and that is out of scope"
        checks.append(f'_Static_assert(offsetof({kind}, f{k}) == {offset}, "{message}");')
    return [f"{kind} {{ {' '.join(members)} }};", *checks]


def local_source(interface: Interface, tag: str, language: str) -> str:
    """Source that exports a pointer to a static or inline function, which has no symbol.

    The header that defines the function is added with `-include`.
    """
    linkage = 'extern "C" ' if language == "c++" else ""
    return f"{linkage}void* const jaxbind_local_{tag} = (void*)&{interface.declaration.name};\n"


def fortran_source(interface: Interface, tag: str) -> str:
    """Makes the call in Fortran, whose compiler knows about modules, descriptors and strings."""
    declaration, offsets = interface.declaration, extent_offsets(interface)
    parameters = list(interface.parameters.values())
    lines, copies, actual = [], [], []
    for i, each in enumerate(parameters):
        name = f"jaxbind_{i}"
        if each.dtype == STRING:
            given = f"jaxbind_v({offsets[-1] + interface.strings.index(each.name) + 1})"
            lines += [f"character :: {name}({given})"]
            lines += [f"character(len={each.length or given}) :: {name}_text"]
            copies += [f"{name}_text = ''", f"do jaxbind_i = 1, {given}"]
            copies += [f"{name}_text(jaxbind_i:jaxbind_i) = {name}(jaxbind_i)", "end do"]
            name += "_text"
        else:
            starts = [o for o, var in zip(offsets, interface.variables) if var.name == each.name]
            sizes = [f"jaxbind_v({starts[0] + dim + 1})" for dim in range(len(each.extents or ()))]
            lines.append(f"{_fortran_type(each)} :: {name}{_listed(sizes)}")
        if each.name != RETURN:
            actual.append(name)
    call = f"call jaxbind_target{_listed(actual)}"
    if RETURN in interface.parameters:
        call = f"jaxbind_{len(parameters) - 1} = jaxbind_target{_listed(actual) or '()'}"
    if declaration.module:
        start = [f"use {declaration.module}, only: jaxbind_target => &\n{declaration.name}"]
    else:
        start, call = _interface(interface), call.replace("jaxbind_target", declaration.name)
    dummies = _listed([*(f"jaxbind_{i}" for i in range(len(parameters))), "jaxbind_v"])
    head = f"subroutine jaxbind_call_{tag}{dummies} bind(C)"
    own = ["integer(8) :: jaxbind_v(*), jaxbind_i"]
    return "\n".join([head, *start, *own, *lines, *copies, call, "end", ""])


def _interface(interface: Interface) -> list[str]:
    """The lines of an `interface` block, which a procedure outside any module needs."""
    declaration, lines, names = interface.declaration, [], list[str]()
    by_name = {var.name: var for var in interface.variables}
    for each in declaration.parameters:
        name = declaration.name if each.name == RETURN else f"jaxbind_{len(names)}"
        rank = len(each.extents or ())
        sizes = [":"] * rank if each.is_assumed_shape else ["*"] * bool(rank)
        if each.name == RETURN and rank:
            sizes = [_in_fortran(size, interface) for size in by_name[RETURN].extents]
        kind = (
            f"character(len={each.length or '*'})" if each.dtype == STRING else _fortran_type(each)
        )
        attributes = ", value" * each.by_value + ", optional" * each.is_optional
        lines.append((bool(rank), f"{kind}{attributes} :: {name}{_listed(sizes)}"))
        names += [name] * (each.name != RETURN)
    kind = "function" if RETURN in interface.parameters else "subroutine"
    binding = f' bind(C, name="{declaration.symbol}")' if declaration.symbol else ""
    head = f"{kind} {declaration.name}{_listed(names) or '()'}{binding}"
    ordered = [line for _, line in sorted(lines, key=lambda pair: pair[0])]
    return ["interface", head, *ordered, f"end {kind}", "end interface"]


def _in_fortran(size: object, interface: Interface) -> str:
    names = list(interface.parameters)
    match size:
        case ("size", str(array), int(dim)):
            return f"size(jaxbind_{names.index(array)}, {dim + 1}, 8)"
        case (("min" | "max") as function, a, b):
            return f"{function}({_in_fortran(a, interface)}, &\n{_in_fortran(b, interface)})"
        case (op, a, b):
            return f"({_in_fortran(a, interface)} {op} &\n{_in_fortran(b, interface)})"
        case str(name):
            return f"int(jaxbind_{names.index(name)}, 8)"
    return f"({size}_8)"


def _fortran_type(parameter: Parameter) -> str:
    dtype = np.dtype(parameter.dtype)
    name = {"i": "logical" if parameter.is_logical else "integer", "f": "real", "c": "complex"}
    return f"{name[dtype.kind]}({dtype.itemsize // (2 if dtype.kind == 'c' else 1)})"


def _listed(words: list[str]) -> str:
    """A list in brackets, with each word on its own line, since Fortran limits a line's length."""
    return "(" + ", &\n".join(words) + ")" if words else ""
