"""The errors for what is out of scope, each with what users can do instead."""

import json
import re
from collections.abc import Collection

from ...._base.errors import Refusal
from ..declaration import CALLBACK, NULL, RETURN, STRUCT, Answer, Declaration, Parameter
from . import structures

_COUNT = "n|num|count|len|length|size"
_BY_FIELDS = (
    "a routine that takes an array for each field, fills in the structs, and calls this one."
)


def noun(parameter: Parameter) -> str:
    return "return value" if parameter.name == RETURN else f"parameter {parameter.name!r}"


def is_in_scope(parameter: Parameter) -> bool:
    return not structures.refusal_of(parameter) and not _refused_fields(parameter)


def require_in_scope(parameter: Parameter, declaration: Declaration) -> None:
    if parameter.role == NULL or is_in_scope(parameter):
        return
    if what := structures.refusal_of(parameter):
        subject, nulls = f"its {noun(parameter)}", [parameter.name] * parameter.is_pointer
    else:
        refused = _refused_fields(parameter)
        path, field = next(iter(refused.items()))
        subject, what = f"the field {path}", structures.refusal_of(field) or "a callback"
        is_fortran = declaration.is_fortran
        nulls = list(refused) * all(structures.may_be_null(f, is_fortran) for f in refused.values())
    advice = f"parameters={json.dumps({', '.join(nulls): NULL})}"
    if nulls == [RETURN]:
        advice = f'To drop it, pass parameters={{"{RETURN}": "scratch"}}. Otherwise bind'
    else:
        advice = (
            f"If the routine can do without it, pass {advice}. Otherwise bind" if nulls else "Bind"
        )
    is_array = structures.refusal_of(parameter) == structures.ARRAY and not declaration.is_fortran
    remedy = _BY_FIELDS if is_array else shim(declaration)
    raise Refusal(f"{subject} is {what}, and that is out of scope. {advice} {remedy}")


def require_single_structs(
    declaration: Declaration, mentioned: Collection[str], keywords: Collection[str]
) -> None:
    """Asks about a pointer to a struct that stands beside a count, if the code does not tell.

    The count is a keyword, so it is not the extent of any other array.
    """
    parameters = declaration.parameters
    for i, each in enumerate(parameters):
        if not each.points_to_struct or each.is_indexed is Answer.NO or each.name in mentioned:
            continue
        # The count of `points` may be called n, npoints or points_count, for example.
        own = re.escape(each.name)
        count = rf"(?i)({_COUNT})(_?{own})?|{own}_?({_COUNT})"
        for other in parameters[max(i - 1, 0) : i + 2]:
            if other.name in keywords and re.fullmatch(count, other.name):
                entry = json.dumps({each.name: "in"})
                raise Refusal(
                    f"its {noun(each)} may point to {other.name} structs, and an array of structs "
                    f"is out of scope. If it points to one, pass parameters={entry}. Otherwise "
                    f"bind {_BY_FIELDS}"
                )


def about_written_string(parameter: Parameter, is_fortran: bool) -> str:
    scratch = "scratch" if is_fortran else "scratch[its size]"
    advice = f'To drop what it writes, pass parameters={{"{parameter.name}": "{scratch}"}}.'
    if parameter.name != RETURN:
        advice += ' To pass a string in, give it the role "in".'
    return f"its {noun(parameter)} is a string that it may write. {advice}"


def shim(declaration: Declaration) -> str:
    """The end of a sentence that starts with "Bind"."""
    sketch = _fortran_sketch(declaration) if declaration.is_fortran else declaration.shim
    return f"a routine that takes numbers and arrays, and calls this one:\n\n{sketch}"


def _refused_fields(parameter: Parameter) -> dict[str, Parameter]:
    fields = structures.leaves(parameter) if parameter.dtype == STRUCT else ()
    return {
        f"{parameter.name}.{path}": field
        for path, field in fields
        if structures.refusal_of(field) or field.dtype == CALLBACK
    }


def _fortran_sketch(declaration: Declaration) -> str:
    own = [each for each in declaration.parameters if each.name != RETURN]
    kept = [each.name for each in own if is_in_scope(each)]
    made = ", ".join(each.name for each in own if each.name not in kept)
    call = f"{declaration.name}({', '.join(each.name for each in own)})"
    is_function = len(own) < len(declaration.parameters)
    lines = [f"use {declaration.module}"] * bool(declaration.module)
    lines += [f"! Declare {', '.join(kept)} as {declaration.name} does."] * bool(kept)
    lines += [f"! Declare {made} as local, and set that up."] * bool(made)
    lines.append(f"y = {call}" if is_function else f"call {call}")
    head = f"subroutine call_{declaration.name}({', '.join(kept + ['y'] * is_function)})"
    return "\n".join([head, *(f"  {line}" for line in lines), "end subroutine"])
