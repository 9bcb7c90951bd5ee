"""The roles that follow from what a routine does with its parameters."""

from collections.abc import Mapping, Sequence

from ..declaration import RETURN, STRING, Answer, Declaration, Parameter

BOTH = "both"  # it is read and written, so the user must say whether its first value matters


def inferred_roles(parameters: Sequence[Parameter], is_fortran: bool) -> dict[str, str | None]:
    """For the parameters that the user has said nothing about. None where nothing tells."""
    roles = {each.name: _role(each, is_fortran) for each in parameters}
    undeclared = [each for each in parameters if each.role is None and each.dtype != STRING]
    # If all else has a role already, an integer that is both stays a keyword, and is compared after
    # each call. It may be an option that the routine saves, changes and puts back.
    if all(each.is_integer and each.extents == () for each in undeclared):
        roles |= {each.name: None for each in undeclared if roles[each.name] == BOTH}
    return roles


def _role(parameter: Parameter, is_fortran: bool) -> str | None:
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


def inout_advice(declaration: Declaration, parameters: Mapping[str, Parameter]) -> str:
    """For a call with too many arguments: the results that the user may have meant to pass in."""
    is_fortran = declaration.is_fortran
    candidates = [
        each
        for each in declaration.parameters
        if each.name in parameters
        and parameters[each.name].role == "out"
        and (each.role is None or is_assumed_output(each, is_fortran))
    ]
    likely = [each for each in candidates if each.access.reads is not Answer.NO] or candidates
    if not likely:
        return ""
    return (
        f" It takes no value for {' or '.join(each.name for each in likely)}, since that has the "
        f'role "out". To pass one in, give it the role "inout": parameters={{"{likely[0].name}": '
        '"inout"}, or "in" if the routine only reads it.'
    )
