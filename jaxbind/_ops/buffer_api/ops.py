"""The buffer API: host functions that write into the arrays they are given."""

import abc
import dataclasses
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from ..._base.array_types import Types
from ..._base.jax_compat import x64_enabled
from ..._base.kwargs import FrozenKwargs, Kwargs, capture
from ..._derivatives import differences
from ..._derivatives.forms import Nonlinear
from ..._extension import Convention
from ..._kernels.code import Code, PythonCall
from ..._kernels.definition import Definition
from ..._kernels.registry import KernelSpec
from ..._primitive.batching import SEQUENTIAL, Strategy
from ..._primitive.call import Call, unbatched_call
from ..._primitive.form import Form, Slot, SlotPlan
from ..._primitive.own_batching import OwnBatching
from ..op import Op, Recipe, fixed_barrier
from .abstract import Abstract, AbstractFunction

_UNWRITTEN = (
    "A host function's return value is ignored, and `out[{}] = result` only changes a list. "
    "Write into the array: out[{}][...] = result"
)


def get_linear_call(
    f: Code,
    f_T: Code | Sequence[Code | None] | None,
    /,
    abstract: AbstractFunction,
    abstract_T: AbstractFunction | Sequence[AbstractFunction | None] | None,
    *,
    first_n_args_fixed: int = 0,
    func_can_batch: bool = False,
    name: str | None = None,
    device: str = "host",
    thread_safe: bool | None = None,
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
        device: Where the arrays that the functions get live.
        thread_safe: False keeps the op's functions from running at the same time. True lets the
            rows of a native kernel spread over threads.

    Returns:
        `op(*arrays, **static_kwargs)`, which returns a list of arrays.
    """
    options: dict[str, Any] = dict(name=name, device=device, thread_safe=thread_safe)
    options["func_can_batch"] = func_can_batch
    n_fixed = first_n_args_fixed
    recipe = functools.partial(
        get_linear_call, f, f_T, abstract, abstract_T, first_n_args_fixed=n_fixed, **options
    )
    groups = [len(each) for each in (f_T, abstract_T) if isinstance(each, tuple | list)]
    if not groups:
        definition = _BufferDefinition({"f": f, "transpose": f_T}, **options)
        return _LinearOp(definition, recipe, {"f": abstract, "transpose": abstract_T}, n_fixed)

    def by_role(functions: Any) -> dict[str, Any]:
        entries = functions if isinstance(functions, tuple | list) else [None] * groups[0]
        return {f"transpose {i}": entry for i, entry in enumerate(entries)}

    definition = _BufferDefinition({"f": f, **by_role(f_T)}, **options)
    if len(set(groups)) > 1 or (len(groups) == 1 and f_T is not None and abstract_T is not None):
        raise ValueError(
            f"{definition.label}: a multilinear op needs f_T and abstract_T as tuples of the same "
            "length, with one transpose for each argument. Use None for the fixed ones."
        )
    return _MultilinearOp(definition, recipe, {"f": abstract, **by_role(abstract_T)}, n_fixed)


def get_nonlinear_call(
    f: Code,
    f_derivative: tuple[Code | None, Code | None] | None,
    /,
    abstract: AbstractFunction,
    abstract_reverse: AbstractFunction | None,
    *,
    first_n_args_fixed: int = 0,
    func_can_batch: bool = False,
    finite_differences: bool | float = False,
    name: str | None = None,
    device: str = "host",
    thread_safe: bool | None = None,
) -> Callable[..., list[jax.Array]]:
    """Make a JAX operation, with first derivatives, of a nonlinear function.

    Args:
        f: `f(out, args, kwargs_dump)` writes its results into the arrays `out[i]`.
        f_derivative: `(jvp, vjp)`. Both get all the arguments of `f` first. `jvp` then gets the
            tangents of those not fixed; `vjp` gets the cotangents, and writes one array for each
            argument not fixed.
        abstract: `abstract(*args, **kwargs)` returns `((shape, dtype), ...)` for the results.
        abstract_reverse: The same for `vjp`.
        finite_differences: True, or a relative step: central differences supply a missing rule,
            and the second derivative.

    The other arguments, and the result, are those of `get_linear_call`.
    """
    options: dict[str, Any] = dict(name=name, device=device, thread_safe=thread_safe)
    options.update(func_can_batch=func_can_batch, finite_differences=finite_differences)
    n_fixed = first_n_args_fixed
    arguments = (f, f_derivative, abstract, abstract_reverse)
    recipe = functools.partial(
        get_nonlinear_call, *arguments, first_n_args_fixed=n_fixed, **options
    )
    is_pair = isinstance(f_derivative, tuple | list) and len(f_derivative) == 2
    jvp, vjp = f_derivative if f_derivative and is_pair else (None, None)
    definition = _BufferDefinition({"f": f, "jvp": jvp, "vjp": vjp}, **options)
    if f_derivative is not None and not is_pair:
        raise TypeError(
            f"{definition.label}: the derivatives must be a pair (jvp, vjp), of which either may "
            f"be None, not {f_derivative!r}."
        )
    abstracts = {"f": abstract, "jvp": abstract, "vjp": abstract_reverse}
    return _NonlinearOp(definition, recipe, abstracts, n_fixed)


def load_kwargs(kwargs_dump: Any, /) -> dict[str, Any]:
    """The op's keyword arguments, as a new dict, from a host function's third argument."""
    try:
        return kwargs_dump.fresh()
    except AttributeError:
        raise TypeError(
            f"load_kwargs takes a host function's third argument, not {kwargs_dump!r}."
        ) from None


class _BufferDefinition(Definition):
    def __init__(
        self,
        codes: Mapping[str, Any],
        func_can_batch: bool,
        finite_differences: bool | float = False,
        **options: Any,
    ) -> None:
        super().__init__(codes, **options)
        self.batches_itself = func_can_batch
        self.finite_differences = differences.validate(finite_differences, self.label)

    def python_call(self, spec: KernelSpec) -> PythonCall:
        if differences.serves(spec):
            return differences.python_call(self, spec, self.finite_differences)
        extra = {"batch_axes": spec.batch_axes} if self.batches_itself else {}
        dump = Kwargs(spec.kwargs, **extra)
        return PythonCall(Convention.BUFFERS, self.function(spec.role), dump, _UNWRITTEN)


@dataclasses.dataclass(frozen=True)
class _Signature:
    """One op with one set of argument types and kwargs. Forms hold this, and never the op."""

    definition: _BufferDefinition
    abstracts: Mapping[str, AbstractFunction | None]
    n_fixed: int
    arguments: Types
    kwargs: FrozenKwargs

    @functools.cached_property
    def results(self) -> Types:
        return self._abstract("f").types(self.arguments)

    @property
    def not_differentiable(self) -> dict[int, str]:
        label, remedy = self.definition.label, "lower first_n_args_fixed"
        return {i: fixed_barrier(label, f"argument {i}", remedy) for i in range(self.n_fixed)}

    def result_slot(self) -> Slot:
        spec = KernelSpec("f", self.kwargs, len(self.arguments))
        return Slot(self.results, lambda: SlotPlan(spec, self._batching("f")))

    def cotangent_slot(self, role: str, known: Types, wanted: Types) -> Slot:
        spec = KernelSpec(role, self.kwargs, len(known))
        return Slot(wanted, lambda: self.transpose(spec, known, wanted))

    def derivative(self, spec: KernelSpec) -> SlotPlan:
        if spec.role == "vjp":
            return self.transpose(spec, self.arguments, self.arguments[self.n_fixed :])
        return SlotPlan(spec, self._batching("jvp", doubt_from=0), self._missing("jvp"))

    def transpose(self, spec: KernelSpec, known: Types, wanted: Types) -> SlotPlan:
        role = spec.role
        missing, writes = self._missing(role), None
        if not missing and self.abstracts[role] is not None:
            writes = self._abstract(role).cotangent_dtypes(known + self.results, wanted)
        batching = self._batching(role, is_transpose=True, doubt_from=len(known))
        return SlotPlan(spec, batching, missing, writes=writes)

    def _abstract(self, role: str) -> Abstract:
        definition = self.definition
        return Abstract(
            self.abstracts[role], definition.label, role, self.kwargs, definition.batches_itself
        )

    def _batching(
        self, role: str, is_transpose: bool = False, doubt_from: int | None = None
    ) -> Strategy:
        if not self.definition.batches_itself:
            return SEQUENTIAL
        abstract = self._abstract(role)
        return OwnBatching(abstract.batched, abstract.subject, is_transpose, doubt_from)

    def _missing(self, role: str) -> str | None:
        if role in self.definition.codes:
            return None
        remedies = {
            "jvp": "forward mode needs. Pass (jvp, vjp) to get_nonlinear_call, or use reverse mode",
            "vjp": "reverse mode needs. Pass (jvp, vjp) to get_nonlinear_call, or use forward mode",
        }
        remedy = remedies.get(role, "reverse mode needs. Pass it in f_T to get_linear_call")
        return f"{self.definition.label} has no {role}, which {remedy}."


class _BufferOp(Op):
    _definition: _BufferDefinition

    def __init__(
        self,
        definition: _BufferDefinition,
        recipe: Recipe,
        abstracts: Mapping[str, Any],
        first_n_args_fixed: int,
    ) -> None:
        for role, function in abstracts.items():
            if not callable(function) and (function is not None or role == "f"):
                raise TypeError(
                    f"{definition.label}: the abstract function of {role} must be a function that "
                    f"returns ((shape, dtype), ...), not {function!r}."
                )
        self._abstracts = abstracts
        if not isinstance(first_n_args_fixed, numbers.Integral) or first_n_args_fixed < 0:
            raise ValueError(
                f"{definition.label}: first_n_args_fixed must be a count of arguments, not "
                f"{first_n_args_fixed!r}."
            )
        self._n_fixed: int = int(first_n_args_fixed)
        super().__init__(definition, recipe)

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[jax.Array]:
        frozen = capture(kwargs, self._definition.label) if kwargs else ()
        avals = self._avals(args)
        key = (avals, frozen, x64_enabled())
        call = self._signatures.find(key) or self._signatures.add(key, self._trace(avals, frozen))
        return call.bind(args, avals) if call.result_axes else []

    def _trace(self, avals: Sequence[Any], kwargs: FrozenKwargs) -> Call:
        label = self._definition.label
        if len(avals) < self._n_fixed:
            raise TypeError(
                f"{label} has first_n_args_fixed={self._n_fixed}, but got {len(avals)} arguments."
            )
        if self._definition.batches_itself and dict(kwargs).get("batch_axes", (0, None))[1]:
            raise TypeError(f"{label}: jaxbind sets the kwarg batch_axes itself. Use jax.vmap.")
        types = self._types(avals)
        signature = _Signature(self._definition, self._abstracts, self._n_fixed, types, kwargs)
        return unbatched_call(self._form(signature))

    @abc.abstractmethod
    def _form(self, signature: _Signature) -> Form: ...


class _LinearOp(_BufferOp):
    def _form(self, signature: _Signature) -> Form:
        fixed, linear = signature.arguments[: self._n_fixed], signature.arguments[self._n_fixed :]
        slots = (signature.cotangent_slot("transpose", fixed, linear), signature.result_slot())
        return Form(self._definition, fixed, slots, signature.not_differentiable)


class _MultilinearOp(_BufferOp):
    def _form(self, signature: _Signature) -> Form:
        types, n_transposes = signature.arguments, len(self._abstracts) - 1
        if n_transposes != len(types):
            raise ValueError(
                f"{self._definition.label} got {len(types)} arguments, but has {n_transposes} "
                "transposes. Give f_T and abstract_T one entry for each argument, with None for "
                "the fixed ones."
            )
        slots = [
            signature.cotangent_slot(f"transpose {i}", types[:i] + types[i + 1 :], types[i : i + 1])
            for i in range(self._n_fixed, len(types))
        ]
        fixed = types[: self._n_fixed]
        return Form(
            self._definition, fixed, (*slots, signature.result_slot()), signature.not_differentiable
        )


class _NonlinearOp(_BufferOp):
    def _form(self, signature: _Signature) -> Form:
        types, slot = signature.arguments, signature.result_slot()
        wrt, gives = tuple(range(self._n_fixed, len(types))), tuple(range(len(slot.types)))
        nonlinear = Nonlinear(
            self._definition,
            types,
            slot.types,
            slot.plan.spec,
            differences.TangentIndices(wrt, gives, takes_results=False),
            signature.derivative,
            bool(self._definition.finite_differences),
            "Pass finite_differences=True for the second order, or use jaxbind.bind with jax_jvp=.",
        )
        return Form(
            self._definition, types, (slot,), signature.not_differentiable, nonlinear.rule()
        )
