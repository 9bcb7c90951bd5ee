"""Filters against SciPy's values, and against the derivatives of their recurrence in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run

import jaxbind
from jaxbind.contrib.scipy import signal


def recurrence(b, a, x, zi):
    b, a = (jnp.pad(each / a[0], (0, len(zi) + 1 - len(each))) for each in (b, a))

    def step(z, x):
        full = jnp.append(z, 0) + b * x
        return (full - a * full[0])[1:], full[0]

    return jax.lax.scan(step, zi, x)[::-1]


def sections(sos, x, zi):
    return jax.lax.scan(lambda x, row: recurrence(row[0][:3], row[0][3:], x, row[1]), x, (sos, zi))


def to_second_order(f, *args):
    def loss(*args):
        results = f(*args)
        return sum(jnp.sum(jnp.sin(y.real + 2 * y.imag)) for y in results), results

    gradient = jax.grad(loss, range(len(args)), has_aux=True)
    return jax.jit(lambda *args: jax.jvp(gradient, args, tuple(x**2 for x in args)))(*args)


def arrays(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [random_array(rng, shape, dtype) for shape in shapes]


@pytest.mark.parametrize(("nb", "na", "n", "dtype"), [(2, 4, 7, complex), (5, 1, 3, float)])
def test_lfilter_to_second_order(nb, na, n, dtype):
    b, a, x, zi = arrays(dtype, (nb,), (na,), (n,), (max(nb, na) - 1,))
    a[0] += 3
    found = to_second_order(lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), b, a, x, zi)
    assert_trees_close(found, to_second_order(recurrence, b, a, x, zi))


def test_the_pullback_of_a_signal_that_spans_several_chunks():
    b, a, x, zi, weights = arrays(complex, (3,), (3,), (20001,), (2,), (20001,))
    a[0] += 5

    def pullback(f):
        return jax.jit(lambda *args: jax.vjp(f, *args)[1]((weights, zi)))(b, a, x, zi)

    found = pullback(lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi))
    assert_trees_close(found, pullback(recurrence))


def test_sosfilt_to_second_order():
    sos, x, zi = arrays(float, (3, 6), (5,), (3, 2))
    sos[:, 3] += 3
    found = to_second_order(lambda sos, x, zi: signal.sosfilt(sos, x, zi=zi), sos, x, zi)
    assert_trees_close(found, to_second_order(sections, sos, x, zi))


def test_axes_states_and_long_signals_are_scipys():
    (b, a), sos = scipy.signal.butter(3, 0.2), scipy.signal.butter(6, 0.2, output="sos")
    x, zi, states = arrays(float, (2, 40000, 3), (1, 3, 3), (3, 2, 2, 3))
    assert_trees_close(signal.lfilter(b, a, x, 1, zi), scipy.signal.lfilter(b, a, x, 1, zi))
    assert_trees_close(signal.sosfilt(sos, x, 1, states), scipy.signal.sosfilt(sos, x, 1, states))
    assert_trees_close(signal.lfilter(2, 4, [1, 2]), np.array([0.5, 1]))
    assert signal.lfilter(b, a, np.ones((2, 0))).shape == (2, 0)


def test_batches_of_filters_and_signals_on_a_mesh(x64_off):
    sos, x = arrays(np.float32, (2, 2, 6), (3, 5))
    sos[..., 3] += 3

    def gradient(f):
        return jax.grad(lambda sos, x: jnp.sum(jax.vmap(f, (0, None))(sos, x) ** 2), (0, 1))

    def twin(sos, x):
        return jax.vmap(lambda x: sections(sos, x, jnp.zeros((2, 2)))[0])(x)

    def sharded(sos, x):
        return jax.shard_map(signal.sosfilt, in_specs=(jax.P(), jax.P("i")), out_specs=jax.P("i"))(
            sos, x
        )

    expected = jax.jit(gradient(twin))(sos, x)
    with jax.set_mesh(jax.make_mesh((3,), ("i",))):
        found = jax.jit(gradient(sharded))(sos, jax.device_put(x, jax.P("i")))
    assert_trees_close(found, expected, 1e-5)


def test_second_order_when_a_scan_hoists_the_filter():
    def loss(f, a):
        def step(total, _):
            return total + jnp.sum(f(jnp.ones(1), a, jnp.ones(4), jnp.zeros(1))[0] ** 2), None

        return jax.lax.scan(step, 0.0, length=2)[0]

    filters = (lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), recurrence)
    both = jax.jit(lambda a: [jax.hessian(loss, 1)(f, a) for f in filters])
    assert_trees_close(*both(np.array([1.0, 0.5])))


def test_check():
    jaxbind.check(signal.lfilter, np.array([1.0, 2]), np.array([2.0, 0.5]), np.arange(4.0))


@pytest.mark.parametrize(
    ("f", "args", "words"),
    [
        (signal.lfilter, ([1], [0, 1], [1]), r"a\[0\] != 0"),
        (signal.lfilter, ([[1]], [1], [1]), "jax.vmap"),
        (signal.lfilter, ([1], [1], 1), "one axis"),
        (signal.lfilter, ([1], [1, 2, 3], [1], -1, [1]), r"zi of shape \(2,\)"),
        (signal.sosfilt, (np.zeros(6), [1]), "!= 0"),
        (signal.sosfilt, (np.ones(5), [1]), "sections, 6"),
        (signal.sosfilt, (np.ones((2, 6)), [1], -1, np.ones((1, 2))), r"\(2, 2\)"),
    ],
)
def test_refusals(f, args, words):
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=words):
        run(f, *args)
