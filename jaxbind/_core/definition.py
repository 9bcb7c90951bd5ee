"""An op's identity and its code. Compiled programs own this, so it must not refer to the op."""

from __future__ import annotations

import abc
import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _extension
from .static import Refusal

if TYPE_CHECKING:
    from .sites import Request

_ordinals: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
latest_named: dict[str, Definition] = {}


class NativeCode(abc.ABC):
    """Compiled code, which goes wherever a host function goes."""

    name: str
    lock: _extension.Lock  # shared by all the kernels of one library
    unwritten_remedy = "A kernel must fill every element of call->out[{}].data."

    def validate(self, request: Request, label: str) -> None:  # noqa: B027
        """Raises, while JAX lowers the call, if `build` would."""

    @abc.abstractmethod
    def build(self, traits: _extension.KernelTraits, request: Request) -> _extension.Kernel: ...


Code = Callable[..., Any] | NativeCode


class PythonCall(NamedTuple):
    """How the extension calls a Python function: see csrc/python/python_kernel.h."""

    convention: _extension.Convention
    function: Callable[..., Any]
    extra: object = None
    unwritten_remedy: str = ""  # empty if the outputs are always written


class Definition(abc.ABC):
    """`codes` holds the user's code for each role: "f", "transpose", "jvp" and so on."""

    def __init__(
        self,
        codes: Mapping[str, Code | None],
        *,
        name: str | None,
        thread_safe: bool | None,
        device: str = "host",
    ) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise TypeError(f"name must be a string that is not empty, not {name!r}.")
        self.name = name or _name_of(codes["f"])
        self.is_named = name is not None
        self.label = f"jaxbind op {self.name!r}"
        for role, code in codes.items():
            if not (
                callable(code) or isinstance(code, NativeCode) or (code is None and role != "f")
            ):
                raise TypeError(
                    f"{self.label}: {role} must be a function or a kernel from jaxbind.native, "
                    f"not {code!r}."
                )
        if thread_safe not in (None, True, False):
            raise TypeError(
                f"{self.label}: thread_safe must be True or False, not {thread_safe!r}."
            )
        if device != "host":
            raise ValueError(f'{self.label}: device must be "host", not {device!r}.')
        self.codes = {role: code for role, code in codes.items() if code is not None}
        self.thread_safe = thread_safe
        self.lock = _extension.Lock()
        self.ordinal = next(_ordinals[self.name])

    def publish(self) -> None:
        """Makes this the op that exported programs find by its name, if it was given one."""
        if self.is_named:
            latest_named[self.name] = self

    @abc.abstractmethod
    def python_call(self, request: Request) -> PythonCall:
        """Adapts the Python code of a role to flat lists of arrays."""

    def function(self, role: str) -> Callable[..., Any]:
        code = self.codes.get(role)
        if not callable(code):
            raise Refusal(f"needs its {role}, which this definition of the name lacks.")
        return code

    def build(self, request: Request) -> _extension.Kernel:
        code = self.codes.get(request.role)
        if isinstance(code, NativeCode):
            return self.build_native(code, request)
        return self.build_python(self.python_call(request), request.role, request.needed)

    def build_native(self, code: NativeCode, request: Request) -> _extension.Kernel:
        locks = [] if self.thread_safe else [*self._own_locks(), code.lock]
        label, spreads = self._role_label(request.role), bool(self.thread_safe)
        remedy = code.unwritten_remedy
        traits = _extension.KernelTraits(label, locks, spreads, request.needed, remedy, False)
        return code.build(traits, request)

    def build_python(
        self, call: PythonCall, role: str, needed: tuple[bool, ...] = ()
    ) -> _extension.Kernel:
        label, remedy = self._role_label(role), call.unwritten_remedy
        traits = _extension.KernelTraits(label, self._own_locks(), False, needed, remedy, False)
        return _extension.python_kernel(traits, call.convention, call.function, call.extra)

    def _own_locks(self) -> list[_extension.Lock]:
        return [self.lock] if self.thread_safe is not None and not self.thread_safe else []

    def _role_label(self, role: str) -> str:
        return self.label if role == "f" else f"{self.label} ({role})"


def _name_of(code: object) -> str:
    while isinstance(code, functools.partial):
        code = code.func
    if isinstance(code, NativeCode):
        return code.name
    name = getattr(code, "__qualname__", None) or getattr(code, "__name__", None)
    return name if isinstance(name, str) else type(code).__qualname__
