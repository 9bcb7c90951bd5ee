"""The ways to solve with the residual's Jacobian. Nothing here is ever differentiated."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve

from ..._base.array_types import ArrayType
from ..._derivatives.matrices.blocks import MAX_DENSE_UNKNOWNS
from ..._derivatives.matrices.solve_call import solve_calls
from ..._primitive.form import Arrays
from .equation import Closure, Equation, LinearMap
from .probes import term_sizes
from .residual_op import ResidualOp

# `solve(b, transposed)`, for one real vector.
Solve = Callable[[jax.Array, bool], jax.Array]


class LinearSolver(abc.ABC):
    """Solves with the Jacobian at one point.

    Attributes:
        is_direct: It factorises, so that further solves are cheap and accurate to rounding. The
            tests then estimate the condition, for which they need only solves and products.
        factorises_in_each_solve: Each derivative's solve makes the factors anew.
    """

    is_direct: bool
    factorises_in_each_solve = False

    @abc.abstractmethod
    def prepare(self, equation: Equation, x: jax.Array, params: Arrays, arrays: Arrays) -> Solve:
        """`arrays` are the traced arrays that the solver itself closed over."""

    def refusal(self, equation: Equation) -> str | None:
        """Why it cannot serve this equation, which is known while tracing."""
        return None


class DenseLU(LinearSolver):
    is_direct = factorises_in_each_solve = True

    def prepare(self, equation: Equation, x: jax.Array, params: Arrays, arrays: Arrays) -> Solve:
        _, matvec = equation.linearize(x, params)
        columns, terms = jax.vmap(matvec)(_basis(x)), term_sizes(matvec, jnp.ones_like(x))
        return functools.partial(_solve_with_factors, *_factorise(columns, terms))

    def refusal(self, equation: Equation) -> str | None:
        size = equation.unknowns.size
        if jax.export.is_symbolic_dim(size) or size <= MAX_DENSE_UNKNOWNS:
            return None
        return (
            f"has {size:,} real unknowns, and the default linear solve builds a dense matrix for "
            f"at most {MAX_DENSE_UNKNOWNS:,}. Pass linear_solve= to jaxbind.implicit, such as "
            "lambda matvec, b: jax.scipy.sparse.linalg.gmres(matvec, b)[0]. If the unknowns do not "
            "depend on each other, solve for one and use jax.vmap. For a sparse LU, the residual "
            "must be one op with a sparse Jacobian, with only elementwise arithmetic on the "
            "unknowns around it."
        )


@jax.jit
def _basis(x: jax.Array) -> jax.Array:
    # Adding zeros like `x` gives the matrix the type that `shard_map` expects of a tangent.
    return jnp.eye(x.size, dtype=x.dtype) + jnp.zeros_like(x)[None]


@jax.jit
def _factorise(columns: jax.Array, terms: jax.Array) -> tuple[Any, jax.Array]:
    # An equation whose terms are far smaller than another's is scaled up, so that the choice of
    # pivots does not depend on the equations' units. The others are left alone, since their `terms`
    # are only estimates.
    largest = terms.max(initial=0)
    row_scales = jnp.where(terms > 0, jnp.maximum(1, largest / (100 * terms)), 1)
    return lu_factor((columns * row_scales[None]).T), row_scales


@functools.partial(jax.jit, static_argnums=3)
def _solve_with_factors(
    factors: Any, row_scales: jax.Array, b: jax.Array, transposed: bool
) -> jax.Array:
    if transposed:
        return row_scales * lu_solve(factors, b, trans=1)
    return lu_solve(factors, row_scales * b)


class HostLU(LinearSolver):
    """The residual's op factorises its own Jacobian, sparse or dense, and keeps the factors."""

    is_direct = True

    def __init__(self, op: ResidualOp, equation: Equation) -> None:
        vector = ArrayType((equation.unknowns.size,), equation.unknowns.dtype)
        self._op, self._calls = op, solve_calls(op.call.form, op.unknowns, vector)

    def prepare(self, equation: Equation, x: jax.Array, params: Arrays, arrays: Arrays) -> Solve:
        point, diagonals = self._op.linearize(equation, x, params)
        return lambda b, transposed: self._calls[transposed](*point, diagonals, b)[0]


@dataclasses.dataclass(frozen=True)
class UserSolver(LinearSolver):
    """The user's `linear_solve`. Both closures take `x`, `b` and the equation's `params`."""

    forward: Closure
    transposed: Closure
    n_forward_arrays: int
    is_direct = False

    def prepare(self, equation: Equation, x: jax.Array, params: Arrays, arrays: Arrays) -> Solve:
        def solve(b: jax.Array, transposed: bool) -> jax.Array:
            if transposed:
                return self.transposed(arrays[self.n_forward_arrays :], x, b, *params)[0]
            return self.forward(arrays[: self.n_forward_arrays], x, b, *params)[0]

        return solve


def trace_user_solver(
    linear_solve: Callable[[LinearMap, Any], Any], equation: Equation, solution: Any, params: Arrays
) -> tuple[LinearSolver, Arrays]:
    """Returns the solver, and the traced arrays that `linear_solve` closes over."""
    unknowns = equation.unknowns

    def solve(x: jax.Array, b: jax.Array, params: Arrays, *, transposed: bool) -> jax.Array:
        # The user's function gets pytrees like the solution.
        _, product = equation.linearize(x, params)
        rhs = unknowns.unflatten(b)

        def matvec(tree: Any) -> Any:
            return unknowns.unflatten(product(unknowns.flatten(tree)))

        if not transposed:
            return unknowns.flatten(linear_solve(matvec, rhs))
        # The transpose in real numbers is the conjugate of JAX's transpose in complex ones.
        vecmat = jax.linear_transpose(matvec, rhs)
        result = linear_solve(lambda tree: vecmat(tree)[0], jax.tree.map(jnp.conj, rhs))
        return unknowns.flatten(jax.tree.map(jnp.conj, result))

    x = jax.eval_shape(unknowns.flatten, solution)
    (forward, first), (transposed, second) = (
        Closure.trace(functools.partial(solve, transposed=each), x, x, params)
        for each in (False, True)
    )
    return UserSolver(forward, transposed, len(first)), [*first, *second]
