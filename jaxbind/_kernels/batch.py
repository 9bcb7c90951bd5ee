"""Runs one role of an op on many points at once, for a kernel such as a numerical method."""

import threading

import numpy as np

from .._base.array_types import Arrays
from .definition import Definition
from .layout import invoke
from .row_by_row import BatchOrRows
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
        failures: dict[int, str] = {}
        for_batch = for_rows = definition.build(self._spec, on_failure=failures.__setitem__)
        if callable(self._batching):
            batched = self._spec.replace(batch_rank=1)
            for_batch = definition.build(batched, on_failure=failures.__setitem__)
        # To the extension, a whole batch is row 0.
        self._kernels = BatchOrRows(for_batch, for_rows, lambda: failures.pop(0, None), True)
        self._failures = failures

    def __call__(self, args: Arrays, out: Arrays) -> dict[int, str]:
        """Fills `out`, and returns the message of each point that failed and gave NaN.

        Every array has one leading axis for the points. An argument that is the same at all of
        them may have size 1 there. A broken contract, such as a wrong shape, raises.
        """
        count = len(out[0])
        with self._running:
            self._failures.clear()
            if self._spec.n_levels:
                invoke(self._kernels.for_rows, args, out)
            else:
                self._kernels.run(args, out, (count,), self._as_batch(args, count))
            return self._failures.copy()

    def _as_batch(self, args: Arrays, count: int) -> Arrays | None:
        """The operands as the code's `batching` promises them, or None if it takes single rows."""
        if self._batching == "sequential" or count <= 1:
            return None
        full = [np.broadcast_to(x, (count, *x.shape[1:])) for x in args]
        start = self._spec.n_primals + self._spec.n_results
        given = [*args[:start], *full[start:]] if self._batching != "broadcast_all" else full
        # If no operand had the full size, the code could not tell how many points there are.
        return full if all(len(x) == 1 for x in given) else given
