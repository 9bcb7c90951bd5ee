"""A thread that owns Python objects which outlive a call, such as factorisations."""

import atexit
import os
import queue
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from .bounded_cache import BoundedCache

T = TypeVar("T")


class OwnerThread:
    """The one thread that makes, uses and frees the objects of a store.

    SuperLU never frees factors that die on another thread than made them, and XLA has many threads.
    An executor would not do, since it refuses work once the main thread has ended.
    """

    def __init__(self, store: BoundedCache[Any], name: str) -> None:
        self._store, self._name = store, name
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def run(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:
            return job()
        with self._starting:
            if self._thread is None or not self._thread.is_alive():  # not alive after a fork
                self._start()
        result: Future[T] = Future()
        self._jobs.put((result, [job]))
        del job  # XLA's buffers must not be held once the result is set
        try:
            return result.result()
        finally:
            del result  # or the future, its exception and this frame would form a reference cycle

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


def _serve(jobs: queue.SimpleQueue[Any], store: BoundedCache[Any]) -> None:
    while (task := jobs.get()) is not None:
        result, holder = task
        try:
            result.set_result(holder.pop()())
        except BaseException as error:
            result.set_exception(_without_frames(error))
        del task, result
    store.clear()


def _without_frames(error: BaseException) -> BaseException:
    """Replaces the traceback by its text, since its frames hold objects that must be freed here."""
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
