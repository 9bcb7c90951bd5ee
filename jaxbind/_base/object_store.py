"""Python objects that outlive a call, such as factorisations, and the thread that owns them."""

import atexit
import os
import queue
import threading
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Entry(NamedTuple):
    value: Any
    nbytes: int
    is_used: bool


class ObjectStore:
    """Forgets the least recently used beyond either limit, but never the latest.

    Use it from one thread at a time, such as inside `OwnerThread.run`.
    """

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self.max_count, self.max_bytes = max_count, max_bytes
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self.nbytes = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def use(self, key: Hashable) -> Any:
        entry = self._entries[key] = self._entries.pop(key)._replace(is_used=True)
        return entry.value

    def put(self, key: Hashable, value: Any, nbytes: int) -> None:
        self.pop(key)
        while self._entries and (
            len(self._entries) >= self.max_count or self.nbytes + nbytes > self.max_bytes
        ):
            self.pop(next(iter(self._entries)))
        self._entries[key] = _Entry(value, nbytes, False)
        self.nbytes += nbytes

    def pop(self, key: Hashable) -> Any:
        """Removes the value and returns it, or returns None."""
        entry = self._entries.pop(key, _Entry(None, 0, False))
        self.nbytes -= entry.nbytes
        return entry.value

    def forget_used(self, spare: int) -> None:
        """Drops those that have been used, but for the latest `spare`."""
        used = [key for key, entry in self._entries.items() if entry.is_used]
        for key in used[: max(0, len(used) - spare)]:
            self.pop(key)

    def clear(self) -> None:
        self._entries.clear()
        self.nbytes = 0


class OwnerThread:
    """The one thread that makes, uses and frees the objects of a store.

    SuperLU never frees factors that die on another thread than made them, and XLA has many threads.
    An executor would not do, since it refuses work once the main thread has ended.
    """

    def __init__(self, store: ObjectStore, name: str) -> None:
        self._store, self._name = store, name
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def run(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:
            return job()
        with self._starting:
            if self._thread is None or not self._thread.is_alive():  # a fork leaves it behind
                self._start()
        result: Future[T] = Future()
        self._jobs.put((result, [job]))
        del job  # XLA's buffers must not be held once the result is set
        try:
            return result.result()
        finally:
            del result  # an exception's traceback leads here, and from here back to the exception

    def _start(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._jobs, self._store), name=self._name
        )
        self._thread.daemon = True
        self._thread.start()
        weakref.finalize(self, self._jobs.put, None).atexit = False  # type: ignore[misc]
        _running.add(self)

    def _empty(self) -> None:
        if self._thread and self._thread.is_alive():
            self.run(self._store.clear)


def _serve(jobs: queue.SimpleQueue[Any], store: ObjectStore) -> None:
    while (task := jobs.get()) is not None:
        result, holder = task
        try:
            result.set_result(holder.pop()())
        except BaseException as error:
            result.set_exception(_without_frames(error))
        del task, result
    store.clear()


def _without_frames(error: BaseException) -> BaseException:
    """Its frames hold objects, which must not travel to another thread. Their text may."""
    error.add_note("".join(traceback.format_exception(error)).rstrip())
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)


def _empty_all() -> None:
    for owner in list(_running):
        owner._empty()


_running: weakref.WeakSet[OwnerThread] = weakref.WeakSet()
# If a thread's state is destroyed before its factors, SciPy leaves a stray TypeError.
atexit.register(_empty_all)
os.register_at_fork(before=_empty_all)
