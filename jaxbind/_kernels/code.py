"""The kinds of code that a user can give for a role."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from .. import _extension
from .._base.array_types import Types
from .._base.static import Refusal

if TYPE_CHECKING:
    from .registry import KernelSpec

Ranked = Sequence[tuple[np.dtype, int]]  # each array's dtype and rank, as the kernel sees it


class NativeCode(abc.ABC):
    """Compiled code, which goes wherever a host function goes."""

    name: str
    lock: _extension.Lock  # shared by all the kernels of one library
    unwritten_remedy = "A kernel must fill every element of call->out[{}].data."

    def validate(self, spec: KernelSpec, label: str) -> None:  # noqa: B027
        """Raises, while JAX lowers the call, if `build` would."""

    def specialise(  # noqa: B027
        self, spec: KernelSpec, args: Ranked, out: Ranked, label: str
    ) -> None:
        """Lets code that is compiled for its arrays' types report its errors while JAX lowers."""

    @abc.abstractmethod
    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel: ...


class ForeignCode(NativeCode):
    """Code that XLA calls by itself, without the extension."""

    lock = _extension.Lock()  # never taken, since `build` refuses

    @abc.abstractmethod
    def trace(self, operands: Sequence[jax.Array], results: Types, spec: KernelSpec) -> list[Any]:
        """One call of it, in JAX."""

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        raise Refusal(
            f"would have to call the FFI target {self.name!r} from outside a JAX program. Give the "
            "op its derivatives as kernels, without finite_differences."
        )


SingleCode = Callable[..., Any] | NativeCode
Code = SingleCode | Mapping[str, SingleCode]  # a mapping has one for each platform


class PythonCall(NamedTuple):
    """How the extension calls a Python function: see csrc/python/python_kernel.h."""

    convention: _extension.Convention
    function: Callable[..., Any]
    extra: Any = None
    unwritten_remedy: str = ""  # empty if the outputs are always written


def by_platform(code: Any, device: str, subject: str) -> dict[str, SingleCode]:
    """The host kernel under "cpu" and the device kernel under "cuda", as far as they are given."""
    if device not in ("host", "cuda"):
        raise ValueError(f'{subject}: device must be "host" or "cuda", not {device!r}.')
    platform = "cpu" if device == "host" else "cuda"
    codes = dict(code) if isinstance(code, Mapping) else {platform: code}
    if not codes or not codes.keys() <= {"cpu", "cuda"}:
        raise ValueError(f'{subject} may have kernels for "cpu" and "cuda", not for {list(codes)}.')
    for each in codes.values():
        if not (callable(each) or isinstance(each, NativeCode)):
            raise TypeError(
                f"{subject} must be a function or a kernel from jaxbind.native, not {each!r}."
            )
    return codes


def name_of(code: object) -> str:
    if isinstance(code, Mapping) and code:
        code = code.get("cpu", code.get("cuda"))
    while isinstance(code, functools.partial):
        code = code.func
    if isinstance(code, NativeCode):
        return code.name
    name = getattr(code, "__qualname__", None) or getattr(code, "__name__", None)
    return name if isinstance(name, str) else type(code).__qualname__
