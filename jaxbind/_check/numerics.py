"""Random arrays, norms and tolerances. Sums are taken in 64 bits, whatever the op's dtype."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._base.array_types import is_complex, is_inexact
from .._derivatives.differences import wide

Arrays = Sequence[np.ndarray]


class Tolerance(NamedTuple):
    epsilon: float
    exact: float  # between two results that should differ only by rounding
    differences: float  # between an element of a derivative and differences
    floor: float  # added to that, times the size of the whole derivative

    @classmethod
    def of(cls, dtypes: Iterable[Any], rtol: float | None) -> "Tolerance":
        epsilons = [float(jnp.finfo(dtype).eps) for dtype in dtypes if is_inexact(dtype)]
        epsilon = max(epsilons, default=2.0**-52)
        if rtol is not None:
            return cls(epsilon, rtol, rtol, rtol)
        if epsilon < 1e-10:
            return cls(epsilon, 1e-6, 1e-6, 1e-11)
        if epsilon < 1e-5:
            return cls(epsilon, 2e-4, 1e-3, 2e-5)
        return cls(epsilon, 8 * epsilon, 16 * epsilon, 4 * epsilon)


def finite(array: np.ndarray) -> np.ndarray:
    """The array in 64 bits, with zeros in place of the elements that are not finite."""
    array = wide(array)
    is_finite = np.isfinite(array)
    return array if is_finite.all() else np.where(is_finite, array, 0)


def norm(array: np.ndarray) -> float:
    """The 2-norm of the finite elements. They are scaled first, so that squares cannot overflow."""
    sizes = np.abs(finite(array))
    largest = float(np.max(sizes, initial=0))
    return largest and largest * float(np.linalg.norm(sizes.ravel() / largest))


def rms(array: np.ndarray) -> float:
    return norm(array) / max(array.size, 1) ** 0.5


def ratio(error: float, scale: float) -> float:
    return error / scale if scale else np.inf if error else 0.0


def distance(first: Arrays, second: Arrays) -> float:
    """The largest difference in any array, relative to that array's largest element."""
    worst = 0.0
    for a, b in zip(first, second, strict=True):
        if np.array_equal(a, b):
            continue
        if not is_inexact(a.dtype) or (np.isfinite(wide(a)) != np.isfinite(wide(b))).any():
            return np.inf
        a, b = finite(a), finite(b)
        worst = max(worst, ratio(np.abs(a - b).max(), max(np.abs(a).max(), np.abs(b).max())))
    return worst


def even_weights(samples: Arrays, tolerance: Tolerance) -> np.ndarray:
    """Weights that make small elements count as much as large ones.

    The weights are capped, so that elements which are mere rounding error are not amplified.
    """
    sizes = np.max([np.abs(finite(sample)) for sample in samples], axis=0)
    span = tolerance.epsilon**0.75
    least = rms(sizes) * span or 1
    return np.where(sizes > 0, least / np.maximum(sizes, least), 0) / span**0.5


def element(name: str, shape: Sequence[int], flat_index: int) -> str:
    return name + (str(list(map(int, np.unravel_index(flat_index, shape)))) if shape else "")


def only(arrays: Arrays, kept: Iterable[int]) -> list[np.ndarray]:
    """Keeps the arrays at the indices `kept`, and replaces the others by zeros."""
    indices = set(kept)
    return [array if i in indices else np.zeros_like(array) for i, array in enumerate(arrays)]


def groups(indices: Sequence[int], most: int = 8) -> list[list[int]]:
    """Splits the indices into at most `most` groups, which are tested separately.

    If there are few, each is alone, so that a mistake in a small array is not hidden by a large
    one.
    """
    count = min(len(indices), most)
    return [list(indices[start::count]) for start in range(count)]


class Sampler:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def like(self, array: Any, scale: Any = 1.0) -> np.ndarray:
        """Random values away from zero, so that each affects a sum. Integers get zeros."""
        if not is_inexact(array.dtype):
            return np.zeros(array.shape, array.dtype)
        values: Any = self.rng.uniform(-0.5, 0.5, array.shape)
        values = values + np.copysign(0.5, values)
        if is_complex(array.dtype):
            values = values * np.exp(1j * self.rng.uniform(0, np.pi, array.shape))
        return np.asarray(values * scale, array.dtype)

    def nearby(self, point: Arrays, moving: Iterable[int], reach: float) -> list[np.ndarray]:
        """Moves the arrays `moving` towards zero, which is least likely to leave f's domain."""
        moved = list(point)
        for i in moving:
            x, shift = wide(point[i]), reach * self.rng.uniform(0.2, 1, point[i].shape)
            moved[i] = np.asarray(x * (1 - shift) if x.any() else shift, point[i].dtype)
        return moved
