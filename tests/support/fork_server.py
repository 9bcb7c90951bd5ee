"""Imports JAX once, and then forks a process for each script that a test wants to run.

Importing JAX takes a second, which is most of the time of a test in a process of its own. The
server starts no backend and does not import jaxbind. Unlike a child of `multiprocessing`, its child
goes through Python's usual shutdown, so a crash at exit still shows in its status.

Each line on standard input is a request. The answers are the child's pid, and then its status.
"""

import gc
import json
import os
import sys
import types
from pathlib import Path

import jax  # noqa: F401
import pytest  # noqa: F401


def wait_for_request():
    """Returns only in a child."""
    gc.freeze()  # or each child's garbage collector would go through all that was imported
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def run(argv, env, cwd, stdout, stderr):
    for number, path in enumerate([os.devnull, stdout, stderr]):
        with open(path, "r+") as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = argv
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = argv[0]
    exec(compile(Path(argv[0]).read_bytes(), argv[0], "exec"), vars(main))


if __name__ == "__main__":
    run(**wait_for_request())
