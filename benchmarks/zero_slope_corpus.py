"""Slopes that are truly zero in results that still jitter, and faint ones that look like them."""

import dataclasses
import zlib
from collections.abc import Callable

import numpy as np

from benchmarks.difference_corpus import Array, Case, Function, Generator, extreme_widths


def _case(rng: Generator, f: Function, x: Array, jacobian: Callable[[Array], Array]) -> Case:
    """A quarter are in single precision. Errors are relative to the results over the arguments."""
    is_single = rng.random() < 0.25
    x = x.astype("f4" if is_single else "f8")
    floor = np.abs(f(x)).max() / np.abs(x).max()
    return Case(f, x, jacobian(x.astype(float)), single_only=is_single, floor=floor)


def output_times(rng: Generator) -> Case:
    """A decay in fixed steps. Each result depends on its own time, and not on the earlier ones."""
    span, steps = 10 ** rng.uniform(-9, 6), int(10 ** rng.uniform(0, 2.5))
    decay = rng.uniform(1, 6)
    must_rise = rng.random() < 0.5

    def f(times: Array) -> Array:
        if must_rise and (np.diff(times) < 0).any():
            raise ValueError("the times must rise")
        y, results = times.dtype.type(100), []
        for factor in np.exp(-decay / span * np.diff(times, prepend=times[:1] * 0) / steps):
            for _ in range(steps):
                y *= factor
            results.append(y)
        return np.array(results)

    def jacobian(times: Array) -> Array:
        return np.diag(-100 * decay / span * np.exp(-decay * times / span))

    return _case(rng, f, span * np.cumsum(rng.uniform(0.05, 0.3, 4)), jacobian)


def invariants(rng: Generator) -> Case:
    """The mass under diffusion, or the length under rotation, with respect to the rate."""
    start = 10 ** rng.uniform(-9, 9) * rng.uniform(0.5, 1.5, 8)
    steps, unit = int(10 ** rng.uniform(0, 2.3)), 10 ** rng.uniform(-9, 9)
    diffuses = rng.random() < 0.5

    def f(x: Array) -> Array:
        u, rate = start.astype(x.dtype), x[0] / unit
        for _ in range(steps):
            if diffuses:
                u = u + rate * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
            else:
                u = np.cos(rate) * u + np.sin(rate) * np.concatenate([-u[4:], u[:4]])
        return u.sum() if diffuses else np.linalg.norm(u)

    return _case(rng, f, np.array([unit * rng.uniform(0.05, 0.48)]), lambda x: np.zeros((1, 1)))


def sparse_jacobians(rng: Generator) -> Case:
    """A sparse map by dense means. Some results are themselves zero up to rounding."""
    matrix = np.eye(8, 4) + np.eye(8, 4, -1) * rng.uniform(-1, 1)
    mixer, by_fft = np.eye(8) + rng.normal(size=(8, 8)) / 4, rng.random() < 0.5

    def f(x: Array) -> Array:
        if by_fft:
            kernel = matrix[:, 0].astype(x.dtype)
            return np.fft.irfft(np.fft.rfft(x**2, 8) * np.fft.rfft(kernel))
        a = mixer.astype(x.dtype)
        return np.linalg.solve(a, a @ matrix.astype(x.dtype) @ x**2)

    x = 10 ** rng.uniform(-6, 6) * rng.uniform(0.3, 1, 4)
    return _case(rng, f, x, lambda x: matrix * 2 * x)


def coupled_by_a_solver(rng: Generator) -> Case:
    """Two separate decays share their adaptive steps. The solver's noise is declared."""
    from scipy.integrate import solve_ivp

    tolerance, method = 10.0 ** -int(rng.integers(4, 10)), str(rng.choice(["LSODA", "RK45"]))

    def f(x: Array) -> Array:
        options = dict(method=method, rtol=tolerance, atol=tolerance / 1e3)
        return solve_ivp(lambda t, y: -x * y, (0, 1), [1, 1], **options).y[:, -1]

    x = rng.uniform(0.5, 2, 2)
    return Case(f, x, np.diag(-np.exp(-x)), noise=tolerance, floor=np.exp(-x).min())


def faint_slopes(rng: Generator) -> Case:
    """A jitter of up to 1e-10, and a slope that is 10 to 10,000 times that."""
    jitter = 10 ** rng.uniform(-16, -10)
    slope = jitter * 10 ** rng.uniform(1, 4)

    def f(x: Array) -> Array:
        chance = np.random.default_rng(zlib.crc32(x.tobytes())).uniform(-1, 1)
        return 1 + slope * x + jitter * chance

    return Case(f, rng.uniform(1, 2, 1), np.array([[slope]]))


def kinks_beside_large_results(rng: Generator) -> Case:
    """The point is on the kink, so there is no slope, and the large result is no excuse."""
    x, large, noise = (
        rng.uniform(0.5, 300, 1),
        10 ** rng.uniform(3, 15),
        [None, 1e-6][rng.integers(2)],
    )
    jacobian = np.array([[large], [np.nan]])
    return Case(lambda y: np.append(large * y, np.maximum(y, x)), x, jacobian, noise=noise)


def faint_at_small_arguments(rng: Generator) -> Case:
    """Within the size of x, the slope is far below the jitter."""
    case = faint_slopes(rng)
    return dataclasses.replace(case, x=case.x * 10 ** rng.uniform(-9, -3))


def fields_of_invariants(rng: Generator) -> Case:
    """Many results that all jitter, beside one that does not."""
    u, x = rng.uniform(0.5, 2, 300), 10 ** rng.uniform(-3, 0.5, 1)
    slope = int(rng.integers(2))

    def f(x: Array) -> Array:
        return np.append(slope * x, u * (np.sin(x * u) ** 2 + np.cos(x * u) ** 2))

    return Case(f, x, slope * np.eye(301, 1), floor=1)


def second_derivatives(rng: Generator) -> Case:
    """Hessians with zeros, beside a tiny argument. A large level hides some of them in rounding."""
    x = np.array([10 ** rng.uniform(-9, 0) * (rng.random() < 0.8), *rng.uniform(0.3, 1.5, 1)])
    g, second = [
        (np.exp, np.exp),
        (np.square, lambda x: 2 + 0 * x),
        (np.sin, lambda x: -np.sin(x)),
    ][rng.integers(3)]
    level = 10 ** rng.uniform(12, 15) * (rng.random() < 0.15)
    return Case(lambda x: level + g(x).sum(), x, np.diag(second(x))[None], floor=0.1, order=2)


ZEROS: dict[Callable[[Generator], Case], int] = {
    output_times: 150,
    invariants: 150,
    sparse_jacobians: 150,
    coupled_by_a_solver: 50,
}
FAINT: dict[Callable[[Generator], Case], int] = {faint_slopes: 200}
OTHERS: dict[Callable[[Generator], Case], int] = {
    kinks_beside_large_results: 50,
    fields_of_invariants: 30,
    second_derivatives: 60,
    extreme_widths: 60,
    faint_at_small_arguments: 50,
}
