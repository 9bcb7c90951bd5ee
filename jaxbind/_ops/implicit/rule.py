"""The derivative of a root.

With r(x(p), p) = 0 and A = ∂r/∂x, the tangent is dx = -A⁻¹ (∂r/∂p) dp. JAX transposes that solve
and differentiates it again. Every solve that results, of any order, runs `_tested_solve`, so no
derivative gets around the tests. They fail only for a seed that is not zero, so a row that a loss
masks out raises nothing.
"""

import contextlib
import dataclasses
import functools
import itertools
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._base.array_types import is_inexact
from ..._base.jax_compat import TreeDef
from ..._derivatives.failed_rows import has_failed, tangent_unless_failed
from ..._kernels.definition import Definition
from ..._primitive import sharding
from ..._primitive.attached_jvp import with_jvp
from ..._primitive.form import Arrays, Tangents
from ..._primitive.linear_solve import System, linear_solve, of_positions
from . import real_vectors, refusals
from .assumptions import RootMeasures, measure_root, measure_solve
from .equation import Equation
from .linear_solvers import LinearSolver, Solve

_calls: weakref.WeakKeyDictionary[Definition, Iterator[int]] = weakref.WeakKeyDictionary()


def call_number(solver: Definition) -> int:
    """A positive int32 that tells this call from others, the same in each run of a script."""
    count = next(_calls.setdefault(solver, itertools.count()))
    return zlib.crc32(f"{solver.name!a} {solver.ordinal} {count}".encode()) // 4 + 1


class _Point(NamedTuple):
    """What the solves and their tests know of the primal computation.

    Attributes:
        x: The solution, as a real vector.
        params: The equation's traced arrays.
        guess: The leaves of the guess.
        solver_arrays: The linear solver's traced arrays.
        number: The number from `call_number`, or 0 if the solution is not finite.
        measures: The result of `measure_root`, if it has been computed already.
    """

    x: jax.Array
    params: Arrays
    guess: Arrays
    solver_arrays: Arrays
    number: jax.Array
    measures: RootMeasures | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RootRule:
    """The JVP rule of one call of a solver.

    Attributes:
        solver: The op that found the root.
        equation: What it solved.
        linear_solver: For the equation's Jacobian.
        given_rtol: The user's `rtol=`.
        number: From `call_number`. `_tested_solve` says what it is for.
        args_tree: How the rule's arguments divide into params, guess and the solver's arrays.
    """

    solver: Definition
    equation: Equation
    linear_solver: LinearSolver
    given_rtol: float | None
    number: int
    args_tree: TreeDef = None

    def __repr__(self) -> str:
        return f"implicit {self.solver.name}"

    @property
    def rtol(self) -> float:
        return self.given_rtol or refusals.default_rtol(self.equation.eps)

    def attach(self, x: Any, params: Arrays, guess: Any, solver_arrays: Arrays) -> Any:
        """`x`, with this rule as its derivative."""
        guesses = [leaf for leaf in jax.tree.leaves(guess) if _is_number(leaf)]
        args, tree = jax.tree.flatten((params, guesses, lax.stop_gradient(solver_arrays)))
        rule = dataclasses.replace(self, args_tree=tree)
        return self.equation.unknowns.tree.unflatten(with_jvp(jax.tree.leaves(x), args, rule))

    def __call__(self, solution: Arrays, args: Arrays, all_tangents: Tangents) -> Tangents:
        params, tangents = (self.args_tree.unflatten(each)[0] for each in (args, all_tangents))
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
        if not moving:
            return [None] * len(solution)
        point = self._point(solution, args)
        # Reverse mode stores what is computed here until its backward pass, and in a long loop a
        # matrix for each step would be too much. So if the solve factorises the matrix anyway, the
        # tests are put off until then. With any other solver it is cheaper to do them once here
        # than in each solve.
        if self.solver.on_failure or not self.linear_solver.factorises_in_each_solve:
            point = point._replace(measures=self._measure(point, self._prepare(point), moving))
        tangent = functools.partial(self._tangent, point, moving)
        if not self.solver.on_failure:
            return tangent(params, solution, tangents)
        is_refused = self._report(self._judge(point.measures, 0.0), point.number != 0)
        failed = has_failed(solution) | is_refused
        return tangent_unless_failed(tangent, params, solution, tangents, failed)

    def verdict(self, solution: Arrays, args: Arrays) -> refusals.Verdict:
        """The tests of the root alone, for `check`."""
        point = self._point(solution, args)
        moving = [i for i, param in enumerate(point.params) if is_inexact(param.dtype)]
        return self._judge(self._measure(point, self._prepare(point), moving), 0.0)

    def _point(self, solution: Arrays, args: Arrays) -> _Point:
        if refusal := self.linear_solver.refusal(self.equation):
            raise ValueError(f"{self.solver.label} {refusal}")
        x = self.equation.unknowns.flatten(lax.stop_gradient(list(solution)))
        number = jnp.where(jnp.isfinite(x).all(), jnp.int32(self.number), 0)
        params, guess, solver_arrays = self.args_tree.unflatten(lax.stop_gradient(list(args)))
        return _Point(x, params, guess, solver_arrays, number)

    def _tangent(
        self,
        point: _Point,
        moving: Sequence[int],
        params: Arrays,
        solution: Arrays,
        tangents: Tangents,
    ) -> Tangents:
        unknowns = self.equation.unknowns
        seeds = [tangent for tangent in tangents if tangent is not None]
        x = unknowns.flatten(solution)
        residual = of_positions(functools.partial(self.equation, x), params, moving)
        _, rhs = jax.jvp(residual, [[params[i] for i in moving]], [seeds])

        # Unlike those in `point`, this `x` and these `params` carry tangents, for the next order.
        tree: TreeDef
        args, tree = jax.tree.flatten(point._replace(x=x, params=params))
        system = System(
            lambda transposed, v, args: self._product(tree.unflatten(args), v, transposed),
            lambda transposed, b, args, seeds: self._tested_solve(
                tree.unflatten(args), moving, b, seeds, transposed
            ),
        )
        dx = linear_solve(system, sharding.like(-rhs, jax.typeof(x)), args, seeds)
        return jax.tree.leaves(unknowns.unflatten(dx))

    def _product(self, point: _Point, v: jax.Array, transposed: bool) -> jax.Array:
        if transposed:
            return jax.vjp(lambda x: self.equation(x, point.params), point.x)[1](v)[0]
        return self.equation.linearize(point.x, point.params)[1](v)

    def _tested_solve(
        self, point: _Point, moving: Sequence[int], b: jax.Array, seeds: Arrays, transposed: bool
    ) -> jax.Array:
        solve = self._prepare(point)
        measures = point.measures or self._measure(point, solve, moving)
        y = solve(b, transposed)
        with _numpy_promotion():
            error = measure_solve(self._product(point, y, transposed), b, measures, transposed)
        # If x is not a root, b may be zero although the seeds are not. The tests must still apply.
        is_used = _any_nonzero([b, *seeds])
        # A solution that is not finite shows its failure by itself, and is not tested. Nor is a row
        # of `vmap(grad(cond))` that took the other branch. The backward pass runs for that row too,
        # on zeros or on what the other branch saved, so it does not find this call's number.
        is_refused = self._report(
            self._judge(measures, error), is_used & (point.number == self.number)
        )
        return _result(y, b, is_refused)

    def _prepare(self, point: _Point) -> Solve:
        return self.linear_solver.prepare(self.equation, point.x, point.params, point.solver_arrays)

    def _measure(self, point: _Point, solve: Solve, moving: Sequence[int]) -> RootMeasures:
        is_direct, guess = self.linear_solver.is_direct, _guess_sizes(point.guess, point.x)
        with _numpy_promotion():
            return measure_root(
                self.equation, solve, is_direct, point.x, guess, point.params, moving, self.rtol
            )

    def _judge(self, measures: Any, linear_error: Any) -> refusals.Verdict:
        eps, is_direct = self.equation.eps, self.linear_solver.is_direct
        with _numpy_promotion():
            return refusals.judge(measures, linear_error, self.rtol, eps, is_direct)

    def _report(self, verdict: refusals.Verdict, applies: jax.Array) -> jax.Array:
        return refusals.report(verdict, applies, self.solver, self.rtol)


@contextlib.contextmanager
def _numpy_promotion() -> Iterator[None]:
    """The tests broadcast and promote freely, whatever the user has chosen for their own code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _is_number(leaf: Any) -> bool:
    return jnp.issubdtype(jax.typeof(leaf).dtype, jnp.number)


@jax.jit
def _guess_sizes(guess: Arrays, x: jax.Array) -> jax.Array:
    """The guess's absolute value for each unknown."""
    sizes = jnp.abs(real_vectors.flatten(guess, x.dtype)) if guess else jnp.zeros_like(x)
    sizes = jnp.where(jnp.isfinite(sizes), sizes, 0)
    # With out=, the guess need not resemble the solution.
    return sizes if sizes.shape == x.shape else jnp.zeros_like(x) + sizes.max(initial=0)


@jax.jit
def _any_nonzero(arrays: Arrays) -> jax.Array:
    return functools.reduce(jnp.logical_or, [jnp.any(array != 0) for array in arrays])


@jax.jit
def _result(y: jax.Array, b: jax.Array, is_refused: jax.Array) -> jax.Array:
    """The solve's result: NaN if a test failed, and else exactly zero if `b` is zero."""
    return jnp.where(is_refused, jnp.nan, jnp.where(jnp.any(b != 0), y, 0))
