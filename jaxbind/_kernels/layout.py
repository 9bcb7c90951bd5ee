"""How buffers divide into rows: the `layout` attribute, which csrc/core/rows/plan.h describes."""

from collections.abc import Iterable, Sequence

import numpy as np

from .. import _extension
from .._base.array_types import DTYPE_CODES, Arrays

LAYOUT_VERSION = 1
LACKING = -1

# For each axis that the kernel or the loop over rows sees: a buffer dimension, or LACKING.
View = Sequence[int]


def encode_layout(n_loops: int, arrays: Iterable[tuple[np.dtype, View]]) -> list[int]:
    layout = [LAYOUT_VERSION, n_loops]
    for dtype, view in arrays:
        layout += [DTYPE_CODES[dtype], len(view), *view]
    return layout


def invoke(
    kernel: _extension.Kernel,
    args: Arrays,
    out: Arrays,
    layout: Sequence[int] = (),
    with_label: bool = True,
) -> None:
    """Runs a kernel outside XLA, by default as one row. Raises RuntimeError if it fails.

    The error starts with the op's label, unless the caller is a kernel that adds the label itself.
    """
    arrays = [*(np.require(arg, requirements=("C", "A")) for arg in args), *out]
    layout = layout or encode_layout(0, [(array.dtype, range(array.ndim)) for array in arrays])
    coded = [(DTYPE_CODES[array.dtype], array) for array in arrays]
    _extension.invoke(kernel, layout, len(args), coded, with_label)
