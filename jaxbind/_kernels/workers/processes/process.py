"""One worker process, as its parent sees it.

It has a socket to itself, so that its death disturbs no other. It leads a process group, so that
whatever it starts can be ended with it.
"""

import contextlib
import errno
import os
import resource
import signal
import socket
import tempfile
from multiprocessing.connection import Connection

from ...._base.errors import Refusal
from ...._base.extras import require
from ...programs import folders
from ..task import Reply, Task
from .fork_server import ServerEnded, fork_server
from .resources import make_room_for_files
from .serving import PROGRESS_BYTES, serve, shared_integer


class WorkerProcess:
    """Runs one task at a time.

    Attributes:
        held: The digests of the payloads that it keeps.
        connection: Becomes readable when it replies or dies.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self.held: frozenset[bytes] = frozenset()
        self._is_in_a_reply = False
        try:
            make_room_for_files()
            try:
                self._start(environment)
            except ServerEnded:  # it may have been killed long ago, and is now replaced
                self._start(environment)
        except ServerEnded:
            raise Refusal(KEEP_ENDING) from None
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise Refusal(
                "cannot start another worker process, since each needs two open files and the "
                f"limit is {resource.getrlimit(resource.RLIMIT_NOFILE)[0]}. Use fewer workers, or "
                "have the hard limit raised (ulimit -Hn)."
            ) from None

    def _start(self, environment: dict[str, str]) -> None:
        self._server = fork_server(environment)
        ours, theirs = socket.socketpair()
        with ours, theirs, tempfile.TemporaryFile() as file:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` has said
            file.truncate(PROGRESS_BYTES)
            self._progress = shared_integer(file.fileno())
            socket.send_fds(ours, [b"."], [file.fileno()])
            self._pid = self._server.fork(serve, theirs)
            self._process = require("psutil", "workers").Process(self._pid)
            self.connection = Connection(ours.detach())

    @property
    def row(self) -> int | None:
        """The row that it is running, or was running when it died."""
        return self._progress[0] - 1 if self._progress[0] else None

    def is_alive(self) -> bool:
        """The connection does not show a death while a copy that C has forked holds it open."""
        psutil = require("psutil", "workers")
        try:
            return self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def submit(self, task: Task) -> None:
        self._progress[0] = 0
        with contextlib.suppress(ConnectionError):  # `reply` will show that it has died
            self.connection.send(task)

    def reply(self) -> Reply | None:
        """Waits for the reply. None if the process has died, even in the middle of sending it."""
        if self._is_in_a_reply:  # Ctrl-C came while it was being read, so the rest is unreadable
            return None
        self._is_in_a_reply = True
        try:
            reply = self.connection.recv()
        except (EOFError, OSError):
            return None
        self._is_in_a_reply = False
        return reply

    def end(self) -> str:
        """Kills it and all that it has started. Returns how it ended, such as "SIGSEGV"."""
        psutil = require("psutil", "workers")
        tree = [self._process]
        with contextlib.suppress(psutil.Error):
            tree += self._process.children(recursive=True)  # some may have left the group
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        self.connection.close()
        try:
            code = self._server.wait(self._pid)
        except ServerEnded:
            code = -signal.SIGKILL
        folders.remove_those_of(self._pid)
        names = {-number: number.name for number in signal.Signals}
        return names.get(code, f"exit status {code}")


KEEP_ENDING = (
    "cannot run: its worker processes keep ending while they start, load the function or send "
    "results. They may have printed why, or have too little memory."
)
