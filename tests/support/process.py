"""Run what may crash, hang or need a fresh interpreter in a process of its own."""

import functools
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxbind

_TESTS = Path(__file__).parents[1]
_CALL_TEST = """
import ast, runpy, sys
conftest, path, name, kwargs = sys.argv[1:]
runpy.run_path(conftest)
test = runpy.run_path(path)[name].__wrapped__
del test.__globals__["__spec__"]  # it is None, at which a traceback warns on Python 3.15
test(**ast.literal_eval(kwargs))
"""


def run_python(*argv, timeout=120, env=None, cwd=None, status=0, path=()):
    """Run `python *argv` on the jaxbind under test, check its exit status, and return it."""
    path = os.pathsep.join(map(str, [Path(jaxbind.__file__).parents[1], _TESTS, *path]))
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-X", "faulthandler", *map(str, argv)],
            env={**os.environ, "PYTHONPATH": path, **(env or {})},
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
            check=False,
        )
    except subprocess.TimeoutExpired as hung:
        output = (hung.stdout or b"") + (hung.stderr or b"")
        pytest.fail(f"still running after {timeout} s\n{output.decode()}", pytrace=False)
    if done.returncode != status:
        pytest.fail(f"exit status {done.returncode}\n{done.stdout}{done.stderr}", pytrace=False)
    return done


def isolated(test):
    """Run a test in a new interpreter, which must exit with 0. Parameters must be literals."""

    @functools.wraps(test)
    def in_subprocess(**kwargs):
        path = inspect.getfile(test)
        run_python("-c", _CALL_TEST, _TESTS / "conftest.py", path, test.__name__, repr(kwargs))

    return in_subprocess


_STATM = Path("/proc/self/statm")
needs_resident_bytes = pytest.mark.skipif(not _STATM.exists(), reason="needs Linux's /proc")


def resident_bytes():
    # Not ru_maxrss: a child inherits its parent's peak, which would hide any growth.
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
