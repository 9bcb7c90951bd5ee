"""In a worker: gives the variables of its modules the values that the parent has sent."""

import collections
import ctypes
import enum
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._base.errors import Refusal
from ..pickling import CACHED_FUNCTION
from .origin import ModuleKind, origin_of
from .variable import MISSING, Item, ModuleVariable, Treatment, VariablePath


class AdoptedVariables:
    """What the function itself writes, such as a table that it builds on first use, is kept for as
    long as the parent's values stay the same."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._sent: dict[VariablePath, object] = {}  # the digests that each variable had last
        self._in_step: set[VariablePath] = set()  # those that need no new comparison
        self._before_set_up: dict[VariablePath, Any] = {}
        self._verified: set[VariablePath] = set()
        self._has_changed = False

    def adopt(self, variables: Sequence[ModuleVariable]) -> None:
        with self._lock:
            sent = {each.place: (each.fingerprint, each.code) for each in variables}
            changed = [x for x in variables if self._sent.get(x.place) not in (None, sent[x.place])]
            self._sent.update(sent)
            if changed:
                self._has_changed = True
                self._in_step.clear()
                self._verified.clear()
            repeats_set_up = any(each.treatment is not Treatment.ASSIGN for each in changed)
            variables = sorted(variables, key=lambda each: len(each.place.steps))  # holders first
            for module in {each.place.module for each in variables}:
                VariablePath(
                    module
                ).get()  # all are imported first, since one may set another's variables
            variables = _without_absent_entries(variables)
            new = [each for each in variables if each.place not in self._in_step]
            for each in new:
                if each.treatment is not Treatment.ASSIGN:
                    self._leave(each.place, repeats_set_up)
            self._has_changed |= _join_aliases(variables)
            self._assign([each for each in new if each.treatment is Treatment.ASSIGN], variables)
            self._in_step.update(each.place for each in variables)

    def verify(self, variables: Sequence[ModuleVariable]) -> None:
        """After rows have run: whether the worker's own set-up has given the parent's values."""
        with self._lock:
            for each in variables:
                if each.treatment is Treatment.VERIFY and each.place not in self._verified:
                    value = each.place.get()
                    # Fortran writes into its arrays, so there the same object may have a new value.
                    if (
                        value is self._before_set_up.get(each.place, MISSING)
                        and type(value) is not np.ndarray
                    ):
                        continue  # these rows did not need the set-up
                    if each.differs_here():
                        raise _refusal(
                            each.place, "it may stand for a set-up that they must repeat"
                        )
                    self._verified.add(each.place)

    def _leave(self, place: VariablePath, repeats_set_up: bool) -> None:
        before = self._before_set_up.setdefault(place, place.get())
        if repeats_set_up and before is not MISSING:
            place.set(before)

    def _assign(self, new: Sequence[ModuleVariable], variables: Sequence[ModuleVariable]) -> None:
        # In place first, since a view or a pointer may refer to an array that the module has made.
        differing = [each for each in new if each.data is not None and each.differs_here()]
        shared = _shared_here_alone(variables) if differing else set()
        updated = [
            id(each.place.get()) not in shared and _update(each.place.get(), _value(each), set())
            for each in differing
        ]
        if any(updated):
            # Another variable may hold what was updated, here but not in the parent.
            self._in_step.clear()
            new = [each for each in variables if each.treatment is Treatment.ASSIGN]
        self._has_changed |= bool(updated)
        for each in new:
            if (updated or each.data is None) and each.differs_here():
                _set(each.place, _value(each))
            if self._has_changed and type(each.place.get()) is CACHED_FUNCTION:
                each.place.get().cache_clear()
        if updated:
            _join_aliases(variables)


def _without_absent_entries(variables: Sequence[ModuleVariable]) -> list[ModuleVariable]:
    """An entry that cannot be sent, and that a dict here lacks, is taken for a cached one."""
    absent = {
        each.place
        for each in variables
        if each.data is None and isinstance(each.place.steps[-1], Item)
        if each.place.get() is MISSING
    }
    return [each for each in variables if not any(map(each.place.is_within, absent))]


def _join_aliases(variables: Sequence[ModuleVariable]) -> bool:
    """Makes those variables one object that are one in the parent. True if any had to change."""
    groups = collections.defaultdict(list)
    for each in variables:
        if each.alias and each.place.get() is not MISSING:
            groups[each.alias].append(each)
    apart = [group for group in groups.values() if len({id(x.place.get()) for x in group}) > 1]
    shared = _shared_here_alone(variables) if apart else set()
    for group in apart:
        best = min(group, key=lambda x: (x.differs_here(), id(x.place.get()) in shared))
        for each in group:
            _set(each.place, best.place.get())
    return bool(apart)


def _shared_here_alone(variables: Sequence[ModuleVariable]) -> set[int]:
    """The ids of the objects that several variables have here, but not in the parent."""
    holders = collections.defaultdict(set)
    for each in variables:
        holders[id(each.place.get())].add(each.alias or each.place)
    return {identity for identity, places in holders.items() if len(places) > 1}


def _value(variable: ModuleVariable) -> Any:
    if variable.data is None:
        raise _refusal(variable.place, "it cannot be sent to them")
    try:
        return pickle.loads(variable.data)
    except Exception as error:  # loading a pickle runs any code
        raise _refusal(variable.place, f"they cannot load its value ({error!r})") from None


def _set(place: VariablePath, value: object) -> None:
    try:
        place.set(value)
    except (AttributeError, LookupError, TypeError) as error:
        raise _refusal(place, f"they cannot assign it ({error})") from None


def _update(old: Any, new: Any, entered: set[int]) -> bool:
    """Makes `old` equal to `new` without replacing the arrays in it. False if it cannot."""
    if type(old) is not type(new) or old is new or id(old) in entered:
        return False
    entered.add(id(old))
    if type(old) is np.ndarray:
        if fits := (old.shape, old.dtype, old.flags.writeable) == (new.shape, new.dtype, True):
            old[...] = new
        return fits
    if isinstance(old, ctypes._SimpleCData | ctypes.Structure):  # it may be a library's variable
        ctypes.memmove(ctypes.byref(old), ctypes.byref(new), ctypes.sizeof(old))
        return True
    if type(old) is dict:
        items = {k: old[k] if _update(old.get(k), x, entered) else x for k, x in new.items()}
        old.clear()
        old.update(items)
        return True
    is_own_object = origin_of(type(old).__module__) is ModuleKind.OWN and not isinstance(
        old, type | enum.Enum
    )
    return is_own_object and hasattr(old, "__dict__") and _update(vars(old), vars(new), entered)


def _refusal(place: VariablePath, reason: str) -> Refusal:
    return Refusal(
        f"uses {place}, which is not the same in its workers as in this process, and {reason}. A "
        f"worker imports {place.module} afresh. Set this up in the module, or inside the function. "
        "If you have edited the file, reload the module and make the op again."
    )
