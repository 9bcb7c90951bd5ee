"""What many rows share, such as the function or an unbatched argument. A worker keeps it."""

import collections
import dataclasses
import functools
import hashlib
import io
import pickle
import threading
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.extras import require

SMALL_BYTES = 64 << 10  # costs less to send with every task than to ask whether a worker has it
_KEPT_BYTES = 256 << 20  # in each worker, besides what its latest task needs
_KEPT_PARCELS = 256


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A pickled value.

    Attributes:
        digest: Of the data. It is the value's name in a worker.
        data: None if it was left out, in the hope that the worker has it.
    """

    digest: bytes
    data: bytes | None = dataclasses.field(repr=False)

    @staticmethod
    def of(value: object) -> "Parcel":
        data = pickle.dumps(value, 5) if type(value) is np.ndarray else _with_functions(value)
        return Parcel(hashlib.sha256(data).digest(), data)

    def without(self, held: frozenset[bytes] | None) -> "Parcel":
        """Leaves the data out if its digest is among `held`, or with None if it is large."""
        is_large = len(self.data or b"") > SMALL_BYTES
        is_left_out = is_large if held is None else self.digest in held
        return Parcel(self.digest, None) if is_left_out else self


def _with_functions(value: object) -> bytes:
    stream = io.BytesIO()
    _pickler_class()(stream, protocol=5).dump(value)
    return stream.getvalue()


@functools.cache
def _pickler_class() -> Any:
    base: Any = require("cloudpickle", "workers").Pickler

    class Pickler(base):
        """cloudpickle drops the name of a function's file, and so its lines from tracebacks."""

        def reducer_override(self, value: object) -> Any:
            if not isinstance(value, types.CodeType):
                return super().reducer_override(value)
            return (_code_in_file, (value.co_filename, *base.dispatch_table[type(value)](value)))

    return Pickler


def _code_in_file(file: str, make: Any, args: Sequence[Any]) -> types.CodeType:
    return make(*args).replace(co_filename=file)


class Shelf:
    """A worker's opened parcels. The least recently used go first."""

    def __init__(self) -> None:
        self._kept: collections.OrderedDict[bytes, tuple[Any, int]] = collections.OrderedDict()
        self._lock = threading.RLock()

    def digests(self) -> frozenset[bytes]:
        with self._lock:
            return frozenset(self._kept)

    def open(self, items: Sequence[Any]) -> list[Any] | None:
        """The items, with each parcel's value in its place. None if data is lacking."""
        parcels = [item for item in items if isinstance(item, Parcel)]
        with self._lock:
            if any(each.data is None and each.digest not in self._kept for each in parcels):
                return None
            for each in parcels:
                if each.digest not in self._kept and each.data is not None:
                    self._kept[each.digest] = (pickle.loads(each.data), len(each.data))
                self._kept.move_to_end(each.digest)
            self._drop_old(len({each.digest for each in parcels}))
            return [self._kept[x.digest][0] if isinstance(x, Parcel) else x for x in items]

    def forget(self, items: Sequence[Any]) -> None:
        """Drops the values of those items that are parcels."""
        with self._lock:
            for item in items:
                if isinstance(item, Parcel):
                    self._kept.pop(item.digest, None)

    def _drop_old(self, n_in_use: int) -> None:
        old = list(self._kept.items())[: len(self._kept) - n_in_use]
        total = sum(size for _, (_, size) in old)
        for digest, (_, size) in old:
            if total <= _KEPT_BYTES and len(self._kept) <= _KEPT_PARCELS:
                return
            del self._kept[digest]
            total -= size
