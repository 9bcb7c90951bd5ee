"""Finds the compiled inner loop of a NumPy or SciPy ufunc."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES, implied_dtype, is_complex, is_inexact
from ..code import Code
from ..spec import KernelSpec
from .tree_function import TreeFunction

Dtypes = tuple[np.dtype, ...]


class ElementwiseFunction(TreeFunction):
    declared_by = "dtype="


class InnerLoop(Code):
    """Runs in place of a ufunc, if the spec names one of its loops."""

    function: np.ufunc

    def __init__(self, ufunc: np.ufunc, index: int) -> None:
        self.function, self.index = ufunc, index
        self.name, self.lock = ufunc.__name__, _extension.Lock()

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        return _extension.ufunc_kernel(traits, self.function, self.index)


def resolve(ufunc: np.ufunc, avals: Sequence[Any], promoted: np.dtype) -> Dtypes | None:
    """The dtypes of the inputs, then the outputs, of the loop that suits these arguments."""
    for inputs in _candidates(ufunc, avals, promoted):
        try:
            loop = ufunc.resolve_dtypes((*inputs, *[None] * ufunc.nout))
            # Integers ask for a float64 loop, which 32-bit mode has no arrays for.
            narrowed = [implied_dtype(dtype, [promoted]) for dtype in loop[: ufunc.nin]]
            if all(dtype in DTYPE_CODES for dtype in loop):
                return ufunc.resolve_dtypes((*narrowed, *[None] * ufunc.nout))
        except TypeError:
            continue
    return None


def _candidates(ufunc: np.ufunc, avals: Sequence[Any], promoted: np.dtype) -> Iterator[Dtypes]:
    """Promotes as far as the ufunc allows: jv's order is real, and ldexp's exponent an integer."""
    same = (promoted,) * len(avals)
    if not is_inexact(promoted):
        yield same
        return
    real = np.dtype(jnp.finfo(promoted).dtype)
    floats = tuple(promoted if is_complex(aval.dtype) else real for aval in avals)
    mixed = tuple(new if is_inexact(old.dtype) else old.dtype for old, new in zip(avals, floats))
    # A loop for an integer degree, as eval_legendre has, is another algorithm than that for floats.
    if _kinds(mixed) in {_kinds(types[: ufunc.nin]) for types in ufunc.types}:
        yield mixed
    yield from (same, floats, mixed)


def _kinds(dtypes: Iterable[Any]) -> tuple[str, ...]:
    return tuple(np.dtype(dtype).kind.replace("u", "i") for dtype in dtypes)


def inner_loop(ufunc: object, dtype_names: Sequence[str]) -> InnerLoop | None:
    if not isinstance(ufunc, np.ufunc):
        return None
    for index, types in enumerate(ufunc.types):
        dtypes = [np.dtype(char) for char in types.replace("->", "")]
        if [dtype.name for dtype in dtypes] == list(dtype_names):
            # Integer loops report faults, such as a negative power, through Python.
            is_safe = any(map(is_inexact, dtypes[: ufunc.nin]))
            if is_safe and _extension.ufunc_has_loop(ufunc, index):
                return InnerLoop(ufunc, index)
    return None
