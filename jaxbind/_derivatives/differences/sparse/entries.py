"""Finds the entries of some columns of the Jacobian at one point, and tests them."""

import numpy as np

from ...._numerics.jumps import measure_jumps
from ..lines import Array, Lines, Space
from ..long_probe import lengths_of
from ..options import tolerances
from .column_search import search_columns
from .first_pass import Entries, finite, first_pass, precision, values_at
from .missing_entries import find_missing_entry
from .pattern import Colouring


class MissingEntry(Exception):
    """Its arguments are the packed row and column."""


def find_entries(space: Space, colouring: Colouring, centre: Array) -> Entries:
    """`space` has one point, and `centre` holds the values there."""
    options, every = space.options, np.arange(len(colouring.columns))
    if options.step or options.noise or not every.size:
        found, places = Entries.zeros(colouring), every
    else:
        found, places = first_pass(space, colouring, centre)
    search_columns(space, colouring, centre, places, found)
    if missing := find_missing_entry(space, colouring, centre, found):
        raise MissingEntry(*missing)
    if found.span.any() and (jumps := _jumps(space, colouring, centre, found)).any():
        places = colouring.places_with(jumps[colouring.rows] > 0)
        search_columns(space, colouring, centre, places, found, jumps)
    return found


def _jumps(space: Space, colouring: Colouring, centre: Array, found: Entries) -> Array:
    """The long probe of `long_probe.py`, whose prediction is here a sparse product."""
    x, columns = space.x[0], colouring.columns
    lines, spans = Lines(np.zeros_like(columns), columns), finite(found.span)
    lengths = lengths_of(space, lines, spans, np.arange(len(columns))) * space.orientation(lines)
    direction = np.zeros(len(x))
    direction[columns] = lengths

    def sample(chosen: Array, offsets: Array) -> Array:
        return values_at(space, np.outer(offsets, direction)).reshape(*offsets.shape, -1)

    slack = found.allowed + 4 * found.error
    slope = colouring.matrix(found.slope) @ lengths
    tolerance = colouring.matrix(slack) @ np.abs(lengths)
    step = np.fmin.reduce(found.step / np.abs(lengths), keepdims=True)
    rtol = tolerances(space.options, np.array([precision(space)]))
    return measure_jumps(sample, centre[None], slope[None], tolerance[None], step, rtol)[0]
