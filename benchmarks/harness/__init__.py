"""What a topic needs to describe its benchmarks."""

from benchmarks.harness.instructions import clock
from benchmarks.harness.work import (
    OURS,
    PEER,
    Contender,
    Sampler,
    Target,
    Unavailable,
    Work,
    is_trial,
    timed,
)

__all__ = [
    "OURS",
    "PEER",
    "Contender",
    "Sampler",
    "Target",
    "Unavailable",
    "Work",
    "clock",
    "is_trial",
    "timed",
]
