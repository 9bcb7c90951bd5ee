"""A solver's derivatives of every order, from the equation that it solves."""

import functools
import itertools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.flatten_util import ravel_pytree

from .._base import jax_compat
from .._base.array_types import is_inexact
from .._derivatives.failed_rows import value_unless_failed
from .._primitive.attached_jvp import with_jvp_of
from .function import bind
from .op import Op

# Marks dead code in a trace, from which `check` reads how well the equation is solved. The id of
# the solver's definition and the equation's number follow, since labels are not unique.
WITNESS = "jaxbind.implicit "
_DERIVATIVES = ("jvp", "vjp", "jax_jvp", "jacobian", "autodiff", "finite_differences", "residuals")
_EQUATION_NUMBERS = itertools.count()


def implicit(
    solver: Any,
    residual: Callable[..., Any],
    *,
    linear_solve: Callable[..., Any] | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """Give a root finder, an optimiser or a fixed-point iteration derivatives of every order.

    Args:
        solver: `solver(x0, *params, **kwargs)` returns the solution `x`, a pytree of floats. It is
            a function on NumPy arrays, a native kernel, or an op. It may call JAX.
        residual: `residual(x, *params, **kwargs)` is JAX code that is zero at the solution, with
            as many elements as `x`. For an optimiser it is the objective's gradient, and for a
            fixed point of `g` it is `g(x) - x`.
        linear_solve: `linear_solve(matvec, b)` returns the `x` for which `matvec(x) == b`. It gets
            the residual's Jacobian, and for reverse mode its transpose. By default the matrix is
            built and solved densely, which suits up to a few thousand unknowns.
        options: Those of `bind`, for the solver.

    Returns:
        `solve(x0, *params, **kwargs)`. Its derivative with respect to `x0` is zero.

    Raises:
        TypeError: The options hold a derivative rule, or come with a solver that is an op.
        ValueError: In a call, if the residual and the solution differ in their number of elements.

    Example:
        >>> cube_root = jaxbind.implicit(lambda x0, a: np.cbrt(a), lambda x, a: x**3 - a)
        >>> print(f"{jax.grad(cube_root, 1)(1.0, 8.0):.4f}")
        0.0833
    """
    if not callable(residual) or not (linear_solve is None or callable(linear_solve)):
        raise TypeError("jaxbind.implicit: residual and linear_solve must be JAX functions.")
    if given := [name for name in _DERIVATIVES if name in options]:
        raise TypeError(f"jaxbind.implicit derives from the residual. Leave out {given[0]}=.")
    if isinstance(solver, Op) and options:
        raise TypeError(f"jaxbind.implicit got an op, so pass {min(options)}= where that is made.")
    op: Any = solver if isinstance(solver, Op) else bind(solver, **options)
    return _Implicit(op, residual, linear_solve or _dense_solve, options.get("fixed", ()))


class _Implicit:
    def __init__(
        self, op: Op, residual: Callable[..., Any], linear_solve: Callable[..., Any], fixed: Any
    ) -> None:
        self._op, self._residual, self._linear_solve = op, residual, linear_solve
        self._fixed = (fixed,) if isinstance(fixed, numbers.Integral) else tuple(fixed)
        self._label, self.__name__ = op._definition.label, op.__name__
        self._number = next(_EQUATION_NUMBERS)

    def __repr__(self) -> str:
        return f"<implicit {self._label}>"

    def __call__(self, x0: Any, /, *params: Any, **kwargs: Any) -> Any:
        # The op refuses a derivative with respect to a fixed argument, if it gets to see one.
        args = (x0, *params)
        fixed = {position % len(args) for position in self._fixed} - {0}
        stopped = [arg if i in fixed else lax.stop_gradient(arg) for i, arg in enumerate(args)]
        x = self._op(*stopped, **kwargs)
        if not all(is_inexact(leaf.dtype) for leaf in jax.tree.leaves(x)):
            raise TypeError(f"{self._label}: the solution must hold floats. Pass floats as x0.")
        if jax_compat.is_eager():
            return x

        def equation(x: Any, params: Any) -> Any:
            try:
                return self._like(self._residual(x, *params, **kwargs), x)
            except jax.errors.TracerArrayConversionError as error:
                error.add_note(f"{self._label}: JAX traces the residual. Write it in jax.numpy.")
                raise

        self._leave_witness(functools.partial(equation, params=lax.stop_gradient(params)), x)

        def root(params: Any) -> Any:
            # With r(x(p), p) = 0, dx = -(dr/dx)^-1 (dr/dp) dp. JAX differentiates that again.
            at_params = functools.partial(equation, params=params)
            return with_jvp_of(
                lambda x: lax.custom_root(at_params, x, lambda _, x: x, self._tangent_solve), x
            )

        may_fail = self._op._definition.on_failure
        return value_unless_failed(root, params, x) if may_fail else root(params)

    def _tangent_solve(self, matvec: Callable[[Any], Any], b: Any) -> Any:
        return lax.custom_linear_solve(matvec, b, self._linear_solve, self._linear_solve)

    def _like(self, residual: Any, x: Any) -> Any:
        """The residual's elements, in the structure and the dtypes of `x`."""
        (values, _), (unknowns, unravel) = ravel_pytree(residual), ravel_pytree(x)
        if values.size != unknowns.size or jnp.iscomplexobj(values) != jnp.iscomplexobj(unknowns):
            raise ValueError(
                f"{self._label}: the residual has {values.size} {values.dtype} elements, and the "
                f"solution {unknowns.size} {unknowns.dtype}. Give one equation for each unknown; "
                "for an optimiser, the gradient of its objective."
            )
        return unravel(values.astype(unknowns.dtype))

    def _leave_witness(self, equation: Callable[[Any], Any], x: Any) -> None:
        """The residual, over how far it moves when each unknown moves by about its own size."""
        unknowns, unravel = ravel_pytree(x)
        sizes = jnp.abs(unknowns) + jnp.where(jnp.any(unknowns != 0), jnp.abs(unknowns).mean(), 1)
        signs = jnp.sin(jnp.arange(1, unknowns.size + 1, dtype=sizes.dtype) ** 2)
        tangent = unravel((sizes * signs).astype(unknowns.dtype))
        pair = jax.jvp(equation, (x,), (tangent,))
        size, change = (jnp.abs(ravel_pytree(part)[0]).max(initial=0) for part in pair)
        name = f"{WITNESS}{id(self._op._definition)} {self._number}"
        checkpoint_name(jnp.where(size == 0, 0, size / change), name)


def _dense_solve(matvec: Callable[[Any], Any], b: Any) -> Any:
    """In real numbers, since a residual need not be holomorphic."""
    flat, unravel = ravel_pytree(b)
    is_complex = jnp.iscomplexobj(flat)

    def to_reals(tree: Any) -> jax.Array:
        vector = ravel_pytree(tree)[0]
        return jnp.concatenate([vector.real, vector.imag]) if is_complex else vector

    def from_reals(vector: jax.Array) -> Any:
        return unravel(lax.complex(*jnp.split(vector, 2)) if is_complex else vector)

    rhs = to_reals(b)
    matrix = jax.jacfwd(lambda vector: to_reals(matvec(from_reals(vector))))(jnp.zeros_like(rhs))
    return from_reals(jnp.linalg.solve(matrix, rhs))
