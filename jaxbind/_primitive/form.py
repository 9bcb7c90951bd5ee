"""An op's calculus, for one signature.

A form has fixed operands and slots. A slot is a group of arrays, and the last slot holds the op's
results. One slot is open in a call: its kernel computes it from the fixed operands and the other
slots, in order, and is linear in each of those slots. A transpose only changes which slot is open,
so linear and multilinear ops are closed under all derivatives. A nonlinear op has no slot but its
results, and a rule for the derivative by its fixed operands.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import jax
import numpy as np

from .._base.array_types import Types
from .._base.bounded_cache import BoundedCache
from .._kernels.definition import Definition
from .._kernels.registry import KernelSpec

if TYPE_CHECKING:
    from .batching import Strategy
    from .call import Call

Tangents = Sequence[jax.Array | None]  # None stands for a symbolic zero


@dataclasses.dataclass(frozen=True)
class SlotPlan:
    """What computes a slot, and how it wants its arrays."""

    spec: KernelSpec
    batching: Strategy
    missing: str | None = None  # the error to raise if the user has not supplied it
    order: tuple[int, ...] | None = None  # the operands that it sees, if not all in their order
    writes: tuple[np.dtype, ...] | None = None  # the dtypes that it writes, if not the slot's
    conjugated: bool = False  # it is an adjoint: conjugate the slots on their way in and out

    def require(self) -> None:
        if self.missing:
            raise NotImplementedError(self.missing)


class Slot:
    """The kernel is made when first needed, since that may call a user's abstract function."""

    def __init__(self, types: Types, make_kernel: Callable[[], SlotPlan]) -> None:
        self.types = types
        self._make_kernel = make_kernel

    @functools.cached_property
    def plan(self) -> SlotPlan:
        return self._make_kernel()


class Rule(Protocol):
    """The derivative of a call by its fixed operands."""

    def __call__(
        self,
        call: Call,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        tangents: Tangents,
    ) -> Tangents: ...


@dataclasses.dataclass(eq=False)
class Form:
    definition: Definition
    primals: Types
    slots: tuple[Slot, ...]
    # Why an operand cannot be differentiated. The rule serves the other fixed ones.
    not_differentiable: Mapping[int, str] = dataclasses.field(default_factory=dict)
    rule: Rule | None = None
    # If the op may be affine: gets what a tangent of zeros gives, and returns zeros or fails.
    offset_guard: Callable[[jax.Array], jax.Array] | None = None
    calls: BoundedCache[Call] = dataclasses.field(default_factory=BoundedCache, init=False)

    def operand_types(self, open_slot: int) -> Types:
        closed = (slot for i, slot in enumerate(self.slots) if i != open_slot)
        return self.primals + tuple(array for slot in closed for array in slot.types)

    def operand_ranges(self, open_slot: int) -> dict[int, range]:
        """Which operands belong to each closed slot."""
        ranges, start = {}, len(self.primals)
        for i, slot in enumerate(self.slots):
            if i != open_slot:
                ranges[i] = range(start, start + len(slot.types))
                start += len(slot.types)
        return ranges
