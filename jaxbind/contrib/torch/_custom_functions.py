"""Tests that the `backward` of a custom `autograd.Function` can itself be differentiated.

PyTorch takes whatever a `backward` computes outside the graph for a constant, and raises no error.
Forward mode and the higher orders would lose those terms.
"""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from ._graphs import GraphExits, leaves_of, nodes_of
from ._library import torch

Tensors = Sequence[Any]
Seeds = dict[Any, Tensors]  # for each custom node that a backward pass ran, cotangents that fit it


def small_seed(like: Any) -> Any:
    """A random cotangent. It is small, so that code which clips gradients leaves it alone."""
    size = 1.0 if like.dtype == torch.float16 else 2.0**-20
    return (size * _random(like)).requires_grad_()


def _random(like: Any) -> Any:
    """Between 1 and 2 in size. PyTorch's own generator is left alone."""
    generator = torch.Generator().manual_seed(like.numel())
    values = 2 * torch.rand(like.shape, generator=generator, dtype=like.dtype) - 1
    return (values + values.sgn()).to(like.device)


def _custom_nodes(results: Tensors) -> list[Any]:
    return [node for node in nodes_of(results) if _is_python(node) or "CppNode" in node.name()]


def _is_python(node: Any) -> bool:
    return isinstance(node, torch.autograd.function.FunctionCtx)


@contextlib.contextmanager
def watching(results: Tensors, tested: Container[Any]) -> Iterator[Seeds]:
    """Finds the custom nodes that run in a backward pass from `results`, bar those `tested`."""
    seeds: Seeds = {}

    def note(node: Any, cotangents: Tensors) -> None:
        # The pass's own cotangents may be zeros, which would hide a lost term.
        seeds[node] = [small_seed(x) if _is_inexact(x) else x for x in cotangents]

    with contextlib.ExitStack() as hooks:
        for node in _custom_nodes(results):
            if node not in tested:
                hooks.callback(node.register_prehook(functools.partial(note, node)).remove)
        yield seeds


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _backward(node: Any, seeds: Tensors) -> list[Any]:
    """Runs one node's `backward`, and returns the cotangents that lead to other nodes."""
    returned = node.apply(*seeds) if _is_python(node) else node(*seeds)
    cotangents = list(returned) if isinstance(returned, tuple | list) else [returned]
    if _is_python(node):
        needed = node.needs_input_grad
    else:
        needed = [earlier is not None for earlier, _ in node.next_functions]
    return [x.to_dense() for x, is_needed in zip(cotangents, needed) if is_needed and x is not None]


def are_transposes(u: Tensors, a_of_v: Tensors, v: Tensors, b_of_u: Tensors) -> bool:
    """Whether <u, A v> = <B u, v>, as far as rounding can tell. What is not finite passes."""
    sides = [
        [(x.conj() * y).detach() for x, y in zip(*pair)] for pair in ((u, a_of_v), (v, b_of_u))
    ]
    terms = [term for side in sides for term in side]
    rtol = max([1e-3, *(8 * torch.finfo(term.dtype).eps for term in terms)])
    left, right = (sum(term.real.double().sum() for term in side) for side in sides)
    return not abs(left - right) > rtol * sum(term.real.double().norm() for term in terms)


def require_graph_to_seeds(seeds_by_node: Seeds) -> None:
    """A `backward` is linear, so its graph must give its transpose."""
    for node, all_seeds in seeds_by_node.items():
        seeds = [seed for seed in all_seeds if _is_inexact(seed)]
        for cotangent in _backward(node, all_seeds):
            tangent = _random(cotangent)
            slopes = [torch.zeros_like(seed) for seed in seeds]
            if cotangent.requires_grad:
                slopes = torch.autograd.grad(
                    cotangent, seeds, tangent, True, materialize_grads=True
                )
            if not are_transposes(seeds, slopes, [tangent], [cotangent]):
                raise NotImplementedError(
                    f"the backward of the custom autograd.Function {_name(node)} cannot be "
                    "differentiated: it leaves PyTorch, detaches, or is once_differentiable. It "
                    "gives first derivatives in reverse mode. For forward mode, give it a "
                    "setup_context and a jvp. For higher orders, write it in PyTorch's operations."
                )


def require_graph_to_primals(
    seeds_by_node: Seeds, results: Tensors, leaves: Tensors, run: Callable[[Tensors], Tensors]
) -> None:
    """Whatever a `backward` takes for a constant must stay the same when the primals move.

    A value that changes on one side only is a mask, such as that of a ReLU next to its kink.
    """
    leaf_ids = set(map(id, leaves))
    readers = {
        node: _constants_reader(node, seeds, leaf_ids) for node, seeds in seeds_by_node.items()
    }
    constants = {node: values for node, read in readers.items() if (values := read(node))}
    if not constants:
        return
    nodes = _custom_nodes(results)
    sides = [_custom_nodes(run([moved(leaf, sign) for leaf in leaves])) for sign in (1, -1)]
    for node, values in constants.items():
        # If the function takes another path on one side, the other side must do.
        twins = [side[nodes.index(node)] for side in sides if _names(side) == _names(nodes)]
        elsewhere = [readers[node](twin) for twin in twins]
        if any(differs_from_all(value, others) for value, *others in zip(values, *elsewhere)):
            raise NotImplementedError(
                f"the backward of the custom autograd.Function {_name(node)} uses values that "
                "depend on its inputs and have no graph, so it gives only first derivatives. For "
                "higher orders, let it compute them from the inputs and outputs that it saves "
                "with save_for_backward, in PyTorch's operations."
            )


def _constants_reader(node: Any, seeds: Tensors, leaf_ids: set[int]) -> Callable[[Any], Tensors]:
    """What autograd takes for constants in this node: some of its cotangents, or else its state."""
    if _is_python(node) and not (node.saved_tensors or vars(node)):
        return _state_without_graph
    with GraphExits() as exits:
        cotangents = _backward(node, seeds)
    # If the backward detaches something, any of its cotangents may lack a term.
    has_graph = [
        not exits.has_detached and any(id(leaf) in leaf_ids for leaf in leaves_of([cotangent]))
        for cotangent in cotangents
    ]

    def read(node: Any) -> Tensors:
        constants = [x for x, is_known in zip(_backward(node, seeds), has_graph) if not is_known]
        return [*constants, *_state_without_graph(node)] if any(has_graph) else constants

    return read


def _state_without_graph(node: Any) -> Tensors:
    state = [*node.saved_tensors, *vars(node).values()] if _is_python(node) else []
    parts = [x for each in state for x in (each if isinstance(each, list | tuple) else [each])]
    tensors = [torch.tensor(x) if _is_inexact_numpy(x) else x for x in parts]
    return [x.to_dense() for x in tensors if _is_inexact(x) and not x.requires_grad]


def _is_inexact_numpy(value: Any) -> bool:
    return (
        isinstance(value, float | np.inexact | np.ndarray) and np.asarray(value).dtype.kind in "fc"
    )


def moved(leaf: Any, sign: int) -> Any:
    sizes = leaf.detach().abs()
    step = sign * torch.finfo(leaf.dtype).eps ** (1 / 3) * torch.where(sizes > 0, sizes, 1)
    return (leaf.detach() + step * _random(leaf)).requires_grad_()


def differs_from_all(value: Any, others: Tensors) -> bool:
    differs = ~value.isnan()
    for other in others:
        if other.shape == value.shape:
            differs &= other != value
    return bool(differs.any())


def _names(nodes: Sequence[Any]) -> list[str]:
    return [node.name() for node in nodes]


def _name(node: Any) -> str:
    return node.name().removesuffix("Backward")
