"""The rows of one call: which are waiting, and where their results go."""

import collections
import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _extension
from ..._base import jax_compat
from ..._base.array_types import ArrayType
from ..._base.errors import Refusal
from ..code import OnFailure
from .job import Job
from .payloads import SMALL_BYTES, Payload
from .rows import Operand, Output, describe_failure
from .task import Reply, Task, WorkerEnvironment

_SLOW_ROW_SECONDS = 0.01
_OVERRUN_SECONDS = 0.08  # how much longer than planned a task may take
_TASKS_PER_WORKER = 4  # at least this many, so that all workers finish at about the same time
_ROUND_TRIP_SECONDS = 0.004  # no task is made shorter than the time that sending it takes


@dataclasses.dataclass
class History:
    """What earlier calls of the same kernel have shown: a row's time sizes the next tasks."""

    seconds_per_row: float | None = None
    has_warned: bool = False
    threads: set[tuple[str, int]] = dataclasses.field(default_factory=set)  # those that ran rows


class PackedJob(NamedTuple):
    """A job as tasks carry it.

    Attributes:
        job: A payload, unless the workers share this process's memory.
        variables: Each holds a list of the variables of modules that the job's code can reach.
    """

    job: Job | Payload
    variables: Sequence[Payload]


class Batch:
    """A pool takes rows from here as tasks, and reports each task's reply or its worker's death.

    Args:
        n_point_operands: If given, neighbouring rows that share that many stay in one task.
        on_failure: Gets the index and message of a row that failed. Without it, that raises.
        counters: Are told of each row.
    """

    def __init__(
        self,
        job: Job,
        sent: PackedJob,
        out: Sequence[np.ndarray],
        args: Sequence[np.ndarray],
        n_levels: int,
        n_point_operands: int | None,
        on_failure: OnFailure | None,
        history: History,
        environment: WorkerEnvironment | None,
        counters: _extension.Counters,
    ) -> None:
        self._job, self._sent, self._on_failure = job, sent, on_failure
        self._history, self._environment = history, environment
        self._shape = np.broadcast_shapes(*(array.shape[:n_levels] for array in (*args, *out)))
        self._size = self._n_unfinished = math.prod(self._shape)
        self._args = [Operand(array, self._shape) for array in args]
        self._out = [Output(array, self._shape) for array in out]
        self._shared = [self._share(operand) for operand in self._args]
        self._together = 1
        if n_point_operands is not None:
            for level in reversed(range(n_levels)):
                if any(array.shape[level] != 1 for array in args[:n_point_operands]):
                    break
                self._together *= self._shape[level]
        self._waiting = collections.deque([range(self._size)] if self._size else [])
        self._counters, self._n_uncounted = counters, self._size
        counters.queue(self._size)

    def close(self) -> None:
        self._counters.drop(self._n_uncounted)

    def _count(self, n_rows: int, n_failures: int, seconds: float) -> None:
        self._n_uncounted -= n_rows
        self._counters.finish(n_rows, n_failures, seconds)

    def _share(self, operand: Operand) -> np.ndarray | Payload | None:
        if len(operand.rows) != 1:
            return None
        is_sent = isinstance(self._sent.job, Payload) and operand.rows.nbytes > SMALL_BYTES
        # A copy in any case: a cancelled task may outlive the call, whose arrays are XLA's.
        return Payload.of(operand.rows) if is_sent else operand.rows.copy()

    def is_done(self) -> bool:
        return not self._n_unfinished

    def has_waiting_rows(self) -> bool:
        return bool(self._waiting)

    def is_timed(self) -> bool:
        return self._history.seconds_per_row is not None

    def has_slow_rows(self) -> bool:
        return (self._history.seconds_per_row or 0) > _SLOW_ROW_SECONDS

    def n_threads_seen(self) -> int:
        return len(self._history.threads)

    def take(self, n_workers: int, task_seconds: float) -> range:
        """Quick rows share a task that takes up to `task_seconds`, and so hides its round trip."""
        row_seconds, share = self._history.seconds_per_row or math.inf, self._size / n_workers
        most = min(task_seconds / row_seconds, share / _TASKS_PER_WORKER)
        least = min(_ROUND_TRIP_SECONDS / row_seconds, math.ceil(share))
        count = int(max(1, least, most))
        rows = self._waiting.popleft()
        count += -(rows.start + count) % self._together
        self._put_back(rows[count:])
        return rows[:count]

    def task(self, rows: range, held: frozenset[bytes] | None, task_seconds: float) -> Task:
        """`held` is as for `Payload.without`."""

        def packed(item: Any) -> Any:
            return item.without(held) if isinstance(item, Payload) else item

        operands = [
            operand.select(rows) if shared is None else (packed(shared), [0] * len(rows))
            for operand, shared in zip(self._args, self._shared)
        ]
        return Task(
            packed(self._sent.job),
            [packed(each) for each in self._sent.variables],
            rows,
            args=[distinct for distinct, _ in operands],
            places=[places for _, places in operands],
            out=[ArrayType(each.rows.shape[1:], each.rows.dtype) for each in self._out],
            together=self._together,
            longest_seconds=task_seconds + _OVERRUN_SECONDS,
            batch_shape=self._shape,
            x64=jax_compat.x64_enabled(),
            environment=self._environment,
        )

    def receive(self, rows: range, reply: Reply) -> None:
        n_faults = int(reply.fault is not None and reply.count < len(rows))
        self._count(reply.count + n_faults, len(reply.failures) + n_faults, reply.seconds)
        if reply.fault:
            raise Refusal(reply.fault)
        if self._on_failure:
            for row, message in reply.failures.items():
                self._on_failure(row, message)
        if reply.waited and not self._history.has_warned:
            self._history.has_warned = True
            warnings.warn(f"{self._job.label} {_TOOK_TURNS}", RuntimeWarning, stacklevel=1)
        self._put_back(rows[reply.count :])
        if reply.count:
            self._history.threads.add((reply.worker, reply.thread))
            self._history.seconds_per_row = max(reply.seconds / reply.count, 1e-7)
            self._store(rows[: reply.count], reply.out)

    def lose(self, rows: range, failed_row: int | None, reason: str, seconds: float = 0) -> None:
        """The task's worker is gone. The rows other than the one that it was in run again."""
        if failed_row is None:
            return self._put_back(rows)
        self._count(1, 1, seconds)
        message = describe_failure(
            reason, self._shape, self._args, self._job.spec.operand_names, failed_row
        )
        if self._on_failure is None:
            raise Refusal(message)
        self._on_failure(failed_row, f"{self._job.label} {message}")
        self._store(range(failed_row, failed_row + 1), [output.nan_row() for output in self._out])
        self._put_back(range(failed_row + 1, rows.stop))
        self._put_back(range(rows.start, failed_row))

    def retry_singly(self, rows: range) -> None:
        self._waiting.extendleft(range(row, row + 1) for row in reversed(rows))

    def _put_back(self, rows: range) -> None:
        if rows:
            self._waiting.appendleft(rows)

    def _store(self, rows: range, values: Sequence[np.ndarray]) -> None:
        for output, value in zip(self._out, values):
            output.store(rows, value)
        self._n_unfinished -= len(rows)


_TOOK_TURNS = (
    "has workers that are threads of one process, and they take turns. If its code may run on "
    "several threads at once, pass thread_safe=True. If not, give each worker its own process."
)
