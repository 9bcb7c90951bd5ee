"""Reads a declaration from gfortran: a module's from its module file, any other from its dump."""

import gzip
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..declaration import RETURN, Declaration
from ..extents import Expression
from .fortran_dummies import Dummy, intrinsic, parameters, readable

_OPERATORS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "DIVIDE": "/", "POWER": "**"}


def _nested(text: str) -> list[Any]:
    """Parses text into nested lists of words, with one list for each pair of brackets."""
    stack: list[list[Any]] = [[]]
    for token in re.findall(r"'(?:[^']|'')*'|[()\[\]]|[^\s()\[\]]+", text):
        if token in "([":
            stack.append([])
        elif token in ")]":
            closed = stack.pop()
            stack[-1].append(closed)
        else:
            stack[-1].append(token.strip("'"))
    return stack[0]


def from_modules(modules: Mapping[str, bytes], name: str) -> list[Declaration]:
    """The public procedures and interfaces of that name in these module files.

    One that several modules re-export is listed once.
    """
    found: dict[tuple[str, str], Declaration] = {}
    for file, content in modules.items():
        if not file.endswith(".mod"):
            continue
        *_, table, public = _nested(gzip.decompress(content).decode("latin-1").partition("\n")[2])
        # Each symbol has six entries: its number, name, module, C name, namespace and details.
        symbols = {table[i]: table[i + 1 : i + 6] for i in range(0, len(table), 6)}
        number = dict(zip(public[::3], public[2::3])).get(name)
        if number is None or not {"SUBROUTINE", "FUNCTION"} & set(symbols[number][4][0]):
            continue
        own_name, home, _, _, details = symbols[number]
        if "GENERIC" in details[0] and details[0][3] == "UNKNOWN":
            continue
        dummies = [_module_dummy(each, symbols) for each in details[5]]
        if "FUNCTION" in details[0]:
            result = _module_dummy(details[7] if details[7] != "0" else number, symbols)
            words = result.words - {"PROCEDURE", "EXTERNAL"}
            dummies.append(result._replace(name=RETURN, words=words))
        declaration = Declaration(name, True, parameters(dummies), module=file.removesuffix(".mod"))
        found.setdefault((home, own_name), declaration)
    return list(found.values())


def _module_dummy(number: str, symbols: Mapping[str, Any]) -> Dummy:
    def expression(node: Any) -> Expression:
        match node:
            case ["CONSTANT", _, _, value, *_]:
                return int(value)
            case ["VARIABLE", _, _, symbol, [] | [["ARRAY", ["FULL", *_]]], *_]:
                if "DUMMY" in symbols[symbol][4][0]:
                    return symbols[symbol][0]
            case ["OP", _, _, "PARENTHESES" | "UPLUS", operand, *_]:
                return expression(operand)
            case ["OP", _, _, "UMINUS", operand, *_]:
                return intrinsic("-", [0, expression(operand)])
            case ["OP", _, _, op, a, b, *_] if op in _OPERATORS:
                return intrinsic(_OPERATORS[op], [expression(a), expression(b)])
            case ["FUNCTION", _, _, _, arguments, _, "0", function, *_]:
                operands = [expression(value) for _, value in arguments if value]
                return intrinsic(function.lstrip("_"), operands)
        raise ValueError(node)

    if number == "0":
        return Dummy("*", "", 0, frozenset())
    name, _, _, _, (words, _, type_, _, _, _, shape, *_) = symbols[number]
    if type_[0] in ("DERIVED", "CLASS") or ("PROCEDURE" in words and "DUMMY" in words):
        return Dummy(name, type_[0], 0, frozenset(words))
    bounds = [readable(expression, node) for node in shape[3:]]
    length = readable(expression, type_[6][0]) if type_[0] == "CHARACTER" else None
    return Dummy(
        name,
        type_[0],
        int(type_[1]),
        frozenset([*words, *shape[2:3]]),
        list(zip(bounds[::2], bounds[1::2])),
        length if isinstance(length, int) else None,
    )


def dump_command(command: Sequence[str]) -> list[str]:
    return [*command, "-fsyntax-only", "-fdump-fortran-original"]


def from_dump(dump: str, name: str) -> list[Declaration]:
    """Procedures that are outside any module."""
    for scope in re.split(r"^Namespace:", dump, flags=re.M):
        symbols = {
            found[1]: found[0]
            for found in re.finditer(
                r"^  symtree: .*?\|\| symbol: '([^']+)'.*\n(?:    .*\n|\n)*",
                scope.partition("\n  code:")[0] + "\n",
                re.M,
            )
        }
        own = symbols.get(name, "")
        is_entry = "ENTRY" in _words(own)
        is_procedure = "PROCEDURE" in _words(own)
        if not (is_procedure and (is_entry or f"\nprocedure name = {name}\n" in scope)):
            continue
        names = _field(own, "Formal arglist").replace("[Alt Return]", "*").split()
        dummies = [_dumped_dummy(each, symbols.get(each, ""), names) for each in names]
        if "FUNCTION" in _words(own):
            result = _dumped_dummy(RETURN, symbols[_field(own, "result") or name], names)
            dummies.append(result._replace(words=result.words - {"PROCEDURE", "EXTERNAL"}))
        label = re.search(r"binding_label: '(\w+)'", own)
        return [Declaration(name, True, parameters(dummies), label[1] if label else "")]
    return []


def _field(symbol: str, title: str) -> str:
    found = re.search(rf"^    {title} ?:(.*)", symbol, re.M)
    return found[1].strip() if found else ""


def _words(symbol: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w-]+", _field(symbol, "attributes")))


def _dumped_dummy(name: str, symbol: str, names: list[str]) -> Dummy:
    def expressions(nodes: list[Any]) -> list[Any]:
        """A function's or an array's name and the list after it become one node."""
        joined: list[Any] = []
        for node in nodes:
            before = joined[-1] if joined else None
            is_name = isinstance(before, str) and re.fullmatch(r"[a-z_]\w*", before)
            if isinstance(node, list) and is_name and before != "parens":
                joined[-1] = (before, node)
            elif node != ["FULL"]:
                joined.append(node)
        return joined

    def expression(node: Any) -> Expression:
        if isinstance(node, str):
            variable = node.rpartition(":")[2]
            return variable if ":" in node and variable in names else int(node.partition("_")[0])
        if isinstance(node, tuple):
            arguments = node[1][0]
            while len(arguments) == 1 and isinstance(arguments[0][0], list):
                arguments = arguments[0]
            given = [expressions(each) for each in arguments if each != [["arg", "not-present"]]]
            # The user's own functions, such as `interior` or another `abs`, have no underscore.
            if not node[0].startswith("_") and node[0] != "size":
                raise ValueError(node)
            function = re.sub(r"^_+|_i\d$", "", node[0])
            return intrinsic(function, [expression(each) for (each,) in given])
        op, *operands = node[:1] + expressions(node[1:]) if node else [""]
        values = list(map(expression, operands))
        return intrinsic("-", [0, *values]) if op == "U-" else intrinsic(op, values)

    if name == "*":
        return Dummy(name, "", 0, frozenset())
    (type_, *details), *_ = _nested(_field(symbol, "type spec"))
    numbers = [each for each in details if each not in ("C_INTEROP", "ISO_C")]
    kind = str(numbers[-1]) if numbers else ""
    length = readable(expression, numbers[0]) if type_ == "CHARACTER" else None
    shape = (_nested(_field(symbol, "Array spec")) or [[]])[0]
    bounds = [readable(expression, node) for node in expressions(shape[3:])]
    return Dummy(
        name,
        type_,
        int(kind) if kind.isdigit() else 0,
        _words(symbol) | {word.removeprefix("AS_") for word in shape[2:3]},
        list(zip(bounds[::2], bounds[1::2])),
        length if isinstance(length, int) else None,
    )
