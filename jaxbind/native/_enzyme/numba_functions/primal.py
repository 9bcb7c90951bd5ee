"""Writes the function that Enzyme differentiates, which takes raw pointers. Imports Numba."""

from collections.abc import Callable
from typing import Any

from numba import types

from ..._external.numba_entry import EntryWriter
from ..._external.numba_signature import Specialisation


class PrimalWriter(EntryWriter):
    """Its function calls the user's just as the op's entry point does.

    It takes `v`, which has the extents of each array in turn, and then a pointer for each array:
    the arguments, the results, and the kwargs. Under `elementwise` it handles a single element.
    """

    def __init__(self, dispatcher: Any, signature: Specialisation) -> None:
        super().__init__(dispatcher, signature)
        self._lines, self._pointers, self._n_extents = [], list[str](), 0
        n_arrays = len(signature.args) + len(signature.out)
        self._n_single = n_arrays if signature.elementwise else 0

    def function(self) -> tuple[Callable[..., None], list[Any]]:
        """The function, and the Numba types of its parameters."""
        body = self.body()
        text = "\n    ".join([f"def run(v, {', '.join(self._pointers)}):", *body])
        # With this file's name, no refusal takes one of these lines for the user's.
        exec(compile(text, __file__, "exec"), self.names)
        kinds = [types.CPointer(types.int64), *[types.voidptr] * len(self._pointers)]
        return self.names["run"], kinds

    def _locate(self, name: str, struct: str, rank: int) -> list[str]:
        first, self._n_extents = self._n_extents, self._n_extents + rank
        self._pointers.append(f"{name}_data")
        if len(self._pointers) <= self._n_single:
            self._n_extents = 0
            return ["1"]
        return [f"v[{first + axis}]" for axis in range(rank)]
