"""The keywords for slow or unreliable code: `workers`, `on_error` and `timeout`."""

import concurrent.futures
import math
import numbers
import threading
import warnings

from .._base.errors import FailedCallWarning, Refusal
from .._kernels.code import OnFailure
from .._kernels.definition import Definition
from .._kernels.workers.executor_pool import ExecutorPool
from .._kernels.workers.pool import Pool
from .._kernels.workers.pooled_code import Workers, parcel_of
from .._kernels.workers.process import count_cores
from .._kernels.workers.process_pool import ProcessPool

WorkersOption = int | concurrent.futures.Executor | None

MAX_PROCESSES = 1024


def configure(
    definition: Definition,
    workers: WorkersOption,
    on_error: str,
    timeout: float | None,
    also_sent: object = None,
) -> None:
    label = definition.label
    if not isinstance(on_error, str) or on_error not in ("raise", "nan"):
        raise ValueError(f'{label}: on_error must be "raise" or "nan", not {on_error!r}.')
    if timeout is not None and not (_is_number(timeout, numbers.Real) and 0 < timeout < math.inf):
        raise ValueError(f"{label}: timeout must be a positive number of seconds, not {timeout!r}.")
    has_workers = workers is not None or timeout is not None
    if (has_workers or on_error == "nan") and any("cuda" in c for c in definition.given.values()):
        raise ValueError(
            f'{label} has a GPU kernel, but workers, timeout and on_error="nan" are for code on '
            "the host. Leave them out, or bind a host function."
        )
    if on_error == "nan":
        definition.on_failure = _warning_once()
    if not has_workers:
        return
    try:
        pool = _pool(1 if workers is None else workers, timeout, label)
        if not pool.shares_memory:
            parcel_of((definition.given_codes(), also_sent))
    except Refusal as refusal:
        raise ValueError(f"{label} {refusal}") from None
    definition.workers = Workers(pool, label, definition.locking)


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _pool(workers: int | concurrent.futures.Executor, timeout: float | None, label: str) -> Pool:
    if isinstance(workers, concurrent.futures.Executor):
        if timeout is not None:
            raise ValueError(
                f"{label}: timeout ends a row's process, so it needs jaxbind's own. Pass a number "
                "as workers=, or keep the executor and limit the time inside the function."
            )
        return ExecutorPool(workers)
    if not _is_number(workers, numbers.Integral):
        raise TypeError(
            f"{label}: workers must be a number of processes or a concurrent.futures.Executor, "
            f"not {workers!r}. For Dask, pass client.get_executor()."
        )
    if not (workers == -1 or 1 <= workers <= MAX_PROCESSES):
        raise ValueError(
            f"{label}: workers must be from 1 to {MAX_PROCESSES}, or -1 for one process on each "
            f"core, not {workers}. For more, pass a cluster's executor."
        )
    size = count_cores() if workers == -1 else int(workers)
    return ProcessPool(size, None if timeout is None else float(timeout))


def _warning_once() -> OnFailure:
    unused = threading.Lock()

    def warn(row: int, message: str) -> None:
        if unused.acquire(blocking=False):
            text = f"{message}\nThat row gives NaN. Later failures of this op do too, in silence."
            warnings.warn(text, FailedCallWarning, stacklevel=1)

    return warn
