"""The ways in which an argument is differentiated. A function's row has one for each argument.

A formula is the closed form of the first derivative, as a function of all arguments. It is written
with ufuncs and the helpers of `_duals`. The others are `DIFFERENCES`, `INTEGER` and `Inverse`.
"""

import dataclasses
import enum
import inspect
from collections.abc import Callable
from typing import Any


class NoFormula(enum.Enum):
    DIFFERENCES = enum.auto()
    INTEGER = enum.auto()


DIFFERENCES, INTEGER = NoFormula.DIFFERENCES, NoFormula.INTEGER


@dataclasses.dataclass(frozen=True)
class Inverse:
    """The result makes `residual(f, result, *args)` zero, where `f` is the JAX function `of`."""

    of: str
    residual: Callable[..., Any]


Method = Callable[..., Any] | NoFormula | Inverse
Row = dict[str, Method]


def inverse(of: str, residual: Callable[..., Any], **others: Method) -> Row:
    """The row of an inverse function. The arguments have the names that `residual` gives them."""
    names = inspect.getargs(residual.__code__).args[2:]
    return dict.fromkeys(names, Inverse(of, residual)) | others
