"""Calls a function with x64 on, from a program that has it off.

`with jax.enable_x64()` is not enough. JAX differentiates, batches and lowers a jitted function
later, outside that block, where every rule would round to 32 bits again. So the function becomes
the parameter of a primitive, each of whose rules turns x64 on and transforms the function.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.backend import get_backend
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

FlatFunction = Callable[..., Sequence[jax.Array]]


def x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == jnp.float64


def needs_x64_call() -> bool:
    """Whether x64 is off, on a platform where `call_with_x64` works.

    On other platforms an op runs through `jax.pure_callback`, which would round its operands.
    """
    if x64_enabled():
        return False
    backend = get_backend()
    return backend.platform == "cpu" or "cuda" in backend.platform_version


def call_with_x64(f: FlatFunction, *operands: Any) -> list[jax.Array]:
    """`f` must not close over traced values. Its operands and results keep their dtypes."""
    return _x64_call_p.bind(*operands, f=jax.jit(f))  # the rules below then share one trace


def _replaced(items: Sequence[Any], positions: Sequence[int], new: Sequence[Any]) -> list[Any]:
    replacements = dict(zip(positions, new))
    return [replacements.get(i, item) for i, item in enumerate(items)]


def _run(*operands: Any, f: FlatFunction) -> list[jax.Array]:
    arrays = [jnp.asarray(each) for each in operands]
    with jax.enable_x64():
        return list(f(*arrays))


def _result_types(*avals: Any, f: FlatFunction) -> list[Any]:
    with jax.enable_x64():
        return jax.make_jaxpr(f)(*avals).out_avals


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, f: FlatFunction) -> Any:
    # An exported program's symbolic sizes are values of the default integer type.
    int64 = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
    ctx = ctx.replace(dim_var_values=[stablehlo.convert(int64, n) for n in ctx.dim_var_values])
    with jax.enable_x64():
        return mlir.lower_fun(f, multiple_results=True)(ctx, *operands)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, f: FlatFunction) -> Any:
    """The tangents get a call of their own, so that reverse mode can transpose it."""
    results = _x64_call_p.bind(*primals, f=f)
    moving = [i for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)]
    inexact = [i for i, each in enumerate(results) if jnp.issubdtype(each.dtype, jnp.inexact)]
    n_primals = len(primals)

    def result_tangents(*operands: jax.Array) -> list[jax.Array]:
        point, direction = operands[:n_primals], operands[n_primals:]

        def of_moving(*moved: jax.Array) -> list[jax.Array]:
            every = f(*_replaced(point, moving, moved))
            return [every[i] for i in inexact]

        return jax.jvp(of_moving, tuple(point[i] for i in moving), direction)[1]

    found = call_with_x64(result_tangents, *primals, *(tangents[i] for i in moving))
    zeros = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    return results, _replaced(zeros, inexact, found)


def _transpose(cotangents: Sequence[Any], *operands: Any, f: FlatFunction) -> list[Any]:
    linear = [i for i, each in enumerate(operands) if ad.is_undefined_primal(each)]
    known = [i for i in range(len(operands)) if i not in linear]
    used = [i for i, each in enumerate(cotangents) if not isinstance(each, ad.Zero)]
    avals, nothing = [operands[i].aval for i in linear], [None] * len(operands)
    if not used:
        return nothing

    def transposed(*arrays: jax.Array) -> Sequence[jax.Array]:
        given, seeds = _replaced(nothing, known, arrays), list(arrays[len(known) :])

        def of_linear(*unknown: jax.Array) -> list[jax.Array]:
            every = f(*_replaced(given, linear, unknown))
            return [every[i] for i in used]

        return jax.linear_transpose(of_linear, *avals)(seeds)

    found = call_with_x64(transposed, *(operands[i] for i in known), *(cotangents[i] for i in used))
    return _replaced(nothing, linear, found)


def _vmap(operands: Sequence[Any], axes: Sequence[int | None], *, f: FlatFunction) -> Any:
    results = call_with_x64(jax.vmap(f, tuple(axes)), *operands)
    return results, [0] * len(results)


_x64_call_p = Primitive("jaxbind_x64_call")
_x64_call_p.multiple_results = True
_x64_call_p.def_impl(_run)
_x64_call_p.def_abstract_eval(_result_types)
mlir.register_lowering(_x64_call_p, _lower)
ad.primitive_jvps[_x64_call_p] = _jvp
ad.primitive_transposes[_x64_call_p] = _transpose
batching.primitive_batchers[_x64_call_p] = _vmap
