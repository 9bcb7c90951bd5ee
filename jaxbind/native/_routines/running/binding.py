"""A routine's `setup` and `fresh`, and its library's state before a call and after a stop."""

import contextlib
import ctypes
import functools
import itertools
import re
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Iterable, Iterator

from ...._base.errors import Refusal
from ...._base.kwargs import capture
from ...._kernels.spec import KernelSpec
from ..declaration import Answer
from ..interface import Interface
from . import supervisor
from .state import Setup, State, all_states, lock
from .usage import Evidence, Usage, evidence
from .variables import LibraryVariable, named

CALLER = "jaxbind_caller"  # the kwarg with the address of the supervisor's record; see arrays.h
REMEDY = "Make those calls in a function, and pass it to jaxbind.native.routine as setup=."

# gfortran makes these static, although the source does not say so: large local arrays, the flag
# with which -fcheck finds recursion, and the lengths of some strings.
_LARGE_LOCAL_BYTES = 32768
_HIDDEN_STATIC = re.compile(r"(is_recursive|slen)\.")

_ids = itertools.count(1)
_bindings: weakref.WeakValueDictionary[int, "Binding"] = weakref.WeakValueDictionary()
_failure = threading.local()  # keeps the text that `_prepare` has returned to C


class Binding:
    """Ties a routine to its library's state.

    Attributes:
        state: That of its library.
        usage: Shared by all the bindings of this routine.
        is_fresh: The `fresh=`.
    """

    def __init__(
        self,
        state: State,
        interface: Interface,
        flags: Iterable[str],
        is_fresh: bool,
        shared_libraries: Iterable[str],
    ) -> None:
        if is_fresh and sys.platform != "linux":
            raise Refusal("fresh=True needs Linux.")
        declaration = interface.declaration
        self.state, self.is_fresh, self._setup = state, is_fresh, None
        self._label = f"jaxbind routine {declaration.name!r}"
        name = (
            f"{declaration.module} {declaration.name} {declaration.symbol} {declaration.overload}"
        )
        usage = Usage(
            declaration, interface.computes, bool(interface.outputs), frozenset(shared_libraries)
        )
        self.usage = state.usages.setdefault(name, usage)
        if is_fresh and usage.is_prebuilt:
            raise Refusal(
                f"fresh=True cannot put back the variables of {min(usage.shared_libraries)}, which "
                "is a shared library. Give its source instead, or a static library."
            )
        state.has_callbacks |= bool(interface.callbacks)
        state.has_fresh_routines |= is_fresh
        self._caller = supervisor.Caller(
            run=_run_address(),
            library=ctypes.pointer(state.library),
            id=next(_ids),
            is_fresh=is_fresh,
            runs_alone=is_fresh or self._has_static_locals("-fno-automatic" in flags),
        )
        self._in_callback = supervisor.Caller.from_buffer_copy(self._caller)
        self._in_callback.run = supervisor.address_of(
            supervisor.functions().jaxbind_run_in_callback
        )
        _bindings[self._caller.id] = self

    def _has_static_locals(self, are_all_static: bool) -> bool:
        """Whether threads would share what looks local in the source."""
        return any(
            are_all_static or each.size >= _LARGE_LOCAL_BYTES or _HIDDEN_STATIC.match(each.symbol)
            for each in self.usage.written(self.state.variables)
            if re.search(r"\.\d+$", each.symbol) and each.file[-2:] != ".c"
        )

    @property
    def own_setup(self) -> Setup | None:
        return self._setup

    @property
    def setup(self) -> Setup | None:
        """The one that its calls need. A routine without its own takes that of its library."""
        setups = (self._setup, self.state.setup, self.state.latest_setup)
        return next((each for each in setups if each is not None), None)

    def use_setup(self, setup: Setup | None) -> None:
        if setup is not None:
            self._setup = self.state.latest_setup = setup  # type: ignore[assignment]
            self.state.library.is_gated = 1
            self.state.library.epoch += 1

    @property
    def version(self) -> object:
        """Changes whenever what `after_setup` shows may have changed."""
        with self.state.held():
            return self.state.library.epoch, tuple(self.state.digests(self.set_by_hand()).values())

    def with_caller(self, spec: KernelSpec, is_callback: bool = False) -> KernelSpec:
        """The spec for a kernel that is about to be built, whose calls the supervisor then runs.

        With `is_callback`, only routines of the same library will call it.
        """
        caller = self._in_callback if is_callback else self._caller
        self.usage.is_called |= not self.state.is_held_here
        address = capture({CALLER: ctypes.addressof(caller)}, self._label)
        return spec.replace(kwargs=(*address, *spec.kwargs))

    @contextlib.contextmanager
    def calling_directly(self) -> Iterator[None]:
        try:
            yield
        finally:  # afterwards, since the call may start with a restart
            if self.state.is_held_here:
                self.usage.is_in_setup = True
            else:
                self.usage.is_called_directly = True
                if self.usage.shared_libraries and not self.usage.computes:
                    self.usage.is_called_by_hand |= not any(e.is_held_here for e in all_states())
                if self.state.has_fresh_routines and not self.is_fresh:
                    self.state.library.epoch += 1  # they warn if they undo this call

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Holds the library, in the state in which a call would start."""
        with self.state.held():
            self._recover()
            self._set_up()
            yield

    @contextlib.contextmanager
    def after_setup(self) -> Iterator[None]:
        """Meanwhile the variables are as they were after the setup, or as they were set by hand."""
        with self.ready(), self.state.trial() as reset:
            reset(set(self.state.variables) - set(() if self.is_fresh else self.set_by_hand()))
            yield

    def set_by_hand(self, least: Evidence = Evidence.CLEAR) -> list[LibraryVariable]:
        """The variables that it reads, and that other routines have changed since the setup."""
        return self.set_for([self.usage], self.state.usages.values(), least)

    def set_for(
        self, readers: Iterable[Usage], writers: Iterable[Usage], least: Evidence
    ) -> list[LibraryVariable]:
        pairs = [(a, b) for b in list(writers) if b.is_called for a in readers if a is not b]
        return self.state.changed(
            each
            for each in (self.state.variables if pairs else ())
            if any(evidence(a, b, each) >= least for a, b in pairs)
        )

    def _set_up(self) -> None:
        state = self.state
        if (setup := self.setup) is not None and setup != state.setup:
            before = state.digests(self.set_by_hand())
            state.restart(setup)
            if lost := [each for each, now in state.digests(before).items() if now != before[each]]:
                self._warn(
                    "starts afresh for its setup, which undoes what other calls did to", lost
                )
        elif self.is_fresh and setup is None and (lost := self.set_by_hand()):
            self._warn("has fresh=True, which undoes what other calls did to", lost)

    def _recover(self) -> None:
        """After a stop, the library starts afresh, unless that would lose the user's set-up."""
        state = self.state
        stopped_by, state.library.stopped_by = state.library.stopped_by, 0
        if not stopped_by:
            return
        stopper = _bindings.get(stopped_by, self)
        usages = list(state.usages.values())
        others = [each for each in usages if each is not stopper.usage]
        setters = [each for each in others if each.is_called_directly and not each.computes]
        clear = stopper.set_for(usages, others, Evidence.CLEAR) + state.changed(
            each
            for each in (state.variables if setters else ())
            if any(setter.access(each).writes is Answer.YES for setter in setters)
        )
        if clear and stopper.setup is None:
            return stopper._warn(
                "has stopped, and later calls may go wrong. Its library cannot start afresh, since "
                "other calls have set",
                clear,
            )
        lost = clear + stopper.set_by_hand(Evidence.DOUBTFUL)
        state.latest_setup = stopper.setup
        state.restart(None)
        state.library.epoch += state.latest_setup is not None
        if lost:
            stopper._warn(
                "has stopped, so its library starts afresh. That undoes other calls to", lost
            )

    def _warn(self, text: str, variables: Iterable[LibraryVariable]) -> None:
        message = f"{self._label} {text} {named(variables)}. {REMEDY}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _require_suitable_state(self) -> None:
        """In a callback of its own library, whose variables cannot be changed meanwhile."""
        state = self.state
        if state.is_held and state.setup is None:  # as while the setup runs
            return
        if self.is_fresh and (written := self.usage.written(state.variables)):
            raise Refusal(
                f"it has fresh=True, but {named(written)} cannot be put back in a callback of the "
                'same library. Bind it with other flags, such as ["-DCALLBACK"], so that it has '
                "a library of its own."
            )
        if self.setup == state.setup:
            self._caller.epoch = self._in_callback.epoch = state.library.epoch
        elif self.own_setup is not None:
            raise Refusal(
                "it is called in a callback of the same library, which is not in its setup. Give "
                "the same setup= to the routine that takes the callback."
            )

    def _prepare(self, occasion: int) -> None:
        if occasion == supervisor.IN_CALLBACK:
            return self._require_suitable_state()
        with self.state.held():
            self._recover()
            if occasion == supervisor.BEFORE_CALL:
                self._set_up()
                self._caller.epoch = self.state.library.epoch


@supervisor.Prepare
def _prepare(caller: int, occasion: int) -> int | None:
    try:
        _bindings[caller]._prepare(occasion)
    except Refusal as refusal:
        text = str(refusal)
    except Warning as warning:  # the user has made warnings errors
        text = f"{type(warning).__name__}: {warning}"
    except BaseException as error:
        text = f"its setup raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
    else:
        return None
    _failure.text = ctypes.create_string_buffer(text.encode(errors="replace"))
    return ctypes.addressof(_failure.text)


@functools.cache
def _run_address() -> int:
    with lock:
        supervisor.functions().jaxbind_initialise(_prepare)
    return supervisor.address_of(supervisor.functions().jaxbind_run)
