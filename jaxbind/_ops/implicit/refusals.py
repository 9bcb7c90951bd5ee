"""Judges the measures of `assumptions.py`, and makes an error or a warning of a failed test."""

import enum
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.errors import is_whole_message
from ..._kernels.definition import Definition, latest_named
from ..._kernels.python.tree_function import TreeFunction
from ..._kernels.role import F
from ..._kernels.spec import KernelSpec
from ..._lowering.custom_call import key_maker
from ..function import bind
from .assumptions import RootMeasures


class Failure(enum.IntEnum):
    NONE = 0
    SINGULAR = 1
    LINEAR_SOLVE = 2
    NOT_A_ROOT = 3


class Verdict(NamedTuple):
    """A `Failure`, and the figures for its message. `RootMeasures` explains them."""

    failure: Any
    distance: Any
    change: Any
    rounding: Any
    linear_error: Any


def default_rtol(eps: float) -> float:
    return 1e-3 if eps < 1e-10 else max(1e-2, 10 * eps)


@functools.partial(jax.jit, static_argnames=("rtol", "eps", "is_direct"))
def judge(
    root: RootMeasures, linear_error: Any, rtol: float, eps: float, is_direct: bool
) -> Verdict:
    """`linear_error` is that of the derivative's own solve. A figure that is NaN fails."""
    is_far = ~(root.distance <= rtol) | ~(root.change <= rtol)
    if is_direct:
        # A solve with LU factors leaves only the residual that rounding causes, which grows with
        # the condition number. A larger residual means that the condition number was
        # underestimated.
        expected = 10 * jnp.sqrt(root.unknown_sizes.size * root.rounding**2)
        rounding = jnp.where(linear_error > expected, linear_error, root.rounding)
        is_unsolved = jnp.array(False)
    else:
        # An inaccurate Newton step does no harm if both the step and the residual that it leaves
        # are negligible.
        step_is_unsolved = ~(root.step_error <= rtol) & (is_far | ~(root.remainder <= rtol))
        linear_error = jnp.where(step_is_unsolved, root.step_error, linear_error)
        rounding, is_unsolved = root.rounding, ~(linear_error <= rtol)
    is_singular = ~(rounding <= max(rtol, default_rtol(eps)))
    failure = jnp.where(is_far, int(Failure.NOT_A_ROOT), int(Failure.NONE))
    failure = jnp.where(is_unsolved, int(Failure.LINEAR_SOLVE), failure)
    failure = jnp.where(is_singular, int(Failure.SINGULAR), failure)
    return Verdict(failure, root.distance, root.change, rounding, linear_error)


def explain(verdict: Verdict, rtol: float) -> tuple[str, str]:
    """The reason for a failure, and its remedy. `rtol` is the one that `judge` got."""
    if verdict.failure == Failure.SINGULAR:
        return (
            "The residual's Jacobian is singular or not finite at the solution: rounding alone "
            f"may change the derivative by {verdict.rounding:.1e} of its size.",
            "If the solution is not unique, replace a redundant equation by the condition that "
            "selects it, such as x.sum() - 1. If it is, rescale it or use double precision.",
        )
    if verdict.failure == Failure.LINEAR_SOLVE:
        return (
            "linear_solve did not solve its system: the relative residual is "
            f"{verdict.linear_error:.1e}, and rtol={rtol:g}.",
            "Tighten its tolerance, or pass a linear_solve= that suits the Jacobian: conjugate "
            "gradients need a symmetric and definite one, and no solver helps with a singular one.",
        )
    remedy = (
        "Let the solver converge further, or correct the residual so that it is the solver's "
        "equation."
    )
    if not (verdict.distance <= rtol and verdict.change <= rtol):
        remedy += f" To accept more than {rtol:g}, pass rtol= to jaxbind.implicit."
    return (
        "The residual is not zero at the solver's answer. The distance from a root is "
        f"{verdict.distance:.1e} of the larger of the solution and the guess, and the residual's "
        f"derivatives change by {verdict.change:.1e} on the way there.",
        remedy,
    )


def report(verdict: Verdict, applies: jax.Array, solver: Definition, rtol: float) -> jax.Array:
    """Returns whether a test has failed where it `applies`, and reports the failure at run time.

    That is an error, or a warning if the solver has `on_error="nan"`. The result comes from the op
    that reports, so JAX cannot remove that op as dead code while the result is used.
    """
    _solvers[solver.name, solver.ordinal] = solver
    row = _as_row(verdict, applies)
    options = {"name": solver.name, "ordinal": solver.ordinal, "rtol": rtol}
    return _report_op(row, raises=solver.on_failure is None, **options)


@jax.jit
def _as_row(verdict: Verdict, applies: jax.Array) -> jax.Array:
    row = jnp.hstack([jnp.asarray(figure, np.float32) for figure in verdict])
    return jnp.where(applies & (verdict.failure != 0), row, 0)


# An exported program can hold only plain kwargs, so they name the solver, which is looked up here.
_solvers: weakref.WeakValueDictionary[tuple[str, int], Definition] = weakref.WeakValueDictionary()


def _report(rows: np.ndarray, *, name: str, ordinal: int, rtol: float, raises: bool) -> np.ndarray:
    failed = rows[..., 0] != Failure.NONE
    if not failed.any():
        return failed
    index = int(np.argmax(failed))
    verdict = Verdict(*rows.reshape(failed.size, -1)[index].tolist())
    place = ", ".join(map(str, np.unravel_index(index, failed.shape)))
    where = f" in row [{place}] of a batch of shape {failed.shape}" if failed.ndim else ""
    message = " ".join([f"jaxbind op {name!r} has no derivative{where}.", *explain(verdict, rtol)])
    if raises:
        raise is_whole_message(ArithmeticError(f"found that {message}"))
    solver = _solvers.get((name, ordinal)) or latest_named.get(name)
    if solver and solver.on_failure:
        solver.on_failure(index, message)
    return failed


class _Reporter(TreeFunction):
    def inline(self, spec: KernelSpec) -> Callable[..., Sequence[Any]] | None:
        """A bundle has no Python to raise in. There, a failed test only gives NaN."""
        if key_maker.get() is None:
            return None
        return lambda operands, _: [operands[0][..., 0] != int(Failure.NONE)]


# Exported programs find this op by its name, so the name and the operand are a stored format.
_report_op = bind(
    _Reporter(_report, F),
    out=jax.ShapeDtypeStruct((), np.bool_),
    name="jaxbind.implicit",
    batching="broadcast_all",
    thread_safe=True,
    calls_jax=False,
)
