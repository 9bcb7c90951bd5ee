"""Turns each call through a pointer into a choice among direct calls.

Enzyme calls the derivative of an unknown function by a convention that the function need not have,
so a virtual method's tangent can come back as its value. The module holds all the code that can
run, so the callee is one of its functions whose address is taken.
"""

import re
from collections.abc import Sequence

from .global_variables import outside_brackets
from .screening import NAME

_UNKNOWN_CALLEE = "@jaxbind_inactive_unknown_callee"  # in passes.c

_TYPE = r'void|ptr|float|double|x86_fp80|fp128|i\d+|%[\w.$-]+|%"[^"]+"|\{.*?\}|<.*?>|\[.*?\]'
_FUNCTION = re.compile(rf"^de(?:fine|clare) [^@\n]*?(?<!\S)({_TYPE}) {NAME}\((.*)", re.M)
# The groups are all up to the result's type, that type, the callee, and all from the arguments on.
_CALL = re.compile(
    rf"^(  (?:%\S+ = )?(?:\w+ )?call (?:[^@%\n]*? )??)({_TYPE}) (%[\w.$-]+)\((.*)", re.M
)
# The attributes of an argument that decide how it is passed.
_PASSING = re.compile(r" (?:(?:byval|sret)\((?:\"[^\"]*\"|[^()])*\)|align \d+|signext|zeroext)")


def with_direct_calls(text: str) -> str:
    if not _CALL.search(text):
        return text
    taken = set(re.findall(rf"{NAME}(?![\w.$(-])", text))
    callees = {
        name: (result, _types(_arguments(rest)))
        for result, name, rest in _FUNCTION.findall(text)
        if name in taken
    }
    dispatchers: list[str] = []

    def replaced(call: re.Match[str]) -> str:
        start, result, pointer, rest = call.groups()
        arguments, name = _arguments(rest), f"@jaxbind_dispatch{len(dispatchers)}"
        candidates = [each for each, own in callees.items() if own == (result, _types(arguments))]
        dispatchers.append(_dispatcher(name, result, arguments, candidates))
        place = "".join(re.findall(r", !dbg !\d+", rest))
        return f"{start}{result} {name}({', '.join([*arguments, f'ptr {pointer}'])}){place}"

    text = _CALL.sub(replaced, text)
    return "".join([text, *dispatchers, f"declare void {_UNKNOWN_CALLEE}() noreturn\n"])


def _arguments(rest: str) -> list[str]:
    return [each.strip() for each in outside_brackets(rest, ",") if each]


def _types(arguments: Sequence[str]) -> list[str]:
    return [next(outside_brackets(each, " ")) for each in arguments]


def _dispatcher(name: str, result: str, arguments: Sequence[str], callees: Sequence[str]) -> str:
    """A function that takes the arguments, then the pointer, and calls the callee that it names."""
    parameters = [
        f"{kind}{''.join(_PASSING.findall(each))} %a{i}"
        for i, (kind, each) in enumerate(zip(_types(arguments), arguments))
    ]
    listed = ", ".join([*parameters, "ptr %callee"])
    lines = [f"define internal {result} {name}({listed}) alwaysinline {{"]
    for k, callee in enumerate(callees):
        value = "" if result == "void" else f"%value{k}"
        lines += [
            f"%is{k} = icmp eq ptr %callee, @{callee}",
            f"br i1 %is{k}, label %call{k}, label %next{k}",
            f"call{k}:",
            f"{value and f'{value} = '}call {result} @{callee}({', '.join(parameters)})",
            f"ret {result} {value}",
            f"next{k}:",
        ]
    return "\n".join([*lines, f"call void {_UNKNOWN_CALLEE}()", "unreachable", "}", ""])
