"""Matrix functions against mpmath and their inverses; banded solves against dense ones."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run

import jaxbind
from jaxbind.contrib.scipy import linalg

_rng = np.random.default_rng(0)
MATRICES = {
    "general": random_array(_rng, (3, 3)) + 3 * np.eye(3),
    "identity": np.eye(3),
    "defective": np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]]),
    "rotation": np.array([[-1.0, -0.5, 0], [0.5, -1, 0], [1, 0, 1e-3]]),
    "complex": random_array(_rng, (3, 3), np.complex128) + 2j * np.eye(3),
    "on the cut": np.array([[-1, 2, 0], [0, -3, 1], [0, 0, 2]], complex),
}
INVERSES = {"sqrtm": lambda x: x * x, "logm": mp.expm}


def derivative_of(f, x, direction):
    with mp.workdps(40):
        x, step = mp.matrix(x.tolist()), mp.matrix(direction.tolist()) * mp.mpf("1e-15")
        return np.array(((f(x + step) - f(x - step)) / mp.mpf("2e-15")).tolist(), complex)


@pytest.mark.parametrize("name", INVERSES)
@pytest.mark.parametrize("kind", MATRICES)
def test_the_inverse_function_undoes_value_and_derivative(name, kind):
    a, f = MATRICES[kind], getattr(linalg, name)
    tangent, cotangent = random_array(np.random.default_rng(1), (2, 3, 3), a.dtype)
    x, dx = map(np.asarray, jax.jvp(f, (a,), (tangent,)))
    assert x.dtype == a.dtype
    back = np.array(INVERSES[name](mp.matrix(x.tolist())).tolist(), complex)
    np.testing.assert_allclose(back, a, atol=1e-13)
    np.testing.assert_allclose(derivative_of(INVERSES[name], x, dx), tangent, atol=1e-11)
    (pulled,) = jax.vjp(f, a)[1](cotangent)
    np.testing.assert_allclose(np.sum(pulled * tangent), np.sum(cotangent * dx), rtol=1e-12)


@pytest.mark.parametrize("name", INVERSES)
def test_second_derivatives(name):
    """Along a line of matrices A, g(X) has no curvature, where g is the inverse function."""
    a = np.stack([MATRICES[kind] for kind in ("complex", "identity", "defective", "rotation")])
    tangent, weights = random_array(np.random.default_rng(1), (2, 3, 3), complex)

    def results(a):
        def line(t):
            return getattr(linalg, name)(a + t * tangent)

        reverse = jax.grad(jax.grad(lambda t: jnp.sum(weights * line(t)).real))(0.0)
        return jax.jvp(lambda t: jax.jvp(line, (t,), (1.0,)), (0.0,), (1.0,)), reverse

    ((x, dx), (_, ddx)), reverse = jax.tree.map(np.asarray, jax.jit(jax.vmap(results))(a))
    np.testing.assert_allclose(reverse, np.sum(weights * ddx, (1, 2)).real, rtol=1e-10)
    with mp.workdps(40):
        for each in zip(x, dx, ddx / 2):
            (c0, c1, c2), h = (mp.matrix(c.tolist()) for c in each), mp.mpf("1e-10")
            below, at, above = (INVERSES[name](c0 + t * c1 + t**2 * c2) for t in (-h, 0, h))
            assert mp.norm(below - 2 * at + above) / h**2 < 1e-10 * mp.norm(c2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_eigenvalue_that_is_negative_by_rounding_counts_as_zero(dtype):
    v, w = random_array(np.random.default_rng(0), (2, 8, 5, 2), dtype)
    graded = v * np.array([[1e-3], [1], [1e3], [10], [0.1]], dtype)
    a = np.concatenate([v @ v.mT, graded @ graded.mT, (v @ v.mT) @ (w @ w.mT)])
    root = np.asarray(linalg.sqrtm(a))
    errors = np.linalg.norm(root @ root - a, axis=(1, 2)) / np.linalg.norm(a, axis=(1, 2))
    assert root.dtype == dtype and errors[:16].max() < 100 * np.finfo(dtype).eps
    assert errors.max() < 1e5 * np.finfo(dtype).eps  # a product's null space is ill-conditioned
    for hidden in ([[1e30, 0], [0, -1]], [[1e30, 1], [0, -1]], [[-1, 1], [0, -1]]):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="negative eigenvalue"):
            run(linalg.sqrtm, np.array(hidden, dtype))


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_units_do_not_matter(f):
    a, units = MATRICES["general"], np.array([1e-12, 1e12, 1])
    scale = units[:, None] / units
    scaled = jax.jvp(lambda a: f(a * scale) / scale, (a,), (a.T,))
    assert_trees_close(scaled, jax.jvp(f, (a,), (a.T,)))


def test_stacks_in_single_precision(x64_off):
    a = np.stack([MATRICES["general"], MATRICES["defective"]])
    gradient = jax.jit(jax.grad(lambda a: jnp.trace(linalg.logm(a), 0, 1, 2).sum()))(a)
    assert_trees_close(gradient, np.linalg.inv(a).mT.astype(np.float32), 1e-5)
    root = linalg.sqrtm(a)
    assert_trees_close(root @ root, a.astype(np.float32), 1e-5)


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_matrix_function_edges(f):
    jaxbind.check(f, MATRICES["complex"])
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"astype\(complex\)"):
        run(f, np.diag([1.0, -1.0]))
    with pytest.raises(ValueError, match="square"):
        f(np.ones((2, 3)))
    assert np.isnan(jax.jvp(f, (np.full((2, 2), np.nan),), (np.eye(2),))).all()


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning", "ignore:.*(singular|inaccurate)")
@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_a_singular_matrix_has_no_derivative(f):
    for singular in (np.diag([1e-10, 0]), np.array([[1, 1], [1, 1 + 2.0**-52]])):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="no derivative at this matrix"):
            run(jax.grad(lambda a: f(a).sum()), singular)


def dense_solve(l_and_u, ab, b):
    (lower, upper), n = l_and_u, len(b)
    i, j = np.indices((n, n))
    inside = (i - j <= lower) & (j - i <= upper)
    return jnp.linalg.solve(jnp.where(inside, ab[np.where(inside, upper + i - j, 0), j], 0), b)


def banded_system(l_and_u, shape, dtype=np.float64):
    rng = np.random.default_rng(0)
    ab = random_array(rng, (sum(l_and_u) + 1, shape[0]), dtype)
    ab[l_and_u[1]] += 4
    return ab, random_array(rng, shape, ab.real.dtype)


@pytest.mark.parametrize(
    ("l_and_u", "shape", "dtype"),
    [
        ((1, 1), (4,), float),
        ((2, 1), (5, 2), complex),
        ((0, 3), (2,), float),
        ((2, 0), (1,), float),
    ],
)
def test_solve_banded_to_second_order(l_and_u, shape, dtype):
    def results(solve, ab, b):
        def loss(ab, b):
            x = solve(l_and_u, ab, b)
            return jnp.sum(jnp.sin(x.real + 2 * x.imag)), x

        return jax.jvp(jax.grad(loss, (0, 1), has_aux=True), (ab, b), (ab**2, b**2))

    both = jax.jit(lambda *args: [results(f, *args) for f in (linalg.solve_banded, dense_solve)])
    assert_trees_close(*both(*banded_system(l_and_u, shape, dtype)))


def test_solve_banded_stacks_in_single_precision(x64_off):
    ab, b = banded_system((1, 2), (5, 2), np.float32)
    found = linalg.solve_banded((1, 2), np.stack([ab, 2 * ab]), b)
    x = dense_solve((1, 2), ab, b)
    assert_trees_close(found, jnp.stack([x, x / 2]), 1e-5)


def test_the_program_of_solve_banded_does_not_grow_with_the_bands():
    def lines(bands):
        gradient = jax.grad(lambda ab, b: linalg.solve_banded((bands, bands), ab, b).sum())
        return jax.jit(gradient).lower(*banded_system((bands, bands), (500,))).as_text().count("\n")

    assert lines(200) == lines(5)


def test_solve_banded_edges():
    ab, b = banded_system((1, 1), (3,))
    jaxbind.check(lambda ab, b: linalg.solve_banded((1, 1), ab, b), ab, b)
    for n in (1, 3):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="singular"):
            run(linalg.solve_banded, (1, 1), 0 * ab[:, :n], b[:n])
    with pytest.raises(ValueError, match=r"l \+ u \+ 1"):
        linalg.solve_banded((1, 2), ab, b)
    with pytest.raises(ValueError, match="3 rows"):
        linalg.solve_banded((1, 1), ab, b[:2])


@pytest.mark.filterwarnings("ignore:.*(singular|inaccurate)")
@pytest.mark.parametrize("name", ["sqrtm", "logm"])
def test_rows_in_very_different_units(name):
    core, sizes = np.array([[2, 0.5, 0.3], [0.5, 1.5, 0.2], [0.3, 0.2, 1]]), np.r_[1, 1e10, 1e-3]
    corner = jax.value_and_grad(lambda t, a: getattr(linalg, name)(t * a)[2, 2])
    derivatives = jax.jit(lambda a: jax.jvp(lambda t: corner(t, a), (1.0,), (1.0,)))
    for a in (core * np.outer(sizes, sizes), core * np.outer(sizes, 1 / sizes), np.diag(sizes**2)):
        with mp.workdps(60):
            exact = float(getattr(mp, name)(mp.matrix(a))[2, 2].real)
        slope, curvature = (exact / 2, -exact / 4) if name == "sqrtm" else (1, -1)
        np.testing.assert_allclose(derivatives(a), [[exact, slope], [slope, curvature]], rtol=1e-10)

    singular = np.outer([1, 2, 3], [1, 2, 3]) / 7 + np.outer([3, 1, 1], [3, 1, 1]) / 3
    with pytest.raises(Exception, match=r"no derivative at this matrix|negative eigenvalue"):
        jax.block_until_ready(derivatives(singular * np.outer(sizes, sizes)))
    if name == "logm":
        skewed = np.eye(3) + 2.0**20 * np.outer([1, 1, 0], [1, -1, 0])
        with pytest.raises(Exception, match="only first derivatives"):
            jax.block_until_ready(derivatives(skewed))


@pytest.mark.parametrize("angle", [3.14159, -3.1415926, np.pi - 1e-5])
def test_the_logarithm_of_nearly_half_a_turn(angle):
    def found(angle):
        c, s = jnp.cos(angle), jnp.sin(angle)
        return linalg.logm(jnp.array([[c, -s], [s, c]]))[1, 0]

    np.testing.assert_allclose(found(angle), angle, rtol=1e-9)
    np.testing.assert_allclose(jax.grad(found)(angle), 1, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (linalg.logm, np.diag([1.0, 0])),
        (linalg.logm, np.outer([0.1, 0.3], [1, 3])),
        (linalg.logm, np.outer([0.1, 0.7], [1.1, 3]).astype(np.complex64)),
        (linalg.sqrtm, np.array([[0.0, 1], [0, 0]])),
        (linalg.sqrtm, np.array([[1.0, 1], [-1, -1]])),
    ],
)
def test_a_singular_matrix_without_a_value(f, a):
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"has no value.*singular"):
        run(f, a)
