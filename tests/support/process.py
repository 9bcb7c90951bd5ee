"""Run what may crash, hang or need a fresh interpreter in a process of its own."""

import atexit
import functools
import inspect
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import jaxbind

_TESTS = Path(__file__).parents[1]
_PYTHON = [sys.executable, "-P", "-X", "faulthandler"]


def _environment(path=()):
    path = os.pathsep.join(map(str, [Path(jaxbind.__file__).parents[1], _TESTS, *path]))
    return {**os.environ, "PYTHONPATH": path}


def _require_status(done, status):
    if done.returncode != status:
        pytest.fail(f"exit status {done.returncode}\n{done.stdout}{done.stderr}", pytrace=False)
    return done


def run_python(*argv, timeout=120, env=None, cwd=None, status=0, path=()):
    """Run `python *argv` on the jaxbind under test, check its exit status, and return it."""
    try:
        done = subprocess.run(
            [*_PYTHON, *map(str, argv)],
            env={**_environment(path), **(env or {})},
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
            check=False,
        )
    except subprocess.TimeoutExpired as hung:
        output = (hung.stdout or b"") + (hung.stderr or b"")
        pytest.fail(f"still running after {timeout} s\n{output.decode()}", pytrace=False)
    return _require_status(done, status)


@functools.cache
def _fork_server():
    command = [*_PYTHON, _TESTS / "support/fork_server.py"]
    pipe = subprocess.PIPE
    server = subprocess.Popen(command, env=_environment(), stdin=pipe, stdout=pipe, bufsize=0)
    atexit.register(server.communicate)
    return server


def run_script(*argv, timeout=120, cwd="."):
    """Like `run_python` for a script, but a second quicker: JAX has been imported already."""
    if sys.platform != "linux":  # macOS's system libraries do not survive a fork
        return run_python(*argv, timeout=timeout, cwd=cwd)
    server, argv = _fork_server(), list(map(str, argv))
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        request = dict(argv=argv, env=_environment(), cwd=os.path.abspath(cwd))
        request.update(stdout=out.name, stderr=err.name)
        server.stdin.write(json.dumps(request).encode() + b"\n")
        pid, has_ended = int(server.stdout.readline()), False
        try:
            has_ended = bool(select.select([server.stdout], [], [], timeout)[0])
        finally:
            if not has_ended:
                os.kill(pid, signal.SIGKILL)
            status = int(server.stdout.readline())
        done = subprocess.CompletedProcess(argv, status, out.read(), err.read())
    if not has_ended:
        pytest.fail(f"still running after {timeout} s\n{done.stdout}{done.stderr}", pytrace=False)
    return _require_status(done, 0)


def isolated(test):
    """Run a test in a process of its own, which must exit with 0. Parameters must be literals."""

    @functools.wraps(test)
    def in_subprocess(**kwargs):
        script = _TESTS / "support/call_test.py"
        run_script(script, inspect.getfile(test), test.__name__, repr(kwargs))

    return in_subprocess


_STATM = Path("/proc/self/statm")
needs_resident_bytes = pytest.mark.skipif(not _STATM.exists(), reason="needs Linux's /proc")


def resident_bytes():
    # Not ru_maxrss: a child inherits its parent's peak, which would hide any growth.
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
