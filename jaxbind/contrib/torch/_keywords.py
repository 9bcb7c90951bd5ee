"""Arrays that are passed by keyword, as in `apply(params, ids, attention_mask=mask)`.

An op's keywords are static. So such arrays travel in a dict, as one more positional argument.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# A static keyword, which tells that the last positional argument is that dict.
_HAS_ARRAY_KEYWORDS = "jaxbind_array_keywords"


class OpWithArrayKeywords:
    """What `wrap` returns. `fixed` is the op's own `fixed=`."""

    def __init__(self, op: Callable[..., Any], fixed: Any) -> None:
        self._op, self._fixed = op, fixed
        self.__name__ = self.__qualname__ = op.__name__

    def __repr__(self) -> str:
        return repr(self._op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = {name: value for name, value in kwargs.items() if _is_arrays(value)}
        if not arrays:
            return self._op(*args, **kwargs)
        if not all(0 <= position < len(args) for position in np.ravel(self._fixed)):
            raise TypeError(
                f"{self.__name__} got the array {min(arrays)!r} by keyword, so fixed= must count "
                "its positional arguments from the start. Or pass the array by position."
            )
        static = {name: value for name, value in kwargs.items() if name not in arrays}
        return self._op(*args, arrays, **static, **{_HAS_ARRAY_KEYWORDS: True})


def _is_arrays(value: Any) -> bool:
    """Whether it is an array of numbers, or a pytree of nothing else."""
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(
        isinstance(leaf, jax.Array | np.ndarray) and leaf.dtype.kind not in "OSU" for leaf in leaves
    )


def restore_keywords(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as the user passed them."""
    if kwargs.pop(_HAS_ARRAY_KEYWORDS, False):
        return args[:-1], kwargs | args[-1]
    return args, kwargs


def with_keywords_restored(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_call_with_keywords, function)


def _call_with_keywords(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = restore_keywords(args, kwargs)
    return function(*args, **kwargs)
