"""The interface to whatever runs tasks."""

import abc

from ..interrupts import InterruptWatch
from .batch import Batch
from .task import WorkerEnvironment


class Run(abc.ABC):
    """A pool's work on one call."""

    @abc.abstractmethod
    def hand_out(self) -> None:
        """Sends waiting rows to workers that have room."""

    @abc.abstractmethod
    def collect(self) -> None:
        """Waits at most `POLL_SECONDS`, and tells the batch what has come of its rows."""

    @abc.abstractmethod
    def cancel(self) -> None:
        """Stops whatever is still under way."""


class Pool(abc.ABC):
    """Runs the rows of a call somewhere else.

    Attributes:
        shares_memory: Its workers are threads of this process, so nothing is pickled.
    """

    shares_memory = False

    @abc.abstractmethod
    def start(self, batch: Batch) -> Run: ...

    def environment(self) -> WorkerEnvironment | None:
        """What a worker is to copy from this process before it runs a task."""
        return None

    def run(self, batch: Batch) -> None:
        interrupts = InterruptWatch()
        run = self.start(batch)
        try:
            while not batch.is_done():
                run.hand_out()
                run.collect()
                interrupts.raise_if_interrupted()
        finally:
            run.cancel()
