"""Generates the kernels around a derivative. They start as the routine's own do (wrapper.py).

A kernel takes the arguments, any results, and the seeds. Given no seeds, it takes ones, which gives
an elementwise op's partial derivatives. Given more outputs, it writes the routine's values there.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..._base.array_types import DTYPE_CODES
from ..._kernels.role import Role
from .._routines import caller, wrapper
from .._routines.interface import Interface
from . import driver
from .driver import Pointer

TAG = "derivative_kernel"


class Wanted(NamedTuple):
    """Which derivative of a routine: as in `KernelSpec`."""

    role: Role
    diff_arguments: tuple[int, ...]
    diff_results: tuple[int, ...]


def kernel_source(interface: Interface, wanted: Wanted) -> str:
    slots, order = interface.slots, wanted.role.order
    active = driver.active_slots(interface, wanted.diff_arguments)
    pointers = driver.pointers(interface, active, order)
    inputs = [slots.index(slot) for slot in interface.inputs]
    outputs = [slots.index(slot) for slot in interface.outputs]
    arguments = [inputs[i] for i in wanted.diff_arguments]
    results = [outputs[i] for i in wanted.diff_results]

    starts = {Pointer(k, 0): f"&call->args[{i}]" for i, k in enumerate(inputs)}
    starts |= _seeds(wanted.role, arguments, results)
    ends = [Pointer(k, 2**order - 1) for k in (arguments if wanted.role.is_reverse else results)]

    lines, offsets = wrapper.value_lines(interface), caller.extent_offsets(interface)
    for k, slot in enumerate(slots):
        lines.append(
            f'const Slot slot{k} = {{"{slot.title}", {DTYPE_CODES[slot.storage]}, '
            f"sizeof({caller.c_type(slot.storage)}), {len(slot.extents)}, v + {offsets[k]}}};"
        )
    strides = []
    for i, each in enumerate(pointers):
        k, start = each.slot, starts.get(each, "0")
        is_end = k in inputs or k in outputs
        strides.append(str(slots[k].storage.itemsize if is_end and interface.is_scalar else 0))
        if k >= len(slots):
            memory = f"(void*)text{k - len(slots)}"
        elif each in ends:
            memory = f"writable(&state, slot{k}, &call->out[{ends.index(each)}], {start}, 1)"
        elif each.copy == 0 and slots[k].role == "in":
            memory = f"read_only(&state, slot{k}, {start}, 0)"
        elif is_end:
            memory = f"temporary(&state, slot{k}, {start})"
        else:
            memory = f"scratch(&state, slot{k})"
        lines.append(f"p[{i}] = {memory};")
    for group in range(order * (not wanted.role.is_reverse)):
        if (each := Pointer(arguments[min(group, len(arguments) - 1)], 2**group)) in pointers:
            ones = f"fill_with_ones(&state, slot{each.slot}, p[{pointers.index(each)}]);"
            lines.append(f"if (!call->n_seeds) {ones}")

    statuses = {k: slot for k, slot in enumerate(slots) if slot.role == "status"}
    codes = {k: f"*({caller.c_type(slot.storage)}*)p[{k}]" for k, slot in statuses.items()}
    lines += ["if (state.failed) return 1;", "Job job = {v, p, state.count};"]
    lines.append("const char* stopped = jaxbind_guard(work, &job);")
    lines.append("if (stopped) return jaxbind_fail(call, stopped);")
    for k, slot in statuses.items():
        message = f'"its status {slot.name} is %lld", (long long){codes[k]}'
        lines.append(f"if ({codes[k]}) return fail(&state, {message});")
    for position, each in enumerate([*ends, *(Pointer(k, 0) for k in outputs)]):
        out = f"&call->out[{position}]"
        line = f"clear({out});"  # an integer result of an elementwise op
        if each in pointers:
            line = f"store(&state, slot{each.slot}, p[{pointers.index(each)}], {out});"
        if position >= len(ends):
            given = f"give(&state, slot{each.slot}, p[{each.slot}], {out});"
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
    seeded = [Pointer(k, copy) for slots, copy in groups for k in slots]
    return {each: f"seed(call, {i})" for i, each in enumerate(seeded)}
