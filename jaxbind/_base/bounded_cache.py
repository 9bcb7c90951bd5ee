"""A bounded cache that its owner's garbage collection frees."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

CAPACITY = 1024


class BoundedCache(Generic[V]):
    """Forgets the oldest entry when it is full."""

    def __init__(self) -> None:
        self._values: dict[Hashable, V] = {}
        self._writing = threading.RLock()
        self.find: Callable[[Hashable], V | None] = self._values.get

    def add(self, key: Hashable, value: V) -> V:
        """Returns the value that is kept, which another thread may have added first."""
        with self._writing:
            if len(self._values) >= CAPACITY:
                del self._values[next(iter(self._values))]
            return self._values.setdefault(key, value)
