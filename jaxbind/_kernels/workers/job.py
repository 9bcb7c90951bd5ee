"""An op's code for one spec, as a worker gets it."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ... import _extension
from ..._base.array_types import DTYPE_CODES, Arrays
from ..code import Code
from ..layout import encode_layout
from ..locking import Locking
from ..row_by_row import LastFailure
from ..spec import KernelSpec

_op_locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_making_lock = threading.Lock()
_last_failure = LastFailure()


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
        gives_nan: A row that fails gives NaN and a message. Otherwise it ends the call.
    """

    code: Code
    spec: KernelSpec
    label: str
    op_id: str
    locking: Locking
    with_markers: bool
    gives_nan: bool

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
            seed_starts=spec.seed_starts,
            on_failure=_last_failure.record if self.gives_nan else None,
            needed=spec.needed,
            unwritten_remedy=code.unwritten_remedy if self.with_markers else "",
            operand_names=spec.operand_names,
        )
        return code.build(traits, spec)

    def row_runner(self, args: Arrays, out: Arrays) -> Callable[[Arrays, str], str | None]:
        """Returns `run(arrays, row_line)` for single rows of these arrays, along their first axis.

        `run` returns the message of a row that gave NaN, and raises RuntimeError if the call must
        end. All that rows share is done here, so that compiling does not count towards a timeout.
        """
        arrays = (*args, *out)
        ranked = [(array.dtype, array.ndim - 1) for array in arrays]
        self.code.prepare(self.spec, ranked[: len(args)], ranked[len(args) :], self.label)
        layout = encode_layout(0, [(dtype, range(rank)) for dtype, rank in ranked])
        codes = [DTYPE_CODES[array.dtype] for array in arrays]
        kernel, n_args = self._kernel, len(args)

        def run(row: Arrays, row_line: str) -> str | None:
            coded = list(zip(codes, row))
            _extension.invoke(kernel, layout, n_args, coded, False, row_line)
            return _last_failure.take()

        return run
