"""Matches the arguments of a call to a routine's inputs, and its outputs to the result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .. import sizes
from ..declaration import STRUCT
from ..describing.roles import inout_advice
from ..interface import Interface

Call = tuple[tuple[Any, ...], dict[str, Any]]


def arranged(
    interface: Interface, args: Sequence[Any], kwargs: Mapping[str, Any], label: str
) -> Call:
    """Moves each argument that is passed by name to its position. One that is left out is None."""
    names, rest = interface.positions, dict(kwargs)
    if twice := [name for name in names[: len(args)] if name in kwargs]:
        raise TypeError(
            f"{label} got {twice[0]} both by position and by name. Call it as "
            f"{sizes.usage(interface)}."
        )
    missing = [n for n in names[len(args) :] if n not in kwargs and n not in interface.optional]
    takes_more = any(kwargs.get(name) is not None for name in interface.callbacks)
    takes_more |= bool(interface.callbacks.keys() - interface.optional)
    if missing or (len(args) > len(names) and not takes_more):
        lacking = f", and no {missing[0]}" if missing else ""
        raise TypeError(
            f"{label} got {len(args)} positional arguments{lacking}. "
            f"Call it as {sizes.usage(interface)}."
            + inout_advice(interface.declaration, interface.parameters)
            * (not missing)
        )
    return (*args, *(rest.pop(name, None) for name in names[len(args) :])), rest


def require_known(interface: Interface, kwargs: Mapping[str, Any], label: str) -> None:
    if unknown := kwargs.keys() - {*interface.static, *interface.callbacks, *interface.absent}:
        raise TypeError(
            f"{label} has no keyword {min(unknown)!r}. Call it as {sizes.usage(interface)}."
        )


def absent_keywords(interface: Interface, kwargs: Mapping[str, Any]) -> set[str]:
    names = (*interface.keywords, *interface.callbacks)
    return {name for name in names if name in interface.optional and kwargs.get(name) is None}


def absent_arguments(interface: Interface, args: Sequence[Any]) -> set[str]:
    """The optional arguments and the allocatable components that are None."""
    found = dict(pair for name, arg in zip(interface.positions, args) for pair in _paths(name, arg))
    return {path for path in interface.optional if path in found and found[path] is None}


def leaves(interface: Interface, args: Sequence[Any], label: str) -> list[Any]:
    """One for each of the inputs, then those of the arguments for the callbacks."""
    found = []
    for name, arg in zip(interface.positions, args):
        wanted = [var.path for var in interface.inputs if var.name == name]
        given = {path: x for path, x in _paths(name, arg) if path not in interface.absent}
        if name in interface.absent:
            continue
        if interface.parameters[name].dtype != STRUCT:
            given = {name: arg}
        elif given.keys() != set(wanted):
            keys = [path.partition(".")[2] for path in wanted]
            nested = ", in which a dot stands for a dict inside it" * any(
                "." in key for key in keys
            )
            raise TypeError(f"{label}: {name} must be a dict with the keys {keys}{nested}.")
        for path in wanted:
            value = given[path]
            items = jax.tree.leaves(value) if isinstance(value, list | tuple) else []
            if value is None or isinstance(value, Mapping) or not all(map(np.isscalar, items)):
                raise TypeError(f"{label}: {path} must be one array, not a {type(value).__name__}.")
            found.append(value)
    return found + jax.tree.leaves(args[len(interface.positions) :])


def _paths(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is dict and all(isinstance(key, str) and "." not in key for key in value):
        for key, item in value.items():
            yield from _paths(f"{path}.{key}", item)
    else:
        yield path, value


def result(interface: Interface, arrays: Sequence[Any]) -> Any:
    """A struct is a dict, and several results are a tuple."""
    results: dict[str, Any] = {}
    pairs = [(var.path, array) for var, array in zip(interface.outputs, arrays)]
    returned = {var.name for var in interface.outputs if var.field}
    pairs += [(path, None) for path in sorted(interface.absent) if path.split(".")[0] in returned]
    for path, array in pairs:
        *parents, last = path.split(".")
        place = results
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = array
    return next(iter(results.values())) if len(results) == 1 else tuple(results.values()) or None
