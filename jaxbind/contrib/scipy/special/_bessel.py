"""Airy, Bessel, Kelvin and Struve functions, and their integrals: DLMF chapters 9 to 11."""

import math
from functools import partial
from typing import Any

import numpy as np

from . import _recurrences as recurrences
from ._duals import Formula, apply, near_zero, nth, real, side
from ._recurrences import special as sp
from ._rules import DIFFERENCES, INTEGER, Row

_jv = nth(partial(recurrences.regular_bessel, sp.jvp))
_iv = nth(partial(recurrences.regular_bessel, sp.ivp))
_yv, _kv, _hankel1, _hankel2 = (
    nth(partial(recurrences.singular_bessel, f)) for f in (sp.yvp, sp.kvp, sp.h1vp, sp.h2vp)
)
_ive, _kve = nth(recurrences.ive), nth(recurrences.kve)

_TO_BE, _TO_KE = np.exp(0.75j * np.pi), np.exp(0.25j * np.pi)  # ber + i bei is J0(_TO_BE x)
_SPHERICAL_SIGNS = {"jn": (1, -1), "yn": (1, -1), "in": (1, 1), "kn": (-1, -1)}


def _airy(z: Any) -> Any:
    ai, ai_prime, bi, bi_prime = sp.airy(z)
    return ai_prime, z * ai, bi_prime, z * bi


def _scaled_airy(values: Any, z: Any, dz: complex) -> Any:
    """Along `dz`. Ai is scaled by exp(w), and Bi by exp(-abs(w.real)), where w' = sqrt(z)."""
    (ai, ai_prime, bi, bi_prime), root = values, np.sqrt(z + 0j)
    growth = side(real(z * root)) * real(root * dz)
    return (
        dz * (ai_prime + root * ai),
        dz * (z * ai + root * ai_prime),
        dz * bi_prime - growth * bi,
        dz * z * bi - growth * bi_prime,
    )


def _neighbours(f: Formula, v: Any, *z: Any) -> Any:
    return (apply(f, v - 1, *z) - apply(f, v + 1, *z)) / 2


def _of_fixed_order(recurrence: Formula, v: float, f: Formula) -> Row:
    """`f` goes on where SciPy's function of any order gives up, at about 1e9."""
    return {"x": partial(nth(partial(recurrence, value=lambda _, x: f(x))), v)}


def _kelvin(x: Any) -> Any:
    be, ke = _TO_BE * x, _TO_KE * x
    return -_TO_BE * sp.jv(1, be), -_TO_KE * sp.kv(1, ke), 1j * _jv(1, be), -1j * _kv(1, ke)


def _kelvin_part(index: int, factor: complex) -> Row:
    return {"x": lambda x: real(factor * _kelvin(x)[index])}


def _struve(f: Formula, sign: int, v: Any, x: Any) -> Any:
    source = (x / 2) ** v * sp.rgamma(v + 1.5) / math.sqrt(math.pi)
    return (f(v - 1, x) + sign * f(v + 1, x) + source) / 2


def _struve_over_x(x: Any) -> Any:
    series = [(-0.25) ** k / math.gamma(k + 1.5) ** 2 / 2 for k in range(12)]
    return near_zero(x * x, series, sp.struve(0, x) / x)


def _less_one_over_x(f: Formula, sign: int, x: Any) -> Any:
    """(f(x) - 1) / x, for J0 with the sign -1 and for I0 with the sign 1."""
    series = [(sign / 4) ** k / math.factorial(k) ** 2 for k in range(1, 13)]
    return x * near_zero(x * x, series, (f(x) - 1) / x / x)


# These are computed in double precision whatever the dtype. _table.py says why.
ONLY_IN_DOUBLE: dict[str, Row] = {
    "itairy": {"x": lambda x: (*sp.airy(x)[::2], *sp.airy(-x)[::2])},
    "itj0y0": {"x": lambda x: (sp.j0(x), sp.y0(x))},
    "iti0k0": {"x": lambda x: (sp.i0(x), sp.k0(x))},
    "it2j0y0": {"x": lambda x: (-_less_one_over_x(sp.j0, -1, x), -sp.y0(x) / x)},
    "it2i0k0": {"x": lambda x: (_less_one_over_x(sp.i0, 1, x), -sp.k0(x) / x)},
    "kelvin": {"x": _kelvin},
    "ber": _kelvin_part(0, 1),
    "bei": _kelvin_part(0, -1j),
    "ker": _kelvin_part(1, 1),
    "kei": _kelvin_part(1, -1j),
    "berp": _kelvin_part(2, 1),
    "beip": _kelvin_part(2, -1j),
    "kerp": _kelvin_part(3, 1),
    "keip": _kelvin_part(3, -1j),
    "itstruve0": {"x": lambda x: sp.struve(0, x)},
    "itmodstruve0": {"x": lambda x: sp.modstruve(0, x)},
    "it2struve0": {"x": lambda x: -_struve_over_x(x)},
}

TABLE: dict[str, Row] = {
    "airy": {"z": _airy},
    "airye": {"z": lambda x: tuple(map(real, _scaled_airy(sp.airye(x), x, 1)))},
    "jv": {"v": DIFFERENCES, "z": _jv},
    "yv": {"v": DIFFERENCES, "z": _yv},
    "iv": {"v": DIFFERENCES, "z": _iv},
    "kv": {"v": DIFFERENCES, "z": _kv},
    "jve": {"v": DIFFERENCES, "z": _jv},
    "yve": {"v": DIFFERENCES, "z": _yv},
    "ive": {"v": DIFFERENCES, "z": _ive},
    "kve": {"v": DIFFERENCES, "z": _kve},
    "hankel1": {"v": DIFFERENCES, "z": _hankel1},
    "hankel2": {"v": DIFFERENCES, "z": _hankel2},
    "hankel1e": {
        "v": DIFFERENCES,
        "z": lambda v, z: _neighbours(sp.hankel1e, v, z) - 1j * sp.hankel1e(v, z),
    },
    "hankel2e": {
        "v": DIFFERENCES,
        "z": lambda v, z: _neighbours(sp.hankel2e, v, z) + 1j * sp.hankel2e(v, z),
    },
    "yn": {"n": INTEGER, "x": lambda n, x: _yv(np.trunc(n), x)},
    "kn": {"n": INTEGER, "x": lambda n, x: _kv(np.trunc(n), x)},
    "j0": {"x": lambda x: -sp.j1(x)},
    "y0": {"x": lambda x: -sp.y1(x)},
    "i0": {"x": sp.i1},
    "k0": {"x": lambda x: -sp.k1(x)},
    "j1": {"x": partial(_jv, 1.0)},
    "y1": {"x": partial(_yv, 1.0)},
    "i1": {"x": partial(_iv, 1.0)},
    "k1": {"x": partial(_kv, 1.0)},
    "i0e": _of_fixed_order(recurrences.ive, 0.0, sp.i0e),
    "i1e": _of_fixed_order(recurrences.ive, 1.0, sp.i1e),
    "k0e": _of_fixed_order(recurrences.kve, 0.0, sp.k0e),
    "k1e": _of_fixed_order(recurrences.kve, 1.0, sp.k1e),
    **{
        f"spherical_{kind}": {
            "n": INTEGER,
            "z": nth(
                partial(recurrences.spherical_bessel, getattr(sp, f"spherical_{kind}"), signs)
            ),
        }
        for kind, signs in _SPHERICAL_SIGNS.items()
    },
    "besselpoly": {
        "a": lambda a, p, v: sp.besselpoly(a, p + 1, v - 1) - sp.besselpoly(a, p + 1, v + 1),
        "lmb": DIFFERENCES,
        "nu": DIFFERENCES,
    },
    "struve": {"v": DIFFERENCES, "x": partial(_struve, sp.struve, -1)},
    "modstruve": {"v": DIFFERENCES, "x": partial(_struve, sp.modstruve, 1)},
    **ONLY_IN_DOUBLE,
}


def _on_plane(name: str) -> Formula:
    return lambda *args: getattr(sp, name)(*args[:-2], args[-2] + 1j * args[-1])


def _scaled_by_imaginary_part(name: str) -> tuple[Formula, Row]:
    f = _on_plane(name)
    return f, {
        "v": DIFFERENCES,
        "x": partial(_neighbours, f),
        "y": lambda v, x, y: 1j * _neighbours(f, v, x, y) - side(y) * apply(f, v, x, y),
    }


def _ive_along_x(v: Any, x: Any, y: Any) -> Any:
    return (apply(_plane_ive, v - 1, x, y) + apply(_plane_ive, v + 1, x, y)) / 2


_plane_ive, _plane_airye = _on_plane("ive"), _on_plane("airye")

# These are not holomorphic, so for a complex z they are functions of its real and imaginary parts.
ON_PLANE: dict[str, tuple[Formula, Row]] = {
    "jve": _scaled_by_imaginary_part("jve"),
    "yve": _scaled_by_imaginary_part("yve"),
    "ive": (
        _plane_ive,
        {
            "v": DIFFERENCES,
            "x": lambda v, x, y: _ive_along_x(v, x, y) - side(x) * apply(_plane_ive, v, x, y),
            "y": lambda v, x, y: 1j * _ive_along_x(v, x, y),
        },
    ),
    "airye": (
        _plane_airye,
        {
            "x": lambda x, y: _scaled_airy(apply(_plane_airye, x, y), x + 1j * y, 1),
            "y": lambda x, y: _scaled_airy(apply(_plane_airye, x, y), x + 1j * y, 1j),
        },
    ),
}
