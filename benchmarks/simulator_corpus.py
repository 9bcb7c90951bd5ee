"""Functions that behave as real simulators do, and right slopes that a long probe contradicts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.difference_corpus import (
    SHAPES,
    Array,
    Case,
    Generator,
    analytic,
    pick,
    power,
)


def _printed(value: Any, digits: int) -> Array:
    return np.array([float(f"{each:.{digits}g}") for each in np.atleast_1d(value)])


def few_digits(rng: Generator) -> Case:
    """A result such as 293 + sin(x), of which only the last one or two digits change."""
    level, digits = rng.uniform(100, 990), int(rng.integers(4, 6))
    case = analytic(lambda x: level + np.sin(x), rng.uniform(0, 6))
    if rng.random() < 0.1:  # the point is in the middle of a stair that is nearly as wide as 1
        slope, x = 10.0 ** (3 - digits) / rng.uniform(0.65, 0.95), rng.uniform(0, 1)
        case = analytic(lambda y: round(level) + slope * (y - x), x)
    return dataclasses.replace(case, f=lambda x: _printed(case.f(x), digits))


def six_digits(rng: Generator) -> Case:
    """A decay with three parameters, printed at ten times."""
    times = np.linspace(0.2, 3, 10)
    scales = np.array([power(rng, -3, 3), 1, 1])

    def exact(x: Array) -> Array:
        height, rate, level = x / scales
        return 300 * level + 100 * height * np.exp(-rate * times)

    case = analytic(exact, scales * rng.uniform(0.3, 1.5, 3))
    # A column is judged as a whole, so its faintest entries need not be accurate by themselves.
    floor = np.abs(case.jacobian).max(axis=0) / 10
    return dataclasses.replace(case, f=lambda x: _printed(exact(x), 6), floor=floor)


def rounded_terms(rng: Generator) -> Case:
    """A printed or a float32 term beside an exact one, mostly at small arguments."""
    g, shift, digits = pick(rng, SHAPES), rng.uniform(0.2, 1.5), int(rng.integers(4, 10))
    other, weight = pick(rng, [lambda x: x, np.sin, np.expm1]), rng.uniform(0.3, 3)
    x = rng.choice([-1, 1]) * power(rng, -9, -1) * (rng.random() < 0.9)

    def f(x: Array) -> Array:
        term = g(x + shift)
        return (term.astype("f4") if digits == 9 else _printed(term, digits)) + weight * other(x)

    return dataclasses.replace(analytic(lambda x: g(x + shift) + weight * other(x), x), f=f)


def lost_terms(rng: Generator) -> Case:
    """Terms that float64 rounds away: exp(x) - 1 + x at 1e-17, and (x + 1e6) - 1e6 - x."""
    if rng.random() < 0.5:
        weight = rng.uniform(0.3, 3)
        return analytic(lambda x: np.exp(x) - 1 + weight * x, power(rng, -20, -12))
    big, level, x = power(rng, 4, 8), int(rng.integers(2)), rng.uniform(0.3, 3, 1)
    return Case(lambda x: level + ((x + big) - big - x), x, np.zeros((1, 1)), floor=1)


def noise_at_zero(rng: Generator) -> Case:
    """A start from zero, with declared noise. Far away the function has another slope."""
    level, tilt, noise = power(rng, 0, 6), rng.uniform(-0.5, 0.5), power(rng, -8, -4)
    case = analytic(lambda x: level + np.tanh(x) + tilt * x, 0)
    return dataclasses.replace(case, noise=noise)


def loose_solvers(rng: Generator) -> Case:
    """Lotka-Volterra through `solve_ivp` at its default tolerance, which is not declared."""
    from scipy.integrate import solve_ivp

    def prey(a: Array, **options: Any) -> Any:
        def rates(t: float, y: Array) -> list[Any]:
            return [a[0] * y[0] - y[0] * y[1], -3 * y[1] + y[0] * y[1]]

        return solve_ivp(rates, (0, 10), np.ones(2, a.dtype), **options).y[0, -1]

    case = analytic(lambda a: prey(a, method="DOP853", rtol=1e-8), rng.uniform(1, 2))
    return dataclasses.replace(case, f=prey)


def stalled_optimisers(rng: Generator) -> Case:
    """A minimiser whose own differences are lost in float32, so that it returns its guess."""
    from scipy.optimize import minimize

    centre = rng.uniform(0.5, 2)

    def fit(a: Array) -> Array:
        def cost(z: Array) -> Any:
            z = z.astype(a.dtype)
            return (z[0] - a[0]) ** 2 + (z[0] - a.dtype.type(centre)) ** 2

        return minimize(cost, np.ones(1), method="L-BFGS-B").x

    return Case(fit, rng.uniform(2, 4, 1).astype("f4"), np.array([[0.5]]))


def reactions(rng: Generator) -> Case:
    """A yield, with respect to the logarithms of eight rates' multipliers. Most have no effect."""
    from scipy.integrate import odeint
    from scipy.linalg import expm

    rates, tolerance = 10 ** rng.uniform(-2, 3, 8), 10.0 ** -int(rng.integers(5, 10))
    sources, targets = [0, 1, 2, 3, 1, 2, 0, 4], [1, 2, 3, 4, 0, 1, 2, 3]

    def matrix(x: Array) -> Array:
        a = np.zeros((5, 5), x.dtype)
        a[targets, sources] = rates * np.exp(x)
        return a - np.diag(a.sum(axis=0))

    def f(x: Array) -> Any:
        a, options = matrix(x), dict(rtol=tolerance, atol=tolerance / 1e3, mxstep=10**5)
        return odeint(lambda y, t: a @ y, np.eye(5)[0], [0, 1], **options)[1, 3]

    case = analytic(lambda x: expm(matrix(x))[3, 0], np.zeros(8))
    return dataclasses.replace(case, f=f, noise=tolerance, floor=np.abs(case.jacobian).max())


def populations(rng: Generator) -> Case:
    """Lotka-Volterra with four parameters. Its real error is far above the solver's tolerance."""
    from scipy.integrate import odeint, solve_ivp

    def rates(t: float, y: Array, p: Array) -> list[Any]:
        return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]

    def exact(p: Array) -> Any:
        return solve_ivp(
            rates, (0, 6), np.ones(2, p.dtype), "DOP853", args=(p,), rtol=1e-9, atol=1e-9
        ).y[0, -1]

    def f(p: Array) -> Any:
        return odeint(rates, [1, 1], [0, 6], (p,), rtol=noise, atol=noise, tfirst=True)[1, 0]

    case, noise = (
        analytic(exact, [1.5, 1, 3, 1] * rng.uniform(0.8, 1.2, 4)),
        10.0 ** -int(rng.integers(4, 9)),
    )
    return dataclasses.replace(case, f=f, noise=noise, floor=np.abs(case.jacobian).max())


def lasso(rng: Generator) -> Case:
    """A convex solver that stops at a tolerance. Its zeros are only nearly zero, and jitter."""
    a, tolerance = np.eye(6) + rng.normal(size=(6, 6)) / 8, 10.0 ** -int(rng.integers(6, 10))
    inverse = np.linalg.inv(a.T @ a + np.eye(6))

    def solve(b: Array, tolerance: float) -> tuple[Array, Array]:  # by ADMM
        z, u = np.zeros((2, 6))
        while True:
            x, last = inverse @ (a.T @ b + z - u), z
            z = np.sign(x + u) * np.maximum(np.abs(x + u) - 1, 0)
            u = u + x - z
            if max(np.abs(x - z).max(), np.abs(z - last).max()) < tolerance:
                return x, z

    b = rng.choice([-1, 1], 6) * np.concatenate([rng.uniform(2, 4, 3), rng.uniform(0.1, 0.5, 3)])
    is_active, jacobian = solve(b, 1e-12)[1] != 0, np.zeros((6, 6))
    jacobian[is_active] = np.linalg.pinv(a[:, is_active])
    return Case(lambda b: solve(b, tolerance)[0], b, jacobian, noise=tolerance, floor=1)


def kinks(rng: Generator) -> Case:
    """A table, or a sum of absolute values: kinks everywhere, but none at the point."""
    knots, heights = np.sort(rng.uniform(0, 4, (2, int(power(rng, 1, 3)))))
    x = rng.uniform(knots[0], knots[-1], 1)
    if rng.random() < 0.5:
        slope = (np.diff(heights) / np.diff(knots))[np.searchsorted(knots, x) - 1]
        return Case(lambda x: np.interp(x, knots, heights), x, slope[None])
    return Case(lambda x: np.abs(x - knots).sum(), x, np.sign(x - knots).sum()[None, None], floor=1)


def real_jumps(rng: Generator) -> Case:
    """`floor`, a phase, or one step beside the point."""
    x, kind = rng.uniform(0.5, 30, 1), int(rng.integers(4))
    edge, height = x * rng.uniform(1.002, 1.1), power(rng, -4, 0)
    f, slope = [
        (np.floor, 0),
        (lambda x: x + np.floor(x), 1),
        (lambda x: 50 * x % (2 * np.pi), 50),
        (lambda x: np.log(x) + height * (x > edge), 1 / x[0]),
    ][kind]
    return Case(f, x, np.array([[slope]]), floor=1e-3)


def ripples(rng: Generator) -> Case:
    """A smooth wave on a trend. Its own slope is the right one."""
    rate = power(rng, 1, 5)
    height = power(rng, -2, 1) / rate
    return analytic(lambda x: x + height * np.sin(rate * x), rng.uniform(0.5, 2))


Counts = dict[Callable[[Generator], Case], int]
MISLEADING: Counts = {
    few_digits: 200,
    six_digits: 50,
    rounded_terms: 300,
    lost_terms: 100,
    noise_at_zero: 100,
    loose_solvers: 100,
    stalled_optimisers: 50,
}
SOLVERS_WITH_NOISE: Counts = {reactions: 30, populations: 30, lasso: 30}
NOT_NOISE: Counts = {kinks: 100, real_jumps: 100, ripples: 100}
