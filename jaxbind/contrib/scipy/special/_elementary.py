"""Elementary functions, the gamma function, and error and exponential integrals: DLMF 4 to 7."""

import math
from functools import partial
from typing import Any

import numpy as np

from . import _recurrences as recurrences
from ._duals import is_complex, near_zero, nth, plain, real, side, slope, where
from ._recurrences import special as sp
from ._rules import DIFFERENCES, INTEGER, Row, inverse

DEGREE = math.pi / 180
_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING_SHIFT = 16  # from here on, those terms reach double precision

_wofz, _wofz_second = nth(recurrences.wofz), nth(recurrences.wofz, 2)
_real_trigamma = nth(lambda x, order: sp.polygamma(order, x))


def _ratio(x: Any, y: Any) -> Any:
    """The slope of x log(y), which is taken to be zero wherever x is."""
    return x / where((x == 0) & (y == 0), 1, y)


def _exprel(x: Any) -> Any:
    series = [(k + 1) / math.factorial(k + 2) for k in range(20)]
    return near_zero(x, series, (np.exp(x) * (x - 1) + 1) / x / x)


def _boxcox_by_power(log: Any, power: Any) -> Any:
    return where((log == -np.inf) & (power > 0), 1 / power**2, log**2 * _exprel(power * log))


def _pseudo_huber_by_delta(delta: Any, r: Any) -> Any:
    root = np.sqrt(delta**2 + r**2)
    return (r**2 / (root + delta)) ** 2 / root


def _tukey_density(x: Any, power: Any) -> Any:
    p, q = sp.tklmbda(x, power), sp.tklmbda(-x, power)
    return where(abs(x) * power >= 1, 0, 1 / (p ** (power - 1) + q ** (power - 1)))


def _tukey_by_power(x: Any, power: Any) -> Any:
    upper, lower = (_boxcox_by_power(np.log(sp.tklmbda(t, power)), power) for t in (x, -x))
    return where(abs(x) * power >= 1, 0, (lower - upper) * _tukey_density(x, power))


def _trigamma(z: Any) -> Any:
    """Stirling's series, shifted and reflected. SciPy's is real, and takes -z steps on the left."""
    is_left = plain(z).real < 0
    w = where(is_left, 1 - z, z)
    if not is_complex(z):
        total = _real_trigamma(w)
        return where(is_left, (np.pi / np.sin(np.pi * (z - np.rint(z)))) ** 2 - total, total)
    t = 1 / (w + _STIRLING_SHIFT)
    total = t + t * t / 2 + sum(b * t ** (2 * k + 3) for k, b in enumerate(_BERNOULLI))
    total = total + sum(1 / (w + k) ** 2 for k in range(_STIRLING_SHIFT))
    turn = 2j * np.pi * side(plain(z).imag) * (z - np.rint(plain(z).real))
    return where(is_left, -4 * np.pi**2 * np.exp(turn) / sp.expm1(turn) ** 2 - total, total)


def _rgamma(z: Any) -> Any:
    """On the left by reflection, since psi has poles where rgamma is zero."""
    reflected = sp.gamma(1 - z) * (np.cos(np.pi * z) - sp.psi(1 - z) * np.sin(np.pi * z) / np.pi)
    return where(plain(z).real < 0.5, reflected, -sp.psi(z) * sp.rgamma(z))


def _with_zeros(f: Any, by_logs: Any, as_product: Any, position: int) -> Any:
    """For a ratio of gamma functions. Its logarithm has no derivative where it is zero."""

    def formula(x: Any, y: Any) -> Any:
        value = f(x, y)
        return where(value == 0, slope(as_product, position)(x, y), value * by_logs(x, y))

    return formula


def _beta(a: Any, b: Any) -> Any:
    return sp.gamma(a) * sp.gamma(b) * sp.rgamma(a + b)


def _binom(x: Any, y: Any) -> Any:
    return sp.gamma(x + 1) * sp.rgamma(y + 1) * sp.rgamma(x - y + 1)


def _poch(z: Any, m: Any) -> Any:
    return sp.gamma(z + m) * sp.rgamma(z)


def _psi_step(x: Any, step: Any) -> Any:
    """psi(x + step) - psi(x). For a short step that cancels, so Stirling's series is subtracted."""
    is_short = abs(step) < x / 100
    direct = sp.psi(x + step) - sp.psi(x)
    if not is_short.any():
        return direct
    w = x + _STIRLING_SHIFT
    log = sp.log1p(step / w)
    total = log + step / w / (w + step) / 2
    for k, b in enumerate(_BERNOULLI, 1):
        total = total - b / (2 * k) * w ** (-2.0 * k) * sp.expm1(-2 * k * log)
    total = total + sum(step / (x + k) / (x + k + step) for k in range(_STIRLING_SHIFT))
    return where(is_short, total, direct)


def _betaln_by_first(a: Any, b: Any) -> Any:
    return -_psi_step(a, b)


def _betaln_by_second(a: Any, b: Any) -> Any:
    return -_psi_step(b, a)


def _erfcx(z: Any) -> Any:
    return 1j * _wofz(1j * z) if is_complex(z) else real(1j * _wofz(1j * z))


def _dawsn(z: Any) -> Any:
    return 1 - 2 * z * sp.dawsn(z) if is_complex(z) else _ROOT_PI / 2 * real(-1j * _wofz(z + 0j))


def _normal(x: Any, log_divisor: Any = 0) -> Any:
    return np.exp(-x * x / 2 - log_divisor) / (_ROOT_2 * _ROOT_PI)


def _log_ndtr(x: Any) -> Any:
    left = _ROOT_2 / _ROOT_PI / sp.erfcx(-x / _ROOT_2)
    return where(plain(x).real < 0, left, _normal(x, sp.log_ndtr(x)))


def _voigt(derivative: Any, factor: complex, x: Any, sigma: Any, gamma: Any) -> Any:
    """The profile obeys the heat equation in sigma, so each slope is one derivative of wofz."""
    sigma = sigma + 1e-30 * (sigma == 0)  # the limit, Cauchy's profile
    return real(factor * derivative((x + 1j * gamma) / (_ROOT_2 * sigma))) / (
        2 * _ROOT_PI * sigma**2
    )


def _modified_fresnel(f: Any, i: complex, x: Any) -> Any:
    return -np.exp(i * x * x), -2 * i * x * f(x)[1] - np.exp(-i * np.pi / 4) / _ROOT_PI


def _over_x(f: Any, sign: int, x: Any) -> Any:
    """For sin with the sign -1, and sinh with the sign 1."""
    return near_zero(x * x, [sign**k / math.factorial(2 * k + 1) for k in range(12)], f(x) / x)


def _expn(n: Any, x: Any) -> Any:
    below = np.maximum(n.astype(int) - 1, 0)
    return -where(n < 1, np.exp(-x) * (1 + x) / x / x, sp.expn(below, x))


TABLE: dict[str, Row] = {
    "cbrt": {"x": lambda x: 1 / (3 * sp.cbrt(x) ** 2)},
    "exp10": {"x": lambda x: math.log(10) * sp.exp10(x)},
    "exp2": {"x": lambda x: math.log(2) * sp.exp2(x)},
    "expm1": {"x": np.exp},
    "exprel": {"x": _exprel},
    "log1p": {"x": lambda x: 1 / (1 + x)},
    "powm1": {"x": slope(np.power, 0), "y": slope(np.power, 1)},
    "cosm1": {"x": lambda x: -np.sin(x)},
    "sindg": {"x": lambda x: DEGREE * sp.cosdg(x)},
    "cosdg": {"x": lambda x: -DEGREE * sp.sindg(x)},
    "tandg": {"x": lambda x: DEGREE / sp.cosdg(x) ** 2},
    "cotdg": {"x": lambda x: -DEGREE / sp.sindg(x) ** 2},
    "radian": {"d": lambda *_: DEGREE, "m": lambda *_: DEGREE / 60, "s": lambda *_: DEGREE / 3600},
    "round": {"x": lambda x: 0},
    "expit": {"x": lambda x: sp.expit(x) * sp.expit(-x)},
    "log_expit": {"x": lambda x: sp.expit(-x)},
    "logit": {"x": lambda x: 1 / (x * (1 - x))},
    "xlogy": {"x": lambda x, y: np.log(y), "y": _ratio},
    "xlog1py": {"x": lambda x, y: sp.log1p(y), "y": lambda x, y: _ratio(x, 1 + y)},
    "entr": {"x": lambda x: -np.log(x) - 1},
    "rel_entr": {"x": lambda x, y: np.log(x / y) + 1, "y": lambda x, y: -_ratio(x, y)},
    "kl_div": {"x": lambda x, y: np.log(x / y), "y": lambda x, y: 1 - _ratio(x, y)},
    "huber": {
        "delta": lambda delta, r: where(abs(r) <= delta, 0, abs(r) - delta),
        "r": lambda delta, r: where(abs(r) <= delta, r, side(r) * delta),
    },
    "pseudo_huber": {
        "delta": _pseudo_huber_by_delta,
        "r": lambda delta, r: delta * r / np.sqrt(delta**2 + r**2),
    },
    "boxcox": {
        "x": lambda x, p: x ** (p - 1),
        "lmbda": lambda x, p: _boxcox_by_power(np.log(x), p),
    },
    "boxcox1p": {
        "x": lambda x, p: (1 + x) ** (p - 1),
        "lmbda": lambda x, p: _boxcox_by_power(sp.log1p(x), p),
    },
    "inv_boxcox": inverse("boxcox", lambda f, x, y, lmbda: f(x, lmbda) - y),
    "inv_boxcox1p": inverse("boxcox1p", lambda f, x, y, lmbda: f(x, lmbda) - y),
    "tklmbda": {"x": _tukey_density, "lmbda": _tukey_by_power},
    "wrightomega": {"z": lambda z: sp.wrightomega(z) / (1 + sp.wrightomega(z))},
    "spence": {
        "z": lambda z: near_zero(1 - z, [-1 / k for k in range(1, 40)], np.log(z) / (1 - z))
    },
    "zetac": {"x": DIFFERENCES},
    "gamma": {"z": lambda z: sp.gamma(z) * sp.psi(z)},
    "rgamma": {"z": _rgamma},
    "gammaln": {"x": sp.psi},
    "loggamma": {"z": sp.psi},
    "gammasgn": {"x": lambda x: 0},
    "psi": {"z": _trigamma},
    "betaln": {"a": _betaln_by_first, "b": _betaln_by_second},
    "beta": {
        "a": _with_zeros(sp.beta, _betaln_by_first, _beta, 0),
        "b": _with_zeros(sp.beta, _betaln_by_second, _beta, 1),
    },
    "binom": {
        "x": _with_zeros(sp.binom, lambda x, y: -_psi_step(x + 1, -y), _binom, 0),
        "y": _with_zeros(sp.binom, lambda x, y: sp.psi(x - y + 1) - sp.psi(y + 1), _binom, 1),
    },
    "poch": {
        "z": _with_zeros(sp.poch, _psi_step, _poch, 0),
        "m": lambda z, m: sp.poch(z, m) * sp.psi(z + m),
    },
    "erf": {"z": lambda z: 2 / _ROOT_PI * np.exp(-z * z)},
    "erfc": {"x": lambda z: -2 / _ROOT_PI * np.exp(-z * z)},
    "erfi": {"z": lambda z: 2 / _ROOT_PI * np.exp(z * z)},
    "erfcx": {"x": _erfcx},
    "dawsn": {"x": _dawsn},
    "wofz": {"z": _wofz},
    "ndtr": {"x": _normal},
    "log_ndtr": {"x": _log_ndtr},
    "erfinv": inverse("erf", lambda f, x, y: f(x) - y),
    "erfcinv": inverse("erfc", lambda f, x, y: f(x) - y),
    "ndtri": inverse("ndtr", lambda f, x, p: f(x) - p),
    "ndtri_exp": inverse("log_ndtr", lambda f, x, y: f(x) - y),
    "nrdtrimn": inverse("ndtr", lambda f, mn, p, std, x: f((x - mn) / std) - p),
    "nrdtrisd": inverse("ndtr", lambda f, std, mn, p, x: f((x - mn) / std) - p),
    "owens_t": {
        "h": lambda h, a: -_normal(h) * sp.erf(a * h / _ROOT_2) / 2,
        "a": lambda h, a: _normal(h) * _normal(a * h) / (1 + a * a),
    },
    "voigt_profile": {
        "x": partial(_voigt, _wofz, 1),
        "sigma": partial(_voigt, _wofz_second, 1 / _ROOT_2),
        "gamma": partial(_voigt, _wofz, 1j),
    },
    "fresnel": {"z": lambda z: (np.sin(np.pi / 2 * z * z), np.cos(np.pi / 2 * z * z))},
    "modfresnelp": {"x": partial(_modified_fresnel, sp.modfresnelp, 1j)},
    "modfresnelm": {"x": partial(_modified_fresnel, sp.modfresnelm, -1j)},
    "exp1": {"z": lambda z: -np.exp(-z) / z},
    "expi": {"x": lambda x: np.exp(x) / x},
    "expn": {"n": INTEGER, "x": _expn},
    "sici": {"x": lambda x: (_over_x(np.sin, -1, x), np.cos(x) / x)},
    "shichi": {"x": lambda x: (_over_x(np.sinh, 1, x), np.cosh(x) / x)},
}
