"""Shows with three values of the residual that its derivatives hardly change along the step.

`assumptions.py` measures that change by evaluating the Jacobian at further points. For an op that
assembles its Jacobian, each of those costs as much as the derivative's own. A solver that has
converged leaves a step so short that the change is negligible even along a far longer one, and a
difference of the residual is accurate enough to show that. If it cannot, the full test runs.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ..._primitive.form import Arrays
from ..._primitive.linear_solve import of_positions
from .equation import Equation, LinearMap, can_evaluate, linearize
from .probes import random_rows

# The longer step is this many Newton steps. The margin covers a change that cancels by chance in
# the one direction that is probed, and lifts the curvature along the step above rounding.
_STEPS = 300


def has_constant_derivatives(
    equation: Equation,
    x: jax.Array,
    params: Arrays,
    moving: Sequence[int],
    linearized: tuple[jax.Array, LinearMap],
    step: jax.Array,
    sizes: tuple[jax.Array, jax.Array],
    rtol: float,
) -> jax.Array:
    """`sizes` are those of the unknowns, and of the equations' terms for such unknowns."""
    (residual, matvec), (unknown_sizes, terms) = linearized, sizes
    fraction = 10 * equation.eps**0.5
    far = equation.clip(unclipped := x + _STEPS * step)
    probe = equation.clip(_moved(far, unknown_sizes, fraction))
    point = [jnp.asarray(params[i]) for i in moving]
    moved = [_moved(param, _sizes(param), fraction) for param in point]

    expected = matvec(probe - far)
    _, jvp = linearize(of_positions(functools.partial(equation, x), params, moving), point)
    if not can_evaluate(jvp, point):
        return jnp.array(False)
    expected += jvp([after - before for before, after in zip(point, moved)])
    at_far = equation(far, params)
    at_probe = of_positions(functools.partial(equation, probe), params, moving)(moved)
    is_constant = jnp.all(jnp.abs(at_probe - at_far - expected) <= rtol * fraction * terms)

    # Near a fold the Jacobian almost annihilates the step, so a far smaller change matters there.
    units = jnp.where(terms > 0, terms, 1)
    bend = jnp.abs(at_far - residual - matvec(far - x)) / units
    allowed = rtol * _STEPS**2 / 2 * jnp.max(jnp.abs(residual) / units, initial=0)
    return is_constant & jnp.all(bend <= allowed) & jnp.all(far == unclipped)


@jax.jit
def _sizes(param: jax.Array) -> jax.Array:
    return jnp.abs(param) + jnp.all(param == 0)


@jax.jit
def _moved(values: jax.Array, sizes: jax.Array, fraction: float) -> jax.Array:
    """Each value moves by about this fraction of its size: towards zero, but never past it.

    So it stays within the usual domains, such as the positive numbers or the range from 0 to 1.
    """
    factors = random_rows(values.size, sizes.dtype)[0].reshape(values.shape)
    length = fraction * sizes * jnp.abs(factors)
    outwards = jnp.where(values.real < 0, -length, length)
    return (values + jnp.where(jnp.abs(values) > length, -outwards, outwards)).astype(values.dtype)
