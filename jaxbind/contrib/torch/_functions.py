"""The user's function or module, made into the pure function that JAX takes an op to be."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax

from ._autograd import Contents, ModuleCall, active_recording
from ._graphs import leaves_of
from ._keywords import restore_keywords
from ._library import default_modes, torch

_PYTORCHS_ATTRIBUTES = vars(torch.nn.Module()).keys() - {"_buffers"}
# These read only the shape, dtype or device of a tensor that they are given as a model.
_TAKES_MODEL = re.compile(r"to|type_as|(expand|view|reshape)_as")
_IS_OF_MODEL = re.compile(r"new_\w+|\w+_like")
_IMPURE = (
    "JAX may repeat, merge and drop calls, so it would give wrong results. Call module.eval() "
    "before you wrap it, or pass the noise and the statistics as arguments."
)


class Function:
    """Gives the function copies, which it may change in place, and tests that it is pure."""

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"wrap takes a PyTorch function or module, not {f!r}.")
        self._f: Any = f
        self._tested_options: set[Any] = set()
        self.__qualname__ = self.__name__ = getattr(f, "__name__", type(f).__name__)

    def __getstate__(self) -> dict[str, Any]:
        return {"_f": self._f}

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, state["_f"])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recording := active_recording.get()) is None:
            return self._run(args, kwargs)
        recording.runs_user_code = True
        # Another op that the function calls is no part of this derivative.
        token = active_recording.set(None)
        try:
            return self._run(args, kwargs)
        finally:
            active_recording.reset(token)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A keyword such as `training=True` may take the code along a path of its own.
        options = tuple((name, value is True) for name, value in kwargs.items()) if kwargs else ()
        with default_modes():
            args, kwargs = restore_keywords(tuple(map(_cloned, args)), kwargs)
            if options in self._tested_options:
                result = self._f(*args, **kwargs)
            else:
                with self._testing():
                    result = self._f(*args, **kwargs)
                self._tested_options.add(options)
        return result if isinstance(result, torch.Tensor) else _plain(result)

    @contextlib.contextmanager
    def _testing(self) -> Iterator[None]:
        before = self._state()
        yield
        if not all(map(torch.equal, before, self._state())):
            raise ValueError(f"{self.__name__} draws random numbers or has state. {_IMPURE}")

    def _state(self) -> list[Any]:
        return [torch.get_rng_state()]


class Module(Function):
    """A copy of the module, whose layers hold the parameters of a call while that call runs.

    Attributes:
        own_parameters: Those of the user's module, which the copy holds between calls. No result
            may depend on them.
    """

    def __init__(self, module: Any) -> None:
        _require_evaluation_mode(module)
        with default_modes(), _SharingParameters():
            super().__init__(copy.deepcopy(module, {id(x): x for x in module.parameters()}))
        self.own_parameters = list(self._f.parameters())
        self._names = {id(tensor): name for name, tensor in self._f.named_parameters()}
        self._shapes = {name: tuple(each.shape) for name, each in self._f.named_parameters()}
        for layer in self._f.modules():
            if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
                layer.sparse = False  # JAX's cotangents are dense anyway
            if isinstance(layer, torch.nn.TransformerEncoder):
                # With nested tensors, padded positions get other values than under a derivative.
                layer.use_nested_tensor = False
        # Tied parameters have one name and several places.
        self._places = [
            (layer._parameters, key, self._names[id(tensor)], tensor)
            for layer in self._f.modules()
            for key, tensor in layer.named_parameters(recurse=False, remove_duplicate=False)
        ]
        self._initial = [(each, each.copy()) for x in self._f.modules() for each in _containers(x)]
        self._held: ModuleCall | None = None

    def __call__(self, params: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(params, dict) or self._shapes != {k: v.shape for k, v in params.items()}:
            raise TypeError(
                "apply(params, ...) takes a dict with the names and shapes of the one from wrap."
            )
        recording = active_recording.get()
        try:
            self._set_parameters(params)
            result = super().__call__(*args, **kwargs)
            results = [result] if isinstance(result, torch.Tensor) else jax.tree.leaves(result)
            if recording is not None:
                contents = [(container, container.copy()) for container, _ in self._initial]
                recording.module_calls.append(ModuleCall(self, params, contents, results))
        finally:
            self.reset()
        if recording is None and any(getattr(each, "requires_grad", False) for each in results):
            self.refuse_own_parameters([*results, *leaves_of(results)])
        return result

    def _set_parameters(self, params: Mapping[str, Any]) -> None:
        """What `torch.func.functional_call` does, at a tenth of its cost."""
        for parameters, key, name, _ in self._places:
            parameters[key] = params[name]

    def hold(self, call: ModuleCall) -> None:
        """Makes the layers what they were at the end of that call."""
        if self._held is not call:
            self._held = call
            _fill(call.contents)
            self._set_parameters(call.params)

    def reset(self) -> None:
        """Also forgets what a call has stored, such as a cache of derived weights."""
        self._held = None
        _fill(self._initial)
        for parameters, key, _, original in self._places:
            parameters[key] = original

    def refuse_own_parameters(self, used: Iterable[Any]) -> None:
        if names := sorted({self._names[id(each)] for each in used if id(each) in self._names}):
            raise ValueError(
                f"{self.__name__} uses its own parameter {', '.join(map(repr, names))} in place of "
                "the one in params. It reaches it through a closure, a hook, a list or a stored "
                "tensor, which keep the old value. Read it as an attribute of the module in "
                "forward, or of the module that a hook is given."
            )

    @contextlib.contextmanager
    def _testing(self) -> Iterator[None]:
        with super()._testing(), _RecordingReads(self._names) as reads:
            yield
        self.refuse_own_parameters(reads.tensors)

    def _state(self) -> list[Any]:
        return [*super()._state(), *(each.nan_to_num() for each in self._f.buffers())]


class _SharingParameters(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
    """Lets `deepcopy` share the tensors that were computed from parameters, which it refuses.

    `weight_norm` keeps one, and replaces it in each call. If a module does use such a tensor, the
    result's graph leads to the module's own parameter.
    """

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0]
        return function(*args, **(kwargs or {}))


class _RecordingReads(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
    """Collects the tensors with these ids whose values are read.

    A graph does not show a parameter that is frozen, or that is read under `no_grad`.
    """

    def __init__(self, ids: Iterable[int]) -> None:
        super().__init__()
        self._ids, self.tensors = set(ids), list[Any]()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        # Its shape, its dtype and the like are integers and objects, not values.
        if not isinstance(result, int | torch.Size | torch.dtype | torch.device):
            read = [*args, *(kwargs or {}).values()]
            if _TAKES_MODEL.fullmatch(function.__name__):
                read = read[:1]
            for value in read[1:] if _IS_OF_MODEL.fullmatch(function.__name__) else read:
                parts = value if isinstance(value, list | tuple) else [value]
                self.tensors += [part for part in parts if id(part) in self._ids]
        return result


def _containers(layer: Any) -> list[Any]:
    """Where a layer's code can store something: its attributes, buffers, lists and dicts."""
    own = [value for name, value in vars(layer).items() if name not in _PYTORCHS_ATTRIBUTES]
    return [vars(layer), *(value for value in own if isinstance(value, list | dict))]


def _fill(contents: Contents) -> None:
    for container, items in contents:
        if container or items:  # most layers have no buffers
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)


def _cloned(tree: Any) -> Any:
    if isinstance(tree, torch.Tensor):
        return tree.clone()
    return jax.tree.map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, tree)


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
