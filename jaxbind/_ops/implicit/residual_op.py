"""Finds the op in a residual, if the residual's Jacobian follows from that op's.

The residual may be the op itself, or do elementwise arithmetic before and after it, as
`(x - old) / dt - op(jnp.exp(x), p)` does. With the op's Jacobian J, its own is then
diag(left) J diag(right) + diag(shift), which is as sparse as J.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from ..._base.array_types import is_complex, is_inexact
from ..._derivatives.matrices.solve_call import solving_source
from ..._primitive.call import Call, call_p
from ..._primitive.form import Arrays
from .equation import Closure, Equation
from .real_vectors import flatten

# If its result has as many elements as its operand, each of these leaves them in their order.
_ELEMENTWISE = """abs acos acosh add add_any and asin asinh atan atan2 atanh broadcast_in_dim cbrt
    clamp convert_element_type copy cos cosh div eq erf erfc exp exp2 expm1 ge gt integer_pow
    is_finite le log log1p logistic lt max min mul ne neg not or pow pvary reshape rsqrt select_n
    sign sin sinh sqrt square squeeze stop_gradient sub tan tanh""".split()  # noqa: SIM905
_FUNCTION_CALLS = ("jit", "custom_jvp_call")


class _Span(NamedTuple):
    """Element k of an array belongs to unknown `start + k`, or to the equation of that number."""

    start: int
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class ResidualOp:
    """A residual, split into the call of its op and the rest.

    Attributes:
        call: The op's.
        unknowns: For each leaf of the solution, the operand of the call that it becomes.
        around: Takes the solution's leaves and the call's results. Returns the residual, and then
            the call's operands.
    """

    call: Call
    unknowns: Sequence[int]
    around: Closure

    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For the vector of unknowns, if the op has bounds and gets the unknowns as they are."""
        jaxpr, spec = self.around.jaxpr, self.call.plan.spec
        sources = self.call.form.definition.sources.values()
        given = next(filter(None, (source.bounds(spec) for source in sources)), None)
        leaves = list(zip(self.unknowns, jaxpr.invars))
        if given is None or any(jaxpr.outvars[1 + i] is not var for i, var in leaves):
            return None
        lower, upper = (
            np.concatenate([np.broadcast_to(side[i], var.aval.shape).ravel() for i, var in leaves])
            for side in given
        )
        return lower, upper

    def linearize(self, equation: Equation, x: jax.Array, params: Arrays) -> tuple[Arrays, Any]:
        """The call's operands and results, and an array with the rows left, right and shift."""

        def around(x: jax.Array, results: Arrays) -> list[jax.Array]:
            return self.around(params, *jax.tree.leaves(equation.unknowns.unflatten(x)), *results)

        def residual_and_unknowns(x: jax.Array, varying: Arrays) -> tuple[jax.Array, jax.Array]:
            given = dict(zip(rows, varying))
            residual, *operands = around(x, [given.get(k, y) for k, y in enumerate(results)])
            return residual, flatten([operands[i] for i in self.unknowns], x.dtype)

        # The operands do not depend on the results, for which any values will do at first.
        operands = around(x, [jnp.ones(*each) for each in self.call.result_types])[1:]
        results, rows = self.call.needing(())(*operands), self.call.plan.spec.diff_results
        varying, ones = [results[k] for k in rows], [jnp.ones_like(results[k]) for k in rows]
        _, (shift, right) = jax.jvp(
            lambda x: residual_and_unknowns(x, varying), [x], [jnp.ones_like(x)]
        )
        _, left = jax.jvp(lambda y: residual_and_unknowns(x, y)[0], [varying], [ones])
        return [*operands, *results], jnp.vstack([left, right, shift])


def find_residual_op(equation: Equation) -> ResidualOp | None:
    """None unless the unknowns pass through one op that can solve, and else only elementwise."""
    jaxpr = equation.residual.jaxpr
    if any(is_complex(array.dtype) for array in equation.unknowns.types):
        return None
    spans = dict(zip(jaxpr.invars, _spans(jaxpr.invars)))
    leaves, found = list(spans.values()), None
    for eqn in jaxpr.eqns:
        inputs = [None if isinstance(var, Literal) else spans.get(var) for var in eqn.invars]
        if not (varying := [span for span in inputs if span]):
            continue
        if eqn.primitive is call_p and found is None:
            if sorted(varying) != leaves or not _can_solve(eqn.params["call"]):
                return None
            found, unknowns = eqn, [inputs.index(span) for span in leaves]
            spec = eqn.params["call"].plan.spec
            rows = [eqn.outvars[k] for k in spec.diff_results]
            if sum(map(_size, rows)) != equation.unknowns.size:
                return None
            spans.update(zip(rows, _spans(rows)))
        elif span := _span_of_results(eqn, inputs):
            spans.update(dict.fromkeys(eqn.outvars, span))
        else:
            return None
    if found is None or not set(unknowns) <= set(spec.diff_arguments):
        return None
    # Without its call, the residual's jaxpr has the call's results as further inputs.
    around = jaxpr.replace(
        invars=[*jaxpr.invars, *found.outvars],
        outvars=[*jaxpr.outvars, *found.invars],
        eqns=[eqn for eqn in jaxpr.eqns if eqn is not found],
        debug_info=jaxpr.debug_info.with_unknown_names(),
    )
    return ResidualOp(found.params["call"], unknowns, Closure(around, equation.residual.constants))


def _can_solve(call: Call) -> bool:
    types = (*call.operand_types, *call.result_types)
    is_real = not any(is_inexact(each.dtype) and is_complex(each.dtype) for each in types)
    return is_real and not call.sizes and solving_source(call.form) is not None


def _span_of_results(eqn: Any, inputs: Sequence[_Span | None]) -> _Span | None:
    """None if the equation mixes elements of different unknowns, or moves them."""
    varying = [span for span in inputs if span]
    if eqn.primitive.name == "concatenate" and eqn.params["dimension"] == 0:
        is_in_order = all(a.start + a.size == b.start for a, b in itertools.pairwise(varying))
        is_whole = len(varying) == len(inputs) and is_in_order
        return _Span(varying[0].start, _size(eqn.outvars[0])) if is_whole else None
    keeps_size = all(_size(var) == varying[0].size for var in eqn.outvars)
    return varying[0] if keeps_size and len(set(varying)) == 1 and _is_elementwise(eqn) else None


def _is_elementwise(eqn: Any) -> bool:
    if eqn.primitive.name in _FUNCTION_CALLS:
        inner = (each for jaxpr in jaxprs_in_params(eqn.params) for each in jaxpr.eqns)
        return all(map(_is_elementwise, inner))
    is_transposing = eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None
    return eqn.primitive.name in _ELEMENTWISE and not is_transposing


def _spans(variables: Sequence[Any]) -> list[_Span]:
    sizes = list(map(_size, variables))
    return list(map(_Span, itertools.accumulate(sizes, initial=0), sizes))


def _size(var: Any) -> int:
    return math.prod(var.aval.shape)
