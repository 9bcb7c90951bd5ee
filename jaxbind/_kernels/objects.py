"""`residuals=object`: the object stays in Python, and a token for it travels through the program.

A token may outlive its object, or reach another process. Then `f` runs again, since it is pure.
"""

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

from .._base.object_store import ObjectStore, OwnerThread
from .python_code import Copies, PythonCall
from .results import Store, result_and_residuals
from .role import F, Role
from .spec import KernelSpec
from .tree_function import Arrays, TreeFunction

# Three words name one call of `f`, and are zero if it kept nothing. The last is the row in it.
TOKEN = jax.ShapeDtypeStruct((4,), np.uint32)
MAX_OBJECTS, MAX_BYTES = 64, 256 << 20


class Residuals:
    """The objects of one op. Their size is taken to be that of their call's arrays.

    Use them either on the `owner` thread alone, or with the `lock` alone.
    """

    def __init__(self, name: str, identity: str | None = None) -> None:
        self._name, self._identity = name, identity or uuid.uuid4().hex
        self.store, self.lock = ObjectStore(MAX_OBJECTS, MAX_BYTES), threading.RLock()
        self.owner = OwnerThread(self.store, f"jaxbind {name}")

    def __reduce__(self) -> tuple[Callable[..., "Residuals"], tuple[str, str]]:
        # A worker gets `f` and each rule by themselves, and they must find the same objects.
        return (_residuals_in_worker, (self._name, self._identity))

    def keep(self, value: Any, token: np.ndarray, arrays: Arrays) -> None:
        # A new forward pass has begun, so the earlier ones are seldom needed again.
        self.store.forget_used(spare=1)
        token[..., :3] = np.frombuffer(os.urandom(12), np.uint32)
        token[..., 3] = _row_numbers(token)
        self.store.put(_key(token), value, sum(array.nbytes for array in arrays))

    def find(self, token: np.ndarray, remake: Callable[[], Any], arrays: Arrays) -> Any:
        key = _key(token)
        if key not in self.store:
            if not token.any():
                return remake()
            self.store.put(key, remake(), sum(array.nbytes for array in arrays))
        return self.store.use(key)


_in_worker: weakref.WeakValueDictionary[str, Residuals] = weakref.WeakValueDictionary()


def _residuals_in_worker(name: str, identity: str) -> Residuals:
    return _in_worker.setdefault(identity, Residuals(name, identity))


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
        self._shared = shared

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
        return result_and_residuals(self.function(*args, **kwargs, **more))[0], None

    def bound(self, spec: KernelSpec) -> Callable[..., Any]:
        function = super().bound(spec)
        if spec.role == F:
            return function
        f = self._shared.f.bound(spec.replace(role=F, needed=()))

        def rule(args: Any, out: Any, seeds: Any, **more: Any) -> Any:
            def remake() -> Any:
                return result_and_residuals(f(*jax.tree.map(np.array, args)))[1]

            arrays = jax.tree.leaves((args, out))
            value = self._shared.residuals.find(out[1], remake, arrays)
            return function(args, (out[0], value), seeds, **more)

        return rule

    def _forward(self, spec: KernelSpec) -> PythonCall:
        f, store = self.bound(spec), Store(spec.result_tree, "result", declared_by="out=")

        def run(out: Arrays, args: Arrays, _: None) -> None:
            result, value = result_and_residuals(f(*spec.argument_tree.unflatten(args)))
            store(result, out)
            if spec.needs_residuals:
                self._shared.residuals.keep(value, out[-1], [*args, *out])
            else:
                out[-1][...] = 0

        return PythonCall(run)
