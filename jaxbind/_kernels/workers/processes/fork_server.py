"""A process that has imported JAX and started no backend, and from which workers are forked.

Importing JAX is nearly all that starting a worker costs, and here it is paid once. The server is
the one process of a loky executor, and starts each worker as a `multiprocessing.Process`. Python's
own fork server would not do: it runs the user's script again in each worker, and a program has
only one, whose environment and imports we would change for the user's own pools too.
"""

import dataclasses
import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import DupFd
from typing import Any

from ...._base.extras import require
from .resources import THREAD_VARIABLES, make_room_for_files

# The system libraries of macOS, which NumPy loads, do not survive a fork.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

Serve = Callable[[socket.socket], None]


class ServerEnded(Exception):
    """The fork server was killed, or could not start. Its workers have ended with it."""


class ForkServer:
    """It ends when this process does, however that happens, and its workers end with it."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.is_usable, self._forking = True, threading.Lock()
        self._channel, channel = socket.socketpair()  # brings the server each worker's socket
        listening, parent_pipe = os.pipe()
        weakref.finalize(self, os.close, parent_pipe)
        weakref.finalize(self, self._channel.close)
        with channel, os.fdopen(listening, "rb"):
            self._executor = require("loky", "workers").ProcessPoolExecutor(
                1,
                initializer=_set_up,
                initargs=(_Inherited(listening), _Inherited(channel.fileno())),
                env=environment,
            )
            weakref.finalize(self, self._executor.shutdown, wait=False)
            self._executor.submit(int)  # starts the process, while both files are open

    def fork(self, serve: Serve, connection: socket.socket) -> int:
        """Returns the id of a new process that runs `serve(connection)`."""
        with self._forking:
            try:
                socket.send_fds(self._channel, [b"."], [connection.fileno()])
                return self._call(_fork, serve, START_METHOD)
            except BaseException as error:
                # After Ctrl-C the socket may still be in the channel, where the next worker would
                # take it for its own.
                self.is_usable = False
                if isinstance(error, ConnectionError):
                    raise ServerEnded from error
                raise

    def wait(self, pid: int) -> int:
        """The exit status of a worker that is ending, or minus the number of its signal."""
        return self._call(_wait, pid)

    def _call(self, function: Callable[..., int], *args: Any) -> int:
        try:
            return self._executor.submit(function, *args).result()
        except require("loky", "workers").BrokenProcessPool as error:
            self.is_usable = False
            raise ServerEnded from error


_servers: dict[tuple[str, ...], ForkServer] = {}
_starting = threading.Lock()


def fork_server(environment: dict[str, str]) -> ForkServer:
    """There is one for each number of threads, which a BLAS reads when NumPy is imported."""
    key = tuple(environment[name] for name in THREAD_VARIABLES)
    with _starting:
        if key not in _servers or not _servers[key].is_usable:
            _servers[key] = ForkServer(environment)
        return _servers[key]


def end_with_parent(parent_pipe: int) -> None:
    """Starts a process group, which is killed when the other end of this pipe closes."""
    os.setsid()
    # The pipe closes when the parent ends, however that happens. A shell waits for it, since a
    # thread could not act while the function holds the GIL. It puts itself in the background, so
    # that a function which waits for its own children does not meet it.
    guard = "exec 3<&0; (read _ <&3; kill -s KILL 0) &"
    command, quiet = ["/bin/sh", "-c", guard], subprocess.DEVNULL
    subprocess.run(command, stdin=parent_pipe, stdout=quiet, stderr=quiet, check=True)


@dataclasses.dataclass(frozen=True)
class _Inherited:
    """A file descriptor that a new process gets."""

    descriptor: int

    def __reduce__(self) -> tuple[Any, ...]:
        return (_detach, (DupFd(self.descriptor),))


def _detach(duplicate: Any) -> int:
    return duplicate.detach()


# The rest runs in the server.

_channel: socket.socket
_workers: dict[int, Any] = {}


def _set_up(parent_pipe: int, channel: int) -> None:
    global _channel
    end_with_parent(parent_pipe)
    os.close(parent_pipe)
    _channel = socket.socket(fileno=channel)
    _channel.setblocking(True)  # whatever `socket.setdefaulttimeout` has said in the parent
    require("cloudpickle", "workers")
    gc.freeze()  # or each worker's first collection would copy all the memory that it shares


def _fork(serve: Serve, method: str) -> int:
    make_room_for_files()
    _, (descriptor,), _, _ = socket.recv_fds(_channel, 1, 1)
    with socket.socket(fileno=descriptor) as connection:
        multiprocessing.set_start_method(method, force=True)
        worker: Any = multiprocessing.Process(target=serve, args=(connection,), daemon=True)
        worker.start()
    _workers[worker.pid] = worker
    return worker.pid


def _wait(pid: int) -> int:
    worker = _workers.pop(pid)
    worker.join()
    code = worker.exitcode
    worker.close()
    return code
