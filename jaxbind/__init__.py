"""Turn code that JAX cannot see into a JAX operation, with derivatives."""

from . import _lowering, _old_pickles, native  # noqa: F401
from ._base.errors import FailedCallWarning
from ._check import CheckError, check
from ._derivatives.autodiff import Autodiff
from ._derivatives.differences import Differences, InexactDerivativeWarning
from ._export.bundle import export
from ._export.checks import export_checks
from ._kernels.programs.command import command
from ._monitor import monitor
from ._ops.buffer_api.ops import get_linear_call, get_nonlinear_call, load_kwargs
from ._ops.elementwise import elementwise
from ._ops.function import bind, linear
from ._ops.implicit import implicit
from ._ops.sparsity import sparsity

__version__ = "2.2.0"

__all__ = [
    "Autodiff",
    "CheckError",
    "Differences",
    "FailedCallWarning",
    "InexactDerivativeWarning",
    "bind",
    "check",
    "command",
    "elementwise",
    "export",
    "export_checks",
    "get_linear_call",
    "get_nonlinear_call",
    "implicit",
    "linear",
    "load_kwargs",
    "monitor",
    "native",
    "sparsity",
]

# A pickle names the module of the function that made an op. This one will stay.
for _name in __all__:
    if callable(globals()[_name]):
        globals()[_name].__module__ = __name__
_old_pickles.register_modules()
