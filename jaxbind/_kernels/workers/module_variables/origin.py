"""Whose a module is, which decides how far the search for variables goes into it."""

import ctypes
import enum
import functools
import importlib.machinery
import os
import sys
import types

from ...._base.extras import require

# Every job refers to these, and their variables describe a process and not a model.
_IGNORED = sys.stdlib_module_names | {
    "__main__",
    "jax",
    "jaxbind",
    "jaxlib",
    "numpy",
    "cloudpickle",
}


class ModuleKind(enum.Enum):
    IGNORED = enum.auto()
    INSTALLED = enum.auto()
    OWN = enum.auto()


def origin_of(name: object) -> ModuleKind:
    """A module that is pickled by value is ignored, since its variables travel with it."""
    if not isinstance(name, str) or name not in sys.modules:
        return ModuleKind.IGNORED
    by_value = require("cloudpickle", "workers").list_registry_pickle_by_value()
    if any(f"{name}.".startswith(f"{each}.") for each in by_value):
        return ModuleKind.IGNORED
    namespace = getattr(sys.modules[name], "__dict__", {})
    file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return _origin_of_file(name, file) if isinstance(file, str) else ModuleKind.IGNORED


@functools.cache
def _origin_of_file(name: str, file: str) -> ModuleKind:
    if package_of(name) in _IGNORED:
        return ModuleKind.IGNORED
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return ModuleKind.INSTALLED if is_installed else ModuleKind.OWN


def package_of(name: str) -> str:
    return name.partition(".")[0]


def is_compiled_library(value: object) -> bool:
    """Its state is out of Python's sight."""
    if isinstance(value, types.ModuleType):
        is_compiled = isinstance(value.__loader__, importlib.machinery.ExtensionFileLoader)
        return is_compiled and package_of(value.__name__) not in _IGNORED
    return isinstance(value, ctypes.CDLL) or type(value).__module__ == "_cffi_backend"
