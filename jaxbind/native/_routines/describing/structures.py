"""The fields of a struct or a derived type, however deep they are nested."""

import dataclasses
from collections.abc import Iterator, Mapping

from ...._base.errors import Refusal
from ..declaration import NULL, STRUCT, Answer, Parameter
from . import entries

ARRAY = "an array of structs"


def leaves(parameter: Parameter) -> Iterator[tuple[str, Parameter]]:
    """Yields each field that the routine gets and that is no struct, with its path, as in "a.b".

    They are sorted as JAX sorts a dict. A field with no role of its own has that of its struct.
    """
    for field in sorted(parameter.fields, key=lambda each: each.name):
        field = dataclasses.replace(field, role=field.role or parameter.role)
        if field.role != NULL and field.dtype == STRUCT and not field.refusal and not field.extents:
            yield from ((f"{field.name}.{path}", each) for path, each in leaves(field))
        elif field.role != NULL:
            yield field.name, field


def completed(
    parameter: Parameter, path: str, given: Mapping[str, str], is_fortran: bool
) -> Parameter:
    """Applies the entries for its fields. `path` is its own key in `parameters=`."""
    names = [each.name for each in parameter.fields] if parameter.dtype == STRUCT else []
    for key in given:
        if key.partition(".")[0] not in names:
            raise Refusal(f"parameters['{path}.{key}'] is none of the fields of {path}, {names}.")
    fields = []
    for field in parameter.fields:
        own = f"{path}.{field.name}"
        if field.name in given:
            entry = entries.parse(own, given[field.name], is_fortran)
            field = _with_entry(field, own, entry, parameter, is_fortran)
        fields.append(completed(field, own, entries.below(given, field.name), is_fortran))
    return dataclasses.replace(parameter, fields=tuple(fields))


def _with_entry(
    field: Parameter, path: str, entry: entries.Entry, parent: Parameter, is_fortran: bool
) -> Parameter:
    subject = f"parameters[{path!r}]"
    if entry.role in ("", "status") or (entry.role == NULL and not may_be_null(field, is_fortran)):
        raise Refusal(f'{subject} must be "in", "out", "inout" or "scratch".')
    if entry.role not in ("in", NULL) and parent.role == "in":
        raise Refusal(f'{subject} can only be "in", as its struct is.')
    if entry.sizes and not (
        field.is_assumed_shape and len(entry.sizes) == len(field.extents or ())
    ):
        raise Refusal(f"{subject} cannot have these extents. Give only its role.")
    return dataclasses.replace(field, role=entry.role, extents=entry.sizes or field.extents)


def may_be_null(field: Parameter, is_fortran: bool) -> bool:
    """A Fortran component that is left out keeps its default value."""
    return is_fortran or field.is_pointer


def refusal_of(parameter: Parameter) -> str:
    """What it is, if that is out of scope. Its fields are not looked at."""
    is_array = bool(parameter.extents) or parameter.is_indexed is Answer.YES
    return parameter.refusal or ARRAY * (parameter.dtype == STRUCT and is_array)
