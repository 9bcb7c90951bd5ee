"""Reads a declaration from flang's dump of its symbols."""

import ast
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


def from_dump(dump: str, name: str) -> list[Declaration]:
    found, module = [], ""
    # A function of the user's may have an intrinsic's name. Renamed, it makes an extent unknown.
    for own in {*re.findall(rf"^ *({_INTRINSICS})\b[^:\n]*: (?:Subprogram|Use)", dump, re.M)}:
        dump = re.sub(rf"\b{own}\(", f"own_{own}(", dump)
    scopes = list(
        re.finditer(r"^( *)(\w+) scope: (\S*).*\n((?:\1  (?!\w+ scope:).*\n)*)", dump, re.M)
    )
    for scope in scopes:
        depth, kind, title, body = len(scope[1]) // 2, scope[2], scope[3], scope[4]
        if depth == 1:
            module = title if kind == "Module" else ""
        if (kind, title, depth) != ("Subprogram", name, 2 if module else 1):
            continue
        symbols = {re.split(r"[ ,:]", line.strip())[0]: line for line in body.splitlines()}
        # Inside a function, its own name may be that of its result.
        line = rf"^ {{{2 * depth}}}{re.escape(name)}\b([^:\n]*): Subprogram (.*)"
        attributes, own = re.findall(line, dump[: scope.start()], re.M)[-1]
        if "PRIVATE" in attributes:
            continue
        names = re.findall(r"([\w$]+|\*)(?=,|\)$)", re.sub(r"(?<=[A-Z])\([^()]*\)", "", own))
        dummies = [_dummy(each, symbols.get(each, ""), names) for each in names]
        if result := re.search(r"result:\S+ (\S+)", own):
            dummies.append(_dummy(RETURN, symbols[result[1]], names))
        label = re.search(r"bindName:(\S+)", own)
        found.append(
            Declaration(name, True, parameters(dummies), label[1] if label else "", module)
        )
    return found


def _dummy(name: str, line: str, names: list[str]) -> Dummy:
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
    type_ = re.search(r"type: ([A-Z]+)\((?:(\S*),)?(\w+)\)(?!\S)", details)
    if not (type_ and details.startswith("ObjectEntity")):
        return Dummy(name, "PROCEDURE", 0, frozenset())
    shape = details.partition(" shape: ")[2].partition(" ")[0]
    words |= {"ASSUMED_SHAPE"} if shape.endswith(":") else set()
    words |= {"ASSUMED_RANK"} if ".." in shape else set()
    dims = [each.partition(":") for each in _outside_brackets(shape)]
    length = readable(bound, type_[2]) if type_[2] else None
    return Dummy(
        name,
        type_[1],
        int(type_[3]) if type_[3].isdigit() else 0,
        frozenset(words),
        [(readable(bound, low), readable(bound, high)) for low, _, high in dims],
        length if isinstance(length, int) else None,
    )


def _outside_brackets(text: str) -> list[str]:
    """Splits at the commas that are in no brackets."""
    parts: list[str] = []
    for piece in filter(None, text.split(",")):
        if parts and parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += "," + piece
        else:
            parts.append(piece)
    return parts
