"""Reads the user's `parameters=`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...._base.errors import Refusal
from .. import extents
from ..declaration import NULL
from ..extents import Expression

_ROLE = re.compile(r"(inout|in|out|scratch|status|null)\s*(?:\[(.*)\])?", re.DOTALL)
_COMPARISON = re.compile(r"status\s*(==|!=|<=|>=|<|>)\s*([+-]?\d{1,18})")


class Entry(NamedTuple):
    """What the user says of one parameter: a role and perhaps extents, or else a formula.

    `condition` is as in `Parameter`.
    """

    role: str = ""
    sizes: tuple[Expression, ...] = ()
    formula: Expression = None
    condition: str = ""


def by_name(given: Mapping[str, str], is_fortran: bool) -> dict[str, str]:
    """One entry for each name, since a key may list several."""
    entries = {}
    for key, text in given.items():
        for name in str(key).split(","):
            name = name.strip().lower().replace("%", ".") if is_fortran else name.strip()
            if name in entries:
                raise Refusal(f"parameters= has two entries for {name!r}.")
            entries[name] = str(text)
    return entries


def updated(given: Mapping[str, str], new: Mapping[str, str], is_fortran: bool) -> dict[str, str]:
    """The user's entries, with their keys as they are spelled, and `new` in place of some."""
    kept: dict[str, str] = {}
    for key, text in given.items():
        own = by_name({key: text}, is_fortran)
        kept |= own if own.keys() & new.keys() else {key: text}
    return {**kept, **new}


def below(entries: Mapping[str, str], name: str) -> dict[str, str]:
    """The entries for the fields or the parameters of `name`, without that prefix."""
    prefix = f"{name}."
    return {
        key.removeprefix(prefix): text for key, text in entries.items() if key.startswith(prefix)
    }


def parse(name: str, text: str, is_fortran: bool) -> Entry:
    spelled = text.strip().lower() if is_fortran else text.strip()
    try:
        if spelled.startswith("="):
            (formula,) = extents.parse(spelled[1:], int(is_fortran))
            return Entry(formula=formula)
        if role := _ROLE.fullmatch(spelled):
            sizes = extents.parse(re.sub(r"\]\s*\[", ",", role[2] or ""), int(is_fortran))
            if not (sizes and role[1] == NULL):
                return Entry(role[1], tuple(sizes), condition="status != 0" * (role[1] == "status"))
    except ValueError:
        pass
    comparisons = [_COMPARISON.fullmatch(each) for each in re.split(r"\s+or\s+", spelled)]
    if all(comparisons):
        condition = " || ".join(f"status {each[1]} {int(each[2])}" for each in comparisons if each)
        return Entry("status", condition=condition)
    raise Refusal(
        f"parameters[{name!r}] is {text!r}. Give a role (in, out, inout, scratch, status or null) "
        'and perhaps extents, as in "out[n, 2*m]". A status may have a condition, as in '
        '"status < 0", and an integer may be "= max(1, n)".'
    )
