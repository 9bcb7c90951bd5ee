"""Turns Fortran's dummy arguments, as gfortran or flang describes them, into `Parameter`s."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import extents
from ..declaration import CALLBACK, RETURN, STRING, STRUCT, Declaration, Parameter
from ..extents import Expression

_REFUSED = {
    **dict.fromkeys(["POINTER", "PROC_POINTER", "PROC-POINTER"], "a pointer"),
    "PRIVATE": "private",
    "ALLOCATABLE": "allocatable",
    "ASSUMED_RANK": "of assumed rank",
    "CODIMENSION": "a coarray",
}
_MATCHED = {"VALUE", "TARGET", "CONTIGUOUS", "VOLATILE"}
ALTERNATE_RETURN = Parameter("*", refusal="an alternate return")


class Dummy(NamedTuple):
    """A dummy argument, which is Fortran's term for a procedure's parameter.

    `words` holds its attributes, its intent, and ASSUMED_SHAPE. An unknown bound is None.
    `type` is PROCEDURE for a callback, which may have a `signature`. It is TYPE or CLASS for a
    derived type, which has `components`, and as `home` its module and its name if it is public.
    """

    name: str
    type: str
    kind: int
    words: frozenset[str]
    bounds: Sequence[tuple[Expression, Expression]] = ()
    length: int | None = None
    components: Sequence["Dummy"] = ()
    home: tuple[str, ...] = ()
    signature: Declaration | None = None


def readable(read: Callable[..., Expression], *arguments: Any) -> Expression:
    """Returns `read(*arguments)`, or None if the bound is not arithmetic that we can evaluate.

    The user then has to give that extent in `parameters=`.
    """
    try:
        return read(*arguments)
    except (ValueError, IndexError):
        return None


def intrinsic(name: str, operands: Sequence[Expression]) -> Expression:
    match name, operands:
        case _, [value, *_] if re.fullmatch(r"int(_\d+)?|parens|convert_i\d+(_i\d+)?", name):
            return value
        case "size", [str(array)]:
            return ("elements", array, 0)
        case (("size" | "lbound" | "ubound"), [str(array), int(dim), *_]):
            return (name, array, dim - 1)
    return extents.apply(name, *operands)


def parameters(dummies: Sequence[Dummy]) -> tuple[Parameter, ...]:
    inquiries: dict[Expression, Expression] = {}
    for dummy in dummies:
        sizes = [("size", dummy.name, dim) for dim in range(len(dummy.bounds))]
        inquiries["elements", dummy.name, 0] = extents.product(sizes)
        for dim, (low, _) in enumerate(dummy.bounds):
            if low is not None:
                inquiries["lbound", dummy.name, dim] = low
                inquiries["ubound", dummy.name, dim] = ("-", ("+", sizes[dim], low), 1)

    def extent(low: Expression, high: Expression) -> Expression:
        if low is None or high is None:
            return None
        return extents.substitute(extents.apply("+", high, extents.apply("-", 1, low)), inquiries)

    return tuple(_parameter(each, tuple(extent(*b) for b in each.bounds)) for each in dummies)


def _component(dummy: Dummy) -> Parameter:
    is_allocatable = "ALLOCATABLE" in dummy.words and dummy.type not in ("TYPE", "CLASS")
    if dummy.type in ("CHARACTER", "CLASS"):
        what = "a string" if dummy.type == "CHARACTER" else "polymorphic"
        return Parameter(dummy.name, refusal=what)
    words = dummy.words - {"ALLOCATABLE", "ASSUMED_SHAPE"} if is_allocatable else dummy.words
    (found,) = parameters([dummy._replace(words=words, home=("", ""))])
    if not is_allocatable:
        return found
    sizes = (None,) * len(dummy.bounds)
    return dataclasses.replace(found, extents=sizes, is_assumed_shape=True, container="allocatable")


def _parameter(dummy: Dummy, sizes: tuple[Expression, ...]) -> Parameter:
    words, bits = dummy.words, 8 * dummy.kind
    if dummy.name == ALTERNATE_RETURN.name:
        return ALTERNATE_RETURN
    is_optional = "OPTIONAL" in words
    if refused := [what for word, what in _REFUSED.items() if word in words]:
        return Parameter(dummy.name, is_optional=is_optional, refusal=refused[0])
    if dummy.type == "PROCEDURE":
        return Parameter(dummy.name, CALLBACK, is_optional=is_optional, signature=dummy.signature)
    role = next((each.lower() for each in ("IN", "OUT", "INOUT") if each in words), None)
    found = Parameter(
        dummy.name,
        extents=sizes,
        role="out" if dummy.name == RETURN else "in" if "VALUE" in words else role,
        by_value="VALUE" in words,
        is_logical=dummy.type == "LOGICAL",
        is_assumed_shape="ASSUMED_SHAPE" in words,
        is_optional=is_optional,
        length=dummy.length,
        attributes=(*[f"intent({role})"] * bool(role), *sorted(words & _MATCHED)),
    )
    match dummy.type, dummy.kind:
        case (("INTEGER" | "LOGICAL"), (1 | 2 | 4 | 8)):
            return dataclasses.replace(found, dtype=f"int{bits}")
        case "REAL", (4 | 8):
            return dataclasses.replace(found, dtype=f"float{bits}")
        case "COMPLEX", (4 | 8):
            return dataclasses.replace(found, dtype=f"complex{2 * bits}")
        case "CHARACTER", 1:
            return dataclasses.replace(
                found, dtype=STRING, refusal="an array of strings" * bool(sizes)
            )
        case (("TYPE" | "CLASS"), _) if dummy.home and dummy.components:
            fields = tuple(map(_component, dummy.components))
            derived_type = (dummy.type.lower(), *dummy.home)
            return dataclasses.replace(
                found, dtype=STRUCT, fields=fields, derived_type=derived_type
            )
        case (("TYPE" | "CLASS"), _):
            refusal = "of a derived type that is opaque, abstract, or public in no module"
        case _:
            refusal = f"a {dummy.type.lower()}({dummy.kind}), which JAX lacks"
    return Parameter(dummy.name, is_optional=is_optional, refusal=refusal)
