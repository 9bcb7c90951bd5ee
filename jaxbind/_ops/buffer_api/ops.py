"""`get_linear_call` and `get_nonlinear_call`: from their arguments to a definition and forms."""

import abc
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from ..._base.jax_compat import x64_mode
from ..._base.kwargs import FrozenKwargs
from ..._derivatives.differences import Differences
from ..._derivatives.forms import derivative_form
from ..._kernels.definition import Definition, UserCode
from ..._kernels.role import JVP, TRANSPOSE, VJP, F, Role
from ..._primitive.call import Call, unbatched_call
from ..._primitive.form import Form
from ..op import Bind, PreparedOp, Recipe
from ..options import define
from .abstract import AbstractFunction
from .signature import BufferFunction, BufferSignature


def get_linear_call(
    f: UserCode,
    f_T: UserCode | Sequence[UserCode | None] | None,
    /,
    abstract: AbstractFunction,
    abstract_T: AbstractFunction | Sequence[AbstractFunction | None] | None,
    *,
    first_n_args_fixed: int = 0,
    func_can_batch: bool = False,
    name: str | None = None,
    device: str = "host",
    thread_safe: bool | None = None,
    calls_jax: bool | None = None,
) -> Callable[..., list[jax.Array]]:
    """Make a JAX operation, with derivatives of any order, of a linear or multilinear function.

    Args:
        f: `f(out, args, kwargs_dump)` writes its results into the arrays `out[i]`.
        f_T: The transpose (not the adjoint). It gets the fixed arguments, then the cotangents, and
            writes one array for each other argument. For a multilinear `f`, a tuple with one entry
            for each argument: the i-th gets the other arguments, then the cotangents, and writes
            the cotangent of the i-th.
        abstract: `abstract(*args, **kwargs)` returns `((shape, dtype), ...)` for the results.
        abstract_T: The same for `f_T`.
        first_n_args_fixed: How many leading arguments are not differentiable.
        func_can_batch: The functions serve `vmap` themselves. They get the kwarg `batch_axes`, and
            the abstract functions return `((shape, dtype, batch_axis), ...)`.
        name: Shown in jaxprs, profiles and errors; lets an exported program find the op.
        device: `"host"` passes NumPy arrays. `"cuda"` passes GPU arrays, through DLPack.
        thread_safe: False keeps the op's functions from running at the same time. True lets the
            rows spread over threads.
        calls_jax: Whether the functions call JAX themselves, as for `bind`.

    Returns:
        `op(*arrays, **static_kwargs)`, which returns a list of arrays.

    Raises:
        TypeError: A function is not callable, or an option has the wrong type.

    Example:
        >>> def double(out, args, kwargs_dump):
        ...     out[0][...] = 2 * args[0]
        >>> def abstract(x):
        ...     return ((x.shape, x.dtype),)
        >>> op = jaxbind.get_linear_call(double, double, abstract, abstract)
        >>> print(jax.grad(lambda x: op(x)[0])(1.0))
        2.0
    """
    options = dict(locals())
    by_position = options.pop("f"), options.pop("f_T")
    recipe = functools.partial(get_linear_call, *by_position, **options)
    adapt = functools.partial(BufferFunction, batches_itself=func_can_batch)
    groups = [len(each) for each in (f_T, abstract_T) if isinstance(each, tuple | list)]

    def by_role(functions: Any) -> dict[Role, Any]:
        if not groups:
            return {TRANSPOSE: functions}
        entries = functions if isinstance(functions, tuple | list) else [None] * groups[0]
        return {Role(0, i): entry for i, entry in enumerate(entries)}

    definition = define({F: f, **by_role(f_T)}, adapt, options)
    if len(set(groups)) > 1 or (len(groups) == 1 and f_T is not None and abstract_T is not None):
        raise ValueError(
            f"{definition.label}: a multilinear op needs f_T and abstract_T as tuples of the same "
            "length, with one transpose for each argument. Use None for the fixed ones."
        )
    kind = _MultilinearOp if groups else _LinearOp
    return kind(
        definition, recipe, {F: abstract, **by_role(abstract_T)}, first_n_args_fixed, func_can_batch
    )


def get_nonlinear_call(
    f: UserCode,
    f_derivative: tuple[UserCode | None, UserCode | None] | None,
    /,
    abstract: AbstractFunction,
    abstract_reverse: AbstractFunction | None,
    *,
    first_n_args_fixed: int = 0,
    func_can_batch: bool = False,
    finite_differences: bool | float | Differences = False,
    name: str | None = None,
    device: str = "host",
    thread_safe: bool | None = None,
    calls_jax: bool | None = None,
) -> Callable[..., list[jax.Array]]:
    """Make a JAX operation, with first derivatives, of a nonlinear function.

    Args:
        f: `f(out, args, kwargs_dump)` writes its results into the arrays `out[i]`.
        f_derivative: `(jvp, vjp)`. Both get all the arguments of `f` first. `jvp` then gets the
            tangents of those not fixed; `vjp` gets the cotangents, and writes one array for each
            argument not fixed.
        abstract: `abstract(*args, **kwargs)` returns `((shape, dtype), ...)` for the results.
        abstract_reverse: The same for `vjp`.
        finite_differences: True, a `Differences` or a relative step. Differences then supply a
            missing rule, and the second derivative.

    The other arguments, the result and the errors are those of `get_linear_call`.

    Example:
        >>> def square(out, args, kwargs_dump):
        ...     out[0][...] = args[0] ** 2
        >>> def rule(out, args, kwargs_dump):
        ...     out[0][...] = 2 * args[0] * args[1]
        >>> op = jaxbind.get_nonlinear_call(
        ...     square, (rule, rule), lambda x: ((x.shape, x.dtype),), None
        ... )
        >>> print(jax.grad(lambda x: op(x)[0])(3.0))
        6.0
    """
    options = dict(locals())
    by_position = options.pop("f"), options.pop("f_derivative")
    recipe = functools.partial(get_nonlinear_call, *by_position, **options)
    adapt = functools.partial(BufferFunction, batches_itself=func_can_batch)
    is_pair = isinstance(f_derivative, tuple | list) and len(f_derivative) == 2
    jvp, vjp = f_derivative if f_derivative and is_pair else (None, None)
    definition = define({F: f, JVP: jvp, VJP: vjp}, adapt, options)
    if f_derivative is not None and not is_pair:
        raise TypeError(
            f"{definition.label}: the derivatives must be a pair (jvp, vjp), of which either may "
            f"be None, not {f_derivative!r}."
        )
    abstracts = {F: abstract, JVP: abstract, VJP: abstract_reverse}
    return _NonlinearOp(definition, recipe, abstracts, first_n_args_fixed, func_can_batch)


def load_kwargs(kwargs_dump: Any, /) -> dict[str, Any]:
    """Get the op's keyword arguments inside a host function.

    Args:
        kwargs_dump: The host function's third argument.

    Returns:
        A new dict.

    Example:
        >>> def scale(out, args, kwargs_dump):
        ...     out[0][...] = jaxbind.load_kwargs(kwargs_dump)["factor"] * args[0]
    """
    try:
        return kwargs_dump.fresh()
    except AttributeError:
        raise TypeError(
            f"load_kwargs takes a host function's third argument, not {kwargs_dump!r}."
        ) from None


class _BufferOp(PreparedOp):
    def __init__(
        self,
        definition: Definition,
        recipe: Recipe,
        abstracts: Mapping[Role, Any],
        first_n_args_fixed: int,
        func_can_batch: bool,
    ) -> None:
        for role, function in abstracts.items():
            if not callable(function) and (function is not None or role == F):
                raise TypeError(
                    f"{definition.label}: the abstract function of {role} must be a function that "
                    f"returns ((shape, dtype), ...), not {function!r}."
                )
        self._abstracts, self._batches_itself = abstracts, func_can_batch
        if not isinstance(first_n_args_fixed, numbers.Integral) or first_n_args_fixed < 0:
            raise ValueError(
                f"{definition.label}: first_n_args_fixed must be a count of arguments, not "
                f"{first_n_args_fixed!r}."
            )
        self._n_fixed: int = int(first_n_args_fixed)
        super().__init__(definition, recipe)

    def _apply(self, args: tuple[Any, ...], frozen: FrozenKwargs, bind: Bind) -> list[jax.Array]:
        avals = self._avals(args)
        key = (avals, frozen, x64_mode())
        call = self._signatures.find(key) or self._signatures.add(key, self._trace(avals, frozen))
        return bind(call, args, avals) if call.result_axes else []

    def _trace(self, avals: Sequence[Any], kwargs: FrozenKwargs) -> Call:
        label = self._definition.label
        if len(avals) < self._n_fixed:
            raise TypeError(
                f"{label} has first_n_args_fixed={self._n_fixed}, but got {len(avals)} arguments."
            )
        if self._batches_itself and dict(kwargs).get("batch_axes", (0, None))[1]:
            raise TypeError(f"{label}: jaxbind sets the kwarg batch_axes itself. Use jax.vmap.")
        options = (self._abstracts, self._batches_itself, self._n_fixed)
        signature = BufferSignature.of(self._definition, self._types(avals), kwargs, *options)
        return unbatched_call(self._form(signature))

    @abc.abstractmethod
    def _form(self, signature: BufferSignature) -> Form: ...


class _LinearOp(_BufferOp):
    def _form(self, signature: BufferSignature) -> Form:
        fixed, linear = signature.arguments[: self._n_fixed], signature.arguments[self._n_fixed :]
        slots = (signature.cotangent_slot(TRANSPOSE, fixed, linear), signature.result_slot())
        return Form(self._definition, fixed, slots, signature.not_differentiable)


class _MultilinearOp(_BufferOp):
    def _form(self, signature: BufferSignature) -> Form:
        types, n_transposes = signature.arguments, len(self._abstracts) - 1
        if n_transposes != len(types):
            raise ValueError(
                f"{self._definition.label} got {len(types)} arguments, but has {n_transposes} "
                "transposes. Give f_T and abstract_T one entry for each argument, with None for "
                "the fixed ones."
            )
        slots = [
            signature.cotangent_slot(Role(0, i), types[:i] + types[i + 1 :], types[i : i + 1])
            for i in range(self._n_fixed, len(types))
        ]
        fixed, reasons = types[: self._n_fixed], signature.not_differentiable
        return Form(self._definition, fixed, (*slots, signature.result_slot()), reasons)


class _NonlinearOp(_BufferOp):
    def _form(self, signature: BufferSignature) -> Form:
        return derivative_form(signature)
