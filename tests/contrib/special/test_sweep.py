"""Every special function against mpmath, or against differences of high order."""

import jax
import numpy as np
import pytest
import scipy.special
from support import special_sweep as sweep
from support.special_cases import CASES

import jaxbind
from jaxbind.contrib.scipy import special

COMPLEX = [
    name
    for name in CASES
    if any(
        types.split("->")[0][-1] == "D"
        for types in getattr(getattr(scipy.special, name), "types", [])
    )
    or name.startswith("spherical")
]


@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name):
    errors = sweep.first_derivative_errors(name, 8)
    assert all(error < 1 for error in errors.values()), errors


@pytest.mark.parametrize("name", COMPLEX)
def test_first_derivatives_at_complex_points(name):
    errors = sweep.first_derivative_errors(name, 3, is_complex=True)
    assert all(error < 1 for error in errors.values()), errors


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(name):
    assert sweep.second_derivative_error(name, 3) < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_single_precision_rounds_what_double_precision_gives(name):
    columns = [x.astype(f"{x.dtype.kind}4") for x in sweep.points(name, 3)]
    f, moving = sweep.stacked(getattr(special, name)), sweep.continuous(columns)

    def slopes(*args):
        return [f(*args), *(sweep.partial_derivative(f, i)(*args) for i in moving)]

    expected = np.array(jax.jit(slopes)(*(x.astype(f"{x.dtype.kind}8") for x in columns)))
    with jax.enable_x64(False):
        found = np.array(jax.jit(slopes)(*columns))
    assert found.dtype in (np.float32, np.complex64)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-37)


# One for each way in which an op is put together.
@pytest.mark.parametrize(
    "name",
    ["jv", "ive", "spherical_in", "airy", "lambertw", "bdtr", "betainc", "stdtrit", "ellipj"],
)
def test_transformations(name):
    columns = sweep.points(name, 2)
    moving = sweep.continuous(columns)

    def f(*moved):
        given = dict(zip(moving, moved))
        return getattr(special, name)(*(given.get(i, x[0]) for i, x in enumerate(columns)))

    jaxbind.check(f, *(columns[i] for i in moving))
