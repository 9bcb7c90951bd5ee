"""Contenders run in worker processes, since the peer's package has the same name as ours."""

import functools
import gc
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness.work import PEER, Sampler, Unavailable, Work

# The checkout comes last on the path, so that the environment's own jaxbind wins.
_START = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from benchmarks.harness.worker import serve
serve()
"""


def works_of(topic: str) -> list[Work]:
    return importlib.import_module(f"benchmarks.{topic}").WORKS


class WorkerDied(Exception):
    pass


class Worker:
    """A process that takes one sample for each line of JSON that it is sent."""

    def __init__(self, python: Sequence[str], env: Mapping[str, str]) -> None:
        self._python, self._env = python, env
        self._start()

    def restart(self) -> None:
        self.close()
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [*self._python, "-P", "-c", _START],
            env={**os.environ, "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", **self._env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def sample(self, topic: str, work: int, contender: str) -> float:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([topic, work, contender]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise WorkerDied(f"{contender} failed at {works_of(topic)[work].title!r}")
        answer = json.loads(line)
        if isinstance(answer, str):
            raise Unavailable(answer)
        return answer

    def close(self) -> None:
        self._process.communicate()


@functools.cache
def _warm_sampler(topic: str, work: int, contender: str) -> Sampler:
    if contender == PEER and (found := importlib.import_module("jaxbind").__version__) != "1.3.1":
        raise RuntimeError(f"The peer's Python imports jaxbind {found}. Is PYTHONPATH set?")
    sampler = works_of(topic)[work].contenders[contender].prepare()
    sampler()  # compiles, and gets past whatever a first call does differently
    return sampler


def serve() -> None:
    # Whatever the work prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        answer: float | str
        try:
            sampler = _warm_sampler(*json.loads(line))
            gc.collect()
            answer = sampler()
        except Unavailable as reason:
            answer = str(reason)
        print(json.dumps(answer), file=answers, flush=True)
