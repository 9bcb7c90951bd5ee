"""Every function's row: how each of its arguments is differentiated."""

from . import _bessel, _distributions, _duals, _elementary, _elliptic, _hypergeometric
from ._recurrences import special
from ._rules import DIFFERENCES, INTEGER, Inverse, Method, Row

FAMILIES: dict[str, dict[str, Row]] = {
    "Airy, Bessel, Kelvin and Struve functions": _bessel.TABLE,
    "Elementary, gamma and error functions": _elementary.TABLE,
    "Incomplete gamma and beta functions, and distributions": _distributions.TABLE,
    "Elliptic integrals and functions": _elliptic.TABLE,
    "Hypergeometric functions, polynomials and wave functions": _hypergeometric.TABLE,
}
TABLE = {name: row for family in FAMILIES.values() for name, row in family.items()}
# At ordinary points, SciPy's single-precision loops for these lose most digits, give NaN or hang.
ONLY_IN_DOUBLE = {*_bessel.ONLY_IN_DOUBLE, *_hypergeometric.ONLY_IN_DOUBLE}
ALIASES = {"jn": "jv", "digamma": "psi"}

_duals.PARTIALS.update({getattr(special, name): list(row.values()) for name, row in TABLE.items()})
_duals.PARTIALS.update({f: list(row.values()) for f, row in _bessel.ON_PLANE.values()})


def method_name(rule: Method) -> str:
    if isinstance(rule, Inverse):
        return f"inverse of `{rule.of}`"
    return "differences" if rule is DIFFERENCES else "integer" if rule is INTEGER else "closed form"


def summary(row: Row) -> dict[str, list[str]]:
    """The arguments that each method serves."""
    found: dict[str, list[str]] = {}
    for argument, rule in row.items():
        found.setdefault(method_name(rule), []).append(argument)
    return found
