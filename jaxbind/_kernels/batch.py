"""Runs one role of an op on many points at once, for a kernel such as a numerical method."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from .definition import Definition
from .layout import LACKING, encode_layout, invoke
from .spec import KernelSpec

Arrays = Sequence[np.ndarray]


class BatchRunner:
    """As a `vmap` would: on the op's workers, by its `batching`, or on threads if it may."""

    def __init__(self, definition: Definition, spec: KernelSpec) -> None:
        self._spec = spec.replace(batch_axes=None, n_levels=1 if definition.workers else 0)
        takes_batches = not (definition.code_for(self._spec).takes_one_row or spec.keys)
        self._batching = definition.batching if takes_batches else "sequential"
        self._running = threading.RLock()
        # Not a method: a kernel that referred to its owner could never be freed.
        self._failures: dict[int, str] = {}
        self._kernel = definition.build(self._spec, on_failure=self._failures.__setitem__)
        self._batch_kernel = self._kernel
        if callable(self._batching):
            batched = self._spec.replace(batch_rank=1)
            self._batch_kernel = definition.build(batched, on_failure=self._failures.__setitem__)

    def __call__(self, args: Arrays, out: Arrays) -> dict[int, str]:
        """Fills `out`, and returns the message of each point that failed and gave NaN.

        Every array has one leading axis for the points. An argument that is the same at all of
        them may have size 1 there. A broken contract, such as a wrong shape, raises.
        """
        if self._spec.n_levels:
            with self._collecting() as failures:
                invoke(self._kernel, args, out)
            return failures
        count = len(out[0])
        if self._batching != "sequential" and count > 1:
            full = [np.broadcast_to(x, (count, *x.shape[1:])) for x in args]
            start = self._spec.n_primals + self._spec.n_results
            given = [*args[:start], *full[start:]] if self._batching != "broadcast_all" else full
            if all(len(x) == 1 for x in given):  # nothing would show how many points there are
                given = full
            with self._collecting() as failures:
                invoke(self._batch_kernel, given, out)
            if not failures:
                return {}
        # Point by point, which also finds those that failed a whole batch.
        views = [[0 if len(x) == count else LACKING, *range(1, x.ndim)] for x in (*args, *out)]
        layout = encode_layout(1, zip([x.dtype for x in (*args, *out)], views))
        with self._collecting() as failures:
            invoke(self._kernel, args, out, layout)
        return failures

    @contextlib.contextmanager
    def _collecting(self) -> Iterator[dict[int, str]]:
        collected: dict[int, str] = {}
        with self._running:
            try:
                yield collected
            finally:
                collected.update(self._failures)
                self._failures.clear()
