"""A cache that drops its least recently used entries, and is freed together with its owner."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

V = TypeVar("V")

CAPACITY = 1024


@dataclasses.dataclass(slots=True)
class _Entry(Generic[V]):
    """`added` and `last_use` are readings of the cache's counter, which only goes up."""

    value: V
    nbytes: int
    added: int
    last_use: int


class BoundedCache(Generic[V]):
    """Several threads may use it at once. No value may be None.

    Attributes:
        max_count: The most entries that it keeps. By default `CAPACITY`.
        max_bytes: The most bytes that it keeps. The newest entry is kept even if it is larger.
        nbytes: The sum of the sizes that were given to `add`.
    """

    def __init__(self, max_count: int | None = None, max_bytes: float = math.inf) -> None:
        self.max_count, self.max_bytes, self.nbytes = max_count or CAPACITY, max_bytes, 0
        # `find` runs in every call of an op. So it only notes the time in the entry: moving the
        # entry to the end of the dict would need the lock, and would hash the key again.
        self._entries: dict[Hashable, _Entry[V]] = {}
        self._clock, self._writing = itertools.count(), threading.RLock()
        self._drop_order: list[tuple[int, Hashable]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> frozenset[Any]:
        return frozenset(self._entries)

    def find(self, key: Hashable) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._clock)
        return entry.value

    def add(self, key: Hashable, value: V, nbytes: int = 0) -> V:
        """Returns the value that is kept, which another thread may have added first."""
        with self._writing:
            if (entry := self._entries.get(key)) is None:
                self.make_room(1, nbytes)
                now = next(self._clock)
                entry = self._entries[key] = _Entry(value, nbytes, now, now)
                self.nbytes += nbytes
            return entry.value

    def pop(self, key: Hashable) -> V | None:
        with self._writing:
            if (entry := self._entries.pop(key, None)) is None:
                return None
            self.nbytes -= entry.nbytes
            return entry.value

    def make_room(self, count: int, nbytes: int) -> None:
        """Drops entries until `count` more, of `nbytes` in all, would fit within the limits."""
        with self._writing:
            while self._entries and (
                len(self) + count > self.max_count or self.nbytes + nbytes > self.max_bytes
            ):
                # One sort serves many drops. An entry that was used after the sort is skipped.
                self._drop_order = self._drop_order or self._newest_first()
                last_use, key = self._drop_order.pop()
                if key in self._entries and self._entries[key].last_use == last_use:
                    self.pop(key)

    def forget_used(self, spare: int) -> None:
        """Drops the entries that `find` has returned, except for the `spare` most recent ones."""
        with self._writing:
            entries = self._entries
            used = [key for key, entry in entries.items() if entry.last_use != entry.added]
            if len(used) > spare:
                used.sort(key=lambda key: entries[key].last_use, reverse=True)
                for key in used[spare:]:
                    self.pop(key)

    def clear(self) -> None:
        with self._writing:
            self._entries, self._drop_order, self.nbytes = {}, [], 0

    def _newest_first(self) -> list[tuple[int, Hashable]]:
        uses = [(entry.last_use, key) for key, entry in self._entries.items()]
        return sorted(uses, key=lambda use: use[0], reverse=True)
