"""Finds the well-known flags with which a source compiles, by trying them."""

import json
from collections.abc import Sequence

from . import toolchain
from .sources import Unit
from .toolchain import CompileError

_FLAGS = {
    "fortran": (
        *("-fallow-argument-mismatch", "-fallow-invalid-boz", "-fdec-char-conversions"),
        *("-ffixed-line-length-none", "-ffree-line-length-none", "-fno-range-check"),
        *("-fdollar-ok", "-fcray-pointer", "-fd-lines-as-comments", "-cpp", "-std=legacy", "-fdec"),
    ),
    "c": ("-std=gnu17", "-std=gnu89"),
    "c++": ("-std=c++20", "-std=c++14", "-fpermissive"),
}
_OTHER_FORM = ("-ffree-form", "-ffixed-form")


def with_flags_that_mend(error: CompileError, unit: Unit, folder: str) -> CompileError:
    """The error of compiling `unit` in `folder`, with any flags that would mend it."""

    def compiles(flags: Sequence[str]) -> bool:
        try:
            command = unit._replace(flags=(*unit.flags, *flags)).command()
            toolchain.run([*command, "-fsyntax-only"], folder)
        except CompileError:
            return False
        return True

    known = list(_FLAGS.get(unit.language, ()))
    if not known or compiles([]):
        return error
    singles = [*known, *(_OTHER_FORM if unit.language == "fortran" else ())]
    needed = next(([flag] for flag in singles if compiles([flag])), [])
    if not needed and unit.language == "fortran":
        # Longer lines break a source that has sequence numbers, so it is also tried without.
        sets = (known, [flag for flag in known if "fixed-line" not in flag])
        needed = next(filter(compiles, sets), [])
        for flag in reversed(needed):
            if compiles(fewer := [each for each in needed if each != flag]):
                needed = fewer
    if not needed:
        return error
    first_line, _, rest = str(error).partition("\n")
    remedy = f"It compiles with flags={json.dumps(needed)}."
    return CompileError(f"{first_line} {remedy}\n{rest}", error.output)
