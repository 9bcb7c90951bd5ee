"""The cores and the open files that worker processes need."""

import os
import resource

from ...._base.extras import require

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)

_SPARE_FILES = 64


def count_cores() -> int:
    """Those that this process may use, in a container or under Slurm too."""
    require("psutil", "workers")  # or its lack would show only at the first call
    return require("loky", "workers").cpu_count()


def environment_variables(threads: int) -> dict[str, str]:
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",  # a function that calls JAX must not claim the GPU's memory
        "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # or loky would replace a process behind our back
    }
    for name in THREAD_VARIABLES:
        asked = os.environ.get(name) or os.environ.get("OMP_NUM_THREADS", "")
        is_fewer = asked.isdecimal() and 0 < int(asked) < threads
        environment[name] = asked if is_fewer else str(threads)
    return environment


def make_room_for_files() -> None:
    """Raises the soft limit of open files, up to the hard limit, if this process is close to it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = require("psutil", "workers").Process().num_fds() + _SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
