"""Raises a binding's own error for what it cannot do, before its op raises a general one.

The op's own errors say how to change the op, which a binding's user cannot.
"""

from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def require_static(function: str, **options: Any) -> None:
    for name, value in options.items():
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            raise TypeError(
                f"{function}: {name} is traced by JAX, but it must be a constant, and has no "
                "derivative. Compute it outside jit, vmap and grad, or name it in static_argnames."
            )


def up_to_order(x: jax.Array, order: int, message: str, *, forward: bool = True) -> jax.Array:
    """`x` itself. Its higher derivatives raise, and so does forward mode if not `forward`."""
    return _primal_p.bind(x, order=order, message=message, forward=forward)


def _identity(name: str) -> Primitive:
    """An identity primitive. A `custom_jvp` would lose its rule when JAX moves it out of a loop."""
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, **_: x)
    batching.defvectorized(primitive)
    return primitive


def _refuse(*_: Any, message: str) -> NoReturn:
    raise NotImplementedError(message)


def _jvp(primals: Any, tangents: Any, *, order: int, message: str, forward: bool) -> Any:
    if order == 0:
        _refuse(message=message)
    tangent = tangents[0] if forward else _tangent_p.bind(*tangents, message=message)
    return up_to_order(primals[0], order - 1, message, forward=forward), tangent


_primal_p = _identity("jaxbind_derivative_limit")
_primal_p.def_impl(lambda x, **_: x)
mlir.register_lowering(_primal_p, lambda _, x, **params: [x])
ad.primitive_jvps[_primal_p] = _jvp

# Reverse mode transposes this away. Only forward mode would run it.
_tangent_p = _identity("jaxbind_reverse_mode_only")
_tangent_p.def_impl(_refuse)
mlir.register_lowering(_tangent_p, _refuse)
ad.deflinear2(_tangent_p, lambda cotangent, _, **params: [cotangent])
