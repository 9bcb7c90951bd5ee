"""Values and three derivatives against mpmath, at ordinary points and at the edges.

tests/contrib/special sweeps over every function.
"""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.special
from support import scaling, special_cases, special_sweep

import jaxbind
from jaxbind.contrib.scipy import special

ORDERS = 4


def spherical(bessel):
    return lambda n, z: mp.sqrt(mp.pi / 2) / mp.sqrt(z) * bessel(n + 0.5, z)


def quantile(cdf, guess):
    return lambda *args: mp.findroot(
        lambda x: cdf(*args[:-1], x) - args[-1],
        mp.mpf(guess(*map(float, args))),
        solver="secant",
        verify=False,
    )


BESSEL = [(0, 0.7), (1, 1e-3), (2.5, 3.0), (-1.25, 40.0)]
REGULAR = [*BESSEL, (0, 0.0), (1, 0.0), (-2, 0.0), (3, -2.0)]
COMPLEX = [(0, 1 + 2j), (1.5, -2 + 0.5j), (2, -1 - 3j)]
FAR = [(0, 24.0), (1, 26.0), (2.5, 1e4), (12, 37.0), (30, 200.0), (0, 1e7)]
SPHERICAL = [(0, 0.7), (1, 1e-3), (2, -3.0), (9, 30.0)]
ELLIPTIC = [(m,) for m in (0.0, 1e-9, 0.3, 0.85, 0.95, 1 - 2**-20, -0.7, -3.0, -50.0, -1e16)]

# The name, mpmath's function, and points whose last coordinate is differentiated.
CASES = [
    ("jv", mp.besselj, REGULAR),
    ("jv", mp.besselj, [*COMPLEX, (1, 0j)]),
    ("iv", mp.besseli, REGULAR),
    ("iv", mp.besseli, COMPLEX),
    ("yv", mp.bessely, BESSEL),
    ("yv", mp.bessely, COMPLEX),
    ("kv", mp.besselk, BESSEL),
    ("kv", mp.besselk, COMPLEX),
    ("hankel1", mp.hankel1, BESSEL),
    ("hankel2", mp.hankel2, COMPLEX),
    (
        "ive",
        lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
        [*BESSEL, *FAR, (3, -2.0), (1, -90.0)],
    ),
    ("kve", lambda v, z: mp.besselk(v, z) * mp.exp(z), BESSEL + FAR),
    ("kve", lambda v, z: mp.besselk(v, z) * mp.exp(z), [*COMPLEX, (0.3, -30 + 1j), (0.3, 900j)]),
    ("spherical_jn", spherical(mp.besselj), SPHERICAL),
    ("spherical_jn", spherical(mp.besselj), [(0, 1 + 2j), (3, -2 + 0.5j)]),
    ("spherical_yn", spherical(mp.bessely), SPHERICAL),
    ("spherical_yn", spherical(mp.bessely), [(0, 1 + 2j), (3, -2 - 0.5j)]),
    (
        "wofz",
        lambda z: mp.exp(-z * z) * mp.erfc(-1j * z),
        [
            (z,)
            for z in (0j, 1 + 1j, 2 - 1j, 6.5 + 0.1j, 7.1 + 0j, -6 - 5j, 8j, 300 + 0.01j, 1e5 + 1j)
        ],
    ),
    ("ellipk", mp.ellipk, ELLIPTIC),
    ("ellipe", mp.ellipe, ELLIPTIC),
    (
        "gammaincinv",
        quantile(lambda a, x: mp.gammainc(a, 0, x, regularized=True), scipy.special.gammaincinv),
        [(0.5, 0.3), (1, 0.9), (3.5, 2**-10), (200, 0.25)],
    ),
    (
        "betaincinv",
        quantile(
            lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), scipy.special.betaincinv
        ),
        [(0.5, 2, 0.3), (2, 3, 0.9), (3, 0.75, 1 - 2**-10), (40, 70, 0.25)],
    ),
]


def derivatives(f, *args, orders=ORDERS):
    """The value and the derivatives by the last argument, of a function of each element alone."""

    def stack(*args):
        found, g = [], lambda z: f(*args[:-1], z)
        for _ in range(orders):
            found.append(g(args[-1]))
            g = lambda z, g=g: jax.jvp(g, (z,), (jnp.ones_like(z),))[1]  # noqa: E731
        return jnp.array(found)

    return np.asarray(jax.jit(stack)(*args))


def reference(f, *point):
    """Central differences with enough digits to be exact in double precision."""
    with mp.workdps(70):
        z = mp.mpmathify(point[-1])
        h = mp.mpf(10) ** -12 * max(1, abs(z) / 1000)
        a, b, c, d, e = (f(*point[:-1], z + k * h) for k in range(-2, 3))
        third = (e - 2 * d + 2 * b - a) / (2 * h**3)
        return [complex(y) for y in (c, (d - b) / (2 * h), (d - 2 * c + b) / h**2, third)]


@pytest.mark.parametrize(("name", "exact", "points"), CASES, ids=[case[0] for case in CASES])
def test_against_mpmath_in_both_precisions(name, exact, points):
    # Points that single precision holds exactly, so that one reference serves both.
    singles = [
        np.array(c, np.complex64 if np.iscomplexobj(c) else np.float32) for c in zip(*points)
    ]
    doubles = [column.astype(np.promote_types(column.dtype, float)) for column in singles]
    expected = np.array([reference(exact, *(x.item() for x in row)) for row in zip(*doubles)]).T
    floor = 1e-20 * (doubles[-1] == 0)  # the reference's own error, where the answer is zero
    found = derivatives(getattr(special, name), *doubles)
    np.testing.assert_array_less(abs(found - expected), 1e-8 * abs(expected) + floor + 1e-300)
    with jax.enable_x64(False):
        found = derivatives(getattr(special, name), *singles)
    assert found.dtype in (np.float32, np.complex64)
    np.testing.assert_array_less(abs(found - expected), 2e-6 * abs(expected) + floor + 1e-37)


@pytest.mark.parametrize("points", [[0.0, -4.0, 3.0], [1 + 2j, -3 - 1j]])
def test_airy(points):
    found = derivatives(special.airy, np.array(points))
    for i, (f, shift) in enumerate(
        [(mp.airyai, 0), (mp.airyai, 1), (mp.airybi, 0), (mp.airybi, 1)]
    ):
        expected = [reference(lambda z, f=f, shift=shift: f(z, shift), z) for z in points]
        np.testing.assert_allclose(found[:, i].T, expected, rtol=1e-11, atol=1e-15)


def test_airy_ai_is_not_spoilt_where_bi_overflows():
    assert jax.grad(jax.grad(lambda x: special.airy(x)[0]))(200.0) == 0


@pytest.mark.parametrize(
    ("k", "z"),
    [
        ([0, 0, 0, -1, 1, 0], [0.0, 2.0, -0.3, -0.3, -0.3, -2.0]),
        ([0, -1, 3], [1 + 1j, -0.2 - 0.1j, -5 + 2j]),
    ],
)
def test_lambertw_on_each_branch(k, z):
    found = derivatives(lambda k, z: special.lambertw(z, k), np.array(k), np.array(z))
    expected = [reference(lambda k, z: mp.lambertw(z, k), *point) for point in zip(k, z)]
    np.testing.assert_allclose(found.T, expected, rtol=1e-11)


@pytest.mark.parametrize("z", [1 + 2j, -1.5 + 0.5j, 30 - 4j, -30 + 4j])
def test_ive_is_not_holomorphic(z):
    def parts(p):
        value = special.ive(1.5, p[0] + 1j * p[1])
        return jnp.array([value.real, value.imag])

    def exact(x, y):
        return mp.besseli(1.5, mp.mpc(x, y)) * mp.exp(-abs(x))

    p = np.array([z.real, z.imag])
    first, second = jax.jit(lambda p: (jax.jacrev(parts)(p), jax.hessian(parts)(p)))(p)
    found = [*np.dot([1, 1j], first), *np.dot([1, 1j], second.reshape(2, 4))]
    orders = [(1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    expected = [complex(mp.diff(exact, tuple(p), order)) for order in orders]
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def sine_squared(y):
    return mp.sin(mp.pi * y / 2) ** 2


@pytest.mark.parametrize(
    ("name", "point", "closed_form"),
    [
        ("spherical_jn", (0, 0.0), mp.sinc),
        ("spherical_jn", (1, 0.0), lambda z: z / 3 - z**3 / 30),
        ("spherical_jn", (2, 0.0), lambda z: z**2 / 15),
        ("ive", (0, 0.0), lambda x: mp.besseli(0, x) * mp.exp(-x)),
        ("ive", (1, 0.0), lambda x: mp.besseli(1, x) * mp.exp(-x)),
        ("gammaincinv", (1.0, 0.0), lambda y: -mp.log1p(-y)),
        ("gammaincinv", (0.5, 0.0), lambda y: mp.erfinv(y) ** 2),
        ("betaincinv", (1.0, 1.0, 1.0), lambda y: y),
        ("betaincinv", (1.0, 3.0, 0.0), lambda y: 1 - mp.cbrt(1 - y)),
        ("betaincinv", (0.5, 0.5, 0.0), sine_squared),
        ("betaincinv", (0.5, 0.5, 1.0), sine_squared),
    ],
)
def test_where_the_textbook_formula_is_indeterminate(name, point, closed_form):
    found = derivatives(getattr(special, name), *point)
    np.testing.assert_allclose(found, reference(closed_form, point[-1]), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "point", "signs"),
    [
        ("jv", (0.5, 0.0), [1, -1, 1]),
        ("iv", (0.5, 0.0), [1, -1, 1]),
        ("ive", (0.5, 0.0), [1, -1, 1]),
        ("ellipk", (1.0,), [1, 1, 1]),
        ("ellipe", (1.0,), [-1, -1, -1]),
        ("gammaincinv", (2.0, 0.0), [1, -1, 1]),
        ("gammaincinv", (2.0, 1.0), [1, 1, 1]),
        ("betaincinv", (2.0, 2.0, 1.0), [1, 1, 1]),
    ],
)
def test_infinite_slopes_have_their_sign(name, point, signs):
    assert list(derivatives(getattr(special, name), *point)[1:]) == [s * np.inf for s in signs]


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("jv", (0.5, -1.0)),
        ("kv", (1, -1.0)),
        ("kve", (1, -100.0)),
        ("ive", (0.5, -100.0)),
        ("ellipk", (2.0,)),
        ("ellipe", (2.0,)),
        ("spherical_jn", (-1, 1.0)),
        ("gammaincinv", (1.0, 1.5)),
        ("gammaincinv", (-1.0, 0.0)),
        ("betaincinv", (1.0, 1.0, -0.5)),
    ],
)
def test_outside_the_domain_all_is_nan(name, point):
    assert np.isnan(derivatives(getattr(special, name), *point, orders=3)).all()


@pytest.mark.parametrize("name", ["spherical_jn", "spherical_yn"])
def test_spherical_derivative_option_broadcasts(name):
    n, z = np.arange(3)[:, None], np.array([0.5, 2.0])
    expected = getattr(scipy.special, name)(n, z, derivative=True)
    np.testing.assert_allclose(getattr(special, name)(n, z, derivative=True), expected, rtol=1e-13)


def test_every_ufunc_is_bound_and_has_a_case_in_the_sweep():
    ufuncs = {
        name for name in scipy.special.__all__ if type(getattr(scipy.special, name)) is np.ufunc
    }
    assert ufuncs <= set(special.__all__) == {*special_cases.CASES, "jn", "digamma"}


@pytest.mark.parametrize("name", ["kv", "gammaincinv", "mathieu_cem", "ellipj"])
def test_a_sample_of_the_sweep(name):
    assert max(special_sweep.first_derivative_errors(name, 2).values()) < 1


def test_orders_and_shapes_to_second_order_in_single_precision(x64_off):
    hessian = jax.jit(jax.hessian(lambda p: special.kv(*p)))(jnp.array([1.25, 2.0]))
    expected = [float(mp.diff(mp.besselk, (1.25, 2), (2 - k, k))) for k in (0, 1, 1, 2)]
    np.testing.assert_allclose(hessian.ravel(), expected, rtol=2e-6)


def test_the_shape_does_not_move_the_ends_of_a_support():
    slopes = jax.jacrev(special.betaincinv)(2.0, 1.0, np.array([0, 0.25, 1]))  # of y ** (1 / a)
    np.testing.assert_allclose(slopes, [0, np.log(2) / 4, 0], rtol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxbind.InexactDerivativeWarning")
def test_an_inverse_that_found_no_root_has_no_derivative():
    assert np.isnan(jax.grad(special.stdtridf)(0.99, 1.0))  # even df = inf gives only 0.84


@pytest.mark.parametrize(
    "call",
    [
        lambda: special.jv(1j, 1.0),
        lambda: special.ive(1j, 1.0),
        lambda: special.ellipk(0.5j),
        lambda: special.jv(1, 1.0, out=np.empty(())),
    ],
)
def test_refusals(call):
    with pytest.raises(TypeError, match=r"no loop|real order|'out'"):
        call()


@pytest.mark.parametrize("name", ["kv", "gammaincinv"])
def test_check(name):
    jaxbind.check(getattr(special, name), np.array([1.5, 2.0]), np.array([0.3, 0.6]))


def test_ive_on_an_explicit_mesh():
    mesh, x = scaling.mesh("Explicit", a=4), np.linspace(0.5, 3, 16).reshape(8, 2)
    with jax.set_mesh(mesh):
        slopes = jax.jit(jax.grad(lambda x: special.ive(1, x).sum()))(scaling.put(x, mesh, "a"))
    np.testing.assert_allclose(
        slopes, np.exp(-x) * scipy.special.ivp(1, x) - scipy.special.ive(1, x)
    )


@pytest.mark.parametrize(
    ("name", "exact", "point"),
    [
        ("betaln", lambda a, b: mp.log(mp.beta(a, b)), (1e12, 2.0)),
        ("betaln", lambda a, b: mp.log(mp.beta(a, b)), (2.0, 1e-12)),
        ("poch", mp.rf, (1e10, 0.5)),
        ("psi", mp.digamma, (-1e12 - 0.25,)),
        ("binom", mp.binomial, (1e10, 2.5)),
        ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-x), (1e12,)),
        ("k1e", lambda x: mp.besselk(1, x) * mp.exp(x), (1e12,)),
    ],
)
def test_arguments_of_extreme_sizes(name, exact, point):
    slope = jax.grad(getattr(special, name))
    with mp.workdps(60):
        expected = [float(mp.diff(lambda x: exact(x, *point[1:]), point[0], n)) for n in (1, 2)]
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(slope))(*point), expected, rtol=1e-10)


@pytest.mark.parametrize(("name", "sign"), [("ive", -1), ("kve", 1)])
def test_the_fourth_derivative_of_a_scaled_bessel_function_of_large_order(name, sign):
    v, x, derivative = 100.0, np.array([250.0, 2400.0]), getattr(special, name)
    for _ in range(4):
        derivative = jax.grad(derivative, 1)
    bessel = mp.besseli if name == "ive" else mp.besselk
    with mp.workdps(50):
        exact = [float(mp.diff(lambda x: bessel(v, x) * mp.exp(sign * x), each, 4)) for each in x]
    np.testing.assert_allclose(jax.vmap(derivative, (None, 0))(v, x), exact, rtol=1e-8)
