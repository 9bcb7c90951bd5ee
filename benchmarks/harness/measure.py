"""Take turns, and keep each contender's best time: noise only ever adds to a time."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator

from benchmarks.harness import instructions
from benchmarks.harness.earlier_commit import EarlierCommit
from benchmarks.harness.work import OURS, PEER, Unavailable, Work
from benchmarks.harness.worker import Worker, WorkerDied, works_of

Result = tuple[Work, dict[str, float]]
"""A work, and the seconds of each contender that could run."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `python -m benchmarks`, whose help explains them."""

    rounds: int
    peer_python: str | None = None
    earlier: EarlierCommit | None = None
    counts_instructions: bool = False
    title_part: str = ""


def measure(topic: str, settings: Settings) -> Iterator[Result]:
    launcher = instructions.launcher() if settings.counts_instructions else []
    with contextlib.ExitStack() as stack:

        @functools.cache
        def worker(python: str, env: frozenset[tuple[str, str]]) -> Worker:
            return stack.enter_context(contextlib.closing(Worker([*launcher, python], dict(env))))

        for index, work in enumerate(works_of(topic)):
            if settings.title_part not in work.title or (launcher and not work.is_small):
                continue
            print(f"{topic}: {work.title}", file=sys.stderr)
            listed = work.contenders
            work = settings.earlier.added_to(work) if settings.earlier else work
            samplers = {}
            for name, contender in work.contenders.items():
                if python := settings.peer_python if name == PEER else sys.executable:
                    process = worker(python, frozenset(contender.env.items()))
                    sample = process.sample if name in listed else _or_unavailable(process)
                    samplers[name] = functools.partial(
                        sample, topic, index, name if name in listed else OURS
                    )
            best = _best_samples(samplers, settings.rounds)
            if launcher:
                work = dataclasses.replace(work, counts="instructions")
                best = {name: round(seconds * 1e9) for name, seconds in best.items()}
            yield work, best


def _or_unavailable(worker: Worker) -> Callable[[str, int, str], float]:
    """An earlier commit fails at a work whose feature it lacks, and that must not end the run."""

    def sample(topic: str, work: int, contender: str) -> float:
        try:
            return worker.sample(topic, work, contender)
        except WorkerDied as failure:
            worker.restart()
            raise Unavailable(failure) from None

    return sample


def _best_samples(samplers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(rounds):
        for name in list(samples):
            try:
                samples[name].append(samplers[name]())
            except Unavailable as reason:
                print(f"  skipped {name}: {reason}", file=sys.stderr)
                del samples[name]
    return {name: min(seconds) for name, seconds in samples.items()}
