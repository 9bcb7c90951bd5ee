"""The user's residual, traced, as a function from a real vector to a real vector."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree

from ..._base.array_types import is_inexact
from ..._derivatives.matrices.solve_call import solving_source
from ..._primitive.call import Call, call_p
from ..._primitive.form import Arrays
from .real_vectors import RealVectors

LinearMap = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Closure:
    """A traced function. The tracers that it closed over have become arguments.

    A derivative rule runs after those tracers have gone, and gets new values for them.

    Attributes:
        jaxpr: The function.
        constants: Its constants, with None in the place of each tracer.
    """

    jaxpr: Any
    constants: Sequence[Any]

    @classmethod
    def trace(cls, function: Callable[..., Any], *args: Any) -> tuple["Closure", list[Any]]:
        """Returns the closure, and the tracers."""
        traced = jax.make_jaxpr(function)(*args)
        tracers = [each for each in traced.consts if isinstance(each, jax.core.Tracer)]
        constants = [None if isinstance(each, jax.core.Tracer) else each for each in traced.consts]
        return cls(traced.jaxpr, constants), tracers

    def __call__(self, closed_over: Arrays, *args: jax.Array) -> list[jax.Array]:
        values = iter(closed_over)
        constants = [next(values) if each is None else each for each in self.constants]
        return jax.core.eval_jaxpr(self.jaxpr, constants, *args)


@dataclasses.dataclass(frozen=True, eq=False)
class Equation:
    """`equation(x, params)` is the residual. `params` are all the traced arrays that it reads.

    Attributes:
        unknowns: Converts the solution to the vector `x`.
        residual: Takes the solution's leaves, and returns a vector of the same size as `x`.
        eps: The rounding error of the narrowest float in the solution and the residual.
        bounds: The least and the greatest `x` that the residual takes, if its op has said so.
    """

    unknowns: RealVectors
    residual: Closure
    eps: float
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, x: jax.Array, params: Arrays) -> jax.Array:
        return self.residual(params, *jax.tree.leaves(self.unknowns.unflatten(x)))[0]

    def clip(self, x: jax.Array) -> jax.Array:
        return x if self.bounds is None else jnp.clip(x, *(b.astype(x.dtype) for b in self.bounds))

    @functools.cached_property
    def has_costly_jacobian(self) -> bool:
        """Whether it calls an op that computes a whole Jacobian at each new point."""
        calls = _calls(_equations_in(self.residual.jaxpr))
        return any(solving_source(call.form) for call in calls)

    def linearize(self, x: jax.Array, params: Arrays) -> tuple[jax.Array, LinearMap]:
        """The residual, and the product with its Jacobian with respect to `x`."""
        return linearize(lambda x: self(x, params), x)


def trace_equation(residual: Callable[[Any], Any], x: Any, label: str) -> tuple[Equation, Arrays]:
    """Returns the equation `residual(x) == 0`, and the values of its `params`."""
    unknowns = RealVectors.like(x)
    dtypes = [array.dtype for array in unknowns.types]

    def as_vector(x: Any) -> jax.Array:
        try:
            values = residual(x)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            error.add_note(
                f"{label}: JAX traces the residual. Write it in jax.numpy, or make an op of it: "
                "jaxbind.implicit(solver, jaxbind.bind(residual, jacobian=...)). In place of "
                "jacobian=, that op may have finite_differences=jaxbind.Differences(sparsity=...)."
            )
            raise
        dtypes.extend(array.dtype for array in RealVectors.like(values).types)
        return unknowns.flatten(_one_equation_for_each_unknown(values, x, label))

    closure, params = Closure.trace(as_vector, x)
    eps = max(float(jnp.finfo(dtype).eps) for dtype in dtypes if is_inexact(dtype))
    return Equation(unknowns, closure, eps), params


def _one_equation_for_each_unknown(residual: Any, x: Any, label: str) -> Any:
    if RealVectors.like(residual).size == RealVectors.like(x).size:
        return residual
    (values, _), (unknowns, _) = ravel_pytree(residual), ravel_pytree(x)
    if values.size != unknowns.size or jnp.iscomplexobj(values) != jnp.iscomplexobj(unknowns):
        raise ValueError(
            f"{label}: the residual has {values.size} {values.dtype} elements, and the "
            f"solution {unknowns.size} {unknowns.dtype}. Give one equation for each unknown; "
            "for an optimiser, the gradient of its objective."
        )
    # Real and complex unknowns are mixed, and the equations of the real ones have been promoted
    # to complex numbers, as they are in one array with the others.
    parts, start = [], 0
    for leaf in jax.tree.leaves(x):
        part, start = values[start : start + leaf.size], start + leaf.size
        parts.append(part if jnp.iscomplexobj(leaf) else part.real)
    return parts


def linearize(function: Callable[[Any], jax.Array], x: Any) -> tuple[jax.Array, LinearMap]:
    """As `jax.linearize`, but the linear map can also be evaluated through a `jax.custom_vjp`."""
    value, jvp = jax.linearize(function, x)
    if not any(eqn.primitive.name == "custom_lin" for eqn in _equations_of(jvp, x)):
        return value, jvp
    # The pullback is linear, so its own pullback is the forward product.
    forward = jax.vjp(jax.vjp(function, x)[1], jnp.zeros_like(value))[1]
    return value, lambda tangent: forward((tangent,))[0]


def can_evaluate(jvp: LinearMap, tangent: Any) -> bool:
    """False if the map calls an op that has only a vjp."""
    return not any(call.plan.missing for call in _calls(_equations_of(jvp, tangent)))


def _calls(equations: Iterator[Any]) -> Iterator[Call]:
    return (eqn.params["call"] for eqn in equations if eqn.primitive is call_p)


def _equations_of(function: Callable[[Any], Any], argument: Any) -> Iterator[Any]:
    return _equations_in(jax.make_jaxpr(function)(argument).jaxpr)


def _equations_in(jaxpr: Any) -> Iterator[Any]:
    jaxprs = [jaxpr]
    while jaxprs:
        for eqn in jaxprs.pop().eqns:
            jaxprs.extend(jaxprs_in_params(eqn.params))
            yield eqn
