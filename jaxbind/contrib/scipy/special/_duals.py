"""Dual numbers on NumPy arrays, which turn formulas for first derivatives into any order.

JAX could differentiate the formulas too. But with x64 off it would do so in single precision, where
a density's exponent or a recurrence's difference loses most digits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

Formula = Callable[..., Any]

# For each function, the formula of its derivative with respect to each argument.
PARTIALS: dict[Formula, Sequence[Any]] = {
    np.add: (lambda x, y: 1, lambda x, y: 1),
    np.subtract: (lambda x, y: 1, lambda x, y: -1),
    np.negative: (lambda x: -1,),
    np.multiply: (lambda x, y: y, lambda x, y: x),
    np.divide: (lambda x, y: 1 / y, lambda x, y: -(x / y) / y),
    np.power: (
        lambda x, p: where(p == 0, 0, p * x ** (p - 1.0)),
        lambda x, p: where(x**p == 0, 0, x**p * np.log(x)),
    ),
    np.absolute: (lambda x: side(x),),
    np.sqrt: (lambda x: 0.5 / np.sqrt(x),),
    np.exp: (np.exp,),
    np.log: (lambda x: 1 / x,),
    np.sin: (np.cos,),
    np.cos: (lambda x: -np.sin(x),),
    np.sinh: (np.cosh,),
    np.cosh: (np.sinh,),
}
_STEPS = {np.equal, np.less, np.less_equal, np.greater, np.greater_equal, np.rint}


class Dual(NDArrayOperatorsMixin):
    """`value + slope * e`, where e squared is zero. Both may be duals of a lower `level`."""

    def __init__(self, value: Any, slope: Any, level: int) -> None:
        self.value, self.slope, self.level = value, slope, level

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> Any:
        return ufunc(*map(plain, args)) if ufunc in _STEPS else apply(ufunc, *args)


def plain(x: Any) -> Any:
    return plain(x.value) if isinstance(x, Dual) else x


def _level(*args: Any) -> int:
    return max(x.level if isinstance(x, Dual) else 0 for x in args)


def _parts(x: Any, level: int) -> tuple[Any, Any]:
    return (x.value, x.slope) if _level(x) == level else (x, 0)


def apply(f: Formula, *args: Any) -> Any:
    """The chain rule, for a function in `PARTIALS`. It may return a tuple."""
    if not (level := _level(*args)):
        return f(*args)
    values = [_parts(x, level)[0] for x in args]
    terms = [(PARTIALS[f][i](*values), x.slope) for i, x in enumerate(args) if _level(x) == level]

    def dual(value: Any, *partials: Any) -> Dual:
        products = (partial * slope for partial, (_, slope) in zip(partials, terms))
        return Dual(value, functools.reduce(np.add, products), level)

    result, partials = apply(f, *values), [partial for partial, _ in terms]
    if isinstance(result, tuple):
        return tuple(map(dual, result, *partials))
    return dual(result, *partials)


def derivative(formula: Formula, positions: Sequence[int], *args: Any) -> Any:
    """The derivative of `formula`, once with respect to the argument at each of `positions`."""
    if not positions:
        return formula(*args)
    level = _level(*args) + 1
    moved = [Dual(x, 1, level) if i == positions[0] else x for i, x in enumerate(args)]
    result = derivative(formula, positions[1:], *moved)
    if isinstance(result, tuple):
        return tuple(_parts(each, level)[1] for each in result)
    return _parts(result, level)[1]


def slope(formula: Formula, position: int) -> Formula:
    return functools.partial(derivative, formula, [position])


def where(condition: Any, x: Any, y: Any) -> Any:
    if not (level := _level(x, y)):
        return np.where(condition, x, y)
    values, slopes = zip(_parts(x, level), _parts(y, level))
    return Dual(where(condition, *values), where(condition, *slopes), level)


def real(z: Any) -> Any:
    """Only for derivatives with respect to real arguments."""
    return Dual(real(z.value), real(z.slope), z.level) if isinstance(z, Dual) else np.real(z)


def is_complex(*args: Any) -> bool:
    return any(np.iscomplexobj(plain(x)) for x in args)


def side(x: Any) -> np.ndarray:
    """The sign, but 1 at zero: derivatives at a kink are those from the right, as for jnp.abs."""
    return np.where(plain(x) < 0, -1, 1)


def nth(recurrence: Formula, order: int = 1) -> Formula:
    """A formula from `recurrence(*args, order)`, a derivative with respect to the last argument."""

    def evaluate(*args: Any) -> Any:
        return recurrence(*np.broadcast_arrays(*args), order)

    def formula(*args: Any) -> Any:
        if not (level := _level(args[-1])):
            return evaluate(*args)
        lower = (*args[:-1], args[-1].value)
        return Dual(formula(*lower), nth(recurrence, order + 1)(*lower) * args[-1].slope, level)

    return formula


def near_zero(x: Any, coefficients: Sequence[float], elsewhere: Any) -> Any:
    """A Taylor series for `abs(x) < 1/4`, where the derivatives of a quotient would cancel."""
    series = functools.reduce(lambda total, c: total * x + c, reversed(coefficients))
    return where(abs(plain(x)) < 0.25, series, elsewhere)
