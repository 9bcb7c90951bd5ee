"""How a routine's procedure parameter calls the user's function."""

import dataclasses
from collections.abc import Collection, Mapping

from ...._base.errors import Refusal
from .. import extents
from ..declaration import NULL, RETURN, Declaration, Parameter
from ..extents import Expression, leaves
from . import entries


class Callback:
    """Combines the declared signature of `parameter` with the entries `given` for its parameters.

    `outer` has the names of the routine's own parameters, which extents may use too.

    Attributes:
        name: The keyword that takes the function.
        signature: As it is declared.
        parameters: With roles and extents. The function never sees those that are "scratch".
        lacking: The entries that the user must still give, with what is known of each.
        outer_leaves: The routine's integers and sizes that the extents use.
    """

    def __init__(
        self, parameter: Parameter, given: Mapping[str, str], outer: Collection[str]
    ) -> None:
        self.name = parameter.name
        if parameter.signature is None:
            raise Refusal(
                f"it declares its callback {self.name!r} only as external. Give the interface as "
                f'text, as in parameters={{"{self.name}": "subroutine {self.name}(n, x, y); '
                "integer, intent(in) :: n; real(8), intent(in) :: x(n); real(8), intent(out) :: "
                'y(n); end"}.'
            )
        self.signature: Declaration = parameter.signature
        own = {each.name: each for each in self.signature.parameters}
        if unknown := given.keys() - own.keys():
            raise Refusal(
                f"parameters['{self.name}.{min(unknown)}'] is none of the parameters of "
                f"{self.name}, {list(own)}."
            )
        own = {name: self._completed(each, given.get(name), own) for name, each in own.items()}
        used = {
            leaf for each in own.values() for size in each.extents or () for leaf in leaves(size)
        }
        for name in used & own.keys():
            if not own[name].is_integer or own[name].extents or own[name].role == "out":
                raise Refusal(f"extents depend on {self.name}.{name}, which is no integer input.")
            if name not in given:
                own[name] = dataclasses.replace(own[name], role="scratch", extents=())
        self.outer_leaves = {leaf for leaf in used - {None} if _name_in(leaf) not in own}
        if strange := {_name_in(leaf) for leaf in self.outer_leaves} - set(outer):
            raise Refusal(f"{min(strange)!r} is no parameter of {self.name}, nor of the routine.")
        self.parameters = list(own.values())
        self.lacking = {
            f"{self.name}.{each.name}": (each.role or "in|out|inout|scratch")
            + "[...]" * (not has_extents(each))
            for each in self.parameters
            if each.role is None or (each.role != "scratch" and not has_extents(each))
        }

    def __repr__(self) -> str:
        return f"Callback({self.name!r}, {self.parameters})"

    @property
    def inputs(self) -> list[int]:
        return [i for i, each in enumerate(self.parameters) if each.role in ("in", "inout")]

    @property
    def outputs(self) -> list[int]:
        return [i for i, each in enumerate(self.parameters) if each.role in ("out", "inout")]

    def usage(self) -> str:
        inputs, outputs = (
            [self.parameters[i].name for i in each] for each in (self.inputs, self.outputs)
        )
        return f"{self.name}({', '.join([*inputs, '*args'])}) -> {', '.join(outputs) or None}"

    def _completed(
        self, parameter: Parameter, text: str | None, own: Mapping[str, Parameter]
    ) -> Parameter:
        key, is_fortran = f"{self.name}.{parameter.name}", self.signature.is_fortran
        entry = entries.parse(key, text, is_fortran) if text is not None else None
        is_hidden = entry is not None and entry.role in ("scratch", NULL)
        if not parameter.is_number or parameter.refusal or parameter.is_optional:
            can_hide = parameter.is_pointer and parameter.name != RETURN
            if can_hide and (is_hidden or parameter.refusal.startswith("a void pointer")):
                return Parameter(parameter.name, role="scratch", extents=None, is_pointer=True)
            what = (
                "optional" if parameter.is_optional else parameter.refusal or f"a {parameter.dtype}"
            )
            remedy = f'If your function can do without it, pass parameters={{"{key}": "scratch"}}.'
            raise Refusal(
                f"{key} is {what}, but a callback takes only numbers and arrays. "
                + (
                    remedy
                    if can_hide
                    else "Bind a routine that calls this one with a callback of its own."
                )
            )
        if entry:
            parameter = _with_entry(
                parameter, key, entry._replace(role="scratch") if is_hidden else entry
            )
        if parameter.is_assumed_shape:
            rank = len(parameter.extents or ())
            return dataclasses.replace(
                parameter, extents=tuple(("size", parameter.name, d) for d in range(rank))
            )
        totals = {
            ("elements", name, 0): extents.product(
                [("size", name, d) for d in range(len(each.extents or "1"))]
            )
            for name, each in own.items()
        }
        sizes = parameter.extents and tuple(
            extents.substitute(each, totals) for each in parameter.extents
        )
        return dataclasses.replace(parameter, extents=sizes)


def has_extents(parameter: Parameter) -> bool:
    return parameter.extents is not None and None not in parameter.extents


def _name_in(leaf: Expression) -> str:
    return leaf if isinstance(leaf, str) else leaf[1]


def _with_entry(parameter: Parameter, key: str, entry: entries.Entry) -> Parameter:
    subject, is_result = f"parameters[{key!r}]", parameter.name == RETURN
    is_read_only = not is_result and (parameter.by_value or parameter.role == "in")
    allowed = ["in", "scratch"] if is_read_only else ["out", "scratch", "status"]
    allowed += ["in", "inout"] * (not is_read_only and not is_result)
    if entry.role not in allowed:
        raise Refusal(f"{subject} must be one of {allowed}.")
    if entry.role == "status" and (entry.sizes or parameter.extents or not parameter.is_integer):
        raise Refusal(f"{subject} is a status, so it must be one integer.")
    if entry.sizes and (parameter.extents == () or parameter.is_assumed_shape):
        raise Refusal(f"{subject} has its extents from its declaration. Give only its role.")
    sizes = entry.sizes or parameter.extents
    if sizes is None and entry.role != "scratch":
        sizes = ()
    return dataclasses.replace(parameter, role=entry.role, extents=sizes, condition=entry.condition)
