"""Generates the kernels around derivatives, as generating/wrapper.py does around a routine.

A kernel takes the arguments, any results, and the seeds. Given no seeds, it takes ones, which gives
an elementwise op's partial derivatives. Given more outputs, it writes the routine's values there.
It only describes the call, and support/passes.c does the work.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._kernels.role import RESULTS, Role
from .._routines.generating import caller, wrapper
from .._routines.interface import Interface
from . import driver, global_variables
from .bitcode import Module

# Python sets these two variables of the library: see library_state.py.
STARTS, ROUTINE = "jaxbind_starts", "jaxbind_routine"


class Wanted(NamedTuple):
    """Which derivative of a routine to generate. The fields mean what they do in `KernelSpec`."""

    role: Role
    diff_arguments: tuple[int, ...]
    diff_results: tuple[int, ...]

    @property
    def roles(self) -> list[Role]:
        """The role itself, then the forward derivatives that its tests compare it with."""
        forward = [Role(order, RESULTS) for order in range(self.role.order, 0, -1)]
        return [self.role, *forward] if self.role.is_reverse else forward


def suffixed(symbol: str, role: Role) -> str:
    """A library has several derivatives, whose symbols this keeps apart."""
    return f"{symbol}_{'reverse' if role.is_reverse else 'forward'}{role.order}"


def symbol(role: Role, column_major: bool) -> str:
    return wrapper.kernel_symbol(suffixed("kernel", role), column_major)


def kernel_source(interface: Interface, module: Module, wanted: Wanted) -> str:
    """Has the kernels of all of `wanted.roles`."""
    active = driver.active_variables(interface, wanted.diff_arguments)
    arguments = [interface.inputs[i] for i in wanted.diff_arguments]
    results = [interface.outputs[i] for i in wanted.diff_results]
    operands, statuses = [], []
    for k, var in enumerate(interface.variables):
        groups = (interface.inputs, interface.outputs, arguments, results)
        fields = [*(_position(var, group) for group in groups), k in active, module.read_only[k]]
        operands.append(f"{{var{k}, {', '.join(str(int(each)) for each in fields)}}}")
        if var.role == "status":
            code = f"*({caller.c_type(var.storage)}*)p[{k}]"
            message = f'"its status {var.name} is %lld", (long long){code}'
            statuses.append(
                f"if {wrapper.has_failed(interface, k, f'p[{k}]')} return fail(state, {message});"
            )
    strings = [f"text{k}" for k in range(len(interface.strings))]
    n_globals = len(module.global_variables)
    line = "\n  ".join
    return f"""#include "passes.h"

Start {STARTS}[{n_globals + 1}];
int (*{ROUTINE}[2])(jaxbind_call*);

static int has_failed(State* state, void** p) {{
  {line([*statuses, "return 0;"])}
}}

static int serve(jaxbind_call* call, Order order, int derivative, Generated forward,
                 Generated reverse) {{
  State state = {{call, order, .is_scalar = {int(interface.is_scalar)}, .count = 1}};
  if (!begin(&state, call->n_args, call->n_out)) return 1;
  {line(wrapper.preamble(interface))}
  const Operand operands[] = {{{", ".join(operands)}}};
  const char* const strings[] = {{{", ".join([*strings, "0"])}}};
  int (*const routine)(jaxbind_call*) = {ROUTINE}[order == REVERSED];
  const Request request = {{
      &state, v, {len(operands)}, {len(strings)}, {n_globals}, operands, strings, {STARTS},
      derivative, forward, reverse, has_failed, routine, routine ? {_globals_message(module)} : 0,
      {module.epsilon.hex()}}};
  return state.failed ? 1 : jaxbind_differentiate(&request);
}}

{"".join(_kernels(interface, role) for role in reversed(wanted.roles))}"""


def _position(var: Any, group: Sequence[Any]) -> int:
    return group.index(var) if var in group else -1


def _kernels(interface: Interface, role: Role) -> str:
    def generated(role: Role) -> str:
        function, table = (suffixed(s, role) for s in (driver.DERIVATIVE, global_variables.TABLE))
        return f"(Generated){{&{function}, {table}}}"

    reverse = generated(role) if role.is_reverse else "(Generated){0}"
    rest = f"{role.order}, {generated(Role(role.order, RESULTS))}, {reverse}"
    by_rows = "TRANSPOSED" if interface.declaration.is_fortran else "AS_IS"
    return f"""extern void (*{suffixed(driver.DERIVATIVE, role)})(const int64_t* v, void** p);
extern const Global {suffixed(global_variables.TABLE, role)}[];
JAXBIND_KERNEL({symbol(role, False)}) {{ return serve(call, {by_rows}, {rest}); }}
JAXBIND_KERNEL({symbol(role, True)}) {{ return serve(call, REVERSED, {rest}); }}
"""


def _globals_message(module: Module) -> str:
    """A C string with the error for values that are not the routine's. Null without globals."""
    if not module.global_variables:
        return "0"
    written_first = sorted(module.global_variables, key=lambda each: not each.has_shadow)
    titles = [each.title for each in written_first[:5]] + ["more"] * (len(written_first) > 5)
    return json.dumps(
        "the routine's result depends on earlier calls, so Enzyme's derivative would be that of "
        "another function. A derivative starts from the global variables as they were after "
        f"setup=. The routine uses {', '.join(titles)}. If other routines set the library up, call "
        "them in setup=. If this one keeps state between calls, pass fresh=True to "
        "jaxbind.native.routine. Otherwise look for a variable that is read before it is "
        "set.".encode("ascii", "replace").decode()
    )
