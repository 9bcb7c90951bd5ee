"""A bounded cache that its owner's garbage collection frees."""

import dataclasses
import itertools
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

CAPACITY = 1024


@dataclasses.dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    last_use: int


class BoundedCache(Generic[V]):
    """Forgets the entry that has gone unused for longest when it is full."""

    def __init__(self) -> None:
        # Each value has a stamp of its last use, since moving it would hash its key again.
        self._entries: dict[Hashable, _Entry[V]] = {}
        self._clock, self._writing = itertools.count(), threading.RLock()

    def find(self, key: Hashable) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._clock)
        return entry.value

    def add(self, key: Hashable, value: V) -> V:
        """Returns the value that is kept, which another thread may have added first."""
        with self._writing:
            if len(self._entries) >= CAPACITY:
                del self._entries[min(self._entries.items(), key=lambda item: item[1].last_use)[0]]
            return self._entries.setdefault(key, _Entry(value, next(self._clock))).value
