"""The functions that Enzyme is asked to differentiate, and the requests themselves.

Each takes the static integers `v`, then pointers. A derivative takes its function's pointers, then
a shadow for each active one: its tangent in forward mode, its cotangent in reverse mode. So the
derivative of order k has 2**k copies of each active variable. With the shadows of the second order
written d(...), they are x, dx, d(x), d(dx).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._kernels.role import Role
from .._routines.generating import caller
from .._routines.interface import Interface

PRIMAL = "jaxbind_primal"
DERIVATIVE = "jaxbind_derivative"  # a variable that points to `void (const int64_t* v, void** p)`

Contents = Sequence[np.dtype]  # what each pointer of the primal function points to

_TYPES = {"float32": "Float@float", "float64": "Float@double"}
_MARKERS = ("const", "dup", "strong_zero", "runtime_activity")
_ANY_CPU = '"target-cpu"="x86-64"'  # the baseline CPU, since other machines may share the cache


class Pointer(NamedTuple):
    var: int  # an index into the interface's variables, which the strings follow
    copy: int


def active_variables(interface: Interface, diff_arguments: Sequence[int]) -> tuple[int, ...]:
    """The variables that may depend on these inputs."""
    varied = [interface.inputs[i] for i in diff_arguments]
    return tuple(
        k
        for k, var in enumerate(interface.variables)
        if var.storage.name in _TYPES and (var.role != "in" or var in varied)
    )


def contents_of(interface: Interface) -> Contents:
    return [var.storage for var in interface.variables] + [np.dtype("S1")] * len(interface.strings)


def pointers(contents: Contents, active: Sequence[int], order: int) -> list[Pointer]:
    own = [Pointer(k, 0) for k in range(len(contents))]
    return own + [Pointer(k, copy) for copy in range(1, 2**order) for k in active]


def primal_source(interface: Interface, tag: str) -> str:
    kinds = caller.pointer_types(interface)
    parameters = "".join(f", {kind} restrict s{k}" for k, kind in enumerate(kinds))
    arguments = "".join(f", s{k}" for k in range(len(kinds)))
    return (
        f"{caller.invoke_source(interface, tag)}\n"
        f"void {PRIMAL}(const int64_t* restrict v{parameters}) {{ invoke(v{arguments}); }}\n"
    )


def type_attributes(contents: Contents, given: Sequence[Pointer]) -> list[str]:
    """For `v` and each pointer. Enzyme cannot copy memory without knowing what it holds."""
    kinds = ["Integer", *(_TYPES.get(contents[each.var].name, "Integer") for each in given)]
    return [f'"enzyme_type"="{{[-1]:Pointer, [-1,-1]:{kind}}}"' for kind in kinds]


def requests(contents: Contents, active: Sequence[int], role: Role, runtime_activity: bool) -> str:
    """The LLVM IR that asks Enzyme for a derivative.

    Reverse mode is applied first, so that a second derivative is forward over reverse.
    """
    lines = [
        f"declare void @{PRIMAL}(ptr{', ptr' * len(pointers(contents, active, 0))})",
        *(f"@enzyme_{word} = external global i32" for word in _MARKERS),
        "declare void @__enzyme_fwddiff(ptr, ...)",
        "declare ptr @__enzyme_augmentfwd(ptr, ...)",
        "declare void @__enzyme_reverse(ptr, ...)",
    ]
    inner = PRIMAL
    for order in range(1, role.order + 1):
        # `strong_zero` makes 0 * inf zero, which an argument without a tangent needs. It is only
        # used at the last order: it adds branches, whose own derivative is wrong where a tangent
        # happens to be zero.
        options = ["strong_zero"] * (order == role.order) + ["runtime_activity"] * runtime_activity
        arguments = [f"ptr @{inner}", *map(_marker, options), _marker("const"), "ptr %v"]
        for each in pointers(contents, active, order - 1):
            shadow = Pointer(each.var, each.copy + 2 ** (order - 1))
            is_active = each.var in active
            arguments += [_marker("dup" if is_active else "const"), f"ptr {_name(each)}"]
            arguments += [f"ptr {_name(shadow)}"] * is_active
        listed = ", ".join(arguments)
        body = [f"call void (ptr, ...) @__enzyme_fwddiff({listed})"]
        if order == 1 and role.is_reverse:
            # The forward and the backward pass are requested separately. The combined
            # `__enzyme_autodiff` reads arrays again after they have been overwritten.
            body = [
                f"%tape = call ptr (ptr, ...) @__enzyme_augmentfwd({listed})",
                f"call void (ptr, ...) @__enzyme_reverse({listed}, ptr %tape)",
            ]
        inner, own = f"jaxbind_order{order}", pointers(contents, active, order)
        typed = zip(type_attributes(contents, own), ["%v", *map(_name, own)])
        parameters = ", ".join(f"ptr noalias {kind} {name}" for kind, name in typed)
        lines += [
            f"define internal void @{inner}({parameters}) {_ANY_CPU} {{",
            *body,
            "ret void",
            "}",
        ]

    names = [_name(each) for each in pointers(contents, active, role.order)]
    lines.append(f"define internal void @jaxbind_unpack(ptr %v, ptr %p) {_ANY_CPU} {{")
    for i, name in enumerate(names):
        lines += [f"%at{i} = getelementptr ptr, ptr %p, i64 {i}", f"{name} = load ptr, ptr %at{i}"]
    lines += [f"call void @{inner}({', '.join(f'ptr {name}' for name in ['%v', *names])})"]
    return "\n".join([*lines, "ret void", "}", f"@{DERIVATIVE} = global ptr @jaxbind_unpack", ""])


def _name(pointer: Pointer) -> str:
    return f"%s{pointer.var}.{pointer.copy}"


def _marker(word: str) -> str:
    return f"ptr @enzyme_{word}"
