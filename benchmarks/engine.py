"""The cost of calling a Python host function through the buffer API. The work is negation."""

import time
from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.harness import OURS, PEER, Contender, Sampler, Target, Work
from benchmarks.workloads import Workload

_OPS = {
    OURS: workloads.with_buffer_api,
    PEER: workloads.with_buffer_api,
    "pure_callback": workloads.with_pure_callback,
    "buffer_callback": workloads.with_buffer_callback,
}


def _contender(name: str, workload: Workload) -> Contender:
    return Contender(lambda: workload(_OPS[name]()))


def _everyone(workload: Workload) -> dict[str, Contender]:
    return {name: _contender(name, workload) for name in _OPS}


def _in_the_background() -> Sampler:
    """By default, a program with a Python function stays on its caller's thread."""
    return workloads.loop_in_larger_program(workloads.with_buffer_api(calls_jax=False))


def _inside_the_host_function() -> Sampler:
    """Timed within a real call, so that it pays for touching fresh pages as every op does."""
    seconds = []

    def host(out: list[np.ndarray], args: list[np.ndarray], kwargs_dump: object) -> None:
        start = time.perf_counter()
        workloads.negate_host(out, args, kwargs_dump)
        seconds.append(time.perf_counter() - start)

    call = workloads.large_array(workloads.with_buffer_api(host))

    def sample() -> float:
        call()
        return seconds.pop()

    return sample


WORKS = [
    Work(
        "8 floats, in a jitted loop",
        _everyone(workloads.jitted_loop),
        [Target(2.5, "speed", PEER)],
        is_small=True,
    ),
    Work(
        "the same, on XLA's own thread",
        _everyone(workloads.loop_in_larger_program) | {OURS: Contender(_in_the_background)},
        [Target(10, "speed", PEER)],
    ),
    Work(
        "one row of a sequential vmap",
        _everyone(workloads.vmap_rows),
        [Target(4, "speed", PEER)],
        is_small=True,
    ),
    Work(
        "eager call",
        _everyone(workloads.eager_call),
        [Target(1.3, "speed", PEER)],
    ),
    Work(
        "repeated eager vmap",
        _everyone(workloads.eager_vmap),
        [Target(30, "speed", PEER)],
    ),
    Work(
        "64 MiB",
        _everyone(workloads.large_array) | {"host function": Contender(_inside_the_host_function)},
        [Target(1.05, "time", "host function")],
    ),
    Work(
        "tracing and compiling 100 calls",
        _everyone(workloads.compile_100_calls),
        [Target(1, "time", PEER)],
    ),
    Work(
        "one row of 200,000",
        {
            OURS: _contender(OURS, partial(workloads.vmap_rows, rows=200_000)),
            "one of 20,000": _contender(OURS, partial(workloads.vmap_rows, rows=20_000)),
        },
        [Target(1.3, "time", "one of 20,000")],
    ),
    Work(
        "640 MiB",
        {
            OURS: _contender(OURS, partial(workloads.large_array, size=640 * 2**20)),
            "64 MiB": _contender(OURS, workloads.large_array),
        },
        [Target(13, "time", "64 MiB")],
    ),
]
