"""Generates the C functions that a routine gets as its callbacks. callbacks.h has what they share.

For C, each has the callback's own signature. For Fortran, fortran_caller.py has a procedure with
that signature, which passes on the address of each parameter, and last the assumed shapes.
"""

import re

import numpy as np

from ...._base.array_types import DTYPE_CODES
from ..declaration import RETURN, Parameter
from ..describing.callbacks import Callback, has_extents
from ..extents import Expression, to_c
from ..interface import Interface
from .c_names import c_type, callback_symbol, extent_offsets


def source(interface: Interface, tag: str) -> str:
    functions = [
        _trampoline(interface, callback, index, callback_symbol(tag, index))
        for index, callback in enumerate(interface.callbacks.values())
    ]
    return "\n".join(['#include "callbacks.h"', *functions]) if functions else ""


def context_lines(interface: Interface) -> list[str]:
    """The kernel's lines that let its callbacks find this call, until the kernel returns."""
    if not interface.callbacks:
        return []
    entries = ", ".join(f'(void*)keyword(&state, "{name}")' for name in interface.callbacks)
    return [
        f"CallbackEntry* entries[] = {{{entries}}};",
        "Context context __attribute__((cleanup(leave_context))) =",
        f"    {{call, call->args + {len(interface.inputs)}, v, entries}};",
        "enter_context(&context);",
    ]


def _trampoline(interface: Interface, callback: Callback, index: int, symbol: str) -> str:
    is_fortran, declared = callback.signature.is_fortran, callback.signature.parameters
    own = [(i, each) for i, each in enumerate(declared) if each.name != RETURN]
    result = c_type(declared[-1].dtype) if len(own) < len(declared) else "void"
    types = [c_type(each.dtype) if each.by_value else "void*" for _, each in own]
    if is_fortran:
        head = ", ".join([*(f"void* a{i}" for i in range(len(declared))), "const int64_t* shapes"])
        passed = [f"*({types[i]}*)a{i}" if each.by_value else f"a{i}" for i, each in own]
        lines = []
    else:
        head = ", ".join(f"{types[i]} p{i}" for i, _ in own) or "void"
        passed = [f"p{i}" for i, _ in own]
        lines = [f"void* const a{i} = {'&' * each.by_value}p{i};" for i, each in own]
        lines += [f"{result} result = 0; void* const a{len(own)} = &result;"] * (result != "void")
    leave = "return;" if is_fortran or result == "void" else "return result;"
    direct = f"(({result} (*)({', '.join(types) or 'void'}))function)({', '.join(passed)});"
    direct = f"*({result}*)a{len(own)} = " * (result != "void") + direct
    lines += [
        "Context* const context = find_context();",
        f"void* const function = context ? context->entries[{index}]->function : 0;",
        f"if (function) {{ {direct} {leave} }}",
    ]
    names, operands = _names(interface, callback), []
    for i, each in enumerate(callback.parameters):
        if each.role == "status":
            lines.append(f"*({c_type(each.dtype)}*)a{i} = {_value_of_success(each)};")
        elif each.role == "scratch" and each.name == RETURN and not each.extents:
            lines.append(f"*({c_type(each.dtype)}*)a{i} = 0;")
        if not has_extents(each) or (each.role == "scratch" and each.extents):
            operands.append("{0}")
            continue
        sizes = [f"greatest(0, {to_c(size, names)})" for size in each.extents or ()]
        lines.append(f"const int64_t extents{i}[] = {{{', '.join([*sizes, '0'])}}};")
        codes = (
            DTYPE_CODES[np.dtype(name)]
            for name in (each.dtype, "bool" if each.is_logical else each.dtype)
        )
        is_written = each.role in ("out", "inout")
        fields = [f"a{i}", *codes, f"sizeof({c_type(each.dtype)})", len(sizes), f"extents{i}"]
        fields += [
            int(each.role in ("in", "inout") or (each.is_logical and not is_written)),
            int(is_written),
        ]
        operands.append(f"{{{', '.join(map(str, fields))}}}")
    lines.append(f"const Operand operands[] = {{{', '.join([*operands, '{0}'])}}};")
    lines += [f"call_back(context, {index}, operands, {len(operands)}, {int(is_fortran)});", leave]
    body = "\n  ".join(lines)
    if is_fortran:
        return f"void {symbol}({head}) {{\n  {body}\n}}\n"
    definition = f"static {result} {symbol}_body({head}) {{\n  {body}\n}}"
    return f"{definition}\nvoid* const {symbol} = {symbol}_body;\n"


def _names(interface: Interface, callback: Callback) -> dict[Expression, str]:
    """The C text for each integer and size that the callback's extents may use."""
    outer = "(context ? context->values[{}] : 0)".format
    names: dict[Expression, str] = {name: outer(i) for i, name in enumerate(interface.integers)}
    for offset, var in zip(extent_offsets(interface), interface.variables):
        names |= {("size", var.path, dim): outer(offset + dim) for dim in range(len(var.extents))}
    count = 0
    for i, each in enumerate(callback.parameters):
        if each.is_integer and each.extents == ():
            names[each.name] = f"(int64_t)*({c_type(each.dtype)}*)a{i}"
        for size in (each.extents or ()) if each.is_assumed_shape else ():
            names[size], count = f"shapes[{count}]", count + 1
    for each in callback.parameters:
        for dim, size in enumerate(each.extents or () if has_extents(each) else ()):
            names["size", each.name, dim] = to_c(size, names)
    return names


def _value_of_success(status: Parameter) -> str:
    """C text for a value on which the condition does not hold, and 0 if that is one."""
    bounds = [int(each) for each in re.findall(r"-?\d+", status.condition)]
    values = [0, *(bound + step for bound in bounds for step in (0, 1, -1))]
    return (
        "".join(f"!({status.condition.replace('status', f'({v})')}) ? {v} : " for v in values) + "0"
    )
