"""Makes the call in Fortran, whose compiler knows about modules, descriptors, types and strings.

The generated subroutine gets the address of each variable and each static value, in the order of
the parameters, and last `v` (see caller.py).
"""

import math
from collections.abc import Sequence

import numpy as np

from ..declaration import CALLBACK, NULL, RETURN, STRING, STRUCT, Answer, Declaration, Parameter
from ..describing import structures
from ..describing.callbacks import Callback
from ..interface import Interface
from .c_names import callback_symbol, extent_offsets

_STOP = """interface
subroutine jaxbind_stop(reason) bind(C)
character :: reason(*)
end
end interface"""  # of guard.c
_MOST_ON_STACK = 1000  # elements
_SCRATCH_LENGTH = 1024  # of a string that the routine writes, if it does not declare one


class _Subroutine:
    """The parts of the generated subroutine, as they are collected."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._offsets = interface, extent_offsets(interface)
        self.dummies: list[str] = []
        self.declarations = ["integer(8) :: jaxbind_v(*), jaxbind_i"]
        self.before: list[str] = []
        self.after: list[str] = []

    def add(self, parameter: Parameter, name: str) -> None:
        """Declares `name`, and sets it up to be passed for this parameter."""
        if parameter.dtype == STRING:
            self._add_string(parameter, name)
        elif parameter.dtype == STRUCT:
            # A large local variable would be static, and so shared by threads.
            is_large = _count_fixed_elements(parameter) > _MOST_ON_STACK
            attribute = ", allocatable" * is_large
            if parameter.is_retained is Answer.YES and self._interface.must_outlast_call(parameter):
                attribute = ", pointer"  # it is never deallocated
            self.declarations.append(f"type({name}_type){attribute} :: {name}")
            self.before += [f"allocate({name})"] * bool(attribute)
            for i, (path, field) in enumerate(structures.leaves(parameter)):
                self._add_component(field, f"{parameter.name}.{path}", name, f"{name}_{i}")
        else:
            self._add_dummy(parameter, parameter.name, name)

    def _add_dummy(self, parameter: Parameter, path: str, name: str) -> None:
        starts = [o for o, var in zip(self._offsets, self._interface.variables) if var.path == path]
        sizes = [f"jaxbind_v({starts[0] + dim + 1})" for dim in range(len(parameter.extents or ()))]
        self.dummies.append(name)
        self.declarations.append(f"{_type_of(parameter)} :: {name}{_listed(sizes)}")

    def _add_string(self, parameter: Parameter, name: str) -> None:
        self.before.append(f"{name} = ''")
        if parameter.role == "scratch":
            self.declarations.append(
                f"character(len={parameter.length or _SCRATCH_LENGTH}) :: {name}"
            )
            return
        given = (
            f"jaxbind_v({self._offsets[-1] + self._interface.strings.index(parameter.name) + 1})"
        )
        self.dummies.append(f"{name}_letters")
        self.declarations.append(f"character :: {name}_letters({given})")
        self.declarations.append(f"character(len={parameter.length or given}) :: {name}")
        copy = f"{name}(jaxbind_i:jaxbind_i) = {name}_letters(jaxbind_i)"
        self.before += [f"do jaxbind_i = 1, {given}", copy, "end do"]

    def _add_component(self, field: Parameter, path: str, struct: str, name: str) -> None:
        self._add_dummy(field, path, name)
        component = "% &\n".join([struct, *path.split(".")[1:]])
        if field.container:
            shape = [f"size({name}, {dim + 1})" for dim in range(len(field.extents or ()))]
            self.before.append(f"allocate({component}{_listed(shape)})")
        self.before.append(f"{component} = {name}")
        if field.role not in ("out", "inout"):
            return
        if field.container:
            reason = f"{path[-60:]} is not allocated with its extents after the call"
            stop = f"call jaxbind_stop(&\n'{reason}' &\n// achar(0))"
            self.after.append(f"if (.not. allocated({component})) {stop}")
            if field.extents:
                self.after.append(f"if (any(shape({component}) /= shape({name}))) {stop}")
        self.after.append(f"{name} = {component}")


def _count_fixed_elements(parameter: Parameter) -> int:
    count = math.prod(size for size in parameter.extents or () if isinstance(size, int))
    return count * (sum(map(_count_fixed_elements, parameter.fields)) or 1)


def source(interface: Interface, tag: str) -> str:
    declaration, own = interface.declaration, _Subroutine(interface)
    uses, actual, is_keyed = _uses(interface, tag), [], False
    call = "call jaxbind_target"
    for i, each in enumerate(interface.parameters.values()):
        name = f"jaxbind_{i}"
        if each.role == NULL:
            is_keyed = True
            continue
        if each.dtype == CALLBACK:
            name += "_procedure"
        else:
            own.add(each, name)
        if each.name == RETURN:
            call = f"{name} = jaxbind_target"
        else:
            keyword = each.name if declaration.module else f"jaxbind_{i}"
            actual.append(f"{keyword} = {name}" if is_keyed else name)
    call += _listed(actual) or "()"
    if declaration.module:
        start = [f"use {declaration.module}, only: jaxbind_target => &\n{declaration.name}", *uses]
    else:
        start = [*uses, *_interface_block(interface, uses)]
        call = call.replace("jaxbind_target", declaration.name)
    dummies = _listed([*own.dummies, "jaxbind_v"])
    # With -fcheck, any other would keep a flag that it is running, which a stop would leave set.
    head = f"recursive subroutine jaxbind_call_{tag}{dummies} bind(C)"
    body = [*start, _STOP, *own.declarations, *own.before, call, *own.after]
    return "\n".join([*_callbacks_module(interface, tag), head, *body, "end", ""])


def _uses(interface: Interface, tag: str) -> list[str]:
    lines = [f"use jaxbind_callbacks_{tag}"] * bool(interface.callbacks)
    for i, each in enumerate(interface.parameters.values()):
        if each.dtype == STRUCT and each.role != NULL:
            _, module, name = each.derived_type
            lines.append(f"use {module}, only: jaxbind_{i}_type => &\n{name}")
    return lines


def _interface_block(interface: Interface, uses: Sequence[str]) -> list[str]:
    """A procedure outside any module needs this."""
    declaration, parameters = interface.declaration, list(interface.parameters.values())
    names = [
        declaration.name if e.name == RETURN else f"jaxbind_{i}" for i, e in enumerate(parameters)
    ]
    lines = []
    for i, each in _scalars_first(parameters):
        rank = len(each.extents or ())
        sizes = [":"] * rank if each.is_assumed_shape else ["*"] * bool(rank)
        if each.name == RETURN and rank:
            sizes = [_in_fortran(size, parameters) for size in each.extents or ()]
        if each.role == NULL and not (each.is_number or each.dtype == STRING):
            kind, sizes = "integer", []  # any argument that is absent is a null pointer
        elif each.dtype == CALLBACK:
            kind = f"procedure(jaxbind_{i}_procedure)"
        elif each.dtype == STRUCT:
            kind = f"{each.derived_type[0]}(jaxbind_{i}_type)"
        else:
            kind = _type_of(each)
        attributes = ", value" * each.by_value + ", optional" * each.is_optional
        lines.append(f"{kind}{attributes} :: {names[i]}{_listed(sizes)}")
    binding = f' bind(C, name="{declaration.symbol}")' if declaration.symbol else ""
    head, end = _head_and_end(declaration, declaration.name)
    return ["interface", head + binding, *uses, *lines, end, "end interface"]


def _callbacks_module(interface: Interface, tag: str) -> list[str]:
    places = list(interface.parameters)
    procedures = [
        line
        for index, (name, callback) in enumerate(interface.callbacks.items())
        for line in _procedure(callback, f"jaxbind_{places.index(name)}_procedure", tag, index)
    ]
    return [f"module jaxbind_callbacks_{tag}", "contains", *procedures, "end module"] * bool(
        procedures
    )


def _procedure(callback: Callback, name: str, tag: str, index: int) -> list[str]:
    """It has just the characteristics that the routine demands, and calls the trampoline."""
    signature, symbol = callback.signature, callback_symbol(tag, index)
    parameters, pure = signature.parameters, "pure " * signature.is_pure
    names = [f"jaxbind_{i}" for i in range(len(parameters))]
    own, relayed, shapes = [], [], []
    for i, each in _scalars_first(parameters):
        known = each.extents or ()
        sizes = [":" if each.is_assumed_shape else _in_fortran(size, parameters) for size in known]
        kind = ", ".join([_type_of(each), *each.attributes * (each.name != RETURN)])
        own.append(f"{kind} :: {names[i]}{_listed(sizes)}")
        relayed_intent = "in" if each.role == "in" else "inout"
        relayed.append(
            f"{_type_of(each)}, intent({relayed_intent}) :: {names[i]}{'(*)' * bool(known)}"
        )
    for i, each in enumerate(parameters):
        rank = len(each.extents or ()) * each.is_assumed_shape
        shapes += [f"size({names[i]}, {dim + 1}, 8)" for dim in range(rank)]
    head, end = _head_and_end(signature, name)
    head += f" result({names[-1]})" * head.startswith("function")
    head += f' bind(C, name="{symbol}_procedure")' * bool(signature.symbol)
    relay = f"{pure}subroutine {symbol}{_listed([*names, 'jaxbind_shapes'])} bind(C)"
    relayed.append("integer(8), intent(in) :: jaxbind_shapes(*)")
    call = f"call {symbol}{_listed([*names, '[' + _listed([*shapes, '0_8'])[1:-1] + ']'])}"
    return [pure + head, *own, "interface", relay, *relayed, "end", "end interface", call, end]


def _head_and_end(declaration: Declaration, name: str) -> tuple[str, str]:
    count = sum(each.name != RETURN for each in declaration.parameters)
    kind = "function" if count < len(declaration.parameters) else "subroutine"
    return f"{kind} {name}{_listed([f'jaxbind_{i}' for i in range(count)]) or '()'}", f"end {kind}"


def _scalars_first(parameters: Sequence[Parameter]) -> list[tuple[int, Parameter]]:
    """A declaration must follow those of the integers and the arrays that its extents use."""
    return sorted(
        enumerate(parameters),
        key=lambda pair: (bool(pair[1].extents), not pair[1].is_assumed_shape),
    )


def _in_fortran(size: object, parameters: Sequence[Parameter]) -> str:
    names = [each.name for each in parameters]
    match size:
        case ("size", str(array), int(dim)):
            return f"size(jaxbind_{names.index(array)}, {dim + 1}, 8)"
        case (("min" | "max") as function, a, b):
            return f"{function}({_in_fortran(a, parameters)}, &\n{_in_fortran(b, parameters)})"
        case (op, a, b):
            return f"({_in_fortran(a, parameters)} {op} &\n{_in_fortran(b, parameters)})"
        case str(name):
            return f"int(jaxbind_{names.index(name)}, 8)"
    return "*" if size is None else f"({size}_8)"


def _type_of(parameter: Parameter) -> str:
    if parameter.dtype == STRING:
        return f"character(len={parameter.length or '*'})"
    dtype = np.dtype(parameter.dtype)
    name = {"i": "logical" if parameter.is_logical else "integer", "f": "real", "c": "complex"}
    return f"{name[dtype.kind]}({dtype.itemsize // (2 if dtype.kind == 'c' else 1)})"


def _listed(words: Sequence[str]) -> str:
    """A list in brackets, with each word on its own line, since Fortran limits a line's length."""
    return "(" + ", &\n".join(words) + ")" if words else ""
