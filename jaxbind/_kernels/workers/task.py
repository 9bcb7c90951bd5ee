"""Some rows of a call, on their way to a worker, and what comes back."""

import contextlib
import dataclasses
import importlib
import os
import sys
import time
import traceback
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ..._base.array_types import ArrayType
from .job import Job
from .parcels import Parcel, Shelf

# A task that takes longer hands the rest of its rows back, for workers that may be idle by now.
_LONGEST_SECONDS = 0.1

_shelf = Shelf()
_process_id = uuid.uuid4().hex
# In jaxbind's own processes the parent reads this: 1 more than the running row, or 0 for none.
progress: Any = [0]


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What a new process inherits, and one that was kept would otherwise miss."""

    directory: str
    path: list[str]
    environment: dict[str, str]

    def adopt(self) -> None:
        os.chdir(self.directory)
        if sys.path != self.path:
            sys.path[:] = self.path
            importlib.invalidate_caches()
        for name in _adopted.keys() - self.environment.keys():
            os.environ.pop(name, None)
        os.environ.update(self.environment.items() - _adopted.items())
        _adopted.clear()
        _adopted.update(self.environment)


_adopted: dict[str, str] = {}  # not os.environ, which also has what the function has put there


@dataclasses.dataclass
class Reply:
    """A task never raises, so that whatever its future raises is the executor's.

    Attributes:
        worker: Tells the processes apart.
        held: The digests of the parcels that the worker keeps.
        lacks_parcels: It ran nothing, and needs the task again with its parcels.
        count: How many of the task's rows were run, from the first.
        out: Their results.
        failures: The message of each row that failed, by its index in the call.
        fault: What ends the call whatever `on_error` says, and the row if it was in one.
        seconds: How long the rows took.
        waited: Another thread was running the same op, which is not thread-safe.
    """

    worker: str
    held: frozenset[bytes] = frozenset()
    lacks_parcels: bool = False
    count: int = 0
    out: Sequence[np.ndarray] = ()
    failures: dict[int, str] = dataclasses.field(default_factory=dict)
    fault: tuple[str, int | None] | None = None
    seconds: float = 0.0
    waited: bool = False


class Task:
    """Not a dataclass, which Dask would take apart. Calling it runs it.

    Attributes:
        job: The code.
        rows: Their indices in the call.
        args: For each operand, its distinct rows.
        places: For each operand, where in those each of the task's rows is.
        out: The type of each output's row.
        together: Rows are handed back only from a multiple of this on.
        stops_at_failure: No row is run after one that has failed.
        x64: JAX's setting, for a function that calls JAX.
        surroundings: Given for jaxbind's own processes alone.
    """

    def __init__(
        self,
        job: Job | Parcel,
        rows: range,
        args: Sequence[np.ndarray | Parcel],
        places: Sequence[Sequence[int]],
        out: Sequence[ArrayType],
        together: int,
        stops_at_failure: bool,
        x64: bool,
        surroundings: Surroundings | None,
    ) -> None:
        self.job, self.rows, self.args, self.places, self.out = job, rows, args, places, out
        self.stops_at_failure, self.x64, self.surroundings = stops_at_failure, x64, surroundings
        self.together = together

    def __dask_tokenize__(self) -> str:
        # Or Dask would hash the arrays, and answer a task that is sent again from memory.
        return vars(self).setdefault("_token", uuid.uuid4().hex)

    def __call__(self) -> Reply:
        reply = Reply(f"{_process_id}-{os.getpid()}")
        try:
            if self.surroundings:
                self.surroundings.adopt()
            with jax.enable_x64(self.x64):
                opened = _shelf.open([self.job, *self.args])
                reply.lacks_parcels = opened is None
                if opened is not None:
                    self._run(opened[0], opened[1:], reply)
        except Exception:
            reply.fault = (f"{_NOT_LOADED}\n{traceback.format_exc()}", None)
        if reply.fault:
            # The function may have written into a view of an argument that later calls would reuse.
            _shelf.forget(self.args)
        if self.surroundings:
            reply.held = _shelf.digests()
            sys.stdout.flush()  # or a later kill would lose what the function has printed
        return reply

    def _run(self, job: Job, args: Sequence[np.ndarray], reply: Reply) -> None:
        args = [np.require(array, requirements=("C", "A")) for array in args]
        out = [np.zeros((len(self.rows), *shape), dtype) for shape, dtype in self.out]
        kernel = job.for_rows_of(args, out)
        running = progress if self.surroundings else [0]
        with _held(job.op_lock, reply):
            start = time.perf_counter()
            for row, *places in zip(self.rows, *self.places):
                arrays = [array[place, ...] for array, place in zip(args, places)]
                arrays += [array[reply.count, ...] for array in out]
                running[0] = row + 1
                try:
                    failure = kernel.run(arrays)
                except RuntimeError as error:
                    reply.fault = (str(error), row)
                    break
                reply.count += 1
                reply.seconds = time.perf_counter() - start
                if failure is not None:
                    reply.failures[row] = failure
                is_late = reply.seconds > _LONGEST_SECONDS and (row + 1) % self.together == 0
                if is_late or (failure and self.stops_at_failure):
                    break
            running[0] = 0
        reply.out = [array[: reply.count] for array in out]


_NOT_LOADED = (
    "could not be loaded in its worker. Every module that its functions come from, and every file "
    "that its kernels come from, must be found there too."
)


@contextlib.contextmanager
def _held(lock: Any, reply: Reply) -> Iterator[None]:
    reply.waited = lock is not None and lock.locked()
    with lock or contextlib.nullcontext():
        yield
