"""The settings of installed packages that some code reads.

Such a package has too much code to search on every call, and much state that belongs to one
process. So only its public variables of plain data count, and a function is not followed into
another module.
"""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .code_names import names_in
from .origin import ModuleKind, package_of
from .variable import VariablePath, is_plain_data, methods_of, module_of


class InstalledSettings:
    """Passes the place and the value of each one that it finds to `add`."""

    def __init__(
        self, origin: Callable[[str], ModuleKind], add: Callable[[VariablePath, Any], None]
    ) -> None:
        self._origin, self._add = origin, add
        self._followed: set[types.FunctionType] = set()

    def offer(self, module: str, name: str, value: object) -> None:
        is_public = not name.startswith("_") and self._origin(module) is ModuleKind.INSTALLED
        if is_public and is_plain_data(value):
            self._add(VariablePath(module, (name,)), value)

    def offer_attributes(self, place: VariablePath, instance: object) -> None:
        """For an object that cannot be pickled. Its integers and text may name a port or a file."""
        for name, value in list(getattr(instance, "__dict__", {}).items()):
            if not name.startswith("_") and type(value) in (float, np.float64, np.ndarray):
                self._add(place.then(name), value)

    def follow(self, code: object) -> None:
        """`code` is a function or a class."""
        for function in methods_of(code) if isinstance(code, type) else [code]:
            if isinstance(function, types.FunctionType) and function not in self._followed:
                self._followed.add(function)
                self._follow_function(function)

    def _follow_function(self, function: types.FunctionType) -> None:
        module, names = module_of(function), names_in(function.__code__)
        for name in (names.globals - names.assigned_globals) & function.__globals__.keys():
            value = function.__globals__[name]
            if isinstance(value, types.FunctionType) and value.__module__ == module:
                self.follow(value)
            elif not isinstance(value, types.ModuleType):
                self.offer(module, name, value)
            elif package_of(value.__name__) == package_of(module):
                for attribute in names.attributes & vars(value).keys():
                    self.offer(value.__name__, attribute, vars(value)[attribute])
