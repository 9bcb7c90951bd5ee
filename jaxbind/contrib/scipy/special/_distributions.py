"""Incomplete gamma and beta functions (DLMF 8), the distributions built on them, and inverses."""

from typing import Any

import numpy as np

from . import _recurrences as recurrences
from ._duals import Formula, nth, where
from ._recurrences import special as sp
from ._rules import DIFFERENCES, INTEGER, Row, inverse


def _power_times(x: Any, power: Any, log_rest: Any) -> Any:
    """`x**power * exp(log_rest)`, by logarithms so that it does not overflow.

    At zero the plain power is used, since the derivatives of the logarithms would be 0 * inf.
    """
    return where(x == 0, x**power * np.exp(log_rest), np.exp(power * np.log(x) + log_rest))


def _gamma(a: Any, x: Any) -> Any:
    return where(x == np.inf, 0, _power_times(x, a - 1, -x - sp.gammaln(a)))


def _beta(a: Any, b: Any, x: Any, rest: Any = None) -> Any:
    """`rest` is 1 - x."""
    rest, log_beta = 1 - x if rest is None else rest, sp.betaln(a, b)
    lower = _power_times(x, a - 1, (b - 1) * np.log(rest) - log_beta)
    return where(rest == 0, _power_times(rest, b - 1, (a - 1) * np.log(x) - log_beta), lower)


def _fisher(dfn: Any, dfd: Any, x: Any) -> Any:
    total = dfd + dfn * x
    density = _beta(dfn / 2, dfd / 2, dfn * x / total, dfd / total) * dfn * dfd / total**2
    return where(x == np.inf, 0, density)


def _student(df: Any, t: Any) -> Any:
    density = (
        np.exp(-(df + 1) / 2 * sp.log1p(t * t / df)) * sp.poch(df / 2, 0.5) / np.sqrt(np.pi * df)
    )
    return where(df == np.inf, np.exp(-t * t / 2) / np.sqrt(2 * np.pi), density)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    k, n = np.floor(k), np.trunc(n)
    return where(k >= n, 0, _beta(k + 1, n - k, p))


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    return _beta(np.trunc(n), np.trunc(k) + 1, p)


def _noncentral_chi_squared(x: Any, df: Any, nc: Any) -> Any:
    near = _gamma(df / 2, x / 2) * np.exp(-nc / 2) * sp.hyp0f1(df / 2, nc * x / 4)
    log_far = (df / 4 - 0.5) * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2
    far = np.exp(log_far + np.log(sp.ive(df / 2 - 1, np.sqrt(nc * x))))
    return where(nc * x < 100 * df + 100, near, far) / 2


def _noncentral_fisher(shift: int, dfn: Any, dfd: Any, nc: Any, f: Any) -> Any:
    """A Poisson mixture of beta functions. Its derivatives sum to Kummer's function."""
    a, b, total = dfn / 2, dfd / 2, dfd + dfn * f
    x, rest = dfn * f / total, dfd / total
    series = np.exp(-nc * rest / 2) * sp.hyp1f1(shift - b, a + shift, -nc * x / 2)
    return _beta(a + shift, b, x, rest) * series * rest


def _with_complement(name: str, complement: str, row: Row) -> dict[str, Row]:
    def negated(rule: Any) -> Any:
        return (lambda *args: -rule(*args)) if callable(rule) else rule

    return {name: row, complement: {key: negated(rule) for key, rule in row.items()}}


TABLE: dict[str, Row] = {
    **_with_complement("gammainc", "gammaincc", {"a": DIFFERENCES, "x": _gamma}),
    **_with_complement("betainc", "betaincc", {"a": DIFFERENCES, "b": DIFFERENCES, "x": _beta}),
    **_with_complement(
        "chdtr", "chdtrc", {"v": DIFFERENCES, "x": lambda v, x: _gamma(v / 2, x / 2) / 2}
    ),
    **_with_complement("fdtr", "fdtrc", {"dfn": DIFFERENCES, "dfd": DIFFERENCES, "x": _fisher}),
    **_with_complement(
        "gdtr",
        "gdtrc",
        {
            "a": lambda a, b, x: b / a * _gamma(b + 1, a * x),
            "b": DIFFERENCES,
            "x": lambda a, b, x: a * _gamma(b, a * x),
        },
    ),
    **_with_complement("bdtrc", "bdtr", {"k": INTEGER, "n": INTEGER, "p": _binomial}),
    **_with_complement("nbdtr", "nbdtrc", {"k": INTEGER, "n": INTEGER, "p": _negative_binomial}),
    **_with_complement(
        "pdtrc", "pdtr", {"k": INTEGER, "m": lambda k, m: _gamma(np.floor(k) + 1, m)}
    ),
    "stdtr": {"df": DIFFERENCES, "t": _student},
    "chndtr": {
        "x": _noncentral_chi_squared,
        "df": DIFFERENCES,
        "nc": lambda x, df, nc: -_noncentral_chi_squared(x, df + 2, nc),
    },
    "ncfdtr": {
        "dfn": DIFFERENCES,
        "dfd": DIFFERENCES,
        "nc": lambda m, n, nc, f: -_noncentral_fisher(1, m, n, nc, f) / (m + n),
        "f": lambda m, n, nc, f: _noncentral_fisher(0, m, n, nc, f) * m / (n + m * f),
    },
    "nctdtr": {"df": DIFFERENCES, "nc": DIFFERENCES, "t": DIFFERENCES},
    "kolmogorov": {"y": DIFFERENCES},
    "smirnov": {"n": INTEGER, "d": DIFFERENCES},
    "gammaincinv": inverse(
        "gammainc", lambda f, x, a, y: f(a, x) - y, y=nth(recurrences.gammaincinv)
    ),
    "gammainccinv": inverse("gammaincc", lambda f, x, a, y: f(a, x) - y),
    "betaincinv": inverse(
        "betainc", lambda f, x, a, b, y: f(a, b, x) - y, y=nth(recurrences.betaincinv)
    ),
    "betainccinv": inverse("betaincc", lambda f, x, a, b, y: f(a, b, x) - y),
    "btdtria": inverse("betainc", lambda f, a, p, b, x: f(a, b, x) - p),
    "btdtrib": inverse("betainc", lambda f, b, a, p, x: f(a, b, x) - p),
    "chdtri": inverse("chdtrc", lambda f, x, v, p: f(v, x) - p),
    "chdtriv": inverse("chdtr", lambda f, v, p, x: f(v, x) - p),
    "fdtri": inverse("fdtr", lambda f, x, dfn, dfd, p: f(dfn, dfd, x) - p),
    "fdtridfd": inverse("fdtr", lambda f, dfd, dfn, p, x: f(dfn, dfd, x) - p),
    "gdtria": inverse("gdtr", lambda f, a, p, b, x: f(a, b, x) - p),
    "gdtrib": inverse("gdtr", lambda f, b, a, p, x: f(a, b, x) - p),
    "gdtrix": inverse("gdtr", lambda f, x, a, b, p: f(a, b, x) - p),
    "bdtri": inverse("bdtr", lambda f, p, k, n, y: f(k, n, p) - y, k=INTEGER, n=INTEGER),
    "nbdtri": inverse("nbdtr", lambda f, p, k, n, y: f(k, n, p) - y, k=INTEGER, n=INTEGER),
    "pdtri": inverse("pdtr", lambda f, m, k, y: f(k, m) - y, k=INTEGER),
    # These solve for a count, which SciPy then takes to be continuous.
    "bdtrik": inverse("betaincc", lambda f, k, y, n, p: f(k + 1, n - k, p) - y),
    "bdtrin": inverse("betaincc", lambda f, n, k, y, p: f(k + 1, n - k, p) - y),
    "nbdtrik": inverse("betainc", lambda f, k, y, n, p: f(n, k + 1, p) - y),
    "nbdtrin": inverse("betainc", lambda f, n, k, y, p: f(n, k + 1, p) - y),
    "pdtrik": inverse("gammaincc", lambda f, k, p, m: f(k + 1, m) - p),
    "stdtrit": inverse("stdtr", lambda f, t, df, p: f(df, t) - p),
    "stdtridf": inverse("stdtr", lambda f, df, p, t: f(df, t) - p),
    "chndtrix": inverse("chndtr", lambda f, x, p, df, nc: f(x, df, nc) - p),
    "chndtridf": inverse("chndtr", lambda f, df, x, p, nc: f(x, df, nc) - p),
    "chndtrinc": inverse("chndtr", lambda f, nc, x, df, p: f(x, df, nc) - p),
    "ncfdtri": inverse("ncfdtr", lambda g, f, dfn, dfd, nc, p: g(dfn, dfd, nc, f) - p),
    "ncfdtridfn": inverse("ncfdtr", lambda g, dfn, p, dfd, nc, f: g(dfn, dfd, nc, f) - p),
    "ncfdtridfd": inverse("ncfdtr", lambda g, dfd, dfn, p, nc, f: g(dfn, dfd, nc, f) - p),
    "ncfdtrinc": inverse("ncfdtr", lambda g, nc, dfn, dfd, p, f: g(dfn, dfd, nc, f) - p),
    "nctdtrit": inverse("nctdtr", lambda f, t, df, nc, p: f(df, nc, t) - p),
    "nctdtridf": inverse("nctdtr", lambda f, df, p, nc, t: f(df, nc, t) - p),
    "nctdtrinc": inverse("nctdtr", lambda f, nc, df, p, t: f(df, nc, t) - p),
    "kolmogi": inverse("kolmogorov", lambda f, y, p: f(y) - p),
    "smirnovi": inverse("smirnov", lambda f, d, n, p: f(n, d) - p, n=INTEGER),
}

_PAIRS = {
    "gammainc": "gammaincc",
    "betainc": "betaincc",
    "chdtr": "chdtrc",
    "fdtr": "fdtrc",
    "gdtr": "gdtrc",
}
# One minus the function, with all its digits. Differences of a probability near 1 would lose them.
COMPLEMENTS: dict[str, Formula] = {
    **{name: getattr(sp, other) for name, other in _PAIRS.items()},
    **{other: getattr(sp, name) for name, other in _PAIRS.items()},
    "stdtr": lambda df, t: sp.stdtr(df, -t),
    "nctdtr": lambda df, nc, t: sp.nctdtr(df, -nc, -t),
}
