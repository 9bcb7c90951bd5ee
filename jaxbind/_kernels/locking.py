"""Which kernels may run at the same time. csrc/core/threads/lock.h takes the locks chosen here."""

import enum
from collections.abc import Iterable

from .. import _extension
from .code import Code


class Locking(enum.Enum):
    """The values are those of `thread_safe=`."""

    OP = False  # an op's kernels never overlap, nor do those of one native library
    LIBRARY = None  # only those of one native library are kept apart
    NONE = True  # all may overlap, and rows spread over threads

    def locks(
        self, op_lock: _extension.Lock, code: Code, siblings: Iterable[Code]
    ) -> list[_extension.Lock]:
        """What a kernel of `code` holds while it runs. `siblings` is all the code of its op."""
        library = [code.lock] if code.lock and self is not Locking.NONE else []
        # Then the library's lock keeps the op's kernels apart too, and a second would cost time.
        is_one_library = library and all(each.lock is code.lock for each in siblings)
        return [op_lock, *library] if self is Locking.OP and not is_one_library else library
