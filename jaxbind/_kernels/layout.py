"""The custom call's `layout` attribute, which csrc/core/plan.h describes and reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from .._base.array_types import DTYPE_CODES

LAYOUT_VERSION = 1
LACKING = -1

# For each axis that the kernel or the loop over rows sees: a buffer dimension, or LACKING.
View = Sequence[int]


def encode_layout(n_loops: int, arrays: Iterable[tuple[np.dtype, View]]) -> list[int]:
    layout = [LAYOUT_VERSION, n_loops]
    for dtype, view in arrays:
        layout += [DTYPE_CODES[dtype], len(view), *view]
    return layout
