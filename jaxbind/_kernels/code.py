"""The one interface to whatever can run in a call: a Python function, a C pointer, a method.

While JAX traces, an op asks its code for result types. While XLA compiles, the code builds a
kernel: the extension's object that runs the rows of a call. What only some code can do is a
protocol of its own, below.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from .. import _extension
from .._base.array_types import Types
from .spec import KernelSpec

Ranked = Sequence[tuple[np.dtype, int]]  # each array's dtype and rank, as the kernel sees it
OnFailure = Callable[[int, str], None]  # gets the index and the message of a row that failed


class Origin(NamedTuple):
    """Where the dynamic linker has a function from. Code made at run time has no path."""

    base: int
    path: str | None
    symbol: str | None


class MemoryPlan(NamedTuple):
    """What XLA can do to spare a kernel its copies. The kernel must also work without.

    Attributes:
        column_major: Each row's axes are reversed, in memory and in the shapes that it sees.
        in_place: For an operand, the output that may be given its memory.
    """

    column_major: bool
    in_place: Mapping[int, int]


class Code(abc.ABC):
    """What computes one role of an op. Users can pass one in place of a Python function.

    A subclass must define `build`. All else has a default.

    Attributes:
        name: The op's name, unless it is given one.
        function: The user's Python function, if that is what runs.
        lock: Shared by all the code of one library. Python needs none.
        returns_results: It returns arrays, which may be cast, and does not write into XLA's.
        takes_one_row: It gets the rows of a `vmap` one by one, whatever the op's batching is.
        takes_all_rows: It gets a whole `vmap` in one call, with `spec.n_levels` leading axes on
            each array. An operand that is not batched has size 1 there, and an output of size 1
            there gets the sum over the rows.
        takes_keys: It hands each PRNG key of `spec.keys` to its function as a NumPy generator.
        works_once_per_point: Rows that differ only in their seeds share most of the work, so
            they follow one another, and go to the same worker.
        may_call_jax: It runs the user's Python in this process.
        unwritten_remedy: What to do about an output that it left unwritten, with `{}` for the
            index. Empty if that cannot happen.
    """

    name: str
    function: Callable[..., Any] | None = None
    lock: _extension.Lock | None = None
    returns_results = False
    takes_one_row = False
    takes_all_rows = False
    takes_keys = False
    works_once_per_point = False
    may_call_jax = False
    unwritten_remedy = ""

    @abc.abstractmethod
    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        """`traits` holds the label and the locks, and goes to the extension as it is."""

    def result_types(self, arguments: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A default for `out=`, or None. The arguments' leaves are `jax.ShapeDtypeStruct`s."""
        return None

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:  # noqa: B027
        """Raises, while JAX lowers the call, what would otherwise fail inside XLA."""


@runtime_checkable
class ReservesKwargs(Protocol):
    """jaxbind itself passes these keywords to the code, so no kwarg may have their names."""

    reserved_kwargs: frozenset[str]


class IgnoresResults:
    """Marks a derivative that does not read the op's results. If none does, `f` need not run."""


@runtime_checkable
class PlansMemory(Protocol):
    def memory_plan(self, spec: KernelSpec, args: Types, out: Types) -> MemoryPlan:
        """Gets the types of one row while JAX lowers the call, and may refuse them."""


@runtime_checkable
class HasSignature(Protocol):
    """Code that declares its arguments, which may then be passed by name or be left out."""

    def arranged(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same call with each argument at its position, and None for one that is left out."""

    def variant_key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, ...]:
        """`KernelSpec.variant` for arranged arguments. It needs only their shapes and dtypes."""


@runtime_checkable
class BuildsAhead(Protocol):
    def build_ahead(self, spec: KernelSpec) -> None:
        """Puts what is slow to build into the build cache, where the op's workers then find it."""


@runtime_checkable
class RunsInline(Protocol):
    def inline(self, spec: KernelSpec) -> Callable[..., Sequence[Any]] | None:
        """A JAX function `(operands, result_types)` of one row, if XLA is to call it by itself."""


@runtime_checkable
class HasOrigin(Protocol):
    def origin(self, spec: KernelSpec) -> Origin:
        """The C function that a bundle can call in its place. If there is none, it refuses."""


# Each makes code of a compiled function of numbers, for `elementwise`, or returns None.
scalar_adapters: list[Callable[[Any], Code | None]] = []


class NativeCode(Code):
    """Compiled code, with the C interface of jaxbind/kernel.h."""

    unwritten_remedy = "A kernel must fill every element of call->out[{}].data."
