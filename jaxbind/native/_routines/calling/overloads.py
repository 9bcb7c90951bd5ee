"""The interfaces that one name stands for, and which of them a call means."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ...._base.array_types import ArrayType
from ...._base.errors import Refusal
from .. import sizes
from ..analysis.access import with_access
from ..declaration import CALLBACK, NULL, Declaration
from ..describing import entries
from ..interface import Interface
from ..project import Project
from ..reading.declarations import signature_in
from . import arguments

# Names a variant of a routine: the index of its overload, then what the call leaves out. It is
# empty for the first overload with everything given.
Key = tuple[str, ...]

_NARROWING = 10  # the cost of converting an argument to fewer bits


class Overloads:
    """One interface for a plain routine, and one for each procedure of a generic that can be bound.

    `refused` says why each of the others cannot.
    """

    def __init__(self, interfaces: Sequence[Interface], refused: Sequence[str] = ()) -> None:
        self.interfaces, self._refused = list(interfaces), list(refused)
        self._variants: dict[Key, Interface] = {(): interfaces[0]}

    @classmethod
    def of(cls, project: Project, name: str, parameters: Mapping[str, str]) -> "Overloads":
        declarations = project.declarations(name)
        given = entries.by_name(parameters, declarations[0].is_fortran)
        known = {each.name for declaration in declarations for each in declaration.parameters}
        interfaces, refusals = [], []
        for declaration in declarations:
            # An entry may be meant for another procedure of the generic.
            others = known - {each.name for each in declaration.parameters}
            own = {key: text for key, text in given.items() if key.partition(".")[0] not in others}
            try:
                declaration = with_access(declaration, project.sources.units, project.build)
                declaration = _with_signatures(declaration, own, project)
                interfaces.append(Interface(declaration, own if others else parameters))
            except Refusal as refusal:
                if len(declarations) == 1:
                    raise
                refusals.append(f"{declaration.overload or declaration.symbol}: {refusal}")
        if not interfaces:
            raise Refusal("none of its procedures can be bound.\n" + "\n".join(refusals))
        return cls(interfaces, refusals)

    def interface(self, key: Key) -> Interface:
        if key not in self._variants:
            self._variants[key] = self.interfaces[int(key[0])].without(key[1:])
        return self._variants[key]

    def arranged(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], label: str
    ) -> arguments.Call:
        index = self._chosen(args, kwargs, label)
        call = arguments.arranged(self.interfaces[index], args, kwargs, label)
        if self._chosen(*call, label) != index:
            raise TypeError(
                f"{label}: only names tell these procedures apart. Bind one by its own name."
            )
        return call

    def key(self, args: Sequence[Any], kwargs: Mapping[str, Any], label: str) -> Key:
        """For arguments that are arranged."""
        return self._key(self._chosen(args, kwargs, label), args, kwargs)

    def key_of_rule(self, kwargs: Mapping[str, Any]) -> Key:
        """A rule gets flat arrays, from which nothing is left out."""
        if len(self.interfaces) > 1:
            raise Refusal("has a generic routine as a rule. Bind one of its procedures instead.")
        return self._key(0, (), kwargs)

    def _key(self, index: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Key:
        interface = self.interfaces[index]
        absent = arguments.absent_arguments(interface, args) if interface.optional else set()
        # Without an optional array, an integer that was its extent is a keyword.
        key = (str(index), *sorted(absent)) if index or absent else ()
        absent |= arguments.absent_keywords(self.interface(key), kwargs)
        return (str(index), *sorted(absent)) if index or absent else ()

    def _chosen(self, args: Sequence[Any], kwargs: Mapping[str, Any], label: str) -> int:
        """The overload that needs the least conversion of the arguments."""
        if len(self.interfaces) == 1 and not self._refused:
            return 0
        costs, reasons = {}, []
        for index, full in enumerate(self.interfaces):
            title = sizes.usage(full)
            try:
                own, rest = arguments.arranged(full, args, kwargs, title)
                interface = self.interface(self._key(index, own, rest))
                arguments.require_known(interface, rest, title)
                types = list(map(_type_of, arguments.leaves(interface, own, title)))
                sizes.resolve(interface, types, rest, title)
            except (TypeError, ValueError, OverflowError) as error:
                reasons.append(str(error))
                continue
            own_costs = [_cost(x.dtype, var.dtype) for x, var in zip(types, interface.inputs)]
            # The procedure with the arguments' own precision may be one of those that were refused.
            if self._refused and _NARROWING in own_costs:
                reasons.append(f"{title}: it has less precision than the arguments.")
            else:
                costs[index] = sum(own_costs)
        best = [index for index, cost in costs.items() if cost == min(costs.values())]
        if not best:
            listed = "\n".join([*reasons, *self._refused])
            raise TypeError(f"{label}: none of its procedures takes these arguments.\n{listed}")
        if len(best) > 1:
            names = [self.interfaces[index].declaration.overload for index in best]
            raise TypeError(f"{label}: these arguments fit {names} alike. Give them exact dtypes.")
        return best[0]


def _type_of(value: Any) -> ArrayType:
    is_array = isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray)
    return ArrayType.of(value if is_array else np.asarray(value))


def _cost(given: np.dtype, wanted: np.dtype) -> int:
    """Another kind of number costs more than any other width, and a narrower one than a wider."""
    if given.kind != wanted.kind:
        return 100 + 100 * (wanted.kind == "c") - wanted.itemsize
    return 0 if given == wanted else 1 if wanted.itemsize > given.itemsize else _NARROWING


def _with_signatures(
    declaration: Declaration, given: Mapping[str, str], project: Project
) -> Declaration:
    """Adds the interfaces of Fortran's callbacks that the user has given as text."""
    parameters = list(declaration.parameters)
    for i, each in enumerate(parameters):
        text = given.get(each.name, NULL)
        if declaration.is_fortran and each.dtype == CALLBACK and text.strip().lower() != NULL:
            try:
                signature = signature_in(text, project.fortran_flags, project.build.modules)
            except Refusal as refusal:
                raise Refusal(
                    f"parameters[{each.name!r}] must be the callback's interface, but {refusal}"
                ) from None
            parameters[i] = dataclasses.replace(each, signature=signature)
    return dataclasses.replace(declaration, parameters=tuple(parameters))
