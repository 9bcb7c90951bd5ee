"""Runs a program to its end, or until Ctrl-C."""

import contextlib
import io
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..._base.errors import ends_the_call
from ..._base.extras import require
from ..interrupts import POLL_SECONDS, InterruptWatch

_SHOWN_LINES = 20
_SHOWN_CHARACTERS = 2000


class Finished(NamedTuple):
    """`status` is minus the number of the signal, if one ended the program."""

    status: int
    stdout: str
    stderr: str

    def how_it_ended(self) -> str:
        if self.status >= 0:
            return f"exited with status {self.status}"
        names = {-number: number.name for number in signal.Signals}
        return f"was ended by {names.get(self.status, f'signal {-self.status}')}"

    def end_of_output(self) -> str:
        ends = {
            name: "\n".join(text.rstrip()[-_SHOWN_CHARACTERS:].splitlines()[-_SHOWN_LINES:])
            for name, text in (("stdout", self.stdout), ("stderr", self.stderr))
        }
        shown = [f"The end of its {name}:\n{end}" for name, end in ends.items() if end]
        return "\n".join(shown).replace("\0", " ") or "It printed nothing."


def run(argv: Sequence[str], folder: Path, interrupts: InterruptWatch) -> Finished:
    # Files and not pipes: something that the program leaves running could keep a pipe open.
    with (
        tempfile.TemporaryFile(buffering=0) as stdout,
        tempfile.TemporaryFile(buffering=0) as stderr,
    ):
        status = _run_with(argv, folder, stdout, stderr, interrupts)
        return Finished(status, _text_of(stdout), _text_of(stderr))


def _run_with(
    argv: Sequence[str], folder: Path, out: IO[bytes], err: IO[bytes], interrupts: InterruptWatch
) -> int:
    # The program holds this pipe, so it closes at the program's end. `Popen.wait` would either not
    # return to look for Ctrl-C, or sleep past the end of a quick program.
    ended, held = (io.FileIO(end, mode) for end, mode in zip(os.pipe(), "rw"))
    process = None
    try:
        with ended:
            with held:
                process = _start(argv, folder, out, err, held.fileno())
            waiting = select.poll()
            waiting.register(ended, select.POLLIN)
            while not waiting.poll(1000 * POLL_SECONDS) and process.poll() is None:
                interrupts.raise_if_interrupted()
        status = process.wait()
        interrupts.raise_if_interrupted()  # a terminal sends Ctrl-C to the program as well
    except BaseException:
        _kill_with_children(process, folder)
        raise
    return status


def _start(
    argv: Sequence[str], folder: Path, out: IO[bytes], err: IO[bytes], held: int
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            cwd=folder,
            env={**os.environb, b"PWD": bytes(folder)},  # some programs trust it
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            pass_fds=[held],
        )
    except OSError as error:
        failure = OSError(
            f"could not start {argv[0]!r}: {error.strerror}. It must be an executable for this "
            "machine, or a script whose first line, such as #!/bin/sh, names one and has no CRLF."
        )
        raise ends_the_call(failure) from None


def _kill_with_children(process: subprocess.Popen[bytes] | None, folder: Path) -> None:
    """Ctrl-C may come before `Popen` has returned. The program is then known only by its folder."""
    psutil, doomed = require("psutil", "workers"), []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.pid == process.pid if process else child.cwd() == os.path.realpath(folder):
                child.suspend()  # so that it starts no more
                doomed += [child]
                doomed += child.children(recursive=True)
    for each in doomed:
        with contextlib.suppress(psutil.Error):
            each.kill()
    if process:
        process.wait()


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode("utf-8-sig", "replace").replace("\r\n", "\n")
