"""PyTorch's functions and modules as JAX ops, differentiated by PyTorch's own autograd."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from jaxbind._base.extras import require

torch = require("torch", "torch")
_attention = require("torch.nn.attention", "torch")

__all__ = ["wrap"]

_BFLOAT16 = np.dtype(jnp.bfloat16)
_IMPURE = (
    "JAX may repeat, merge and drop calls, so it would give wrong results. Call module.eval() "
    "before you wrap it, or pass the noise and the statistics as arguments."
)


def wrap(f: Any, *, out: Any = "infer", **options: Any) -> Any:
    """Make a JAX operation of a PyTorch function or module, with derivatives of any order.

    Args:
        f: A function from tensors to tensors, or a `torch.nn.Module`. Arguments and results may be
            tuples, lists and dicts of tensors. A module is copied, so later changes do not count.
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
    _require_evaluation_mode(f)
    params = {name: jnp.array(_to_numpy(tensor)) for name, tensor in f.named_parameters()}
    devices = {tensor.device.type for tensor in (*f.parameters(), *f.buffers())}
    return _bind(_Module(f), "cuda" if "cuda" in devices else "cpu", out, options), params


def _bind(function: "_Function", device: str, out: Any, options: dict[str, Any]) -> Any:
    on_host = device == "cpu"
    library = jaxbind.Autodiff(
        vjp=_vjp,
        jvp=_jvp,
        wrap=_from_numpy if on_host else _to_gpu,
        unwrap=_to_numpy if on_host else torch.detach,
    )
    defaults = dict(batching=_vmap, device="host" if on_host else "cuda", calls_jax=False)
    return jaxbind.bind(function, out=out, autodiff=library, **{**defaults, **options})


def _from_numpy(array: np.ndarray) -> Any:
    if array.dtype == _BFLOAT16:
        return _from_numpy(array.view(np.int16)).view(torch.bfloat16)
    # torch.from_numpy warns of a read-only array. DLPack costs more than a small copy.
    return torch.from_numpy(array.copy()) if array.nbytes <= 16384 else torch.from_dlpack(array)


def _to_gpu(array: Any) -> Any:
    is_on_host = isinstance(array, np.ndarray)
    return _from_numpy(array).cuda() if is_on_host else torch.from_dlpack(array)


def _to_numpy(tensor: Any) -> np.ndarray:
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(_BFLOAT16)
    return tensor.numpy(force=True)


def _vjp(g: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """Unlike `torch.func.vjp`, this serves a custom function that has only a `backward`."""
    leaves = [primal.detach().requires_grad_() for primal in primals]
    with torch.enable_grad():
        results = g(*leaves)

    def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
        pairs = [pair for pair in zip(results, cotangents) if pair[0].requires_grad]
        if not pairs:
            return [torch.zeros_like(leaf) for leaf in leaves]
        outputs, seeds = zip(*pairs)
        return torch.autograd.grad(outputs, leaves, seeds, True, materialize_grads=True)

    return results, pullback


def _jvp(g: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    # The fused kernels of attention have no forward mode.
    with _attention.sdpa_kernel(_attention.SDPBackend.MATH):
        return torch.func.jvp(g, primals, tangents)


def _vmap(f: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
    def batched(*args: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten(args)
        axes = tree.flatten_up_to(in_axes)
        mapped = [i for i, axis in enumerate(axes) if axis is not None]

        def of_mapped(*values: Any) -> Any:
            given = dict(zip(mapped, values))
            return f(*tree.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)]))

        try:
            return torch.func.vmap(of_mapped)(*(leaves[i] for i in mapped))
        except (RuntimeError, ValueError):  # an error of the user's own comes again below
            rows = [of_mapped(*row) for row in zip(*(leaves[i] for i in mapped))]
        return jax.tree.map(lambda *parts: torch.stack(parts), *rows)

    return batched


class _Function:
    """Gives the function copies, which it may change in place, and tests that it is pure."""

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"wrap takes a PyTorch function or module, not {f!r}.")
        self._f: Any = f
        self._is_tested = False
        self.__qualname__ = self.__name__ = getattr(f, "__name__", type(f).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = None if self._is_tested else self._state()
        result = self._f(*map(_cloned, args), **kwargs)
        if before is not None:
            if not all(map(torch.equal, before, self._state())):
                raise ValueError(f"{self.__name__} draws random numbers or has state. {_IMPURE}")
            self._is_tested = True
        return result if isinstance(result, torch.Tensor) else _plain(result)

    def _state(self) -> list[Any]:
        return [torch.get_rng_state()]


class _Module(_Function):
    def __init__(self, module: Any) -> None:
        # The copy shares the parameters, which every call replaces anyway.
        super().__init__(copy.deepcopy(module, {id(each): each for each in module.parameters()}))
        names = {id(tensor): name for name, tensor in self._f.named_parameters()}
        self._shapes = {name: tuple(each.shape) for name, each in self._f.named_parameters()}
        # Tied parameters have one name and several places.
        self._places = [
            (layer, key, names[id(tensor)], tensor)
            for layer in self._f.modules()
            for key, tensor in layer.named_parameters(recurse=False, remove_duplicate=False)
        ]

    def __call__(self, params: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(params, dict) or self._shapes != {k: v.shape for k, v in params.items()}:
            raise TypeError(
                "apply(params, ...) takes a dict with the names and shapes of the one from wrap."
            )
        try:
            # What torch.func.functional_call does, at a tenth of its cost.
            for layer, key, name, _ in self._places:
                layer._parameters[key] = params[name]
            return super().__call__(*args, **kwargs)
        finally:
            for layer, key, _, original in self._places:
                layer._parameters[key] = original

    def _state(self) -> list[Any]:
        return [*super()._state(), *(each.nan_to_num() for each in self._f.buffers())]


def _cloned(tree: Any) -> Any:
    return tree.clone() if isinstance(tree, torch.Tensor) else jax.tree.map(torch.clone, tree)


def _plain(result: Any) -> Any:
    """JAX knows no subclass of dict, such as a transformer's output, nor PyTorch's own tuples."""
    if isinstance(result, Mapping):
        return {key: _plain(value) for key, value in result.items()}
    if isinstance(result, tuple | list) and not hasattr(result, "_make"):
        return (list if isinstance(result, list) else tuple)(map(_plain, result))
    return result


def _require_evaluation_mode(module: Any) -> None:
    for name, layer in module.named_modules():
        drops = "Dropout" in type(layer).__name__ and getattr(layer, "p", 0) > 0
        if layer.training and (drops or getattr(layer, "track_running_stats", False)):
            place = f"{type(layer).__name__} {name!r}" if name else type(layer).__name__
            raise ValueError(f"{place} is in training mode, where it is not pure. {_IMPURE}")
