"""Sparse LU factors, kept so that a solve and its derivatives share one factorisation."""

import functools
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxbind._extras import require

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
    """SuperLU never frees factors that die on another thread than made them, and XLA has many."""
    result: Future[np.ndarray] = Future()
    _jobs().put((result, functools.partial(_solve, *arrays, **options)))
    return result.result()


@functools.cache
def _jobs() -> queue.SimpleQueue[Any]:
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            _run(*jobs.get())

    # Not an executor, which refuses work once the main thread has ended.
    threading.Thread(target=serve, name="jaxbind spsolve", daemon=True).start()
    return jobs


def _run(result: Future[np.ndarray], job: Callable[[], np.ndarray]) -> None:
    try:
        result.set_result(job())
    except Exception as error:
        result.set_exception(error.with_traceback(None))  # its frames hold factors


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
        if _growth(matrix, factors) < _MAX_GROWTH:
            return factors
    raise np.linalg.LinAlgError(
        "spsolve: the matrix is singular to double precision. Remove its null space, for instance "
        "with a boundary condition, or add a multiple of the identity."
    )


def _growth(matrix: Any, factors: Any) -> float:
    """A bound on the condition number from below, which scaling rows or columns does not raise.

    SuperLU notices only a pivot that is exactly zero, and rounding seldom leaves one.
    """
    magnitudes = abs(matrix)
    row_sizes = magnitudes.sum(axis=1)
    probe = row_sizes * np.random.default_rng(0).uniform(0, 2, len(row_sizes))
    return float(np.max(magnitudes @ abs(factors.solve(probe)) / row_sizes))
