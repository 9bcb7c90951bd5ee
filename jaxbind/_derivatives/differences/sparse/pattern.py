"""The user's pattern, and its colouring for the columns that are wanted."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._base.array_types import Types, is_complex
from ...._base.bounded_cache import BoundedCache
from ...._base.extras import require
from ...._kernels.spec import KernelSpec
from ...matrices.colouring import colour_columns
from ..lines import Array


class Colouring:
    """The entries of some columns of a packed Jacobian, sorted by the columns' colours.

    A *place* is a position in `columns`. An array with a value for each entry has those of place
    0 first, then those of place 1, and so on.

    Attributes:
        wanted: The columns that it covers.
        columns: Those of them that have entries.
        colours: For each place, its colour.
        first_places: For each colour its first place, and at the end the number of places.
        first_entries: For each place its first entry, and at the end the number of entries.
        rows: For each entry, its row.
        places: For each entry, its place.
        factors: For each of all the columns, a random number from 0.5 to 1.
    """

    def __init__(self, pattern: Any, wanted: Array) -> None:
        columns = wanted[np.diff(pattern.indptr)[wanted] > 0]
        colours = colour_columns(pattern[:, columns])
        order = np.argsort(colours, kind="stable")
        self.wanted, self.columns, self.colours = wanted, columns[order], colours[order]
        self.first_places = np.append(0, np.cumsum(np.bincount(colours)))
        self._sorted = pattern[:, self.columns]
        self.first_entries = self._sorted.indptr.astype(np.intp)
        self.rows = self._sorted.indices.astype(np.intp)
        self.places = np.repeat(np.arange(len(columns)), np.diff(self.first_entries))
        self.factors = np.random.default_rng(0).uniform(0.5, 1, pattern.shape[1])

    @property
    def n_colours(self) -> int:
        return len(self.first_places) - 1

    def matrix(self, values: Array) -> Any:
        """A sparse array with these values as its entries, and a column for each place."""
        # SciPy's constructor would validate the indices again, which takes longer than a product.
        matrix = copy.copy(self._sorted)
        matrix.data = values
        return matrix

    def places_with(self, entries: Array) -> Array:
        """The places of the entries that this index selects, each once."""
        return np.flatnonzero(np.bincount(self.places[entries]))


class Pattern:
    """A copy of `Differences.sparsity`. A zero that a sparse matrix stores counts as an entry."""

    def __init__(self, sparsity: Any) -> None:
        sparse = require("scipy.sparse", "scipy")
        given = sparsity if sparse.issparse(sparsity) else np.asarray(sparsity) != 0
        self._pattern = sparse.csc_array(given, dtype=bool, copy=True)
        self._pattern.sum_duplicates()
        self._pattern.data[:] = True
        self._colourings: BoundedCache[Colouring] = BoundedCache(max_count=16)

    def require_shape(self, label: str, spec: KernelSpec, arguments: Types, results: Types) -> None:
        n_columns = _size([arguments[i] for i in spec.diff_arguments])
        n_rows = _size(results[: spec.result_tree.num_leaves] if spec.result_tree else results)
        n_float_rows = _size([results[k] for k in spec.diff_results])
        if self._pattern.shape not in ((n_rows, n_columns), (n_float_rows, n_columns)):
            raise ValueError(
                f"{label}: Differences(sparsity=) has shape {self._pattern.shape}, but this call's "
                f"Jacobian has shape {(n_rows, n_columns)}. Give it a row for each element of the "
                "result, and a column for each float in the arguments that are not fixed. "
                "jaxbind.sparsity(f, *args) finds it."
            )

    def colouring(
        self, arguments: Types, results: Types, kept: Sequence[int], leaves: Sequence[int]
    ) -> Colouring:
        """For the rows of the `results` that are `kept`, and the columns of these `leaves`.

        `arguments` are those that have derivatives, and `leaves` are positions among them.
        """
        key = (_layout(arguments), _layout(results), tuple(kept), tuple(leaves))
        if found := self._colourings.find(key):
            return found
        rows, columns = self.unpacked(arguments, results, kept)
        packed = self._pattern[:, columns]
        if not np.array_equal(rows, np.arange(packed.shape[0])):
            packed = packed[rows]
        wanted = np.flatnonzero(np.isin(columns, _packed(arguments, leaves)))
        return self._colourings.add(key, Colouring(packed, wanted))

    def unpacked(
        self, arguments: Types, results: Types, kept: Sequence[int]
    ) -> tuple[Array, Array]:
        """For each row and for each column of the packed Jacobian, the one in the pattern."""
        if self._pattern.shape[0] == _size([results[k] for k in kept]):  # no rows for integers
            results, kept = tuple(results[k] for k in kept), range(len(kept))
        return _packed(results, kept), _packed(arguments, range(len(arguments)))


def _size(types: Sequence[Any]) -> int:
    return sum(math.prod(each.shape) for each in types)


def _layout(types: Types) -> tuple[Any, ...]:
    """All that matters of the types. So probes in double precision share the colouring."""
    return tuple((each.shape, is_complex(each.dtype)) for each in types)


def _packed(types: Types, chosen: Sequence[int]) -> Array:
    """For each packed column of the chosen arrays, its element among those of all the arrays."""
    edges = np.cumsum([0, *(math.prod(each.shape) for each in types)])
    parts = [
        np.arange(edges[i], edges[i + 1]).repeat(1 + is_complex(types[i].dtype)) for i in chosen
    ]
    return np.concatenate([np.empty(0, np.intp), *parts])
