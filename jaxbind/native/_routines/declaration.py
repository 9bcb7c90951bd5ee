"""What a compiler says about a routine, whatever the language."""

import dataclasses

from .extents import Expression

STRING, STRUCT = "string", "struct"
RETURN = "return"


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

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint", "bool"))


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
    """

    name: str
    is_fortran: bool
    parameters: tuple[Parameter, ...]
    symbol: str = ""
    module: str = ""
    local_in: str = ""
