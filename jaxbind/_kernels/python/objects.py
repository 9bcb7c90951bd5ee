"""Objects that `f` leaves for its rules: `residuals=object`, and another library's pullbacks.

The object stays in Python, and a token for it travels through the program.
A token may outlive its object, find it changed, or reach another process. Then `f` runs again,
since it is pure.
"""

import ctypes
import functools
import itertools
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..._base.bounded_cache import BoundedCache
from ..._base.owner_thread import OwnerThread
from ..role import F, Role
from ..spec import KernelSpec
from .object_state import ObjectState, note_reuse
from .python_code import Copies, PythonCall
from .results import Store, result_and_residuals
from .tree_function import Arrays, TreeFunction

# token[:3] is a random id of the call of `f`, or zero if that kept nothing. token[3] is the row.
TOKEN = jax.ShapeDtypeStruct((4,), np.uint32)
MAX_OBJECTS, MAX_BYTES = 64, 256 << 20


class KeptValues:
    """What the calls of one op's `f` have left for its rules, by token."""

    def __init__(self, name: str, identity: str | None = None) -> None:
        self._name, self._identity = name, identity or uuid.uuid4().hex
        self._store: BoundedCache[Any] = BoundedCache(MAX_OBJECTS, MAX_BYTES)

    def __reduce__(self) -> tuple[Callable[..., "KeptValues"], tuple[type, str, str]]:
        # A worker gets `f` and each rule by themselves, and they must find the same values.
        return (_values_in_worker, (type(self), self._name, self._identity))

    def _keep(self, value: Any, token: np.ndarray, nbytes: int) -> None:
        # A new forward pass has begun, so the earlier ones are seldom needed again.
        self._store.forget_used(spare=1)
        token[..., :3] = np.frombuffer(os.urandom(12), np.uint32)
        token[..., 3] = _row_numbers(token)
        self._store.add(_key(token), value, nbytes)


class Pullbacks(KeptValues):
    """Another library's pullbacks. Use them with the `lock` held.

    Each may hold activations of any size, so it is dropped once it has been used. If the same one
    is wanted twice in a row, as in `jacrev`, it is made again and then stays until the next.
    """

    def __init__(self, name: str, identity: str | None = None) -> None:
        super().__init__(name, identity)
        self.lock = threading.RLock()
        self._latest: tuple[Any, ...] | None = None
        self._has_held_many = False

    def keep(self, pullback: Any, token: np.ndarray, nbytes: int) -> None:
        self._store.forget_used(spare=0)
        self._keep(pullback, token, nbytes)
        self._has_held_many |= len(self._store) > 2 and self._store.nbytes > MAX_BYTES // 2

    def take(self, token: np.ndarray, remake: Callable[[], Any]) -> Any:
        key = _key(token)
        if key != self._latest or not token.any():
            self._latest = key
            self._store.forget_used(spare=0)
            return self._pop(key) or remake()
        if self._store.find(key) is None:
            self._store.add(key, remake(), 0)  # the next call drops it, whatever its size
        return self._store.find(key)

    def drop(self, token: np.ndarray) -> None:
        """For a derivative that has no use for the pullback."""
        if (key := _key(token)) != self._latest:
            self._pop(key)

    def _pop(self, key: tuple[Any, ...]) -> Any:
        pullback = self._store.pop(key)
        if self._has_held_many and not self._store:
            # The activations of a long loop leave holes in the heap, which glibc would keep.
            self._has_held_many = False
            if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                malloc_trim(0)
        return pullback


class Residuals(KeptValues):
    """The objects of `residuals=object`. Keep and find them on the `owner` thread alone.

    The size of an object is taken to be that of its call's arrays.
    """

    def __init__(self, name: str, identity: str | None = None) -> None:
        super().__init__(name, identity)
        self.owner = OwnerThread(self._store, f"jaxbind {name}")
        # Replaced whenever `f` runs but returns no object. Such a run may have changed the hidden
        # state of a kept object, so objects of an earlier generation are then made again.
        self._generation = object()

    def keep(self, value: Any, token: np.ndarray, arrays: Arrays) -> None:
        self._keep((ObjectState(value), self._generation), token, _size(arrays))

    def find(self, token: np.ndarray, remake: Callable[[], Any], arrays: Arrays) -> ObjectState:
        key = _key(token)
        if kept := self._store.find(key):
            state, generation = kept
            if (generation is self._generation or not state.has_instances) and state.is_intact():
                return state
            del state, kept
            self._store.pop(key)
        state = ObjectState(remake())
        if token.any():
            self._store.add(key, (state, self._generation), _size(arrays))
            self._store.find(key)  # marks it as used, so that the next forward pass drops it
        return state

    def run(self, f: Callable[..., Any], args: Sequence[Any], is_kept: bool) -> tuple[Any, Any]:
        """`f`'s result and object. Invalidates earlier objects that the call may have changed."""
        value = None
        try:
            result, value = result_and_residuals(f(*args))
            return result, value
        finally:
            if value is None:
                self._generation = object()
            elif not is_kept:
                note_reuse(value)


_in_worker: weakref.WeakValueDictionary[str, KeptValues] = weakref.WeakValueDictionary()


def _values_in_worker(kind: type, name: str, identity: str) -> KeptValues:
    return _in_worker.setdefault(identity, kind(name, identity))


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)


def _row_numbers(token: np.ndarray) -> Any:
    return np.arange(token.size // 4).reshape(token.shape[:-1]) if token.ndim > 1 else 0


def _key(token: np.ndarray) -> tuple[Any, ...]:
    """An object of a whole batch serves only those very rows, laid out in the same way."""
    return (*itertools.dropwhile(lambda size: size == 1, token.shape), token.tobytes())


class ObjectResiduals:
    """Makes the code of `f` and of its rules, which share their objects and one thread."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self.f = TreeFunction(f, F)
        self.residuals = Residuals(self.f.name)

    def __call__(self, function: Callable[..., Any], role: Role) -> TreeFunction:
        return _ObjectFunction(function, role, self)


class _ObjectFunction(TreeFunction):
    def __init__(self, function: Callable[..., Any], role: Role, shared: ObjectResiduals) -> None:
        super().__init__(function, role)
        self._shared, self.works_once_per_point = shared, role != F

    def python_call(self, spec: KernelSpec) -> PythonCall:
        call = self._forward(spec) if spec.role == F else super().python_call(spec)
        if spec.role == F and not spec.needs_residuals:
            return call
        run = self._shared.residuals.owner.run
        return PythonCall(
            lambda out, args, _: run(functools.partial(call.run, out, args)),
            copies=Copies.ALL if spec.role == F else None,  # the object may keep its arguments
        )

    def trial(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        more = {"need_residuals": False} if "need_residuals" in self.reserved_kwargs else {}
        f = functools.partial(self.function, **kwargs, **more)
        return self._shared.residuals.run(f, args, is_kept=False)[0], None

    def bound(self, spec: KernelSpec) -> Callable[..., Any]:
        function = super().bound(spec)
        if spec.role == F:
            return function
        f = self._shared.f.bound(spec.replace(role=F, needed=()))

        def rule(args: Any, out: Any, seeds: Any, **more: Any) -> Any:
            def remake() -> Any:
                return self._shared.residuals.run(f, jax.tree.map(np.array, args), is_kept=True)[1]

            arrays = jax.tree.leaves((args, out))
            state = self._shared.residuals.find(out[1], remake, arrays)
            if state.has_grown:
                # What an earlier run added is a cache if this run leaves it alone. Otherwise it
                # is a running total or the like, and the rule must start from a new object.
                own_args, result, own_seeds = jax.tree.map(np.array, (args, out[0], seeds))
                returned = function(own_args, (result, state.value), own_seeds, **more)
                if state.is_intact():
                    return returned
                state = self._shared.residuals.find(out[1], remake, arrays)
            return function(args, (out[0], state.value), seeds, **more)

        return rule

    def _forward(self, spec: KernelSpec) -> PythonCall:
        f, store = self.bound(spec), Store(spec.result_tree, "result", declared_by="out=")

        def run(out: Arrays, args: Arrays, _: None) -> None:
            arguments = spec.argument_tree.unflatten(args)
            result, value = self._shared.residuals.run(f, arguments, spec.needs_residuals)
            if spec.needs_residuals:
                self._shared.residuals.keep(value, out[-1], [*args, *out])
            else:
                out[-1][...] = 0
            store(result, out)

        return PythonCall(run)
