"""Turn code that JAX cannot see into a JAX operation, with derivatives."""

from . import native
from ._api.buffer import get_linear_call, get_nonlinear_call, load_kwargs
from ._api.elementwise import elementwise
from ._api.function import bind, linear
from ._bundle import export
from ._check import CheckError, check
from ._export import export_checks

__version__ = "2.0.0"

__all__ = [
    "CheckError",
    "bind",
    "check",
    "elementwise",
    "export",
    "export_checks",
    "get_linear_call",
    "get_nonlinear_call",
    "linear",
    "load_kwargs",
    "native",
]
