"""What tracing has found out about a call, and its code needs in order to build a kernel."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._base.jax_compat import TreeDef
from .._base.kwargs import FrozenKwargs
from .._base.trees import leaf_names
from .role import TRANSPOSE, F, Role

BatchAxes = tuple[tuple[int, ...], ...]

GIVEN = "given"  # the source of the code that the user passed for a role


@dataclasses.dataclass(frozen=True)
class KernelSpec:
    """A kernel gets flat arrays: the op's arguments, its results, then tangents or cotangents.

    A spec holds no shapes, since they may be symbolic. stored_key.py writes it into programs.

    Attributes:
        role: What the kernel computes.
        kwargs: The op's keyword arguments.
        n_primals: How many of its operands are arguments of the op.
        n_results: How many after those are results of the op. The rest are seeds.
        source: Which of the definition's sources has the code for the role.
        argument_tree: The pytree of the tuple of all arguments. The buffer API has no trees.
        result_tree: The pytree of the result.
        output_tree: That of what `f` returns: the result, or `(result, residuals)`.
        free: The positions of the arguments that are not fixed.
        diff_arguments: The leaves of the arguments that have tangents.
        diff_results: The leaves of the result that have tangents.
        keys: The leaves of the arguments that are PRNG keys. Their operands are the keys' data.
        partials: For a partial derivative of an elementwise op, the argument of each order.
        unknowns: If given, the kernel solves with the Jacobian's columns for these leaves of the
            arguments, and does not multiply: see _derivatives/matrices/solve_call.py.
        vjp_dtypes: What a vjp of the buffer API writes, which need not be the arguments' dtypes.
        ufunc_loop: The dtypes of the ufunc's compiled loop, if that runs in place of Python.
        batch_axes: For each operand, where its batch axes lie, if the kernel is told that.
        n_levels: How many batch axes lead each array, for code that takes all rows.
        batch_rank: The same for code whose `batching` is a function.
        needed: For each output, whether anything reads it. Empty if all are read.
        elementwise: Rows are single elements, which a native kernel takes in runs.
        column_major: Each array's axes are reversed, as the code's `MemoryPlan` asked.
        on_device: It is for the role's CUDA code, not its host code.
        variant: Which variant of `f` the arguments mean, if it has several.
        blocks_caller: Whoever calls the program waits for it, so that no others queue up.
    """

    role: Role
    kwargs: FrozenKwargs
    n_primals: int = 0
    n_results: int = 0
    source: str = GIVEN
    argument_tree: TreeDef = None
    result_tree: TreeDef = None
    output_tree: TreeDef = None
    free: tuple[int, ...] = ()
    diff_arguments: tuple[int, ...] = ()
    diff_results: tuple[int, ...] = ()
    partials: tuple[int, ...] = ()
    unknowns: tuple[int, ...] = ()
    vjp_dtypes: tuple[str, ...] = ()
    ufunc_loop: tuple[str, ...] = ()
    batch_axes: BatchAxes | None = None
    n_levels: int = 0
    batch_rank: int = 0
    needed: tuple[bool, ...] = ()
    elementwise: bool = False
    column_major: bool = False
    on_device: bool = False
    blocks_caller: bool = False
    keys: tuple[int, ...] = ()
    variant: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The role, as jaxprs and errors show it."""
        return str(self.role) if self.source == GIVEN else f"{self.source} for {self.role}"

    def label(self, op_label: str) -> str:
        """Starts every message about its kernel."""
        return op_label if self.role == F else f"{op_label} ({self.title})"

    @property
    def operand_names(self) -> list[str]:
        """What messages call the operands that are arguments. Plain arrays need no names."""
        tree = self.argument_tree
        if tree is None or tree.num_nodes == tree.num_leaves + 1:
            return []
        names = leaf_names(tree, "args")
        if self.role == TRANSPOSE:
            return [name for i, name in enumerate(names) if i not in self.diff_arguments]
        return names

    @property
    def seed_starts(self) -> list[int]:
        """The first operand of each group of seeds. The kernel is linear in each group."""
        n_groups = self.role.order or self.role.is_reverse
        first = self.n_primals + self.n_results
        return [first + group * len(self.diff_arguments) for group in range(n_groups)]

    @property
    def needs_residuals(self) -> bool:
        """For `f`, whose last outputs they are: whether a rule will read them."""
        return not self.needed or self.needed[-1]

    def replace(self, **changes: Any) -> "KernelSpec":
        return dataclasses.replace(self, **changes)

    def free_arguments(self, tangents: Sequence[Any]) -> tuple[Any, ...]:
        """One pytree for each argument not fixed, with None where there is no tangent."""
        filled = scattered(self.argument_tree, self.diff_arguments, tangents)
        return tuple(filled[position] for position in self.free)

    def result_tangent(self, tangents: Sequence[Any]) -> Any:
        return scattered(self.result_tree, self.diff_results, tangents)


def scattered(tree: TreeDef, indices: Sequence[int], values: Sequence[Any]) -> Any:
    """The pytree with `values` at the leaves `indices`, and None at the others."""
    if len(indices) == tree.num_leaves:
        return tree.unflatten(values)
    by_index = dict(zip(indices, values))
    return tree.unflatten([by_index.get(i) for i in range(tree.num_leaves)])
