"""Serves a call that brings a whole `vmap` to code that does not take all rows itself.

Under `on_error="nan"`, code that takes batches gets such calls, so that one bad row need not spoil
the rest. So does any code in a program that was exported from an op with workers.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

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


class BatchOrRows(NamedTuple):
    """Tries a whole batch, and runs the rows one by one if that fails or is not possible.

    A batch that fails does not say which rows are at fault. Running them singly finds those, and
    computes the others.

    Attributes:
        take_failure: Returns the message that `for_batch` has just reported, or None.
        with_label: As for `invoke`.
    """

    for_batch: _extension.Kernel
    for_rows: _extension.Kernel
    take_failure: Callable[[], str | None]
    with_label: bool

    def run(self, args: Arrays, out: Arrays, shape: tuple[int, ...], batch: Arrays | None) -> None:
        """The arrays' leading axes broadcast to `shape`. `batch` has the operands of a batch."""
        if batch is not None:
            invoke(self.for_batch, batch, out, with_label=self.with_label)
            if self.take_failure() is None:
                return

        def view(array: np.ndarray) -> list[int]:
            levels = [i if array.shape[i] == size else LACKING for i, size in enumerate(shape)]
            return [*levels, *range(len(shape), array.ndim)]

        def is_narrow_sum(array: np.ndarray) -> bool:
            return array.itemsize < 4 and LACKING in view(array) and is_inexact(array.dtype)

        layout = encode_layout(len(shape), [(x.dtype, view(x)) for x in (*args, *out)])
        written = [np.empty(x.shape, np.float32) if is_narrow_sum(x) else x for x in out]
        invoke(self.for_rows, args, written, layout, self.with_label)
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
        failure = LastFailure()
        self._kernels = BatchOrRows(build(failure.record), build(on_failure), failure.take, False)

    def kernel(self) -> _extension.Kernel:
        return dispatching_kernel(self._label, self._spec, self._run)

    def _run(self, out: Arrays, args: Arrays) -> None:
        n = self._spec.n_levels
        shape = np.broadcast_shapes(*(array.shape[:n] for array in (*args, *out)))
        try:
            self._kernels.run(args, out, shape, args if self._is_batch(out, args, shape) else None)
        except RuntimeError as error:
            raise Refusal(str(error)) from None

    def _is_batch(self, out: Arrays, args: Arrays, shape: tuple[int, ...]) -> bool:
        """Whether the arrays have the shapes that the code's `batching` promises it."""
        spec = self._spec
        if self._batching == "broadcast_all":
            must_be_full = [*args, *out]
        elif self._batching == "expand_dims":
            seeds = args[spec.n_primals + spec.n_results :]
            must_be_full = [*(seeds if spec.role.is_reverse else ()), *out]
        else:
            return False
        return all(array.shape[: len(shape)] == shape for array in must_be_full)
