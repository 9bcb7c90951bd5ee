"""Checks the arguments of one call against an interface, and works out every extent."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..._base.array_types import ArrayType
from .declaration import Parameter
from .extents import Expression, evaluate, leaves
from .interface import Interface, Variable

_KINDS = ("b", "iu", "f", "c")
_HALF = (np.dtype(np.float16), np.dtype(jnp.bfloat16))


Shapes = dict[Variable, tuple[Any, ...]]


def resolve(
    interface: Interface, inputs: Sequence[ArrayType], kwargs: Mapping[str, Any], label: str
) -> Shapes:
    """Returns the shape of each variable, or raises if the arguments do not fit the routine.

    Kwargs that are no parameters are ignored. Symbolic sizes are checked when the kernel runs.
    """
    count = len(interface.inputs)
    if len(inputs) < count or (len(inputs) > count and not interface.callbacks):
        raise TypeError(f"{label} got {len(inputs)} arrays. Call it as {usage(interface)}.")
    values: dict[Expression, Any] = {}
    for var, array in zip(interface.inputs, inputs):
        require_convertible(array.dtype, var.dtype, f"{label}: {var.title}")
        if len(array.shape) != len(var.extents):
            wanted = f"the extents {interface.show(var.extents)}" if var.extents else "one number"
            raise ValueError(f"{label}: {var.title} is {array}, but it is declared as {wanted}.")
        values |= {("size", var.path, dim): size for dim, size in enumerate(array.shape)}
    for name, callback in interface.callbacks.items():
        if kwargs.get(name) is None:
            raise TypeError(f"{label} needs the keyword {name}=, a function {callback.usage()}.")
    if missing := [name for name in interface.keywords if kwargs.get(name) is None]:
        raise TypeError(
            f"{label} needs the keyword {missing[0]}=. Call it as {usage(interface)}, or give "
            f"{missing[0]!r} a role or an expression in parameters=."
        )
    for name in interface.keywords:
        values[name] = _static(
            interface.parameters[name], kwargs[name], name in interface.strings, label
        )
    try:
        for name, formula in interface.computed.items():
            values[name] = evaluate(formula, values)
        shapes = {
            var: tuple(evaluate(e, values) for e in var.extents) for var in interface.variables
        }
        _check_integers(interface, values, kwargs, label)
        for var, shape in shapes.items():
            _check_extents(interface, var, shape, values, label)
    except ZeroDivisionError:
        raise ValueError(f"{label}: an extent divides by zero, {_with(values)}.") from None
    for var, array in zip(interface.inputs, inputs):
        if _is_concrete(*array.shape, *shapes[var]) and array.shape != shapes[var]:
            reason = (
                f"it is declared with {shapes[var]}"
                if _is_concrete(*var.extents)
                else f"its extents {interface.show(var.extents)} make {shapes[var]}, "
                + _with(values)
            )
            raise ValueError(f"{label}: {var.title} has the shape {array.shape}, but {reason}.")
    return shapes


def usage(interface: Interface) -> str:
    words = [name + "=None" * (name in interface.optional) for name in interface.positions]
    words += ["*args"] * bool(interface.callbacks)
    for name in interface.parameters:
        if name in interface.keywords or name in interface.callbacks:
            words.append(f"{name}={None if name in interface.optional else '...'}")
    return f"{interface.declaration.name}({', '.join(words)})"


def require_convertible(given: np.dtype, wanted: np.dtype, subject: str) -> None:
    if _kind(given) > _kind(wanted):
        raise TypeError(
            f"{subject} is {given}, and cannot become {wanted} without losing part of it. "
            "Convert it yourself, with astype."
        )


def _kind(dtype: np.dtype) -> int:
    kind = (
        "f" if dtype in _HALF else "?" if dtype.kind == "f" and dtype.itemsize == 1 else dtype.kind
    )
    return next((i for i, kinds in enumerate(_KINDS) if kind in kinds), len(_KINDS))


def _is_concrete(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _with(values: Mapping[Expression, Any]) -> str:
    named = [f"{name}={value!r}" for name, value in values.items() if isinstance(name, str)]
    return f"with {', '.join(named) or 'these arguments'}"


def _static(parameter: Parameter, value: Any, is_string: bool, label: str) -> Any:
    subject, constants = f"{label}: {parameter.name}={value!r}", dict(parameter.constants)
    if is_string:
        if not isinstance(value, str) or "\0" in value:
            raise TypeError(f"{subject} must be a string without NUL.")
        if parameter.length is not None and len(value.encode()) > parameter.length:
            raise ValueError(f"{subject} is too long for character({parameter.length}).")
        return value
    if isinstance(value, str) and parameter.is_character:
        if len(value) != 1 or not 0 < ord(value) < 128:
            raise ValueError(f"{subject} must be one ASCII character.")
        return ord(value)
    if isinstance(value, str) and value in constants:
        return constants[value]
    is_number = isinstance(value, numbers.Integral | np.bool_) or (
        getattr(value, "shape", None) == () and value.dtype.kind in "biu"
    )
    if not is_number:
        names = f", or one of {list(constants)}" if constants else ""
        raise TypeError(f"{subject} must be an integer or a bool{names}.")
    return int(value)


def _range(parameter: Parameter) -> tuple[int, int]:
    if parameter.is_logical or parameter.dtype == "bool":
        return 0, 1
    limits = np.iinfo(parameter.dtype)
    return limits.min, min(limits.max, 2**63 - 1)


def _check_integers(
    interface: Interface, values: Mapping[Expression, Any], kwargs: Mapping[str, Any], label: str
) -> None:
    for name in interface.integers:
        parameter, value = interface.parameters[name], values[name]
        low, high = _range(parameter)
        if _is_concrete(value) and not low <= value <= high:
            raise OverflowError(
                f"{label}: {name} would be {value}, but its type holds only {low} to {high}."
            )
        is_repeated = name in interface.computed and kwargs.get(name) is not None
        if is_repeated and _static(parameter, kwargs[name], False, label) != value:
            raise ValueError(f"{label}: {name}={kwargs[name]}, but the arguments make it {value}.")


def _check_extents(
    interface: Interface,
    var: Variable,
    shape: tuple[Any, ...],
    values: Mapping[Expression, Any],
    label: str,
) -> None:
    if not _is_concrete(*shape):
        return
    subject = f"{label}: the extents {interface.show(var.extents)} of {var.title} make {shape}"
    if any(size < 0 for size in shape):
        raise ValueError(f"{subject}, {_with(values)}. None may be negative.")
    for size, extent in zip(shape, var.extents):
        types = [interface.parameters[leaf] for leaf in leaves(extent) if isinstance(leaf, str)]
        # C and Fortran compute in no less than an int.
        if types and size > max(2**31 - 1, *(_range(each)[1] for each in types)):
            raise OverflowError(f"{subject}, which overflows the routine's integers.")
    if math.prod(shape) * var.storage.itemsize >= 2**63:
        raise OverflowError(f"{subject}, which overflows any address.")
    # The extents from `parameters=` must not change the strides that the routine declares, nor make
    # the array smaller than it declares.
    own = () if var.field else interface.declared_extents[var.name] or ()
    if own == var.extents or not all(leaf in values for e in own if e for leaf in leaves(e)):
        return
    declared = [None if extent is None else evaluate(extent, values) for extent in own]
    leading = slice(None, -1) if interface.declaration.is_fortran else slice(1, None)
    is_strided = len(own) == len(shape) and any(
        theirs not in (None, ours) for theirs, ours in zip(declared[leading], shape[leading])
    )
    is_short = own and None not in declared and math.prod(declared) > math.prod(shape)  # type: ignore[arg-type]
    if is_strided or is_short:
        raise ValueError(f"{subject}, but it declares {interface.show(own)}, {_with(values)}.")
