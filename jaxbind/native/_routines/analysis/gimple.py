"""Reads GCC's dump of its optimised intermediate code. A statement of unknown form loses track."""

import re
from collections.abc import Sequence

from .flow import Function, Step, Unit, split_arguments

_FUNCTION = re.compile(
    r"^;; Function [^\n]* \(\*?([^\s,]+), funcdef_no.*?^([^\n]*)\n\{\n(.*?)^\}", re.M | re.S
)
_NAME = r"\.?[A-Za-z_$][\w$]*+(?:\.\d[\w$]*+|\.(?:part|isra|constprop|_omp_\w*fn)\b)*+"
_VALUE = re.compile(rf"(?<![\w.$)\]])(?<!->)({_NAME})(\(D\))?")
_NUMBER = re.compile(
    r"(const |volatile |signed |unsigned |short )*"
    r"((real|integer|logical|complex|character)\(kind=\d+\)|(complex |long )?(double|float)"
    r"|int|char|_Bool|bool)"
)
# C++'s complex numbers are structs too, but they may be the elements of a field.
_TO_STRUCT = re.compile(r"(const |volatile )*struct (?!complex\b)[^*]+\*[\w ]*")
# Strings, types in angle brackets or in a cast, and remarks in braces. None of them holds a value.
_NOISE = re.compile(
    r'"(?:\\.|[^"\\])*"|(?<=MEM) <.*?>(?= \[)|\{[^{}]*\}|\(ab\)|\(kind=\d+\)'
    r"| \[(?:tail call|return slot optimization)\]"
)
_PARTS = ("REALPART_EXPR", "IMAGPART_EXPR", "BIT_FIELD_REF")
_CONTROL = re.compile(r"(if|switch) \(|else$|goto |<L\d+>|[\w.]+:$|resx |// |# DEBUG")
_AT_OFFSET = re.compile(r"(?<!&)MEM ?\[\([^\[\]]*?\)([\w.$]+(?:\(D\))?) \+ (\d+)B\]")
_CAST = re.compile(r"(?:^|(?<=MEM\[)|(?<=MEM \[))\((?:[^()]|\([^()]*\))*\) ?(?=[\w&])")


def dump_command(command: Sequence[str], path: str) -> list[str]:
    # Without `ivopts`, no array is addressed from another's start. `pre` removes the loads of
    # values that have just been stored.
    options = ["-O1", "-g0", "-w", "-fno-lto", "-fno-ivopts", "-ftree-pre", "-fno-tree-vectorize"]
    return [*command, *options, f"-fdump-tree-optimized-asmname={path}", "-S", "-o", f"{path}.s"]


def functions(dump: str) -> Unit:
    return {symbol: _Reader(head, body).function for symbol, head, body in _FUNCTION.findall(dump)}


class _Reader:
    def __init__(self, head: str, body: str) -> None:
        listed = re.sub(r"<[^<>]*>", "", head)
        start = _opening_bracket(listed)
        self._types: dict[str, str] = {}  # of the local variables and the temporaries
        names = [self._declare(each) for each in split_arguments(listed[start + 1 : -1])]
        self.function = Function([f"{name}(D)" for name in names])
        self._in_memory = {*re.findall(rf"&({_NAME})(?![\w$]|\(D\)|->)", body)}
        declarations, *blocks = re.split(r"^ *<bb \d+>.*\n", body, flags=re.M)
        for line in declarations.splitlines():
            if line.strip() and not line.lstrip().startswith(("static ", "extern ")):
                self._declare(re.sub(r"(\[[^\[\]]*\])*( \[value-expr.*)?;$", "", line.strip()))
        for index, block in enumerate(blocks):
            self._is_at_entry = index == 0
            for line in block.splitlines():
                if "{CLOBBER" not in line:
                    self._statement(_NOISE.sub("", line).strip().removesuffix(";"))
        self.function.uses = dict(self.function.uses)

    def _declare(self, text: str) -> str:
        type_, _, name = text.rpartition(" ")
        self._types[name] = type_
        return name

    def _values(self, text: str) -> list[str]:
        values = []
        for name, is_default in _VALUE.findall(_CAST.sub("", text)):
            if is_default:
                values.append(f"{name.rpartition('_')[0]}(D)")
            elif name not in ("MEM", *_PARTS):
                values.append(name if name in self._types or self._is_ssa(name) else f"@{name}")
        return values

    def _is_ssa(self, name: str) -> bool:
        """Whether it is one version of a variable, which is a value and has no address."""
        found = re.fullmatch(r"(.*)_\d+(\(D\))?", name)
        if not found:
            return False
        if found[2] or found[1] in self._types:
            return True
        return name in self._types and name not in self._in_memory

    def _is_memory(self, text: str) -> bool:
        if found := re.fullmatch(rf"(?:{'|'.join(_PARTS)}) <([^,]*).*>", text):
            return self._is_memory(found[1])
        if re.match(r"\(?\*|MEM\b", text):
            return True
        is_one_term = re.fullmatch(rf"{_NAME}(\(D\))?((\.[A-Za-z_]|->|\[).*)?", text)
        return bool(is_one_term) and not self._is_ssa(text)

    def _statement(self, text: str) -> None:
        add = self.function.add
        if not text or _CONTROL.match(text):
            return
        for address, offset in _AT_OFFSET.findall(text):
            add(self._values(address), Step.OFFSET, position=int(offset))
        if found := re.fullmatch(r"# (\S+) = PHI <(.*)>", text):
            return add(self._values(found[2]), Step.COPY, found[1])
        target, is_assignment, source = text.partition(" = ")
        if not is_assignment:
            target, source = "", text
        if call := re.fullmatch(r"\*?([\w.$]+(?:\(D\))?) \((.*)\)", source):
            return self._call(target, re.sub(r"^__builtin_|\.localalias$", "", call[1]), call[2])
        if not is_assignment or re.match(r"(?!MEM)\S+ \(|OBJ_TYPE_REF|__asm__", source):
            self.function.calls_indirectly |= source.startswith("OBJ_TYPE_REF")
            add(self._values(text), Step.ESCAPE)
        elif self._is_memory(target):
            self._store(target, self._operand(source))
        elif re.fullmatch(_NAME, target):
            self._assign(target, source)
        else:
            add(self._values(text), Step.ESCAPE)

    def _assign(self, target: str, source: str) -> None:
        add = self.function.add
        source = re.sub(r"^VIEW_CONVERT_EXPR<.*>\((.*)\)$", r"\1", source)
        values = self._values(source)
        type_ = self._types.get(target) or self._types.get(target.rpartition("_")[0], "")
        if re.fullmatch(r"\S+ \+ \S+", source) and _TO_STRUCT.fullmatch(type_):
            add(values[:1], Step.INDEX)
        if self._is_memory(source):
            is_base = re.search(r"(\.|->)(data|base_addr)$", source)
            step = Step.LOAD_BASE if is_base else Step.LOAD
            add(values[:1], Step.LOAD_NUMBER if _NUMBER.fullmatch(type_) else step, target)
        elif source.startswith("&"):
            add(values[:1], Step.COPY, target)
        elif not re.fullmatch(r"\S+ (==|!=|<=?|>=?|\*|/|/\[ex\]|%) \S+", source):
            is_difference = " - " in source and len(values) > 1
            add(values, Step.MIX if is_difference else Step.COPY, target)

    def _operand(self, text: str) -> list[str]:
        """Its values. What is taken from memory gets a name of its own."""
        if not (self._is_memory(text) or text.startswith("VIEW_CONVERT_EXPR")):
            return self._values(text)[: 1 if text.startswith("&") else None]
        self._assign(name := f"value of {text}", text)
        return [name]

    def _store(self, target: str, values: list[str]) -> None:
        base = self._values(target)[:1]
        is_direct = "->" not in target and not re.match(r"\(?\*", target)
        if base and is_direct and base[0] in self._types and not self._is_ssa(base[0]):
            is_descriptor = target == f"{base[0]}.data"
            self.function.add(values, Step.DESCRIBE if is_descriptor else Step.KEEP, base[0])
            return
        self.function.add(values, Step.RETAIN)
        for address in base:
            self.function.store(address, self._is_at_entry and target.startswith("*"))

    def _call(self, target: str, callee: str, arguments: str) -> None:
        operands = [self._operand(each) for each in split_arguments(arguments)]
        self.function.uses.setdefault(f"@{callee}", [])
        self.function.calls_indirectly |= self._is_ssa(callee)
        for position, values in enumerate(operands):
            self.function.add(values, Step.PASS, callee, position)
        if self._is_memory(target):
            self._store(target, [])
        elif target and callee in ("memcpy", "memmove", "memset", "memchr", "strcpy", "strncpy"):
            self.function.add(operands[0], Step.COPY, target)
        if callee in ("memcpy", "memmove"):  # it may copy addresses
            for value in operands[1]:
                self.function.add([value], Step.LOAD, copied := f"copy of {value}")
                self.function.add([copied], Step.ESCAPE)


def _opening_bracket(head: str) -> int:
    """Where the list of parameters starts, which the head ends with."""
    depth = 0
    for index in reversed(range(len(head))):
        depth += (head[index] == ")") - (head[index] == "(")
        if not depth:
            return index
    return 0
