"""Reads autograd's graphs."""

from collections.abc import Iterable, Iterator
from typing import Any

from ._library import torch

_DETACHING = [torch.detach, torch.Tensor.data.__get__]
_DETACHING += [getattr(torch.Tensor, x) for x in ("detach", "item", "tolist", "numpy", "__float__")]


def nodes_of(tensors: Iterable[Any]) -> Iterator[Any]:
    """Each node that a backward pass from these tensors could reach, in a repeatable order."""
    waiting = [each.grad_fn for each in tensors if isinstance(each, torch.Tensor)]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += [earlier for earlier, _ in node.next_functions]


def leaves_of(tensors: Iterable[Any]) -> Iterator[Any]:
    """The tensors with `requires_grad` from which these were computed."""
    return (node.variable for node in nodes_of(tensors) if hasattr(node, "variable"))


def saved_bytes(tensors: Iterable[Any]) -> int:
    """The memory that the graph holds for its backward pass."""
    sizes = {}
    for node in nodes_of(tensors):
        # PyTorch's notes on autograd describe these. Reading them does not set off a checkpoint.
        for name in (name for name in dir(node) if name.startswith("_raw_saved_")):
            saved = getattr(node, name)
            for each in saved if isinstance(saved, tuple) else [saved]:
                data = getattr(each, "data", None)
                if isinstance(data, torch.Tensor) and data.layout == torch.strided:
                    sizes[data.untyped_storage().data_ptr()] = data.untyped_storage().nbytes()
    return sum(sizes.values())


class GraphExits(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
    """Notes whether the code inside takes values out of the graph.

    Attributes:
        has_detached: It has detached a tensor that has a graph, or read its numbers.
        has_disabled_grad: It has computed under `no_grad`, as a custom `forward` does too.
    """

    has_detached = has_disabled_grad = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.is_grad_enabled():
            self.has_disabled_grad = True
        elif function in _DETACHING:
            # Under vmap, only the tensor of the whole batch tells whether it has a graph.
            self.has_detached |= torch.func.debug_unwrap(args[0]).requires_grad
        return function(*args, **(kwargs or {}))
