"""Makes the LLVM module of a Numba function, as Enzyme needs it. Imports Numba."""

import collections
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core.errors import NumbaError

from ...._base.errors import Refusal
from ..._building import cache, toolchain
from ..._external.numba_signature import Specialisation
from .. import bitcode, driver, externals, screening, tools, workarounds
from . import internals
from .primal import PrimalWriter

# LLVM would compute `sqrt(x) if x > 0 else 0` on both paths, and select afterwards. Reverse mode
# then multiplies the unused path's NaN by zero.
NO_SPECULATION = (
    "-speculate-one-expensive-inst=false",
    "-phi-node-folding-threshold=0",
    "-two-entry-phi-node-folding-threshold=0",
)

_PRUNE = ("-S", "-passes=internalize,globaldce", f"-internalize-public-api-list={driver.PRIMAL}")
# Jump threading comes first, since it turns Numba's iterators into loops that LLVM can count.
_CLEAN_UP = "function(sroa,instsimplify,jump-threading,simplifycfg)"
# Without the names of values, the same function gives the same text in every process.
_INLINE = (
    "-S",
    f"-passes=cgscc(inline,{_CLEAN_UP}),globaldce,strip-nondebug",
    "-enable-noalias-to-md-conversion=false",
    *NO_SPECULATION,
)
_SIMPLIFY = (
    *(f"{each},strip-nondebug" if "-passes=" in each else each for each in bitcode.SIMPLIFY),
    *workarounds.NO_NEW_LOADS.split(),
    *NO_SPECULATION,
)
# memory.c defines this function. Memory without derivatives may be its own shadow. The variable
# keeps the wheel from removing the rule as unused.
_FREE_RULE = """
declare !enzyme_derivative !{ptr @jaxbind_free_both} void @jaxbind_free(ptr captures(none))
@jaxbind_free_rule = global ptr @jaxbind_free_both
define void @jaxbind_free_both(ptr %memory, ptr %shadow) {
  %is_shared = icmp eq ptr %memory, %shadow
  br i1 %is_shared, label %own, label %both
both:
  call void @jaxbind_free(ptr %shadow)
  br label %own
own:
  call void @jaxbind_free(ptr %memory)
  ret void
}
"""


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
    forward, reverse = (_prepared(t, signature) for t in (text, internals.without_frees(text)))
    return Module(_with_frees_kept(forward), reverse, bitcode.epsilon_of(forward))


def _prepared(text: str, signature: Specialisation) -> str:
    options = ["-S", "--only-needed", "--internalize", _runtime_in(cache.folder())]
    text = tools.filtered("llvm-link", options, externals.with_substitutes(text))
    text = tools.filtered("opt", _INLINE, _with_all_inlined(tools.filtered("opt", _PRUNE, text)))
    text = tools.filtered("opt", _SIMPLIFY, _with_early_stops(text))
    _require_known_symbols(text)
    text = _with_integers_marked(workarounds.for_both_modes(externals.with_attributes(text)))
    return bitcode.with_types(_with_inputs_invariant(text, signature), contents_of(signature))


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
        return f'{head} "target-cpu"="{_instruction_set()}"{rest} {{'

    return re.sub(r"^(define .*\))[^()!\n]*?( !dbg !\d+)? {$", with_attributes, text, flags=re.M)


def _instruction_set() -> str:
    """The best that this CPU has, as in Numba's own code. It is a part of the key in the cache."""
    features = binding.get_host_cpu_features()
    if not all(map(features.get, ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"))):
        return "x86-64"
    has_avx512 = all(features.get(f"avx512{part}") for part in ("f", "bw", "cd", "dq", "vl"))
    return "x86-64-v4" if has_avx512 else "x86-64-v3"


def _with_early_stops(text: str) -> str:
    """Stops as soon as an exception has become certain, and not where it is raised.

    In between, Numba formats the message. That code is often most of a module, and its strings make
    Enzyme test at run time which memory has derivatives.
    """

    def shortened(function: re.Match[str]) -> str:
        entry, *blocks = function[0].split("\n\n")
        returning = [block for block in blocks if "\n  ret " in block]
        labels = {block.partition(":")[0]: block for block in blocks}
        predecessors = collections.defaultdict(list)
        for label, block in labels.items():
            for successor in re.findall(r"label %(\d+)", block):
                predecessors[successor].append(label)
        found = [block.partition(":")[0] for block in returning]
        while found:
            if labels.pop(label := found.pop(), None):
                found += predecessors[label]
        doomed, after_phis = set(labels.values()), r"^(?=  (?!%\d+ = phi ))"
        stop = f"  call void @{internals.STOP}()\n"
        blocks = [
            re.sub(after_phis, stop, b, count=1, flags=re.M) if b in doomed else b for b in blocks
        ]
        return "\n\n".join([entry, *blocks])

    if f"@{internals.STOP}(" not in text:
        return text
    return re.sub(r"^define .*?^}", shortened, text, flags=re.M | re.S)


def _with_inputs_invariant(text: str, signature: Specialisation) -> str:
    """Lets reverse mode load an argument or a kwarg again, since Numba forbids writing to those.

    That shortens the tape. And if a stored value bounds a loop, as the row starts of a sparse
    matrix do, Enzyme writes invalid code.
    """
    first = 1 + len(signature.args)  # after `v` and the arguments
    results = range(first, first + len(signature.out))
    inputs = {f"%{i}" for i in range(1 + len(contents_of(signature))) if i not in results}

    def marked(function: re.Match[str]) -> str:
        steps = re.findall(r"^  (%\d+) = getelementptr .*?, ptr (%\d+),", function[0], re.M)
        while derived := {name for name, base in steps if base in inputs} - inputs:
            inputs.update(derived)

        def load(found: re.Match[str]) -> str:
            return f"{found[1]}!invariant.load !{{}}" if found[2] in inputs else found[0]

        loads = r"^(  %\d+ = load .*?, ptr (%\d+),.*)!enzyme_mustcache !{}"
        return re.sub(loads, load, function[0], flags=re.M)

    return re.sub(rf"^define [^\n]*@{driver.PRIMAL}\(.*?^}}", marked, text, flags=re.M | re.S)


def _with_integers_marked(text: str) -> str:
    """Tells Enzyme that no loaded integer holds a float's bits, since `view` is refused."""
    unmarked = r"^  %\d+ = load i\d+,(?!.*!enzyme_type).*?(?=, !enzyme_mustcache|$)"
    return re.sub(unmarked, rf"\g<0>, !enzyme_type {workarounds.INTEGER}", text, flags=re.M)


def _with_frees_kept(text: str) -> str:
    """Forward mode leaves out most calls of `free`, so they go to a function with our own rule."""
    text, count = re.subn(r"^(  .*call void )@free\(", r"\1@jaxbind_free(", text, flags=re.M)
    return text + _FREE_RULE * bool(count)


def _require_known_symbols(text: str) -> None:
    for name in (*screening.declared_functions(text), *screening.declared_variables(text)):
        if not externals.is_known_function(name):
            unknown = f"needs {screening.shown(name)}, whose code Enzyme cannot see,", ""
            deed, remedy = internals.obstacle(name) or unknown
            place = screening.place(text, name)
            raise Refusal(f"it {deed if place else deed.rstrip(',')}{place}. {remedy}".strip())
