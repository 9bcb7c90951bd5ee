"""The object that users call. For each new combination of types and kwargs it makes a form."""

import abc
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._base.array_types import ArrayType, Types, require_supported
from .._base.bounded_cache import BoundedCache
from .._base.jax_compat import EAGER_TEST
from .._base.kwargs import FrozenKwargs, capture
from .._extension import EagerCallable, set_eager_trace
from .._kernels.code import HasSignature
from .._kernels.definition import Definition
from .._primitive import sharding
from .._primitive.call import Call, as_runtime_error, call_p

# The public function that made an op, with its arguments.
Recipe = functools.partial[Any]
Bind = Callable[[Call, Sequence[Any], Sequence[Any]], list[jax.Array]]

set_eager_trace(*EAGER_TEST)


class Op(abc.ABC):
    """A JAX operation. Positional arguments are arrays; keyword arguments are static."""

    _is_bound_op = True  # as a kwarg of another op, it is not copied
    _fixed: tuple[int, ...] = ()  # the positions in `fixed=`

    def __init__(self, definition: Definition, recipe: Recipe) -> None:
        self._definition = definition
        self._recipe = recipe
        self._declared = definition.f if isinstance(definition.f, HasSignature) else None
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

    def _arranged(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._declared.arranged(args, kwargs) if self._declared else (args, kwargs)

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


class PreparedOp(EagerCallable, Op):
    """An op that binds one `Call` for each signature.

    Plain eager calls skip even looking it up: JAX flattens their arguments and finds their
    executable in C++.
    """

    def __init__(self, definition: Definition, recipe: Recipe) -> None:
        super().__init__(definition, recipe)
        op = weakref.ref(self)  # JAX keeps `run` for as long as its traces

        def run(*args: Any) -> Any:
            return op()._apply(op()._arranged(args, {})[0], (), _bind_detached)  # type: ignore[union-attr]

        run.__name__ = run.__qualname__ = definition.scope
        # An op that calls JAX takes the long way, on which `Call.evaluate` waits for its results.
        self._jitted: Callable[..., Any] | None = None if definition.calls_jax else jax.jit(run)

    @property
    def __signature__(self) -> inspect.Signature:
        """`inspect` cannot read that of a compiled `__call__`."""
        if hasattr(self, "__wrapped__"):
            raise AttributeError("__signature__")  # so that it reads the wrapped function's
        return inspect.signature(self._call)

    def _recover(self, error: BaseException, args: tuple[Any, ...]) -> Any:
        if isinstance(error, ValueError):
            raise as_runtime_error(error, self._definition.label) from None
        if isinstance(error, _IsSharded):
            self._jitted = None
        # A TypeError may be jit's, about an argument. An ordinary call names the remedy.
        elif not isinstance(error, TypeError):
            raise error
        return self._call(*args)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._arranged(args, kwargs)
        frozen = capture(kwargs, self._definition.label) if kwargs else ()
        return self._apply(args, frozen, Call.bind)

    @abc.abstractmethod
    def _apply(self, args: tuple[Any, ...], frozen: FrozenKwargs, bind: Bind) -> Any:
        """The op's result, through `bind(call, operands, avals)`."""


class _IsSharded(Exception):
    """Outside jit, a mesh's arrays need casts that only an ordinary call makes."""


def _bind_detached(call: Call, operands: Sequence[Any], avals: Sequence[Any]) -> list[jax.Array]:
    if sharding.mesh_of(avals) is not None:
        raise _IsSharded
    return call_p.bind(*operands, call=call.detached)


def fixed_reason(label: str, argument: str, remedy: str) -> str:
    return (
        f"{label}: {argument} is fixed, so it is not differentiable, but JAX asks for a derivative "
        f"by it. Wrap it in jax.lax.stop_gradient if that is what you mean, or {remedy}."
    )
