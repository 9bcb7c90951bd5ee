"""Runs one role of an op on many points at once, for a kernel such as a numerical method."""

import threading

import numpy as np

from .._base.array_types import Arrays
from .definition import Definition
from .layout import invoke
from .row_by_row import run_rows
from .spec import KernelSpec


class BatchRunner:
    """Runs points as a `vmap` would: on the op's workers, by its `batching`, or on threads."""

    def __init__(self, definition: Definition, spec: KernelSpec) -> None:
        self._spec = spec.replace(batch_axes=None, n_levels=1 if definition.workers else 0)
        takes_batches = not (definition.code_for(self._spec).takes_one_row or spec.keys)
        self._batching = definition.batching if takes_batches else "sequential"
        self._running = threading.RLock()
        # The kernels report to this dict and not to a method, since a kernel that referred to its
        # owner could never be freed.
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
        with self._running:
            self._failures.clear()
            if self._spec.n_levels:
                invoke(self._kernel, args, out)
            elif not self._run_as_batch(args, out):
                self._failures.clear()
                run_rows(self._kernel, args, out, (len(out[0]),), with_label=True)
            return self._failures.copy()

    def _run_as_batch(self, args: Arrays, out: Arrays) -> bool:
        """Whether the code takes batches, and has computed all the points in one call."""
        count = len(out[0])
        if self._batching == "sequential" or count <= 1:
            return False
        full = [np.broadcast_to(x, (count, *x.shape[1:])) for x in args]
        start = self._spec.n_primals + self._spec.n_results
        given = [*args[:start], *full[start:]] if self._batching != "broadcast_all" else full
        if all(len(x) == 1 for x in given):  # nothing would show how many points there are
            given = full
        invoke(self._batch_kernel, given, out)
        return not self._failures
