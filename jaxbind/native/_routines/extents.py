"""Integer arithmetic on a routine's parameters, which Python and the generated C both evaluate.

An expression is a number, a parameter's name, or a tuple of an operator and its operands.
`("size", "x", 0)` is the first extent of the array `x`.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

Expression = Any

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Mod: "mod",
    ast.Pow: "**",
}
_MAX_LENGTH = 1000


def parse(text: str, first_dim: int) -> list[Expression]:
    """Reads a list with commas, or raises ValueError. `size` counts from `first_dim`."""

    def convert(node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int(number)) if number < 2**63:
                return number
            case ast.Name(name):
                return name[1:]
            case ast.UnaryOp(ast.USub(), operand):
                return apply("-", 0, convert(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], convert(left), convert(right))
            case ast.Call(ast.Name("_size"), [ast.Name(array), ast.Constant(int(dim))], []):
                return ("size", array[1:], dim - first_dim)
            case ast.Call(ast.Name("_size"), [ast.Name(array)], []):
                return ("elements", array[1:], 0)
            case ast.Call(ast.Name(function), operands, []):
                return apply(function[1:], *map(convert, operands))
        raise ValueError(text)

    try:
        # Each name gets a prefix, so that a parameter such as `lambda` is not a Python keyword.
        tree = ast.parse(re.sub(r"\b(?=[A-Za-z_])", "_", f"[{text[:_MAX_LENGTH]}]"), mode="eval")
    except SyntaxError:
        raise ValueError(text) from None
    if len(text) > _MAX_LENGTH or not isinstance(tree.body, ast.List):
        raise ValueError(text)
    return [convert(node) for node in tree.body.elts]


def apply(function: str, *operands: Expression) -> Expression:
    """Raises ValueError for a function that extents cannot use."""
    match function, operands:
        case (("min" | "max"), (_, _, *_)):
            return functools.reduce(lambda a, b: (function, a, b), operands)
        case "abs", (value,):
            return ("max", value, ("-", 0, value))
        case "mod", (a, b):
            return ("-", a, ("*", ("/", a, b), b))
        case "**", (base, int(power)) if 0 < power <= 8:
            return product([base] * power)
        case (("+" | "-"), (a, 0)):
            return a
        case (("+" | "-" | "*"), (int(a), int(b))):
            return _FUNCTIONS[function](a, b)
        case (("+" | "-" | "*" | "/" | "**"), (a, b)):
            return (function, a, b)
    raise ValueError(function)


def product(factors: list[Expression]) -> Expression:
    return functools.reduce(lambda a, b: apply("*", a, b), factors) if factors else 1


def leaves(expression: Expression) -> Iterator[Expression]:
    """Yields the parameter names and the array sizes that an expression uses."""
    if isinstance(expression, tuple) and expression[0] in _FUNCTIONS:
        for operand in expression[1:]:
            yield from leaves(operand)
    elif not isinstance(expression, int):
        yield expression


def substitute(expression: Expression, values: Mapping[Expression, Expression]) -> Expression:
    if isinstance(expression, tuple) and expression[0] in _FUNCTIONS:
        return apply(expression[0], *(substitute(each, values) for each in expression[1:]))
    return values.get(expression, expression)


def solve(expression: Expression, name: str, value: Expression) -> Expression | None:
    """Solves `expression == value` for `name`. Returns None unless it is linear in `name`."""
    if not (slope := _slope(expression, name)):
        return None
    shifted = apply("-", value, substitute(expression, {name: 0}))
    return shifted if slope == 1 else ("/", shifted, slope)


def _slope(expression: Expression, name: str) -> int | None:
    """The number by which `name` is multiplied, or None if it is not just multiplied by one."""
    if name not in leaves(expression):
        return 0
    if expression == name:
        return 1
    op, a, b = expression
    left, right = _slope(a, name), _slope(b, name)
    if left is None or right is None:
        return None
    if op in ("+", "-"):
        return left + right if op == "+" else left - right
    if op == "*" and (isinstance(a, int) or isinstance(b, int)):
        return a * right if isinstance(a, int) else left * b
    return None


def _divide(a: Any, b: Any) -> Any:
    """Rounds towards zero, as C and Fortran do."""
    is_negative = isinstance(a, int) and isinstance(b, int) and (a < 0) != (b < 0)
    return -(-a // b) if is_negative else a // b


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int):
        raise ValueError(f"The exponent in an extent cannot be symbolic, as {exponent} is.")
    if exponent < 0:
        return _divide(1, _power(base, -exponent))
    # A larger exponent overflows all the same, and would take long. Its parity gives the sign.
    return base ** min(exponent, 64 + exponent % 2)


_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide, "**": _power},
    **{"min": jax.core.min_dim, "max": jax.core.max_dim},
}


def evaluate(expression: Expression, values: Mapping[Expression, Any]) -> Any:
    """Under `jax.export`, the values may be symbolic."""
    if isinstance(expression, tuple) and expression[0] in _FUNCTIONS:
        return _FUNCTIONS[expression[0]](*(evaluate(each, values) for each in expression[1:]))
    return expression if isinstance(expression, int) else values[expression]


def to_c(expression: Expression, values: Mapping[Expression, str]) -> str:
    if isinstance(expression, tuple) and expression[0] in _FUNCTIONS:
        op, a, b = expression[0], *(to_c(each, values) for each in expression[1:])
        function = {"/": "quotient", "min": "least", "max": "greatest", "**": "raised"}.get(op)
        return f"{function}({a}, {b})" if function else f"({a} {op} {b})"
    return f"(int64_t){expression}" if isinstance(expression, int) else values[expression]


def show(expression: Expression, first_dim: int, is_operand: bool = False) -> str:
    match expression:
        case ("size", array, dim):
            return f"size({array}, {dim + first_dim})"
        case (("min" | "max") as function, a, b):
            return f"{function}({show(a, first_dim)}, {show(b, first_dim)})"
        case ("elements", array, _):
            return f"size({array})"
        case (op, a, b):
            text = f"{show(a, first_dim, op not in '+-')} {op} {show(b, first_dim, op != '+')}"
            return f"({text})" if is_operand else text
    return "..." if expression is None else str(expression)
