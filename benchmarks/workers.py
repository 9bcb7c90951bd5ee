"""Slow functions on several processes, and what workers, commands and monitors cost."""

import atexit
import os
import shutil
import subprocess
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed

_CORES = os.cpu_count() or 1
_ROW_SECONDS = 0.05


def _busy(x: np.ndarray) -> np.ndarray:
    end = time.thread_time() + _ROW_SECONDS  # of CPU, so that sharing a core is no gain
    while time.thread_time() < end:
        sum(range(1000))
    return np.sum(x**2)


def _waiting(x: np.ndarray) -> np.ndarray:
    time.sleep(_ROW_SECONDS)
    return x


def _negate(x: np.ndarray) -> np.ndarray:
    return -x


def _rows(f: Callable[..., Any], count: int, calls: int = 1, **options: Any) -> Sampler:
    op = jaxbind.bind(f, **options)
    return timed(jax.jit(jax.vmap(op)), np.arange(float(count)), units=count, calls=calls)


def _gradient(**options: Any) -> Sampler:
    op = jaxbind.bind(_busy, out=np.float64(0), finite_differences=1e-5, **options)
    return timed(jax.jit(jax.grad(op)), np.linspace(1, 2, 20))


def _through_dask() -> Sampler:
    try:
        from dask.distributed import Client, LocalCluster
    except ImportError:
        raise Unavailable("Dask is not installed") from None
    cluster = LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=8, dashboard_address=None
    )
    client = Client(cluster)
    atexit.register(client.shutdown)
    return _rows(_waiting, 256, workers=client.get_executor(), thread_safe=True)


def _copies_sent() -> Sampler:
    """From the bytes that each worker has read, as the system counts them."""
    import psutil

    if not hasattr(psutil.Process, "io_counters"):
        raise Unavailable("this system does not count what a process reads")

    def f(x: np.ndarray, table: np.ndarray) -> np.ndarray:
        time.sleep(0.01)
        return np.array([os.getpid(), psutil.Process().io_counters().read_chars], float)

    op = jax.vmap(jaxbind.bind(f, out=np.zeros(2), workers=2), (0, None))

    def bytes_read(table: np.ndarray) -> dict[float, float]:
        return dict(sorted(op(np.zeros(64), table).tolist()))

    def sample() -> float:
        table = np.random.default_rng().random(8 << 20)
        before, after = bytes_read(table[:1]), bytes_read(table)
        return round(max(after[pid] - before[pid] for pid in after) / table.nbytes, 2)

    return sample


def _starting(count: int) -> Sampler:
    """The CPU time of a first call, in this process and in all that it starts."""
    import psutil

    from jaxbind._kernels.workers.processes import fork_server, process_pool

    def seconds(processes: set[psutil.Process]) -> float:
        return sum(sum(each.cpu_times()[:4]) for each in processes)  # with its ended children's

    def sample() -> float:
        fork_server._servers.clear()  # as in a new program
        process_pool._by_size.clear()
        op, x = jaxbind.bind(_negate, workers=count), np.zeros(count)
        program = jax.jit(jax.vmap(op)).lower(x).compile()
        earlier, start = set(psutil.Process().children(recursive=True)), time.process_time()
        program(x).block_until_ready()
        own = time.process_time() - start
        return own + seconds(set(psutil.Process().children(recursive=True)) - earlier)

    return sample


def _replacing() -> Sampler:
    """A call whose first row ends the only worker, so that its second needs a new one."""
    warnings.simplefilter("ignore", jaxbind.FailedCallWarning)
    op = jaxbind.bind(lambda x: x or os._exit(1), workers=1, on_error="nan")
    return timed(jax.jit(jax.vmap(op)), np.arange(2.0))


def _doing_nothing() -> Sampler:
    op = jaxbind.bind(jaxbind.command(["true"], read=lambda folder, stdout: 0.0))
    return timed(jax.jit(op), 0.0, calls=100)


def _monitored() -> Sampler:
    sample = _rows(_negate, 10_000, calls=10)

    def in_a_monitor() -> float:
        with jaxbind.monitor():
            return sample()

    return in_a_monitor


def _given(value: float) -> Contender:
    return Contender(lambda: lambda: value)


WORKS = [
    Work(
        f"64 rows of 50 ms of pure Python, on {_CORES} cores, per row",
        {
            OURS: Contender(lambda: _rows(_busy, 64, workers=-1)),
            "serial": Contender(lambda: _rows(_busy, 4)),
        },
        [Target(0.9 * _CORES, "speed", "serial")],
    ),
    Work(
        "its gradient by differences, with respect to 20 parameters",
        {OURS: Contender(lambda: _gradient(workers=-1)), "serial": Contender(_gradient)},
        [Target(0.9 * _CORES, "speed", "serial")],
    ),
    Work(
        "256 rows that wait 50 ms, on 16 workers, per row",
        {
            OURS: Contender(lambda: _rows(_waiting, 256, workers=16)),
            "serial": Contender(lambda: _rows(_waiting, 4)),
        },
        [Target(14, "speed", "serial")],
    ),
    Work(
        "the same through Dask",
        {OURS: Contender(_through_dask), "serial": Contender(lambda: _rows(_waiting, 4))},
        [Target(10, "speed", "serial")],
    ),
    Work(
        "starting 8 workers, in CPU time",
        {OURS: Contender(lambda: _starting(8)), "one worker": Contender(lambda: _starting(1))},
        [Target(2, "time", "one worker")],
    ),
    Work(
        "replacing a worker that has crashed",
        {OURS: Contender(_replacing), "the limit": _given(0.3)},
        [Target(1, "time", "the limit")],
    ),
    Work(
        "a command whose program does nothing",
        {
            OURS: Contender(_doing_nothing),
            "subprocess.run": Contender(
                lambda: timed(subprocess.run, [shutil.which("true")], calls=100)
            ),
        },
        [Target(1.5, "time", "subprocess.run")],
    ),
    Work(
        "a trivial function in an open monitor, per row",
        {
            OURS: Contender(_monitored),
            "no monitor": Contender(lambda: _rows(_negate, 10_000, calls=10)),
        },
    ),
    Work(
        "10,000 trivial rows on 2 workers, per row",
        {OURS: Contender(lambda: _rows(_negate, 10_000, workers=2)), "the limit": _given(50e-6)},
        [Target(1, "time", "the limit")],
    ),
    Work(
        "64 rows that share an argument of 64 MiB, sent to each worker",
        {OURS: Contender(_copies_sent), "once": _given(1)},
        [Target(1, "time", "once")],
        counts="copies",
    ),
    Work(
        'on_error="nan" when nothing fails, per row',
        {
            OURS: Contender(lambda: _rows(_negate, 10_000, calls=10, on_error="nan")),
            '"raise"': Contender(lambda: _rows(_negate, 10_000, calls=10)),
        },
        [Target(1.1, "time", '"raise"')],
    ),
]
