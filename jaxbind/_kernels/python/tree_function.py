"""The Python functions of `bind`, `linear` and `elementwise`, which take and return pytrees."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..._base.array_types import Arrays
from ..._base.errors import ends_the_call
from ..._base.kwargs import Kwargs
from ..._extension import Convention
from ..role import JVP, TRANSPOSE, VJP, F, Role
from ..spec import KernelSpec, scattered
from .batching_function import Batcher, call_batched
from .keys import with_generators
from .python_code import PythonCall, UserFunction, has_parameter
from .results import Store, result_and_residuals

# jaxbind passes these keywords to a function that has a parameter of that name.
_OPTIONAL_PARAMETERS = {F: ["need_residuals"], VJP: ["needed"], TRANSPOSE: ["like", "needed"]}


class TreeFunction(UserFunction):
    declared_by = "out="
    takes_keys = True

    def __init__(
        self,
        function: Callable[..., Any],
        role: Role,
        inplace: bool = False,
        batcher: Batcher | None = None,
    ) -> None:
        super().__init__(function)
        self.returns_results, self._batcher = not inplace, batcher
        keyword = "into" if role.order else "out"
        self.reserved_kwargs = frozenset(("out", "into") if inplace else ())
        for name in _OPTIONAL_PARAMETERS.get(role, ()):
            if has_parameter(function, name):
                self.reserved_kwargs |= {name}
        if inplace:
            self.unwritten_remedy = (
                f"With inplace=True the return value is ignored, and `{keyword} = result` only "
                f"renames. Write into the array: {keyword}[...] = result"
            )

    def python_call(self, spec: KernelSpec) -> PythonCall:
        adapters = {F: self._f, JVP: self._jvp, VJP: self._vjp, TRANSPOSE: self._transpose}
        return adapters[spec.role](self.bound(spec), spec)

    def trial(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        more = {"need_residuals": True} if "need_residuals" in self.reserved_kwargs else {}
        return self.function(*args, **kwargs, **more)

    def bound(self, spec: KernelSpec) -> Callable[..., Any]:
        """The function with its kwargs, for arrays with the batch axes of this spec."""
        function, batcher = Kwargs(spec.kwargs).applied_to(self.function), self._batcher
        if "need_residuals" in self.reserved_kwargs:
            # A batching function may refuse a result of None.
            is_needed = spec.needs_residuals or spec.batch_rank > 0
            function = functools.partial(function, need_residuals=is_needed)
        function = with_generators(function, spec)
        if not (batcher and spec.batch_rank):
            return function
        return lambda *args, **more: call_batched(
            batcher, functools.partial(function, **more), args, spec.batch_rank
        )

    def _flat_call(self, function: Callable[..., Any], store: Any) -> PythonCall:
        convention = Convention.RETURNS if self.returns_results else Convention.IN_PLACE
        return PythonCall(function, store, convention)

    def _with_needed(self, rule: Callable[..., Any], store: "_CotangentStore") -> Any:
        if "needed" not in self.reserved_kwargs:
            return rule
        return functools.partial(rule, needed=tuple(bool(outputs) for _, outputs in store.entries))

    def _f(self, f: Callable[..., Any], spec: KernelSpec) -> PythonCall:
        store = Store(spec.output_tree, "result", declared_by=self.declared_by)
        if _is_flat(spec):
            return self._flat_call(f, store)
        arguments, output = spec.argument_tree.unflatten, spec.output_tree.unflatten

        def in_place(out: Arrays, args: Arrays, _: None) -> None:
            f(*arguments(args), out=output(out))

        def returning(out: Arrays, args: Arrays, _: None) -> None:
            store(f(*arguments(args)), out)

        has_residuals = spec.output_tree != spec.result_tree
        if spec.needs_residuals or not (has_residuals and self.returns_results):
            return PythonCall(returning if self.returns_results else in_place)
        store = Store(spec.result_tree, "result", declared_by=self.declared_by)
        return PythonCall(
            lambda out, args, _: store(result_and_residuals(f(*arguments(args)))[0], out)
        )

    def _jvp(self, jvp: Callable[..., Any], spec: KernelSpec) -> PythonCall:
        store = Store(spec.result_tree, "tangent", spec.diff_results)
        return self._rule_call(jvp, store, spec)

    def _vjp(self, vjp: Callable[..., Any], spec: KernelSpec) -> PythonCall:
        store = _CotangentStore(spec, is_bare=False)
        return self._rule_call(self._with_needed(vjp, store), store, spec)

    def _rule_call(self, rule: Callable[..., Any], store: Any, spec: KernelSpec) -> PythonCall:
        """A jvp maps the arguments' tangents to the result's, and a vjp goes the other way."""
        has_all_seeds = spec.diff_arguments == spec.free and spec.diff_results == (0,)
        if self.returns_results and not spec.on_device and _is_flat(spec) and has_all_seeds:
            return PythonCall(rule, store, Convention.VJP if spec.role == VJP else Convention.JVP)
        sides = (spec.free_arguments, spec.result_tangent)
        seed_trees, output_trees = reversed(sides) if spec.role == VJP else sides

        def run(out: Arrays, args: Arrays, _: None) -> None:
            arguments, output, seeds = _primals(spec, args)
            if self.returns_results:
                store(rule(arguments, output, seed_trees(seeds)), out)
            else:
                rule(arguments, output, seed_trees(seeds), into=output_trees(out))

        return PythonCall(run)

    def _transpose(self, transpose: Callable[..., Any], spec: KernelSpec) -> PythonCall:
        is_bare, takes_like = len(spec.free) == 1, "like" in self.reserved_kwargs
        store = _CotangentStore(spec, is_bare=is_bare)
        transpose = self._with_needed(transpose, store)
        if _is_flat(spec) and is_bare and not takes_like:
            return self._flat_call(transpose, store)
        known = [i for i in range(spec.argument_tree.num_leaves) if i not in spec.diff_arguments]

        def linear_arguments(leaves: Sequence[Any]) -> Any:
            trees = spec.free_arguments(leaves)
            return trees[0] if is_bare else trees

        def run(out: Arrays, args: Arrays, _: None) -> None:
            arguments = scattered(spec.argument_tree, known, args[: len(known)])
            fixed = [tree for position, tree in enumerate(arguments) if position not in spec.free]
            cotangent = spec.result_tangent(args[len(known) :])
            extra = {}
            if takes_like:
                extra["like"] = linear_arguments(
                    [_struct(a.shape[spec.batch_rank :], a.dtype) for a in out]
                )
            if self.returns_results:
                store(transpose(*fixed, cotangent, **extra), out)
            else:
                transpose(*fixed, cotangent, out=linear_arguments(out), **extra)

        return PythonCall(run)


def _is_flat(spec: KernelSpec) -> bool:
    """Whether arrays go in and one array comes out, which the extension serves by itself."""
    trees = [*spec.argument_tree.children(), spec.output_tree]
    return all(tree.num_nodes == tree.num_leaves == 1 for tree in trees)


def _primals(spec: KernelSpec, args: Arrays) -> tuple[Any, Any, Arrays]:
    """A rule's `args` and `out`, and the arrays that follow them."""
    n_known = spec.n_primals + spec.n_results
    arguments = spec.argument_tree.unflatten(args[: spec.n_primals])
    return arguments, spec.output_tree.unflatten(args[spec.n_primals : n_known]), args[n_known:]


class _CotangentStore:
    """Stores one pytree for each argument not fixed. Those that are not needed may be anything."""

    def __init__(self, spec: KernelSpec, *, is_bare: bool) -> None:
        trees = spec.argument_tree.children()
        starts = np.cumsum([0, *(tree.num_leaves for tree in trees)])
        needed = spec.needed or [True] * len(spec.diff_arguments)
        self.entries: list[tuple[Store, list[int]]] = []
        for entry, position in enumerate(spec.free):
            leaves = range(starts[position], starts[position + 1])
            outputs = [
                k for k, leaf in enumerate(spec.diff_arguments) if leaf in leaves and needed[k]
            ]
            kept = [spec.diff_arguments[k] - leaves.start for k in outputs]
            root = "cotangent" if is_bare else f"cotangents[{entry}]"
            self.entries.append((Store(trees[position], root, kept, take_real=True), outputs))
        self.is_bare = is_bare

    def __call__(self, returned: Any, out: Arrays) -> None:
        if self.is_bare:
            returned = (returned,)
        elif not isinstance(returned, tuple | list) or len(returned) != len(self.entries):
            came = type(returned).__name__
            came += f" of {len(returned)}" if isinstance(returned, tuple | list) else ""
            error = TypeError(
                f"expected a tuple of {len(self.entries)}, with one cotangent for each argument "
                f"that is not fixed, got {came}. For a single one: return (cotangent,)"
            )
            raise ends_the_call(error)
        for value, (store, outputs) in zip(returned, self.entries):
            if outputs:
                store(value, [out[k] for k in outputs])


@functools.lru_cache(maxsize=256)
def _struct(shape: tuple[int, ...], dtype: np.dtype) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)
