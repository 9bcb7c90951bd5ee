"""The Fortran variables of an extension that f2py has made, as in `model.settings.dt = 0.1`.

Fortran reads them without Python naming them, so all those of an extension count once any of its
routines does.
"""

import functools
import re
import sys

import numpy as np

from .origin import ModuleKind, is_compiled_library, origin_of
from .variable import VariablePath


def is_from_f2py(value: object) -> bool:
    return type(value).__name__ == "fortran"


@functools.cache
def fortran_variables(kind: type) -> list[VariablePath]:
    """Those in the modules and common blocks of the extension whose objects have this type."""
    places = []
    for name, module in sys.modules.copy().items():
        if origin_of(name) is ModuleKind.OWN and is_compiled_library(module):
            for block, value in vars(module).items():
                if type(value) is kind:
                    text = str(value.__doc__)  # only this lists the allocatable arrays
                    names = re.findall(r"^(\w+) : '\w'-(?:scalar|array)", text, re.M)
                    places += [
                        VariablePath(name, (block, each)) for each in names if hasattr(value, each)
                    ]
    return places


def may_mark_a_set_up(value: object) -> bool:
    """A logical that is true, which f2py shows as an integer. What it stands for may be private."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.tolist() == 1
