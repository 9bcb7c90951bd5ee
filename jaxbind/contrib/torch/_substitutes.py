"""Substitutes for the few operations of PyTorch that spoil a derivative.

The fused normalisations save their statistics without a graph. So the second derivative of weight
normalisation is wrong, and the third of layer, batch and instance normalisation. Where those are
needed, the function runs again with these layers written out in simpler operations.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ._graphs import nodes_of
from ._library import torch

# By the start of a node's name, the highest order that is right.
_LAST_RIGHT_ORDER = {"NativeLayerNorm": 2, "NativeBatchNorm": 2, "WeightNormInterface": 1}


def wrong_node(order: int, results: Sequence[Any]) -> str | None:
    """The name of a node whose derivative of this order is wrong, if the graph has one."""
    for name in {node.name() for node in nodes_of(results)}:
        # In a model that calls autograd inside, "BackwardBackward" has used up one order already.
        total = order + name.count("Backward") - 1
        if any(
            name.startswith(start) and total > last for start, last in _LAST_RIGHT_ORDER.items()
        ):
            return name
    return None


def _standardised(x: Any, axes: Sequence[int], eps: float) -> Any:
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(axes, keepdim=True) + eps)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return _affine(_standardised(input, tuple(range(-len(normalized_shape), 0)), eps), weight, bias)


def _by_channel(x: Any, axes: Sequence[int] | None, vectors: Sequence[Any], eps: float) -> Any:
    """With the statistics of `x` over `axes`, or else with the running ones."""
    shape = (-1, *[1] * (x.ndim - 2))
    mean, variance, weight, bias = (None if each is None else each.view(shape) for each in vectors)
    x = _standardised(x, axes, eps) if axes else (x - mean) * torch.rsqrt(variance + eps)  # type: ignore[operator]
    return _affine(x, weight, bias)


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    axes = (0, *range(2, input.ndim)) if training else None
    return _by_channel(input, axes, (running_mean, running_var, weight, bias), eps)


def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    axes = tuple(range(2, input.ndim)) if use_input_stats else None
    return _by_channel(input, axes, (running_mean, running_var, weight, bias), eps)


def _weight_norm(v: Any, g: Any, dim: int = 0) -> Any:
    return v * (g / torch.norm_except_dim(v, 2, dim))


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
}


class Substituting(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        if name in _SUBSTITUTES and function is getattr(torch.nn.functional, name):
            function = _SUBSTITUTES[name]
        elif name == "_weight_norm":
            function = _weight_norm
        elif function == torch.Tensor.requires_grad.__set__:
            # Code that computes forces sets this on its argument. Unlike the method, the attribute
            # refuses a tensor that has a graph already.
            function = torch.Tensor.requires_grad_
        return function(*args, **(kwargs or {}))
