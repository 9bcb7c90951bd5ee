"""An output that the host function never wrote is an error, not garbage."""

import jax
import numpy as np
import pytest
from support.ops import (
    ERRORS_AFTER_SUCCESS,
    assert_trees_close,
    double,
    forward_only,
    like_first,
    run,
)

import jaxbind

pytestmark = pytest.mark.extension


def raises_unwritten(name, index=0, errors=jax.errors.JaxRuntimeError):
    def check(error):
        return name in str(error) and f"out[{index}][...] =" in str(error)

    return pytest.raises(errors, check=check)


def returns(out, args, kwargs_dump):
    return args[0] * 2


def rebinds_the_item(out, args, kwargs_dump):
    out[0] = args[0] * 2


def does_nothing(out, args, kwargs_dump):
    pass


@pytest.mark.parametrize("host", [returns, rebinds_the_item, does_nothing])
def test_the_error_shows_the_corrected_line_every_time(host):
    op = forward_only(host)
    for _ in range(3):
        with raises_unwritten(host.__name__):
            run(op, np.ones(3))


@pytest.mark.parametrize(
    "x",
    [np.True_, np.int8(1), np.float32(1), np.ones(2, complex), np.ones(10**6)],
    ids=["bool", "one byte", "scalar", "complex", "large"],
)
def test_any_dtype_and_size(x):
    with raises_unwritten("does_nothing"):
        run(forward_only(does_nothing), x)


def test_the_error_names_the_output_that_was_left_out():
    op = forward_only(double, lambda x: like_first(x) * 2)
    with raises_unwritten("double", index=1):
        run(op, np.ones(3))


@pytest.mark.parametrize(
    "over_rows", [jax.vmap, lambda f: lambda x: jax.lax.map(f, x)], ids=["vmap", "scan"]
)
def test_one_row_left_out_after_many_good_calls(over_rows):
    def skips_negatives(out, args, kwargs_dump):
        if args[0] >= 0:
            out[0][...] = args[0]

    f = jax.jit(over_rows(forward_only(skips_negatives)))
    run(f, np.array([1.0, 2.0, 3.0]))
    with raises_unwritten("skips_negatives", errors=ERRORS_AFTER_SUCCESS):
        run(f, np.array([1.0, -2.0, 3.0]))


def test_rules_are_checked_too():
    def reverse(*args):
        return like_first(*args) * (len(args) - 1)

    op = jaxbind.get_nonlinear_call(double, (returns, returns), like_first, reverse, name="lazy")
    with raises_unwritten("lazy"):
        run(jax.jvp, op, (1.0,), (1.0,))
    with raises_unwritten("lazy"):
        run(jax.grad(lambda x: op(x)[0]), 1.0)
    with raises_unwritten("lazy"):  # summed over rows
        run(jax.grad(lambda x: jax.vmap(op, (None, 0))(x, np.ones(3))[0].sum()), 1.0)


@pytest.mark.parametrize("length", [1, 2, 8, 33])
def test_no_true_result_is_taken_for_the_marker(length):
    def copy(out, args, kwargs_dump):
        out[0][...] = args[0]

    op = jax.vmap(forward_only(copy))
    every_byte = np.repeat(np.arange(256, dtype=np.uint8)[:, None], length, axis=1)
    for _ in range(2):
        assert_trees_close(op(every_byte), [every_byte])


def test_a_result_equal_to_what_the_output_held_is_not_accused():
    """Whatever the marker is, this function's true result equals it."""
    found = []

    def constant(out, args, kwargs_dump):
        if not found:
            found.append(out[0].copy())
        out[0][...] = found[0]

    op = forward_only(constant)
    for _ in range(2):
        assert_trees_close(op(np.zeros(4, np.uint64)), found)


def test_a_cotangent_that_nobody_asked_for_is_not_checked():
    def add(out, args, kwargs_dump):
        out[0][...] = args[0] + args[1]

    def first_only(out, args, kwargs_dump):
        out[0][...] = args[0]

    op = jaxbind.get_linear_call(add, first_only, like_first, lambda c: like_first(c) * 2)
    assert jax.grad(lambda x, y: op(x, y)[0], 0)(1.0, 2.0) == 1.0
    with raises_unwritten("add", index=1):
        run(jax.grad(lambda x, y: op(x, y)[0], 1), 1.0, 2.0)
