"""What users say about finite differences, and what they are told."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.jax_compat import TreeDef


class InexactDerivativeWarning(RuntimeWarning):
    """A derivative by finite differences may be off by more than its tolerance.

    It names the op, the argument, the point, the estimated error and the remedy. Each op gives it
    once.

    Example:
        >>> warnings.simplefilter("error", jaxbind.InexactDerivativeWarning)
    """


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Differences:
    """Options for `finite_differences=`.

    Args:
        step: A fixed step, relative to `max(1, abs(x))`. There is no search and no warning.
        noise: The relative accuracy of `f`, such as a solver's tolerance.
        bounds: `(lower, upper)`, which no probe leaves. Each is a number, or has one entry for
            each argument that is not fixed: a number, or a pytree like that argument.
        rtol: The estimated relative error above which it warns. By default 1e-3, or 1e-2 in
            single precision, or the square root of `noise` if that is larger.
        remedy: The advice that ends an `InexactDerivativeWarning`, in place of jaxbind's. It is for
            a library that ships an op, since its users cannot change these options.

    Raises:
        ValueError: A number is not between 0 and 1, `bounds` is no pair, or `step` comes with
            `noise` or `rtol`.

    Example:
        >>> options = jaxbind.Differences(noise=1e-6, bounds=(0, np.inf))
        >>> op = jaxbind.bind(simulate, finite_differences=options)
    """

    step: float | None = None
    noise: float | None = None
    bounds: tuple[Any, Any] | None = None
    rtol: float | None = None
    remedy: str | None = None

    def __post_init__(self) -> None:
        for name in ("step", "noise", "rtol"):
            value = getattr(self, name)
            if value is not None and not is_fraction(value):
                raise ValueError(f"Differences: {name} must lie between 0 and 1, not {value!r}.")
        if self.step and (self.noise or self.rtol):
            raise ValueError(
                "Differences: a fixed step has no search and no warning, so noise and rtol would "
                "do nothing. Leave out either them or step."
            )
        is_pair = isinstance(self.bounds, tuple | list) and len(self.bounds) == 2
        if self.bounds is not None and not is_pair:
            raise ValueError(
                f"Differences: bounds must be a pair (lower, upper), not {self.bounds!r}."
            )


def is_fraction(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < 1


def tolerances(options: Differences, epsilon: np.ndarray) -> np.ndarray:
    """For values with these machine epsilons."""
    if options.rtol:
        return np.full(epsilon.shape, float(options.rtol))
    usual = np.where(epsilon < 1e-10, 1e-3, 1e-2)
    return np.maximum(usual, np.sqrt(np.maximum(epsilon, options.noise or 0)))


def bounds_by_leaf(bound: Any, trees: Sequence[TreeDef], missing: float) -> list[np.ndarray]:
    """One of the two bounds, for each leaf of the arguments `trees`. None stands for `missing`."""
    is_wrapped = isinstance(bound, tuple | list) and len(bound) == len(trees)
    if not (is_wrapped or len(trees) == 1 or _is_number(bound)):
        raise ValueError(f"expected a number, or a tuple of {len(trees)}, got {bound!r}")
    leaves: list[Any] = []
    for entry, tree in zip(bound if is_wrapped else [bound] * len(trees), trees):
        leaves += [entry] * tree.num_leaves if _is_number(entry) else tree.flatten_up_to(entry)
    arrays = [np.asarray(missing if leaf is None else leaf, float) for leaf in leaves]
    if any(np.isnan(array).any() for array in arrays):
        raise ValueError("a bound is NaN or None within an array. For no bound, use infinity")
    return arrays


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
