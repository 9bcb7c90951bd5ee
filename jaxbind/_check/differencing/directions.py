"""The tangents and cotangents on which a derivative is tested.

Along one random direction, a mistake in a small term would be hidden by a large term. So each
element of a small array is moved alone. The elements of a large array are sorted into bands by the
size of their effect on the result, and each band is moved alone.
"""

import numpy as np

from ..._base.array_types import is_complex
from ..numerics import Arrays, Sampler, finite, rms

_MOST_ALONE = 24
_MOST_ENTRIES = 2**20  # of a Jacobian that is held in memory
_BAND = 100  # the ratio between the largest and the smallest effect in a band
_MOST_BANDS = 4


def is_small(arrays: Arrays, others: Arrays) -> bool:
    """Whether it is affordable to test each element of `arrays` alone against all of `others`."""
    count = sum(array.size * len(_units(array)) for array in arrays)
    return count <= _MOST_ALONE and count * sum(other.size for other in others) <= _MOST_ENTRIES


def basis(arrays: Arrays) -> list[tuple[int, int, list[np.ndarray]]]:
    """For each real number: its array's position, its flat index, and arrays with a 1 there."""
    vectors = []
    for position, array in enumerate(arrays):
        for index in range(array.size):
            for unit in _units(array):
                vector = [np.zeros_like(each) for each in arrays]
                vector[position].flat[index] = unit
                vectors.append((position, index, vector))
    return vectors


def own_sizes(arrays: Arrays) -> list[np.ndarray]:
    """A scale for each element's move: its own size or, if it is zero, its array's typical size."""
    sizes = [np.abs(finite(array)) for array in arrays]
    sizes = [np.where(size > 0, size, rms(size) or 1) for size in sizes]
    largest = min(max(size.max() for size in sizes), 1)  # XLA would flush tiny tangents to zero
    return [size / largest for size in sizes]


def random_directions(sampler: Sampler, x: Arrays, gradient: Arrays | None) -> list[Arrays]:
    """Random tangents for large arrays.

    The first scales each element by its own size, and the second by at least its array's typical
    size. Each further one moves only the elements of one band.
    """
    own = own_sizes(x)
    scales = [own, [np.maximum(size, rms(size)) for size in own]]
    if gradient is not None:
        effects = [size * np.abs(finite(g)) for size, g in zip(own, gradient)]
        largest = max(effect.max() for effect in effects) or 1
        depths = [np.log(largest / effect) // np.log(_BAND) for effect in effects]
        bands = [np.fmin(depth, _MOST_BANDS - 1) for depth in depths]
        for band in range(1, _MOST_BANDS):  # band 0 dominates the first two directions already
            if any((each == band).any() for each in bands):
                scales.append([size * (each == band) for size, each in zip(own, bands)])
    return [list(map(sampler.like, x, sizes)) for sizes in scales]


def _units(array: np.ndarray) -> tuple[complex, ...]:
    return (1, 1j) if is_complex(array.dtype) else (1,)
