"""How a routine is called from Python: its declaration, completed by the user's `parameters`."""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..._base.errors import Refusal
from . import extents
from .declaration import CALLBACK, NULL, RETURN, STRING, STRUCT, Answer, Declaration, Parameter
from .describing import entries, integers, refusals, structures
from .describing.callbacks import Callback
from .describing.roles import BOTH, inferred_roles
from .extents import Expression, leaves


class Variable(NamedTuple):
    """An array in memory: a parameter that is not static, or one field of a struct.

    Attributes:
        name: The parameter's name.
        field: The field's name, or "". That of a nested one has dots, as in "grid.x".
        role: "in", "out", "inout", "scratch" or "status".
        storage: The dtype that the routine works on.
        dtype: The dtype that users see. It differs from `storage` for a Fortran logical.
        extents: In the source's order.
    """

    name: str
    field: str
    role: str
    storage: np.dtype
    dtype: np.dtype
    extents: tuple[Expression, ...]

    @property
    def title(self) -> str:
        return self.name + "".join(f"[{key!r}]" for key in self.field.split(".") if key)

    @property
    def path(self) -> str:
        """Its key in `parameters=`."""
        return f"{self.name}.{self.field}" if self.field else self.name


class Interface:
    """Combines a declaration with the user's `parameters`, which are `given`.

    `absent` has what a call leaves out: optional parameters, and allocatable components.
    Raises a `Refusal` if the two do not say enough, or contradict each other.

    Attributes:
        declaration: As the compiler has it.
        parameters: With every role and extent filled in.
        first_dim: The number of the first dimension in `size(x, d)`: 1 in Fortran, and 0 in C.
        variables: In the parameters' order. A struct's fields are sorted, as JAX sorts a dict.
        inputs: The variables that are the kernel's arguments.
        outputs: Those that are its results.
        positions: The names of the positional arguments, including those that are absent.
        optional: What a call may leave out.
        callbacks: By name.
        inferred_outputs: The names of the parameters that only the compiler's analysis makes "out".
        static: The integers, logicals and strings that are known while tracing.
        keywords: The names of those that the caller must pass.
        computed: The other static integers, each with an expression for it. An expression uses
            only the inputs' sizes, the keywords and the integers before it.
    """

    def __init__(
        self, declaration: Declaration, given: Mapping[str, str], absent: Collection[str] = ()
    ) -> None:
        if declaration.refusal:
            advice = refusals.shim(declaration)
            raise Refusal(f"{declaration.refusal}, and that is out of scope. Bind {advice}")
        self.declaration, self.first_dim = declaration, int(declaration.is_fortran)
        self.parameters = {each.name: each for each in declaration.parameters}
        self._given, self.absent = entries.by_name(given, declaration.is_fortran), frozenset(absent)
        self._spelled = given
        self._formulas: dict[str, Expression] = {}
        self.callbacks: dict[str, Callback] = {}
        for each in declaration.parameters:
            if each.extents:
                known = tuple(size if self._is_known(size) else None for size in each.extents)
                self._update(each.name, extents=known)
        self.declared_extents = {name: each.extents for name, each in self.parameters.items()}
        for key in self._given:
            if key.partition(".")[0] not in self.parameters:
                names = list(self.parameters)
                raise Refusal(f"parameters[{key!r}] is none of its parameters, {names}.")
        for name in self.parameters:
            self._complete(name, self._given | dict.fromkeys(absent, NULL))
        self.static: list[str] = []
        self.static = self._find_static(set(self._given))
        self._require_roles_and_extents()
        self.variables = [_variable(path, each) for path, each in self._arrays()]
        self.inputs = [var for var in self.variables if var.role in ("in", "inout")]
        self.outputs = [var for var in self.variables if var.role in ("out", "inout")]
        self.positions = list(dict.fromkeys(var.name for var in self.inputs))
        self.keywords: list[str] = []
        self.computed: dict[str, Expression] = {}
        self._order_integers()
        mentioned = {key.partition(".")[0] for key in (*self._given, *absent)}
        refusals.require_single_structs(declaration, mentioned, self.keywords)
        passed = (*self.positions, *self.keywords, *self.callbacks)
        self.optional = {name for name in passed if self.parameters[name].is_optional}
        self.optional |= {
            path
            for path, each in self._arrays()
            if each.container == "allocatable" and each.role in ("in", "inout")
        }

    def without(self, absent: Collection[str]) -> "Interface":
        variant = Interface(self.declaration, self._given, absent)
        variant.positions = self.positions
        return variant

    @property
    def is_scalar(self) -> bool:
        """Whether it maps numbers to numbers, and so can serve `elementwise`."""
        ends = (*self.inputs, *self.outputs)
        return bool(self.inputs) and not (
            self.callbacks or any(var.extents or var.field for var in ends)
        )

    @property
    def computes(self) -> bool:
        """Whether it has a result that is no integer, and so is more than a set-up routine."""
        return any(var.dtype.kind in "fc" for var in self.outputs)

    def must_outlast_call(self, parameter: Parameter) -> bool:
        """Whether it is a set-up routine that may keep this parameter's address."""
        if self.computes or parameter.by_value or parameter.name == RETURN:
            return False
        is_likely = bool(parameter.extents) or not self.outputs
        return parameter.is_retained >= (Answer.MAYBE if is_likely else Answer.YES)

    @property
    def integers(self) -> list[str]:
        return [name for name in self.static if self.parameters[name].dtype != STRING]

    @property
    def strings(self) -> list[str]:
        return [name for name in self.static if self.parameters[name].dtype == STRING]

    def show(self, sizes: tuple[Expression, ...]) -> str:
        return f"[{', '.join(extents.show(size, self.first_dim) for size in sizes)}]"

    def _update(self, name: str, **changes: object) -> None:
        self.parameters[name] = dataclasses.replace(self.parameters[name], **changes)  # type: ignore[arg-type]

    def _is_known(self, size: Expression) -> bool:
        return size is not None and all(
            leaf in self.parameters if isinstance(leaf, str) else leaf[0] == "size"
            for leaf in leaves(size)
        )

    def _arrays(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter or field that is a variable, with its path."""
        for name, each in self.parameters.items():
            if each.role == NULL or name in self.static or each.dtype in (CALLBACK, STRING):
                continue
            if each.dtype == STRUCT:
                yield from ((f"{name}.{path}", leaf) for path, leaf in structures.leaves(each))
            else:
                yield name, each

    def _complete(self, name: str, given: Mapping[str, str]) -> None:
        """Applies the entries for one parameter, and for its own fields or parameters."""
        parameter, is_fortran = self.parameters[name], self.declaration.is_fortran
        text, inner = given.get(name), entries.below(given, name)
        is_interface = parameter.dtype == CALLBACK and is_fortran and str(text).lower() != NULL
        if text is not None and not is_interface:
            self._take(name, entries.parse(name, text, is_fortran))
        if parameter.dtype != CALLBACK and self.parameters[name].role != NULL:
            self.parameters[name] = structures.completed(
                self.parameters[name], name, inner, is_fortran
            )
        parameter = self.parameters[name]
        # An optional parameter that cannot be passed is no obstacle, unless the user asks for it.
        if parameter.is_optional and text is None and not inner and _needs_entry(parameter):
            self._update(name, role=NULL)
        refusals.require_in_scope(self.parameters[name], self.declaration)
        if parameter.dtype == CALLBACK and self.parameters[name].role != NULL:
            self.callbacks[name] = Callback(parameter, inner, self.parameters)
            self._update(name, role=CALLBACK)

    def _take(self, name: str, entry: entries.Entry) -> None:
        parameter, subject = self.parameters[name], f"parameters[{name!r}]"
        role, is_fortran = entry.role, self.declaration.is_fortran
        is_one_integer = parameter.is_integer and not parameter.extents
        if role == NULL or (name == RETURN and parameter.is_pointer and role == "scratch"):
            if not (parameter.is_pointer or parameter.is_optional):
                raise Refusal(f'{subject} cannot be "null", since it is no pointer, nor optional.')
            return self._update(name, role=NULL)
        if structures.refusal_of(parameter):
            return None
        if parameter.dtype == CALLBACK:
            raise Refusal(
                f'{subject} is a callback. Give entries for its parameters, as in "{name}.x".'
            )
        if entry.formula is not None:
            if not is_one_integer or name == RETURN or parameter.role == "out":
                raise Refusal(f"{subject} is a formula, so it must be one integer that is read.")
            self._formulas[name] = self._expanded(entry.formula, dict(parameter.constants))
            return self._update(name, role="in")
        if parameter.by_value and name != RETURN and role != "in" and parameter.container != "span":
            raise Refusal(f'{subject} can only be "in", since the routine gets a copy of it.')
        if name == RETURN and role in ("in", "inout"):
            raise Refusal(f'{subject} must be "out", "status", or "scratch" to drop it.')
        if role == "status" and (entry.sizes or not is_one_integer):
            raise Refusal(f"{subject} is a status, so it must be one integer.")
        # The routine gets a copy of a string. An integer that it updates may still be an extent.
        is_copied = parameter.dtype == STRING or (is_one_integer and parameter.role == "inout")
        if role == "in" and is_fortran and parameter.role in ("out", "inout") and not is_copied:
            raise Refusal(f'{subject} cannot be "in", since the routine writes to it.')
        self._update(name, role=role, condition=entry.condition)
        if entry.sizes:
            rank = None if parameter.extents is None else len(parameter.extents)
            is_ranked = parameter.is_assumed_shape or parameter.container
            if rank == 0 or (is_ranked and rank != len(entry.sizes)):
                raise Refusal(f"{subject} has {len(entry.sizes)} extents, but its rank is {rank}.")
            if parameter.container and not parameter.is_assumed_shape:
                raise Refusal(f"{subject} has its extent from its type. Give only its role.")
            dtype = "int8" if parameter.dtype == STRING else parameter.dtype
            self._update(name, extents=tuple(map(self._expanded, entry.sizes)), dtype=dtype)
        elif parameter.extents is None:
            self._update(name, extents=())
        return None

    def _expanded(self, expression: Expression, constants: Mapping[str, int] = {}) -> Expression:
        """With `size(x)` as the product of the extents of x."""
        totals = {
            ("elements", name, 0): extents.product(
                [("size", name, d) for d in range(len(own or "1"))]
            )
            for name, own in self.declared_extents.items()
        }
        return extents.substitute(expression, {**constants, **totals})

    def _find_static(self, mentioned: set[str]) -> list[str]:
        sizes = [size for _, each in self._arrays() for size in each.extents or ()]
        sizes += [leaf for callback in self.callbacks.values() for leaf in callback.outer_leaves]
        used = [*(size for size in sizes if size is not None), *self._formulas.values()]
        needed = {leaf for size in used for leaf in leaves(size) if isinstance(leaf, str)}
        if unknown := needed - self.parameters.keys():
            raise Refusal(f"{min(unknown)!r} is none of its parameters, {list(self.parameters)}.")
        self._infer_roles(self.parameters.keys() - mentioned - needed)
        static = []
        for name, each in self.parameters.items():
            is_read, is_fortran = each.role in ("in", None), self.declaration.is_fortran
            if each.dtype == STRING and each.role != NULL:
                if each.role == "scratch" and is_fortran:
                    continue
                if not is_read or (each.role is None and not is_fortran):
                    raise Refusal(refusals.about_written_string(each, is_fortran))
            elif name in needed or name in self._formulas:
                if not (each.is_integer and is_read) or each.extents:
                    can_be_read = each.is_integer and not each.extents and name not in mentioned
                    remedy = f' If it is, pass parameters={{"{name}": "in"}}.'
                    raise Refusal(
                        f"extents depend on {name!r}, so it must be one integer that the routine "
                        f"only reads.{remedy * (can_be_read and each.role == 'inout')}"
                    )
            elif not (each.is_integer and is_read and each.extents == ()) or name in mentioned:
                continue
            static.append(name)
        return static

    def _infer_roles(self, names: set[str]) -> None:
        unmentioned = [each for name, each in self.parameters.items() if name in names]
        roles = inferred_roles(unmentioned, self.declaration.is_fortran)
        self.inferred_outputs = [e.name for e in unmentioned if roles[e.name] == "out" != e.role]
        for name, role in roles.items():
            self._update(name, role=role)

    def _require_roles_and_extents(self) -> None:
        lacking = {}
        for path, each in self._arrays():
            sizes = _extents_of(path, each)
            if each.role in (None, BOTH) or None in sizes:
                role = "in|out|inout|scratch" if each.role in (None, BOTH) else str(each.role)
                if "." in path and "|" in role:  # its whole struct lacks a role
                    lacking[path.partition(".")[0]] = role
                    continue
                role += "|status" * (each.is_integer and not each.extents and "|" in role)
                lacking[path] = role + (self.show(sizes) if None in sizes else "")
        for callback in self.callbacks.values():
            lacking |= callback.lacking
        if lacking:
            lacking = entries.updated(self._spelled, lacking, self.declaration.is_fortran)
            raise Refusal(
                "its declaration does not tell every role and extent. Fill in the rest, with no "
                f"extents for a single number: parameters={json.dumps(lacking)}"
            )

    def _order_integers(self) -> None:
        shapes = {
            ("size", var.path, dim): size
            for var in self.inputs
            for dim, size in enumerate(var.extents)
        }
        used = [*(size for var in self.variables for size in var.extents), *self._formulas.values()]
        used += [leaf for callback in self.callbacks.values() for leaf in callback.outer_leaves]
        for leaf in {leaf for size in used for leaf in leaves(size)} - {*shapes, *self.integers}:
            shown = extents.show(leaf, self.first_dim)
            raise Refusal(f"{shown} is no extent of an input, nor an integer parameter.")
        self.keywords += self.strings
        keywords, self.computed = integers.ordered(self.integers, self._formulas, shapes)
        self.keywords += keywords


def _needs_entry(parameter: Parameter) -> bool:
    if not refusals.is_in_scope(parameter) or parameter.dtype == CALLBACK:
        return parameter.signature is None
    if parameter.dtype == STRING:
        return parameter.role in ("out", "inout")
    return parameter.role == "out" and None in (parameter.extents or ())


def _extents_of(path: str, parameter: Parameter) -> tuple[Expression, ...]:
    sizes = (None,) if parameter.extents is None else parameter.extents
    if parameter.is_assumed_shape and parameter.role in ("in", "inout"):
        return tuple(("size", path, dim) if e is None else e for dim, e in enumerate(sizes))
    return sizes


def _variable(path: str, parameter: Parameter) -> Variable:
    name, _, field = path.partition(".")
    storage, dtype = (
        np.dtype(parameter.dtype),
        np.dtype(bool if parameter.is_logical else parameter.dtype),
    )
    return Variable(name, field, parameter.role or "", storage, dtype, _extents_of(path, parameter))
