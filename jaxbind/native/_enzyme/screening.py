"""Refuses the code that Enzyme is known to get wrong, and says where it is in the source."""

import os
import re

from ..._base.errors import Refusal
from .._building import cache
from .._building.toolchain import run
from . import externals, tools

NAME = r'@([\w.$-]+|"[^"]+")'
_NOT_THE_USERS = ("/usr/", os.path.dirname(__file__))


def require_defined_variables(text: str, whole: str) -> None:
    """`whole` is the module before optimisation, which has line numbers that `text` has lost."""
    for name in declared_variables(text):
        if not externals.is_known_variable(name):
            raise Refusal(
                f"it uses the variable {shown(name)}{place(text, name) or place(whole, name)}, "
                "which is not in its source. Pass the value as an argument."
            )


def require_known_calls(text: str) -> None:
    for name in declared_functions(text):
        if externals.is_known_function(name):
            continue
        if name.startswith("_Fortran"):
            raise Refusal(
                f"flang turns the statement{place(text, name)} into a call of {name}, whose code "
                "Enzyme cannot see. Write that statement with loops."
            )
        raise Refusal(
            f"it calls {shown(name)}{place(text, name)}, whose code Enzyme cannot see. If you "
            "have its source, add the file to the routine's."
        )
    if found := re.search(r"^  .*\b(?:call|invoke) [^@\n]*?\basm\b.*", text, re.M):
        raise Refusal(f"it has inline assembly{_location(text, found[0])}.")


def declared_functions(text: str) -> list[str]:
    return re.findall(rf"^declare .*?{NAME}\(", text, re.M)


def declared_variables(text: str) -> list[str]:
    return re.findall(rf"^{NAME} = extern", text, re.M)


def shown(symbol: str) -> str:
    if symbol.startswith("_Z"):
        return f"`{run([tools.llvm('llvm-cxxfilt'), symbol]).decode().strip()}`"
    # Strips the scopes from the name. flang marks them with capital letters, and clang prefixes a
    # static variable with its function's name.
    name = re.sub(r"^_Q.*[A-Z]|_$|^[A-Za-z_]\w*\.(?=\D)|\.(\d+|init)$", "", symbol.strip('"'))
    return f"`{name or 'blank common'}`"


def place(text: str, symbol: str) -> str:
    """Says in which line a symbol is written or, failing that, first used."""
    uses = re.findall(rf"^  .*@{re.escape(symbol)}(?![\w.$]).*!dbg.*", text, re.M)
    uses.sort(key=lambda line: not line.startswith("  store"))
    return next(filter(None, (_location(text, line) for line in uses[:20])), "")


def _location(text: str, instruction: str) -> str:
    """Says in which line of the user's source an instruction is, looking through inlined calls."""

    def field(node: str, name: str) -> str:
        found = re.search(rf'\b{name}: (?:"([^"]*)"|(!?\d+))', node)
        if found and (found[2] or "").startswith("!"):
            return _node(text, found[2])
        return (found[1] or found[2] or "") if found else ""

    attached = re.search(r"!dbg (!\d+)", instruction)
    node = _node(text, attached[1]) if attached else ""
    while node:
        file = field(field(node, "scope"), "file")
        path = os.path.join(field(file, "directory"), field(file, "filename"))
        if int(line := field(node, "line") or 0) and not path.startswith(_NOT_THE_USERS):
            return at(_unescaped(path), int(line))
        node = field(node, "inlinedAt")
    return ""


def at(path: str, line: int) -> str:
    is_string = (cache.folder() / os.path.basename(path)).exists()
    return f" in line {line}" + ("" if is_string else f" of {os.path.basename(path)}")


def _node(text: str, number: str) -> str:
    return text.partition(f"\n{number} = ")[2].partition("\n")[0]


def _unescaped(string: str) -> str:
    plain = re.sub(r"\\([0-9A-F]{2})", lambda byte: chr(int(byte[1], 16)), string)
    return os.fsdecode(plain.encode("latin-1"))
