"""Hypergeometric functions, orthogonal polynomials and wave functions: DLMF 12-18, 28 and 30."""

from functools import partial
from typing import Any

import numpy as np

from ._duals import Formula, where
from ._elementary import DEGREE
from ._recurrences import special as sp
from ._rules import DIFFERENCES, INTEGER, Row


def _times(factor: Any, value: Any) -> Any:
    """`factor * value`, but zero where `factor` is zero, since `value` may be NaN there."""
    return where(factor == 0, 0, factor * value)


def _gegenbauer(n: Any, alpha: Any, x: Any) -> Any:
    return where(n == 0, 0, 2 * alpha * sp.eval_gegenbauer(n - 1, alpha + 1, x))


def _legendre(n: Any, x: Any) -> Any:
    return _gegenbauer(np.maximum(n, -1 - n), 0.5, x)  # P[-1 - n] is P[n]


def _chebyt(n: Any, x: Any) -> Any:
    return _times(abs(n), sp.eval_chebyu(abs(n) - 1, x))


def _chebyu(n: Any, x: Any) -> Any:
    return _times(np.sign(n + 1), _gegenbauer(abs(n + 1) - 1, 1.0, x))  # U[-2 - n] is -U[n]


def _jacobi(n: Any, a: Any, b: Any, x: Any) -> Any:
    return where(n == 0, 0, (n + a + b + 1) / 2 * sp.eval_jacobi(n - 1, a + 1, b + 1, x))


def _laguerre(n: Any, alpha: Any, x: Any) -> Any:
    return where(n == 0, 0, -sp.eval_genlaguerre(n - 1, alpha + 1, x))


def _lpmv(m: Any, v: Any, x: Any) -> Any:
    raised = (m - v - 1) * sp.lpmv(m, v + 1, x) + (v + 1) * x * sp.lpmv(m, v, x)
    return where(m == 0, _legendre(v, x), raised / (1 - x * x))


def _polynomial(formula: Formula, *parameters: str) -> Row:
    """For a degree that is a float, SciPy evaluates the hypergeometric function that extends it."""
    return {**dict.fromkeys(("n", *parameters), DIFFERENCES), "x": formula}


def _oscillator(f: Formula, stiffness: Formula, *args: Any) -> Any:
    """For a solution of y'' = -stiffness y, which SciPy returns with its derivative."""
    value, derivative = f(*args)
    return derivative, -value * stiffness(*args)


def _weber(f: Formula, name: str, stiffness: Formula) -> Row:
    return {name: DIFFERENCES, "x": partial(_oscillator, f, stiffness)}


def _characteristic(is_even: bool, m: Any, q: Any) -> Any:
    return sp.mathieu_a(m, q) if is_even else sp.mathieu_b(np.maximum(m, 1), q)  # se_0 is zero


def _mathieu(f: Formula, is_even: bool) -> Row:
    """x is in degrees, but SciPy's derivative is per radian."""

    def stiffness(m: Any, q: Any, x: Any) -> Any:
        return _characteristic(is_even, m, q) - 2 * q * sp.cosdg(2 * x)

    def formula(*args: Any) -> Any:
        return tuple(DEGREE * each for each in _oscillator(f, stiffness, *args))

    return {"m": INTEGER, "q": DIFFERENCES, "x": formula}


def _modified_mathieu(f: Formula, is_even: bool) -> Row:
    def stiffness(m: Any, q: Any, x: Any) -> Any:
        return 2 * q * np.cosh(2 * x) - _characteristic(is_even, m, q)

    return {"m": INTEGER, "q": DIFFERENCES, "x": partial(_oscillator, f, stiffness)}


def _spheroidal(shape: str, kind: str) -> dict[str, Row]:
    name, is_oblate = f"{shape}_{kind}", shape == "obl"
    sign = -1 if is_oblate and kind != "ang1" else 1  # that equation is the other at i x

    def formula(m: Any, n: Any, c: Any, x: Any) -> Any:
        value, derivative = getattr(sp, name)(m, n, c, x)
        weight, wave = 1 - sign * x * x, (-1 if is_oblate else 1) * sign * (c * x) ** 2
        stiffness = getattr(sp, f"{shape}_cv")(m, n, c) - wave - m * m / weight
        return derivative, sign * (2 * x * derivative - stiffness * value) / weight

    row: Row = {"m": INTEGER, "n": INTEGER, "c": DIFFERENCES}
    # With any other cv than the true one, the result does not solve the equation.
    free: Row = {"cv": DIFFERENCES, "x": DIFFERENCES}
    return {name: row | {"x": formula}, f"{name}_cv": row | free, f"{shape}_cv": row}


# These are computed in double precision whatever the dtype. _table.py says why.
ONLY_IN_DOUBLE: dict[str, Row] = {
    "pbdv": _weber(sp.pbdv, "v", lambda v, x: v + 0.5 - x * x / 4),
    "pbvv": _weber(sp.pbvv, "v", lambda v, x: v + 0.5 - x * x / 4),
    "pbwa": _weber(sp.pbwa, "a", lambda a, x: x * x / 4 - a),
    "mathieu_a": {"m": INTEGER, "q": DIFFERENCES},
    "mathieu_b": {"m": INTEGER, "q": DIFFERENCES},
    "mathieu_cem": _mathieu(sp.mathieu_cem, True),
    "mathieu_sem": _mathieu(sp.mathieu_sem, False),
    "mathieu_modcem1": _modified_mathieu(sp.mathieu_modcem1, True),
    "mathieu_modcem2": _modified_mathieu(sp.mathieu_modcem2, True),
    "mathieu_modsem1": _modified_mathieu(sp.mathieu_modsem1, False),
    "mathieu_modsem2": _modified_mathieu(sp.mathieu_modsem2, False),
    **{
        name: row
        for shape in ("pro", "obl")
        for kind in ("ang1", "rad1", "rad2")
        for name, row in _spheroidal(shape, kind).items()
    },
}

TABLE: dict[str, Row] = {
    "hyp0f1": {"v": DIFFERENCES, "z": lambda v, z: sp.hyp0f1(v + 1, z) / v},
    "hyp1f1": {
        **dict.fromkeys("ab", DIFFERENCES),
        "x": lambda a, b, x: _times(a, sp.hyp1f1(a + 1, b + 1, x) / b),
    },
    "hyp2f1": {
        **dict.fromkeys("abc", DIFFERENCES),
        "z": lambda a, b, c, z: _times(a * b, sp.hyp2f1(a + 1, b + 1, c + 1, z) / c),
    },
    "hyperu": {
        **dict.fromkeys("ab", DIFFERENCES),
        "x": lambda a, b, x: _times(-a, sp.hyperu(a + 1, b + 1, x)),
    },
    "wright_bessel": {
        **dict.fromkeys("ab", DIFFERENCES),
        "x": lambda a, b, x: sp.wright_bessel(a, a + b, x),
    },
    "log_wright_bessel": {
        **dict.fromkeys("ab", DIFFERENCES),
        "x": lambda a, b, x: np.exp(
            sp.log_wright_bessel(a, a + b, x) - sp.log_wright_bessel(a, b, x)
        ),
    },
    "lpmv": {"m": INTEGER, "v": DIFFERENCES, "x": _lpmv},
    "eval_legendre": _polynomial(_legendre),
    "eval_chebyt": _polynomial(_chebyt),
    "eval_chebyu": _polynomial(_chebyu),
    "eval_chebyc": _polynomial(lambda n, x: _chebyt(n, x / 2)),
    "eval_chebys": _polynomial(lambda n, x: _chebyu(n, x / 2) / 2),
    "eval_sh_legendre": _polynomial(lambda n, x: 2 * _legendre(n, 2 * x - 1)),
    "eval_sh_chebyt": _polynomial(lambda n, x: 2 * _chebyt(n, 2 * x - 1)),
    "eval_sh_chebyu": _polynomial(lambda n, x: 2 * _chebyu(n, 2 * x - 1)),
    "eval_gegenbauer": _polynomial(_gegenbauer, "alpha"),
    "eval_jacobi": _polynomial(_jacobi, "alpha", "beta"),
    "eval_sh_jacobi": _polynomial(
        lambda n, p, q, x: _times(n, sp.eval_sh_jacobi(n - 1, p + 2, q + 1, x)), "p", "q"
    ),
    "eval_laguerre": _polynomial(lambda n, x: _laguerre(n, 0.0, x)),
    "eval_genlaguerre": _polynomial(_laguerre, "alpha"),
    "eval_hermite": {"n": INTEGER, "x": lambda n, x: _times(2 * n, sp.eval_hermite(n - 1, x))},
    "eval_hermitenorm": {"n": INTEGER, "x": lambda n, x: _times(n, sp.eval_hermitenorm(n - 1, x))},
    **ONLY_IN_DOUBLE,
}
