"""A solver's derivatives of every order, from the equation that it solves.

`equation.py` traces the residual, and `rule.py` differentiates its root with a solver from
`linear_solvers.py`. `assumptions.py` measures what that derivative assumes, and `refusals.py` turns
a failed test into an error. If the residual is an op, `residual_op.py` finds its Jacobian for the
solver, and `screening.py` spares the tests further Jacobians.
"""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from ..._base import jax_compat
from ..._base.array_types import is_inexact
from ..function import bind
from ..op import Op
from .equation import trace_equation
from .linear_solvers import DenseLU, HostLU, trace_user_solver
from .residual_op import find_residual_op
from .rule import RootRule, call_number

_DERIVATIVES = ("jvp", "vjp", "jax_jvp", "jacobian", "autodiff", "finite_differences", "residuals")

# Pickles of version 2.1 hold this name where `linear_solve` was left out.
_dense_solve = None


def implicit(
    solver: Any,
    residual: Callable[..., Any],
    *,
    linear_solve: Callable[..., Any] | None = None,
    rtol: float | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """Give a root finder, an optimiser or a fixed-point iteration derivatives of every order.

    Each derivative tests that the solution is near a root, that the residual's Jacobian is regular,
    and that the linear solve solves. If not, it raises, or with `on_error="nan"` it is NaN.

    Args:
        solver: `solver(x0, *params, **kwargs)` returns the solution `x`, a pytree of floats. It is
            a function on NumPy arrays, a native kernel, or an op. It may call JAX.
        residual: `residual(x, *params, **kwargs)` is JAX code or an op. It is zero at the
            solution, and has as many elements as `x`. For an optimiser it is the objective's
            gradient, and for a fixed point of `g` it is `g(x) - x`.
        linear_solve: `linear_solve(matvec, b)` returns the `x` for which `matvec(x) == b`. It gets
            the residual's Jacobian, and for reverse mode its transpose. By default an op's sparse
            Jacobian gets a sparse LU. Any other is built and solved densely, for up to 16,000 real
            unknowns.
        rtol: How far from a root it still differentiates: by default 1e-3, or 1e-2 in single
            precision. The Newton step may be `rtol` times the larger of the solution and the
            guess, and the residual's derivatives may change along it by `rtol`. It also bounds
            the linear solve's relative residual.
        options: Those of `bind`, for the solver.

    Returns:
        The op `solve(x0, *params, **kwargs)`. Its derivative with respect to `x0` is zero, and
        the solver's fixed arguments have none.

    Raises:
        TypeError: The options hold a derivative rule, or come with a solver that is an op.
        ValueError: `rtol` is not a positive number. In a call, the residual and the solution differ
            in their number of elements. In a derivative, the default solve has too many unknowns.

    Example:
        >>> cube_root = jaxbind.implicit(lambda x0, a: np.cbrt(a), lambda x, a: x**3 - a)
        >>> print(f"{jax.grad(cube_root, 1)(1.0, 8.0):.4f}")
        0.0833
    """
    if not callable(residual) or not (linear_solve is None or callable(linear_solve)):
        raise TypeError("jaxbind.implicit: residual and linear_solve must be JAX functions.")
    if rtol is not None and not _is_positive_number(rtol):
        raise ValueError(f"jaxbind.implicit: rtol must be a positive number, not {rtol!r}.")
    if given := [name for name in _DERIVATIVES if name in options]:
        raise TypeError(f"jaxbind.implicit derives from the residual. Leave out {given[0]}=.")
    if isinstance(solver, Op) and options:
        raise TypeError(f"jaxbind.implicit got an op, so pass {min(options)}= where that is made.")
    op: Any = solver if isinstance(solver, Op) else bind(solver, **options)
    return _Implicit(op, residual, linear_solve, rtol)


def _is_positive_number(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 < value < float("inf")


class _Implicit(Op):
    """It shares the definition of its solver, and so that op's name and options."""

    def __init__(
        self,
        op: Op,
        residual: Callable[..., Any],
        linear_solve: Callable[..., Any] | None,
        rtol: float | None,
    ) -> None:
        recipe = functools.partial(implicit, op, residual, linear_solve=linear_solve, rtol=rtol)
        super().__init__(op._definition, recipe)
        self._op, self._residual, self._linear_solve = op, residual, linear_solve
        self._rtol = None if rtol is None else float(rtol)
        self._fixed, self._label = op._fixed, op._definition.label

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 2.1 hold the attributes, and no recipe."""
        _Implicit.__init__(self, state["_op"], state["_residual"], state["_linear_solve"], None)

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

        definition = self._op._definition
        equation, traced_params = trace_equation(
            lambda x: self._residual(x, *params, **kwargs), x, self._label
        )
        if op := find_residual_op(equation):
            equation = dataclasses.replace(equation, bounds=op.bounds())
        linear_solver, solver_arrays = (
            (DenseLU() if op is None else HostLU(op, equation), [])
            if self._linear_solve is None
            else trace_user_solver(self._linear_solve, equation, x, traced_params)
        )
        rule = RootRule(definition, equation, linear_solver, self._rtol, call_number(definition))
        return rule.attach(x, traced_params, stopped[0], solver_arrays)
