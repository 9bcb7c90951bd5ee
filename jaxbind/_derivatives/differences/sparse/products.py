"""The jvp and the vjp with a sparse Jacobian, and the doubt that each leaves."""

from typing import NamedTuple

import numpy as np

from ..doubts import worst_entry
from ..lines import Array, Space, Values
from .jacobian import SparseJacobian


class Inexact(NamedTuple):
    """A `Doubt`, with packed positions. The `row` is None if no single one is to blame."""

    row: int | None
    column: int
    is_sum: bool
    slope: float
    error: float
    severity: float


def jvp(jacobian: SparseJacobian, space: Space, tangents: Array) -> tuple[Array, Inexact | None]:
    size = space.target.results.size
    slope = jacobian.product("slope", tangents, False, size)
    if not jacobian.has_doubts:
        return slope, None
    speeds, ones = np.nan_to_num(np.abs(tangents), posinf=0), np.ones((len(tangents), 1))
    error, allowed = (jacobian.product(name, speeds, False, size) for name in ("error", "allowed"))
    if not (worst := worst_entry(slope[:, None], error[:, None], allowed[:, None], ones, ones)):
        return slope, None
    (seed, _, row), severity = worst
    (errors,) = jacobian.product("error", np.eye(1, size, row), True, speeds.shape[1])
    column = int(np.where(speeds[seed] > 0, errors * speeds[seed], -1).argmax())
    return slope, Inexact(row, column, False, slope[seed, row], error[seed, row], severity)


def vjp(
    jacobian: SparseJacobian,
    space: Space,
    cotangents: Array,
    columns: Array | slice,
    with_errors: bool,
) -> tuple[Values, Inexact | None]:
    """For these columns. The values may lack their errors, unless `with_errors` is set."""
    weights, size = space.target.results.conjugate(cotangents), space.arguments.size
    slope = space.arguments.conjugate(jacobian.product("slope", weights, True, size))
    slope = slope[:, columns]
    if not (with_errors or jacobian.has_doubts):
        return Values(slope), None
    sizes = np.nan_to_num(np.abs(weights), posinf=0)
    error, allowed, rounding = (
        jacobian.product(name, sizes, True, size)[:, columns]
        for name in ("error", "allowed", "rounding")
    )
    values = Values.of_slopes(slope, error, allowed, rounding)
    x, unit = np.abs(space.x[:, columns]), space.unit[:, columns]
    if not (worst := worst_entry(slope.T[None], error.T[None], allowed.T[None], x, unit)):
        return values, None
    (_, k, seed), severity = worst
    (terms,), column = np.nonzero(weights[seed]), int(np.arange(size)[columns][k])
    row = int(terms[0]) if len(terms) == 1 else None
    is_sum = row is None or bool(weights[seed, row] != 1)
    return values, Inexact(row, column, is_sum, slope[seed, k], error[seed, k], severity)
