"""Evaluates a function or a closed form of its derivatives, in double precision on all cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..._arrays import Array, double
from ._duals import Formula, derivative

_CHUNK = 1 << 13  # elements: the formulas' many temporary arrays then stay in the cache
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def closed_form(f: Formula, rules: Sequence[Any], order: Sequence[int], *args: Array) -> Any:
    """`order` counts the derivatives with respect to each argument."""
    positions = [i for i, count in enumerate(order) for _ in range(count)]
    return derivative(rules[positions[0]], positions[1:], *args) if positions else f(*args)


def evaluate(
    formula: Formula, args: Sequence[Array], kinds: str, dtypes: Sequence[np.dtype]
) -> list[Array]:
    """`args` have one shape and dtype. `kinds` has the kind of dtype that each had before."""
    flat = [arg.reshape(-1) for arg in args]
    results = [np.empty(args[0].size, dtype) for dtype in dtypes]

    def fill(part: slice) -> None:
        with np.errstate(all="ignore"):
            found = formula(*(_restored(x[part], kind) for x, kind in zip(flat, kinds)))
            for result, values in zip(results, found if isinstance(found, tuple) else [found]):
                result[part] = values

    _on_all_cores(fill, [slice(i, i + _CHUNK) for i in range(0, args[0].size, _CHUNK)])
    return [result.reshape(args[0].shape) for result in results]


def _restored(x: Array, kind: str) -> Array:
    return double(x) if kind == "c" else x.real.astype(float if kind == "f" else int)


def _on_all_cores(work: Callable[[slice], None], parts: list[slice]) -> None:
    """Threads suffice, since SciPy's loops release the GIL."""
    if len(parts) == 1:
        return work(parts[0])
    with ThreadPoolExecutor(_CORES) as executor:
        try:
            finished = executor.map(work, parts)
        except RuntimeError:  # no executor accepts work once the main thread has ended
            finished = map(work, parts)
        list(finished)  # raises the first error of any part
