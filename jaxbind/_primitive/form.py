"""Describes an op to JAX's transformations, for one combination of argument types and kwargs.

A form has primals and slots. A slot is a group of arrays, and the last slot holds the op's
results. One slot is open in a call: its kernel computes it from the primals and the other slots,
in order, and is linear in each of those slots. A transpose only changes which slot is open, so
linear and multilinear ops are closed under all derivatives. A nonlinear op has no slot but its
results, and a rule for the derivative with respect to its primals.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._base.array_types import Types
from .._base.bounded_cache import BoundedCache
from .._kernels.definition import Definition
from .._kernels.spec import KernelSpec
from .batching import Strategy

Arrays = Sequence[jax.Array]
Tangents = Sequence[jax.Array | None]  # None stands for a symbolic zero


@dataclasses.dataclass(frozen=True)
class SlotPlan:
    """How one slot is computed.

    For `linear(f, transpose=g)`, the result's plan runs `f` and the argument's plan runs `g`.

    Attributes:
        spec: Selects the code to run, and describes the call to it.
        batching: How the kernel gets the rows of a `vmap`.
        missing: The error to raise, if the op has no code for it.
        order: The indices of the operands that the kernel gets. None means all, in order.
        writes: The dtypes that the kernel writes. None means those of the slot.
        conjugated: The kernel is an adjoint: slots are conjugated on their way in and out.
        works_once_per_point: The code reuses work between rows that have the same primals, so
            such rows should follow one another.
    """

    spec: KernelSpec
    batching: Strategy
    missing: str | None = None
    order: tuple[int, ...] | None = None
    writes: tuple[np.dtype, ...] | None = None
    conjugated: bool = False
    works_once_per_point: bool = False

    def require(self) -> None:
        if self.missing:
            raise NotImplementedError(self.missing)


class Slot:
    """A group of arrays that a form is linear in, and the plan for computing them.

    The plan is made on first use, since making it may call a user's abstract function.
    """

    def __init__(self, types: Types, make_plan: Callable[[], SlotPlan]) -> None:
        self.types = types
        self._make_plan = make_plan

    @functools.cached_property
    def plan(self) -> SlotPlan:
        return self._make_plan()


class Rule(abc.ABC):
    """The derivative of a call with respect to its primals. The subclasses are in _derivatives.

    Attributes:
        is_elementwise: Each element of a result depends on one element of each argument.
    """

    is_elementwise = False

    @functools.cached_property
    def form(self) -> "Form | None":
        """The form of the derivative if kernels compute it, or None if JAX traces it."""
        return None

    @abc.abstractmethod
    def __call__(
        self, call: Any, operands: Arrays, results: Arrays, tangents: Tangents
    ) -> Tangents:
        """The tangents of the results of a `Call`, from those of its operands."""


@dataclasses.dataclass(eq=False)
class Form:
    """An op's primals, slots and derivative rule. Types are those of one row, without batch axes.

    Attributes:
        definition: The op's code.
        primals: The operands that it need not be linear in. They come first.
        slots: The groups of arrays that it is linear in.
        not_differentiable: For each operand that has no derivative, the error that says why.
        rule: The derivative with respect to the other primals.
        offset_guard: Set if the op may be affine rather than linear. It gets the op's result for
            an input of zeros, and fails unless that is zero too.
        n_residuals: How many of the last results `f` may skip unless the rule reads them.
        has_token: The last result stands for a Python object, and differs from call to call.
        calls: The `Call`s made from this form. They are reused, since JAX's caches compare them
            by identity.
    """

    definition: Definition
    primals: Types
    slots: tuple[Slot, ...]
    not_differentiable: Mapping[int, str] = dataclasses.field(default_factory=dict)
    rule: Rule | None = None
    offset_guard: Callable[[jax.Array], jax.Array] | None = None
    n_residuals: int = 0
    has_token: bool = False
    calls: BoundedCache[Any] = dataclasses.field(default_factory=BoundedCache, init=False)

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
