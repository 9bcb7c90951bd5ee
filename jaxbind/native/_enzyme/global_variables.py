"""The global, static and saved variables of a module.

Generated code has its own copy of each, and a shadow of each that the routine writes. passes.c
resets both before every pass, through a table that this file adds to the module.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ..._base.errors import Refusal
from . import screening
from .screening import NAME

TABLE = "jaxbind_globals"  # an array of passes.h's `Global`

_DEFINITION = re.compile(
    rf"^{NAME} = (?!extern)((?:[\w()]+ )*?)global (.*?)(?:, comdat(?:\(\S+\))?)?"
    r"(, align \d+)?(?:, ![\w.]+ !\d+)*$",
    re.M,
)
_VALUE = re.compile(r'[%@](?:[\w.$-]+|"[^"]+")')
# flang's descriptor of an allocatable array of numbers, with its initial value.
_ALLOCATABLE = re.compile(
    r"\{ ptr, i64, i32, i8, i8, i8, i8, \[\d+ x \[3 x i64\]\] \} \{ ptr null, i64 .*?, i32 \d+, "
    r"i8 \d+, i8 \d+, i8 2, "
)


class GlobalVariable(NamedTuple):
    """One entry of the table.

    Attributes:
        symbol: As LLVM names it.
        title: Its name and the line that uses it, for messages.
        is_written: The routine may write to it.
        is_allocatable: It is the descriptor of an allocatable array of numbers.
        has_pointers: It holds other addresses, which mean nothing in the generated code.
    """

    symbol: str
    title: str
    is_written: bool
    is_allocatable: bool
    has_pointers: bool

    @property
    def has_shadow(self) -> bool:
        return self.is_written or self.is_allocatable


def defined(text: str, only_visible: bool = False) -> list[str]:
    """The variables that are not constants. Other files can name the visible ones."""
    return [
        name
        for name, linkage, *_ in _DEFINITION.findall(text)
        if not (only_visible and re.search("internal|private", linkage))
        and not name.startswith("llvm.")
    ]


def originals(text: str, whole: str) -> set[str]:
    """The variables of `whole` that those of `text` are, or that LLVM has split them from."""
    known, found = set(defined(whole)), set()
    for name in defined(text):
        while name not in known and "." in name:
            name = name.rpartition(".")[0]
        found.add(name)
    return found & known


def with_visible(text: str, names: Collection[str]) -> str:
    """Makes all other variables internal. LLVM neither splits a visible one, nor folds it."""

    def relinked(found: re.Match[str]) -> str:
        name, linkage, contents, alignment = found.groups("")
        if name.startswith("llvm."):
            return found[0]
        local = "".join(re.findall(r"thread_local\S* ", linkage))
        start = "dso_local" if name in names else "internal"
        return f"@{name} = {start} {local}global {contents}{alignment}"

    return _DEFINITION.sub(relinked, text)


def with_table(text: str, whole: str) -> tuple[str, tuple[GlobalVariable, ...]]:
    """`whole` is the module before optimisation, which has line numbers that `text` has lost."""
    written, variables, rows = _written(text), list[GlobalVariable](), []
    initialisers = "\n".join(re.findall(r"^@\S+ = (.*)", text, re.M))

    def replaced(found: re.Match[str]) -> str:
        name, linkage, contents, alignment = found.groups("")
        kind = _type_at_start(contents)
        title = screening.shown(name) + (
            screening.place(text, name) or screening.place(whole, name)
        )
        is_allocatable = bool(_ALLOCATABLE.match(contents))
        has_pointers = _has_pointers(kind, text) and not is_allocatable
        each = GlobalVariable(name, title, f"@{name}" in written, is_allocatable, has_pointers)
        if "thread_local" in linkage:
            raise Refusal(f"it uses the thread-local variable {title}. Make that an argument.")
        is_pointed_to = f"@{name}" in _VALUE.findall(initialisers)
        if is_pointed_to or (has_pointers and ("ptr @" in contents or not each.is_written)):
            raise pointer_refusal(each)
        index, is_zero = len(variables), bool(re.search(r" (zeroinitializer|0)$", contents))
        shadow = f"@jaxbind_shadow{index}" if each.has_shadow else "null"
        initial = "null" if is_zero else f"@jaxbind_initial{index}"
        mark = f"!enzyme_shadow !{{ptr {shadow}}}" if each.has_shadow else "!enzyme_inactive !{}"
        lines = [f"@{name} = internal global {contents}{alignment}, {mark}"]
        lines += [f"{shadow} = internal global {kind} zeroinitializer{alignment}"] * each.has_shadow
        lines += [f"{initial} = private constant {contents}"] * (not is_zero)
        size = f"ptrtoint (ptr getelementptr ({kind}, ptr null, i64 1) to i64)"
        variables.append(each)
        rows.append(f"%jaxbind.global {{ ptr @{name}, ptr {shadow}, ptr {initial}, i64 {size} }}")
        return "\n".join(lines)

    text = _DEFINITION.sub(replaced, text)
    text += "%jaxbind.global = type { ptr, ptr, ptr, i64 }\n"
    text += f"@{TABLE} = global [{len(rows)} x %jaxbind.global] [{', '.join(rows)}]\n"
    return text, tuple(variables)


def pointer_refusal(variable: GlobalVariable) -> Refusal:
    return Refusal(
        f"it uses the global variable {variable.title}, which holds or is reached through a "
        "pointer that was set outside the routine. Pass that data as an argument, or keep it in an "
        "array of a fixed size or in a module's allocatable array."
    )


def _type_at_start(contents: str) -> str:
    return next(outside_brackets(contents, " "))


def outside_brackets(text: str, separator: str) -> Iterator[str]:
    """Splits `text` where no bracket or quotation is open, up to a bracket that it never opened."""
    depth = start = 0
    for found in re.finditer(rf'"[^"]*"|[][(){{}}<>{separator}]', text):
        depth += (found[0] in "[({<") - (found[0] in "])}>")
        if depth < 0 or (depth == 0 and found[0] == separator):
            yield text[start : found.start()]
            start = found.end()
        if depth < 0:
            return
    yield text[start:]


def _has_pointers(kind: str, text: str) -> bool:
    members = (text.partition(f"\n{name} = type ")[2] for name in _VALUE.findall(kind))
    return bool(re.search(r"\bptr\b", kind)) or any(
        _has_pointers(each.partition("\n")[0], text) for each in members
    )


def read_only_parameters(text: str) -> dict[str, list[bool]]:
    """For each parameter of each function, whether LLVM has shown that it is only read through."""
    return {
        name: [
            bool(re.search(r"\bread(only|none)\b", each)) and "captures(none)" in each
            for each in outside_brackets(parameters, ",")
        ]
        for name, parameters in re.findall(rf"^de(?:fine|clare) .*?{NAME}\((.*)", text, re.M)
    }


def _written(text: str) -> set[str]:
    """The variables whose address is used for anything but reading, each with its `@`."""
    variables = {f"@{name}" for name in defined(text)}
    read_only, written = read_only_parameters(text), set[str]()
    for body in re.findall(r"^define .*?\n(.*?)^}", text, re.M | re.S) if variables else ():
        # For each pointer in the function, the variables that it may point into.
        targets = {name: {name} for name in variables}
        derived = re.findall(r"^  (%\S+) = (?:getelementptr|phi|select|freeze) (.*)", body, re.M)
        has_grown = True
        while has_grown:
            has_grown = False
            for name, operands in derived:
                if new := _pointed_into(operands, targets) - targets.get(name, set()):
                    targets.setdefault(name, set()).update(new)
                    has_grown = True
        for line in body.splitlines():
            if re.match(r"  %\S+ = (getelementptr|phi|select|freeze|load|icmp) ", line):
                continue
            uses = [line]
            if call := re.match(rf"  (?:%\S+ = )?(?:\w+ )?(?:call|invoke) [^@]*{NAME}\((.*)", line):
                flags = dict(enumerate(read_only.get(call[1], ())))
                arguments = enumerate(outside_brackets(call[2], ","))
                uses = [each for i, each in arguments if not flags.get(i)]
            written |= _pointed_into(" ".join(uses), targets)
    return written


def _pointed_into(operands: str, targets: Mapping[str, set[str]]) -> set[str]:
    return {each for value in _VALUE.findall(operands) for each in targets.get(value, ())}
