"""Counts instructions with Valgrind's callgrind. Unlike a time, the count ignores other programs.

In a process that `launcher` starts, `clock` advances by a nanosecond for each instruction of any
thread. So the same samplers serve for times and for counts.
"""

import ctypes
import functools
import itertools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

PROFILES = Path(__file__).parents[2] / "build" / "callgrind"
_LIBRARY = PROFILES / "requests.so"
_SWITCH = "JAXBIND_COUNT_INSTRUCTIONS"
_REQUESTS = """
#include <valgrind/callgrind.h>
void restart(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void dump(void) { CALLGRIND_DUMP_STATS; }
"""


@functools.cache
def launcher() -> list[str]:
    """The words to put before a command. Each reading of the clock leaves a profile."""
    if not shutil.which("valgrind"):
        raise SystemExit("--instructions needs Valgrind.")
    shutil.rmtree(PROFILES, ignore_errors=True)
    PROFILES.mkdir(parents=True)
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(_LIBRARY)]
    subprocess.run(build, input=_REQUESTS, text=True, check=True)
    # Counting begins at the first reading, since importing JAX under it would take minutes.
    options = ["--quiet", "--instr-atstart=no", f"--callgrind-out-file={PROFILES}/%p"]
    return ["env", f"{_SWITCH}=1", "PYTHONHASHSEED=0", "valgrind", "--tool=callgrind", *options]


class _InstructionClock:
    def __init__(self) -> None:
        self._requests = ctypes.CDLL(str(_LIBRARY))
        self._dumps, self._total = itertools.count(1), 0

    def __call__(self) -> float:
        self._requests.dump()
        profile = (PROFILES / f"{os.getpid()}.{next(self._dumps)}").read_bytes()
        self._total += int(re.findall(rb"^totals: (\d+)", profile, re.M)[-1])
        self._requests.restart()  # so that reading the profile is not counted
        return self._total * 1e-9


clock = _InstructionClock() if _SWITCH in os.environ else time.perf_counter
