"""Pickled values that many rows share, such as the function. Each worker caches them."""

import dataclasses
import hashlib
import pickle
from collections.abc import Sequence
from typing import Any

from ..._base.bounded_cache import BoundedCache
from .pickling import Reference, pickled

SMALL_BYTES = 64 << 10  # costs less to send with every task than to ask whether a worker has it
_KEPT_BYTES = 256 << 20  # in each worker, besides what its latest task needs
_KEPT_PAYLOADS = 256


@dataclasses.dataclass(frozen=True)
class Payload:
    """A pickled value.

    Attributes:
        digest: Of the data. It is the value's name in a worker.
        nbytes: The size of the data.
        data: None if it was left out, in the hope that the worker has it.
    """

    digest: bytes
    nbytes: int
    data: bytes | None = dataclasses.field(repr=False)

    @staticmethod
    def of(value: object, references: list[Reference] | None = None) -> "Payload":
        """`references` gets the functions, classes and modules in the value."""
        data = pickled(value, references)
        return Payload(hashlib.sha256(data).digest(), len(data), data)

    def without(self, held: frozenset[bytes] | None) -> "Payload":
        """Leaves the data out if its digest is among `held`, or with None if it is large."""
        is_left_out = self.nbytes > SMALL_BYTES if held is None else self.digest in held
        return dataclasses.replace(self, data=None) if is_left_out else self


class PayloadCache(BoundedCache[Any]):
    """The values that a worker has unpickled, by the digest of their payloads."""

    def open(self, items: Sequence[Any]) -> list[Any] | None:
        """The items, with each payload's value in its place. None if data is lacking."""
        payloads = {item.digest: item for item in items if isinstance(item, Payload)}
        with self._writing:
            values = {digest: self.find(digest) for digest in payloads}
            self.max_count = max(_KEPT_PAYLOADS, len(payloads))
            self.max_bytes = _KEPT_BYTES + sum(each.nbytes for each in payloads.values())
            for digest, each in payloads.items():
                if values[digest] is None:
                    if each.data is None:
                        return None
                    values[digest] = self.add(digest, pickle.loads(each.data), each.nbytes)
            self.make_room(0, 0)  # the limits may be lower than they were for the previous task
        return [values[x.digest] if isinstance(x, Payload) else x for x in items]

    def forget(self, items: Sequence[Any]) -> None:
        """Drops the values of those items that are payloads."""
        for item in items:
            if isinstance(item, Payload):
                self.pop(item.digest)
