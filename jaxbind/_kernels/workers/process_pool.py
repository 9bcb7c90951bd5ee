"""jaxbind's own processes, for `workers=` a number."""

import concurrent.futures
import contextlib
import dataclasses
import os
import sys
import threading
import time

from ..._base.errors import Refusal
from .batch import Batch
from .pool import POLL_SECONDS, Pool, Run
from .process import WorkerProcess, count_cores, environment_variables
from .task import Reply, WorkerEnvironment

_GRACE_SECONDS = 0.1  # for a cancelled task to end by itself, which spares starting a process
_MAX_DEATHS_OUTSIDE_ROWS = 3  # for each process, without a row finishing in between


class Processes:
    """At most `size`, started when they are first needed. Ops that ask for as many share them."""

    def __init__(self, size: int) -> None:
        self.size, self.threads = size, max(1, count_cores() // size)
        self._idle: list[WorkerProcess] = []
        self._places = threading.Semaphore(size)

    def take(self, timeout: float) -> WorkerProcess | None:
        if not self._places.acquire(timeout=timeout):
            return None
        try:
            with contextlib.suppress(IndexError):
                return self._idle.pop()
            return WorkerProcess(environment_variables(self.threads))
        except BaseException:
            self._places.release()
            raise

    def give_back(self, process: WorkerProcess) -> None:
        self._idle.append(process)
        self._places.release()

    def end(self, process: WorkerProcess) -> str:
        try:
            return process.end()
        finally:
            self._places.release()


_by_size: dict[int, Processes] = {}
_module_specs: dict[str, object] = {}


def _processes(size: int) -> Processes:
    # A module that was reloaded has a new spec, and running processes have its old code.
    specs = {name: _spec_of(module) for name, module in sys.modules.copy().items()}
    if any(_module_specs.get(name, spec) is not spec for name, spec in specs.items()):
        _by_size.clear()
    _module_specs.update(specs)
    return _by_size.setdefault(size, Processes(size))


def _spec_of(module: object) -> object:
    try:
        return object.__getattribute__(module, "__spec__")  # does not wake a lazy module
    except AttributeError:
        return None


class ProcessPool(Pool):
    def __init__(self, size: int, timeout: float | None) -> None:
        self._processes, self._timeout = _processes(size), timeout

    def environment(self) -> WorkerEnvironment:
        variables = environment_variables(self._processes.threads)
        return WorkerEnvironment(os.getcwd(), sys.path[:], variables)

    def start(self, batch: Batch) -> Run:
        return _Run(self._processes, batch, self._timeout)


@dataclasses.dataclass
class _Running:
    """A task in a process. `row` is where it was last seen, and `since` when it was first there."""

    rows: range
    future: concurrent.futures.Future[Reply]
    row: int | None = None
    since: float = 0.0


class _Run(Run):
    """The processes that work for one call."""

    def __init__(self, processes: Processes, batch: Batch, timeout: float | None) -> None:
        self._processes, self._batch, self._timeout = processes, batch, timeout
        self._busy: dict[WorkerProcess, _Running] = {}
        self._deaths_outside_rows = 0

    def hand_out(self) -> None:
        batch = self._batch
        while batch.has_waiting_rows():
            process = self._processes.take(0 if self._busy else POLL_SECONDS)
            if process is None:
                return
            try:
                rows = batch.take(self._processes.size)
                self._busy[process] = _Running(rows, process.submit(batch.task(rows, process.held)))
            except BaseException:
                self._processes.end(process)
                raise

    def collect(self) -> None:
        self._wait(POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        for process, running in list(self._busy.items()):
            if _has_reply(running):
                self._batch.receive(running.rows, self._release(process))
                self._deaths_outside_rows = 0
            elif running.future.done() or not process.is_alive():
                self._handle_crash(process)
            elif self._is_overdue(process, running):
                del self._busy[process]
                self._processes.end(process)
                reason = f"was ended after timeout={self._timeout:g} seconds"
                self._batch.lose(running.rows, running.row, reason)

    def cancel(self) -> None:
        try:
            self._wait(_GRACE_SECONDS, concurrent.futures.ALL_COMPLETED)
        finally:
            for process, running in list(self._busy.items()):
                if _has_reply(running):
                    self._release(process)
                else:
                    self._processes.end(process)

    def _wait(self, seconds: float, until: str) -> None:
        if self._busy:
            concurrent.futures.wait([each.future for each in self._busy.values()], seconds, until)

    def _release(self, process: WorkerProcess) -> Reply:
        reply = self._busy.pop(process).future.result()
        process.held = reply.held
        self._processes.give_back(process)
        return reply

    def _is_overdue(self, process: WorkerProcess, running: _Running) -> bool:
        if self._timeout is None:
            return False
        row, now = process.row, time.monotonic()
        if row != running.row:
            running.row, running.since = row, now
        return row is not None and now - running.since > self._timeout

    def _handle_crash(self, process: WorkerProcess) -> None:
        rows = self._busy.pop(process).rows
        how = self._processes.end(process)
        self._deaths_outside_rows += process.row is None
        if self._deaths_outside_rows > _MAX_DEATHS_OUTSIDE_ROWS * self._processes.size:
            raise Refusal(
                "cannot run: its worker processes keep ending while they start, load the "
                "function or send results. They may have printed why, or have too little memory."
            )
        self._batch.lose(rows, process.row, f"crashed its worker process ({how})")


def _has_reply(running: _Running) -> bool:
    return running.future.done() and running.future.exception() is None
