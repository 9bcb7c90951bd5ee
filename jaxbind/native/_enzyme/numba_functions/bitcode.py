"""Makes the LLVM module of a Numba function, as Enzyme needs it. Imports Numba."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from numba.core.errors import NumbaError

from ...._base.errors import Refusal
from ..._building import cache, toolchain
from ..._external.numba_signature import Specialisation
from .. import bitcode, driver, externals, screening, tools, workarounds
from . import internals
from .primal import PrimalWriter

_PRUNE = ("-S", "-passes=internalize,globaldce", f"-internalize-public-api-list={driver.PRIMAL}")
# Without the names of values, the same function gives the same text in every process.
_INLINE = ("-S", "-passes=cgscc(inline,function(sroa,simplifycfg,instsimplify)),globaldce")
_UNNAME = ("-S", "-passes=strip-nondebug")


class Module(NamedTuple):
    """A function's LLVM IR for each mode, and the epsilon of the narrowest float in it.

    Forward mode frees each temporary array when the function does. Reverse mode needs them all
    until its backward pass, and support/memory.c frees them after that.
    """

    forward: str
    reverse: str
    epsilon: float


def contents_of(signature: Specialisation) -> driver.Contents:
    kinds = (*signature.args, *signature.out, *(kind for _, _, kind in signature.kwargs))
    return [dtype for dtype, _ in kinds]


def module_of(dispatcher: Any, signature: Specialisation) -> Module:
    """Raises a `Refusal` for code that Enzyme cannot follow."""
    try:
        text = internals.lowered(*PrimalWriter(dispatcher, signature).function(), driver.PRIMAL)
    except (NumbaError, NotImplementedError) as error:
        raise Refusal(f"Numba cannot compile it in the form that Enzyme needs.\n{error}") from None
    forward, reverse = (
        _prepared(each, contents_of(signature)) for each in (text, internals.without_frees(text))
    )
    return Module(forward, reverse, bitcode.epsilon_of(forward))


def _prepared(text: str, contents: driver.Contents) -> str:
    options = ["-S", "--only-needed", "--internalize", _runtime_in(cache.folder())]
    text = tools.filtered("llvm-link", options, externals.with_substitutes(text))
    text = tools.filtered("opt", _INLINE, _with_all_inlined(tools.filtered("opt", _PRUNE, text)))
    text = tools.filtered("opt", bitcode.SIMPLIFY, text)
    text = tools.filtered("opt", _UNNAME, text)
    _require_known_symbols(text)
    text = workarounds.for_both_modes(externals.with_attributes(text))
    return bitcode.with_types(text, contents)


@functools.cache
def _runtime_in(folder: Path) -> str:
    """The path of the runtime's bitcode. With no line numbers of its own, it takes the user's."""
    command = [tools.llvm("opt"), "-strip-debug", bitcode.shared_bitcode(internals.RUNTIME)]
    return cache.stored(toolchain.run(command), ".bc")


def _with_all_inlined(text: str) -> str:
    """Numba passes arrays as structs, in which Enzyme cannot tell the pointers from the extents."""

    def with_attributes(found: re.Match[str]) -> str:
        head, rest = found[1], found[2] or ""
        if f"@{driver.PRIMAL}(" not in head:
            return f"{head} alwaysinline{rest} {{"
        head = re.sub(r"ptr (%[\w.]+)", r"ptr noalias \1", head)
        return f'{head} "target-cpu"="x86-64"{rest} {{'

    return re.sub(r"^(define .*\))[^()!\n]*?( !dbg !\d+)? {$", with_attributes, text, flags=re.M)


def _require_known_symbols(text: str) -> None:
    for name in (*screening.declared_functions(text), *screening.declared_variables(text)):
        if not externals.is_known_function(name):
            unknown = f"needs {screening.shown(name)}, whose code Enzyme cannot see,", ""
            deed, remedy = internals.obstacle(name) or unknown
            place = screening.place(text, name)
            raise Refusal(f"it {deed if place else deed.rstrip(',')}{place}. {remedy}".strip())
