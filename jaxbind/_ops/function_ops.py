"""The ops of `bind` and `linear`: from pytrees of arguments to a form."""

import abc
import dataclasses
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from .._base.array_types import Types
from .._base.jax_compat import TreeDef, x64_enabled
from .._base.kwargs import FrozenKwargs, Kwargs, capture
from .._base.static import freeze
from .._derivatives import differences
from .._derivatives.forms import Nonlinear
from .._derivatives.jax_rule import JaxRule
from .._kernels import tree_function as conventions
from .._kernels.code import NativeCode, PythonCall
from .._kernels.definition import Definition
from .._kernels.registry import KernelSpec
from .._kernels.results import leaf_names
from .._kernels.tree_function import Structure, has_parameter
from .._primitive.batching import STRATEGIES, FullCotangent, Strategy
from .._primitive.call import Call, unbatched_call
from .._primitive.form import Form, Rule, Slot, SlotPlan
from . import outputs
from .offsets import guard_for
from .op import Op, Recipe, fixed_barrier

_MISSING = {
    "jvp": "has no jvp, which forward mode needs (jax.jvp, jacfwd, lax.custom_root). Pass jvp=, "
    "jax_jvp= or finite_differences=True to jaxbind.bind.",
    "vjp": "has no vjp, which reverse mode needs (jax.grad, jax.vjp, jacrev). Pass vjp=, jax_jvp= "
    "or finite_differences=True to jaxbind.bind.",
    "transpose": "has no transpose, which reverse mode needs (jax.grad, jax.vjp, jacrev). Pass "
    "transpose= or adjoint= to jaxbind.linear.",
}


class FunctionDefinition(Definition):
    def __init__(
        self,
        codes: Mapping[str, Any],
        inplace: bool,
        finite_differences: bool | float = False,
        **options: Any,
    ) -> None:
        super().__init__(codes, **options)
        self.inplace = inplace
        self.finite_differences = differences.validate(finite_differences, self.label)

    def python_call(self, spec: KernelSpec) -> PythonCall:
        if differences.serves(spec):
            return differences.python_call(self, spec, self.finite_differences)
        return conventions.python_call(self.function(spec.role), spec, self.inplace)

    def reserved_kwargs(self) -> set[str]:
        reserved = {"out", "into"} if self.inplace else set()
        for role, name in (("vjp", "needed"), ("transpose", "like")):
            if has_parameter(self.codes.get(role), name):
                reserved.add(name)
        return reserved


@dataclasses.dataclass(frozen=True)
class _Signature:
    """One op with one set of argument types and kwargs. Forms hold this, and never the op."""

    definition: FunctionDefinition
    batching: Strategy
    structure: Structure
    kwargs: FrozenKwargs
    arguments: Types
    results: Types
    is_doubtful: bool  # the result was guessed to have no floats, though the arguments have some

    def spec(self, role: str, n_primals: int) -> KernelSpec:
        return KernelSpec(role, self.kwargs, n_primals, structure=freeze(tuple(self.structure)))

    def kernel(self, spec: KernelSpec, **details: Any) -> SlotPlan:
        is_given = spec.role in self.definition.codes
        missing = None if is_given else f"{self.definition.label} {_MISSING[spec.role]}"
        batching = self.batching
        if batching is STRATEGIES["expand_dims"] and spec.role in ("vjp", "transpose"):
            batching = FullCotangent()
        return SlotPlan(spec, batching, missing, **details)

    def not_differentiable(self, leaves: Sequence[int]) -> dict[int, str]:
        """For a call whose operands are these leaves."""
        names, label = leaf_names(self.structure.arguments, "args"), self.definition.label
        not_differentiable = {}
        for i, leaf in enumerate(leaves):
            if leaf not in self.structure.wrt:
                not_differentiable[i] = fixed_barrier(
                    label, names[leaf], "take its position out of fixed="
                )
            elif self.is_doubtful:
                # Under jit, XLA may drop f, and with it the error that a float result would get.
                not_differentiable[i] = (
                    f"{label}: its result is taken to be {', '.join(map(str, self.results))}, so "
                    f"its derivative by {names[leaf]} would be zero. Describe the result with out=."
                )
        return not_differentiable


@dataclasses.dataclass(frozen=True)
class Traced:
    call: Call
    leaves: Sequence[int] | None  # the leaf of each operand, if they are not in order
    result: TreeDef


class FunctionOp(Op):
    _definition: FunctionDefinition

    def __init__(
        self,
        definition: FunctionDefinition,
        recipe: Recipe,
        out: Any,
        residuals: Any,
        fixed: int | Sequence[int],
        batching: str,
    ) -> None:
        label = definition.label
        if not isinstance(batching, str) or batching not in STRATEGIES:
            raise ValueError(
                f"{label}: batching must be one of {list(STRATEGIES)}, not {batching!r}."
            )
        try:
            positions: Any = [fixed] if isinstance(fixed, numbers.Integral) else fixed
            self._fixed = tuple(map(operator.index, positions))
        except TypeError:
            raise TypeError(
                f"{label}: fixed must hold argument positions, not {fixed!r}."
            ) from None
        outputs.validate(definition, out, "out", definition.inplace)
        outputs.validate(definition, residuals, "residuals", definition.inplace)
        self._out, self._residuals, self._batching = out, residuals, STRATEGIES[batching]
        super().__init__(definition, recipe)
        self._resemble(definition.codes["f"])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frozen = capture(kwargs, self._definition.label) if kwargs else ()
        leaves, tree = jax.tree.flatten(args)
        avals = self._avals(leaves)
        key = (tree, avals, frozen, x64_enabled())
        traced = self._signatures.find(key) or self._signatures.add(
            key, self._trace(self._signature(tree, avals, frozen))
        )
        if traced.leaves is not None:
            leaves, avals = (
                [leaves[i] for i in traced.leaves],
                tuple(avals[i] for i in traced.leaves),
            )
        results = traced.call.bind(leaves, avals)
        return traced.result.unflatten(results[: traced.result.num_leaves])

    @abc.abstractmethod
    def _trace(self, signature: _Signature) -> Traced: ...

    def _signature(self, tree: TreeDef, avals: Sequence[Any], kwargs: FrozenKwargs) -> _Signature:
        definition, label = self._definition, self._definition.label
        if clashes := kwargs and definition.reserved_kwargs() & dict(kwargs).keys():
            raise TypeError(f"{label}: jaxbind sets the kwarg {min(clashes)} itself. Rename yours.")
        arguments = self._types(avals, leaf_names(tree, "args"))
        trees = tree.children()
        free = self._free_positions(len(trees))
        owners = [position for position, each in enumerate(trees) for _ in range(each.num_leaves)]
        wrt = tuple(i for i, array in enumerate(arguments) if owners[i] in free and array.inexact)

        out = self._out
        if out is None and not free:
            raise TypeError(
                f"{label} has no argument that is not fixed. Describe its result: out=."
            )
        if out is None:
            out = _argument(free[0])
        codes = [code for each in definition.platforms.values() for code in each.values()]
        is_native = any(isinstance(code, NativeCode) for code in codes)
        narrow = not (definition.inplace or is_native)
        described = outputs.Outputs(definition, tree, arguments, kwargs, narrow)
        results, result = described.describe("out", out, None if self._residuals is None else 0)
        if not results:
            raise ValueError(
                f"{label} has no results, and JAX may drop a call without any. Return an array, "
                "or use jax.debug.callback for a side effect."
            )
        gives, output = tuple(i for i, array in enumerate(results) if array.inexact), result
        if self._residuals is not None:
            more, residuals = described.describe("residuals", self._residuals, 1)
            results, output = results + more, jax.tree_util.treedef_tuple((result, residuals))
        structure = Structure(tree, free, wrt, output, result, gives)
        is_guessed = self._out is None or (outputs.is_infer(self._out) and self._has_rule())
        return _Signature(
            definition,
            self._batching,
            structure,
            kwargs,
            arguments,
            results,
            is_guessed and not gives,
        )

    def _has_rule(self) -> bool:
        return len(self._definition.codes) > 1 or bool(self._definition.finite_differences)

    def _free_positions(self, count: int) -> tuple[int, ...]:
        if outside := [position for position in self._fixed if not -count <= position < count]:
            raise TypeError(
                f"{self._definition.label} has position {outside[0]} in fixed=, but got {count} "
                "positional arguments. Pass arrays by position."
            )
        fixed = {position % count for position in self._fixed}
        return tuple(position for position in range(count) if position not in fixed)


def _argument(position: int) -> Callable[..., Any]:
    return lambda *args, **kwargs: args[position]


class BoundOp(FunctionOp):
    def __init__(
        self,
        definition: FunctionDefinition,
        recipe: Recipe,
        out: Any,
        residuals: Any,
        fixed: int | Sequence[int],
        batching: str,
        jax_jvp: Callable[..., Any] | None,
    ) -> None:
        self._jax_jvp = jax_jvp
        super().__init__(definition, recipe, out, residuals, fixed, batching)

    def _has_rule(self) -> bool:
        return self._jax_jvp is not None or super()._has_rule()

    def _trace(self, signature: _Signature) -> Traced:
        definition, structure = self._definition, signature.structure
        arguments, results = signature.arguments, signature.results
        spec = signature.spec("f", len(arguments))
        rule: Rule
        if self._jax_jvp is not None:
            kwargs = Kwargs(signature.kwargs)
            rule = JaxRule(self._jax_jvp, definition.label, structure, kwargs, arguments, results)
        else:
            rule = Nonlinear(
                definition,
                arguments,
                results,
                spec,
                differences.TangentIndices(structure.wrt, structure.gives, takes_results=True),
                signature.kernel,
                bool(definition.finite_differences),
                "Pass jax_jvp= for any order, or finite_differences=True for the second.",
            ).rule()
        slot = Slot(results, lambda: signature.kernel(spec))
        form = Form(
            definition,
            arguments,
            (slot,),
            signature.not_differentiable(range(len(arguments))),
            rule,
        )
        return Traced(unbatched_call(form), None, structure.result)


class LinearOp(FunctionOp):
    def __init__(
        self,
        definition: FunctionDefinition,
        recipe: Recipe,
        out: Any,
        fixed: int | Sequence[int],
        batching: str,
        is_adjoint: bool,
    ) -> None:
        self._is_adjoint = is_adjoint
        super().__init__(definition, recipe, out, None, fixed, batching)

    def _trace(self, signature: _Signature) -> Traced:
        structure, arguments = signature.structure, signature.arguments
        known = [i for i in range(len(arguments)) if i not in structure.wrt]
        leaves = [*known, *structure.wrt]
        forward = signature.kernel(
            signature.spec("f", len(arguments)),
            order=tuple(leaves.index(i) for i in range(len(arguments))),
        )
        backward = signature.kernel(
            signature.spec("transpose", len(known)),
            order=(*range(len(known)), *(len(known) + i for i in structure.gives)),
            conjugated=self._is_adjoint,
        )
        slots = (
            Slot(tuple(arguments[i] for i in structure.wrt), lambda: backward),
            Slot(signature.results, lambda: forward),
        )
        trees = structure.arguments.children()
        n_free_leaves = sum(trees[position].num_leaves for position in structure.free)
        form = Form(
            self._definition,
            tuple(arguments[i] for i in known),
            slots,
            signature.not_differentiable(leaves),
            offset_guard=guard_for(self._definition)
            if n_free_leaves > len(structure.wrt)
            else None,
        )
        return Traced(unbatched_call(form), leaves if known else None, structure.result)
