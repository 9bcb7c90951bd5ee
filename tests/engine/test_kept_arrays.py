"""A host function may keep its arrays, though XLA's buffers die with the call."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, forward_only, run
from support.process import isolated

pytestmark = pytest.mark.extension

# Above malloc's threshold for mmap, so that a stale view faults or changes when it is read.
LARGE = 2**18
WAYS_TO_KEEP = {
    "argument": (lambda out, args: args[0], lambda kept: kept),
    "slice": (lambda out, args: args[0][5:][::2], lambda kept: kept),
    "memoryview": (lambda out, args: memoryview(args[0]), np.asarray),
    "list": (lambda out, args: args, lambda kept: kept[0]),
    "output": (lambda out, args: out[0], lambda kept: -kept),
    "slice of output": (lambda out, args: out[0][1:], lambda kept: -kept),
}


def negate_and(action):
    def negate(out, args, kwargs_dump):
        np.negative(args[0], out=out[0])
        action(out, args)

    return forward_only(negate)


def assert_kept_values_last(keep, read, transform, shape):
    kept = []
    op = transform(negate_and(lambda out, args: kept.append(keep(out, args))))
    f = jax.jit(lambda values: op(values[..., None] * jnp.ones(LARGE))[0].mean(-1))
    values = np.arange(1.0, 1 + 3 * np.prod(shape)).reshape(3, *shape)
    for value in values:
        assert_trees_close(run(f, value), -value)
    assert [set(np.unique(read(k))) for k in kept] == [{v} for v in values.flat]


@isolated
def test_kept_arrays_hold_the_values_they_had():
    for name, (keep, read) in WAYS_TO_KEEP.items():
        print(name, flush=True)  # says which one crashed
        assert_kept_values_last(keep, read, lambda op: op, ())
        assert_kept_values_last(keep, read, jax.vmap, (3,))


def test_each_step_of_a_loop_keeps_its_own_values():
    kept = []
    op = negate_and(lambda out, args: kept.append(args[0]))
    run(jax.lax.fori_loop, 0, 5, lambda i, x: 1 - op(x)[0], np.zeros(2))
    assert [k.tolist() for k in kept] == [[i, i] for i in range(5)]


def test_a_function_that_keeps_only_its_latest_argument():
    latest, differences = [np.zeros(2)], []

    def remember(out, args):
        differences.append(float((args[0] - latest[0])[0]))
        latest[0] = args[0]

    op = negate_and(remember)
    run(jax.lax.fori_loop, 0, 5, lambda i, x: 1 - op(x)[0], np.ones(2))
    assert differences == [1.0] * 5


def test_writing_to_a_kept_output_does_not_change_the_result():
    kept = []
    op = negate_and(lambda out, args: kept.append(out[0]))
    results = [run(op, np.ones(3)) for _ in range(3)]
    for array in kept:
        array[...] = 99
    assert_trees_close(results, [[-np.ones(3)]] * 3)


@pytest.mark.cpu_only
def test_a_function_that_keeps_nothing_works_on_xlas_buffers_from_the_second_call():
    addresses = []
    op = negate_and(lambda out, args: addresses.append((args[0].ctypes.data, out[0].ctypes.data)))
    x = jnp.ones(1000)
    run(op, x)
    (y,) = run(op, x)
    assert addresses[1] == (x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer())


@pytest.mark.cpu_only
def test_above_256_mib_even_the_first_call_gets_no_copy():
    def address(out, args, kwargs_dump):
        out[0][...] = args[0].ctypes.data

    x = jnp.zeros(257 * 2**20, np.uint8)
    assert forward_only(address, lambda x: (((), np.uint64),))(x) == [x.unsafe_buffer_pointer()]


def test_each_signature_has_its_own_first_call():
    kept = []
    op = negate_and(lambda out, args: kept.append(args[0]) if args[0].size == 2 else None)
    for _ in range(3):
        run(op, np.ones(3))
    run(jax.lax.fori_loop, 0, 3, lambda i, x: 1 - op(x)[0], np.zeros(2))
    assert [k.tolist() for k in kept] == [[i, i] for i in range(3)]


@pytest.mark.parametrize("first", [0, 2], ids=["from the start", "later"])
def test_a_garbage_cycle_that_holds_an_array_is_no_error(first):
    def leave_a_cycle(out, args):
        if args[0][0] >= first:
            cycle = [args[0], out[0]]
            cycle.append(cycle)

    op = negate_and(leave_a_cycle)
    gc.disable()  # or the cycle might be gone before anyone looks
    try:
        for i in range(5):
            assert_trees_close(run(op, np.full(3, float(i))), [np.full(3, -float(i))])
    finally:
        gc.enable()


@isolated
def test_a_function_that_starts_keeping_later_gets_one_error_and_then_copies():
    kept = []
    op = negate_and(lambda out, args: kept.append(args[0]) if args[0][0] > 1 else None)
    f = jax.jit(lambda value: op(jnp.full(LARGE, value))[0].mean())
    run(f, 0.0)
    run(f, 1.0)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"(?s)negate.*cop(y|ies)"):
        run(f, 2.0)
    kept.clear()
    assert [run(f, value) for value in (3.0, 4.0)] == [-3.0, -4.0]
    assert [set(np.unique(k)) for k in kept] == [{3.0}, {4.0}]
