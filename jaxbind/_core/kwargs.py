"""An op's keyword arguments: captured at the call, decoded once, handed out fresh."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .static import Frozen, Refusal, Traced, freeze, thaw

FrozenKwargs = tuple[tuple[str, Frozen], ...]

MAX_COPIED_BYTES = 64 << 10  # a larger array is shared between calls, and read-only


def capture(kwargs: Mapping[str, Any], label: str) -> FrozenKwargs:
    captured = []
    for name, value in kwargs.items():
        try:
            captured.append((name, freeze(value)))
        except Traced:
            raise TypeError(
                f"{label}: the kwarg {name!r} is traced by JAX, but kwargs are static. Pass it as "
                f"a positional argument, or use jax.jit(..., static_argnames={name!r})."
            ) from None
        except Refusal as refusal:
            raise ValueError(f"{label}: the kwarg {name!r} {refusal}") from None
    return tuple(captured)


class Kwargs:
    """Decoded kwargs. What one call does to its dict, or to the lists in it, no other sees."""

    def __init__(self, frozen: FrozenKwargs, **extra: Any) -> None:
        self._values = {name: thaw(value) for name, value in frozen} | extra
        self._mutable = [name for name, value in self._values.items() if _is_mutable(value)]
        self.fresh: Callable[[], dict[str, Any]] = (
            functools.partial(_copy_some, self._values, self._mutable)
            if self._mutable
            else self._values.copy
        )

    def applied_to(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._mutable:
            fresh = self.fresh
            return lambda *args, **more: function(*args, **fresh(), **more)
        return functools.partial(function, **self._values) if self._values else function


def _copy_some(values: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return values | {name: _copy(values[name]) for name in names}


def _is_mutable(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_is_mutable, value))
    if type(value) is np.ndarray:
        return value.nbytes <= MAX_COPIED_BYTES
    return type(value) in (list, dict, set)


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is list or kind is tuple:
        return kind(map(_copy, value))
    if kind is dict:
        return {key: _copy(item) for key, item in value.items()}
    return value.copy() if _is_mutable(value) else value
