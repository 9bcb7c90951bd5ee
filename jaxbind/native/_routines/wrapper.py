"""Generates the kernels around `invoke`. arrays.h has what they share."""

import numpy as np

from ..._base.array_types import DTYPE_CODES
from . import caller
from .extents import Expression, to_c
from .interface import Interface


def kernel_symbol(tag: str, column_major: bool) -> str:
    return f"jaxbind_{tag}{'_columns' * column_major}"


def kernel_source(interface: Interface, tag: str) -> str:
    """A kernel for arrays in C order, and one for arrays that XLA has laid out by columns."""
    slots, is_scalar = interface.slots, interface.is_scalar
    offsets, ends = caller.extent_offsets(interface), (*interface.inputs, *interface.outputs)
    arguments = [
        f"({kind})p[{k}]" + (" + i" if is_scalar and k < len(slots) and slots[k] in ends else "")
        for k, kind in enumerate(caller.pointer_types(interface))
    ]
    statuses = [(k, slot) for k, slot in enumerate(slots) if slot.role == "status"]
    failed = " || ".join(f"*({caller.c_type(slot.storage)}*)p[{k}]" for k, slot in statuses)
    declared = {each.name: each.role for each in interface.declaration.parameters}
    on_trial = [
        k
        for k, slot in enumerate(slots)
        if slot.role == "in" != declared[slot.name] and slot.extents and not slot.field
    ]

    lines = value_lines(interface)
    lines.append(f"void* p[{len(arguments) + 1}];")
    for k, slot in enumerate(slots):
        lines.append(
            f'const Slot slot{k} = {{"{slot.title}", {DTYPE_CODES[slot.storage]}, '
            f"sizeof({caller.c_type(slot.storage)}), {len(slot.extents)}, v + {offsets[k]}}};"
        )
    for k, slot in enumerate(slots):
        source = f"&call->args[{interface.inputs.index(slot)}]" if slot in interface.inputs else ""
        target = f"&call->out[{interface.outputs.index(slot)}]" if slot in interface.outputs else ""
        if slot.role == "in":
            may_alias = int(any(each.role == "inout" for each in slots))
            lines.append(f"p[{k}] = read_only(&state, slot{k}, {source}, {may_alias});")
            if k in on_trial:
                lines += [
                    f"void* given{k} = p[{k}];",
                    f"p[{k}] = on_trial(&state, slot{k}, p[{k}]);",
                ]
        elif slot.role == "status":
            lines += [f"{caller.c_type(slot.storage)} status{k} = 0;", f"p[{k}] = &status{k};"]
        elif slot.role == "scratch":
            lines.append(f"p[{k}] = scratch(&state, slot{k});")
    # After the inputs, which an output may overwrite.
    for k, slot in enumerate(slots):
        if slot in interface.outputs:
            target = f"&call->out[{interface.outputs.index(slot)}]"
            source = f"&call->args[{interface.inputs.index(slot)}]" if slot.role == "inout" else "0"
            clears = int(slot.name != "return")
            lines.append(f"p[{k}] = writable(&state, slot{k}, {target}, {source}, {clears});")
    lines += [f"p[{len(slots) + k}] = (void*)text{k};" for k in range(len(interface.strings))]
    lines += ["if (state.failed) return 1;", "Job job = {v, p, state.count};"]
    lines.append("const char* stopped = jaxbind_guard(work, &job);")
    lines.append("if (stopped) return jaxbind_fail(call, stopped);")
    for k, slot in statuses:
        message = f'"its status {slot.name} is %lld", (long long)status{k}'
        lines.append(f"if (status{k}) return fail(&state, {message});")
    lines += [f"require_unchanged(&state, slot{k}, p[{k}], given{k});" for k in on_trial]
    for position, slot in enumerate(interface.outputs):
        k = slots.index(slot)
        lines.append(f"store(&state, slot{k}, p[{k}], &call->out[{position}]);")
    body = "\n  ".join(lines)
    by_rows = "TRANSPOSED" if interface.declaration.is_fortran else "AS_IS"
    return f"""{caller.invoke_source(interface, tag)}
#include "arrays.h"

static void work(void* job) {{
  void** const p = ((Job*)job)->pointers;
  const int64_t *v = ((Job*)job)->values, count = ((Job*)job)->count;
  for (int64_t i = 0; i < count && !({failed or 0}); ++i) invoke({", ".join(["v", *arguments])});
}}

INLINE int serve(jaxbind_call* call, Order order) {{
  State state __attribute__((cleanup(release))) = {{call, order, {int(is_scalar)}, 1, 0, 0}};
  if (!begin(&state, {len(interface.inputs)}, {len(interface.outputs)})) return 1;
  {body}
  return state.failed;
}}

JAXBIND_KERNEL({kernel_symbol(tag, False)}) {{ return serve(call, {by_rows}); }}
JAXBIND_KERNEL({kernel_symbol(tag, True)}) {{ return serve(call, REVERSED); }}
"""


def value_lines(interface: Interface) -> list[str]:
    """Computes `v`, as sizes.py does while tracing."""
    lines, names = [], dict[Expression, str]()
    for position, slot in enumerate(interface.inputs):
        for dim in range(0 if slot.field else len(slot.extents)):
            array = f"&call->args[{position}]"
            names["size", slot.name, dim] = f"extent(&state, {array}, {dim})"
    for name in (*interface.keywords, *interface.computed):
        if name in interface.strings:
            continue
        parameter, variable = interface.parameters[name], f"n{interface.integers.index(name)}"
        value = f'keyword(&state, "{name}")'
        if name in interface.computed:
            value = to_c(interface.computed[name], names)
        else:
            for constant, number in parameter.constants:
                value = f'is_named(call, "{name}", "{constant}") ? {number} : {value}'
        lines.append(f"const int64_t {variable} = {value};")
        if np.dtype(parameter.dtype).itemsize < 8:
            kind = caller.c_type(parameter.dtype)
            lines.append(f'if ({variable} != ({kind}){variable}) fail(&state, "{name} overflows");')
        names[name] = variable
    values = [names[name] for name in interface.integers]
    values += [to_c(size, names) for slot in interface.slots for size in slot.extents]
    for k, name in enumerate(interface.strings):
        lines.append(f'const char* text{k} = jaxbind_kwarg_string(call, "{name}", "");')
        values.append(f"(int64_t)strlen(text{k})")
    return [*lines, f"const int64_t v[] = {{{', '.join([*values, '0'])}}};"]
