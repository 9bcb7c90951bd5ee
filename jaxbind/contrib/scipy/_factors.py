"""Sparse LU factors, kept so that a solve and its derivatives share one factorisation."""

import functools
from typing import Any

import numpy as np

from jaxbind._base.bounded_cache import BoundedCache
from jaxbind._base.extras import require
from jaxbind._base.owner_thread import OwnerThread

from .._arrays import double
from ._regularity import require_regular, singular

scipy_sparse = require("scipy.sparse", "scipy")
sparse_linalg = require("scipy.sparse.linalg", "scipy")

_store: BoundedCache[Any] = BoundedCache(max_count=32, max_bytes=512 << 20)
_owner = OwnerThread(_store, "jaxbind spsolve")


def assemble(data: np.ndarray, rows: np.ndarray, columns: np.ndarray, n: int) -> Any:
    """In double precision, with duplicates summed."""
    return scipy_sparse.csc_array((double(data), (rows, columns)), shape=(n, n))


def solve(*arrays: np.ndarray, **options: Any) -> np.ndarray:
    return _owner.run(functools.partial(_solve, *arrays, **options))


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
    if (factors := _store.find(key)) is None:
        factors = _factorise(data, rows, columns, len(b), permc_spec)
        size = factors.nnz * (double(data[:0]).itemsize + 4) + sum(map(len, key[-3:]))
        _store.add(key, factors, size)
    by_columns = functools.partial(factors.solve, trans="T" if transposed else "N")
    if np.iscomplexobj(b) and not np.iscomplexobj(data):
        return by_columns(b.real) + 1j * by_columns(b.imag)
    return by_columns(b)


def _factorise(
    data: np.ndarray, rows: np.ndarray, columns: np.ndarray, n: int, permc_spec: str | None
) -> Any:
    matrix = assemble(data, rows, columns, n)
    try:
        factors = sparse_linalg.splu(matrix, permc_spec=permc_spec)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        raise singular("spsolve") from None

    def assembled(entries: np.ndarray) -> Any:
        return matrix if entries is data else assemble(entries, rows, columns, n)

    require_regular("spsolve", data, assembled, factors.solve)
    return factors
