"""Generates the kernels around a derivative, as generating/wrapper.py does around a routine.

A kernel takes the arguments, any results, and the seeds. Given no seeds, it takes ones, which gives
an elementwise op's partial derivatives. Given more outputs, it writes the routine's values there.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..._kernels.role import Role
from .._routines.generating import caller, wrapper
from .._routines.interface import Interface
from . import driver
from .driver import Pointer

TAG = "derivative_kernel"


class Wanted(NamedTuple):
    """Which derivative of a routine to generate. The fields mean what they do in `KernelSpec`."""

    role: Role
    diff_arguments: tuple[int, ...]
    diff_results: tuple[int, ...]


def kernel_source(interface: Interface, wanted: Wanted) -> str:
    variables, order = interface.variables, wanted.role.order
    active = driver.active_variables(interface, wanted.diff_arguments)
    pointers = driver.pointers(interface, active, order)
    inputs = [variables.index(var) for var in interface.inputs]
    outputs = [variables.index(var) for var in interface.outputs]
    arguments = [inputs[i] for i in wanted.diff_arguments]
    results = [outputs[i] for i in wanted.diff_results]

    starts = {Pointer(k, 0): f"&call->args[{i}]" for i, k in enumerate(inputs)}
    starts |= _seeds(wanted.role, arguments, results)
    ends = [Pointer(k, 2**order - 1) for k in (arguments if wanted.role.is_reverse else results)]

    lines = wrapper.preamble(interface)
    strides = []
    for i, each in enumerate(pointers):
        k, start = each.var, starts.get(each, "0")
        is_end = k in inputs or k in outputs
        strides.append(str(variables[k].storage.itemsize if is_end and interface.is_scalar else 0))
        if k >= len(variables):
            memory = f"(void*)text{k - len(variables)}"
        elif each in ends:
            memory = f"writable(&state, var{k}, &call->out[{ends.index(each)}], {start}, 1)"
        elif each.copy == 0 and variables[k].role == "in":
            memory = f"read_only(&state, var{k}, {start}, 0)"
        elif is_end:
            memory = f"temporary(&state, var{k}, {start})"
        else:
            memory = f"scratch(&state, var{k})"
        lines.append(f"p[{i}] = {memory};")
    for group in range(order * (not wanted.role.is_reverse)):
        if (each := Pointer(arguments[min(group, len(arguments) - 1)], 2**group)) in pointers:
            ones = f"fill_with_ones(&state, var{each.var}, p[{pointers.index(each)}]);"
            lines.append(f"if (!call->n_seeds) {ones}")

    statuses = {k: var for k, var in enumerate(variables) if var.role == "status"}
    codes = {k: f"*({caller.c_type(var.storage)}*)p[{k}]" for k, var in statuses.items()}
    lines.append(wrapper.GUARDED_RUN)
    for k, var in statuses.items():
        message = f'"its status {var.name} is %lld", (long long){codes[k]}'
        lines.append(f"if ({codes[k]}) return fail(&state, {message});")
    for position, each in enumerate([*ends, *(Pointer(k, 0) for k in outputs)]):
        out = f"&call->out[{position}]"
        line = f"clear({out});"  # an integer result of an elementwise op
        if each in pointers:
            line = f"store(&state, var{each.var}, p[{pointers.index(each)}], {out});"
        if position >= len(ends):
            given = f"give(&state, var{each.var}, p[{each.var}], {out});"
            line = f"if (call->n_out > {position}) {given}"
        lines.append(line)
    body = "\n  ".join(lines)
    by_rows = "TRANSPOSED" if interface.declaration.is_fortran else "AS_IS"
    return f"""#include "shadows.h"

extern void (*{driver.DERIVATIVE})(const int64_t* v, void** p);

static void work(void* job) {{
  static const size_t strides[] = {{{", ".join(strides)}}};
  void *p[{len(pointers)}];
  memcpy(p, ((Job*)job)->pointers, sizeof p);
  for (int64_t i = 0; i < ((Job*)job)->count && !({" || ".join(codes.values()) or 0}); ++i) {{
    {driver.DERIVATIVE}(((Job*)job)->values, p);
    if (i % 256 == 255) jaxbind_memory_collect();
    for (int k = 0; k < {len(pointers)}; ++k) p[k] = (char*)p[k] + strides[k];
  }}
}}

static int serve(jaxbind_call* call, Order order) {{
  State state __attribute__((cleanup(finish))) =
      {{call, order, {int(interface.is_scalar)}, 1, 0, 0}};
  if (!begin(&state, call->n_args, call->n_out)) return 1;
  void* p[{len(pointers)}];
  {body}
  return state.failed;
}}

JAXBIND_KERNEL({wrapper.kernel_symbol(TAG, False)}) {{ return serve(call, {by_rows}); }}
JAXBIND_KERNEL({wrapper.kernel_symbol(TAG, True)}) {{ return serve(call, REVERSED); }}
"""


def _seeds(role: Role, arguments: Sequence[int], results: Sequence[int]) -> dict[Pointer, str]:
    """Where the shadows that do not start as zeros come from."""
    groups = [(arguments, 2**group) for group in range(role.order)]
    if role.is_reverse:  # the cotangents come last, but reverse mode is the innermost
        groups = [*groups[1:], (results, 1)]
    seeded = [Pointer(k, copy) for variables, copy in groups for k in variables]
    return {each: f"seed(call, {i})" for i, each in enumerate(seeded)}
