"""The variables that the routines of one library share, and how to put them back."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from ..._external.library import Library
from . import supervisor
from .usage import Usage
from .variables import LibraryVariable, symbols_of

Setup = Callable[[], object]
Digests = dict[LibraryVariable, int]

# Guards the list of states and the hooks. A thread that has it never waits for a library.
lock = threading.RLock()
_states: dict[str, "State"] = {}


def state_of(base: str) -> "State":
    """`base` is the path of the library with the guard."""
    with lock:
        return _states.get(base) or _states.setdefault(base, State())


def all_states() -> list["State"]:
    with lock:
        return list(_states.values())


def hook(name: str) -> None:
    """Puts a library under supervision if it is loaded, though not its variables."""
    with lock:
        supervisor.functions().jaxbind_hook_dependency(os.fsencode(name))


class State:
    """Except for `load` and `held`, use it only while it is held.

    Attributes:
        library: The supervisor's record of it.
        variables: Those of all the parts that are loaded.
        setup: The one that has run since the library last started, if any.
        latest_setup: That of the routine that was bound last with one.
        usages: By name, each routine that has been bound.
        has_fresh_routines: Whether one has been bound with `fresh=True`.
        has_callbacks: Whether one that has been bound takes a callback.
    """

    def __init__(self) -> None:
        self._c = supervisor.functions()
        self._pointer = self._c.jaxbind_new_library()
        self.library: supervisor.Library = self._pointer.contents
        self.library.epoch = 1
        self.library.loaded = self.library.start = self._c.jaxbind_new_snapshot(self._pointer)
        self.variables: list[LibraryVariable] = []
        self.setup: Setup | None = None
        self.latest_setup: Setup | None = None
        self.usages: dict[str, Usage] = {}
        self.has_fresh_routines = self.has_callbacks = False
        self._parts: set[str] = set()
        self._as_loaded: Digests = {}
        self._at_start: Digests = {}
        self._holders: list[int] = []

    @contextlib.contextmanager
    def held(self, is_loading: bool = False) -> Iterator[None]:
        """Meanwhile only this thread calls the library, and its calls find the state as it is."""
        self._c.jaxbind_hold(self._pointer, is_loading)
        self._holders.append(threading.get_ident())
        try:
            yield
        finally:
            self._holders.remove(threading.get_ident())
            self._c.jaxbind_release()

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    @property
    def is_held_here(self) -> bool:
        return threading.get_ident() in self._holders

    def load(self, path: str, open_it: Callable[[], Library], has_cpp: bool) -> Library:
        """Loads a file with the user's code, and makes its variables a part of this state."""
        if path in self._parts or sys.platform != "linux":
            return self._connected(open_it())
        symbols = symbols_of(path)
        if has_cpp:  # before the constructors run, so that their blocks are known
            hook("libstdc++.so.6")
        with self.held():
            with self.held(is_loading=True):
                loaded = self._connected(open_it())
            if path in self._parts:
                return loaded
            with lock:
                start = self._c.jaxbind_attach(self._pointer, os.fsencode(path))
            added = [each._replace(address=start + each.address) for each in symbols.variables]
            for snapshot in {self.library.loaded, self.library.start}:
                self._extend(snapshot)
            self._as_loaded |= (digests := self.digests(added))
            self._at_start |= digests
            self.variables += added
            self.library.is_gated |= symbols.has_state
            self.library.has_thread_locals |= symbols.has_thread_locals
            self.library.epoch += 1
            self._parts.add(path)
        return loaded

    def _connected(self, loaded: Library) -> Library:
        """Lets its guard hand over to the supervisor."""
        for event in ("stop", "pause"):
            if place := loaded._address_of(f"jaxbind_on_{event}"):
                handler = getattr(self._c, f"jaxbind_{event}_call")
                ctypes.c_void_p.from_address(place).value = supervisor.address_of(handler)
        return loaded

    def digests(self, variables: Iterable[LibraryVariable]) -> Digests:
        digest = self._c.jaxbind_digest
        return {each: digest(self._pointer, each.address, each.size) for each in variables}

    def changed(self, variables: Iterable[LibraryVariable]) -> list[LibraryVariable]:
        """Those that are not as they were after the setup."""
        return [
            each for each, now in self.digests(variables).items() if now != self._at_start[each]
        ]

    def restart(self, setup: Setup | None) -> None:
        """Puts the variables back as they were loaded, and runs `setup`."""
        library = self.library
        if library.start != library.loaded:
            dropped, library.start = library.start, library.loaded
            self._c.jaxbind_drop(dropped)
        self._c.jaxbind_restore(library.loaded)
        self.setup, self._at_start = None, self._as_loaded.copy()
        for usage in self.usages.values():
            usage.is_called_directly = False
        if setup is not None:
            library.epoch += 1
            try:
                setup()
            except BaseException:
                self.restart(None)
                raise
            finally:
                library.stopped_by = 0
            library.start = self._snapshot()
            self.setup, self._at_start = setup, self.digests(self.variables)

    @contextlib.contextmanager
    def trial(self) -> Iterator[Callable[[Iterable[LibraryVariable]], None]]:
        """Undoes what happens in the block.

        It gives a function that undoes it so far, and puts some variables back as they were after
        the setup.
        """
        before, stopped_by = self._snapshot(), self.library.stopped_by

        def reset(variables: Iterable[LibraryVariable]) -> None:
            self._c.jaxbind_restore(before)
            for each in variables:
                self._c.jaxbind_restore_variable(self.library.start, each.address, each.size)

        try:
            yield reset
        finally:
            self._c.jaxbind_restore(before)
            self._c.jaxbind_drop(before)
            self.library.stopped_by = stopped_by

    def _snapshot(self) -> int:
        snapshot: int = self._c.jaxbind_new_snapshot(self._pointer)
        self._extend(snapshot)
        return snapshot

    def _extend(self, snapshot: int) -> None:
        if not self._c.jaxbind_extend(snapshot):
            raise MemoryError("jaxbind has no memory for a copy of the library's variables.")
