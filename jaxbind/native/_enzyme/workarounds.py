"""Rewrites of a module, and settings, without which Enzyme 0.0.16 is wrong, slow or crashes."""

import math
import re

from ..._kernels.role import Role
from . import driver, tools

_LOCAL_ARRAY = re.compile(r"^  (%\S+) = alloca (\[.*\]), align (?:[1248]|16)$", re.M)
_MOST_ON_STACK = 256  # elements
_MOST_IN_CALLEE = 2000  # instructions
_ALWAYS_INLINE = ("-S", "-passes=always-inline")
INTEGER = '!{!"Unknown", i32 -1, !{!"Integer"}}'  # how Enzyme writes that type

# A peeled loop writes to a growing tape through the pointer from before the tape's `realloc`.
NO_PEELING = "-unroll-peel-max-count=0 -unroll-allow-peeling=false"
# The wheel optimises before Enzyme runs. These two passes would make new loads, which lack the mark
# of `_with_loads_cached`.
NO_NEW_LOADS = "-disable-licm-promotion -enable-load-pre=false"


def settings(module: str, role: Role, runtime_activity: bool) -> str:
    # With fast maths, LLVM would drop the tests for a zero tangent, and assume that nothing is NaN.
    words = ["-enzyme-fast-math=false"]
    # Reverse mode loses cotangents if it recomputes a loop's temporary array instead of storing it.
    words.append("-enzyme-rematerialize=false")
    # Otherwise both modes skip a call that gets no active argument, though it works on a global.
    if "!enzyme_shadow" in module:
        words.append("-enzyme-global-activity")
    # The wheel would inline every derivative into one function, which can take LLVM many minutes.
    # A routine that is one function gains nothing from calls, and its second derivative would have
    # to follow the tape from one pass to the other.
    if role.order == 1 or module.count("\ndefine ") > 1:
        words.append("-enzyme-always-inline=false")
    if role.is_reverse:
        words += [NO_PEELING, NO_NEW_LOADS]
    # These derivatives compare pointers on the tape that may never have been set, which LLVM may
    # compile into an endless loop. So the tape starts as zeros.
    if role.is_reverse and (runtime_activity or role.order > 1):
        words.append("-enzyme-zero-cache")
    return " ".join(words)


def for_both_modes(text: str) -> str:
    text = _with_large_arrays_on_heap(text)
    # Enzyme assumes that a call which cannot throw returns, and would then drop the path that leads
    # to `stop`. Without `nounwind`, any call may throw.
    text = without("nounwind", text).replace("= { }", '= { "jaxbind" }')
    return _with_loops_kept(_with_loads_cached(_with_integers_marked(text)))


def without(attributes: str, text: str) -> str:
    group = r"^attributes #\d+ = .*"
    return re.sub(group, lambda m: re.sub(rf" ({attributes})\b", "", m[0]), text, flags=re.M)


def with_long_functions_inlined(text: str) -> str:
    """In reverse mode a callee returns its tape as one struct, with a field for each value.

    LLVM's time grows with the square of that struct's size. The outermost function's tape is in
    memory, which costs no such time.
    """

    def marked(function: re.Match[str]) -> str:
        is_long = function[0].count("\n  ") > _MOST_IN_CALLEE
        return (
            re.sub(r" #\d+", r" alwaysinline\g<0>", function[0], count=1)
            if is_long
            else function[0]
        )

    # A function may become long by what is inlined into it.
    while True:
        callee = r"^define internal [^\n]*? #\d+.*?^}"
        if (with_marks := re.sub(callee, marked, text, flags=re.M | re.S)) == text:
            return text
        before = text.count("\ndefine ")
        text = without("alwaysinline", tools.filtered("opt", _ALWAYS_INLINE, with_marks))
        if text.count("\ndefine ") == before:  # the rest are recursive, or called through pointers
            return text


def with_phis_shielded(text: str) -> str:
    """Multiplies each float that a loop carries by a one that LLVM cannot see.

    Reverse mode takes `m = c ? x : m` and `q /= x` for reductions, of which only the last value
    matters, even if the loop uses the running value. With the product it finds neither pattern.
    """

    def shielded(phis: re.Match[str]) -> str:
        lines, after = [], []
        for line in phis[0].splitlines():
            if found := re.match(r"  %([\w.$-]+) = phi (?:[a-z]+ )*?(double|float) \[", line):
                name, kind = found.groups()
                line = line.replace(f"%{name} =", f"%raw.{name} =", 1)
                after += [
                    f"  %one.{name} = load {kind}, ptr @jaxbind_one_{kind}, "
                    "!invariant.load !{}, !enzyme_inactive !{}",
                    f"  %{name} = fmul {kind} %raw.{name}, %one.{name}",
                ]
            lines.append(line)
        return "\n".join([*lines, *after, ""])

    text = tools.filtered("opt", ["-S", "-passes=instnamer"], text)
    # Nothing may stand between the phis of a block and its `landingpad`, and no loop starts so.
    phis = r"(?:^  %\S+ = phi .*\n)++(?!  %\S+ = landingpad)"
    one = "@jaxbind_one_{0} = global {0} 1.0, !enzyme_inactive !{{}}\n"
    return re.sub(phis, shielded, text, flags=re.M) + one.format("double") + one.format("float")


def _with_large_arrays_on_heap(text: str) -> str:
    """Enzyme's run time grows with the size of an array on the stack, and so do the shadows."""

    def moved(function: re.Match[str]) -> str:
        body = function[0]
        for found in _LOCAL_ARRAY.finditer(body):
            name, kind = found.groups()
            if math.prod(map(int, re.findall(r"\[(\d+) x", kind))) > _MOST_ON_STACK:
                size = f"ptrtoint (ptr getelementptr ({kind}, ptr null, i64 1) to i64)"
                body = body.replace(found[0], f"  {name} = call ptr @malloc(i64 {size})")
                body = re.sub(rf".*@llvm\.lifetime\..* {re.escape(name)}\).*\n", "", body)
                body = body.replace("\n  ret ", f"\n  call void @free(ptr {name})\n  ret ")
        return body

    text = re.sub(r"^define .*?^}", moved, text, flags=re.M | re.S)
    for name, declaration in (("malloc", "noalias ptr @malloc(i64)"), ("free", "void @free(ptr)")):
        if f"@{name}(" in text and not re.search(rf"^(declare|define) .*@{name}\(", text, re.M):
            text += f"declare {declaration}\n"
    return text


def _with_integers_marked(text: str) -> str:
    """Enzyme refuses arithmetic on a loaded integer that might hold a float's bits.

    One that is multiplied or divided, or is a field of a global array's descriptor, does not.
    """
    descriptors = re.findall(r"^(@\S+) = internal global \{ ptr, i64, i32, i8, ", text, re.M)

    def marked(function: re.Match[str]) -> str:
        operands = re.findall(r"= (?:mul|[su]div|[su]rem) [\w ]+ (\S+), ([^\s,]+)", function[0])
        integers = {*descriptors, *(name for pair in operands for name in pair)}

        def load(found: re.Match[str]) -> str:
            names = {found[1], *re.findall(r"@[\w.$]+", found[0])}
            return found[0] + f", !enzyme_type {INTEGER}" * bool(names & integers)

        return re.sub(r"^  (%\S+) = load i\d+,.*", load, function[0], flags=re.M)

    return re.sub(r"^define .*?^}", marked, text, flags=re.M | re.S)


def _with_loads_cached(text: str) -> str:
    """Makes reverse mode store each loaded value, and not load it again in the backward pass.

    Enzyme misjudges which memory is still unchanged by then, in stencils that work in place. The
    primal's static integers never change, and storing those can make Enzyme write invalid code.
    """

    def marked(function: re.Match[str]) -> str:
        static = set()
        if f"@{driver.PRIMAL}(" in function[0].partition("\n")[0]:
            static = {"%0", *re.findall(r"(%\S+) = getelementptr .*?, ptr %0,", function[0])}
        load = r"^  %\S+ = load (?:double|float|i\d+|<\d+ x \w+>), ptr ([^\s,]+).*"
        mark = ", !enzyme_mustcache !{}"
        return re.sub(load, lambda m: m[0] + mark * (m[1] not in static), function[0], flags=re.M)

    return re.sub(r"^define .*?^}", marked, text, flags=re.M | re.S)


def _with_loops_kept(text: str) -> str:
    """Keeps loops from becoming `memcpy` in the passes that the wheel runs.

    Enzyme can see which type a loop copies, but not which type a `memcpy` copies.
    """
    attributes = " ".join(f'"no-builtin-mem{name}"' for name in ("cpy", "move", "set"))
    return re.sub(r"^(define .* #\d+)", rf"\1 {attributes}", text, flags=re.M)
