"""Take turns, and keep each contender's best time: noise only ever adds to a time."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from benchmarks.harness.work import PEER, Unavailable, Work
from benchmarks.harness.worker import Worker, works_of

Result = tuple[Work, dict[str, float]]
"""A work, and the seconds of each contender that could run."""


def measure(topic: str, rounds: int, peer_python: str | None) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:

        @functools.cache
        def worker(python: str, env: frozenset[tuple[str, str]]) -> Worker:
            return stack.enter_context(contextlib.closing(Worker(python, dict(env))))

        for index, work in enumerate(works_of(topic)):
            print(f"{topic}: {work.title}", file=sys.stderr)
            workers = {}
            for name, contender in work.contenders.items():
                if python := peer_python if name == PEER else sys.executable:
                    workers[name] = worker(python, frozenset(contender.env.items()))
            yield work, _best_times(topic, index, workers, rounds)


def _best_times(topic: str, work: int, workers: dict[str, Worker], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(rounds):
        for name in list(samples):
            try:
                samples[name].append(workers[name].sample(topic, work, name))
            except Unavailable as reason:
                print(f"  skipped {name}: {reason}", file=sys.stderr)
                del samples[name]
    return {name: min(seconds) for name, seconds in samples.items()}
