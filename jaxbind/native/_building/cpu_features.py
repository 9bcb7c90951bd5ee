"""Asks the compiler which x86-64 extensions a build may use, for a bundle's manifest."""

import os
import re
from collections.abc import Iterable

from . import toolchain
from .sources import Unit

# The names of `__builtin_cpu_supports`, which runtime/src/bundle/cpu.cc tests. Extensions that only
# an operating system uses are left out: -march=native enables them, but no kernel needs them.
FEATURES = """sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt movbe bmi bmi2 tbm adx aes pclmul sha gfni
    avx avx2 f16c fma fma4 xop vaes vpclmulqdq avxvnni avx512f avx512cd avx512bw avx512dq avx512vl
    avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16 avx512fp16
    avxifma apxf avx10.2"""

Query = tuple[str, ...]

_queries: dict[str, set[Query]] = {}  # for each library that this process has built or found


def record(library: str, units: Iterable[Unit]) -> None:
    """Remembers the commands that would list a library's features. Only a bundle runs them."""
    _queries[library] = {query for unit in units if (query := _query(unit))}


def needed_by(library: str) -> set[str]:
    """Empty for a library that was built elsewhere, whose flags are unknown."""
    outputs = b"".join(map(toolchain.run, _queries.get(library, ()))).decode(errors="replace")
    macros = {name.replace("_", "") for name in re.findall(r"^#define __(\w+)__ 1$", outputs, re.M)}
    return {name for name in FEATURES.split() if name.upper().replace(".", "") in macros}


def _query(unit: Unit) -> Query | None:
    """A command that prints the predefined macros, of which there is one for each extension."""
    words, language = [*toolchain.compiler(unit.language), *unit.flags], unit.language
    if language not in ("c", "c++"):
        # Fortran's preprocessor lacks these macros, so C's gets the flags that choose the CPU.
        flags = [flag for word in words for flag in word.split(",") if re.match("-m(?!od)", flag)]
        if not flags:
            return None
        is_gnu = toolchain.is_gnu(toolchain.compiler(language))
        words, language = [*toolchain.compiler(language if is_gnu else "c"), *flags], "c"
    return (*words, "-w", "-E", "-dM", "-x", language, os.devnull)
