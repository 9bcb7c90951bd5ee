"""What users say about finite differences, and what they are told."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from ..._base.array_types import Arrays
from ..._base.jax_compat import TreeDef
from ..._kernels.spec import KernelSpec


class InexactDerivativeWarning(RuntimeWarning):
    """A derivative by finite differences may be off by more than its tolerance.

    It names the op, the elements, the point, the estimated error and the remedy. An op gives it
    again only for an error ten times as large.

    Example:
        >>> warnings.simplefilter("error", jaxbind.InexactDerivativeWarning)
    """


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Differences:
    """Options for `finite_differences=`.

    Args:
        step: A fixed step, relative to `max(abs(x), scale)`. There is no search and no warning.
        scheme: For a fixed step: `"central"`, which takes two calls for each element, or
            `"forward"`, which takes one and is less accurate.
        noise: The relative accuracy of `f`, such as a solver's tolerance.
        bounds: `(lower, upper)`, which no probe leaves. Each is a number, or has one entry for
            each argument that is not fixed: a number, or a pytree like that argument.
        scale: The typical size of each argument, given as one of the bounds is. By default 1.
            The search stays within half of `max(abs(x), scale)` from x.
        rtol: The estimated relative error above which it warns. By default 1e-3, or 1e-2 in
            single precision, or the square root of `noise` if that is larger.
        remedy: The advice that ends an `InexactDerivativeWarning`, in place of jaxbind's. It is for
            a library that ships an op, since its users cannot change these options.
        sparsity: A SciPy sparse matrix or a boolean array that covers the Jacobian: a row for each
            element of the result, and a column for each element of the arguments that have
            derivatives, flattened in order. Columns that share no row move in the same call. An
            entry that it lacks is an error. `jaxbind.sparsity` finds it.

    Raises:
        ValueError: A number is not between 0 and 1, `bounds` is no pair, `step` comes with
            `noise` or `rtol`, or `scheme="forward"` comes without `step`.

    Example:
        >>> options = jaxbind.Differences(noise=1e-6, bounds=(0, np.inf))
        >>> op = jaxbind.bind(simulate, finite_differences=options)
    """

    step: float | None = None
    scheme: Literal["central", "forward"] = "central"
    noise: float | None = None
    bounds: tuple[Any, Any] | None = None
    scale: Any = None
    rtol: float | None = None
    remedy: str | None = None
    sparsity: Any = None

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
        if self.scheme not in ("central", "forward"):
            raise ValueError(
                f'Differences: scheme must be "central" or "forward", not {self.scheme!r}.'
            )
        if self.scheme == "forward" and not self.step:
            raise ValueError(
                'Differences: scheme="forward" needs a fixed step. Pass one too, such as step=1e-7 '
                "in float64, or the square root of the relative accuracy of f."
            )
        if self.sparsity is not None and np.ndim(self.sparsity) != 2:
            raise ValueError(
                "Differences: sparsity must be a SciPy sparse matrix or a boolean array with two "
                f"axes, not a {type(self.sparsity).__name__} of shape {np.shape(self.sparsity)}."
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


def by_leaf(option: Any, spec: KernelSpec, missing: float) -> list[np.ndarray]:
    """A bound or the scale, for each leaf of the op's arguments. None stands for `missing`."""
    trees: list[TreeDef]
    if spec.argument_tree is None:  # the buffer API, whose fixed arguments come first
        trees, free = [jax.tree.structure(0)] * spec.n_primals, spec.diff_arguments
    else:
        trees, free = spec.argument_tree.children(), spec.free
    owners = [position for position, tree in enumerate(trees) for _ in range(tree.num_leaves)]
    given = iter(_leaves(option, [trees[position] for position in free], missing))
    return [next(given) if owner in free else np.array(missing) for owner in owners]


def bounds_of(options: Differences, spec: KernelSpec) -> tuple[Arrays, Arrays] | None:
    """The lower and the upper bound of each leaf of the arguments."""
    if options.bounds is None:
        return None
    lower, upper = (
        by_leaf(options.bounds[0], spec, -np.inf),
        by_leaf(options.bounds[1], spec, np.inf),
    )
    if any(np.isnan(array).any() for array in (*lower, *upper)):
        raise ValueError("a bound is NaN or None within an array. For no bound, use infinity")
    return lower, upper


def scales_of(options: Differences, spec: KernelSpec) -> Arrays | None:
    """The typical size of each leaf of the arguments."""
    if options.scale is None:
        return None
    scales = by_leaf(options.scale, spec, 1)
    if not all(((array > 0) & np.isfinite(array)).all() for array in scales):
        raise ValueError("each scale must be positive and finite")
    return scales


def _leaves(bound: Any, trees: Sequence[TreeDef], missing: float) -> list[np.ndarray]:
    is_wrapped = isinstance(bound, tuple | list) and len(bound) == len(trees)
    if not (is_wrapped or len(trees) == 1 or _is_number(bound)):
        raise ValueError(f"expected a number, or a tuple of {len(trees)}, got {bound!r}")
    leaves: list[Any] = []
    for entry, tree in zip(bound if is_wrapped else [bound] * len(trees), trees):
        leaves += [entry] * tree.num_leaves if _is_number(entry) else tree.flatten_up_to(entry)
    return [np.asarray(missing if leaf is None else leaf, float) for leaf in leaves]


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
