"""Generates the kernels around a Numba function's derivatives, as ../kernel.py does for a routine.

For `bind`, a kernel takes the op's results after its arguments. They give it their shapes.
"""

import json
from pathlib import Path

from ...._base.array_types import DTYPE_CODES, is_inexact
from ...._kernels.role import RESULTS, Role
from ..._external.numba_signature import Specialisation
from .. import driver
from ..kernel import STARTS, Wanted, suffixed, symbol

DISPATCH = Path(__file__).with_name("dispatch.c")

_OTHER_VALUES = (
    "the function's values are not those of the code that Enzyme has differentiated. Numba keeps "
    "the value that a global variable had when it compiled a function, also with cache=True. If "
    "one has changed since, pass it as an argument, or define the functions again. Otherwise look "
    "for an element of np.empty that is read before it is set."
)


def active_arrays(signature: Specialisation, wanted: Wanted) -> tuple[int, ...]:
    """Among the arguments and then the results, those that get shadows."""
    first = len(signature.args)
    results = (first + k for k, (dtype, _) in enumerate(signature.out) if is_inexact(dtype))
    return (*wanted.diff_arguments, *results)


def compared_symbol(role: Role) -> str:
    """It names the `derivative` of a `Variant`. The plain kernels serve the first call's tests."""
    return suffixed("jaxbind_compared", role)


def kernel_source(signature: Specialisation, epsilon: float, wanted: Wanted) -> str:
    """Has the kernels of all of `wanted.roles`."""
    n_args, active = len(signature.args), active_arrays(signature, wanted)
    extents, operands = list[str](), []
    for k, (dtype, rank) in enumerate((*signature.args, *signature.out)):
        rank = 0 if signature.elementwise else rank
        is_argument = k < n_args
        title = f"argument {k}" if is_argument else f"result {k - n_args}"
        variable = f'"{title}", {DTYPE_CODES[dtype]}, {dtype.itemsize}, {rank}, v + {len(extents)}'
        extents += [f"call->args[{k}].shape[{axis}]" for axis in range(rank)]
        fields = (
            k if is_argument else -1,
            -1 if is_argument else k - n_args,
            _position(k, wanted.diff_arguments),
            _position(k - n_args, wanted.diff_results),
            int(k in active),
            int(is_argument),
        )
        operands.append(f"{{{{{variable}}}, {', '.join(map(str, fields))}}}")
    kwargs = []
    for _, index, (_, rank) in signature.kwargs:
        kwargs.append(f"call->kwargs[{index}].value.data")
        extents += [f"call->kwargs[{index}].value.shape[{axis}]" for axis in range(rank)]
    # passes.c hands a routine's strings on as they are, and here it does that with the kwargs.
    return f"""{DISPATCH.with_suffix(".h").read_text()}

Start {STARTS}[1];

static int has_failed(State* state, void** p) {{ return 0; }}

static int serve(jaxbind_call* call, const Variant* variant, int derivative, Generated forward,
                 Generated reverse) {{
  State state = {{call, AS_IS, .is_scalar = {int(signature.elementwise)}, .count = 1}};
  begin(&state, call->n_args, call->n_out);
  current_variant = variant;
  const int64_t v[] = {{{", ".join([*extents, "0"])}}};
  const Operand operands[] = {{{", ".join(operands)}}};
  const char* const kwargs[] = {{{", ".join([*kwargs, "0"])}}};
  const Request request = {{
      .state = &state, .v = v, .n_operands = {len(operands)}, .operands = operands,
      .n_strings = {len(kwargs)}, .strings = kwargs, .order = derivative, .forward = forward,
      .reverse = reverse, .has_failed = has_failed, .routine = variant ? own_values : 0,
      .globals_message = variant ? {json.dumps(_OTHER_VALUES)} : 0, .epsilon = {epsilon.hex()}}};
  return jaxbind_differentiate(&request);
}}

{"".join(map(_kernels, reversed(wanted.roles)))}"""


def _position(index: int, group: tuple[int, ...]) -> int:
    return group.index(index) if index in group else -1


def _kernels(role: Role) -> str:
    def generated(role: Role) -> str:
        return f"(Generated){{&{suffixed(driver.DERIVATIVE, role)}}}"

    reverse = generated(role) if role.is_reverse else "(Generated){0}"
    rest = f"{role.order}, {generated(Role(role.order, RESULTS))}, {reverse}"
    return f"""extern void (*{suffixed(driver.DERIVATIVE, role)})(const int64_t* v, void** p);
JAXBIND_KERNEL({symbol(role, False)}) {{ return serve(call, 0, {rest}); }}
JAXBIND_EXPORT int {compared_symbol(role)}(jaxbind_call* call, const Variant* variant) {{
  return serve(call, variant, {rest});
}}
"""
