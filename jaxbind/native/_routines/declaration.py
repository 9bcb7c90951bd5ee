"""What a compiler says about a routine, whatever the language."""

import dataclasses
import enum
from typing import NamedTuple

from .extents import Expression

STRING, STRUCT, CALLBACK = "string", "struct", "callback"
RETURN = "return"
NULL = "null"  # the role of what the routine does not get: a null pointer, or an absent argument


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
        dtype: NumPy's name for how it is stored, or `STRING`, `STRUCT` or `CALLBACK`.
        extents: Empty for a scalar, and None for a C pointer. An unknown extent is None.
        role: None if the declaration does not tell.
        by_value: The routine gets a copy, not an address.
        is_logical: It is a Fortran logical, which is stored as an integer.
        is_assumed_shape: It carries its own extents, as Fortran's `a(:)` and a C++ vector do.
        is_optional: It has Fortran's attribute of that name.
        length: That of a Fortran string, if it is fixed.
        fields: Those of a struct. A callback has them if it is a struct, as `gsl_function` is.
        constants: The names and values of an enum.
        refusal: What it is, if that is out of scope.
        access: What the routine's code does with it, whatever is declared.
        is_retained: The routine stores its address outside its own local variables.
        is_indexed: It points to a C struct, and the routine takes that for the first of several.
        item_size: That of a C struct, in bytes.
        is_pointer: It is a C pointer, and so may be null.
        is_character: It is one C `char`, for which a string of one character can stand.
        container: "vector", "span" or "array" in C++, and "allocatable" for a Fortran component.
        derived_type: A Fortran struct's "type" or "class", its module, and its name there.
        attributes: Those of Fortran's that a procedure must repeat in order to match this one's.
        signature: That of a callback, unless Fortran declares it only as `external`.
        condition: On which values a status fails the call, as C text with `status` for the value.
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
    fields: tuple["Parameter", ...] = ()
    constants: tuple[tuple[str, int], ...] = ()
    refusal: str = ""
    access: Access = UNKNOWN
    is_retained: Answer = Answer.MAYBE
    is_pointer: bool = False
    is_character: bool = False
    container: str = ""
    derived_type: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    signature: "Declaration | None" = None
    condition: str = ""
    is_indexed: Answer = Answer.MAYBE
    item_size: int = 0

    @property
    def is_indirect(self) -> bool:
        """Whether it holds the address of its numbers, and not the numbers themselves."""
        return self.container not in ("", "array") or any(f.is_indirect for f in self.fields)

    @property
    def points_to_struct(self) -> bool:
        """Whether it is a C pointer to what may be one struct, or the first of an array."""
        return self.dtype == STRUCT and self.is_pointer and self.extents == ()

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
        variables: For each global that its code names: the symbol, the name of a file that names
            it, and what that file's functions do with it.
        is_defined: The compiler has shown its code.
        externals: The symbols that it uses and that no source defines. Its own may be one.
        names_all_variables: The compiler has shown all the code that it can reach.
        overload: What tells it from the others of its name, if it is a generic or overloaded.
        is_pure: It is a pure procedure of Fortran.
        refusal: Why it cannot be called at all, if that is so.
        shim: The sketch of a C function that could call it, if it or a parameter is out of scope.
    """

    name: str
    is_fortran: bool
    parameters: tuple[Parameter, ...]
    symbol: str = ""
    module: str = ""
    local_in: str = ""
    variables: tuple[tuple[str, str, Access], ...] = ()
    is_defined: bool = False
    externals: tuple[str, ...] = ()
    names_all_variables: bool = False
    overload: str = ""
    is_pure: bool = False
    refusal: str = ""
    shim: str = ""
