"""What each op has done while a monitor was open. csrc/core/counters.h counts the rows."""

import threading
import weakref

from .. import _extension
from .role import F, Role


class Activity:
    """The counters of one op. It does not refer to the op, so a monitor keeps none alive.

    Attributes:
        function: Counts the runs of `f`.
        rules: Counts the runs of all other code.
        inexact: How often finite differences have missed their tolerance.
    """

    def __init__(self, name: str) -> None:
        self.name, self.inexact = name, 0
        self.function, self.rules = _extension.Counters(), _extension.Counters()
        with _lock:
            _alive[self] = None
            for each in _watch_lists.values():
                each.append(self)

    def counters(self, role: Role) -> _extension.Counters:
        return self.function if role == F else self.rules

    def count_inexact(self) -> None:
        with _lock:
            self.inexact += 1


_lock = threading.RLock()
_alive: weakref.WeakKeyDictionary[Activity, None] = weakref.WeakKeyDictionary()  # oldest first
_watch_lists: dict[int, list[Activity]] = {}


def start_watching() -> list[Activity]:
    """Turns counting on. The list has each op's activity, and gains those of new ops."""
    with _lock:
        watched = list(_alive)
        _watch_lists[id(watched)] = watched
        _extension.set_open_monitors(len(_watch_lists))
    return watched


def stop_watching(watched: list[Activity]) -> None:
    with _lock:
        del _watch_lists[id(watched)]
        _extension.set_open_monitors(len(_watch_lists))


def is_watched() -> bool:
    return bool(_watch_lists)
