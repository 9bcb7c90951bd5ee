"""Settles smooth curves from their first four probes, with a third of the search's arithmetic.

For a large Jacobian or a quick function, that arithmetic would take longer than the calls of `f`.
"""

import dataclasses

import numpy as np

from ..._numerics.curves import Array, Curves, Samples, Slopes
from ..._numerics.slopes import slopes, span_of
from ..._numerics.stencil import CENTRAL, RATIO, TRUNCATION_REMOVED


def quick_slopes(curves: Curves) -> Slopes:
    """As `slopes`, to which it hands the curves that need more, along with their probes."""
    if curves.is_estimate or curves.jumps is not None or curves.has_noise.any():
        return slopes(curves)
    every, step = np.arange(len(curves.size)), curves.first_step * curves.scale
    samples = curves.probe(every, CENTRAL.nodes[:, None] * step)
    changes = np.empty((len(every), 4, curves.centre.shape[1]))
    np.subtract(samples.values, curves.centre, out=changes.swapaxes(0, 1))
    # Each curve has a product of its own, with the same layout in memory however many there are.
    # So its rounding does not depend on the others.
    weights = np.ascontiguousarray(CENTRAL.weights / samples.offsets.T[:, None])
    terms = (weights @ changes).swapaxes(0, 1)
    slope = terms[0].copy()
    steepness, bend, third, fourth = np.abs(terms, out=terms)
    is_moving = terms.any(axis=0)

    allowed = curves.rtol * steepness
    is_truncation = third < allowed / TRUNCATION_REMOVED
    error = np.maximum(np.divide(third, TRUNCATION_REMOVED, out=third, where=is_truncation), fourth)
    rounding = np.abs(curves.centre) * curves.noise
    rounding *= CENTRAL.gain / step[:, None]
    np.maximum(error, rounding, out=error, where=is_moving)
    curvature = np.maximum(np.subtract(bend, error, out=fourth), 0, out=fourth)
    straight = (
        np.fmax.reduce(np.divide(steepness, curvature, out=third), axis=1) * step / (2 * RATIO)
    )
    bend *= curves.rtol
    allowed += bend
    goal = np.multiply(steepness, curves.goal, out=steepness)
    goal += bend
    found = Slopes(
        slope, error, allowed, rounding, step, span_of(straight, curves.scale, curves.unit)
    )
    found.span[step * RATIO**2 >= found.span] = 0

    is_open = curves.exceeds_tolerance(every, np.ones((1, 1), bool), error, goal).any(axis=1)
    # A flat element needs more probes if the step is too short to tell, or if nothing has moved.
    is_short = step < curves.unit * curves.epsilon.max() ** (3 / 7)
    is_open |= ~np.where(is_short, is_moving.all(axis=1), is_moving.any(axis=1))
    if (rest := np.flatnonzero(is_open | ~np.isfinite(error.sum(axis=1)))).size:
        first = Samples(samples.offsets[:, rest], samples.values[:, rest])
        for field, values in zip(found, slopes(_some_of(curves, rest), first)):
            field[rest] = values
    return found


def _some_of(curves: Curves, rest: Array) -> Curves:
    weigh = curves.weigh
    return dataclasses.replace(
        curves,
        sample=lambda chosen, offsets: curves.sample(rest[chosen], offsets),
        weigh=weigh and (lambda chosen, sizes: weigh(rest[chosen], sizes)),
        room=curves.room[:, rest],
        point=None,
        **{
            name: getattr(curves, name)[rest]
            for name in ("centre", "size", "unit", "resolution", "first_step")
        },
    )
