"""Finds the variables that some code can reach in modules, by the names in its bytecode.

It follows every function, class and object of the user's own modules. For installed packages,
see installed.py.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import itertools
import numbers
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from ..pickling import Reference
from . import f2py
from .code_names import Names, names_in
from .installed import InstalledSettings
from .origin import ModuleKind, origin_of, package_of
from .set_up import leave_set_up_to_workers, withhold_library_state
from .variable import (
    MISSING,
    Item,
    ModuleVariable,
    Treatment,
    VariablePath,
    home_of,
    is_defined_at,
    is_plain_data,
    methods_of,
    module_of,
)

_MAX_STEPS = 8  # into objects that cannot be pickled as a whole
_WITHOUT_IDENTITY = (numbers.Number, str, bytes, tuple, types.NoneType, types.ModuleType, enum.Enum)


def reachable_variables(references: Iterable[Reference]) -> list[ModuleVariable]:
    return _Search(references).run()


class _Search:
    def __init__(self, references: Iterable[Reference]) -> None:
        self._waiting = list(references)
        self._called_with_rows = {id(each.value) for each in self._waiting}
        self._origin = functools.cache(origin_of)
        self._variables: dict[VariablePath, ModuleVariable] = {}
        self._entered: dict[object, object] = {}  # keeps the values, so that no id is reused
        self._installed = InstalledSettings(self._origin, self._add)
        self._modules: dict[str, types.ModuleType] = {}
        # Those that the user's code names. Bytecode does not say of which object, so each is looked
        # for in every module.
        self._attributes: set[str] = set()
        self._is_indirect = False
        self._named: set[VariablePath] = set()
        # A function, the holder of the variables that it may assign, and their names.
        self._assignments: list[tuple[types.FunctionType, VariablePath, frozenset[str]]] = []

    def run(self) -> list[ModuleVariable]:
        while self._waiting:
            while self._waiting:
                self._follow(self._waiting.pop())
            for module in list(self._modules.values()):
                self._add_attributes(module)
        for function, holder, names in self._assignments:
            gets_rows = id(function) in self._called_with_rows
            leave_set_up_to_workers(self._variables, function, holder, names, gets_rows)
        for name in {place.module for place in self._variables}:
            if self._origin(name) is ModuleKind.OWN:
                withhold_library_state(self._variables, name, {x for x, _, _ in self._assignments})
        kept = (each for each in self._variables.values() if self._matters(each))
        return _with_aliases(sorted(kept, key=lambda each: str(each.place)))

    def _matters(self, variable: ModuleVariable) -> bool:
        """An open file or a window that no code names is no reason for an error."""
        place = variable.place
        is_named = place in self._named or place.steps[-1] in self._attributes
        return is_named or variable.data is not None or variable.treatment is not Treatment.ASSIGN

    def _follow(self, reference: Reference) -> None:
        value = reference.value
        if isinstance(value, types.ModuleType):
            if self._origin(value.__name__) is not ModuleKind.IGNORED:
                self._modules[value.__name__] = value
        elif not reference.is_by_name:  # its globals are pickled with it
            if isinstance(value, types.FunctionType) and package_of(module_of(value)) != "jaxbind":
                self._note_names(value)
        elif home := home_of(value):
            if self._origin(home.module) is ModuleKind.INSTALLED:
                self._installed.follow(value)
            elif self._origin(home.module) is ModuleKind.OWN and home.get() is value:
                self._add(home, value, is_named=True)

    def _note_names(self, function: types.FunctionType) -> Names:
        names = names_in(function.__code__)
        self._attributes |= names.attributes
        self._is_indirect |= names.is_indirect
        parts = str(function.__globals__.get("__package__") or "").split(".")
        packages = ["", *itertools.accumulate(parts, lambda a, b: f"{a}.{b}")]
        for name, package in itertools.product(names.imports, packages):
            for each in (f"{package}.{name}".strip("."), package_of(name)):
                if isinstance(module := sys.modules.get(each), types.ModuleType):
                    self._waiting.append(Reference(module, True))
        return names

    def _add_attributes(self, module: types.ModuleType) -> None:
        namespace, home = vars(module).copy(), VariablePath(module.__name__)
        if self._origin(module.__name__) is ModuleKind.OWN:
            self._add_members(home, namespace, None if self._is_indirect else self._attributes)
            return
        for name in self._attributes & namespace.keys():
            value = namespace[name]
            if isinstance(value, types.ModuleType | types.FunctionType | type):
                if self._is_new(value, "reference"):
                    self._waiting.append(Reference(value, True))
            else:
                self._installed.offer(module.__name__, name, value)

    def _add_members(
        self, holder: VariablePath, namespace: Mapping[str, Any], names: Iterable[str] | None = None
    ) -> None:
        for name in list(namespace) if names is None else namespace.keys() & names:
            if not name.startswith("__") or isinstance(namespace[name], types.FunctionType):
                self._add(holder.then(name), namespace[name])

    def _is_new(self, value: object, purpose: str = "") -> bool:
        key = (id(value), purpose)
        is_new = key not in self._entered
        self._entered[key] = value
        return is_new

    def _add(self, place: VariablePath, value: Any, *, is_named: bool = False) -> None:
        if is_named:
            self._named.add(place)
        if place in self._variables:
            return
        references: list[Reference] = []
        variable = self._variables[place] = ModuleVariable.of(place, value, references)
        if isinstance(value, types.FunctionType) and value.__module__ != "__main__":
            # Its fingerprint is its code alone, so what it holds is compared piece by piece.
            if self._origin(value.__module__) is ModuleKind.OWN and not _is_imported(place, value):
                return self._enter(place, value)
        elif variable.data is None and len(place.steps) < _MAX_STEPS:
            return self._enter(place, value)
        self._waiting += references

    def _enter(self, place: VariablePath, value: Any) -> None:
        """Adds the variables in a value that is not sent as a whole."""
        if not self._is_new(value):
            return
        origin = self._origin(type(value).__module__)
        if isinstance(value, types.FunctionType):
            self._enter_function(place, value)
        elif isinstance(value, type):
            self._waiting += [Reference(base, True) for base in value.__bases__]
            self._add_members(place, _members(value))
        elif f2py.is_from_f2py(value):
            for each in f2py.fortran_variables(type(value)):  # type: ignore[arg-type]
                self._add(each, data := each.get())
                if f2py.may_mark_a_set_up(data):
                    fingerprint = self._variables[each].fingerprint
                    self._variables[each] = ModuleVariable(
                        each, fingerprint, None, Treatment.VERIFY
                    )
        elif isinstance(value, Mapping | list | tuple):
            for key, item in list(
                value.items() if isinstance(value, Mapping) else enumerate(value)
            ):
                if is_plain_data(key) or isinstance(key, type):
                    self._add(place.then(Item(key)), item, is_named=True)
        elif origin is ModuleKind.OWN or isinstance(
            value, types.SimpleNamespace | argparse.Namespace
        ):
            self._waiting.append(Reference(type(value), True))
            self._add_members(place, _attributes(value))
            for method in methods_of(type(value)):
                if method.__name__ not in ("__init__", "__post_init__"):
                    names = names_in(method.__code__).assigned_attributes
                    self._assignments.append((method, place, names))
        else:
            if origin is ModuleKind.INSTALLED:
                self._installed.offer_attributes(place, value)
            for name in _WRAPPED_BY.get(type(value), ["__wrapped__"] * is_defined_at(place, value)):
                if (wrapped := getattr(value, name, None)) is not None:
                    self._add(place.then(name), wrapped, is_named=True)

    def _enter_function(self, place: VariablePath, function: types.FunctionType) -> None:
        module = module_of(function)
        if self._origin(module) is ModuleKind.OWN:
            names, namespace = self._note_names(function), function.__globals__
            for name in names.globals & namespace.keys():
                if not name.startswith("__"):
                    self._add(VariablePath(module, (name,)), namespace[name], is_named=True)
            if names.is_indirect:
                self._modules[module] = sys.modules[module]
            self._assignments.append((function, VariablePath(module), names.assigned_globals))
            for name in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, name):
                    self._add(place.then(name), defaults)
            for i in range(len(function.__closure__ or ())):
                cell = place.then("__closure__").then(Item(i)).then("cell_contents")
                if (contents := cell.get()) is not MISSING:
                    self._add(cell, contents)
            self._add_members(place, vars(function))
        elif wrapped := getattr(function, "__wrapped__", None):
            self._add(place.then("__wrapped__"), wrapped, is_named=True)
            if hasattr(function, "dispatch"):  # from functools.singledispatch
                self._enter(place.then("registry"), getattr(function, "registry", None))


_WRAPPED_BY: dict[type, list[str]] = {
    property: ["fget"],
    staticmethod: ["__func__"],
    classmethod: ["__func__"],
    functools.cached_property: ["func"],
    functools.partial: ["func", "args", "keywords"],
    types.MethodType: ["__self__"],
}


def _is_imported(place: VariablePath, function: types.FunctionType) -> bool:
    """Whether it is found at its home, and this place only refers to it."""
    home = home_of(function)
    return home is not None and home != place and home.get() is function


def _attributes(instance: object) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    state: Any = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else [state]
    return {name: value for part in parts if part for name, value in part.items()}


def _members(kind: type) -> dict[str, Any]:
    """Without what Python itself puts into a class, such as slots and the members of an enum."""

    def is_the_users(value: object) -> bool:
        if isinstance(value, (types.FunctionType, *_WRAPPED_BY)):
            return True
        is_slot = hasattr(type(value), "__get__") and not callable(value)
        return not (is_slot or issubclass(kind, enum.Enum))

    return {name: value for name, value in vars(kind).copy().items() if is_the_users(value)}


def _with_aliases(variables: list[ModuleVariable]) -> list[ModuleVariable]:
    """After `mysim.SCHEME = mysim.RK4`, the code may test `SCHEME is RK4`."""
    places = collections.defaultdict(list)
    values = [each.place.get() if each.data else None for each in variables]
    for each, value in zip(variables, values):
        if not (isinstance(value, _WITHOUT_IDENTITY) or home_of(value)):
            places[id(value)].append(each.place)
    return [
        dataclasses.replace(each, alias=same[0]) if len(same := places[id(value)]) > 1 else each
        for each, value in zip(variables, values)
    ]
