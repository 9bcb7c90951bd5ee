"""What a compiler says about a routine, whatever the language."""

import dataclasses
import enum
from typing import NamedTuple

from .extents import Expression

STRING, STRUCT = "string", "struct"
RETURN = "return"


class Answer(enum.IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


class Access(NamedTuple):
    """What the compiler shows that a routine does with some memory, also in its callees."""

    reads: Answer
    writes: Answer


UNKNOWN = Access(Answer.MAYBE, Answer.MAYBE)


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A parameter, a field of a struct, or the return value.

    Attributes:
        name: In lower case for Fortran.
        dtype: NumPy's name for how it is stored, or `STRING` or `STRUCT`.
        extents: Empty for a scalar, and None for a C pointer. An unknown extent is None.
        role: None if the declaration does not tell.
        by_value: The routine gets a copy, not an address.
        is_logical: It is a Fortran logical, which is stored as an integer.
        is_assumed_shape: Fortran passes its extents along with it.
        is_optional: It has Fortran's attribute of that name.
        length: That of a Fortran string, if it is fixed.
        fields: Those of a struct, each with its offset in bytes.
        constants: The names and values of an enum.
        refusal: What it is, if that is out of scope.
        access: What the routine's code does with it, whatever is declared.
    """

    name: str
    dtype: str = ""
    extents: tuple[Expression, ...] | None = ()
    role: str | None = None
    by_value: bool = False
    is_logical: bool = False
    is_assumed_shape: bool = False
    is_optional: bool = False
    length: int | None = None
    fields: tuple[tuple["Parameter", int], ...] = ()
    constants: tuple[tuple[str, int], ...] = ()
    refusal: str = ""
    access: Access = UNKNOWN

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint", "bool"))

    @property
    def is_number(self) -> bool:
        """Whether it is a number or an array of numbers."""
        return self.is_integer or self.dtype.startswith(("float", "complex"))


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A routine's parameters, and how to reach it.

    Attributes:
        name: As the source spells it.
        is_fortran: Otherwise it is C or C++.
        parameters: In order. The return value, if any, comes last and is named `RETURN`.
        symbol: The linker's name for it. In Fortran, only one with `bind(C)` has it here.
        module: The Fortran module that has it, if any.
        local_in: The header that defines it, if it is static or inline, and so has no symbol.
        variables: The symbols of the globals that its code names, and what it does with each.
    """

    name: str
    is_fortran: bool
    parameters: tuple[Parameter, ...]
    symbol: str = ""
    module: str = ""
    local_in: str = ""
    variables: tuple[tuple[str, Access], ...] = ()
