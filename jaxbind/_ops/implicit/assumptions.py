"""Measures what an implicit derivative assumes: a root, a regular Jacobian, and a solved system.

Below, r is the residual, A its Jacobian with respect to the solution x, and d = -A⁻¹r the Newton
step. Only products with A and solves are used, so the same tests serve every linear solver. |A|w,
the size of each equation's terms for unknowns of size w, is estimated by products with w times
random numbers.

No figure depends on the units of the problem as a whole, and an equation's own unit drops out too.
The unknowns' units cannot be known: an element of 1e-9 beside one of 1 may be a quantity in other
units, or a zero with an ordinary solver's error. So where that matters a figure is computed in
both ways, with each unknown at its own size and with all at the largest size, and the smaller
one counts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from ..._primitive.form import Arrays
from ..._primitive.linear_solve import of_positions
from .equation import Equation, LinearMap, can_evaluate, linearize
from .linear_solvers import Solve
from .probes import largest, probes, random_rows, term_sizes
from .screening import has_constant_derivatives

T = TypeVar("T")

# A move of this fraction of the solution's size is expected to change the residual measurably.
_SMALL_MOVE = 1e-2


class RootMeasures(NamedTuple):
    """Measures of a solution that depend on no tangent. The first five are relative errors.

    Attributes:
        distance: The Newton step, over the larger of the solution and the guess.
        change: How much the residual's derivatives change along that step.
        rounding: How far rounding in A may move a solve's result. It is zero without factors.
        step_error: The relative residual of the linear solve that gave the step.
        remainder: The part of r that this solve left unsolved, over the size of the equations'
            terms.
        unknown_sizes: A positive size for each unknown.
        equation_sizes: The size of each equation's terms, for unknowns of those sizes.
    """

    distance: jax.Array
    change: jax.Array
    rounding: jax.Array
    step_error: jax.Array
    remainder: jax.Array
    unknown_sizes: jax.Array
    equation_sizes: jax.Array


def measure_root(
    equation: Equation,
    solve: Solve,
    is_direct: bool,
    x: jax.Array,
    guess: jax.Array,
    params: Arrays,
    moving: Sequence[int],
    rtol: float,
) -> RootMeasures:
    """`guess` holds absolute values, and `moving` the positions of the params with tangents."""
    residual, matvec = equation.linearize(x, params)
    if is_direct:
        step, rounding, sizes = _step_and_rounding(residual, equation.eps, matvec, solve)
    else:
        step = _step(residual, equation.eps, term_sizes(matvec, x), solve)
        rounding, sizes = jnp.zeros((), x.dtype), None

    own_sizes, tangents = _tangents(x, guess, step)
    if equation.has_costly_jacobian:
        tangents = jnp.vstack([tangents[:-1], _within_domain(equation, x, tangents[-1])])

    def evaluate(point: jax.Array) -> _Evaluation:
        value, product = equation.linearize(point, params)
        slope = _slope_in_params(equation, point, params, moving)
        return _Evaluation(value, jax.vmap(product)(tangents), slope)

    points = jnp.vstack([x, equation.clip(x + step), x + _SMALL_MOVE * tangents[-1]])

    def figures_at(points: jax.Array) -> tuple[jax.Array, ...]:
        return _figures(x, guess, step, jax.vmap(evaluate)(points))

    if equation.has_costly_jacobian:
        figures = _figures_if_linear(x, guess, step, residual, jax.vmap(matvec)(tangents))
        # Without a finite step a solve has failed, which decides the verdict.
        has_step = jnp.isfinite(step).all()
        arguments = ((residual, matvec), jnp.where(has_step, step, 0), (own_sizes, figures[-1]))
        is_constant = has_constant_derivatives(equation, x, params, moving, *arguments, rtol)
        is_settled = ~has_step | (is_constant & (figures[0] <= rtol))
        # Under `vmap` both branches run. A settled row then stays at x, whose Jacobian is known.
        points = jnp.where(is_settled, x, points)
        figures = _cond(is_settled, lambda: figures, lambda: figures_at(points))
    else:
        figures = figures_at(points)
    distance, change, step_error, remainder, terms = figures
    sizes = sizes or (own_sizes, terms)
    return RootMeasures(distance, change, rounding, step_error, remainder, *sizes)


class _Evaluation(NamedTuple):
    """The residual at a point, A's products with `_tangents`, and `_slope_in_params`."""

    residual: jax.Array
    products: jax.Array
    slope: jax.Array


def _step(residual: jax.Array, eps: float, terms: jax.Array, solve: Solve) -> jax.Array:
    """The Newton step, for a solver without factors, or zero if the residual is negligible.

    With such a solver the step costs as much as the derivative itself, so it is skipped if
    possible.
    """

    def newton_step() -> jax.Array:
        # An iterative solver with an absolute tolerance would take a small residual for zero.
        (size,) = _norms(residual)
        return -size * solve(_ratio(residual, size), False)

    # No step can improve on a residual that is only the rounding error of its terms.
    is_rounding = jnp.all(jnp.abs(residual) <= min(100 * eps, 1e-6) * terms)
    return _cond(is_rounding, lambda: jnp.zeros_like(residual), newton_step)


def _cond(condition: jax.Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if not isinstance(condition, jax.core.Tracer):  # `lax.cond` would compile in each eager call
        return if_true() if condition else if_false()
    return lax.cond(condition, if_true, if_false)


def _step_and_rounding(
    residual: jax.Array, eps: float, matvec: LinearMap, solve: Solve
) -> tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array]]:
    """The Newton step, the effect of rounding, and sizes for the unknowns and the equations.

    The condition number of A, under the best scaling of its rows and columns, is the largest
    eigenvalue of |A⁻¹||A| (Bauer's theorem). Two steps of the power method estimate it. The result
    of the first has taken on the unknowns' units, so the growth in the second is free of them.

    That number times `eps` is the effect of rounding, unless terms cancel within an entry of A, as
    they do in `g(x) - x` for a slow iteration. So the products' rounding error is also measured, by
    repeating them with scaled vectors.
    """
    solve_each = jax.vmap(lambda b: solve(b, False))
    terms = term_sizes(matvec, jnp.ones_like(residual))
    solved = solve_each(jnp.vstack([-residual, probes(terms)]))
    sizes = largest(solved[1:])
    sizes = sizes / _norms(sizes)[0]
    products = jax.vmap(matvec)(jnp.vstack([probes(sizes), 0.7 * probes(sizes)]))
    terms, noise = largest(products[:3]), largest(0.7 * products[:3] - products[3:])
    errors = solve_each(probes(jnp.maximum(eps * terms, noise / 2)))
    return solved[0], _norms(errors.ravel())[0], (sizes, terms)


@jax.jit
def _tangents(x: jax.Array, guess: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each unknown's own size, and the tangents on which A is compared.

    Those are the step, three probes of the unknowns' own sizes, and three of the largest size.
    """
    own = jnp.maximum(jnp.maximum(jnp.abs(x), guess), jnp.abs(step))
    (size,) = _norms(own)
    common = jnp.zeros_like(own) + jnp.where(size == 0, 1, size)
    own = jnp.where(own == 0, common, own)
    return own, jnp.vstack([step, probes(own), probes(common)])


def _within_domain(equation: Equation, x: jax.Array, tangent: jax.Array) -> jax.Array:
    """Turns the small move away from zero and from bounds. Host code may raise beyond them."""
    outwards = jnp.where(x < 0, -1, 1) * jnp.abs(tangent)

    def fits(tangent: jax.Array) -> jax.Array:
        moved = x + 2 * _SMALL_MOVE * tangent
        return equation.clip(moved) == moved

    return jnp.where(fits(outwards), outwards, jnp.where(fits(-outwards), -outwards, 0))


def _is_unresolved(
    difference: jax.Array, before: jax.Array, after: jax.Array, terms: jax.Array
) -> jax.Array:
    """Whether the solution is so close to zero that rounding in the residual hides its size.

    In `exp(x) - 1`, any x below 1e-16 is as good a root as 0, and the Newton step from it is noise.
    That shows when a small move does not change the residual as its derivative says, though the
    derivative is the same `before` and `after` the move. An equation in which that derivative has
    cancelled by chance, to a small part of its `terms`, tells nothing.
    """
    size = jnp.abs(before)
    is_linear = (size > 1e-2 * terms) & (jnp.abs(after - before) < 1e-3 * size)
    return jnp.any(is_linear & (jnp.abs(difference / _SMALL_MOVE - before) > size / 2))


def _slope_in_params(
    equation: Equation, x: jax.Array, params: Arrays, moving: Sequence[int]
) -> jax.Array:
    """The residual's derivative when each moving parameter changes by about its own size."""
    point = [jnp.asarray(params[i]) for i in moving]
    tangents = [_random_change(param) for param in point]
    _, jvp = linearize(of_positions(functools.partial(equation, x), params, moving), point)
    return jvp(tangents) if can_evaluate(jvp, tangents) else jnp.zeros_like(x)


@jax.jit
def _random_change(param: jax.Array) -> jax.Array:
    factors = random_rows(param.shape[-1], param.dtype)[0] if param.ndim else 1
    return (param + jnp.all(param == 0).astype(param.dtype)) * factors


@jax.jit
def _figures_if_linear(
    x: jax.Array, guess: jax.Array, step: jax.Array, residual: jax.Array, products: jax.Array
) -> tuple[jax.Array, ...]:
    """`_figures`, if the derivatives at the other points are those at the solution."""
    here = _Evaluation(residual, products, jnp.zeros_like(residual))
    thrice = jax.tree.map(lambda each: jnp.broadcast_to(each, (3, *each.shape)), here)
    return _figures(x, guess, step, thrice, has_moved=False)


@functools.partial(jax.jit, static_argnames="has_moved")
def _figures(
    x: jax.Array,
    guess: jax.Array,
    step: jax.Array,
    evaluations: _Evaluation,
    has_moved: bool = True,
) -> tuple[jax.Array, ...]:
    """The first figures of `RootMeasures`, and the equations' terms for the unknowns' own sizes.

    The `evaluations` are at the solution, after the step, and after a small move along the last
    tangent.
    """
    (residual, _, moved_residual), (products, products_after_step, moved), slopes = evaluations
    own_terms, common_terms = largest(products[1:4]), largest(products[4:])
    changes = _ignoring_nan(jnp.abs(products_after_step - products))
    # Each equation is compared with itself, which finds a small unknown that has not converged.
    by_equation = jnp.minimum(
        _ratio(largest(changes[1:4]), own_terms), _ratio(largest(changes[4:]), common_terms)
    )
    # A derivative that is zero has no relative error. So its change is compared with the sum of its
    # own size and that of the equation's terms.
    by_param = _ignoring_nan(_ratio(slopes[1] - slopes[0], jnp.abs(slopes[0]) + common_terms))
    # If an unknown's root and guess are both zero, there is no size to compare its step with, so it
    # is left out of the distance.
    ends_at_zero = (guess == 0) & (jnp.abs(x + step) <= 1e-2 * jnp.abs(step))
    x_size, guess_size, step_size, root_size, sized_step, in_x, in_params = _norms(
        x, guess, step, x + step, jnp.where(ends_at_zero, 0, step), by_equation, by_param
    )
    left = residual + products[0]
    # Near a fold, where two roots meet, A is almost singular in the direction of the step. A small
    # change of A along the step is then a large change of its inverse, so it is measured apart.
    along_step, step_error, remainder = _relative_norms(
        [changes[0], left, left], [products[0], residual, common_terms], [own_terms, common_terms]
    )

    is_unresolved = _is_unresolved(moved_residual - residual, products[-1], moved[-1], common_terms)
    is_zero = (is_unresolved & has_moved) | ((guess_size == 0) & (root_size <= 1e-2 * step_size))
    distance = jnp.where(is_zero, 0, _ratio(sized_step, jnp.maximum(x_size, guess_size)))
    change = jnp.maximum(jnp.maximum(in_x, along_step), jnp.where(is_zero, 0, in_params))
    return distance, change, step_error, remainder, own_terms


@functools.partial(jax.jit, static_argnums=3)
def measure_solve(
    product: jax.Array, b: jax.Array, root: RootMeasures, transposed: bool
) -> jax.Array:
    """The relative residual of a linear solve, where `product` should be `b`.

    It is taken in the plain norm too, since that is what iterative solvers control. A `b` that is
    zero or not finite says nothing about the solver.
    """
    units = 1 / root.unknown_sizes if transposed else root.equation_sizes
    (error,) = _relative_norms([product - b], [b], [units, jnp.ones_like(units)])
    (size,) = _norms(b)
    return jnp.where((size > 0) & (size < jnp.inf), error, 0)


def _relative_norms(errors: Arrays, references: Arrays, units: Arrays) -> jax.Array:
    """Each error's norm over its reference's norm, in whichever of the two `units` gives less."""
    vectors = jnp.vstack([*errors, *references])
    norms = _norm_of_rows(_ratio(vectors, jnp.vstack(units)[:, None]))
    ratios = _ratio(norms[:, : len(errors)], norms[:, len(errors) :])
    ratios = jnp.where(jnp.isnan(ratios) | jnp.isinf(norms[:, len(errors) :]), jnp.inf, ratios)
    return jnp.minimum(ratios[0], ratios[1])


@jax.jit
def _norms(*vectors: jax.Array) -> jax.Array:
    """The maximum norm of each. XLA compiles one reduction much sooner than several."""
    # JAX 0.10's `jnp.stack` fails for a constant under a `vmap` over an Explicit mesh axis.
    return _norm_of_rows(jnp.vstack(vectors))


def _norm_of_rows(array: jax.Array) -> jax.Array:
    # NaN counts as infinite, since XLA's vectorised maximum may lose it.
    return jnp.where(jnp.isnan(array), jnp.inf, jnp.abs(array)).max(axis=-1, initial=0)


def _ratio(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    return numerator / jnp.where(numerator == 0, 1, denominator)


def _ignoring_nan(change: jax.Array) -> jax.Array:
    """Replaces NaN by zero. A tiny step may leave the residual's domain, as from 0 to -1e-17."""
    return jnp.where(jnp.isnan(change), 0, change)
