"""Reads LLVM's intermediate code, from clang or flang. A statement of unknown form loses track."""

import re
from collections.abc import Sequence

from .flow import Function, Step, Unit, split_arguments

_FUNCTION = re.compile(r'^define [^@\n]*@"?([^"(\n]+)"?\(([^\n]*)\)[^\n]*\{\n(.*?)^\}', re.M | re.S)
_VALUE = re.compile(r'[%@](?:"[^"]*"|[-\w.$]+)')
_DESCRIPTOR = "alloca { ptr, i64, i32, i8"
_ACCESSES = (Step.LOAD, Step.LOAD_BASE, Step.LOAD_NUMBER, Step.STORE)
_HARMLESS = re.compile(r"icmp|fcmp|br|switch|unreachable|mul|[su]div|[su]rem|f(add|sub|mul|div)")
_COPIES = re.compile(
    r"phi|select|bitcast|freeze|ptrtoint|ptrtoaddr|inttoptr|add|and|or|xor|[sz]ext|trunc|shl"
    r"|[al]shr|(insert|extract)(value|element)"
)


def dump_command(command: Sequence[str], path: str) -> list[str]:
    return [*command, "-O1", "-w", "-S", "-emit-llvm", "-o", path]


def functions(dump: str) -> Unit:
    return {symbol: _Reader(head, body).function for symbol, head, body in _FUNCTION.findall(dump)}


def _last_value(text: str) -> list[str]:
    """The value of an operand. A type's name may come before it."""
    return _VALUE.findall(text)[-1:]


class _Reader:
    def __init__(self, head: str, body: str) -> None:
        self.function = Function([name for p in split_arguments(head) for name in _last_value(p)])
        self._locals: dict[str, str] = {}  # for an address in local memory, that memory's name
        self._descriptors: set[str] = set()
        self._is_at_entry = True
        self._offsets: list[
            tuple[str, str, int]
        ] = []  # an address, its base, and the bytes between
        for line in body.splitlines():
            found = re.match(r"  (?:(%\S+) = )?(?:(?:must|no)?tail )?([a-z_]+) ?(.*)", line)
            if found:
                self._statement(found[1] or "", found[2], found[3])
        # An address that is only compared with others may lie past the end of its memory.
        for address, base, offset in self._offsets:
            uses = self.function.uses.get(address, ())
            if any(use.step in _ACCESSES or use.target == base for use in uses):
                self.function.add([base], Step.OFFSET, position=offset)
        self.function.uses = dict(self.function.uses)

    def _statement(self, target: str, opcode: str, rest: str) -> None:
        add = self.function.add
        if opcode in ("br", "switch", "invoke"):
            self._is_at_entry = False
        if opcode == "alloca":
            self._locals[target] = target
            self._descriptors.update([target] * f"alloca {rest}".startswith(_DESCRIPTOR))
        elif opcode == "getelementptr":
            element, pointer, *indices = split_arguments(rest)
            base = _last_value(pointer)
            add(base, Step.COPY, target)
            if base and indices:
                self._index(target, base[0], element, indices[0].split()[-1])
            self._locals.update((target, self._locals[b]) for b in base if b in self._locals)
        elif opcode == "load":
            type_, address, *_ = split_arguments(rest)
            is_number = bool(re.fullmatch(r"(volatile )?(i(8|16|32)|float|double)", type_))
            step = Step.LOAD_BASE if type_ == "ptr" else Step.LOAD
            # An untyped integer of 64 bits may be an address that is being copied.
            is_number = is_number or (type_ == "i64" and "!tbaa" in rest)
            add(_last_value(address), Step.LOAD_NUMBER if is_number else step, target)
        elif opcode == "store":
            value, address, *_ = split_arguments(rest)
            self._store(_last_value(address), _last_value(value), self._is_at_entry)
        elif opcode in ("call", "invoke"):
            self._call(target, rest)
        elif opcode == "sub":
            add(_VALUE.findall(rest), Step.MIX, target)
        elif _COPIES.fullmatch(opcode):
            # A `phi` also names blocks, whose numbers differ from those of all values.
            add(_VALUE.findall(rest), Step.COPY, target)
        elif not _HARMLESS.fullmatch(opcode):
            add(_VALUE.findall(rest), Step.ESCAPE)

    def _index(self, target: str, base: str, element: str, index: str) -> None:
        if index != "0" and re.search(r'%"?(struct|class)\.(?!std::complex)[^\]]*$', element):
            self.function.add([base], Step.INDEX)
        elif index != "0" and (stride := re.search(r"\[(\d+) x i8\]$", element)):
            self.function.add([base], Step.OFFSET, position=int(stride[1]))
        elif index.isdigit() and element.endswith("i8"):
            self._offsets.append((target, base, int(index)))

    def _store(self, addresses: list[str], values: list[str], is_at_entry: bool) -> None:
        if addresses and (local := self._locals.get(addresses[0])):
            step = Step.DESCRIBE if local in self._descriptors else Step.KEEP
            self.function.add(values, step, local)
            return
        self.function.add(values, Step.RETAIN)
        for address in addresses:
            self.function.store(address, is_at_entry)

    def _call(self, target: str, rest: str) -> None:
        call = re.search(r'@"?([^"(\s]+)"?\((.*)\)', rest)
        if not call or re.search(r"%[-\w.$]+\(", rest[: call.start()]):
            self.function.calls_indirectly = True
            return self.function.add(_VALUE.findall(rest), Step.ESCAPE)
        callee, operands = call[1], [_last_value(each) for each in split_arguments(call[2])]
        self.function.uses.setdefault(f"@{callee}", [])
        if callee.startswith(("llvm.memcpy", "llvm.memmove")):
            if operands[2]:
                self.function.add(operands[0] + operands[1], Step.RANGE)
            self.function.add(operands[1], Step.LOAD, copied := f"copy of {operands[1]}")
            return self._store(operands[0], [copied], False)
        for position, values in enumerate(operands):
            self.function.add(values, Step.PASS, callee, position)
        if target and callee in ("memchr", "strcpy", "strncpy"):
            self.function.add(operands[0], Step.COPY, target)
