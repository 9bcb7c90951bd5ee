"""The primitive's JVP and transpose rules.

A call is linear in each slot, so its JVP is a sum: the same call with one slot replaced by its
tangent, for each slot, plus the form's rule for the primals. The transpose is a call of the same
form that computes ("opens") the slot whose cotangent JAX asks for.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from .._base.array_types import ArrayType, is_inexact
from .._base.jax_compat import Aval
from . import sharding
from .axes import filled, only_first_rows, rearrange
from .call import Call, call_p
from .call_plan import CallPlan
from .form import Form, Tangents


def _jvp(
    primals: Sequence[jax.Array], raw_tangents: Sequence[Any], *, call: Call
) -> tuple[list[jax.Array], list[Any]]:
    form = call.form
    tangents = _nonzero(raw_tangents, call.operand_types)
    for i, reason in form.not_differentiable.items():
        if tangents[i] is not None:
            raise NotImplementedError(reason)

    if form.n_residuals:
        call = call.needing(())
    results = call(*primals)
    terms: list[Tangents] = []
    if form.rule is not None and any(t is not None for t in tangents[: len(form.primals)]):
        terms.append(form.rule(call, primals, results, tangents))
    for members in form.operand_ranges(call.open_slot).values():
        if any(tangents[i] is not None for i in members):
            operands = list(primals)
            for i in members:
                operands[i] = _dense_like(
                    tangents[i], call.operand_types[i], jax.typeof(primals[i])
                )
            terms.append(_linear_part(form, call.open_slot, call, operands))

    totals = []
    for i, result in enumerate(results):
        aval = jax.typeof(result)
        parts = [term[i] for term in terms if term[i] is not None]
        if parts and call.result_types[i].inexact:
            totals.append(functools.reduce(lax.add, [sharding.like(p, aval) for p in parts]))
        else:
            totals.append(ad.Zero(aval.to_tangent_aval()))
    return results, totals


def _linear_part(
    form: Form,
    open_slot: int,
    compute: Callable[..., list[jax.Array]],
    operands: Sequence[jax.Array],
) -> list[jax.Array]:
    """Returns `compute(*operands)`, after testing that an op which may be affine is linear.

    The test applies the op to zeros. Its result, which is zero if it passes, is subtracted so that
    JAX cannot remove the test as dead code.
    """
    results = compute(*operands)
    if (guard := form.offset_guard) is None or open_slot != len(form.slots) - 1:
        return results
    n_primals = len(form.primals)
    offsets = compute(*operands[:n_primals], *map(jnp.zeros_like, operands[n_primals:]))
    return [x - guard(offset) if is_inexact(x.dtype) else x for x, offset in zip(results, offsets)]


def _transpose(raw_cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    form, label = call.form, call.form.definition.label
    unknown = {i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand)}
    ranges = form.operand_ranges(call.open_slot)
    slot = next((slot for slot, members in ranges.items() if unknown <= set(members)), None)
    if slot is None:
        raise NotImplementedError(
            f"{label} is not jointly linear in its operands {sorted(unknown)}, so it has no "
            "transpose by them. Use jax.vjp, which transposes its derivative. In a jax_jvp or a "
            "custom_jvp, tangents may only pass through linear ops."
        )
    answer: list[Any] = [None] * len(operands)
    cotangents = _nonzero(raw_cotangents, call.result_types)
    if all(cotangent is None for cotangent in cotangents):
        return answer
    form.slots[slot].plan.require()

    seeds, seed_axes = [], []
    avals = [x.aval if i in unknown else jax.typeof(x) for i, x in enumerate(operands)]
    result_avals = sharding.result_avals(call, avals)
    for cotangent, array, aval, axes in zip(
        cotangents, call.result_types, result_avals, call.result_axes
    ):
        seed = _dense_like(cotangent, array, aval)
        if call.repeats and None in axes:
            # The rows all gave the same result, of which the call returned one copy. Only the first
            # row gets the cotangent, or it would be counted once for each row.
            require_rows(call)
            seed = rearrange(seed, axes, filled(axes), call.sizes)
            seed, axes = only_first_rows(seed, axes, filled(axes)), filled(axes)
        seeds.append(seed)
        seed_axes.append(axes)

    arrays, array_axes = (
        list(operands[: len(form.primals)]),
        list(call.operand_axes[: len(form.primals)]),
    )
    for other in range(len(form.slots)):
        if other == call.open_slot:
            arrays += seeds
            array_axes += seed_axes
        elif other != slot:
            arrays += [operands[i] for i in ranges[other]]
            array_axes += [call.operand_axes[i] for i in ranges[other]]
    wanted = [call.operand_axes[i] for i in ranges[slot]]
    needed = [i in unknown and call.operand_types[i].inexact for i in ranges[slot]]

    def compute(*values: jax.Array) -> list[jax.Array]:
        return CallPlan(form, slot, call.sizes, array_axes, wanted, needed).run(values)

    results = _linear_part(form, slot, compute, arrays)
    for i, result, is_needed in zip(ranges[slot], results, needed):
        if is_needed:
            answer[i] = sharding.like(result, avals[i])
    return answer


def dense(tangent: jax.Array | None, array: ArrayType) -> jax.Array:
    """Replaces None by zeros. For an integer array they have its own dtype, not `float0`."""
    return jnp.zeros(array.shape, array.dtype) if tangent is None else tangent


def _dense_like(tangent: jax.Array | None, array: ArrayType, aval: Aval) -> jax.Array:
    """As `dense`, with the sharding of `aval`.

    Even zeros need it, since they may be the only operand that shows how a level is sharded.
    """
    return sharding.like(dense(tangent, array), aval)


def _nonzero(tangents: Sequence[Any], types: Sequence[ArrayType]) -> list[jax.Array | None]:
    """Replaces symbolic zeros by None, and casts the other tangents to their arrays' dtypes.

    JAX lets a custom rule return a tangent of another dtype, which a kernel would not accept.
    """
    return [
        None
        if tangent is None or type(tangent) is ad.Zero or not array.inexact
        else _cast(tangent, array)
        for tangent, array in zip(tangents, types, strict=True)
    ]


def _cast(value: jax.Array, array: ArrayType) -> jax.Array:
    if jax.typeof(value).dtype == array.dtype:
        return value
    return (value if array.dtype.kind == "c" else jnp.real(value)).astype(array.dtype)


def require_rows(call: Call) -> None:
    if 0 in call.sizes:
        raise NotImplementedError(
            f"{call.form.definition.label} has an unbatched result under a vmap over no rows, and "
            "its derivative needs one row. Give that result a batch axis."
        )


def register() -> None:
    ad.primitive_jvps[call_p] = _jvp
    ad.primitive_transposes[call_p] = _transpose
