"""Tests that a solver under `implicit` solves its equation, which its derivatives assume."""

import jax
import jax.numpy as jnp
import numpy as np

from .._ops.implicit.refusals import Failure, Verdict, explain
from .._primitive.attached_jvp import map_rows
from .report import Log
from .tracing import Root

_FINDINGS = {
    Failure.SINGULAR: "singular Jacobian",
    Failure.LINEAR_SOLVE: "linear solve fails",
    Failure.NOT_A_ROOT: "residual is not zero",
}


def test_root(log: Log, root: Root, rtol: float | None) -> None:
    """Runs the tests that a derivative would run, with `check`'s stricter limit on the distance."""
    if root.operands is None:
        return log.skipped("the residual", "no values reach it that can be seen; check it alone")
    operands = [jnp.asarray(operand) for operand in root.operands]
    try:
        figures = jax.jit(lambda arrays: map_rows(root.rule.verdict, root.eqn, arrays))(operands)
        rows = [Verdict(*row) for row in zip(*map(np.ravel, figures))]
    except (RuntimeError, ValueError) as error:  # too many unknowns, or an op in the residual fails
        return log.skipped("the residual", error)

    allowed = rtol or (1e-4 if root.rule.equation.eps < 1e-10 else 1e-3)
    for row in rows:
        if row.failure or row.distance > allowed:
            failure = Failure(row.failure or Failure.NOT_A_ROOT)
            size = row.distance if failure == Failure.NOT_A_ROOT else np.nan
            texts = explain(row._replace(failure=failure), root.rule.rtol)
            return log.failed(_FINDINGS[failure], size, *texts)
    distance = max((row.distance for row in rows), default=0)
    log.passed("the solution makes the residual zero", distance, allowed)
