"""An op's identity and its code. Compiled programs own this, so it must not refer to the op."""

from __future__ import annotations

import abc
import collections
import copy
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _extension
from .._base.static import Refusal
from .code import Code, NativeCode, PythonCall, SingleCode, by_platform, name_of
from .device_arrays import on_device_arrays

if TYPE_CHECKING:
    from .registry import KernelSpec

_ordinals: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
latest_named: dict[str, Definition] = {}


class Definition(abc.ABC):
    """The user's code for each role: "f", "transpose", "jvp" and so on."""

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
        self.name = name or name_of(codes["f"])
        self.is_named = name is not None
        self.label = f"jaxbind op {self.name!r}"
        self.scope = re.sub(r"[^\w.<>-]", "_", self.name, flags=re.ASCII)  # its name in profiles
        if thread_safe not in (None, True, False):
            raise TypeError(
                f"{self.label}: thread_safe must be True or False, not {thread_safe!r}."
            )
        self.platforms = {
            role: by_platform(code, device, f"{self.label}: {role}")
            for role, code in codes.items()
            if code is not None or role == "f"
        }
        # Every role that is given, with its host code if it has any.
        self.codes = {
            role: each.get("cpu", each.get("cuda")) for role, each in self.platforms.items()
        }
        self.thread_safe = thread_safe
        self.lock = _extension.Lock()
        self.ordinal = next(_ordinals[self.name])

    def publish(self) -> None:
        """Makes this the op that exported programs find by its name, if it was given one."""
        if self.is_named:
            latest_named[self.name] = self

    @abc.abstractmethod
    def python_call(self, spec: KernelSpec) -> PythonCall:
        """Adapts `function(spec.role)` to flat lists of arrays."""

    def function(self, role: str) -> Callable[..., Any]:
        code = self.codes.get(role)
        if not callable(code):
            raise Refusal(f"needs its {role}, which this definition of the name lacks.")
        return code

    def code_for(self, spec: KernelSpec) -> SingleCode | None:
        """None for a role that the user has not given, such as one of finite differences."""
        platform = "cuda" if spec.on_device else "cpu"
        if (codes := self.platforms.get(spec.role)) is None:
            return None
        if platform not in codes:
            raise Refusal(
                f"has no {platform} kernel for its {spec.role}. Run it where it has one, or "
                'give one for each platform: {"cpu": f, "cuda": g}.'
            )
        return codes[platform]

    def build(self, spec: KernelSpec) -> _extension.Kernel:
        code = self.code_for(spec)
        if isinstance(code, NativeCode):
            return self.build_native(code, spec)
        if not spec.on_device:
            return self.build_python(self.python_call(spec), spec.role, spec.needed)
        with_device_code = copy.copy(self)
        with_device_code.codes = {spec.role: code}
        function = on_device_arrays(with_device_code.python_call(spec))
        return _extension.device_kernel(self._traits(spec.role, on_device=True), function)

    def build_native(self, code: NativeCode, spec: KernelSpec) -> _extension.Kernel:
        # Markers and XLA's thread pool are for host memory.
        on_host = not spec.on_device
        traits = self._traits(
            spec.role,
            library_lock=None if self.thread_safe else code.lock,
            spreads=on_host and bool(self.thread_safe),
            needed=spec.needed,
            remedy=code.unwritten_remedy if on_host else "",
            on_device=spec.on_device,
        )
        return code.build(traits, spec)

    def build_python(
        self, call: PythonCall, role: str, needed: tuple[bool, ...] = ()
    ) -> _extension.Kernel:
        traits = self._traits(role, needed=needed, remedy=call.unwritten_remedy)
        return _extension.python_kernel(traits, call.convention, call.function, call.extra)

    def _traits(
        self,
        role: str,
        *,
        library_lock: _extension.Lock | None = None,
        spreads: bool = False,
        needed: tuple[bool, ...] = (),
        remedy: str = "",
        on_device: bool = False,
    ) -> _extension.KernelTraits:
        label = self.label if role == "f" else f"{self.label} ({role})"
        locks = [library_lock] if library_lock else []
        is_legacy = self.thread_safe is not None and not self.thread_safe
        if is_legacy and not (library_lock and self._is_all_from(library_lock)):
            locks.insert(0, self.lock)
        return _extension.KernelTraits(label, locks, spreads, needed, remedy, on_device)

    def _is_all_from(self, library_lock: _extension.Lock) -> bool:
        """Then that lock keeps the op's kernels apart too, and a second would only cost time."""
        codes = (code for each in self.platforms.values() for code in each.values())
        return all(isinstance(code, NativeCode) and code.lock is library_lock for code in codes)
