"""The object that users call. For each new combination of types and kwargs it makes a form."""

import abc
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._base.array_types import ArrayType, Types, require_supported
from .._base.bounded_cache import BoundedCache
from .._kernels.definition import Definition

# The public function that made an op, with its arguments.
Recipe = functools.partial[Any]


class Op(abc.ABC):
    """A JAX operation. Positional arguments are arrays; keyword arguments are static."""

    _is_bound_op = True  # as a kwarg of another op, it is not copied

    def __init__(self, definition: Definition, recipe: Recipe) -> None:
        self._definition = definition
        self._recipe = recipe
        self._signatures: BoundedCache[Any] = BoundedCache()
        self.__name__ = self.__qualname__ = definition.name
        definition.publish()

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __repr__(self) -> str:
        return f"<{self._definition.label}>"

    def __reduce__(self) -> str | tuple[Callable[..., Any], tuple[()]]:
        # An op made by a decorator has taken its function's place, and is found there.
        found: Any = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            found = getattr(found, part, None)
        return self.__qualname__ if found is self else (self._recipe, ())

    # As with a function. A copy would be a second op of the same name, with a lock of its own.
    def __copy__(self) -> "Op":
        return self

    def __deepcopy__(self, memo: object) -> "Op":
        return self

    def _resemble(self, function: object) -> None:
        if callable(function):
            names = ("__module__", "__name__", "__qualname__", "__doc__")
            functools.update_wrapper(self, function, assigned=names, updated=())

    def _avals(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        try:
            return tuple([jax.typeof(leaf) for leaf in leaves])
        except TypeError as error:
            raise TypeError(
                f"{self._definition.label} takes arrays and numbers as positional arguments. Pass "
                f"anything else as a keyword argument, or convert it with jnp.asarray. {error}"
            ) from None

    def _types(self, avals: Sequence[Any], names: Sequence[str] | None = None) -> Types:
        label = self._definition.label
        names = names or [f"argument {i}" for i in range(len(avals))]
        return tuple(
            require_supported(ArrayType.of(aval), f"{label}: {name}")
            for aval, name in zip(avals, names)
        )


def fixed_reason(label: str, argument: str, remedy: str) -> str:
    return (
        f"{label}: {argument} is fixed, so it is not differentiable, but JAX asks for a derivative "
        f"by it. Wrap it in jax.lax.stop_gradient if that is what you mean, or {remedy}."
    )
