"""Groups the columns of a sparse matrix, so that no two columns of a group share a row."""

from typing import Any

import numpy as np

# A dense row needs a colour for each column. So that a row's set of colours stays small, each pass
# hands out only this many, and leaves the columns that found none free to the next.
_COLOURS_IN_A_PASS = 1024


def colour_columns(pattern: Any) -> np.ndarray:
    """For each column of a CSC array, in turn, the lowest colour that none of its rows has yet."""
    n_rows, n_columns = pattern.shape
    starts, all_rows = pattern.indptr.tolist(), np.ascontiguousarray(pattern.indices).data
    colours, first_colour = [0] * n_columns, 0
    waiting = list(range(n_columns))
    while waiting:
        in_row = [0] * n_rows  # each is a set of colours, as the bits of an integer
        columns, waiting = waiting, []
        for column in columns:
            rows, taken = all_rows[starts[column] : starts[column + 1]], 0
            for row in rows:
                taken |= in_row[row]
            lowest_free = ~taken & (taken + 1)
            if (colour := lowest_free.bit_length() - 1) == _COLOURS_IN_A_PASS:
                waiting.append(column)
                continue
            colours[column] = first_colour + colour
            for row in rows:
                in_row[row] |= lowest_free
        first_colour += _COLOURS_IN_A_PASS
    return np.array(colours, np.intp)


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """For each label from 0 to the largest, the positions that have it."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
