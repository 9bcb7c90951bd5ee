"""Stores what a Python function returned into XLA's buffers. It never broadcasts or truncates."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.array_types import ArrayType
from ..._base.errors import ends_the_call
from ..._base.jax_compat import TreeDef
from ..._base.trees import leaf_names
from ..._extension import copy_exact_results
from .device_arrays import ForeignArray
from .result_objects import describe, is_result_object, remedy_for


class Store:
    """Copies the leaves `kept` of a returned pytree into arrays."""

    def __init__(
        self,
        tree: TreeDef,
        root: str,
        kept: Sequence[int] | None = None,
        *,
        take_real: bool = False,
        declared_by: str = "",
    ) -> None:
        self.tree, self.root, self.take_real = tree, root, take_real
        self.otherwise = declared_by and f" Or describe what f returns with {declared_by}."
        self.kept = range(tree.num_leaves) if kept is None else kept
        self.keeps_all = list(self.kept) == list(range(tree.num_leaves))
        self._keys = _keys_of_flat_dict(tree)

    def __call__(self, returned: Any, out: Sequence[np.ndarray]) -> None:
        self.fill(self.leaves(returned), out)

    def leaves(self, returned: Any) -> list[Any]:
        # JAX would sort the keys in every call, which takes five times as long as this.
        if type(returned) is dict and self._keys and returned.keys() == self._keys.keys():
            return list(map(returned.__getitem__, self._keys))
        try:
            return self.tree.flatten_up_to(returned)
        except ValueError:
            if is_result_object(returned):
                came = f"{describe(returned)}. {remedy_for(returned)}"
            else:
                came = f"{_outline(jax.tree.structure(returned))}.{self.otherwise}"
            error = TypeError(
                f"{self.root} has the wrong structure: expected {_outline(self.tree)}, got {came}"
            )
            raise ends_the_call(error) from None

    def fill(self, leaves: Sequence[Any], out: Sequence[np.ndarray]) -> None:
        if copy_exact_results(leaves if self.keeps_all else [leaves[i] for i in self.kept], out):
            return
        for i, target in zip(self.kept, out):
            value = leaves[i]
            is_ready = type(value) is np.ndarray and value.dtype == target.dtype
            if not is_ready or value.shape != target.shape:
                try:
                    value = self._converted(value, target, i)
                except Exception as error:
                    ends_the_call(error)
                    raise
            target[...] = value

    def _converted(self, value: Any, target: np.ndarray, leaf: int) -> np.ndarray:
        def mismatch(came: str, remedy: str) -> str:
            name = leaf_names(self.tree, self.root)[leaf]
            return f"{name}: expected {ArrayType.of(target)}, got {came}. {remedy}{self.otherwise}"

        if value is None:
            raise TypeError(mismatch("None", "Return an array; for no contribution, zeros."))
        if isinstance(value, tuple | list | dict):
            remedy = remedy_for(value) if is_result_object(value) else "Return an array there."
            raise TypeError(mismatch(describe(value), remedy))
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError(mismatch("masked elements", "Give them values: result.filled(...)."))
        on_host = type(target) is np.ndarray
        array: Any = np.asarray(value) if on_host else ForeignArray(value)
        if array.dtype.kind == "O" and is_result_object(value):
            raise TypeError(mismatch(describe(value), remedy_for(value)))
        came = str(ArrayType.of(array))
        is_casadi = type(value).__module__.startswith("casadi")
        if is_casadi and target.ndim < 2 and array.shape == (target.size, 1):
            array = array.reshape(target.shape)  # CasADi holds a vector or a number as a column
        if array.shape != target.shape:
            raise ValueError(mismatch(came, "Results are never broadcast: return that shape."))
        given, wanted = _kind(array.dtype), _kind(target.dtype)
        if self.take_real and (given, wanted) == (_COMPLEX, _FLOAT):
            return array.real
        if given > wanted:
            raise TypeError(mismatch(came, "Converting would lose part of it: fix the dtype."))
        may_overflow = wanted == _INTEGER and not np.can_cast(array.dtype, target.dtype)
        if may_overflow and not (on_host and np.array_equal(array.astype(target.dtype), array)):
            raise OverflowError(mismatch(came, "Its values do not fit: declare a wider dtype."))
        return array


def _keys_of_flat_dict(tree: TreeDef) -> dict[Any, None]:
    """In the order of the leaves. Empty unless the tree is a dict with an array for each key."""
    node = tree.node_data()
    is_flat_dict = node is not None and node[0] is dict and tree.num_nodes == tree.num_leaves + 1
    return dict.fromkeys(node[1]) if is_flat_dict else {}


def result_and_residuals(returned: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2):
        error = TypeError("f has residuals, so it must return (result, residuals).")
        raise ends_the_call(error)
    return returned


_BOOL, _INTEGER, _FLOAT, _COMPLEX, _OTHER = range(5)
_KINDS = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT, "c": _COMPLEX}


def _kind(dtype: np.dtype) -> int:
    if dtype.kind in _KINDS:
        return _KINDS[dtype.kind]
    return _FLOAT if jnp.issubdtype(dtype, jnp.floating) else _OTHER


def _outline(tree: TreeDef) -> str:
    return str(tree).removeprefix("PyTreeDef(").removesuffix(")").replace("*", "array")
