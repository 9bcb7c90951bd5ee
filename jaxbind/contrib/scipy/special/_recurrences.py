"""Derivatives of any order with respect to the last argument, for the functions that need care.

Differentiating a formula for their first derivative would give 0/0 at the ends of the domains,
and lose digits to cancellation at large arguments.
All arguments are one-dimensional, and of one length.
"""

import math
from collections.abc import Callable

import numpy as np

from jaxbind._base.extras import require

special = require("scipy.special", "scipy")

Array = np.ndarray

_ASYMPTOTIC_TERMS = 40
_CIRCLE_POINTS = 32
_FAR_BESSEL, _FAR_FADDEEVA = 25, 7  # from here on, that many terms reach double precision


def regular_bessel(derivative: Callable[..., Array], v: Array, z: Array, order: int) -> Array:
    """The derivative of J or I, with its limit at z = 0."""
    return _with_limit_at_zero(derivative(v.real, z, order), v.real, z, order)


def singular_bessel(derivative: Callable[..., Array], v: Array, z: Array, order: int) -> Array:
    return derivative(v.real, z, order)


def _with_limit_at_zero(result: Array, v: Array, z: Array, order: int) -> Array:
    """Where the derivative of z**v diverges, recurrences meet infinities of either sign."""
    diverges = (z == 0) & (v < order) & (v != np.round(v)) & np.isrealobj(z)
    result[diverges] = special.gammasgn(v[diverges] - order + 1) * np.inf
    return result


def ive(v: Array, z: Array, order: int, value: Callable[..., Array] = special.ive) -> Array:
    """The derivative of I(z) exp(-s z), times exp(i s Im z), where s is the sign of Re z."""
    if order == 0:
        return special.ive(v, z)
    side = np.where(z.real < 0, -1, 1)
    result = side**order * _differences(lambda k: side ** abs(k) * special.ive(v + k, z), order)
    far = abs(z.real) > np.maximum(_FAR_BESSEL, v**2 / 4)
    result[far] = value(v[far], z[far]) * _far_ratio(v[far], z[far], -side[far], order)
    between = ~far & _differences_cancel(v, z, order)
    result[between] = _on_circle(special.ive, v[between], z[between], side[between], order)
    return _with_limit_at_zero(result, v, z, order)


def kve(v: Array, z: Array, order: int, value: Callable[..., Array] = special.kve) -> Array:
    v = v.real
    result = (-1) ** order * _differences(lambda k: special.kve(v + k, z), order)
    far = abs(z) > np.maximum(_FAR_BESSEL, v**2 / 4)
    result[far] = value(v[far], z[far]) * _far_ratio(v[far], z[far], 1, order)
    between = ~far & _differences_cancel(v, z, order) & (z.real > 0)
    result[between] = _on_circle(special.kve, v[between], z[between], 0, order)
    return result


def _differences(f: Callable[[int], Array], order: int) -> Array:
    """Applies f(k) -> (f(k - 1) + f(k + 1)) / 2 - f(k) `order` times, and takes k = 0."""
    values = np.stack([f(k) for k in range(-order, order + 1)])
    return np.diff(values, 2 * order, axis=0)[0] / 2**order


def _differences_cancel(v: Array, z: Array, order: int) -> Array:
    """Each order of `_differences` loses a factor of about (z / v)**2."""
    return abs(z.real) > np.maximum(_FAR_BESSEL, max(2, 1e3 ** (0.5 / max(order, 1))) * abs(v))


def _on_circle(f: Callable[..., Array], v: Array, z: Array, side: Array | int, order: int) -> Array:
    """The derivative of f(v, w) exp(-i side Im(w - z)) at w = z, by Cauchy's integral.

    The function is about exp(±v**2 / (2 w)) / sqrt(w), so it changes little within this radius.
    """
    radius = np.minimum(abs(z.real) / 4, abs(z / v) ** 2)
    turns = np.exp(2j * np.pi * np.arange(_CIRCLE_POINTS) / _CIRCLE_POINTS)[:, None]
    samples = f(v.real, z + radius * turns) * np.exp(-1j * side * radius * turns.imag)
    derivative = np.mean(samples / turns**order, axis=0) * math.factorial(order) / radius**order
    return derivative if np.iscomplexobj(z) else derivative.real


def _far_ratio(v: Array, z: Array, sign: Array | int, order: int) -> Array:
    """The derivative over the value of z**-0.5 * sum(a[k] * (sign / z)**k), Hankel's expansion."""
    term, value, derivative = np.ones_like(z), np.zeros_like(z), np.zeros_like(z)
    for k in range(_ASYMPTOTIC_TERMS):
        value += term
        derivative += term * special.poch(k + 0.5, order)
        term = term * sign * (4 * v**2 - (2 * k + 1) ** 2) / (8 * (k + 1) * z)
    return derivative / value * (-1 / z) ** order


def spherical_bessel(
    function: Callable[..., Array], signs: tuple[int, int], n: Array, z: Array, order: int
) -> Array:
    """By (2 n + 1) f'[n] = ±n f[n - 1] ± (n + 1) f[n + 1], which does not divide by z."""
    degrees = n.real.astype(int) + np.arange(-order, order + 1)[:, None]
    values = np.where(degrees < 0, 0, function(np.maximum(degrees, 0), z))
    for _ in range(order):
        degrees = degrees[1:-1]
        below = np.where(degrees > 0, degrees * values[:-2], 0)
        values = (signs[0] * below + signs[1] * (degrees + 1) * values[2:]) / (2 * degrees + 1)
    return np.where(degrees[0] < 0, np.nan, values[0])


def wofz(z: Array, order: int) -> Array:
    result = _faddeeva_recurrence(z, special.wofz(z), 2j / math.sqrt(math.pi), order)
    far = abs(z) > _FAR_FADDEEVA
    z = z[far]
    term, series = 1j / math.sqrt(math.pi) / z, np.zeros_like(z)
    for k in range(_ASYMPTOTIC_TERMS):
        series += term * special.poch(2 * k + 1, order)
        term = term * (k + 0.5) / z / z
    # The series lacks the Gaussian: once on the real axis, and twice below it.
    gaussian = np.where(z.imag > 0, 0, (1 - np.sign(z.imag)) * np.exp(-z * z))
    result[far] = series * (-1 / z) ** order + _faddeeva_recurrence(z, gaussian, 0, order)
    return result


def _faddeeva_recurrence(z: Array, value: Array, source: complex, order: int) -> Array:
    """The derivative of a solution of w' = source - 2 z w."""
    previous, current = value, source - 2 * z * value
    for n in range(1, order):
        previous, current = current, -2 * (z * current + n * previous)
    return current


def elliptic(a: float, m: Array, order: int) -> Array:
    """The derivative of pi/2 2F1(a, 1/2; 1; m), which is K for a = 1/2 and E for a = -1/2."""
    factor = math.pi / 2 * special.poch(a, order) * special.poch(0.5, order) / math.factorial(order)
    result = factor * special.hyp2f1(a + order, 0.5 + order, 1 + order, m)
    far = m < -2  # hyp2f1 overflows far out, where the differential equation is harmless
    result[far] = _elliptic_recurrence(a, m[far], order)
    return np.select([m > 1, m == -np.inf], [np.nan, 0], result)


def _elliptic_recurrence(a: float, m: Array, order: int) -> Array:
    k, e = special.ellipk(m), special.ellipe(m)
    previous, current = (k, (e / (1 - m) - k) / m / 2) if a > 0 else (e, (e - k) / m / 2)
    for n in range(order - 1):
        scaled = (a + n) * (n + 0.5) * previous - (1 + n - (a + 1.5 + 2 * n) * m) * current
        previous, current = current, scaled / m / (1 - m)
    return current


def gammaincinv(a: Array, y: Array, order: int) -> Array:
    x = special.gammaincinv(a, y)
    # The density is x**(a - 1) / (exp(x) gamma(a)).
    result = _quantile(a, x, order, special.gammaln(a) + x, lambda n, j: n)
    return np.where(x == np.inf, np.inf, result)


def betaincinv(a: Array, b: Array, y: Array, order: int) -> Array:
    # Work from the nearer end, to keep all digits: 1 - x is a quantile with a and b swapped.
    x = special.betaincinv(a, b, y)
    upper = x > 0.5
    x[upper] = special.betainccinv(b[upper], a[upper], y[upper])
    a, b = np.where(upper, b, a), np.where(upper, a, b)
    log_rest = np.log1p(-x)
    log_scale = special.betaln(a, b) + (1 - b) * log_rest
    result = _quantile(a, x, order, log_scale, lambda n, j: (j - n * (1 - b)) / (1 - x))
    return np.where(upper, (-1) ** (order + 1), 1) * result


def _quantile(
    a: Array, x: Array, order: int, log_scale: Array, slope: Callable[[int, int], Array | int]
) -> Array:
    """The derivative of x(y), where x' = x**(1 - a) exp(log_scale(x)).

    The n-th is exp(n log_scale) times the sum of c[i] x**(n (1 - a) - i) over i < n. To take the
    next, each term's power of x is differentiated, or its other factor. If that has been
    differentiated j times before, its logarithmic derivative is slope(n, j).
    """
    c = np.zeros((order, len(x)))
    c[0] = 1
    for n in range(1, order):
        for i in reversed(range(n)):
            c[i + 1] += c[i] * (n - i - n * a)
            c[i] *= slope(n, n - 1 - i)
    steps = np.arange(order)[:, None]
    # The terms cancel for a large a, so they share the part of the exponent that has large errors.
    inside = order * (log_scale + (1 - a) * np.log(x)) - steps * np.log(x)
    at_zero = order * log_scale + special.xlogy(order - steps - order * a, 0)
    terms = np.where(c == 0, 0, c * np.exp(np.where(x == 0, at_zero, inside)))
    steepest = terms[order - 1 - np.argmax(c[::-1] != 0, axis=0), np.arange(len(x))]
    return np.where(np.isinf(steepest), steepest, terms.sum(axis=0))
