"""Tells the state that other routines have set up for a routine from what it keeps itself."""

import dataclasses
import enum
import functools
from collections.abc import Iterable

from ..declaration import UNKNOWN, Access, Answer, Declaration
from .variables import LibraryVariable

_UNTOUCHED = Access(Answer.NO, Answer.NO)


@dataclasses.dataclass(eq=False)
class Usage:
    """What one routine does with its library's variables.

    Attributes:
        declaration: It has the compiler's verdicts.
        computes: It has a result that is no integer, so it is more than a set-up routine.
        has_results: It has any result.
        shared_libraries: The paths of those, already built, that it uses. See prebuilt.py.
        is_called: An op or the user has called it, outside any setup.
        is_called_directly: The user has, on NumPy arrays, since the library last started.
        is_called_by_hand: The user has at any time, outside the setup of any library.
        is_in_setup: A setup has called it.
    """

    declaration: Declaration
    computes: bool
    has_results: bool
    shared_libraries: frozenset[str]
    is_called: bool = False
    is_called_directly: bool = False
    is_called_by_hand: bool = False
    is_in_setup: bool = False

    @property
    def is_prebuilt(self) -> bool:
        """Whether its own code is in a shared library."""
        return bool(self.shared_libraries) and not self.declaration.is_defined

    @functools.cached_property
    def _by_symbol(self) -> dict[str, dict[str, Access]]:
        found: dict[str, dict[str, Access]] = {}
        for symbol, file, access in self.declaration.variables:
            found.setdefault(symbol, {})[file] = access
        return found

    def access(self, variable: LibraryVariable) -> Access:
        by_file = self._by_symbol.get(variable.symbol, {})
        # Several files may each have a private variable of this name. flang names no files.
        is_private = "." in variable.file
        found = [each for file, each in by_file.items() if file == variable.file or not is_private]
        if not found:
            return _UNTOUCHED if self.declaration.names_all_variables else UNKNOWN
        return Access(max(each.reads for each in found), max(each.writes for each in found))

    def written(self, variables: Iterable[LibraryVariable]) -> list[LibraryVariable]:
        return [each for each in variables if self.access(each).writes is not Answer.NO]


class Evidence(enum.IntEnum):
    """How sure it is that a changed variable is state that another routine has set up."""

    NONE = 0
    DOUBTFUL = 1  # both routines compute, and both write it, so it may be workspace
    CLEAR = 2


def evidence(reader: Usage, writer: Usage, variable: LibraryVariable) -> Evidence:
    own, others = reader.access(variable), writer.access(variable)
    if reader is writer or not writer.is_called or Answer.NO in (own.reads, others.writes):
        return Evidence.NONE
    if own.writes is Answer.NO:
        return Evidence.CLEAR
    if not writer.is_called_directly:
        return Evidence.NONE
    return Evidence.DOUBTFUL if writer.computes else Evidence.CLEAR
