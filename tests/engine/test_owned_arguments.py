"""A function that returns its results owns its arguments: it may write into them, or keep them."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, forward_only, run

import jaxbind

pytestmark = pytest.mark.extension

MIB = 2**20 // 8
SCALAR = jax.ShapeDtypeStruct((), np.float64)
ROWS = np.arange(100)
# The first rows get copies, and a busy machine can make a later one look slow.
FEW = 20


@pytest.fixture(scope="module")
def table():
    return jnp.arange(64.0 * MIB)


def fill_in_spite_of_the_flag(x):
    ctypes.memset(x.ctypes.data, 0x3F, x.nbytes)


def diffuse(u):
    u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def diffuse_in_jax(u):
    return u.at[1:-1].add(0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]))


def double(x):
    x *= 2
    return x


@pytest.mark.parametrize("size", [0, 5, 2 * MIB])
@pytest.mark.parametrize("out", [None, "infer"])
def test_a_function_may_write_into_its_argument(size, out):
    op, values = jaxbind.bind(diffuse, out=out), np.linspace(0, 1, size) ** 2
    u = jnp.array(values)
    for _ in range(3):
        assert_trees_close(op(u), diffuse_in_jax(jnp.array(values)))
    np.testing.assert_array_equal(u, values)


def product_that_spoils_everything(**options):
    def f(x, w):
        w *= x
        x[...] = np.nan
        return w

    def jvp(args, out, tangents):
        (x, w), (dx, dw) = args, tangents
        dx *= w
        dw *= x
        x[...] = w[...] = out[...] = np.nan
        return dx + dw

    def vjp(args, out, cotangent):
        x, w = args
        x *= cotangent
        w *= cotangent
        out[...] = cotangent[...] = np.nan
        return w, x

    def jacobian(args, out):
        blocks = np.diag(args[1].copy()), np.diag(args[0].copy())
        args[0][...] = args[1][...] = out[...] = np.nan
        return blocks

    rules = {"rules": dict(jvp=jvp, vjp=vjp), "jacobian": dict(jacobian=jacobian), None: {}}
    return jaxbind.bind(f, **rules[options.pop("source", None)], **options)


def loop_over_rows(f, in_axes):
    def batched(*args):
        size = next(len(x) for x, axis in zip(args, in_axes) if axis == 0)
        rows = [
            [x if axis is None else x[i] for x, axis in zip(args, in_axes)] for i in range(size)
        ]
        return np.stack([f(*row) for row in rows])

    return batched


@pytest.mark.parametrize(
    "options",
    [
        dict(source="rules"),
        dict(source="rules", thread_safe=True),
        dict(source="rules", batching="broadcast_all"),
        dict(source="rules", workers=ThreadPoolExecutor(1)),
        dict(source="jacobian"),
        dict(finite_differences=True),
    ],
    ids=["rules", "threads", "whole batch", "workers", "jacobian", "differences"],
)
def test_rows_that_share_an_argument_in_both_modes(options):
    def program(f):
        rows = jax.vmap(f, (0, None))
        gradients = jax.grad(lambda x, w: jnp.sum(rows(x, w) ** 2), (0, 1))
        both = jax.jit(lambda x, w: (gradients(x, w), jax.jvp(rows, (x, w), (x, w)), x + w))
        return both(jnp.arange(1.0, 7).reshape(3, 2), jnp.array([0.5, -2.0]))

    op = product_that_spoils_everything(**options)
    assert_trees_close(program(op), program(jnp.multiply), 1e-8)


def test_a_batching_function_that_loops_over_a_shared_argument():
    op = product_that_spoils_everything(batching=loop_over_rows)
    x, w = jnp.arange(1.0, 7).reshape(3, 2), jnp.array([0.5, -2.0])
    assert_trees_close(jax.vmap(op, (0, None))(x, w), x * w)


@pytest.mark.parametrize(
    "op",
    [
        jaxbind.linear(double, transpose=double),
        jaxbind.elementwise(double, finite_differences=True),
    ],
    ids=["linear", "elementwise"],
)
def test_the_other_kinds_of_op(op):
    x = jnp.arange(3.0)
    for _ in range(2):
        assert_trees_close(jax.value_and_grad(lambda x: op(x) @ x)(x), (10.0, 4 * x), 1e-8)
    np.testing.assert_array_equal(x, np.arange(3.0))


def test_lapack_overwrites_after_a_call_that_changed_nothing():
    n = 400
    op = jaxbind.bind(
        lambda a: scipy.linalg.solve(a.T, np.ones(n), overwrite_a=True), out=np.ones(n)
    )
    for _ in range(3):
        run(op, jnp.eye(n))  # the LU factors of the identity are the identity
    values = np.random.default_rng(0).normal(size=(n, n))
    mine = jnp.array(values)
    assert_trees_close(op(mine), np.linalg.solve(values.T, np.ones(n)), 1e-8)
    np.testing.assert_array_equal(mine, values)


def look_up_op(action=lambda table, i: None, **options):
    """Returns the op, and for each of its runs whether it got a copy of the table."""
    copied = []

    def look_up(table, i):
        copied.append(table.flags.owndata)
        action(table, int(i))
        return table[i]

    return jaxbind.bind(look_up, out=SCALAR, **options), copied


def in_rows(op, table, indices):
    return run(jax.vmap(op, (None, 0)), table, indices)


def in_a_scan(op, table, indices):
    return run(jax.lax.map, lambda i: op(table, i), indices)


def eagerly(op, table, indices):
    return np.array([op(table, i) for i in indices])


@pytest.mark.cpu_only
@pytest.mark.parametrize("way", [in_rows, in_a_scan, eagerly])
def test_a_look_up_does_not_copy_its_table(table, way):
    op, copied = look_up_op()
    np.testing.assert_array_equal(way(op, table, ROWS), ROWS)
    assert len(copied) == len(ROWS) and 1 <= sum(copied) <= FEW


def test_look_ups_that_fail_do_not_copy_it_either(table):
    op, copied = look_up_op(on_error="nan")
    indices = np.where(ROWS % 2, table.size + ROWS, ROWS)
    with pytest.warns(jaxbind.FailedCallWarning, match="IndexError"):
        found = in_rows(op, table, indices)
    np.testing.assert_array_equal(found, np.where(ROWS % 2, np.nan, ROWS))
    assert sum(copied) <= FEW


def test_a_function_that_becomes_slow_gets_copies_again(table):
    op, copied = look_up_op(lambda table, i: i < 0 and time.sleep(0.4))
    in_rows(op, table, np.array([*range(FEW), -1, -1]))
    assert not all(copied[:FEW]) and copied[-1]


def add_one(table, i):
    table[i] += 1


def refuse_in_other_words(table, i):
    if not table.flags.writeable:
        raise TypeError("incompatible function arguments")


@pytest.mark.parametrize("on_error", ["raise", "nan"])
@pytest.mark.parametrize(("write", "change"), [(add_one, 1), (refuse_in_other_words, 0)])
def test_a_row_runs_again_if_its_write_to_a_view_is_refused(table, write, change, on_error):
    op, copied = look_up_op(lambda table, i: i >= FEW and write(table, i), on_error=on_error)
    indices = np.array([*range(FEW), FEW, FEW, 0])
    np.testing.assert_array_equal(in_rows(op, table, indices), indices + change * (indices == FEW))
    assert copied[FEW:] == [False, True, True, True]
    assert table[FEW] == FEW


def test_a_quick_function_that_has_written_or_kept_its_argument_always_gets_copies(table):
    kept = []
    for action in (add_one, lambda table, i: kept.append(table[i : i + 1])):
        op, copied = look_up_op(lambda table, i, action=action: i == 7 and action(table, i))
        in_rows(op, table, np.arange(7, 14))
        assert all(copied)
    assert kept == [7.0]


def test_only_the_argument_that_is_written_is_copied(table):
    copied = []

    def f(table, scratch, i):
        copied.append((table.flags.owndata, scratch.flags.owndata))
        scratch[i] += table[i]
        return scratch[i]

    op = jax.vmap(jaxbind.bind(f, out=SCALAR), (None, None, 0))
    np.testing.assert_array_equal(op(table, jnp.ones(2 * MIB), ROWS), ROWS + 1)
    n_tables, n_scratches = np.sum(copied, axis=0)
    assert n_tables <= FEW and n_scratches == len(ROWS)


def late_write(x, i):
    if i == FEW:
        fill_in_spite_of_the_flag(x)
    return x[0]


def late_write_in_place(x, i, out):
    out[...] = late_write(x, i)


def late_write_to_buffers(out, args, _):
    out[0][...] = late_write(*args)


def through_buffers():
    op = forward_only(late_write_to_buffers, lambda *_: (((), np.float64),))
    return lambda *args: op(*args)[0]


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: jaxbind.bind(late_write, out=SCALAR, on_error="nan"), 32 * MIB),
        (lambda: jaxbind.bind(late_write_in_place, out=SCALAR, inplace=True), 3),
        (lambda: jaxbind.bind(late_write_in_place, out=SCALAR, inplace=True), 1001),
        (through_buffers, 3),
        (through_buffers, 2 * MIB),
    ],
    ids=["look-up", "inplace, small", "inplace", "buffers, small", "buffers"],
)
def test_a_change_of_a_view_is_an_error_and_later_calls_get_copies(make, size):
    op = jax.jit(jax.vmap(make(), (None, 0)))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"wrote into its operand 0.*Later calls"):
        run(op, jnp.zeros(size), np.arange(FEW + 1))
    x = jnp.zeros(size)
    found = run(op, x, np.arange(FEW + 1)[::-1])
    assert found[0] != 0 and not found[1:].any() and not x.any()
