"""Derivatives by finite differences. `_numerics` has the method, and this applies it to ops.

source.py       Which roles it serves, and the warning.
kernel.py       From the rows of a call to points and seeds, and back.
targets.py      What is differenced: `f`, a rule, or a first derivative by differences.
derivative.py   A target's jvp, vjp or partial derivative, from its slopes along lines.
jacobian.py     The Jacobians that the products at one point share.
doubts.py       Which error a warning quotes, and its words.
search.py       The slopes along lines, in the precision that the target can take.
first_stencil.py  A quick way to those slopes that need no search.
long_probe.py   The one long line at each point that confirms them.
lines.py        The lines along which the arguments move, and the probes on them.
"""

from .options import Differences, InexactDerivativeWarning
from .packing import wide
from .source import DifferenceSource

__all__ = ["DifferenceSource", "Differences", "InexactDerivativeWarning", "wide"]
