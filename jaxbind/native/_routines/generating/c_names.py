"""The types, the symbols and the layout of `v` on which all generated sources agree."""

import numpy as np

from ..declaration import STRING
from ..interface import Interface

_C_TYPES = {"bool": "_Bool", "float32": "float", "float64": "double"}
_C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex", STRING: "char"}


def c_type(dtype: np.dtype | str) -> str:
    return _C_TYPES.get(str(dtype), f"{dtype}_t")


def callback_symbol(tag: str, index: int) -> str:
    return f"jaxbind_callback_{tag}_{index}"


def extent_offsets(interface: Interface) -> list[int]:
    """Where each variable's extents start in `v`, and last where the strings' lengths do."""
    ranks = [len(var.extents) for var in interface.variables]
    return [len(interface.integers) + sum(ranks[:i]) for i in range(len(ranks) + 1)]
