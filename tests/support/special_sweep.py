"""Compares a special function's derivatives with its definition, at random points of its range."""

import inspect
import zlib

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import scipy.special

from jaxbind.contrib.scipy import special
from jaxbind.contrib.scipy.special._rules import DIFFERENCES, Inverse
from jaxbind.contrib.scipy.special._table import TABLE
from support.special_cases import CASES, Integrand, Root

CLOSED_FORM, BY_DIFFERENCES = 1e-10, 1e-7
SEARCH_FAILED = 1e-100  # what some inverses then return. Their derivatives must be NaN.
# The central difference of eighth order.
OFFSETS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
WEIGHTS = np.array([3, -32, 168, -672, 672, -168, 32, -3]) / 840


def points(name, count, is_complex=False):
    rng, columns = np.random.default_rng(zlib.crc32(name.encode())), []
    for each in CASES[name].ranges:
        is_integer = isinstance(each, list)
        columns.append(rng.choice(each, count) if is_integer else rng.uniform(*each, count))
    if is_complex:
        columns[-1] = columns[-1] + 1j * rng.uniform(0.2, 1, count) * rng.choice([-1, 1], count)
    return columns


def continuous(columns):
    return [i for i, column in enumerate(columns) if column.dtype.kind != "i"]


def tolerance(name, position):
    rules = list(TABLE.get(name, {}).values())
    if rules and isinstance(rules[position], Inverse):
        rules, position = list(TABLE[rules[position].of].values()), None
        return BY_DIFFERENCES if DIFFERENCES in rules else CLOSED_FORM
    return BY_DIFFERENCES if rules and rules[position] is DIFFERENCES else CLOSED_FORM


def stacked(f):
    return lambda *args: jnp.stack(jax.tree.leaves(f(*args)))


def partial_derivative(f, position, direction=1):
    def derivative(*args):
        def moved(x):
            return f(*args[:position], x, *args[position + 1 :])

        return jax.jvp(moved, (args[position],), (jnp.full_like(args[position], direction),))[1]

    return derivative


def differences(f, columns, position, step, direction=1):
    moved = (
        [x + k * step * direction if i == position else x for i, x in enumerate(columns)]
        for k in OFFSETS
    )
    return sum(w * np.asarray(f(*each)) for w, each in zip(WEIGHTS, moved)) / step


def _mp_slope(f, point, position, direction=1):
    h = mp.mpf(10) ** -10
    above, below = (
        np.array(
            f(*(x + t * direction if i == position else x for i, x in enumerate(point))), object
        )
        for t in (h, -h)
    )
    return np.array((above - below) / (2 * h), complex).ravel()


@mp.workdps(32)
def exact_slopes(name, columns, values, position, direction):
    case, found = CASES[name], []
    if case[0] is None:
        return differences(getattr(scipy.special, name), columns, position, 0.004).reshape(
            values.shape
        )
    for *point, value in zip(*(x.tolist() for x in columns), values[0].tolist()):
        point = [mp.mpmathify(x) for x in point]
        if isinstance(case, Root):
            point = [mp.mpf(value), *point]
            if value == SEARCH_FAILED:
                found.append(np.array([np.nan]))
                continue
            assert abs(case.residual(*point)) < 1e-4  # the accuracy of SciPy's inverses of ncfdtr
            found.append(-_mp_slope(case[0], point, position + 1) / _mp_slope(case[0], point, 0))
        elif isinstance(case.exact, Integrand):
            found.append(np.array(case.exact.f(*point), complex))
        else:
            found.append(_mp_slope(case.exact, point, position, direction))
    return np.array(found).T


def relative_error(found, expected, values, x):
    """Near a zero of the derivative, it is measured against a hundredth of the function's scale."""
    scale = abs(expected) + 0.01 * abs(values) / np.maximum(abs(x), 1) + 1e-300
    is_defined = ~np.isnan(expected)
    assert np.isnan(found[~is_defined]).all()
    return np.max((abs(found - expected) / scale)[is_defined])


def first_derivative_errors(name, count, is_complex=False):
    """By argument, in units of its tolerance. A complex one moves in an oblique direction."""
    f, columns = stacked(getattr(special, name)), points(name, count, is_complex)
    directions = {i: 0.6 + 0.8j if np.iscomplexobj(columns[i]) else 1 for i in continuous(columns)}
    values, slopes = jax.jit(
        lambda *args: (
            f(*args),
            {i: partial_derivative(f, i, d)(*args) for i, d in directions.items()},
        )
    )(*columns)
    values, names = np.asarray(values), list(inspect.signature(getattr(special, name)).parameters)
    np.testing.assert_allclose(values.squeeze(), getattr(scipy.special, name)(*columns), rtol=1e-14)
    return {
        names[i]: relative_error(
            np.asarray(slopes[i]), exact_slopes(name, columns, values, i, d), values, columns[i]
        )
        / tolerance(name, i)
        for i, d in directions.items()
    }


def second_derivative_error(name, count):
    """Forward over reverse along a random direction, against differences of the gradient."""
    f, columns = stacked(getattr(special, name)), points(name, count)
    moving = continuous(columns)
    direction = np.random.default_rng(0).uniform(0.5, 1, len(columns))

    def total(moved, columns):
        values = f(*(moved.get(i, x) for i, x in enumerate(columns)))
        return jnp.sum(values.real + 2 * values.imag)

    @jax.jit
    def both(*columns):
        moved = {i: columns[i] for i in moving}
        tangent = {i: jnp.full_like(columns[i], direction[i]) for i in moving}
        results = jax.jvp(lambda m: jax.grad(total)(m, columns), (moved,), (tangent,))
        return jnp.array([list(each.values()) for each in results])

    step, offsets = 2e-3, np.r_[0, OFFSETS][:, None]
    lines = [
        x + offsets * (step * direction[i] if i in moving else 0) for i, x in enumerate(columns)
    ]
    gradients, found = np.asarray(both(*lines))
    expected = np.einsum("k,ikn->in", WEIGHTS, gradients[:, 1:]) / step
    return np.max(
        abs(found[:, 0] - expected) / (abs(expected).max(0) + abs(gradients[:, 0]).max(0) + 1e-300)
    )
