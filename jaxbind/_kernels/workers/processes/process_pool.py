"""Hands rows to worker processes, and replaces those that crash or run out of time."""

import contextlib
import dataclasses
import os
import sys
import threading
import time
from multiprocessing.connection import wait

from ...._base.errors import Refusal
from ...interrupts import POLL_SECONDS
from ...programs import folders
from ..batch import Batch
from ..pool import Pool, Run
from ..task import Reply, WorkerEnvironment
from .process import KEEP_ENDING, WorkerProcess
from .resources import count_cores, environment_variables

_TASK_SECONDS = 0.02
_GRACE_SECONDS = 0.1  # for a cancelled task to end by itself, so that its process can be kept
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
        return WorkerEnvironment(os.getcwd(), sys.path[:], variables, folders.name_prefix())

    def start(self, batch: Batch) -> Run:
        return _Run(self._processes, batch, self._timeout)


@dataclasses.dataclass
class _Running:
    """A task in a process. `row` is where it was last seen, and `since` when it was first there."""

    rows: range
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
                rows = batch.take(self._processes.size, _TASK_SECONDS)
                process.submit(batch.task(rows, process.held, _TASK_SECONDS))
                self._busy[process] = _Running(rows)
            except BaseException:
                self._processes.end(process)
                raise

    def collect(self) -> None:
        ready = self._ready(POLL_SECONDS)
        for process, running in list(self._busy.items()):
            if process in ready and (reply := self._take_reply(process)):
                self._batch.receive(running.rows, reply)
                self._deaths_outside_rows = 0
            elif process in ready or not (ready or process.is_alive()):
                self._handle_crash(process)
            elif self._is_overdue(process, running):
                del self._busy[process]
                self._processes.end(process)
                reason = f"was ended after timeout={self._timeout:g} seconds"
                self._batch.lose(
                    running.rows, running.row, reason, time.monotonic() - running.since
                )

    def cancel(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            while self._busy and (ready := self._ready(max(0, deadline - time.monotonic()))):
                for process in ready:
                    if not self._take_reply(process):
                        del self._busy[process]
                        self._processes.end(process)
        finally:
            while self._busy:
                self._processes.end(self._busy.popitem()[0])

    def _ready(self, seconds: float) -> set[WorkerProcess]:
        """Those that have replied or died, as soon as there is one."""
        ready = wait([each.connection for each in self._busy], seconds) if self._busy else []
        return {each for each in self._busy if each.connection in ready}

    def _take_reply(self, process: WorkerProcess) -> Reply | None:
        """Gives the process back to the pool, unless it has died."""
        if reply := process.reply():
            del self._busy[process]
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
            raise Refusal(KEEP_ENDING)
        self._batch.lose(rows, process.row, f"crashed its worker process ({how})")
