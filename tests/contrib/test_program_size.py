"""No binding's gradient is a program that grows with its data, as a Python loop would make it."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.sparse import BCOO

from jaxbind.contrib import jaxducc0
from jaxbind.contrib.scipy import fft, linalg, signal, sparse, special


def stored(a):
    return BCOO.fromdense(a, nse=a.size)


def synthesis(a):
    lmax = len(a) - 1
    return jaxducc0.get_healpix_sht(len(a), lmax, lmax, 0)(a.reshape(1, -1))


# Functions of a square matrix, whose size also sets their bands, taps, sections and degrees.
CASES = {
    "sqrtm": lambda a: linalg.sqrtm(jnp.stack([a, a]).repeat(len(a), 0)),
    "eigh": lambda a: linalg.eigh(a, a),
    "lyapunov": lambda a: linalg.solve_discrete_lyapunov(a, a),
    "riccati": lambda a: linalg.solve_continuous_are(a, a, a, a),
    "solve_banded": lambda a: linalg.solve_banded((len(a) // 2, len(a) // 2), a, a),
    "spsolve": lambda a: sparse.spsolve(stored(a), a),
    "eigsh": lambda a: sparse.eigsh(stored(a), len(a) - 2, M=stored(a)),
    "lfilter": lambda a: signal.lfilter(a[0], a[1], a),
    "sosfilt": lambda a: signal.sosfilt(a[:, :6], a),
    "fft": lambda a: fft.dctn(a, s=(2 * len(a), 3 * len(a))),
    "special": lambda a: (special.spherical_jn(len(a), a), special.jv(a, a)),
    "healpix": synthesis,
}


def count_equations(jaxpr):
    inner = jax.extend.core.subjaxprs(jaxpr)
    return len(jaxpr.eqns) + sum(map(count_equations, inner))


@pytest.mark.parametrize("name", CASES)
def test_the_gradient(name):
    gradient = jax.grad(lambda a: sum(each.sum() for each in jax.tree.leaves(CASES[name](a))))
    small, large = (count_equations(jax.make_jaxpr(gradient)(jnp.eye(n)).jaxpr) for n in (7, 201))
    assert small == large
