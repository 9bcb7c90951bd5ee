"""Functions that work on each element alone. Every axis is a batch axis of a scalar op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.array_types import ArrayType, declared_type, implied_dtype, is_complex
from .._base.jax_compat import x64_mode
from .._base.kwargs import FrozenKwargs, Kwargs, capture
from .._derivatives.autodiff import Autodiff
from .._derivatives.chain_rule import Derivative, elementwise_form
from .._derivatives.differences import Differences
from .._kernels.code import scalar_adapters
from .._kernels.definition import Definition, UserCode, label_of
from .._kernels.python import ufuncs
from .._kernels.python.python_code import has_parameter
from .._kernels.role import JVP, F
from .._kernels.spec import KernelSpec
from .._primitive.batching import ALL_ROWS, BROADCAST_ALL, DENSE_RUNS, SEQUENTIAL
from .._primitive.call_plan import CallPlan
from .._primitive.form import Form, Slot, SlotPlan
from .op import Op, Recipe
from .options import WorkersOption, define

Maker = TypeVar("Maker", bound=Callable[..., Any])


def from_old_pickle(f: UserCode, *, thread_safe: bool | None, **options: Any) -> Callable[..., Any]:
    """Takes the keywords of versions 2.0 and 2.1, in which `thread_safe=None` meant "auto"."""
    return elementwise(f, thread_safe="auto" if thread_safe is None else thread_safe, **options)


def _opening_old_pickles(make: Maker) -> Maker:
    """A pickle of version 2.1 calls the public function, with a keyword that only it has."""

    @functools.wraps(make)
    def either(*args: Any, **options: Any) -> Any:
        if "_autodiff" not in options:
            return make(*args, **options)
        autodiff = "enzyme" if options.pop("_autodiff") else None
        return from_old_pickle(*args, autodiff=autodiff, **options)

    return cast(Maker, either)


@_opening_old_pickles
def elementwise(
    f: UserCode,
    *,
    derivatives: Sequence[Derivative] | None = None,
    autodiff: Literal["enzyme"] | None = None,
    finite_differences: bool | float | Differences = False,
    dtype: Any = None,
    thread_safe: bool | Literal["auto"] | None = "auto",
    name: str | None = None,
    calls_jax: bool | None = None,
    workers: WorkersOption = None,
    on_error: Literal["raise", "nan"] = "raise",
    timeout: float | None = None,
) -> Callable[..., Any]:
    """Make a JAX operation of a function that works on each element alone, such as a ufunc.

    Arguments broadcast and promote as in JAX. A ufunc's compiled loop is called directly.

    Args:
        f: `f(*args, **kwargs)` gets arrays of one shape, and returns one, or a tuple of them.
        derivatives: For each argument, a JAX function of all arguments and kwargs that returns the
            partial derivative (a tuple for several results), or None where there is none. If it has
            a parameter `result`, it gets the op's result there. It may call this op. With complex
            arguments, `f` must be holomorphic.
        autodiff: `"enzyme"`, if `f` is a routine: the first and second derivatives that
            `derivatives` lacks are generated from its source.
        finite_differences: True, a `Differences` or a relative step. Differences then supply the
            first and second derivatives for the arguments whose `derivatives` entry is missing or
            None. All elements move at once.
        dtype: The result's dtype, a tuple of them, or a function of the arguments' dtypes. By
            default that of the ufunc's loop, or of the promoted arguments.
        thread_safe: Whether `f` may run on several threads at once. By default, if it is a ufunc.
        name: Shown in jaxprs, profiles and errors; lets an exported program find the op.
        calls_jax: Whether `f` calls JAX itself, as for `bind`.
        workers: As for `bind`, with each element as a row. So are `on_error` and `timeout`.

    Returns:
        The op. `op(*args, **kwargs)` returns an array, or a tuple of them.

    Raises:
        TypeError: `derivatives` is no list of functions and Nones.
        ValueError: `f` is a generalised ufunc, which works on whole axes.

    Example:
        >>> sinh = jaxbind.elementwise(np.sinh, derivatives=[jnp.cosh])
        >>> print(jax.grad(sinh)(0.0))
        1.0
    """
    recipe = functools.partial(elementwise, **locals())
    f = next(filter(None, (adapt(f) for adapt in scalar_adapters)), f)
    if isinstance(autodiff, Autodiff):
        raise TypeError(
            f"{label_of(f, name)}: an Autodiff differentiates a function of whole arrays. Use "
            "jaxbind.bind for it."
        )
    if thread_safe == "auto":
        thread_safe = isinstance(f, np.ufunc)
    options = recipe.keywords | {"thread_safe": thread_safe}
    definition = define({F: f}, ufuncs.ElementwiseFunction, options)
    # A Python function takes whole arrays, so it can get all the probes of differences in one call.
    if definition.f.returns_results:
        definition.batching = "broadcast_all"
    if isinstance(f, np.ufunc) and f.signature is not None:
        raise ValueError(
            f"{definition.label} works on whole axes ({f.signature}). Use jaxbind.bind for it."
        )
    is_sequence = isinstance(derivatives, tuple | list)
    if derivatives is not None and not (
        is_sequence and all(each is None or callable(each) for each in derivatives)
    ):
        raise TypeError(
            f"{definition.label}: derivatives must be a list with a function, or None, for each "
            f"argument, as in derivatives=[jnp.cos], not {derivatives!r}."
        )
    return ElementwiseOp(definition, recipe, derivatives, dtype)


def _scalar_dtype(result: jax.ShapeDtypeStruct) -> Any:
    if result.shape:
        raise TypeError(f"jaxbind.elementwise got code that returns {result}. Use jaxbind.bind.")
    return result.dtype


class ElementwiseOp(Op):
    def __init__(
        self,
        definition: Definition,
        recipe: Recipe,
        derivatives: Sequence[Derivative] | None,
        dtype: Any,
    ) -> None:
        self._derivatives, self._dtype = derivatives and tuple(derivatives), dtype
        super().__init__(definition, recipe)
        self._resemble(definition.f.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._declared and (kwargs or any(arg is None for arg in args)):
            args, kwargs = self._with_names_resolved(args, kwargs)
        frozen = capture(kwargs, self._definition.label) if kwargs else ()
        avals = self._avals(args)
        key = (tuple((aval.dtype, aval.weak_type) for aval in avals), frozen, x64_mode())
        form, is_tuple = self._signatures.find(key) or self._signatures.add(
            key, self._trace(avals, frozen)
        )
        try:
            shape = lax.broadcast_shapes(*(aval.shape for aval in avals))
        except ValueError as error:
            raise ValueError(f"{self._definition.label}: {error}") from None

        operands, operand_axes = [], []
        for arg, aval, scalar in zip(args, avals, form.primals):
            sizes = [None] * (len(shape) - aval.ndim) + list(aval.shape)
            present = [size == full for size, full in zip(sizes, shape)]
            if aval.dtype != scalar.dtype:
                arg = lax.convert_element_type(arg, scalar.dtype)
            if stretched := [dim for dim in range(-aval.ndim, 0) if not present[dim]]:
                arg = lax.squeeze(arg, stretched)
            operands.append(arg)
            operand_axes.append(tuple(0 if has else None for has in reversed(present)))
        result_axes = [(0,) * len(shape)] * len(form.slots[0].types)
        results = CallPlan(form, 0, shape[::-1], operand_axes, result_axes).run(operands)
        return tuple(results) if is_tuple else results[0]

    def _with_names_resolved(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The code declares single numbers, so a number stands in for each array meanwhile."""
        arrays = {}

        def stand_in(value: Any) -> Any:
            if not getattr(value, "ndim", 0):
                return value
            arrays[id(scalar := jax.ShapeDtypeStruct((), value.dtype))] = value
            return scalar

        args, kwargs = self._arranged(
            tuple(map(stand_in, args)), {k: stand_in(v) for k, v in kwargs.items()}
        )
        while args and args[-1] is None:
            args = args[:-1]
        return tuple(arrays.get(id(x), x) for x in args), {
            k: arrays.get(id(v), v) for k, v in kwargs.items()
        }

    def _trace(self, avals: Sequence[Any], kwargs: FrozenKwargs) -> tuple[Form, bool]:
        definition, label, f = self._definition, self._definition.label, self._definition.f.function
        self._types(avals)
        derivatives = self._derivatives or (None,) * len(avals)
        has_source = definition.source_of(JVP) is not None
        if has_source:
            derivatives = (*derivatives, *[None] * (len(avals) - len(derivatives)))
        expected = f.nin if isinstance(f, np.ufunc) else len(derivatives)
        if not avals or not len(avals) == len(derivatives) == expected:
            raise TypeError(
                f"{label} got {len(avals)} positional arguments, but takes {expected or 'some'} "
                f"and has {len(derivatives)} derivatives. Give one, or None, for each argument."
            )
        if "result" in dict(kwargs) and any(has_parameter(each, "result") for each in derivatives):
            raise TypeError(f"{label}: jaxbind sets the kwarg result itself. Rename yours.")
        inputs, outputs, loop = self._dtypes(avals, kwargs)
        is_tuple = isinstance(outputs, tuple | list)
        is_native = not definition.f.returns_results
        results = tuple(
            declared_type((), dtype, f"{label}: the result", narrow=not is_native)
            for dtype in (outputs if is_tuple else [outputs])
        )
        names = tuple(dtype.name for dtype in (*inputs, *(result.dtype for result in results)))
        is_plain = not (kwargs or definition.workers) and definition.given[F].keys() == {"cpu"}
        is_direct = is_plain and loop == names and ufuncs.inner_loop(f, names) is not None
        tree = jax.tree.structure((0,) * len(results) if is_tuple else 0)
        spec = KernelSpec(F, kwargs, len(avals), result_tree=tree, output_tree=tree)
        spec = spec.replace(argument_tree=jax.tree.structure((0,) * len(avals)))
        if self._declared:
            scalars = [jax.ShapeDtypeStruct((), dtype) for dtype in inputs]
            call = self._declared.arranged(scalars, Kwargs(kwargs).fresh())
            spec = spec.replace(variant=self._declared.variant_key(*call))
        batching = SEQUENTIAL if is_direct else DENSE_RUNS if is_native else BROADCAST_ALL
        plan = SlotPlan(
            spec.replace(ufunc_loop=names if is_direct else (), elementwise=is_native),
            ALL_ROWS if definition.workers else batching,
        )

        not_differentiable = {}
        has_real_result = any(each.inexact and not is_complex(each.dtype) for each in results)
        for i, derivative in enumerate(derivatives):
            if derivative is None and not has_source:
                not_differentiable[i] = (
                    f"{label} has no derivative by argument {i}. Give one in derivatives=, pass "
                    "finite_differences=True, or wrap the argument in jax.lax.stop_gradient."
                )
            elif is_complex(inputs[i]) and has_real_result:
                not_differentiable[i] = (
                    f"{label} maps a complex argument to a real result, so it is not holomorphic "
                    "and has no complex derivative. Use jaxbind.bind with jax_jvp=."
                )
        primals = tuple(ArrayType((), dtype) for dtype in inputs)
        form = Form(definition, primals, (Slot(results, lambda: plan),), not_differentiable)
        return elementwise_form(form, derivatives, is_tuple), is_tuple

    def _dtypes(
        self, avals: Sequence[Any], kwargs: FrozenKwargs
    ) -> tuple[ufuncs.Dtypes, Any, tuple[str, ...]]:
        """The dtypes that `f` gets, those of its results, and those of a ufunc's loop, by name."""
        # `jnp.result_type` treats only Python scalars as weakly typed, so weak arrays become those.
        kinds = [np.zeros((), a.dtype).item() if a.weak_type else a.dtype for a in avals]
        f, promoted = self._definition.f.function, np.dtype(jnp.result_type(*kinds))
        inputs, outputs, names = (promoted,) * len(avals), promoted, tuple[str, ...]()
        scalars = [jax.ShapeDtypeStruct((), aval.dtype) for aval in avals]
        declared = self._definition.f.result_types(scalars, Kwargs(kwargs).fresh())
        if declared is not None:
            # Code that declares its result converts each argument itself, so they are not promoted.
            inputs, outputs = tuple(a.dtype for a in avals), jax.tree.map(_scalar_dtype, declared)
        elif isinstance(f, np.ufunc):
            if (loop := ufuncs.resolve(f, avals, promoted)) is None:
                raise TypeError(
                    f"{self._definition.label} has no loop for "
                    f"{[aval.dtype.name for aval in avals]}. Convert the arguments to one of "
                    f"{f.types}."
                )
            inputs = tuple(implied_dtype(dtype, [promoted]) for dtype in loop[: f.nin])
            outputs = loop[f.nin :] if f.nout > 1 else loop[f.nin]  # type: ignore[assignment]
            names = tuple(dtype.name for dtype in loop)
        if self._dtype is None:
            return inputs, outputs, names
        is_function = callable(self._dtype) and not isinstance(self._dtype, type)
        return inputs, self._dtype(*inputs) if is_function else self._dtype, names
