"""Generates `invoke`, the C function that calls a routine on variables.

    static void invoke(const int64_t* v, T0* s0, T1* s1, ..., const char* t0, ...)

`v` holds the static integers, every variable's extents, and the strings' lengths. The kernel and
Enzyme's driver both call this.
"""

from ..declaration import CALLBACK, NULL, RETURN, STRUCT, Parameter
from ..interface import Interface
from . import protection, records
from .c_names import c_type as c_type
from .c_names import callback_symbol
from .c_names import extent_offsets as extent_offsets

ADDRESS = "jaxbind_address"  # the parameter that is the function itself, if it has no symbol


def pointer_types(interface: Interface) -> list[str]:
    variables = [f"{c_type(var.storage)}*" for var in interface.variables]
    return variables + ["const char*"] * len(interface.strings)


def needs_cpp(interface: Interface) -> bool:
    """Whether only C++ can make the call, since the routine has containers."""
    parameters = interface.parameters.values()
    return not interface.declaration.is_fortran and any(map(records.has_container, parameters))


def invoke_source(interface: Interface, tag: str, protects: bool = False) -> str:
    """`tag` makes the names that the linker sees unique. See protection.py for `protects`."""
    call = _Call(interface, tag, protects)
    parameters = _parameter_list(interface)
    if not needs_cpp(interface):
        return call.source(f"static inline void invoke({parameters})")
    arguments = "".join(f", s{k}" for k in range(len(pointer_types(interface))))
    forward = f"jaxbind_call_{tag}(v{arguments});"
    if protects:
        forward = f"const char* name = {forward} if (name) overwritten = name;"
    return (
        f"#include <stdint.h>\nconst char* jaxbind_call_{tag}({parameters});\n"
        f"static inline void invoke({parameters}) {{ {forward} }}\n"
    )


def cpp_source(interface: Interface, tag: str) -> str:
    """What `invoke` calls if it `needs_cpp`. It returns the name of an input that was written."""
    call = _Call(interface, tag, protects=True)
    call.before.insert(0, "const char* overwritten = 0;")
    call.after.append("return overwritten;")
    head = f'extern "C" const char* jaxbind_call_{tag}({_parameter_list(interface)})'
    return f"{records.CPP_PRELUDE}\n{call.source(head)}"


def _parameter_list(interface: Interface) -> str:
    pointers = (f"{kind} s{k}" for k, kind in enumerate(pointer_types(interface)))
    return ", ".join(["const int64_t* v", *pointers])


class _Call:
    """The statements that call the routine, or for Fortran the subroutine of fortran_caller.py."""

    def __init__(self, interface: Interface, tag: str, protects: bool) -> None:
        self._interface, self._tag, self._protects = interface, tag, protects
        self._is_fortran = interface.declaration.is_fortran
        self._extern = 'extern "C"' if needs_cpp(interface) else "extern"
        self._top = ["#include <stddef.h>", "#include <stdint.h>"]
        self.before: list[str] = []
        self.after: list[str] = []
        self._arguments: list[tuple[str, str]] = []  # each with its type
        self._result, self._assignment = "void", ""
        for i, each in enumerate(interface.parameters.values()):
            self._add(each, f"p{i}", f"record{i}")
        if self._is_fortran:
            self._arguments.append(("const int64_t*", "v"))

    def source(self, head: str) -> str:
        declaration, tag = self._interface.declaration, self._tag
        types = ", ".join(kind for kind, _ in self._arguments) or "void"
        top = [*self._top, f"typedef {self._result} Routine({types});"]
        if declaration.is_fortran:
            target = f"jaxbind_call_{tag}"
            top.append(f"Routine {target};")
        elif declaration.local_in:
            target = f"jaxbind_local_{tag}"
            top.append(f"{self._extern} Routine* const {target};")
        elif declaration.symbol:
            target = "routine"
            top.append(f'Routine routine __asm__("{declaration.symbol}");')
        else:
            target = f"((Routine*)v[{self._interface.integers.index(ADDRESS)}])"
        call = f"{self._assignment}{target}({', '.join(text for _, text in self._arguments)});"
        body = [f"  {line}" for line in (*self.before, call, *self.after)]
        return "\n".join([*top, f"{head} {{", *body, "}", ""])

    def _add(self, parameter: Parameter, own: str, record: str) -> None:
        """`own` is the name for a copy of the parameter, and `record` that for its struct."""
        interface, name = self._interface, parameter.name
        variables = [f"s{k}" for k, var in enumerate(interface.variables) if var.name == name]
        if parameter.role == NULL:
            self._arguments += [("void*", "0")] * (name != RETURN and not self._is_fortran)
            return
        if self._is_fortran and (
            parameter.dtype in (STRUCT, CALLBACK) or not (variables or name in interface.static)
        ):
            self._arguments += [("void*", each) for each in variables]
            return
        if parameter.dtype == CALLBACK:
            self._add_callback(parameter, own, record)
            return
        kind, place = records.type_of(parameter, record, self._top), own
        if name in interface.strings:
            place = f"*s{len(interface.variables) + interface.strings.index(name)}"
        elif name in interface.integers:
            self.before.append(f"{kind} {own} = ({kind})v[{interface.integers.index(name)}];")
        elif parameter.dtype == STRUCT or parameter.container:
            before, after = records.copies(interface, parameter, kind, own)
            self.before, self.after = [*self.before, *before], [*self.after, *after]
        elif parameter.role == "in" and not parameter.extents:
            self.before.append(f"{kind} {own} = *{variables[0]};")  # old Fortran may write to it
        else:
            place = f"*{variables[0]}"
        if self._protects and protection.is_compared(parameter) and not parameter.is_indirect:
            saving, comparing = protection.comparison(parameter, own)
            self.before.append(saving)
            self.after.append(comparing)
        if place == own and interface.must_outlast_call(parameter) and not parameter.is_indirect:
            place = self._on_heap(kind, own)
        if name == RETURN and not self._is_fortran:
            self._result, self._assignment = kind, f"{place} = "
        elif name != ADDRESS:
            self._pass(parameter, kind, place)

    def _on_heap(self, kind: str, own: str) -> str:
        """Makes a copy of the local variable `own` that is never freed, and returns its name."""
        self.before.append(f"{kind}* const {own}_kept = ({kind}*)__builtin_malloc(sizeof {own});")
        self.before.append(f"*{own}_kept = {own};")
        self.after.insert(0, f"{own} = *{own}_kept;")
        return f"*{own}_kept"

    def _pass(self, parameter: Parameter, kind: str, place: str) -> None:
        by_value = parameter.by_value and not self._is_fortran
        self._arguments.append((kind, place) if by_value else ("void*", f"(void*)&{place}"))

    def _add_callback(self, parameter: Parameter, own: str, record: str) -> None:
        symbol = callback_symbol(self._tag, list(self._interface.callbacks).index(parameter.name))
        self._top.append(f"{self._extern} void* const {symbol};")
        if not parameter.fields:
            self._arguments.append(("void*", symbol))
            return
        self._top.append(f"struct {record} {{ void *f0, *f1; }};")
        values = ", ".join(symbol if each.dtype == CALLBACK else "0" for each in parameter.fields)
        self.before.append(f"struct {record} {own} = {{{values}}};")
        self._pass(parameter, f"struct {record}", own)


def local_source(interface: Interface, tag: str, language: str) -> str:
    """Source that exports a pointer to a static or inline function, which has no symbol.

    The header that defines the function is added with `-include`.
    """
    declaration, linkage = interface.declaration, 'extern "C" ' * (language == "c++")
    chosen = f"(__typeof__({declaration.overload})*)" * bool(declaration.overload)
    return f"{linkage}void* const jaxbind_local_{tag} = (void*){chosen}&{declaration.name};\n"
