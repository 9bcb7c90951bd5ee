"""Some rows of a call, on their way to a worker, and what comes back."""

import contextlib
import dataclasses
import importlib
import os
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ... import _extension
from ..._base.array_types import ArrayType
from ..._base.errors import Refusal
from ..programs import folders
from .job import Job
from .module_variables.adoption import AdoptedVariables
from .payloads import Payload, PayloadCache

_payloads, _variables = PayloadCache(), AdoptedVariables()
_process_id = uuid.uuid4().hex
# In jaxbind's own processes the parent reads this: 1 more than the running row, or 0 for none.
progress: Any = [0]


def _this_process() -> str:
    return f"{_process_id}-{os.getpid()}"


@dataclasses.dataclass(frozen=True)
class WorkerEnvironment:
    """The caller's state that a new process inherits. A reused process must copy it instead."""

    directory: str
    path: list[str]
    variables: dict[str, str]
    folder_prefix: str

    def adopt(self) -> None:
        folders.parents_prefix = self.folder_prefix
        os.chdir(self.directory)
        if sys.path != self.path:
            sys.path[:] = self.path
            importlib.invalidate_caches()
        for name in _adopted.keys() - self.variables.keys():
            os.environ.pop(name, None)
        os.environ.update(self.variables.items() - _adopted.items())
        _adopted.clear()
        _adopted.update(self.variables)


# The variables that were copied last. os.environ also has those that the function itself has set.
_adopted: dict[str, str] = {}


@dataclasses.dataclass
class Reply:
    """What a task returns. It never raises, so an error of its future comes from the executor.

    Attributes:
        worker: Tells the processes apart.
        thread: Tells the threads of one process apart.
        held: The digests of the payloads that the worker keeps.
        lacks_payloads: It ran nothing, and needs the task again with its payloads.
        count: How many of the task's rows were run, from the first.
        out: Their results.
        failures: The message of each row that failed, by its index in the call.
        fault: The message of an error that ends the call, without the op's label.
        seconds: How long the rows took.
        waited: Another thread was running the same op, which is not thread-safe.
    """

    worker: str
    thread: int
    held: frozenset[bytes] = frozenset()
    lacks_payloads: bool = False
    count: int = 0
    out: Sequence[np.ndarray] = ()
    failures: dict[int, str] = dataclasses.field(default_factory=dict)
    fault: str | None = None
    seconds: float = 0.0
    waited: bool = False


class Task:
    """Rows that a worker runs by calling this. It is no dataclass, since Dask takes those apart.

    Attributes:
        job: The code.
        variables: Lists of those that it can reach in modules.
        rows: Their indices in the call.
        args: For each operand, its distinct rows.
        places: For each operand, where in those each of the task's rows is.
        out: The type of each output's row.
        together: Rows are handed back only from a multiple of this on.
        longest_seconds: After this it hands the rest back, for workers that may be idle by now.
        batch_shape: That of the whole call, by which messages name a row.
        x64: JAX's setting, for a function that calls JAX.
        environment: Given for jaxbind's own processes alone.
        sender: The process that made it, as `Reply.worker` names one.
    """

    def __init__(
        self,
        job: Job | Payload,
        variables: Sequence[Payload],
        rows: range,
        args: Sequence[np.ndarray | Payload],
        places: Sequence[Sequence[int]],
        out: Sequence[ArrayType],
        together: int,
        longest_seconds: float,
        batch_shape: tuple[int, ...],
        x64: bool,
        environment: WorkerEnvironment | None,
    ) -> None:
        self.job, self.rows, self.args, self.places, self.out = job, rows, args, places, out
        self.batch_shape, self.x64, self.environment = batch_shape, x64, environment
        self.together, self.longest_seconds = together, longest_seconds
        self.variables, self.sender = variables, _this_process()

    def __dask_tokenize__(self) -> str:
        # Or Dask would hash the arrays, and answer a task that is sent again from memory.
        return vars(self).setdefault("_token", uuid.uuid4().hex)

    def __call__(self) -> Reply:
        reply = Reply(_this_process(), threading.get_ident())
        try:
            if self.environment:
                self.environment.adopt()
            with jax.enable_x64(self.x64):
                opened = _payloads.open([self.job, *self.args, *self.variables])
                reply.lacks_payloads = opened is None
                if opened is not None:
                    job, *values = opened
                    args, groups = values[: len(self.args)], values[len(self.args) :]
                    # An executor's workers may be threads of the sender, with the same modules.
                    variables = [
                        x for group in groups for x in group if reply.worker != self.sender
                    ]
                    _variables.adopt(variables)
                    self._run(job, args, reply)
                    _variables.verify(variables)
        except Refusal as refusal:
            reply.fault = str(refusal)
        except Exception:
            reply.fault = f"{_NOT_LOADED}\n{traceback.format_exc()}"
        if reply.fault:
            # The function may have written into a view of an argument that later calls would reuse.
            _payloads.forget(self.args)
        if self.environment:
            reply.held = _payloads.keys()
            sys.stdout.flush()  # or a later kill would lose what the function has printed
        return reply

    def _run(self, job: Job, args: Sequence[np.ndarray], reply: Reply) -> None:
        args = [np.require(array, requirements=("C", "A")) for array in args]
        out = [np.zeros((len(self.rows), *shape), dtype) for shape, dtype in self.out]
        run_row = job.row_runner(args, out)
        running = progress if self.environment else [0]
        reply.waited = job.op_lock is not None and job.op_lock.locked()
        with job.op_lock or contextlib.nullcontext():
            start = time.perf_counter()
            for row, *places in zip(self.rows, *self.places):
                arrays = [array[place, ...] for array, place in zip(args, places)]
                arrays += [array[reply.count, ...] for array in out]
                running[0] = row + 1
                try:
                    failure = run_row(arrays, _extension.row_line(row, self.batch_shape))
                except RuntimeError as error:
                    reply.fault = str(error)
                    break
                reply.count += 1
                reply.seconds = time.perf_counter() - start
                if failure is not None:
                    reply.failures[row] = failure
                if reply.seconds > self.longest_seconds and (row + 1) % self.together == 0:
                    break
            running[0] = 0
        reply.out = [array[: reply.count] for array in out]


_NOT_LOADED = (
    "could not be loaded in its worker. Every module that its functions come from, and every file "
    "that its kernels come from, must be found there too."
)
