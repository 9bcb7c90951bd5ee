"""One of jaxbind's own worker processes.

Each has a loky executor to itself, since a process that dies breaks its whole executor. The
process leads a process group, so that whatever it starts can be ended with it.
"""

import contextlib
import dataclasses
import mmap
import os
import signal
import subprocess
import tempfile
import weakref
from concurrent.futures import Future
from multiprocessing.reduction import DupFd
from typing import Any

from ..._base.extras import require
from . import task as tasks

_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)


def count_cores() -> int:
    """Those that this process may use, in a container or under Slurm too."""
    require("psutil", "workers")  # or its lack would show only at the first crash
    return require("loky", "workers").cpu_count()


def environment_variables(threads: int) -> dict[str, str]:
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",  # a function that calls JAX must not claim the GPU's memory
        "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # or loky would replace a process behind our back
    }
    for name in _THREAD_VARIABLES:
        asked = os.environ.get(name) or os.environ.get("OMP_NUM_THREADS", "")
        is_fewer = asked.isdecimal() and 0 < int(asked) < threads
        environment[name] = asked if is_fewer else str(threads)
    return environment


class WorkerProcess:
    """Runs one task at a time.

    Attributes:
        held: The digests of the payloads that it keeps.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self.held: frozenset[bytes] = frozenset()
        listening, parent_pipe = os.pipe()
        self._close_parent_pipe = weakref.finalize(self, os.close, parent_pipe)
        with tempfile.TemporaryFile() as file, os.fdopen(listening, "rb"):
            file.truncate(8)
            self._progress = _shared_integer(file.fileno())
            self._executor = require("loky", "workers").ProcessPoolExecutor(
                1,
                initializer=_set_up,
                initargs=(_Inherited(listening), _Inherited(file.fileno())),
                env=environment,
            )
            self._executor.submit(int)  # starts the process, while both files are open
        # loky has no public access to its process or its result pipe. If our copy of the pipe's
        # writing end stayed open, loky's thread would wait forever for the rest of a result that a
        # killed process had begun to send, and Python could not exit.
        (self._process,) = self._executor._processes.values()
        self._executor._result_queue._writer.close()

    @property
    def row(self) -> int | None:
        """The row that it is running, or was running when it died."""
        return self._progress[0] - 1 if self._progress[0] else None

    def is_alive(self) -> bool:
        # loky does not see a death while a child of the process holds its pipes open.
        return self._process.exitcode is None

    def submit(self, task: tasks.Task) -> Future[tasks.Reply]:
        self._progress[0] = 0
        try:
            return self._executor.submit(task)
        except require("loky", "workers").BrokenProcessPool as error:
            future: Future[tasks.Reply] = Future()
            future.set_exception(error)
            return future

    def end(self) -> str:
        """Kills it and all that it has started. Returns how it ended, such as "SIGSEGV"."""
        psutil = require("psutil", "workers")
        tree = []
        with contextlib.suppress(psutil.Error):
            if self.is_alive():
                root = psutil.Process(self._process.pid)
                tree = [root, *root.children(recursive=True)]  # some may have left the group
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._close_parent_pipe()
        self._executor.shutdown(wait=True, kill_workers=True)
        code = self._process.exitcode
        names = {-number: number.name for number in signal.Signals}
        return names.get(code, f"exit status {code}")


@dataclasses.dataclass(frozen=True)
class _Inherited:
    """A file descriptor that a new process gets."""

    descriptor: int

    def __reduce__(self) -> tuple[Any, ...]:
        return (_detach, (DupFd(self.descriptor),))


def _detach(duplicate: Any) -> int:
    return duplicate.detach()


def _shared_integer(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 8)).cast("q")


def _set_up(parent_pipe: int, progress: int) -> None:
    os.setsid()
    # The pipe closes when the parent ends, however that happens. A shell waits for it, since a
    # thread could not act while the function holds the GIL. It puts itself in the background, so
    # that a function which waits for its own children does not meet it.
    guard = "exec 3<&0; (read _ <&3; kill -s KILL 0) &"
    command, quiet = ["/bin/sh", "-c", guard], subprocess.DEVNULL
    subprocess.run(command, stdin=parent_pipe, stdout=quiet, stderr=quiet, check=True)
    tasks.progress = _shared_integer(progress)
    os.close(parent_pipe)
    os.close(progress)
