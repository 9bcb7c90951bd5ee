"""Tests that a solver under `implicit` solves its equation, which its derivatives assume."""

import numpy as np

from .report import Log


def test_residual(log: Log, residuals: np.ndarray | None, rtol: float | None) -> None:
    if residuals is None:
        return log.skipped("the residual", "no values reach it that can be seen; check it alone")
    error = float(np.max(residuals, initial=0))
    allowed = rtol or (1e-4 if residuals.dtype == np.float64 else 1e-3)
    if error <= allowed:
        return log.passed("the solution makes the residual zero", error, allowed)
    log.failed(
        "residual is not zero",
        error,
        f"At the solver's answer, the residual is {error:.1e} of what it would be for an answer "
        "that is off by its own size. The derivatives hold only where it is zero.",
        "Let the solver converge further, or correct the residual so that it is the solver's "
        "equation.",
    )
