"""An op's code for one spec, as a worker gets it."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES
from ..code import Code
from ..layout import encode_layout
from ..locking import Locking
from ..spec import KernelSpec

Arrays = Sequence[np.ndarray]

_op_locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_making_lock = threading.Lock()
_failure = threading.local()


@dataclasses.dataclass
class Job:
    """What a worker needs to build the kernel that would have run without workers.

    Attributes:
        code: The op's own.
        spec: For one row.
        label: Starts every message.
        op_id: The same in all the jobs of an op.
        locking: It holds within each process, which matters to workers that are threads.
        with_markers: Whether to look for outputs that were left unwritten.
    """

    code: Code
    spec: KernelSpec
    label: str
    op_id: str
    locking: Locking
    with_markers: bool

    @functools.cached_property
    def op_lock(self) -> Any:
        """Held while rows run. None if they may overlap."""
        with _making_lock:
            lock = _op_locks.setdefault(self.op_id, threading.Lock())
        return lock if self.locking is Locking.OP else None

    @functools.cached_property
    def _kernel(self) -> _extension.Kernel:
        code, spec = self.code, self.spec
        traits = _extension.KernelTraits(
            label=self.label,
            locks=[code.lock] if code.lock and self.locking is not Locking.NONE else [],
            parallel_rows=False,
            seed_starts=spec.seed_starts,
            stall_warning="",
            on_failure=_record_failure,
            needed=spec.needed,
            unwritten_remedy=code.unwritten_remedy if self.with_markers else "",
            on_device=False,
            operand_names=spec.operand_names,
        )
        return code.build(traits, spec)

    def for_rows_of(self, args: Arrays, out: Arrays) -> "RowKernel":
        """Each array has a leading axis of rows. Compiles what needs it, before any clock runs."""
        arrays = (*args, *out)
        ranked = [(array.dtype, array.ndim - 1) for array in arrays]
        self.code.prepare(self.spec, ranked[: len(args)], ranked[len(args) :], self.label)
        layout = encode_layout(0, [(dtype, range(rank)) for dtype, rank in ranked])
        codes = [DTYPE_CODES[array.dtype] for array in arrays]
        return RowKernel(self._kernel, layout, len(args), codes)


@dataclasses.dataclass(frozen=True)
class RowKernel:
    """`layout.invoke`, less all that is the same for each row."""

    kernel: _extension.Kernel
    layout: Sequence[int]
    n_args: int
    dtype_codes: Sequence[int]

    def run(self, arrays: Arrays) -> str | None:
        """Returns the message if the row failed. Raises RuntimeError for a broken contract."""
        coded = list(zip(self.dtype_codes, arrays))
        _extension.invoke(self.kernel, self.layout, self.n_args, coded)
        return vars(_failure).pop("message", None)


def _record_failure(row: int, message: str) -> None:
    _failure.message = message
