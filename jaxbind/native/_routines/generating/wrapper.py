"""Generates the kernels around `invoke`. arrays.h has what they share."""

import numpy as np

from ...._base.array_types import DTYPE_CODES
from ..extents import Expression, to_c
from ..interface import Interface
from . import caller, trampolines
from .protection import Protection

# Runs the routine, and makes the call fail if the routine tries to end the process.
GUARDED_RUN = """if (state.failed) return 1;
  Job job = {v, p, state.count};
  const char* stopped = run_guarded(call, work, &job);
  if (stopped) return jaxbind_fail(call, stopped);"""


def kernel_symbol(tag: str, column_major: bool) -> str:
    return f"jaxbind_{tag}{'_columns' * column_major}"


def kernel_source(interface: Interface, tag: str) -> str:
    """A kernel for arrays in C order, and one for arrays that XLA has laid out by columns."""
    variables, is_scalar = interface.variables, interface.is_scalar
    ends = (*interface.inputs, *interface.outputs)
    arguments = [
        f"({kind})p[{k}]"
        + (" + i" if is_scalar and k < len(variables) and variables[k] in ends else "")
        for k, kind in enumerate(caller.pointer_types(interface))
    ]
    statuses = [(k, var) for k, var in enumerate(variables) if var.role == "status"]
    failed = " || ".join(has_failed(interface, k, f"p[{k}]") for k, _ in statuses)
    protection = Protection(interface)

    lines = preamble(interface)
    lines.append(f"void* p[{len(arguments) + 1}];")
    for k, var in enumerate(variables):
        source = f"&call->args[{interface.inputs.index(var)}]" if var in interface.inputs else ""
        if var.role == "in":
            may_alias = int(any(each.role == "inout" for each in variables))
            lines.append(f"p[{k}] = read_only(&state, var{k}, {source}, {may_alias});")
        elif var.role == "status":
            lines += [f"{caller.c_type(var.storage)} status{k} = 0;", f"p[{k}] = &status{k};"]
        elif var.role == "scratch":
            lines.append(f"p[{k}] = scratch(&state, var{k});")
    # Outputs are set up after the inputs, since one may share its buffer with an input.
    for k, var in enumerate(variables):
        if var in interface.outputs:
            target = f"&call->out[{interface.outputs.index(var)}]"
            source = f"&call->args[{interface.inputs.index(var)}]" if var.role == "inout" else "0"
            clears = int(var.name != "return")
            lines.append(f"p[{k}] = writable(&state, var{k}, {target}, {source}, {clears});")
    lines += [f"p[{len(variables) + k}] = (void*)text{k};" for k in range(len(interface.strings))]
    lines += [
        *protection.before(),
        *trampolines.context_lines(interface),
        GUARDED_RUN,
        *protection.after_run(),
    ]
    for k, var in statuses:
        message = f'"its status {var.name} is %lld", (long long)status{k}'
        condition = has_failed(interface, k, f"&status{k}")
        lines.append(f"if (state.count && {condition}) return fail(&state, {message});")
    lines += protection.after_success()
    for position, var in enumerate(interface.outputs):
        k = variables.index(var)
        lines.append(f"store(&state, var{k}, p[{k}], &call->out[{position}]);")
    body = "\n  ".join([*lines, *protection.at_end()])
    n_args = "call->n_args" if interface.callbacks else len(interface.inputs)
    by_rows = "TRANSPOSED" if interface.declaration.is_fortran else "AS_IS"
    return f"""#include "arrays.h"
#include "protection.h"

{caller.invoke_source(interface, tag, protects=True)}
{trampolines.source(interface, tag)}
static void work(void* job) {{
  void** const p = ((Job*)job)->pointers;
  const int64_t *v = ((Job*)job)->values, count = ((Job*)job)->count;
  for (int64_t i = 0; i < count; ++i) {{
    invoke({", ".join(["v", *arguments])});
    if ({failed or 0}) break;
  }}
}}

INLINE int serve(jaxbind_call* call, Order order) {{
  State state __attribute__((cleanup(release))) = {{call, order, {int(is_scalar)}, 1, 0, 0}};
  if (!begin(&state, {n_args}, {len(interface.outputs)})) return 1;
  {body}
  return state.failed;
}}

JAXBIND_KERNEL({kernel_symbol(tag, False)}) {{ return serve(call, {by_rows}); }}
JAXBIND_KERNEL({kernel_symbol(tag, True)}) {{ return serve(call, REVERSED); }}
"""


def has_failed(interface: Interface, k: int, pointer: str) -> str:
    """C text that tells whether the status at `pointer`, which is variable k, fails the call."""
    var = interface.variables[k]
    value = f"(int64_t)*({caller.c_type(var.storage)}*){pointer}"
    return f"({interface.parameters[var.name].condition.replace('status', value)})"


def preamble(interface: Interface) -> list[str]:
    """The first lines of a kernel, which compute `v` (see caller.py) and describe each variable.

    sizes.py computes the same values while tracing.
    """
    lines, names = [], dict[Expression, str]()
    for position, var in enumerate(interface.inputs):
        for dim in range(len(var.extents)):
            array = f"&call->args[{position}]"
            names["size", var.path, dim] = f"extent(&state, {array}, {dim})"
    for name in (*interface.keywords, *interface.computed):
        if name in interface.strings:
            continue
        parameter, variable = interface.parameters[name], f"n{interface.integers.index(name)}"
        value = f'{"character" if parameter.is_character else "keyword"}(&state, "{name}")'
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
    values += [to_c(size, names) for var in interface.variables for size in var.extents]
    for k, name in enumerate(interface.strings):
        lines.append(f'const char* text{k} = jaxbind_kwarg_string(call, "{name}", "");')
        values.append(f"(int64_t)strlen(text{k})")
    lines.append(f"const int64_t v[] = {{{', '.join([*values, '0'])}}};")
    offsets = caller.extent_offsets(interface)
    for k, var in enumerate(interface.variables):
        lines.append(
            f'const Variable var{k} = {{"{var.title}", {DTYPE_CODES[var.storage]}, '
            f"sizeof({caller.c_type(var.storage)}), {len(var.extents)}, v + {offsets[k]}}};"
        )
    return lines
