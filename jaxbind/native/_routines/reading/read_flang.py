"""Reads a declaration from flang's dump of its symbols."""

import ast
import dataclasses
import os
import re
import subprocess
from collections.abc import Sequence

from ..declaration import RETURN, Declaration
from ..extents import Expression
from .fortran_dummies import Dummy, intrinsic, parameters, readable

_INTRINSICS = "int|abs|min|max|mod|size|lbound|ubound"
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}


def dump_command(command: Sequence[str]) -> list[str]:
    """The command that dumps flang's symbols.

    Only the front end can do that, so this asks the driver how it would call the front end.
    """
    plan = subprocess.run([*command, "-fsyntax-only", "-###"], capture_output=True).stderr
    quoted = re.findall(r'"((?:\\.|[^"\\])*)"', os.fsdecode(plan).rstrip().rpartition("\n")[2])
    words = [re.sub(r"\\(.)", r"\1", word) for word in quoted]
    return ["-fdebug-dump-symbols" if word == "-fsyntax-only" else word for word in words]


class _Scope:
    """A scope of the dump, with the line of each of its symbols."""

    def __init__(self, kind: str, name: str, parent: "_Scope | None") -> None:
        self.kind, self.name, self.parent = kind, name, parent
        self.lines: list[tuple[str, str]] = []
        self.children: list[_Scope] = []

    def line(self, name: str, details: str = "") -> str:
        """That of the symbol whose details match the pattern. A type and a generic share a name."""
        lines = (line for own, line in self.lines if own == name)
        return next((each for each in lines if re.match(details, each.partition(": ")[2])), "")

    def child(self, kind: str, name: str) -> "_Scope | None":
        return next(
            (each for each in self.children if (each.kind, each.name) == (kind, name)), None
        )

    def module(self, name: str) -> "_Scope | None":
        return self.parent.module(name) if self.parent else self.child("Module", name)

    def find(self, kind: str, name: str) -> "_Scope | None":
        """The scope of the type or the procedure that the name means here."""
        if found := self.child(kind, name):
            return found
        if used := re.search(r"Use from (\S+) in (\S+)", self.line(name, "Use from")):
            return (module := self.module(used[2])) and module.find(kind, used[1])
        # A generic's specific procedures, and its type, may come from the modules that it extends.
        for _, line in self.lines:
            for name_of_module in re.findall(r"\(uses:.*?->(\w+)", line):
                if found := (module := self.module(name_of_module)) and module.find(kind, name):
                    return found
        return self.parent and self.parent.find(kind, name)


def _parsed(dump: str) -> _Scope:
    stack = [_Scope("Global", "", None)]
    for indent, line in re.findall(r"^((?:  )+)(\S.*)", dump, re.M):
        del stack[len(indent) // 2 :]
        if scope := re.match(r"(\w+) scope: (\S*)", line):
            stack.append(_Scope(scope[1], scope[2], stack[-1]))
            stack[-2].children.append(stack[-1])
        else:
            stack[-1].lines.append((re.split(r"[ ,:]", line)[0], line))
    return stack[0]


def from_dump(dump: str, name: str, scope: str = "") -> list[Declaration]:
    # A function of the user's may have an intrinsic's name. Renamed, it makes an extent unknown.
    for own in {*re.findall(rf"^ *({_INTRINSICS})\b[^:\n]*: (?:Subprogram|Use)", dump, re.M)}:
        dump = re.sub(rf"\b{own}\(", f"own_{own}(", dump)
    top, found = _parsed(dump), []
    modules = [each for each in top.children if each.kind == "Module" and scope in ("", each.name)]
    for place in modules if scope else [top, *modules]:
        # What a module only passes on is found in the module that has it, unless `scope` asks.
        line = place.line(name, "Generic|Subprogram" + "|Use from" * bool(scope))
        if not line or re.search("PRIVATE|ABSTRACT", line.partition(": ")[0]):
            continue
        home = place
        while used := re.search(r"Use from (\S+) in (\S+)", line):
            home = top.module(used[2]) or top
            line = home.line(used[1], "Generic|Subprogram|Use from")
        specifics = re.search(r"Generic .*procs: (\S+)", line)
        for own in specifics[1].split(",") if specifics else re.split(r"[ ,:]", line)[:1]:
            if procedure := home.find("Subprogram", own):
                declaration = _declaration(procedure)
                symbol, overload = declaration.symbol * (place is top), own * bool(specifics)
                found.append(
                    dataclasses.replace(
                        declaration, name=name, symbol=symbol, module=place.name, overload=overload
                    )
                )
    return found


def _declaration(scope: _Scope, depth: int = 0) -> Declaration:
    assert scope.parent
    # A procedure that has the name of a generic is listed only inside itself.
    line = scope.parent.line(scope.name, "Subprogram") or scope.line(scope.name, "HostAssoc")
    attributes, _, own = line.rpartition(": Subprogram")
    names = re.findall(r"([\w$]+|\*)(?=,|\)$)", re.sub(r"(?<=[A-Z])\([^()]*\)", "", own))
    dummies = [_dummy(each, scope.line(each), names, scope, depth) for each in names]
    results = [line for _, line in scope.lines if " funcResult " in line]
    if result := re.search(r"result:\S+ (\S+)", own):
        dummies.append(_dummy(RETURN, scope.line(result[1], "Object") or results[0], names, scope))
    label = re.search(r"bindName:(\S+)", own)
    symbol = label[1] if label else scope.name * ("BIND(C)" in attributes)
    return Declaration(scope.name, True, parameters(dummies), symbol, is_pure="PURE" in attributes)


def _with_type(dummy: Dummy, name: str, scope: _Scope) -> Dummy:
    # A type may point to itself, so what is behind a pointer is not followed.
    if {"POINTER", "ALLOCATABLE"} & dummy.words or not (own := scope.find("DerivedType", name)):
        return dummy
    assert own.parent
    attributes = own.parent.line(own.name, "DerivedType").partition(": ")[0]
    is_public = own.parent.kind == "Module" and not re.search("PRIVATE|ABSTRACT", attributes)
    return dummy._replace(components=_components(own), home=(own.parent.name, own.name) * is_public)


def _components(scope: _Scope) -> list[Dummy]:
    found: list[Dummy] = []
    for name, line in scope.lines:
        if re.search(": (Object|Proc)Entity", line):
            component = _dummy(name, line, [], scope, 1)
            found += component.components if "(ParentComp)" in line else [component]
    return found


def _dummy(name: str, line: str, names: list[str], scope: _Scope, depth: int = 0) -> Dummy:
    def expression(node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(variable) if variable[1:] in names:
                return variable[1:]
            case ast.UnaryOp(ast.USub(), operand):
                return intrinsic("-", [0, expression(operand)])
            case ast.BinOp(a, op, b) if type(op) in _OPERATORS:
                return intrinsic(_OPERATORS[type(op)], [expression(a), expression(b)])
            case ast.Call(ast.Name(function), operands, keywords):
                dims = [each.value for each in keywords if each.arg == "_dim"]
                return intrinsic(function[1:], [expression(each) for each in (*operands, *dims)])
        raise ValueError(node)

    def bound(text: str) -> Expression:
        plain = re.sub(r"\b(?=[a-z_])", "_", re.sub(r"\b(\d+)_\d+", r"\1", text))
        try:
            return expression(ast.parse(plain, mode="eval").body)
        except SyntaxError:
            return None

    attributes, _, details = line.partition(": ")
    words = set(re.findall(r"[A-Z]+", attributes))
    if not details.startswith("ObjectEntity"):
        named = re.match(r"ProcEntity ([a-z]\S*)", details)
        interface = scope.find("Subprogram", named[1]) if named else scope.child("Subprogram", name)
        signature = _declaration(interface, 1) if interface and not depth else None
        return Dummy(name, "PROCEDURE", 0, frozenset(words), signature=signature)
    if not (type_ := re.search(r"type: ([A-Z]+)\((?:(\S*),)?(\w+)\)(?!\S)", details)):
        return Dummy(name, "CLASS", 0, frozenset(words))
    shape = details.partition(" shape: ")[2].partition(" ")[0]
    words |= {"ASSUMED_SHAPE"} if shape.endswith(":") else set()
    words |= {"ASSUMED_RANK"} if ".." in shape else set()
    dims = [each.partition(":") for each in _outside_brackets(shape)]
    length = readable(bound, type_[2]) if type_[2] else None
    found = Dummy(
        name,
        type_[1],
        int(type_[3]) if type_[3].isdigit() else 0,
        frozenset(words),
        [(readable(bound, low), readable(bound, high)) for low, _, high in dims],
        length if isinstance(length, int) else None,
    )
    return _with_type(found, type_[3], scope) if type_[1] in ("TYPE", "CLASS") else found


def _outside_brackets(text: str) -> list[str]:
    """Splits at the commas that are in no brackets."""
    parts: list[str] = []
    for piece in filter(None, text.split(",")):
        if parts and parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += "," + piece
        else:
            parts.append(piece)
    return parts
