"""A seeded corpus of functions with exact derivatives, and how finite differences fare on it."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbind

Array = np.ndarray
Function = Callable[[Any], Any]
Generator = np.random.Generator

# Each is analytic for u between 0.2 and 2, so a complex step gives its exact slope.
SHAPES: list[Function] = [
    np.sin,
    np.exp,
    np.log,
    np.sqrt,
    np.tanh,
    np.arctan,
    lambda u: 1 / u,
    lambda u: u**-6,
    lambda u: u**3,
    lambda u: np.exp(-(u**2)),
    lambda u: 1 / (1 + u**2),
    lambda u: np.log(1 + np.exp(3 * u)),
    lambda u: np.cos(5 * u) * np.exp(-u),
    lambda u: u**3 / (np.exp(u) - 1),
]
_ODD: list[Function] = [
    np.sin,
    np.tanh,
    np.arctan,
    np.sinh,
    lambda u: u + u**3,
    lambda u: u * np.exp(-(u**2)),
    lambda u: u / (1 + u**2),
]


@dataclasses.dataclass
class Case:
    """`f` maps the vector `x` to a vector. It refuses doubles if it is `single_only`.

    A zero has no relative error, so `floor` is the least size that an entry is taken to have. At
    the `order` 2, `jacobian` is the Hessian. It is NaN where only a warning is right.
    """

    f: Function
    x: Array
    jacobian: Array
    noise: float | None = None
    single_only: bool = False
    floor: Array | float = 0
    order: int = 1

    @property
    def tolerance(self) -> float:
        return max(1e-2 if self.single_only else 1e-3, math.sqrt(self.noise or 0))


def analytic(f: Function, x: Any, dtype: str = "f8", single_only: bool = False) -> Case:
    x = np.atleast_1d(np.asarray(x, dtype))
    columns = [np.atleast_1d(f(x.astype(float) + 1e-60j * e)).imag / 1e-60 for e in np.eye(x.size)]
    return Case(f, x, np.transpose(columns), single_only=single_only)


def pick(rng: Generator, functions: list[Function]) -> Function:
    return functions[rng.integers(len(functions))]


def power(rng: Generator, low: float, high: float) -> float:
    return float(10 ** rng.uniform(low, high))


def scales(rng: Generator, **precision: Any) -> Case:
    g, width, height = pick(rng, SHAPES), power(rng, -12, 12), power(rng, -12, 12)
    return analytic(lambda x: height * g(x / width), width * rng.uniform(0.2, 2), **precision)


def offset_arguments(rng: Generator, digits: float = 9, **precision: Any) -> Case:
    g, width = pick(rng, SHAPES), power(rng, -6, 6)
    start = float(np.float32(width * power(rng, 0, digits)))
    x = start + width * rng.uniform(0.2, 2)
    return analytic(lambda x: g((x - start) / width), x, **precision)


def offset_results(rng: Generator, digits: float = 9, **precision: Any) -> Case:
    g, level = pick(rng, SHAPES), power(rng, 0, digits)
    return analytic(lambda x: level + g(x), rng.uniform(0.2, 2), **precision)


def small_arguments(rng: Generator, **precision: Any) -> Case:
    g, shift = pick(rng, SHAPES), float(rng.uniform(0.2, 2))
    level = float(g(shift)) * int(rng.integers(2))  # half of them cancel to nearly zero
    x = rng.choice([-1, 1]) * power(rng, -20, -1)
    return analytic(lambda x: g(x + shift) - level, x, **precision)


def odd_functions(rng: Generator, **precision: Any) -> Case:
    g, width = pick(rng, _ODD), power(rng, -12, 12)
    centre = float(np.float32(width * rng.choice([0, 0, 1, 1000])))
    return analytic(lambda x: g((x - centre) / width), centre, **precision)


def mixed_results(rng: Generator) -> Case:
    parts = [(pick(rng, SHAPES), power(rng, -12, 12), power(rng, -2, 6)) for _ in range(3)]
    widths = np.array([power(rng, -12, 12) for _ in range(2)])

    def f(x: Array) -> Array:
        u, v = x / widths
        return np.array([h * (level + g(w)) for (g, h, level), w in zip(parts, (u, v, u * v))])

    return analytic(f, widths * rng.uniform(0.5, 1.4, 2))


def lines_on_a_continuum(rng: Generator) -> Case:
    centre, depth, tilt = power(rng, 0, 4), power(rng, -2, 1), float(rng.uniform(-1, 1))
    width = centre * power(rng, -6, -1)

    def f(x: Array) -> Array:
        return (x / centre) ** tilt + depth * np.exp(-(((x - centre) / width) ** 2))

    return analytic(f, centre + width * rng.uniform(-2.5, 2.5))


def edges(rng: Generator, **precision: Any) -> Case:
    edge, side = float(rng.choice([0, 1, -3, 1000])), float(rng.choice([-1, 1]))
    is_singular, raises = rng.random() < 0.5, rng.random() < 0.5
    g = pick(rng, SHAPES[2:4] if is_singular else SHAPES[:2])
    digits = 4 if precision else 10
    gap = (abs(edge) or 1) * power(rng, -digits, -1) * (is_singular or rng.random() < 0.7)

    def f(x: Array) -> Array:
        u = side * (x - edge)
        if raises and u.real < 0:
            raise ValueError("outside the domain")
        return np.where(u.real < 0, np.nan, g(u if is_singular else u / (abs(edge) or 1)))

    return analytic(f, edge + side * gap, **precision)


def extreme_widths(rng: Generator) -> Case:
    """A peak between the first probes, a function far wider than 1, or a tiny x in two results."""
    kind, x = int(rng.integers(3)), rng.uniform(0.5, 2)
    narrow, wide = power(rng, -9, -6), power(rng, 11, 15)
    if kind == 0:
        return analytic(lambda y: np.exp(-(((y - x) / narrow - 0.7) ** 2)), x)
    if kind == 1:
        return analytic(lambda y: np.exp(y / wide), 0)
    return analytic(lambda y: np.append(y, np.exp(x * y)), power(rng, -20, -13))


def float32(rng: Generator) -> Case:
    kinds: list[Callable[..., Case]] = [scales, small_arguments, odd_functions, edges]
    kinds += [functools.partial(kind, digits=5) for kind in (offset_arguments, offset_results)]
    return kinds[rng.integers(len(kinds))](rng, dtype="f4", single_only=rng.random() < 0.6)


def rounded_results(rng: Generator) -> Case:
    case, digits = scales(rng), int(rng.integers(3, 13))
    exact = case.f
    if rng.random() < 0.25:
        return dataclasses.replace(case, f=lambda x: exact(x).astype("f4").astype(float))
    noise = 10.0**-digits if rng.random() < 0.3 else None
    return dataclasses.replace(case, f=lambda x: float(f"{exact(x)[0]:.{digits}e}"), noise=noise)


def solvers(rng: Generator) -> Case:
    from scipy import integrate, optimize

    tolerance, kind = 10.0 ** -int(rng.integers(3, 10)), int(rng.integers(4))
    end = rng.uniform(1, 4)

    def growth(rate: Any) -> Any:  # logistic, from 0.1
        return 1 / (1 + 9 * np.exp(-rate * end))

    def integrated(method: str, x: Array) -> float:
        options = dict(method=method, rtol=tolerance, atol=tolerance / 1e3)
        solution = integrate.solve_ivp(lambda t, y: x * y * (1 - y), (0, end), [0.1], **options)
        return solution.y[0, -1]

    def area(x: Array) -> float:
        return integrate.quad(lambda t: t ** x[0], 0, end, epsabs=0, epsrel=tolerance)[0]

    def root(x: Array) -> float:
        return optimize.brentq(lambda y: y**3 - end * x[0], 0, 9, xtol=tolerance, rtol=tolerance)

    exact, f = [
        (growth, functools.partial(integrated, "LSODA")),
        (growth, functools.partial(integrated, "RK45")),
        (lambda p: end ** (p + 1) / (p + 1), area),
        (lambda p: (end * p) ** (1 / 3), root),
    ][kind]
    noise = tolerance if rng.random() < 0.5 else None
    return dataclasses.replace(analytic(exact, rng.uniform(0.5, 1.5)), f=f, noise=noise)


SMOOTH: dict[Callable[[Generator], Case], int] = {
    scales: 300,
    offset_arguments: 200,
    offset_results: 200,
    small_arguments: 150,
    odd_functions: 150,
    mixed_results: 150,
    lines_on_a_continuum: 50,
}
COUNTS = {**SMOOTH, edges: 200, float32: 400, rounded_results: 200, solvers: 100}


class Outcome(NamedTuple):
    """`error` is the largest relative one, and NaN if there was a warning."""

    kind: Callable[[Generator], Case]
    case: Case
    error: float
    calls: int

    @property
    def has_warned(self) -> bool:
        return math.isnan(self.error)

    @property
    def is_silently_wrong(self) -> bool:
        return self.error > 10 * self.case.tolerance


class Judge:
    """One op serves all cases of a type, since compiling would take most of the time."""

    def __init__(self) -> None:
        self._programs: dict[object, Function] = {}

    def _f(self, x: Array) -> Array:
        if self._case.single_only and x.dtype != np.float32:
            raise TypeError("expected float32")
        self._calls += 1
        return np.atleast_1d(self._case.f(x))

    def outcome(self, kind: Callable[[Generator], Case], case: Case) -> Outcome:
        self._case, self._calls, exact = case, 0, case.jacobian
        key = (exact.shape, case.x.dtype, case.noise, case.order)
        if key not in self._programs:
            out = jax.ShapeDtypeStruct(exact.shape[:1], case.x.dtype)
            options = jaxbind.Differences(noise=case.noise)
            op = jaxbind.bind(self._f, out=out, finite_differences=options)
            self._programs[key] = jax.jit(
                jax.jacrev(op) if case.order == 1 else jax.jacfwd(jax.jacfwd(op))
            )
        with warnings.catch_warnings(action="ignore"):
            # As an error, the warning comes in each call and not only in the op's first.
            warnings.simplefilter("error", jaxbind.InexactDerivativeWarning)
            try:
                found = np.asarray(self._programs[key](case.x))
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if "InexactDerivativeWarning" not in str(error):
                    raise
                return Outcome(kind, case, math.nan, self._calls)
            sizes = np.maximum(np.abs(exact), case.floor)
            errors = np.where(found == exact, 0, np.abs(found - exact) / sizes)
        return Outcome(kind, case, float(np.nan_to_num(errors, nan=np.inf).max()), self._calls)


def outcomes(seed: int, counts: dict[Callable[[Generator], Case], int]) -> Iterator[Outcome]:
    judge = Judge()
    with jax.enable_x64(True):
        for number, (kind, count) in enumerate(counts.items()):
            rng = np.random.default_rng([seed, number])
            for _ in range(count):
                yield judge.outcome(kind, kind(rng))
