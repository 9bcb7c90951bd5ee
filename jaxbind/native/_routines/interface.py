"""How a routine is called from Python: its declaration, completed by the user's `parameters`."""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._base.errors import Refusal
from . import extents
from .analysis.roles import BOTH, inferred_role
from .declaration import RETURN, STRING, STRUCT, Declaration, Parameter
from .extents import Expression, leaves

_ROLE = re.compile(r"\s*(inout|in|out|scratch|status)\s*(?:\[(.*)\])?\s*", re.DOTALL)


class Variable(NamedTuple):
    """An array in memory: a parameter that is not static, or one field of a struct.

    Attributes:
        name: The parameter's name.
        field: The field's name, or "".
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
        return f"{self.name}[{self.field!r}]" if self.field else self.name


class Interface:
    """Combines a declaration with the user's `parameters`, which are `given`.

    Raises a `Refusal` if the two do not say enough, or contradict each other.

    Attributes:
        declaration: As the compiler has it.
        parameters: With every role and extent filled in.
        first_dim: The number of the first dimension in `size(x, d)`: 1 in Fortran, and 0 in C.
        variables: In the parameters' order. A struct's fields are sorted, as JAX sorts a dict.
        inputs: The variables that are the kernel's arguments.
        outputs: Those that are its results.
        inferred_outputs: The names of the parameters that only the compiler's analysis makes "out".
        static: The integers, logicals and strings that are known while tracing.
        keywords: The names of those that the caller must pass.
        computed: The other static integers, each with an expression for it. An expression uses
            only the inputs' sizes, the keywords and the integers before it.
    """

    def __init__(self, declaration: Declaration, given: Mapping[str, str]) -> None:
        self.declaration, self.first_dim = declaration, int(declaration.is_fortran)
        self.parameters = {each.name: each for each in declaration.parameters}
        self._formulas: dict[str, Expression] = {}
        for each in declaration.parameters:
            if each.refusal:
                raise Refusal(
                    f"its {_noun(each)} is {each.refusal}, and that is out of scope. Bind a "
                    "routine that takes numbers and arrays, and calls this one."
                )
            if each.extents:
                known = tuple(size if self._is_known(size) else None for size in each.extents)
                self._update(each.name, extents=known)
        self.declared_extents = {name: each.extents for name, each in self.parameters.items()}
        mentioned = {self._take(name, text) for name, text in given.items()}
        self.static = self._find_static(mentioned)
        self._require_roles_and_extents(given)
        dynamic = [each for each in self.parameters.values() if each.name not in self.static]
        self.variables = [var for each in dynamic for var in _variables(each)]
        self.inputs = [var for var in self.variables if var.role in ("in", "inout")]
        self.outputs = [var for var in self.variables if var.role in ("out", "inout")]
        self.keywords: list[str] = []
        self.computed: dict[str, Expression] = {}
        self._order_integers()

    @property
    def is_scalar(self) -> bool:
        """Whether it maps numbers to numbers, and so can serve `elementwise`."""
        ends = (*self.inputs, *self.outputs)
        return bool(self.inputs) and not any(var.extents or var.field for var in ends)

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

    def _take(self, key: str, text: str) -> str:
        """Applies one entry of `parameters`, and returns the name that it is for."""
        is_fortran = self.declaration.is_fortran
        name, subject = str(key).lower() if is_fortran else key, f"parameters[{key!r}]"
        if name not in self.parameters:
            raise Refusal(f"{subject} is none of its parameters, {list(self.parameters)}.")
        parameter, spelled = self.parameters[name], str(text).strip()
        spelled = spelled.lower() if is_fortran else spelled
        role = _ROLE.fullmatch(spelled)
        is_formula = spelled.startswith("=") and parameter.is_integer and not parameter.extents
        try:
            source = spelled[1:] if is_formula else role[2] or "" if role else "?"
            sizes = extents.parse(re.sub(r"\]\s*\[", ",", source), self.first_dim)
            if is_formula:
                (formula,) = sizes
                self._formulas[name] = extents.substitute(formula, dict(parameter.constants))
                return name
        except ValueError:
            raise Refusal(
                f"{subject} is {text!r}. Give a role (in, out, inout, scratch or status) and "
                'perhaps extents, as in "out[n, 2*m]", or for an integer "= max(1, n)".'
            ) from None
        assert role
        if parameter.by_value and name != RETURN and role[1] != "in":
            raise Refusal(f'{subject} can only be "in", since the routine gets a copy of it.')
        if name == RETURN and role[1] in ("in", "inout"):
            raise Refusal(f'{subject} must be "out", "status", or "scratch" to drop it.')
        if role[1] == "status" and (sizes or parameter.extents or not parameter.is_integer):
            raise Refusal(f"{subject} is a status, so it must be one integer.")
        if role[1] == "in" and is_fortran and parameter.role in ("out", "inout"):
            raise Refusal(f'{subject} cannot be "in", since the routine writes to it.')
        self._update(name, role=role[1])
        if sizes:
            rank = None if parameter.extents is None else len(parameter.extents)
            if rank == 0 or (parameter.is_assumed_shape and rank != len(sizes)):
                raise Refusal(f"{subject} has {len(sizes)} extents, but its rank is {rank}.")
            dtype = "int8" if parameter.dtype == STRING else parameter.dtype
            self._update(name, extents=tuple(sizes), dtype=dtype)
        elif parameter.extents is None:
            self._update(name, extents=())
        return name

    def _find_static(self, mentioned: set[str]) -> list[str]:
        sizes = [size for each in self.parameters.values() for size in each.extents or ()]
        used = [*(size for size in sizes if size is not None), *self._formulas.values()]
        needed = {leaf for size in used for leaf in leaves(size) if isinstance(leaf, str)}
        if unknown := needed - self.parameters.keys():
            raise Refusal(f"{min(unknown)!r} is none of its parameters, {list(self.parameters)}.")
        self._infer_roles(self.parameters.keys() - mentioned - needed)
        static = []
        for name, each in self.parameters.items():
            is_read = each.role in ("in", None)
            if each.dtype == STRING:
                if not is_read or (each.role is None and not self.declaration.is_fortran):
                    raise Refusal(
                        f"its {_noun(each)} is a string that it may write. If it only reads it, "
                        f'or you need not see what it writes, pass parameters={{"{name}": "in"}}.'
                    )
            elif name in needed or name in self._formulas:
                if not (each.is_integer and is_read) or each.extents:
                    raise Refusal(
                        f"extents depend on {name!r}, so it must be one integer that the routine "
                        f'only reads. If it is, pass parameters={{"{name}": "= ..."}} or "in".'
                    )
            elif not (each.is_integer and is_read and each.extents == ()) or name in mentioned:
                continue
            static.append(name)
        return static

    def _infer_roles(self, names: set[str]) -> None:
        self.inferred_outputs: list[str] = []
        for name, each in self.parameters.items():
            if name in names:
                self._update(name, role=(role := inferred_role(each, self.declaration.is_fortran)))
                self.inferred_outputs += [name] * (role == "out" != each.role)

    def _require_roles_and_extents(self, given: Mapping[str, str]) -> None:
        lacking = {}
        for name, each in self.parameters.items():
            if name in self.static:
                continue
            sizes = (None,) if each.extents is None else each.extents
            if each.is_assumed_shape and each.role in ("in", "inout"):
                own = [("size", name, dim) for dim in range(len(sizes))]
                sizes = tuple(b if a is None else a for a, b in zip(sizes, own))
                self._update(name, extents=sizes)
            if each.role in (None, BOTH) or None in sizes:
                choices = {None: "in|out|inout|scratch", BOTH: "out|inout|scratch"}
                role = choices.get(each.role, str(each.role))
                role += "|status" * (each.is_integer and not each.extents and "|" in role)
                lacking[name] = role + (self.show(sizes) if None in sizes else "")
        if lacking:
            fold = str.lower if self.declaration.is_fortran else str
            lacking = {k: v for k, v in given.items() if fold(k) not in lacking} | lacking
            raise Refusal(
                "its declaration does not tell every role and extent. Fill in the rest, with no "
                f"extents for a single number: parameters={lacking}".replace("'", '"')
            )

    def _order_integers(self) -> None:
        shapes = {
            ("size", var.name, dim): size
            for var in self.inputs
            for dim, size in enumerate(var.extents)
            if not var.field
        }
        used = [*(size for var in self.variables for size in var.extents), *self._formulas.values()]
        for leaf in {leaf for size in used for leaf in leaves(size)} - {*shapes, *self.integers}:
            shown = extents.show(leaf, self.first_dim)
            raise Refusal(f"{shown} is no extent of an input, nor an integer parameter.")
        self.keywords += self.strings
        while open_ := [n for n in self.integers if n not in (*self.keywords, *self.computed)]:
            candidates = [(name, self._formulas[name]) for name in open_ if name in self._formulas]
            free = [name for name in open_ if name not in self._formulas]
            # Try an extent that is just `n` before one such as `n - 1`, since it gives `n`
            # directly.
            for shape, size in sorted(
                shapes.items(), key=lambda pair: not isinstance(pair[1], str)
            ):
                candidates += [(name, extents.solve(size, name, shape)) for name in free]
            for name, formula in candidates:
                if formula is not None and not set(leaves(formula)) & set(open_):
                    self.computed[name] = formula
                    break
            else:
                if not free:
                    raise Refusal(f"the expressions for {open_} depend on each other.")
                self.keywords.append(free[0])


def _noun(parameter: Parameter) -> str:
    return "return value" if parameter.name == RETURN else f"parameter {parameter.name!r}"


def _variables(parameter: Parameter) -> list[Variable]:
    if parameter.dtype == STRUCT and parameter.extents:
        raise Refusal(f"its {_noun(parameter)} is an array of structs, and that is out of scope.")
    fields = sorted((field for field, _ in parameter.fields), key=lambda field: field.name)
    return [
        Variable(
            parameter.name,
            each.name if fields else "",
            parameter.role or "",
            np.dtype(each.dtype),
            np.dtype(bool if each.is_logical else each.dtype),
            each.extents or (),
        )
        for each in fields or [parameter]
    ]
