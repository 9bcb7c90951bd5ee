"""Notices Ctrl-C on any thread. Python raises KeyboardInterrupt in the main thread alone."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from .. import _extension

POLL_SECONDS = 0.02  # between looks at the clock, at processes and for Ctrl-C


class InterruptWatch:
    """It heeds each Ctrl-C from now on, unless the user has a handler of their own for it."""

    def __init__(self) -> None:
        is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self._earlier = _extension.count_interrupts() if is_heeded else None

    def raise_if_interrupted(self) -> None:
        if self._earlier is not None and _extension.count_interrupts() != self._earlier:
            raise KeyboardInterrupt


_watches: dict[str, list[InterruptWatch]] = {}
_watching = threading.Lock()


@contextlib.contextmanager
def shared_watch(key: str) -> Iterator[InterruptWatch]:
    """Blocks with the same key that overlap in time get one watch.

    With a watch of its own, a row that started just after Ctrl-C would miss it, and run to its end.
    """
    with _watching:
        users = _watches.setdefault(key, [])
        users.append(watch := users[0] if users else InterruptWatch())
    try:
        yield watch
    finally:
        with _watching:
            users.pop()
            if not users:
                del _watches[key]
