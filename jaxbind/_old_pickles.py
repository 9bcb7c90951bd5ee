"""Pickles of earlier versions name private modules that have moved. This makes those names work."""

import sys
import types
from typing import Any

from ._ops.buffer_api.ops import get_linear_call, get_nonlinear_call
from ._ops.elementwise import from_old_pickle
from ._ops.function import bind, linear
from .native._external import ffi_target, library, numba

_MOVED: dict[str, dict[str, Any]] = {
    "_api": {},
    "_api.buffer": dict(get_linear_call=get_linear_call, get_nonlinear_call=get_nonlinear_call),
    "_api.elementwise": dict(elementwise=from_old_pickle),
    "_api.function": dict(bind=bind, linear=linear),
}


def register_modules() -> None:
    for name, contents in _MOVED.items():
        module = sys.modules[f"jaxbind.{name}"] = types.ModuleType(f"jaxbind.{name}")
        vars(module).update(contents)
    for module in (ffi_target, library, numba):
        sys.modules[f"jaxbind.native._{module.__name__.rpartition('.')[2]}"] = module
