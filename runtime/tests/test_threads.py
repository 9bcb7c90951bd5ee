"""Many threads on one program, locks, and spreading."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from c_api import BUILD, LOSS, PLUGIN, Failure

import jaxbind

X = np.zeros(1)


def any_overlap(*programs):
    with ThreadPoolExecutor(4) as pool:
        return np.any(list(pool.map(lambda program: program(X), programs * (60 // len(programs)))))


@pytest.mark.parametrize("thread_safe", [False, True])
def test_only_a_thread_safe_op_overlaps_itself(lib, exported, thread_safe):
    op = jaxbind.bind(lib.overlaps, thread_safe=thread_safe)
    assert any_overlap(exported(op, X)) == thread_safe


def test_ops_of_one_library_take_turns_across_bundles(lib, exported):
    first = jaxbind.bind(lib.overlaps, name="first")
    second = jaxbind.get_linear_call(lib.overlaps, None, lambda x, **_: [((1,), x.dtype)], None)
    counter = np.zeros(1, np.int32)
    programs = [exported(partial(op, address=counter.ctypes.data), X) for op in (first, second)]
    assert not any_overlap(*programs)


def test_one_ops_kernels_take_turns_across_libraries_and_bundles(lib, exported):
    other = jaxbind.native.compile(Path(__file__).with_name("kernels.c"), flags=["-DFACTOR=3"])
    counter = np.zeros(1, np.int32)
    op = partial(
        jaxbind.linear(lib.overlaps, transpose=other.overlaps), address=counter.ctypes.data
    )
    assert not any_overlap(exported(op, X), exported(jax.linear_transpose(op, X), X))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("thread_safe", [False, True])
def test_only_thread_safe_rows_spread(lib, exported, thread_safe):
    rows = np.zeros((60, 1))
    program = exported(jax.vmap(jaxbind.bind(lib.overlaps, thread_safe=thread_safe)), rows)
    assert np.any(program(rows)) == thread_safe


def test_a_failure_in_a_spread_row_is_reported(lib, exported):
    rows = np.ones((40, 1))
    program = exported(jax.vmap(jaxbind.bind(lib.refuse_negative, thread_safe=True)), rows)
    with pytest.raises(Failure, match=r"RUN_FAILED: .*'refuse_negative' failed: a negative"):
        program(np.vstack([rows[1:], [-1]]))
    np.testing.assert_array_equal(program(rows), [rows])


def test_200_000_calls_from_4_threads_leak_nothing():
    calls = 200_000
    command = [BUILD / "stress", PLUGIN, LOSS, str(calls)]
    growth = int(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=200).stdout)
    # The allocator's caches come and go. The smallest leak would be 32 bytes for each call.
    assert growth < calls
