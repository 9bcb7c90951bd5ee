"""The user's own `concurrent.futures.Executor`. Only its `submit` is used."""

import concurrent.futures
import dataclasses
import queue
import time

from ..._base.errors import Refusal
from ..interrupts import POLL_SECONDS
from .batch import Batch
from .pool import Pool, Run
from .task import Reply, Task

_FIRST_WINDOW = 32  # tasks in flight, until they turn out to be slow
_UNTIMED_WINDOW = 1 << 10
_MAX_WINDOW = 1 << 14
# If a worker still lacks its payloads after this long, they went to another, and are sent again.
_SECONDS_TO_SUPPLY = 2.0
# An executor does not tell its size. It is taken to be this, or as many as have been seen at work.
_ASSUMED_WORKERS = 16
_TASK_SECONDS = 0.25  # each task costs Dask's one scheduler some milliseconds


class ExecutorPool(Pool):
    def __init__(self, executor: concurrent.futures.Executor) -> None:
        self._executor = executor
        self.shares_memory = isinstance(executor, concurrent.futures.ThreadPoolExecutor)
        _submit(executor, int)  # the only public way to learn whether it is shut down

    def start(self, batch: Batch) -> Run:
        return _Run(self._executor, batch)


def _submit(
    executor: concurrent.futures.Executor, task: Task | type
) -> concurrent.futures.Future[Reply]:
    try:
        return executor.submit(task)
    except Exception as error:  # each kind of executor has its own
        raise Refusal(
            f"cannot use its executor, which is shut down or broken ({error!r}). Keep it open "
            "until the results are ready (jax.block_until_ready), or bind with a new one."
        ) from None


@dataclasses.dataclass(frozen=True)
class _Sent:
    rows: range
    has_payloads: bool


class _Run(Run):
    """The tasks of one call.

    A task cannot be sent to a chosen worker. So large payloads are left out at first, and for each
    worker that says it lacks them one task goes with them, which an idle worker takes.
    """

    def __init__(self, executor: concurrent.futures.Executor, batch: Batch) -> None:
        self._executor, self._batch = executor, batch
        self._sent: dict[concurrent.futures.Future[Reply], _Sent] = {}
        self._finished: queue.SimpleQueue[concurrent.futures.Future[Reply]] = queue.SimpleQueue()
        self._window = _FIRST_WINDOW
        self._supplied: dict[str, float] = {}  # by worker, until when its payloads are awaited
        self._n_with_payloads = 0
        self._suspects: list[range] = []  # rows that are to run again, each with no other in flight
        self._is_alone = False  # whether the latest task was sent with no other in flight

    def hand_out(self) -> None:
        if self._suspects:
            if not self._sent:
                self._send(self._suspects.pop(0), has_payloads=True)
            return
        while self._batch.has_waiting_rows() and len(self._sent) < self._window:
            n_workers = max(_ASSUMED_WORKERS, self._batch.n_threads_seen())
            self._send(self._batch.take(n_workers, _TASK_SECONDS), has_payloads=False)

    def collect(self) -> None:
        try:
            future = self._finished.get(timeout=POLL_SECONDS)
        except queue.Empty:
            future = None
        if future is not None:
            self._receive(future)
        # A task has few slow rows, so more in flight lose nothing, and may find more workers.
        if self._batch.has_slow_rows():
            self._window = _MAX_WINDOW
        elif future is None and not self._batch.is_timed():
            self._window = min(2 * self._window, _UNTIMED_WINDOW)

    def cancel(self) -> None:
        for future in reversed(self._sent):
            future.cancel()

    def _send(self, rows: range, *, has_payloads: bool) -> None:
        task = self._batch.task(rows, frozenset() if has_payloads else None, _TASK_SECONDS)
        future = _submit(self._executor, task)
        self._is_alone = not self._sent
        self._sent[future] = _Sent(rows, has_payloads)
        self._n_with_payloads += has_payloads
        future.add_done_callback(self._finished.put)

    def _receive(self, future: concurrent.futures.Future[Reply]) -> None:
        sent = self._sent.pop(future)
        self._n_with_payloads -= sent.has_payloads
        if not self._n_with_payloads:
            self._supplied.clear()
        try:
            reply = future.result()
        except Exception as error:  # a task never raises, so this is the executor's
            return self._lose(sent.rows, error)
        if reply.lacks_payloads and self._supplied.get(reply.worker, 0) < time.monotonic():
            self._supplied[reply.worker] = time.monotonic() + _SECONDS_TO_SUPPLY
            return self._send(sent.rows, has_payloads=True)
        self._batch.receive(sent.rows, reply)

    def _lose(self, rows: range, error: Exception) -> None:
        # Dask replaces a dead worker, and gives up on a task that has killed several.
        if type(error).__name__ != "KilledWorker":
            raise Refusal(
                f"lost a task in its executor ({error!r}). Its workers need the same jaxbind as "
                "this process. To survive crashes, pass a number as workers=."
            )
        if len(rows) > 1:
            self._batch.retry_singly(rows)
        elif self._is_alone:
            self._batch.lose(rows, rows[0], f"crashed its worker ({error})")
        else:  # Dask also blames the tasks that were only waiting on the worker that died
            self._suspects.append(rows)
