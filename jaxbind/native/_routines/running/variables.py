"""The global and static variables of a built library, from its table of symbols."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..._building import cache, toolchain

_WRITABLE = re.compile(r"\.[lst]?(data|bss)")
# Those of jaxbind, of the compilers' start-up code, and of flang's runtime, which is linked in.
_NOT_THE_USERS = re.compile(r"jaxbind_|completed\.\d|DW\.ref|__dso_handle|_ZStL8__ioinit")
_RUNTIME = re.compile(r"_Z[A-Z]*7Fortran|_QQ")
_MAX_NAMED = 5


class LibraryVariable(NamedTuple):
    """Memory that lasts from call to call.

    Attributes:
        symbol: The linker's name for it.
        file: The name of its source file, if it is private to that. Otherwise empty.
        title: Its name in messages.
        address: In a table of symbols, the offset from the library's start.
        size: In bytes.
    """

    symbol: str
    file: str
    title: str
    address: int
    size: int


class Symbols(NamedTuple):
    variables: list[LibraryVariable]
    has_state: bool  # it has variables, or its runtime has, or it was stripped of its symbols
    has_thread_locals: bool


def symbols_of(path: str) -> Symbols:
    return Symbols(*cache.remembered(cache.digest("variables", 1, path), lambda: _read(path)))


def _read(path: str) -> Symbols:
    def table(*options: str) -> list[list[str]]:
        command = [*toolchain.symbol_lister(), "-a", "-p", "-f", "sysv", *options, path]
        lines = toolchain.run(command).decode(errors="replace").splitlines()
        return [[word.strip() for word in line.rsplit("|", 6)] for line in lines if "|" in line]

    rows, file = table(), ""
    variables, has_state, has_thread_locals = [], not rows, False
    for (symbol, offset, letter, kind, size, _, section), (name, *_) in zip(rows, table("-C")):
        file = symbol if kind == "FILE" else file
        if not (size and _WRITABLE.fullmatch(section)) or _NOT_THE_USERS.match(symbol):
            continue
        has_thread_locals |= kind == "TLS"
        has_state |= kind != "TLS"
        if kind != "TLS" and not _RUNTIME.match(symbol):
            place = (int(offset, 16), int(size, 16))
            variables.append(LibraryVariable(symbol, file * letter.islower(), _title(name), *place))
    return Symbols(variables, has_state, has_thread_locals)


def _title(name: str) -> str:
    if found := re.fullmatch(r"__(\w+?)_MOD_(\w+)|_QM([a-z0-9_]+)E([a-z0-9_]+)", name):
        return f"`{found[2] or found[4]}` of the module {found[1] or found[3]}"
    if name == "__BLNK__":
        return "the blank COMMON"
    if found := re.fullmatch(r"([a-z]\w*)_", name):
        return f"COMMON /{found[1]}/"
    return "`{}`".format(re.sub(r"^_Q\w*E(?=[a-z])|(\.\d+)+$|^guard variable for ", "", name))


def named(variables: Iterable[LibraryVariable]) -> str:
    titles = list(dict.fromkeys(each.title for each in variables))
    more = f" and {len(titles) - _MAX_NAMED} more" * (len(titles) > _MAX_NAMED)
    return ", ".join(titles[:_MAX_NAMED]) + more
