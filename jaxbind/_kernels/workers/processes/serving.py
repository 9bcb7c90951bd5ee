"""What a worker process does from its start to its end."""

import contextlib
import ctypes
import faulthandler
import mmap
import multiprocessing
import os
import signal
import socket
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .. import task as tasks
from .fork_server import end_with_parent

PROGRESS_BYTES = 8


def shared_integer(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, PROGRESS_BYTES)).cast("q")


def serve(parent: socket.socket) -> None:
    """Answers each task with its reply. Before the first, the parent sends the progress file."""
    server: Any = multiprocessing.parent_process()
    end_with_parent(server.sentinel)
    multiprocessing.current_process().daemon = False  # the function may start processes of its own
    np.random.seed()  # or all workers would draw the same numbers, from the server's state
    faulthandler.enable()
    _, (progress,), _, _ = socket.recv_fds(parent, 1, 1)
    tasks.progress = shared_integer(progress)
    os.close(progress)
    # The parent learns of a crash when the socket closes, so no child may keep it open.
    parent.set_inheritable(False)
    connection = Connection(parent.detach())
    os.register_at_fork(after_in_child=connection.close)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            while_busy = signal.signal(signal.SIGTERM, _exit)  # the server sends it at its end
            task = connection.recv()
            signal.signal(signal.SIGTERM, while_busy or signal.SIG_DFL)
            connection.send(task())
    _exit()


def _exit(*signal_and_frame: object) -> None:
    """Ends as a program does.

    multiprocessing would call `os._exit`. That loses what C and Fortran have yet to write, and
    skips the clean-up of the user's modules, such as that of a `TemporaryDirectory`.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ctypes.pythonapi.Py_Exit(0)
