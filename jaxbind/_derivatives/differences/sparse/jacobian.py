"""The Jacobian at one point. The columns of an argument are found when they are first needed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._base.extras import require
from ...matrices.blocks import Matrix
from ...matrices.factors import Square
from ..lines import Array, Lines, Space
from ..search import Search
from .entries import find_entries
from .first_pass import Entries
from .pattern import Colouring


class _Columns:
    """Those of some leaves of the arguments, which were found together."""

    def __init__(self, leaves: Sequence[int], colouring: Colouring, found: Entries) -> None:
        self.leaves, self.colouring, self.found = leaves, colouring, found
        self._matrices: dict[str, Matrix] = {}

    def matrix(self, field: str) -> Matrix:
        if field not in self._matrices:
            self._matrices[field] = Matrix(self.colouring.matrix(getattr(self.found, field)))
        return self._matrices[field]


class SparseJacobian:
    """Never changed once it is made, since several threads may read it.

    Attributes:
        has_doubts: Some entry is less accurate than its tolerance.
        disagreement: As from `Search.disagreement`.
        identity: Stays the same as columns are added. Its factors are kept under it.
    """

    def __init__(
        self, parts: Sequence[_Columns] = (), disagreement: Any = None, identity: object = None
    ) -> None:
        self._parts, self.disagreement, self.identity = parts, disagreement, identity or object()
        self.has_doubts = not all((part.found.error <= part.found.allowed).all() for part in parts)
        self.nbytes = sum(field.nbytes for part in parts for field in vars(part.found).values())

    def lacking(self, leaves: Sequence[int]) -> list[int]:
        """Those of the leaves whose columns it does not have."""
        return sorted(set(leaves).difference(*(part.leaves for part in self._parts)))

    def extended(
        self, search: Search, space: Space, leaves: Sequence[int], colouring: Colouring
    ) -> "SparseJacobian":
        """The same with the columns of further leaves. `space` is that of the `search`."""
        search.require_within_bounds(Lines(np.zeros_like(colouring.wanted), colouring.wanted))
        probed, centre = search.space_to_probe(0)
        found = find_entries(probed, colouring, centre)
        if (disagreement := search.disagreement(0)) is not None:
            # As in `Search`, a slope is in doubt unless it is also that in single precision.
            single = find_entries(space, colouring, disagreement[0])
            gap = np.abs(single.slope - found.slope)
            is_apart = gap > single.allowed + 4 * single.error
            found.error = np.fmax(found.error, np.where(is_apart, gap, 0))
        parts = [*self._parts, _Columns(leaves, colouring, found)]
        return SparseJacobian(parts, disagreement, self.identity)

    def product(self, field: str, seeds: Array, transposed: bool, size: int) -> Array:
        """The matrix of this field of `Entries`, times each row of `seeds`. All are packed."""
        totals = np.zeros((len(seeds), size))
        for part in self._parts:
            columns, matrix = part.colouring.columns, part.matrix(field)
            for seed, total in zip(seeds, totals):
                if transposed:
                    total[columns] = matrix.product(seed, True)
                else:
                    total += matrix.product(seed[columns], False)
        return totals

    def square(self, columns: Array, size: int) -> Square:
        """These columns, of the `size` that the whole Jacobian has."""
        sparse = require("scipy.sparse", "scipy")

        def assembled(values_of: Callable[[Entries], Array]) -> Any:
            pieces = [
                (values_of(part.found), c.rows, c.columns[c.places])
                for part in self._parts
                for c in [part.colouring]
            ]
            values, *at = map(np.concatenate, zip(*pieces))
            return sparse.csc_array((values, tuple(at)), shape=(len(columns), size))[:, columns]

        # An error beyond the tolerance is a kink's, and has a warning of its own.
        errors = assembled(lambda found: np.fmin(found.error, found.allowed))
        return Square(assembled(lambda found: found.slope), errors)
