"""A piece of work, those who compete at it, and the targets between them."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import jax

from benchmarks.harness.instructions import clock

OURS = "jaxbind"
PEER = "JAXbind 1.3.1"  # the contender of this name runs in an environment of its own

Sampler = Callable[[], float]
"""Does the work, and returns the seconds that one unit of it took."""


def is_trial() -> bool:
    """Whether this run has one round, and so only shows that the works run. They may be smaller."""
    return os.environ.get("JAXBIND_BENCH_ROUNDS") == "1"


class Unavailable(Exception):
    """Raised by a contender's `prepare` when this machine lacks what it needs."""


@dataclass(frozen=True)
class Contender:
    """`prepare` runs once, in a process that was started with `env`."""

    prepare: Callable[[], Sampler]
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """Ours has at least `factor` times the rival's speed, or at most that of its time or count."""

    factor: float
    measure: Literal["speed", "time", "count"]
    rival: str

    def ratio(self, seconds: Mapping[str, float]) -> float:
        ours, theirs = seconds[OURS], seconds[self.rival]
        if ours == theirs:  # as two counts of zero are
            return 1
        return theirs / ours if self.measure == "speed" else ours / theirs if theirs else math.inf

    def is_met(self, ratio: float) -> bool:
        return ratio >= self.factor if self.measure == "speed" else ratio <= self.factor

    def __str__(self) -> str:
        bound = ">=" if self.measure == "speed" else "<="
        return f"{bound} {self.factor:g} x {self.measure} of {self.rival}"


@dataclass(frozen=True)
class Work:
    title: str
    contenders: Mapping[str, Contender]
    targets: Sequence[Target] = ()
    counts: str = ""  # what its samplers count, if not seconds
    is_small: bool = False  # it measures the cost of one call, so --instructions includes it


def timed(f: Callable[..., object], *args: object, units: int = 1, calls: int = 1) -> Sampler:
    """Time `calls` calls of `f(*args)`, each of which does `units` units of work."""

    def sample() -> float:
        start = clock()
        for _ in range(calls):
            result = jax.block_until_ready(f(*args))
        elapsed = clock() - start
        del result  # only now: giving a large result back to the system takes time too
        return elapsed / (calls * units)

    return sample
