"""`elementwise`: broadcasting, promotion, and derivatives of any order."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special
from support.ops import assert_trees_close, random_array, run

import jaxbind

rng = np.random.default_rng(0)


def jv_slope(v, x):
    return (jv(v - 1, x) - jv(v + 1, x)) / 2


def airy_slopes(x, result):
    ai, aip, bi, bip = result
    return aip, x * ai, bip, x * bi


jv = jaxbind.elementwise(scipy.special.jv, derivatives=[None, jv_slope])
airy = jaxbind.elementwise(scipy.special.airy, derivatives=[airy_slopes])
POWER_SLOPES = [lambda x, y: y * x ** (y - 1), lambda x, y, result: jnp.log(x) * result]
POWERS = [jaxbind.elementwise(f, derivatives=POWER_SLOPES) for f in (np.power, lambda x, y: x**y)]


@pytest.mark.parametrize("x", [1.3, 1.3 + 0.4j])
def test_bessel_by_recurrence_to_fourth_order(x):
    def orders(x):
        f, found = lambda x: jv(2, x), []
        for mode in (jax.jacrev, jax.jacfwd, jax.jacfwd, jax.jacrev):
            f = mode(f, holomorphic=jnp.iscomplexobj(x))
            found.append(f(x))
        return found

    expected = [type(x)(mpmath.besselj(2, x, derivative=n)) for n in range(1, 5)]
    assert_trees_close(jax.jit(orders)(x), expected)


def test_an_argument_without_a_derivative():
    with pytest.raises(NotImplementedError, match="'jv' has no derivative by argument 0"):
        jax.grad(jv)(1.0, 2.0)


@pytest.mark.parametrize("op", POWERS, ids=["ufunc", "python"])
def test_broadcasting_with_derivatives(op):
    shapes = [((), (3,)), ((2, 1), (3,)), ((1, 3), (2, 1, 1)), ((0,), ())]
    pairs = [(2 + random_array(rng, a), random_array(rng, b)) for a, b in shapes]
    pairs.append((pairs[1][0], random_array(rng, (3,), complex)))

    def everything(f):
        def loss(x, y):
            return (jnp.abs(f(x, y)) ** 2).sum()

        gradient = jax.grad(loss, (0, 1))
        rows = jax.vmap(gradient, (0, None))(*pairs[1]), jax.vmap(f, (None, 1))(*pairs[2])
        return rows, [(f(*pair), jax.jvp(gradient, pair, pair)) for pair in pairs]

    assert_trees_close(*(jax.jit(everything, static_argnums=0)(f) for f in (op, jnp.power)))


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("op", POWERS, ids=["ufunc", "python"])
def test_promotion_is_jax_s(op, x64):
    values = [2, 2.0, 2j, *(np.ones(2, t) for t in ("i4", "f2", "f4", "f8", "c8"))]
    values.append(np.ones(2, jnp.bfloat16))
    with jax.enable_x64(x64):
        for x in values:
            for y in values:
                assert jax.eval_shape(op, x, y).dtype == jax.eval_shape(jnp.add, x, y).dtype


def test_f_is_called_once_for_nested_vmaps():
    seen = []

    def f(x, y, *, scale):
        seen.append((x.shape, y.shape))
        return scale * x + y

    op = jaxbind.elementwise(f, derivatives=[lambda x, y, scale: scale, lambda x, y, scale: 1])
    x, y = random_array(rng, (4, 2)), random_array(rng, (3,))
    grid = jax.vmap(jax.vmap(lambda x, y: op(x, y, scale=3), (None, 0)), (0, None))
    assert_trees_close(run(grid, x, y), 3 * x[:, None] + y[:, None])
    assert seen == [((4, 3, 2), (4, 3, 2))]
    assert_trees_close(jax.grad(lambda x: grid(x, y).sum())(x), np.full((4, 2), 9.0))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        lambda f: lambda x: jax.tree.map(jnp.sum, jax.vmap(f)(x[None])),
        lambda f: lambda x: jax.tree.map(jnp.sum, jax.lax.map(f, x[None])),
    ],
)
def test_an_unused_result_that_overflows_adds_nothing(wrap):
    assert not np.isfinite(scipy.special.airy(150.0)[2])
    slope = jax.grad(lambda x: wrap(lambda y: airy(y)[:1])(x)[0])
    whole = jax.grad(lambda x: wrap(airy)(x)[0])
    x = jnp.asarray(150.0)
    assert_trees_close(jax.jit(lambda x: [slope(x), whole(x), jax.grad(whole)(x)])(x), [0.0] * 3)


def test_several_results():
    x = random_array(rng, (3,))
    second = jax.jit(jax.vmap(jax.jacfwd(jax.jacrev(airy))))(x)
    ai, aip, bi, bip = scipy.special.airy(x)
    assert_trees_close(second, (x * ai, ai + x * aip, x * bi, bi + x * bip))


def test_dtype_as_a_tuple_or_a_function():
    def slopes(x, result):
        return 2.0 ** -result[1], None

    frexp = jaxbind.elementwise(lambda x: np.frexp(x), derivatives=[slopes], dtype=(float, "i4"))
    assert_trees_close(frexp(12.0), np.frexp(12.0))
    assert jax.grad(lambda x: frexp(x)[0])(12.0) == 1 / 16
    phase = jaxbind.elementwise(
        lambda x: np.exp(1j * x),
        derivatives=[lambda x, result: 1j * result],
        dtype=lambda dtype: np.result_type(dtype, 1j),
    )
    x = np.float32(0.3)
    assert_trees_close(jax.grad(lambda x: phase(x).imag)(x), np.cos(x), 1e-6)


def test_a_real_result_of_a_complex_argument_has_no_derivative():
    op = jaxbind.elementwise(np.abs, derivatives=[jnp.sign])
    assert jax.grad(op)(-2.0) == -1
    with pytest.raises(NotImplementedError, match="not holomorphic"):
        jax.grad(op)(1j)
