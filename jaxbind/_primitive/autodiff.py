"""The primitive's JVP and transpose rules."""

import dataclasses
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
from .batching import CallPlan
from .call import Call, call_p
from .form import Form, Tangents


def _jvp(
    primals: Sequence[jax.Array], raw_tangents: Sequence[Any], *, call: Call
) -> tuple[list[jax.Array], list[Any]]:
    form = call.form
    tangents = _nonzero(raw_tangents, call.operand_types)
    for i, barrier in form.not_differentiable.items():
        if tangents[i] is not None:
            raise NotImplementedError(barrier)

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
    """`compute(*operands)`, made to depend on the form's check that it is linear."""
    results = compute(*operands)
    if (guard := form.offset_guard) is None or open_slot != len(form.slots) - 1:
        return results
    n_fixed = len(form.primals)
    offsets = compute(*operands[:n_fixed], *map(jnp.zeros_like, operands[n_fixed:]))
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
    for cotangent, array, aval, axes in zip(
        cotangents, call.result_types, sharding.result_avals(call, avals), call.result_axes
    ):
        seed = _dense_like(cotangent, array, aval)
        if call.repeats and None in axes:
            # The result was counted once, not once in each row.
            _require_rows(call)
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
        return CallPlan(form, slot, call.sizes, values, array_axes, wanted, needed).run()

    results = _linear_part(form, slot, compute, arrays)
    for i, result, is_needed in zip(ranges[slot], results, needed):
        if is_needed:
            answer[i] = sharding.like(result, avals[i])
    return answer


@dataclasses.dataclass
class KernelRule:
    """A derivative that kernels compute, as a form with one more slot: the tangents, in front.

    Its fixed operands are the call's, followed by the call's results if `takes_results`.
    """

    make_form: Callable[[], Form]
    wrt: Sequence[int]  # the fixed operands whose tangents it takes
    gives: Sequence[int] | None = None  # the results whose tangents it gives, if not all
    takes_results: bool = False

    @functools.cached_property
    def form(self) -> Form:
        return self.make_form()

    def __call__(
        self,
        call: Call,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        tangents: Tangents,
    ) -> Tangents:
        answer: list[jax.Array | None] = [None] * len(results)
        gives = range(len(results)) if self.gives is None else self.gives
        if not gives or all(tangents[i] is None for i in self.wrt):
            return answer
        n_fixed = len(call.form.primals)
        given = list(zip(operands, call.operand_axes))
        arrays = given[:n_fixed]
        if self.takes_results:
            arrays += zip(results, call.result_axes)
        arrays += [(dense(tangents[i], call.operand_types[i]), given[i][1]) for i in self.wrt]
        arrays += given[n_fixed:]

        result_axes = [call.result_axes[i] for i in gives]
        wanted = [filled(axes) for axes in result_axes] if call.repeats else result_axes
        values, value_axes = zip(*arrays)
        needed = call.needed or [call.result_types[i].inexact for i in gives]
        task = CallPlan(
            self.form, call.open_slot + 1, call.sizes, values, value_axes, wanted, needed
        )
        for i, tangent, have, want in zip(gives, task.run(), wanted, result_axes):
            if have != want:
                _require_rows(call)
                tangent = rearrange(only_first_rows(tangent, want, have), have, want, call.sizes)
            answer[i] = tangent
        return answer


def dense(tangent: jax.Array | None, array: ArrayType) -> jax.Array:
    """An integer array's tangent is zeros of its own dtype."""
    return jnp.zeros(array.shape, array.dtype) if tangent is None else tangent


def _dense_like(tangent: jax.Array | None, array: ArrayType, aval: Aval) -> jax.Array:
    """Zeros may be all that shows how a level is sharded."""
    return sharding.like(dense(tangent, array), aval)


def _nonzero(tangents: Sequence[Any], types: Sequence[ArrayType]) -> list[jax.Array | None]:
    """None for symbolic zeros. JAX lets a custom rule hand over another dtype; kernels do not."""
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


def _require_rows(call: Call) -> None:
    if 0 in call.sizes:
        raise NotImplementedError(
            f"{call.form.definition.label} has an unbatched result under a vmap over no rows, and "
            "its derivative needs one row. Give that result a batch axis."
        )


def register() -> None:
    ad.primitive_jvps[call_p] = _jvp
    ad.primitive_transposes[call_p] = _transpose
