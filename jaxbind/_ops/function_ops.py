"""The ops of `bind` and `linear`: from pytrees of arguments to a form."""

import abc
import dataclasses
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax

from .._base.array_types import ArrayType
from .._base.jax_compat import TreeDef, x64_mode
from .._base.kwargs import FrozenKwargs, Kwargs
from .._base.trees import leaf_names
from .._derivatives.forms import Signature, derivative_form
from .._derivatives.jax_rule import JaxRule
from .._kernels.code import Code, IgnoresResults, ReservesKwargs
from .._kernels.definition import Definition
from .._kernels.python.objects import TOKEN
from .._kernels.role import JVP, TRANSPOSE, VJP, F
from .._kernels.spec import KernelSpec
from .._primitive.batching import SEQUENTIAL, STRATEGIES, Leading, Strategy
from .._primitive.call import Call, unbatched_call
from .._primitive.form import Form, Slot, SlotPlan
from . import outputs
from .key_arguments import KeyArguments
from .offsets import guard_for
from .op import Bind, PreparedOp, Recipe, fixed_reason

_MISSING = {
    JVP: "has no jvp, which forward mode needs (jax.jvp, jacfwd, custom_root's residual). Pass "
    "jvp=, jax_jvp= or finite_differences=True to jaxbind.bind.",
    VJP: "has no vjp, which reverse mode needs (jax.grad, jax.vjp, jacrev). Pass vjp=, jax_jvp= "
    "or finite_differences=True to jaxbind.bind.",
    TRANSPOSE: "has no transpose, which reverse mode needs (jax.grad, jax.vjp, jacrev). Pass "
    "transpose= or adjoint= to jaxbind.linear.",
}


@dataclasses.dataclass(frozen=True)
class _TreeSignature(Signature):
    batching: Strategy

    def plan(self, spec: KernelSpec) -> SlotPlan:
        missing, batching = None, self.batching
        if not self.definition.codes(spec.role, spec.source):
            missing = f"{self.definition.label} {_MISSING.get(spec.role, f'has no {spec.role}.')}"
        if batching is STRATEGIES["expand_dims"] and spec.role.is_reverse:
            batching = Leading(broadcasts_seeds=True)
        # Each row gets its own generator, so that its random numbers do not depend on other rows.
        if spec.keys:
            batching = SEQUENTIAL
        return SlotPlan(spec, batching, missing)


@dataclasses.dataclass(frozen=True)
class PreparedCall:
    """What an op caches for one signature.

    Attributes:
        call: The primitive's parameter.
        leaves: For each operand, the index of its leaf among the arguments. None if in order.
        result: The pytree of the result. Residuals follow its leaves.
        keys: The arguments that are PRNG keys, if there are any.
    """

    call: Call
    leaves: Sequence[int] | None
    result: TreeDef
    keys: KeyArguments | None = None


class FunctionOp(PreparedOp):
    def __init__(
        self,
        definition: Definition,
        recipe: Recipe,
        out: Any,
        residuals: Any,
        fixed: int | Sequence[int],
    ) -> None:
        label, batching = definition.label, definition.batching
        try:
            positions: Any = [fixed] if isinstance(fixed, numbers.Integral) else fixed
            self._fixed = tuple(map(operator.index, positions))
        except TypeError:
            raise TypeError(
                f"{label}: fixed must hold argument positions, not {fixed!r}."
            ) from None
        outputs.validate(definition, out, "out")
        outputs.validate(definition, residuals, "residuals")
        self._out, self._residuals = out, residuals
        self._batching = Leading(tells_rank=True) if callable(batching) else STRATEGIES[batching]
        super().__init__(definition, recipe)
        self._resemble(definition.f.function)

    def _apply(self, args: tuple[Any, ...], frozen: FrozenKwargs, bind: Bind) -> Any:
        leaves, tree = jax.tree.flatten(args)
        avals = self._avals(leaves)
        key = (tree, avals, frozen, x64_mode())
        prepared = self._signatures.find(key) or self._signatures.add(
            key, self._prepared_for(tree, leaves, frozen)
        )
        if prepared.keys is not None:
            leaves = prepared.keys.unwrapped(leaves)
            avals = self._avals(leaves)
        if prepared.leaves is not None:
            leaves, avals = (
                [leaves[i] for i in prepared.leaves],
                tuple(avals[i] for i in prepared.leaves),
            )
        results = bind(prepared.call, leaves, avals)
        return prepared.result.unflatten(results[: prepared.result.num_leaves])

    def _prepared_for(
        self, tree: TreeDef, leaves: Sequence[Any], kwargs: FrozenKwargs
    ) -> PreparedCall:
        keys = KeyArguments(self._definition, tree, leaves)
        signature = self._signature(tree, keys.operand_types, kwargs, keys.types)
        prepared = self._prepare(signature, keys)
        return dataclasses.replace(prepared, keys=keys if keys.types else None)

    @abc.abstractmethod
    def _prepare(self, signature: Signature, keys: KeyArguments) -> PreparedCall: ...

    def _signature(
        self,
        tree: TreeDef,
        avals: Sequence[Any],
        kwargs: FrozenKwargs,
        keys: Mapping[int, ArrayType],
    ) -> Signature:
        definition, label = self._definition, self._definition.label
        if clashes := _reserved_kwargs(definition.given_codes()) & dict(kwargs).keys():
            raise TypeError(f"{label}: jaxbind sets the kwarg {min(clashes)} itself. Rename yours.")
        names = leaf_names(tree, "args")
        arguments = self._types(avals, names)
        trees = tree.children()
        free = self._free_positions(len(trees))
        owners = [position for position, each in enumerate(trees) for _ in range(each.num_leaves)]
        diff_arguments = tuple(
            i for i, array in enumerate(arguments) if owners[i] in free and array.inexact
        )

        described = outputs.Outputs(definition, tree, arguments, kwargs, keys)
        described.refuse_traced_closure()
        out = described.declared_by_code() if self._out is None else self._out
        is_guessed = out is None or (outputs.is_infer(out) and self._has_rule())
        if out is None:
            with_key = {owners[leaf] for leaf in keys}
            if not (candidates := [position for position in free if position not in with_key]):
                raise TypeError(
                    f"{label} has no argument that is not fixed{' and holds no key' * bool(keys)}. "
                    "Describe its result: out=."
                )
            out = _argument(candidates[0])
        results, result = described.describe("out", out, None if self._residuals is None else 0)
        if not results:
            raise ValueError(
                f"{label} has no results, and JAX may drop a call without any. Return an array, "
                "or use jax.debug.callback for a side effect."
            )
        diff_results, output = tuple(i for i, array in enumerate(results) if array.inexact), result
        if self._residuals is not None:
            more, residuals = described.describe("residuals", self._residuals, 1)
            results, output = results + more, jax.tree_util.treedef_tuple((result, residuals))
        spec = KernelSpec(F, kwargs, len(arguments), free=free, diff_arguments=diff_arguments)
        spec = spec.replace(argument_tree=tree, result_tree=result, output_tree=output)
        if self._declared:
            structs = tree.unflatten([array.struct() for array in arguments])
            spec = spec.replace(variant=self._declared.variant_key(structs, Kwargs(kwargs).fresh()))
        reasons = {}
        for leaf, name in enumerate(names):
            if leaf not in diff_arguments:
                reasons[leaf] = fixed_reason(label, name, "take its position out of fixed=")
            elif is_guessed and not diff_results:
                # The guessed result holds no floats. If f really returns floats, running it would
                # raise an error, but under jit XLA may never run it. So refuse now.
                reasons[leaf] = (
                    f"{label}: its result is taken to be {', '.join(map(str, results))}, so "
                    f"its derivative by {name} would be zero. Describe the result with out=."
                )
        spec = spec.replace(diff_results=diff_results, keys=tuple(keys))
        options = (reasons, self._rules_read_results(), self._batching)
        return _TreeSignature(definition, spec, arguments, results, *options)

    def _rules_read_results(self) -> bool:
        rules = [code for role in (JVP, VJP) for code in self._definition.codes_of(role).values()]
        return not rules or not all(isinstance(code, IgnoresResults) for code in rules)

    def _has_rule(self) -> bool:
        return any(map(self._definition.source_of, (JVP, VJP, TRANSPOSE)))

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
    def __init__(self, *options: Any, jax_jvp: Callable[..., Any] | None) -> None:
        self._jax_jvp = jax_jvp
        super().__init__(*options)

    def _has_rule(self) -> bool:
        return self._jax_jvp is not None or super()._has_rule()

    def _prepare(self, signature: Signature, keys: KeyArguments) -> PreparedCall:
        form = derivative_form(signature)
        if self._jax_jvp is not None:
            jax_jvp = keys.rule_with_keys(self._jax_jvp)
            form.rule = JaxRule(jax_jvp, signature, Kwargs(signature.spec.kwargs))
        result = signature.spec.result_tree
        form.has_token = self._residuals is TOKEN
        codes = self._definition.given[F].values()
        if form.has_token or "need_residuals" in _reserved_kwargs(codes):
            form.n_residuals = len(signature.results) - result.num_leaves
        return PreparedCall(unbatched_call(form, with_residuals=False), None, result)


class LinearOp(FunctionOp):
    def __init__(self, *options: Any, is_adjoint: bool) -> None:
        self._is_adjoint = is_adjoint
        super().__init__(*options)

    def _prepare(self, signature: Signature, keys: KeyArguments) -> PreparedCall:
        spec, arguments, linear = signature.spec, signature.arguments, signature.spec.diff_arguments
        known = [i for i in range(len(arguments)) if i not in linear]
        leaves = [*known, *linear]
        forward = dataclasses.replace(
            signature.plan_for(F), order=tuple(leaves.index(i) for i in range(len(arguments)))
        )
        backward = dataclasses.replace(
            signature.plan_for(TRANSPOSE, n_primals=len(known)),
            order=(*range(len(known)), *(len(known) + i for i in spec.diff_results)),
            conjugated=self._is_adjoint,
        )
        slots = (
            Slot(tuple(arguments[i] for i in linear), lambda: backward),
            Slot(signature.results, lambda: forward),
        )
        reasons = {leaves.index(i): why for i, why in signature.not_differentiable.items()}
        form = Form(self._definition, tuple(arguments[i] for i in known), slots, reasons)
        trees = spec.argument_tree.children()
        if sum(trees[position].num_leaves for position in spec.free) > len(linear):
            form.offset_guard = guard_for(self._definition)
        return PreparedCall(unbatched_call(form), leaves if known else None, spec.result_tree)


def _reserved_kwargs(codes: Iterable[Code]) -> set[str]:
    reserving = [code for code in codes if isinstance(code, ReservesKwargs)]
    return {name for code in reserving for name in code.reserved_kwargs}
