"""The primitive, and `Call`, its one parameter, which all of the primitive's rules read."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive

from .._base.array_types import Types, require_supported
from .._base.jax_compat import Aval, is_eager
from .._kernels.role import F
from .._kernels.spec import KernelSpec
from . import sharding
from .axes import Axes, Sizes, batched_type
from .form import Form, SlotPlan

call_p = Primitive("jaxbind")
call_p.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Call:
    """One use of a form. `make_call` creates them, and returns the same object for equal calls.

    Attributes:
        form: The op's operands, results and derivative rule.
        open_slot: The slot that is computed. The primals and the other slots are the operands.
        sizes: The length of each level. There is one for each `vmap`, the innermost first.
        operand_axes: Where each operand has each level: see axes.py.
        result_axes: The same for each result. A result that lacks a level is the sum over that
            level's rows, unless `repeats` is true.
        needed: For each result, whether anything reads it. Empty if all are read.
        is_detached: This is the copy that `detached` makes for eager calls.
    """

    form: Form
    open_slot: int
    sizes: Sizes
    operand_axes: tuple[Axes, ...]
    result_axes: tuple[Axes, ...]
    needed: tuple[bool, ...]
    is_detached: bool = False

    # Being callable matters: JAX's caches keep only a weak reference to a callable parameter, so an
    # op that is no longer used can be freed.
    def __call__(self, *operands: Any) -> list[jax.Array]:
        return self.bind(operands, [jax.typeof(operand) for operand in operands])

    def bind(self, operands: Sequence[Any], avals: Sequence[Aval]) -> list[jax.Array]:
        if sharding.mesh_of(avals) is not None:
            operands = sharding.align(self, operands, avals)
        elif is_eager():  # skipping `call_p.bind` saves a third of a small call's time
            return self.evaluate(operands)
        with jax.named_scope(self.form.definition.scope):
            return call_p.bind(*operands, call=self)

    def evaluate(self, operands: Sequence[Any]) -> list[jax.Array]:
        try:
            results = self._executable(*operands)
            # If the operands are still being computed, XLA queues the program and returns at once.
            # A function that calls JAX could then stall behind programs queued later, so wait.
            return jax.block_until_ready(results) if self.form.definition.calls_jax else results
        except ValueError as error:
            raise as_runtime_error(error, self.form.definition.label) from None

    def needing(self, needed: Sequence[bool]) -> "Call":
        axes = (self.operand_axes, self.result_axes)
        return make_call(self.form, self.open_slot, self.sizes, *axes, needed)

    def __repr__(self) -> str:
        spec = self.plan.spec
        text = self.form.definition.name + ("" if spec.role == F else f".{spec.title}")
        return text + (f" over {self.sizes[::-1]}" if self.sizes else "")

    @property
    def plan(self) -> SlotPlan:
        return self.form.slots[self.open_slot].plan

    @property
    def repeats(self) -> bool:
        """Whether a result that lacks a level is the same in every row."""
        return self.plan.batching.repeats_unbatched_results

    @functools.cached_property
    def operand_types(self) -> Types:
        return self._batched(self.form.operand_types(self.open_slot), self.operand_axes, "argument")

    @functools.cached_property
    def result_types(self) -> Types:
        return self._batched(self.form.slots[self.open_slot].types, self.result_axes, "result")

    @functools.cached_property
    def result_avals_without_mesh(self) -> tuple[Aval, ...]:
        """Read this only while no mesh is set, since a new aval takes on the current one."""
        return tuple(jax.core.ShapedArray(*array) for array in self.result_types)

    def _batched(self, types: Types, axes: Sequence[Axes], noun: str) -> Types:
        label = self.form.definition.label
        return tuple(
            require_supported(batched_type(core, where, self.sizes), f"{label}: {noun} {i}")
            for i, (core, where) in enumerate(zip(types, axes, strict=True))
        )

    @functools.cached_property
    def spec(self) -> KernelSpec:
        batch_axes = self.plan.batching.batch_axes(self.operand_axes)
        # After a failure, a batch is run again row by row: see _kernels/row_by_row.py.
        retries = self.form.definition.on_failure and not self.plan.batching.loops
        n_levels = len(self.sizes) if self.plan.batching.tells_levels or retries else 0
        rank = len(self.sizes) if self.plan.batching.tells_rank and not n_levels else 0
        return self.plan.spec.replace(
            batch_axes=batch_axes, n_levels=n_levels, batch_rank=rank, needed=self.needed
        )

    @functools.cached_property
    def detached(self) -> "Call":
        """A copy of this call without its derivative rule, for the jitted function of eager calls.

        JAX keeps a trace for as long as the traced function is alive. A rule may refer to the op,
        and the op refers to that function, so with a rule in the trace neither would ever be freed.
        """
        self.plan.require()
        bare_form = Form(self.form.definition, self.form.primals, self.form.slots)
        return dataclasses.replace(self, form=bare_form, is_detached=True)

    @functools.cached_property
    def _executable(self) -> Callable[..., list[jax.Array]]:
        """The jitted function that runs eager calls.

        It is freed together with the op. `apply_primitive` would keep it in a global cache.
        """
        detached = self.detached

        def run(*operands: jax.Array) -> list[jax.Array]:
            return call_p.bind(*operands, call=detached)

        run.__name__ = run.__qualname__ = self.form.definition.scope
        return jax.jit(run)


def as_runtime_error(error: ValueError, label: str) -> Exception:
    """Gives a kernel's failure the type `JaxRuntimeError` in every call.

    From its second call on, a jitted function reports that failure as a ValueError.
    """
    is_from_kernel = str(error).startswith(f"INTERNAL: {label}")
    return jax.errors.JaxRuntimeError(str(error)) if is_from_kernel else error


def make_call(
    form: Form,
    open_slot: int,
    sizes: Sizes,
    operand_axes: Sequence[Axes],
    result_axes: Sequence[Axes],
    needed: Sequence[bool] = (),
) -> Call:
    wanted = () if all(needed) else tuple(needed)
    key = (open_slot, sizes, tuple(operand_axes), tuple(result_axes), wanted)
    return form.calls.find(key) or form.calls.add(key, Call(form, *key))


def unbatched_call(form: Form, *, with_residuals: bool = True) -> Call:
    """The call that computes the op's results, without batch axes.

    The token of a Python object is marked as not needed, so that no object is kept unless JAX
    differentiates the call. Without `with_residuals`, no residual is needed.
    """
    last = len(form.slots) - 1
    count, skipped = (
        len(form.slots[last].types),
        form.has_token if with_residuals else form.n_residuals,
    )
    needed = [i < count - skipped for i in range(count)]
    return make_call(form, last, (), [()] * len(form.operand_types(last)), [()] * count, needed)
