"""Recognises and describes a result that is no array, such as one of SciPy's result objects."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__")


def is_result_object(value: Any) -> bool:
    """Whether it is neither an array, nor a pytree that JAX can take apart and put together."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        # JAX takes SciPy's statistical results for named tuples, but some need further fields.
        try:
            type(value)(*value)
        except TypeError:
            return True
        return False
    if not jax.tree_util.all_leaves([value]) or any(hasattr(value, x) for x in _ARRAY_PROTOCOLS):
        return False
    return isinstance(value, Mapping) or bool(np.asarray(value).dtype == object)


def describe(value: Any) -> str:
    """As in "a dict with the keys 'a', 'b'"."""
    name, fields = type(value).__name__, _fields(value)
    if type(value) is dict:
        return "a dict" + (f" with the keys {', '.join(map(repr, value))}" if value else "")
    if not fields:
        return f"a {name}"
    return f"an object of type {name} with the fields {', '.join(fields)}"


def remedy_for(value: Any) -> str:
    remedy = "The function must return arrays, or tuples, lists and dicts of them."
    if hasattr(value, "toarray"):
        return f"{remedy} Return result.toarray(), or the entries in result.data."
    return f"{remedy} Return the fields that you need." if _fields(value) else remedy


def _fields(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [str(key) for key in value]
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    names = [*getattr(value, "_fields", ()), *getattr(value, "__dict__", ())]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]
