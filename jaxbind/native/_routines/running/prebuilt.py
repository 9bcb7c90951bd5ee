"""Shared libraries that are already built, whose variables jaxbind neither sees nor puts back."""

import os
import re
from collections.abc import Collection, Iterable

from ..._external.library import Library
from ..._external.linker import origin_of

_RUNTIME = re.compile(
    r"(lib(c|m|mvec|dl|pthread|gcc_s|gfortran|quadmath|g?omp|(std)?c\+\+(abi)?|flang_rt|System)"
    r"|libsystem_\w+|ld)[.-]"
)


def shared_libraries(library: Library, symbols: Iterable[str], own: Collection[str]) -> set[str]:
    """The files that define these symbols, except for `own` and the languages' runtimes."""
    addresses = filter(None, map(library._address_of, symbols))
    paths = {os.path.realpath(path) for each in addresses if (path := origin_of(each).path)}
    paths -= set(map(os.path.realpath, own))
    return {path for path in paths if not _RUNTIME.match(os.path.basename(path))}
