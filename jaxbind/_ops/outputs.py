"""Works out the types of a function's results, from `out=` and `residuals=`."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .. import _extension
from .._base.array_types import Arrays, ArrayType, Types, declared_type, implied_dtype
from .._base.jax_compat import TreeDef
from .._base.kwargs import FrozenKwargs, Kwargs
from .._base.trees import leaf_names
from .._kernels.definition import Definition
from .._kernels.layout import invoke
from .._kernels.python.device_arrays import ForeignArray
from .._kernels.python.keys import generators_for
from .._kernels.python.object_state import holds_tracer
from .._kernels.python.python_code import Copies, PythonCode
from .._kernels.python.result_objects import describe, is_result_object, remedy_for
from .._kernels.role import F
from .._kernels.spec import KernelSpec

_EXAMPLE = "out=lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype)"


def is_infer(description: object) -> bool:
    return isinstance(description, str) and description == "infer"


class Outputs:
    """Finds the result types for one signature.

    `keys` maps the position of each PRNG key among the leaves to its type. `arguments` has the type
    of the key's data there.
    """

    def __init__(
        self,
        definition: Definition,
        tree: TreeDef,
        arguments: Types,
        kwargs: FrozenKwargs,
        keys: Mapping[int, ArrayType],
    ) -> None:
        self._definition, self._tree, self._arguments = definition, tree, arguments
        self._frozen, self._kwargs, self._keys = kwargs, Kwargs(kwargs), keys
        # jaxbind casts the results that a function returns, so with x64 off a declared 64-bit dtype
        # can be narrowed to 32 bits. That is not possible for code that writes into buffers.
        self._narrow = all(code.returns_results for code in definition.given_codes())

    def declared_by_code(self) -> Any:
        return self._definition.f.result_types(self._structs(), self._kwargs.fresh())

    def refuse_traced_closure(self) -> None:
        """JAX cannot see what `f` closes over, and may drop the very call that would fail on it.

        The derivative with respect to such a value would then be zero. `f` may hold one without
        using it, so only a trial can tell.
        """
        f = self._definition.f
        if f.returns_results and not self._definition.workers and holds_tracer(f.function):
            try:
                self._trial_result  # noqa: B018
            except (TypeError, ValueError) as error:
                if re.search(r"(Tracer\w*|ConcretizationType)Error", str(error)):
                    raise TypeError(
                        f"{self._definition.label}: f closes over a value that JAX is tracing. "
                        "Pass it as a positional argument."
                    ) from error

    def _structs(self) -> Any:
        types = [self._keys.get(i, array) for i, array in enumerate(self._arguments)]
        return self._tree.unflatten([array.struct() for array in types])

    def describe(self, keyword: str, description: Any, part: int | None) -> tuple[Types, TreeDef]:
        """`part` is the place in the pair (result, residuals), if `f` returns one."""
        subject = f"{self._definition.label}: {keyword}"
        if is_infer(description):
            description = self._trial_result if part is None else self._trial_pair[part]
            if not part:
                self._refuse_empty(description)
        elif callable(description):
            try:
                description = description(*self._structs(), **self._kwargs.fresh())
            except Exception as error:
                error.add_note(f"{subject} raised this. It gets shapes and dtypes, not values.")
                raise
        leaves, tree = jax.tree.flatten(description)
        types = []
        for leaf, name in zip(leaves, leaf_names(tree, subject)):
            if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")) or isinstance(leaf, type):
                raise TypeError(
                    f"{name} is {leaf!r}, but must have a shape and a dtype, as in {_EXAMPLE}."
                )
            types.append(declared_type(leaf.shape, leaf.dtype, name, narrow=self._narrow))
        return tuple(types), tree

    def _refuse_empty(self, inferred: Any) -> None:
        """XLA never runs an op for an empty result, so no later call would notice a wrong size."""
        if any(0 in array.shape for array in self._arguments):
            return
        leaves, tree = jax.tree.flatten(inferred)
        for leaf, name in zip(leaves, leaf_names(tree, "result")):
            if 0 in leaf.shape:
                raise ValueError(
                    f'{self._definition.label}: out="infer" ran f on zeros, and its {name} was '
                    f"empty ({ArrayType.of(leaf)}). Its size seems to depend on the values, but "
                    f"JAX needs a fixed size. Give that with out=, as in {_EXAMPLE}, and let f pad "
                    "or cut its result to it."
                )

    @property
    def _trial_pair(self) -> Any:
        pair = self._trial_result
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(
                f"{self._definition.label} has residuals, so f must return (result, residuals)."
            )
        return pair

    @functools.cached_property
    def _trial_result(self) -> Any:
        definition = self._definition
        assert isinstance(definition.f, PythonCode)
        spec = KernelSpec(F, (), argument_tree=self._tree, keys=tuple(self._keys))
        trial = functools.partial(_trial, definition.f, self._tree, spec.keys, self._frozen)
        try:
            zeros = [np.zeros(*array) for array in self._arguments]
            if definition.workers:
                found = definition.workers.evaluate(trial, zeros, spec)
            else:
                found = _evaluate_here(definition, trial, zeros, spec)
        except (RuntimeError, TypeError) as error:  # TypeError: a size is symbolic
            raise ValueError(
                f'{self._definition.label}: out="infer" could not run f on zeros. If the zeros are '
                f"the cause, describe the result, as in {_EXAMPLE}. The trial: {error}"
            ) from None
        if isinstance(found, _NotArrays):
            raise TypeError(f"{definition.label}: {found.message}")
        return found


@dataclasses.dataclass(frozen=True)
class _NotArrays:
    """What the trial returns if `f` ran well, but returned something else than arrays."""

    message: str


def _trial(
    f: PythonCode, tree: TreeDef, keys: Sequence[int], kwargs: FrozenKwargs, args: Arrays
) -> Any:
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        returned = f.trial(tree.unflatten(generators_for(args, keys)), Kwargs(kwargs).fresh())
    if returned is None:
        raise TypeError("f returned None")
    for path, value in jax.tree.leaves_with_path(returned, is_result_object):
        if is_result_object(value):
            name = f"result{jax.tree_util.keystr(path)}"
            return _NotArrays(f"its {name} is {describe(value)}. {remedy_for(value)}")

    def type_of(value: Any) -> jax.ShapeDtypeStruct:
        is_on_gpu = hasattr(value, "__cuda_array_interface__")
        array: Any = ForeignArray(value) if is_on_gpu else np.asarray(value)
        return jax.ShapeDtypeStruct(
            array.shape, implied_dtype(array.dtype, [x.dtype for x in args])
        )

    return jax.tree.map(type_of, returned)


def _evaluate_here(
    definition: Definition, function: Callable[[Arrays], Any], args: Arrays, spec: KernelSpec
) -> Any:
    """Runs `function` in this process, wrapped in a kernel so that it holds the op's lock."""
    found = []
    kernel = _extension.python_kernel(
        definition.traits(definition.f, spec, False),
        _extension.Convention.BUFFERS,
        lambda out, args, _: found.append(function(args)),
        None,
        0,
        Copies.ALL,
    )
    invoke(kernel, args, [])
    return found[0]


def validate(definition: Definition, description: object, keyword: str) -> None:
    subject = f"{definition.label}: {keyword}"
    if isinstance(description, str) and not is_infer(description):
        raise ValueError(f'{subject} must be "infer", a function or a pytree, not {description!r}.')
    if is_infer(description) and not definition.f.returns_results:
        raise ValueError(
            f'{subject}="infer" needs a Python function that returns its result. Describe the '
            f"result instead, as in {_EXAMPLE}."
        )
