"""Elliptic integrals and functions: DLMF chapters 19 and 22."""

from functools import partial
from typing import Any

import numpy as np

from . import _recurrences as recurrences
from ._duals import Formula, is_complex, nth, plain, real, slope, where
from ._recurrences import special as sp
from ._rules import Row

_DUPLICATIONS = 32  # each draws the arguments together by 4, or at first by a square root

_ellipk, _ellipe = (nth(partial(recurrences.elliptic, a)) for a in (0.5, -0.5))


def _duplicated(x: Any, y: Any, z: Any, p: Any = None) -> Any:
    """Carlson's algorithm for RJ, or without `p` for RD.

    It is differentiated as it stands, since the closed forms divide by differences of arguments.
    """
    total = 0
    for n in range(_DUPLICATIONS):
        a, b, c = np.sqrt(x), np.sqrt(y), np.sqrt(z)
        shift = a * b + b * c + c * a
        if p is None:
            total = total + 3 / 4**n / (c * (z + shift))
        else:
            root = np.sqrt(p)
            product = (root + a) * (root + b) * (root + c)
            total = total + 6 / 4**n * sp.elliprc(1, 2 * root * (p + shift) / product) / product
            p = (p + shift) / 4
        x, y, z = (x + shift) / 4, (y + shift) / 4, (z + shift) / 4
    return total + ((x + y + z + 2 * (z if p is None else p)) / 5) ** -1.5 / 4.0**_DUPLICATIONS


def _principal_value(formula: Formula) -> Formula:
    """For a negative last argument, SciPy returns the real part of the limit from above."""

    def extended(*args: Any) -> Any:
        *others, last = args
        if is_complex(*args) or not np.any(last < 0):
            return formula(*args)
        return real(formula(*others, last + 1e-100j * abs(plain(last))))

    return extended


def _rf(x: Any, y: Any, z: Any) -> Any:
    """The derivative of RF with respect to z. RF is symmetric, so this serves each argument."""
    return -sp.elliprd(x, y, z) / 6


def _rg(x: Any, y: Any, z: Any) -> Any:
    return (sp.elliprf(x, y, z) - z * sp.elliprd(x, y, z + 1e-200 * (z == 0)) / 3) / 4


def _symmetric(f: Formula) -> Row:
    return {"x": lambda x, y, z: f(y, z, x), "y": lambda x, y, z: f(z, x, y), "z": f}


def _agm(a: Any, b: Any) -> Any:
    ratio = (b / a) ** 2
    return 2 / (3 * np.pi) * (sp.agm(a, b) / a) ** 2 * sp.elliprd(0, ratio, 1)


def _delta(phi: Any, m: Any) -> Any:
    return np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2


def _by_parameter(is_first_kind: bool, phi: Any, m: Any) -> Any:
    """Each half turn of phi adds twice the complete integral."""
    turns, across = np.rint(phi / np.pi), np.cos(phi) ** 2
    cube = np.sin(phi - np.pi * turns) ** 3 / 6
    if is_first_kind:
        part, complete = cube * sp.elliprd(across, 1, _delta(phi, m)), _ellipk(m)
    else:
        part, complete = -cube * sp.elliprd(across, _delta(phi, m), 1), _ellipe(m)
    return part + where(turns == 0, 0, 2 * turns * complete)


def _jacobi_by_argument(u: Any, m: Any) -> Any:
    sn, cn, dn, _ = sp.ellipj(u, m)
    return cn * dn, -sn * dn, -m * sn * cn, dn


def _jacobi_by_parameter(u: Any, m: Any) -> Any:
    sn, cn, dn, amplitude = sp.ellipj(u, m)
    turning = -dn * _by_parameter(True, amplitude, m)  # since u = F(amplitude, m)
    return cn * turning, -sn * turning, -sn * (sn / 2 + m * cn * turning) / dn, turning


TABLE: dict[str, Row] = {
    "ellipk": {"m": _ellipk},
    "ellipe": {"m": _ellipe},
    "ellipkm1": {"p": partial(_rf, 0, 1)},
    "ellipkinc": {"phi": lambda phi, m: _delta(phi, m) ** -0.5, "m": partial(_by_parameter, True)},
    "ellipeinc": {"phi": lambda phi, m: _delta(phi, m) ** 0.5, "m": partial(_by_parameter, False)},
    "ellipj": {"u": _jacobi_by_argument, "m": _jacobi_by_parameter},
    "agm": {"a": _agm, "b": lambda a, b: _agm(b, a)},
    "elliprf": _symmetric(_rf),
    "elliprg": _symmetric(_rg),
    "elliprc": {
        "x": _principal_value(lambda x, y: _rf(y, y, x)),
        "y": _principal_value(lambda x, y: 2 * _rf(x, y, y)),
    },
    "elliprd": {name: slope(_duplicated, i) for i, name in enumerate("xyz")},
    "elliprj": {name: _principal_value(slope(_duplicated, i)) for i, name in enumerate("xyzp")},
}
