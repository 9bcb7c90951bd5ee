"""Judges a whole derivative, picks the error that matters most, and puts it into words."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..._base.trees import leaf_names
from ..._kernels.role import ordinal
from ..._kernels.spec import KernelSpec
from .lines import Array
from .options import Differences
from .packing import Arrays

Element = tuple[int, tuple[int, ...]]  # the position of a leaf, and an index in it


class Doubt(NamedTuple):
    """A derivative whose estimated error is above its tolerance.

    Attributes:
        operands: The point.
        argument: The element of the operands that moved, or that moved most.
        result: The element of the op's result that has the error, if that is known.
        is_sum: The slope is that of a weighted sum of results, and `result` is one of its terms.
        severity: The error relative to the whole derivative at the point.
        values: What `f` gives in the arguments' own precision and in double, if the two differ.
    """

    operands: Arrays
    argument: Element
    result: Element | None
    is_sum: bool
    slope: float
    error: float
    severity: float
    values: tuple[Array, Array] | None = None


def worst_entry(
    slope: Array,
    error: Array,
    allowed: Array,
    size: Array,
    unit: Array,
    heights: Array | None = None,
) -> tuple[tuple[int, int, int], float] | None:
    """The index and the severity of the worst error, or None if the derivative is accurate.

    The axes are the points, the directions in which the arguments move, and the numbers observed.
    `size` and `unit` lack the last, and are those of `Curves`. They make directions comparable.
    `heights` lacks the second, and has the size of each number. It makes the numbers comparable.
    """
    scale, unit = np.where(size > 0, size, unit)[..., None], unit[..., None]
    # A gradient is judged as a whole, so a parameter with next to no effect may have a rough slope.
    whole = np.fmax.reduce(allowed * scale, axis=1, keepdims=True)
    tolerated = np.fmax(allowed, whole / unit)
    if heights is not None:
        # So is a column, in which a printed time series has rough slopes where they cross zero. A
        # small result may be in other units than a large one, so one of less than a tenth of the
        # largest gets only its share.
        shares = np.minimum(10 * heights / np.fmax.reduce(heights, axis=1, keepdims=True), 1)
        tolerated = np.fmax(
            tolerated, np.fmax.reduce(allowed, axis=2, keepdims=True) * shares[:, None]
        )
    is_off = ~(error <= tolerated)
    if not is_off.any():
        return None
    effects = np.where(is_off, np.nan_to_num(error * scale, nan=np.inf, posinf=np.inf), -1)
    largest, steepest = effects.max(axis=(1, 2)), np.fmax.reduce(np.abs(slope) * scale, axis=(1, 2))
    # At a kink the slope may be 0, and without a limit one kink would seem worse than another.
    severities = np.where(np.isinf(largest), np.inf, np.fmin(largest / steepest, 10))
    point = int(np.where(is_off.any(axis=(1, 2)), severities, -1).argmax())
    direction, observed = np.unravel_index(effects[point].argmax(), effects.shape[1:])
    return (point, int(direction), int(observed)), float(severities[point])


def describe(doubt: Doubt, spec: KernelSpec, options: Differences, failure: str) -> tuple[str, str]:
    """What is in doubt, and the remedy. `failure` is the message of a probe that failed, if any."""
    order = "" if spec.role.order == 1 else f"{ordinal(spec.role.order)} "
    show = functools.partial(np.array2string, threshold=8, separator=", ", max_line_width=200)
    point = ", ".join(map(show, doubt.operands[: min(spec.n_primals, 8)]))
    argument, result = (
        element_name(spec, "args", doubt.argument),
        element_name(spec, "result", doubt.result),
    )
    result = "" if result == "result" else result
    of = f" of {result}" if result and not doubt.is_sum else ""
    subject = f"the {order}derivative{of} with respect to {argument} at ({point})"
    if not math.isfinite(doubt.error):
        remedy = "Move it into the domain, widen Differences(bounds=), or write the rule."
        return (
            f"{subject} is NaN, since f fails or is not finite on both sides of that point.",
            (options.remedy or remedy) + (f" A probe failed with: {failure}" if failure else ""),
        )
    detail = (
        f"{subject} is {doubt.slope:.4g} by finite differences, with an estimated error of "
        f"{doubt.error:.1e}"
    )
    detail += f", to which {result} adds most." if result and doubt.is_sum else "."
    if doubt.values is not None:
        single, double = (show(each, precision=4) for each in doubt.values)
        detail += f" f gives {single} in float32 and {double} in float64: the two disagree."
        return detail, options.remedy or (
            "The slope is that in float64. Convert the arguments to float64 inside f, or turn on "
            "jax_enable_x64."
        )
    if options.noise:
        advice = "Make f more accurate and lower noise=, or accept this with rtol="
    else:
        advice = (
            "If f is only accurate to some tolerance, as a solver is, pass "
            "finite_differences=jaxbind.Differences(noise=tolerance)"
        )
    remedy = f"{advice}. At a kink or a jump, or if the slope is lost in rounding, write the rule."
    return detail, options.remedy or remedy


def element_name(spec: KernelSpec, root: str, element: Element | None) -> str:
    if element is None:
        return ""
    (leaf, index), tree = element, spec.argument_tree if root == "args" else spec.result_tree
    if tree is not None:
        name = leaf_names(tree, root)[leaf]
    else:  # the buffer API
        name = f"{'args' if root == 'args' else 'out'}[{leaf}]"
    return name + (f"{list(index)}" if index else "")
