"""PyTorch's functions and modules as JAX ops, differentiated by PyTorch's own autograd."""

from typing import Any

import jax.numpy as jnp

import jaxbind

# Stored pickles look these up here, under the names with an underscore.
from ._autograd import jvp as _jvp
from ._autograd import vjp as _vjp
from ._batching import vmap as _vmap
from ._functions import Function as _Function
from ._functions import Module as _Module
from ._keywords import OpWithArrayKeywords, with_keywords_restored
from ._library import torch
from ._tensors import from_numpy as _from_numpy
from ._tensors import to_gpu as _to_gpu
from ._tensors import to_numpy as _to_numpy

__all__ = ["wrap"]


def wrap(f: Any, *, out: Any = "infer", **options: Any) -> Any:
    """Make a JAX operation of a PyTorch function or module, with derivatives of any order.

    Args:
        f: A function from tensors to tensors, or a `torch.nn.Module`. Arguments and results may be
            tuples, lists and dicts of tensors. A JAX or NumPy array that is passed by keyword
            arrives as a tensor too. A module is copied, so later changes do not count.
        out: The result's shapes and dtypes, as for `jaxbind.bind`. By default `f` runs on zeros.
            For a module, a function here gets `params` first.
        options: Those of `jaxbind.bind`.

    Returns:
        For a function, the op. For a module, `(apply, params)`: `params` is a dict of JAX arrays
        by the module's own names, and `apply(params, *args, **kwargs)` is the op.

    Raises:
        ValueError: If a module has dropout or batch normalisation in training mode.

    Example:
        >>> apply, params = wrap(torch.nn.Linear(3, 1))
        >>> jax.grad(lambda params: apply(params, jnp.ones(3)).sum())(params)
    """
    if not isinstance(f, torch.nn.Module):
        device = "cuda" if options.get("device") == "cuda" else "cpu"
        return _bind(_Function(f), device, out, options)
    if options.get("thread_safe"):
        raise ValueError("A module holds its parameters during a call. Leave out thread_safe=.")
    module = _Module(f)
    params = {name: jnp.array(_to_numpy(tensor)) for name, tensor in f.named_parameters()}
    devices = {tensor.device.type for tensor in (*f.parameters(), *f.buffers())}
    return _bind(module, "cuda" if "cuda" in devices else "cpu", out, options), params


def _bind(function: _Function, device: str, out: Any, options: dict[str, Any]) -> Any:
    on_host = device == "cpu"
    library = jaxbind.Autodiff(
        vjp=_vjp,
        jvp=_jvp,
        wrap=_from_numpy if on_host else _to_gpu,
        unwrap=_to_numpy if on_host else torch.detach,
    )
    defaults = dict(batching=_vmap, device="host" if on_host else "cuda", calls_jax=False)
    out = with_keywords_restored(out) if callable(out) else out
    op = jaxbind.bind(function, out=out, autodiff=library, **{**defaults, **options})
    return OpWithArrayKeywords(op, options.get("fixed", ()))
