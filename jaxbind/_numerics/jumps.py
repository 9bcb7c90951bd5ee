"""Confirms slopes with a long probe, and measures the jumps that make short steps misleading.

A printed result is a staircase, and an adaptive solver's result jumps wherever the solver changes
its steps. Between two jumps both are smooth, so a search settles there on a slope that is wrong:
0 for a printed term, or -9896 for 5.25 in a solver. Only a long probe can tell. But a long probe
also disagrees with the right slope at a narrow peak, on a fast wave or beyond a kink. Those are
continuous, so the test is to bisect: only a jump keeps its height as the interval shrinks.

Each curve is probed for t between 0 and 1.
"""

from collections.abc import Callable

import numpy as np

from .curves import Array

Sampler = Callable[[Array, Array], Array]  # like `Curves.sample`, but it returns only the values

# The probes, of which 2, then 4, then 7 are taken. They are almost evenly spaced, so that a jump
# anywhere moves the extrapolated slope, but not quite, so that they cannot fit even stairs.
_NODES = np.array([0.2763, 1, 0.5617, 0.1339, 0.4271, 0.7193, 0.8629])
_WEIGHTS = [np.linalg.inv(np.vander(_NODES[:count]))[-1] for count in (2, 4, 7)]
# The stairs of float64 are too narrow to be found far from a tiny x, as in exp(x) - 1 + x at 1e-17.
# If the search's step was shorter than this, jumps are first looked for within this length.
_NEAR = 1e-9
_START = np.array([[0], [0.5213], [1]])  # the first three probes in a part of the line
_SPLITS = np.array([[0.4721], [0.5477]])  # of two intervals; uneven for the same reason as _NODES
_LEVELS, _RAMP = 8, 2  # a jump and a ramp keep their height for this many bisections in a row
# The highest jumps that count as noise, relative to the values. Equal jumps are stairs, and three
# printed digits make them 1% high. Higher ones are real, as in floor(x) or a phase.
_HIGHEST_STAIR, _HIGHEST_JUMP = 0.0101, 0.3
_MOST_PERIODS = 1e6  # a sawtooth with more is rounding error, as in (x + 1e6) - 1e6 - x


@np.errstate(all="ignore")
def measure_jumps(
    sample: Sampler, centre: Array, slope: Array, tolerance: Array, step: Array, rtol: Array
) -> Array:
    """The height of each element's jumps, or zero if it has none that could spoil its slope.

    `slope` is what a search with this `step` has found, and it may be off by `tolerance`.
    """
    chosen, values = np.arange(len(centre)), np.empty((0, *centre.shape))
    is_suspect, jumps = np.ones(centre.shape, bool), np.zeros(centre.shape)
    for weights in _WEIGHTS:
        offsets = _NODES[len(values) : len(weights), None].repeat(len(chosen), axis=1)
        values = np.concatenate([values, sample(chosen, offsets)])
        chords = (values - centre[chosen]) / _NODES[: len(weights), None, None]
        gap = np.abs(np.add.reduce(weights[:, None, None] * chords) - slope[chosen])
        # The second term serves a slope of zero, as at a minimum. A failed probe proves nothing.
        allowed = np.fmax(tolerance[chosen], rtol * np.abs(chords[1]))
        is_suspect &= gap > allowed
        if not (is_open := is_suspect.any(axis=1)).any():
            return jumps
        chosen, values, is_suspect = chosen[is_open], values[:, is_open], is_suspect[is_open]

    heights, steepness = np.abs(centre[chosen]), np.abs(slope[chosen])
    # Where f blows up along the line, its jumps there say nothing of the noise at the centre.
    sizes = np.abs(values).max(axis=0).clip(heights, 1e3 * (heights + steepness))
    # A jump below `least` would change the search's slope by less than its tolerance.
    least = np.where(is_suspect, allowed[is_open] * step[chosen, None] / 3, np.inf)
    noise = _relative_noise(sample, chosen, step[chosen] < _NEAR, sizes, steepness, least)
    jumps[chosen] = np.where(is_suspect, noise[:, None] * sizes, 0)
    return jumps


def _relative_noise(
    sample: Sampler, chosen: Array, is_tiny: Array, sizes: Array, steepness: Array, least: Array
) -> Array:
    """For each curve, its highest jump over the `sizes` of the values, or 0 if it has no noise."""
    limits = np.array([least, np.maximum(_HIGHEST_JUMP * sizes, steepness / _MOST_PERIODS)])
    relative, has_hint = np.zeros(len(chosen)), np.zeros(len(chosen), bool)
    # Each of some equal parts is searched for a jump. In a solver, a fifth of these searches end on
    # a steep ramp instead, so a ramp or a single jump is a hint to try again with other parts.
    for length, parts, is_tried in ((_NEAR, 2, is_tiny), (1, 3, True), (1, 5, has_hint)):
        if not (going := np.nonzero(is_tried & (relative == 0))[0]).size:
            continue
        t = (np.arange(parts).repeat(len(going)) + _START) * (length / parts)
        rows = np.tile(going, parts)
        found = _bisect(sample, chosen[rows], t, limits[:, rows]).reshape(parts, len(going), -1)
        *_, second, first = np.sort(found.max(axis=2), axis=0)
        has_hint[going] = found.any(axis=(0, 2)) & (second <= 0)
        shares = np.nan_to_num(found / sizes[going])
        # Noise is everywhere, while one jump alone is real. But the stairs of a result with few
        # digits may be so wide that the line crosses only one.
        is_low = (shares < _HIGHEST_STAIR) | (_MOST_PERIODS * found < steepness[going])
        is_stair = (found > 0) & is_low & ((steepness[going] == 0) | (second[:, None] > 0))
        is_noise = is_stair.any(axis=(0, 2)) | ((second > 0) & (second < 0.999 * first))
        relative[going] = is_noise * shares.max(axis=(0, 2))
    return relative


def _bisect(sample: Sampler, chosen: Array, t: Array, limits: Array) -> Array:
    """Narrows each interval down to its roughest place. Returns each element's jump there.

    That is 0 if there is none, or -1 if it has passed a steep ramp. `t` has the interval's start, a
    point inside and its end. Only heights between the two `limits` are followed.
    """
    values, going = sample(chosen, t), np.arange(len(chosen))
    jumps, last, streak = np.zeros((3, *limits.shape[1:]))
    while going.size:
        new = t[:2] + _SPLITS * np.diff(t, axis=0)
        t = np.concatenate([t, new])[[0, 3, 1, 4, 2]]
        values = np.concatenate([values, sample(chosen[going], new)])[[0, 3, 1, 4, 2]]
        widths, (least, most) = np.diff(t, axis=0)[..., None], limits[:, going]
        chords = np.diff(values, axis=0) / widths
        # At a jump, one of the four parts rises by more than the others, whose slope is the median.
        *_, second, height = np.sort(np.abs(chords - np.median(chords, axis=0)) * widths, axis=0)
        is_kept = (height > np.maximum(4 * second, 0.7 * last)) & (least < height) & (height < most)
        streak = np.where(is_kept, streak + 1, 0)
        # A jump right at the centre is the side of a narrow peak, which the search has resolved.
        held = streak * (t[0] > 0)[:, None]
        jumps[going] = np.select([held >= _LEVELS, held >= _RAMP], [height, -1], jumps[going])
        # Taking away the median leaves the bends that the curve's own curvature does not explain.
        bends = np.diff(chords, axis=0)
        roughness = np.abs(bends - np.median(bends, axis=0)) * widths.mean(axis=0) / least
        roughness = np.nan_to_num(np.where(height < most, roughness, 0)).max(axis=2)
        is_wide = t[4] - t[0] > 1e-14 * t[4] + 1e-20  # narrower intervals are lost in rounding
        (kept,) = np.nonzero(is_wide & (roughness.max(axis=0) > 1) & (streak < _LEVELS).all(axis=1))
        three = roughness.argmax(axis=0)[kept] + np.arange(3)[:, None]
        t, values = t[three, kept], values[three, kept]
        going, last, streak = going[kept], height[kept], streak[kept]
    return jumps
