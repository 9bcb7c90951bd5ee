"""Matches a call's arrays and kwargs to the parameters of a Python function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._base.array_types import STRING_CODE
from ..._base.static import thaw
from ..._kernels.spec import KernelSpec
from .abi import DTYPES, Kind
from .kwargs import native_kwargs


class Specialisation(NamedTuple):
    """All that the compiled code depends on. Other kwargs' values are read in each call."""

    args: tuple[Kind, ...]
    out: tuple[Kind, ...]
    kwargs: tuple[tuple[str, int, Kind], ...]  # name, index in the call, kind
    constants: tuple[tuple[str, Any], ...]  # the kwargs that are strings or None, and jaxbind's
    fills_outputs: bool
    needed: tuple[bool, ...]
    gives_cotangents: bool
    elementwise: bool


def signature_of(
    function: Callable[..., Any], spec: KernelSpec, args: Sequence[Kind], out: Sequence[Kind]
) -> Specialisation:
    name, parameters = function.__name__, inspect.signature(function).parameters
    if spec.elementwise:
        args, out = ([(dtype, 1) for dtype, _ in kinds] for kinds in (args, out))
    needed = spec.needed or (True,) * len(out)
    kwargs = tuple(
        (kwarg.name, index, (DTYPES[kwarg.dtype], len(kwarg.shape)))
        for index, kwarg in enumerate(native_kwargs(spec.kwargs, name))
        if kwarg.dtype != STRING_CODE
    )
    read = {kwarg for kwarg, _, _ in kwargs}
    constants = {kwarg: thaw(value) for kwarg, value in spec.kwargs if kwarg not in read}
    for kwarg, value in (("needed", needed), ("batch_axes", spec.batch_axes)):
        if kwarg in parameters and kwarg not in read:
            constants[kwarg] = constants.get(kwarg) or value

    by_name = read | constants.keys()
    fills_outputs = not _accepts(function, len(args), by_name)
    if fills_outputs and not _accepts(function, len(args) + len(out), by_name):
        raise TypeError(
            f"{name}{inspect.signature(function)} does not fit a call with {len(args)} argument "
            f"arrays, {len(out)} outputs and the kwargs {sorted(by_name)}. Give it a parameter for "
            "each argument, optionally one for each output, then the kwargs. A jvp or vjp of "
            "jaxbind.bind gets the op's arguments, its results, and the tangents or cotangents."
        )
    return Specialisation(
        tuple(args),
        tuple(out),
        kwargs,
        tuple(constants.items()),
        fills_outputs,
        needed,
        spec.role.is_reverse,
        spec.elementwise,
    )


def _accepts(function: Callable[..., Any], n_arrays: int, kwargs: set[str]) -> bool:
    signature = inspect.signature(function)
    try:
        signature.bind(*range(n_arrays), **dict.fromkeys(kwargs))
    except TypeError:
        return False
    return kwargs <= signature.parameters.keys()  # Numba has no **kwargs
