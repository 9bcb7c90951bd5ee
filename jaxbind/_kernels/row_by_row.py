"""Serves a call that brings a whole `vmap` to code that does not take all rows itself.

Under `on_error="nan"`, code that takes batches gets such calls, so that one bad row need not spoil
the rest. So does any code in a program that was exported from an op with workers.
"""

import threading
from collections.abc import Callable

import numpy as np

from .. import _extension
from .._base.array_types import Arrays, is_inexact
from .._base.errors import Refusal
from .code import OnFailure
from .dispatching import dispatching_kernel
from .layout import LACKING, encode_layout, invoke
from .spec import KernelSpec


class LastFailure(threading.local):
    """`record` is the `on_failure` of a kernel that runs one row. Each thread sees only its own."""

    def record(self, row: int, message: str) -> None:
        self.message = message

    def take(self) -> str | None:
        return vars(self).pop("message", None)


def run_rows(
    kernel: _extension.Kernel, args: Arrays, out: Arrays, shape: tuple[int, ...], with_label: bool
) -> None:
    """Runs the rows one by one, for code that takes no batch or has failed on the whole batch.

    A batch that fails does not say which rows are at fault. Running them singly finds those, and
    computes the others. The arrays' leading axes broadcast to `shape`.
    """

    def view(array: np.ndarray) -> list[int]:
        levels = [i if array.shape[i] == size else LACKING for i, size in enumerate(shape)]
        return [*levels, *range(len(shape), array.ndim)]

    def is_narrow_sum(array: np.ndarray) -> bool:
        return array.itemsize < 4 and LACKING in view(array) and is_inexact(array.dtype)

    layout = encode_layout(len(shape), [(x.dtype, view(x)) for x in (*args, *out)])
    written = [np.empty(x.shape, np.float32) if is_narrow_sum(x) else x for x in out]
    invoke(kernel, args, written, layout, with_label)
    for array, values in zip(out, written):
        if values is not array:
            array[...] = values


class RowByRow:
    """`build(on_failure)` makes the code's kernel. `batching` is how the code takes a batch."""

    def __init__(
        self,
        build: Callable[[OnFailure | None], _extension.Kernel],
        spec: KernelSpec,
        batching: object,
        on_failure: OnFailure | None,
        label: str,
    ) -> None:
        self._spec, self._batching, self._label = spec, batching, label
        self._failure = LastFailure()
        self._for_rows = build(on_failure)
        self._for_batch = build(self._failure.record)

    def kernel(self) -> _extension.Kernel:
        return dispatching_kernel(self._label, self._spec, self._run)

    def _run(self, out: Arrays, args: Arrays) -> None:
        n = self._spec.n_levels
        shape = np.broadcast_shapes(*(array.shape[:n] for array in (*args, *out)))
        try:
            if not self._run_as_batch(out, args, shape):
                run_rows(self._for_rows, args, out, shape, with_label=False)
        except RuntimeError as error:
            raise Refusal(str(error)) from None

    def _run_as_batch(self, out: Arrays, args: Arrays, shape: tuple[int, ...]) -> bool:
        spec, n = self._spec, len(shape)
        if self._batching == "broadcast_all":
            must_be_full = [*args, *out]
        elif self._batching == "expand_dims":
            seeds = args[spec.n_primals + spec.n_results :]
            must_be_full = [*(seeds if spec.role.is_reverse else ()), *out]
        else:
            return False
        if any(array.shape[:n] != shape for array in must_be_full):
            return False
        invoke(self._for_batch, args, out, with_label=False)
        return self._failure.take() is None
