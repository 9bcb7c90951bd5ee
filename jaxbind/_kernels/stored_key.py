"""A `KernelSpec` as JSON: the `kernel` attribute of an exported custom call.

Exported programs must load in every later release, so each stored name is spelled out here.
"""

from typing import Any

import jax

from .._base import static_json
from .._base.errors import Refusal
from .._base.static import freeze, thaw
from .role import ARGUMENTS, JVP, RESULTS, TRANSPOSE, VJP, F, Role
from .spec import KernelSpec

FORMAT = 2

# These fields of `KernelSpec` are stored under their own names, so renaming one needs a migration
# in `decode`. A key from an earlier release may lack some, which then take their defaults.
_STORED = """n_primals n_results source argument_tree result_tree output_tree free diff_arguments
    diff_results vjp_dtypes ufunc_loop batch_axes n_levels needed elementwise on_device
    partials column_major batch_rank keys unknowns variant"""
_ROLES_1 = {
    **{"f": F, "transpose": TRANSPOSE, "jvp": JVP, "vjp": VJP, "second jvp": Role(2, RESULTS)},
    **dict.fromkeys(["direction", "second vjp"], Role(2, ARGUMENTS)),
}


def encode(spec: KernelSpec, *, portable: bool) -> dict[str, Any]:
    """If not `portable`, what cannot be written out is only described, and cannot be decoded."""
    kwargs = []
    for name, value in spec.kwargs:
        try:
            kwargs.append((name, static_json.encode(value, portable=portable)))
        except Refusal as refusal:
            raise Refusal(f"has the kwarg {name!r}, which {refusal}") from None
    stored = {"order": spec.role.order, "open_slot": spec.role.open_slot, "kwargs": kwargs}
    for name in _STORED.split():
        value = stored[name] = getattr(spec, name)
        if name.endswith("_tree") and value is not None:
            stored[name] = static_json.encode(freeze(value), portable=portable)
    return stored


def decode(stored: dict[str, Any]) -> KernelSpec:
    kwargs = tuple((name, static_json.decode(value)) for name, value in stored["kwargs"])
    fields = {name: _field(name, stored[name]) for name in _STORED.split() if name in stored}
    if stored["format"] == 1:
        return KernelSpec(kwargs=kwargs, **fields, **_fields_of_format_1(stored))
    return KernelSpec(Role(stored["order"], stored["open_slot"]), kwargs, **fields)


def _field(name: str, node: Any) -> Any:
    if not isinstance(node, list):
        return node
    if name.endswith("_tree"):
        return thaw(static_json.decode(node))
    return tuple(_field(name, item) for item in node)


def _fields_of_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its role is a string, and its `structure` a tuple whose length tells the kind of op."""
    role = stored["role"].removeprefix("differences for ")
    structure = thaw(static_json.decode(stored["structure"]))
    fields: dict[str, Any] = {"role": _ROLES_1.get(role) or Role(0, int(role.split()[1]))}
    if role != stored["role"]:
        structure, (wrt, gives, _, dtypes) = structure
        fields.update(diff_arguments=wrt, diff_results=gives, vjp_dtypes=dtypes)
        fields["source"] = "finite_differences"
    match structure:
        case (result, loop):  # elementwise
            fields.update(result_tree=result, output_tree=result, ufunc_loop=loop)
            fields["argument_tree"] = jax.tree.structure((0,) * stored["n_primals"])
        case (arguments, free, wrt, output, result, gives):  # bind and linear
            fields.update(argument_tree=arguments, result_tree=result, output_tree=output)
            fields.update(free=free, diff_arguments=wrt, diff_results=gives)
    return fields
