"""Reads a declaration from gfortran: a module's from its module file, any other from its dump."""

import dataclasses
import gzip
import re
from collections.abc import Iterator, Mapping, Sequence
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


class _Module:
    """A module file. It has all that the module exports, and all that those things refer to."""

    def __init__(self, name: str, content: bytes) -> None:
        text = gzip.decompress(content).decode("latin-1").partition("\n")[2]
        _, _, generics, *_, table, public = _nested(text)
        self.name = name
        # Each symbol has six entries: its number, name, module, C name, namespace and details.
        self._symbols = {table[i]: table[i + 1 : i + 6] for i in range(0, len(table), 6)}
        self._public = dict(zip(public[::3], public[2::3]))
        self._generics = {each[0]: each[2:] for each in generics}

    def procedures(self, name: str) -> dict[tuple[str, str], Declaration]:
        """The procedure of that name, or each of a generic's, by its own module and name."""
        found = {}
        for number in self._generics.get(name) or filter(None, [self._public.get(name)]):
            own_name, home, _, _, (words, *_) = self._symbols[number]
            if {"SUBROUTINE", "FUNCTION"} & set(words) and "ABSTRACT" not in words:
                found[home, own_name] = dataclasses.replace(
                    self._declaration(number),
                    name=name,
                    symbol="",
                    module=self.name,
                    overload=own_name * (name in self._generics),
                )
        return found

    def _declaration(self, number: str, depth: int = 0) -> Declaration:
        name, _, _, _, details = self._symbols[number]
        dummies = [self._dummy(each, depth) for each in details[5]]
        if "FUNCTION" in details[0]:
            result = self._symbols[details[7] if details[7] != "0" else number][4]
            words = set(result[0]) - {"PROCEDURE", "EXTERNAL", "OPTIONAL"}
            dummies.append(self._variable(RETURN, words, result[2], result[6]))
        label = name * ("IS_BIND_C" in details[0])
        return Declaration(name, True, parameters(dummies), label, is_pure="PURE" in details[0])

    def _dummy(self, number: str, depth: int) -> Dummy:
        if number == "0":
            return Dummy("*", "", 0, frozenset())
        name, _, _, _, (words, _, type_, _, _, _, shape, *_) = self._symbols[number]
        if "PROCEDURE" not in words:
            return self._variable(name, set(words), type_, shape)
        interface = type_[2] if type_[2] != "0" else number
        is_explicit = self._symbols[interface][4][0][3] != "UNKNOWN"
        signature = self._declaration(interface, 1) if is_explicit and not depth else None
        return Dummy(name, "PROCEDURE", 0, frozenset(words), signature=signature)

    def _variable(self, name: str, words: set[str], type_: Any, shape: Any) -> Dummy:
        if type_[0] == "CLASS":  # its attributes and its extents are those of a hidden pointer
            _, _, data, shape, _, _, more, *_ = self._symbols[type_[1]][4][1][0]
            is_pointer = self._symbols[type_[1]][0].endswith("p")
            words, type_ = words | (set(more) - {"POINTER" * (not is_pointer)}), ["CLASS", data[1]]
        bounds = [readable(self._expression, node) for node in shape[3:]]
        pairs = list(zip(bounds[::2], bounds[1::2]))
        found = Dummy(name, type_[0], 0, frozenset([*words, *shape[2:3]]), pairs)
        if type_[0] in ("DERIVED", "CLASS"):
            return self.with_type(found, type_[1])
        length = readable(self._expression, type_[6][0]) if type_[0] == "CHARACTER" else None
        return found._replace(
            kind=int(type_[1]), length=length if isinstance(length, int) else None
        )

    def type_named(self, name: str) -> str | None:
        return self._public.get(name.capitalize())

    def with_type(self, dummy: Dummy, number: str) -> Dummy:
        dummy = dummy._replace(type=dummy.type.replace("DERIVED", "TYPE"))
        name, home, _, _, (words, *_) = self._symbols[number]
        # A type may point to itself, so what is behind a pointer is not followed.
        if {"POINTER", "ALLOCATABLE"} & dummy.words or "ABSTRACT" in words or home.startswith("__"):
            return dummy
        exported = [key.lower() for key, each in self._public.items() if each == number]
        place = (self.name, exported[0]) if exported else (home, name.lower()) * (home != self.name)
        return dummy._replace(components=self._components(number), home=place)

    def _components(self, number: str) -> list[Dummy]:
        words, components = self._symbols[number][4][:2]
        found = []
        for i, (_, name, type_, shape, _, _, own, access, *_) in enumerate(components):
            if i == 0 and words[6] != "0":  # the type extends this one
                found += self._components(type_[1])
            elif type_[0] == "CLASS":
                found.append(Dummy(name, "CLASS", 0, frozenset()))
            else:
                found.append(self._variable(name, {*own, access}, type_, shape))
        return found

    def _expression(self, node: Any) -> Expression:
        match node:
            case ["CONSTANT", _, _, value, *_]:
                return int(value)
            case ["VARIABLE", _, _, symbol, [] | [["ARRAY", ["FULL", *_]]], *_]:
                if "DUMMY" in self._symbols[symbol][4][0]:
                    return self._symbols[symbol][0]
            case ["OP", _, _, "PARENTHESES" | "UPLUS", operand, *_]:
                return self._expression(operand)
            case ["OP", _, _, "UMINUS", operand, *_]:
                return intrinsic("-", [0, self._expression(operand)])
            case ["OP", _, _, op, a, b, *_] if op in _OPERATORS:
                return intrinsic(_OPERATORS[op], [self._expression(a), self._expression(b)])
            case ["FUNCTION", _, _, _, arguments, _, "0", function, *_]:
                operands = [self._expression(v) for key, v in arguments if v and key != "kind"]
                if function == "size" and not arguments[1][1]:
                    operands = operands[:1]
                return intrinsic(function.lstrip("_"), operands)
        raise ValueError(node)


def _modules_with(modules: Mapping[str, bytes], name: str) -> Iterator[_Module]:
    for file, content in modules.items():
        if file.endswith(".mod") and f"'{name}'".encode() in gzip.decompress(content).lower():
            yield _Module(file.removesuffix(".mod"), content)


def from_modules(modules: Mapping[str, bytes], name: str, scope: str = "") -> list[Declaration]:
    """The public procedures and interfaces of that name in these module files, or in `scope`.

    What several modules export is listed once, if possible under the module that defines it.
    """
    exports = [
        (module.name, module.procedures(name))
        for module in _modules_with(modules, name)
        if scope in ("", module.name)
    ]
    exports.sort(key=lambda pair: (-len(pair[1]), all(home != pair[0] for home, _ in pair[1])))
    found: dict[tuple[str, str], Declaration] = {}
    for _, procedures in exports:
        found = procedures | found
    return list(found.values())


def dump_command(command: Sequence[str]) -> list[str]:
    return [*command, "-fsyntax-only", "-fdump-fortran-original"]


def from_dump(dump: str, name: str, modules: Mapping[str, bytes]) -> list[Declaration]:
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
        dummies = [
            _dumped_dummy(each, symbols.get(each, ""), names, scope, modules) for each in names
        ]
        if "FUNCTION" in _words(own):
            result = _dumped_dummy(
                RETURN, symbols[_field(own, "result") or name], names, scope, modules
            )
            dummies.append(result)
        label = re.search(r"binding_label: '(\w+)'", own)
        return [Declaration(name, True, parameters(dummies), label[1] if label else "")]
    return []


def _field(symbol: str, title: str) -> str:
    found = re.search(rf"^    {title} ?:(.*)", symbol, re.M)
    return found[1].strip() if found else ""


def _words(symbol: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w-]+", _field(symbol, "attributes")))


def _dumped_dummy(
    name: str, symbol: str, names: list[str], scope: str, modules: Mapping[str, bytes]
) -> Dummy:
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
            # The user's own functions, such as `interior` or another `abs`, have no underscore.
            if not node[0].startswith("_") and node[0] != "size":
                raise ValueError(node)
            function, absent = re.sub(r"^_+|_i\d$", "", node[0]), [["arg", "not-present"]]
            if function == "size" and arguments[1] == absent:
                arguments = arguments[:1]
            values = [each[2:] if each[1:2] == ["="] else each for each in arguments]
            given = [expressions(each) for each in values if each != absent]
            return intrinsic(function, [expression(each) for (each,) in given])
        op, *operands = node[:1] + expressions(node[1:]) if node else [""]
        values = list(map(expression, operands))
        return intrinsic("-", [0, *values]) if op == "U-" else intrinsic(op, values)

    if name == "*":
        return Dummy(name, "", 0, frozenset())
    if name != RETURN and {"PROCEDURE", "EXTERNAL"} & _words(symbol):
        return Dummy(name, "PROCEDURE", 0, _words(symbol))
    (type_, *details), *_ = _nested(_field(symbol, "type spec"))
    numbers = [each for each in details if each not in ("C_INTEROP", "ISO_C")]
    kind = str(numbers[-1]) if numbers else ""
    length = readable(expression, numbers[0]) if type_ == "CHARACTER" else None
    shape = (_nested(_field(symbol, "Array spec")) or [[]])[0]
    bounds = [readable(expression, node) for node in expressions(shape[3:])]
    found = Dummy(
        name,
        type_.replace("DERIVED", "TYPE"),
        int(kind) if kind.isdigit() else 0,
        _words(symbol) | {word.removeprefix("AS_") for word in shape[2:3]},
        list(zip(bounds[::2], bounds[1::2])),
        length if isinstance(length, int) else None,
    )
    # The dump names a derived type and its module, whose file has the rest.
    own = re.sub(r"^__class_\w+_([A-Z]\w*)_t$", r"\1", kind).lower()
    home = re.search(rf"symbol: '{re.escape(own)}'.*\n.*\n.*DERIVED.* USE-ASSOC\((\w+)\)", scope)
    if found.type in ("TYPE", "CLASS") and home and (content := modules.get(f"{home[1]}.mod")):
        module = _Module(home[1], content)
        if number := module.type_named(own):
            return module.with_type(found, number)
    return found
