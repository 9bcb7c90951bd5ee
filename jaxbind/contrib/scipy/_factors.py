"""Sparse LU factors, kept so that a solve and its derivatives share one factorisation."""

import atexit
import functools
import os
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxbind._base.extras import require

from .._arrays import double

scipy_sparse = require("scipy.sparse", "scipy")
sparse_linalg = require("scipy.sparse.linalg", "scipy")

# The latest factors are kept, whatever their size.
MAX_MATRICES, MAX_BYTES = 32, 512 << 20
_MAX_GROWTH = 0.01 / np.finfo(np.float64).eps  # beyond it, not two digits of a solution are right

_cache: OrderedDict[tuple[Any, ...], tuple[Any, int]] = OrderedDict()


def assemble(data: np.ndarray, rows: np.ndarray, columns: np.ndarray, n: int) -> Any:
    """In double precision, with duplicates summed."""
    return scipy_sparse.csc_array((double(data), (rows, columns)), shape=(n, n))


def solve(*arrays: np.ndarray, **options: Any) -> np.ndarray:
    """The op's lock keeps two calls from starting two threads."""
    return _owner().run(functools.partial(_solve, *arrays, **options))


class _Owner:
    """The one thread that makes and drops all factors.

    SuperLU never frees factors that die on another thread than made them, and XLA has many threads.
    An executor would not do, since it refuses work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="jaxbind spsolve", daemon=True)
        self._thread.start()
        # If a thread's state is destroyed before its factors, SciPy leaves a stray TypeError.
        atexit.register(self._drop_factors)
        os.register_at_fork(before=self._drop_factors, after_in_child=_owner.cache_clear)

    def run(self, job: Callable[[], Any]) -> Any:
        result: Future[Any] = Future()
        jobs = [job]  # to be emptied, since XLA's buffers must not be held once the result is set
        self._jobs.put((result, jobs))
        return result.result()

    def _drop_factors(self) -> None:
        if self._thread.is_alive():
            self.run(_cache.clear)

    def _serve(self) -> None:
        while True:
            result, jobs = self._jobs.get()
            try:
                result.set_result(jobs.pop()())
            except Exception as error:
                result.set_exception(error.with_traceback(None))  # its frames hold factors
            del result


_owner = functools.cache(_Owner)


def _solve(
    data: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    b: np.ndarray,
    *,
    transposed: bool,
    permc_spec: str | None,
) -> np.ndarray:
    if not np.isfinite(data).all():
        return np.full_like(b, np.nan)
    key = (len(b), permc_spec, data.dtype, data.tobytes(), rows.tobytes(), columns.tobytes())
    if (entry := _cache.pop(key, None)) is None:
        factors = _factorise(assemble(data, rows, columns, len(b)), permc_spec)
        size = factors.nnz * (double(data[:0]).itemsize + 4) + sum(map(len, key[-3:]))
        entry = factors, size
    while _cache and (
        len(_cache) >= MAX_MATRICES or entry[1] + sum(n for _, n in _cache.values()) > MAX_BYTES
    ):
        _cache.popitem(last=False)
    _cache[key] = entry
    by_columns = functools.partial(entry[0].solve, trans="T" if transposed else "N")
    if np.iscomplexobj(b) and not np.iscomplexobj(data):
        return by_columns(b.real) + 1j * by_columns(b.imag)
    return by_columns(b)


def _factorise(matrix: Any, permc_spec: str | None) -> Any:
    try:
        factors = sparse_linalg.splu(matrix, permc_spec=permc_spec)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
    else:
        if _is_regular(matrix, factors):
            return factors
    raise np.linalg.LinAlgError(
        "spsolve: the matrix is singular to double precision. Remove its null space, for instance "
        "with a boundary condition, or add a multiple of the identity."
    )


def _is_regular(matrix: Any, factors: Any) -> bool:
    """SuperLU notices only a pivot that is exactly zero, and rounding seldom leaves one.

    This is a power iteration for the condition number under the best scaling of rows and columns.
    A matrix that is not badly scaled passes in the first step.
    """
    magnitudes, rng = abs(matrix), np.random.default_rng(0)
    sizes = magnitudes.sum(axis=1)
    for _ in range(3):
        grown = magnitudes @ abs(factors.solve(sizes * rng.uniform(0, 2, len(sizes))))
        if np.all(grown / _MAX_GROWTH < sizes):
            return True
        sizes = grown
    return False
