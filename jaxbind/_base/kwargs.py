"""An op's keyword arguments: captured at the call, and handed out fresh to every row."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .errors import Refusal, TracedValueError, ends_the_call
from .static import Frozen, freeze, holds_object, thaw

FrozenKwargs = tuple[tuple[str, Frozen], ...]

MAX_COPIED_BYTES = 64 << 10  # a larger array is shared between calls, and read-only
_SAMPLE_SIZE = 61


def capture(kwargs: Mapping[str, Any], label: str) -> FrozenKwargs:
    captured = []
    for name, value in kwargs.items():
        try:
            captured.append((name, freeze(value)))
        except TracedValueError:
            raise TypeError(
                f"{label}: the kwarg {name!r} is traced by JAX, but kwargs are static. Pass it as "
                f"a positional argument, or use jax.jit(..., static_argnames={name!r})."
            ) from None
        except Refusal as refusal:
            raise ValueError(f"{label}: the kwarg {name!r} {refusal}") from None
    return tuple(captured)


class Kwargs:
    """Decoded kwargs. What one call does to its dict, or to the values in it, no other sees."""

    def __init__(self, frozen: FrozenKwargs, **extra: Any) -> None:
        self._values = {name: thaw(value) for name, value in frozen} | extra
        self._makers: dict[str, Callable[[], Any]] = {}
        for name, value in frozen:
            if holds_object(value):
                self._makers[name] = functools.partial(_decoded_anew, value)
            elif _is_mutable(self._values[name]):
                self._makers[name] = functools.partial(_copy, self._values[name])
        self.fresh: Callable[[], dict[str, Any]] = (
            functools.partial(_remade, self._values, self._makers)
            if self._makers
            else self._values.copy
        )

    def applied_to(self, function: Callable[..., Any]) -> Callable[..., Any]:
        for name, value in self._values.items():
            for array in _shared_arrays(value):
                function = _guarding(function, name, array)
        if self._makers:
            fresh = self.fresh
            return lambda *args, **more: function(*args, **fresh(), **more)
        return functools.partial(function, **self._values) if self._values else function


def _shared_arrays(value: Any) -> list[np.ndarray]:
    if type(value) in (tuple, list, dict):
        items = value.values() if type(value) is dict else value
        return [array for item in items for array in _shared_arrays(item)]
    return [value] if type(value) is np.ndarray and not _is_mutable(value) else []


def _guarding(function: Callable[..., Any], name: str, array: np.ndarray) -> Callable[..., Any]:
    """Compiled code such as LAPACK ignores the read-only flag, so each call compares a sample."""
    sample = array.reshape(-1)[:: array.size // _SAMPLE_SIZE + 1]
    before = sample.tobytes()

    def guarded(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if sample.tobytes() != before:
            message = f"the function wrote into the kwarg {name!r}, which its calls share. Copy it."
            raise ends_the_call(ValueError(message))
        return result

    return guarded


def _decoded_anew(frozen: Frozen) -> Any:
    """A new object for each call, since a call may change one, such as a random generator."""
    return _copy(thaw(frozen))


def _remade(values: dict[str, Any], makers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    return values | {name: make() for name, make in makers.items()}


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
