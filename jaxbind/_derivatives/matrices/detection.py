"""Finds which elements of a function's result change with which elements of its argument.

The columns are halved again and again, and each half is moved to see which rows follow it. Halves
whose parents share no row move in the same call. So a stencil takes a number of calls that grows
only with the logarithm of its size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import Refusal
from ..._base.extras import require
from .colouring import colour_columns, groups

Array = np.ndarray


class Box(NamedTuple):
    """In a probe, each element of the argument has its value from one of these two corners."""

    resting: Array
    moved: Array


def boxes_near(x: Array, epsilon: Array, lower: Array, upper: Array) -> list[Box]:
    """Boxes beside x, not at it, since an entry may happen to be zero there.

    The first lies towards zero, where the usual domains continue. The second is its mirror image,
    so that a switch whose condition is a tie at x is seen on both sides. The third is larger, for
    elements so tiny that rounding hides their effect. An element moves farther than any rests, so
    that it wins a maximum or a minimum among equal ones.
    """
    random = np.random.default_rng(0)
    fraction, sizes = np.maximum(1e-3, epsilon**0.3), np.where(np.isfinite(x), np.abs(x), 0)
    inwards = np.where(x == 0, 1, -np.sign(x)) * np.where(x == 0, 1, sizes) * fraction
    signs = np.where(x == 0, random.choice([-1, 1], x.size), np.sign(x))
    outwards = signs * np.maximum(sizes, 1) * np.maximum(0.04, fraction)
    near, other = (random.uniform([[0.3], [1.5]], [[1], [2]], (2, x.size)) for _ in range(2))
    offsets = [near * inwards, -near * inwards, other * outwards]
    return [Box(*np.clip(x + each, lower, upper)) for each in offsets]


def detect(f: Callable[[Array], Array], boxes: list[Box], n_rows: int) -> Any:
    """The pattern of `f`, as a CSC array. A box in which `f` raises is left out from then on."""
    sparse, n_columns = require("scipy.sparse", "scipy"), len(boxes[0].resting)
    prober = _Prober(f, boxes)
    # A column of `pattern` stands for 2**level columns of the argument.
    level = max(n_columns - 1, 1).bit_length()
    pattern = sparse.csc_array(np.ones((n_rows, min(n_columns, 1)), bool))
    while level and pattern.nnz:
        level -= 1
        owners = np.arange(n_columns) >> level
        parents = np.arange(owners[-1] + 1) // 2
        colours = 2 * colour_columns(pattern)[parents] + np.arange(len(parents)) % 2
        pattern, column_colours = pattern[:, parents], colours[owners]
        entry_colours = np.repeat(colours, np.diff(pattern.indptr))
        for colour, entries in enumerate(groups(entry_colours)):
            if entries.size:
                has_changed = prober.changes(column_colours == colour)
                pattern.data[entries] = has_changed[pattern.indices[entries]]
        pattern.eliminate_zeros()
    return pattern if pattern.nnz else sparse.csc_array((n_rows, n_columns), dtype=bool)


class _Prober:
    def __init__(self, f: Callable[[Array], Array], boxes: list[Box]) -> None:
        self._f, self._boxes = f, dict(enumerate(boxes))
        self._at_rest = self._evaluate(np.array(False))
        if self.changes(np.array(False)).any():
            raise Refusal(
                "gives different results for the same arguments, so every element would seem to "
                "depend on every other. Fix its seed, or reset its state in each call."
            )

    def changes(self, is_moved: Array) -> Array:
        """Which elements of the result change, in any box."""
        pairs = [(y, self._at_rest[k]) for k, y in self._evaluate(is_moved).items()]
        return np.any([(y != rest) & ((y == y) | (rest == rest)) for y, rest in pairs], axis=0)

    def _evaluate(self, is_moved: Array) -> dict[int, Array]:
        values = {}
        for k, box in list(self._boxes.items()):
            try:
                values[k] = self._f(np.where(is_moved, box.moved, box.resting))
            except Exception as error:  # outside its domain, a function may raise anything
                del self._boxes[k]
                if not self._boxes:
                    error.add_note("It failed on every side of its arguments. Move them inside.")
                    raise
        return values
