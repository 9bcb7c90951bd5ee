"""The roles that follow from what a routine does with its parameters."""

from typing import TYPE_CHECKING

from ..declaration import RETURN, STRING, Answer, Parameter

if TYPE_CHECKING:
    from ..interface import Interface

BOTH = "both"  # it is read and written, so the user must say whether its first value matters


def inferred_role(parameter: Parameter, is_fortran: bool) -> str | None:
    """The role of a parameter that the user has said nothing about. None if nothing tells."""
    reads, writes = parameter.access
    if is_assumed_output(parameter, is_fortran):
        return "in" if writes is Answer.NO and reads is not Answer.NO else "out"
    if parameter.role is not None or writes is Answer.MAYBE:
        return parameter.role
    if writes is Answer.NO:
        return "in"
    # A struct may be written in part, and only arrays are tested for that.
    is_plain = parameter.is_number or parameter.dtype == STRING
    return "out" if reads is Answer.NO and is_plain else BOTH


def is_assumed_output(parameter: Parameter, is_fortran: bool) -> bool:
    """Whether it is a C array with extents, which is taken for an output unless it is const."""
    return parameter.role == "out" and not is_fortran and parameter.name != RETURN


def inout_advice(interface: "Interface") -> str:
    """For a call with too many arguments: the results that the user may have meant to pass in."""
    is_fortran = interface.declaration.is_fortran
    candidates = [
        each
        for each in interface.declaration.parameters
        if interface.parameters[each.name].role == "out"
        and (each.role is None or is_assumed_output(each, is_fortran))
    ]
    likely = [each for each in candidates if each.access.reads is not Answer.NO] or candidates
    if not likely:
        return ""
    return (
        f" It takes no value for {' or '.join(each.name for each in likely)}, since that has the "
        f'role "out". To pass one in, give it the role "inout": parameters={{"{likely[0].name}": '
        '"inout"}.'
    )
