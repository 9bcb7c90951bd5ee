"""The interface to whatever runs tasks."""

import abc
import signal

from ... import _extension
from .batch import Batch
from .task import WorkerEnvironment

POLL_SECONDS = 0.02  # between looks at the clock, at the processes and for Ctrl-C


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
        # Python raises KeyboardInterrupt in the main thread alone, and this may be one of XLA's.
        heeds_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        interrupts = _extension.count_interrupts() if heeds_ctrl_c else 0
        run = self.start(batch)
        try:
            while not batch.is_done():
                run.hand_out()
                run.collect()
                if heeds_ctrl_c and _extension.count_interrupts() != interrupts:
                    raise KeyboardInterrupt
        finally:
            run.cancel()
