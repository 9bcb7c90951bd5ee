"""PyTorch's `vjp` and `jvp`, both from its backward rules.

Those are the rules that its users exercise. Its forward rules are missing for many layers, wrong
for a few, and unsafe to differentiate again. jaxbind gets each higher order by nesting `vjp`.
"""

import contextlib
import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from . import _custom_functions, _substitutes
from ._custom_functions import differs_from_all, moved
from ._graphs import GraphExits, nodes_of, saved_bytes
from ._library import default_modes, no_fast_path, torch, unfused_kernels

Tensors = Sequence[Any]
Flat = Callable[..., Tensors]
Contents = list[tuple[Any, Any]]  # each list or dict of a module's layers, with a copy of it

_NO_GRAPH = (
    "no result has a graph that leads to an argument, so PyTorch has no gradient for it. The code "
    "runs under no_grad or inference_mode, or detaches its result. Remove that, or wrap the "
    "result in jax.lax.stop_gradient if it is meant to be a constant."
)


class NoGraphError(RuntimeError):
    pass


def _refusal(error: RuntimeError) -> NotImplementedError:
    """For a backward pass that fails when it is differentiated."""
    if isinstance(error, NotImplementedError):
        return error
    return NotImplementedError(
        "PyTorch cannot differentiate this backward pass again, as forward mode and the higher "
        "orders need. If it holds a custom autograd.Function, write its backward in PyTorch's "
        f"operations. PyTorch says: {error}"
    )


class WrappedModule(Protocol):
    """What a backward pass needs of `_functions.Module`."""

    own_parameters: list[Any]

    def hold(self, call: "ModuleCall") -> None: ...

    def reset(self) -> None: ...

    def refuse_own_parameters(self, used: Iterable[Any]) -> None: ...


@dataclasses.dataclass
class ModuleCall:
    """One run of a module under a derivative: one row, if PyTorch could not batch the rows."""

    module: WrappedModule
    params: dict[str, Any]
    contents: Contents
    results: Tensors


active_recording: ContextVar["Recording | None"] = ContextVar("active_recording", default=None)


def vjp(g: Flat, *primals: Any) -> tuple[Tensors, Callable[[Tensors], Tensors]]:
    """Unlike `torch.func.vjp`, this serves a custom function that has only a `backward`."""
    recording = Recording(g, primals)
    return recording.results, recording


class Recording:
    """The results of `g` with their graph. Calling it pulls cotangents back.

    `g` may make and call a recording of its own. The backward pass of such a nested recording is
    itself differentiated.

    Attributes:
        results: What `g` returned.
        runs_user_code: `g` called the user's function itself, and not through another recording.
        module_calls: Shared by a recording and all those inside it.
    """

    def __init__(self, g: Flat, primals: Tensors, *, is_nested: bool = False) -> None:
        enclosing = active_recording.get()
        self._g, self._is_nested, self._has_nested = g, is_nested or enclosing is not None, False
        self.runs_user_code = False
        self.module_calls: list[ModuleCall] = enclosing.module_calls if enclosing else []
        self._tested_nodes: set[Any] = enclosing._tested_nodes if enclosing else set()
        # How many backward passes differentiate by the primals: this one's, and those around it.
        self._order: int = 1
        if enclosing:
            enclosing._has_nested = True
        if enclosing and primals[0].requires_grad:
            self._leaves, self._order = list(primals), enclosing._order + 1
        else:
            self._leaves = [primal.detach().requires_grad_() for primal in primals]
        self._is_substituting = False
        self.results = self._record()
        if self.runs_user_code:
            _hold_parameters_by_row(self.module_calls)

    def _record(self) -> Tensors:
        """Substitutes slow every operation down, so they are used only where they prove needed."""
        try:
            results = self._run(self._leaves)
            if not self._wrong_node(results):
                return results
        except RuntimeError as error:
            if not (self.runs_user_code and "requires_grad flags of leaf" in str(error)):
                raise
        self._is_substituting = True
        self.module_calls.clear()
        results = self._run(self._leaves)
        if name := self._wrong_node(results):
            raise NotImplementedError(
                f"PyTorch's derivative of this order is wrong for {name}, and jaxbind cannot "
                "replace that layer here. Call it through torch.nn, outside TorchScript."
            )
        return results

    def _wrong_node(self, results: Tensors) -> str | None:
        is_higher_order = self.runs_user_code and self._order > 1
        return _substitutes.wrong_node(self._order, results) if is_higher_order else None

    def _run(self, leaves: Tensors) -> Tensors:
        token = active_recording.set(self)
        try:
            with default_modes(), self._kernels():
                if not self._is_substituting:
                    return self._g(*leaves)
                with _substitutes.Substituting():
                    return self._g(*leaves)
        finally:
            active_recording.reset(token)

    def _kernels(self) -> contextlib.AbstractContextManager[None]:
        return unfused_kernels if self._is_nested or self._has_nested else contextlib.nullcontext()

    @property
    def nbytes(self) -> int:
        return saved_bytes(self.results)

    def __call__(self, cotangents: Tensors) -> Tensors:
        call = self.module_calls[0] if self.module_calls else None
        with default_modes(), self._kernels():
            try:
                if call:  # torch.utils.checkpoint runs layers again during the backward pass
                    call.module.hold(call)
                if self._is_nested:
                    gradients = self._tested_gradients(cotangents)
                else:
                    gradients = self._gradients(cotangents)
            except RuntimeError as error:
                if self._is_nested or self._has_nested:
                    raise _refusal(error)  # noqa: B904
                raise
            finally:
                if call:
                    call.module.reset()
            if self.runs_user_code and all(gradient is None for gradient in gradients):
                self._require_constant()
            return _dense(gradients, self._leaves)

    def _require_constant(self) -> None:
        """Without a graph, zero is right only for a constant, such as an inactive penalty."""
        points = [[moved(leaf, sign) for leaf in self._leaves] for sign in (1, -1)]
        with GraphExits() as exits:
            sides = [self._run(point) for point in points]
        values = [map(torch.as_tensor, results) for results in (self.results, *sides)]
        is_moving = any(differs_from_all(value, others) for value, *others in zip(*values))
        if is_moving or exits.has_detached or exits.has_disabled_grad:
            raise NoGraphError(_NO_GRAPH)

    def _tested_gradients(self, cotangents: Tensors) -> Tensors:
        """This pass will be differentiated, which a custom `backward` may spoil."""
        with _custom_functions.watching(self.results, self._tested_nodes) as seeds:
            gradients = self._gradients(cotangents)
        self._tested_nodes.update(seeds)
        _custom_functions.require_graph_to_seeds(seeds)
        if self._order > 1:
            _custom_functions.require_graph_to_primals(seeds, self.results, self._leaves, self._run)
        return gradients

    def _gradients(self, cotangents: Tensors) -> Tensors:
        if not self.module_calls:
            return _backward_pass(self.results, self._leaves, cotangents, self._is_nested)
        module = self.module_calls[0].module
        own = [tensor for tensor in module.own_parameters if tensor.requires_grad]
        inputs, n_leaves = self._leaves + own, len(self._leaves)
        try:
            gradients = _backward_pass(self.results, inputs, cotangents, self._is_nested)
        except RuntimeError:
            if self._is_nested or not _has_reentrant_checkpoint(self.results):
                raise
            gradients = _by_accumulation(self.results, inputs, cotangents)
        module.refuse_own_parameters(x for x, g in zip(own, gradients[n_leaves:]) if g is not None)
        return gradients[:n_leaves]


def _with_graphs(results: Tensors, cotangents: Tensors) -> list[Tensors]:
    """Those results that have a graph and their cotangents, or an empty list."""
    pairs = zip(results, cotangents)
    return list(zip(*[pair for pair in pairs if getattr(pair[0], "requires_grad", False)]))


def _backward_pass(
    results: Tensors, inputs: Tensors, cotangents: Tensors, create_graph: bool = False
) -> Tensors:
    """None for an input that no result depends on."""
    if not (used := _with_graphs(results, cotangents)):
        return [None] * len(inputs)
    return torch.autograd.grad(used[0], inputs, used[1], True, create_graph, allow_unused=True)


def _dense(gradients: Tensors, inputs: Tensors) -> Tensors:
    return [torch.zeros_like(x) if g is None else g.to_dense() for g, x in zip(gradients, inputs)]


def _has_reentrant_checkpoint(results: Tensors) -> bool:
    return any(node.name() == "CheckpointFunctionBackward" for node in nodes_of(results))


def _by_accumulation(results: Tensors, inputs: Tensors, cotangents: Tensors) -> Tensors:
    """A reentrant checkpoint refuses `autograd.grad`, and serves only `backward`."""
    before = [tensor.grad for tensor in inputs]
    try:
        for tensor in inputs:
            tensor.grad = None
        torch.autograd.backward(*_with_graphs(results, cotangents), retain_graph=True)
        return [tensor.grad for tensor in inputs]
    finally:
        for tensor, gradient in zip(inputs, before):
            tensor.grad = gradient


def _hold_parameters_by_row(calls: Sequence[ModuleCall]) -> None:
    """A checkpoint must run again with the parameters and attributes of its own row."""

    def ids(call: ModuleCall) -> tuple[int, ...]:
        stored = [x.values() if isinstance(x, dict) else x for _, x in call.contents]
        return tuple(map(id, itertools.chain(call.params.values(), *stored)))

    if len(calls) > 1 and len(set(map(ids, calls))) > 1:
        for call in calls:
            # A strong reference would make a cycle through the graph, which Python cannot free.
            hook = functools.partial(_hold_parameters, weakref.ref(call))
            for node in nodes_of(call.results):
                node.register_prehook(hook)


def _hold_parameters(reference: Callable[[], ModuleCall | None], seeds: Tensors) -> None:
    if call := reference():
        call.module.hold(call)


def jvp(g: Flat, primals: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
    """The pullback is linear in its cotangents, so its own pullback is the derivative."""
    with default_modes(), unfused_kernels:
        try:
            results, slopes = _jvp_by_backward_rules(g, primals, tangents)
        except NoGraphError:
            raise
        except RuntimeError as error:
            try:
                return _jvp_by_forward_rules(g, primals, tangents)
            except RuntimeError as second:
                message = f"{error}\nPyTorch's own forward mode fails too: {second}"
                raise NotImplementedError(message) from error
        if any(slope.isnan().any() for slope in slopes):
            # A backward pass turns 0 times NaN into NaN where forward mode masks it, as in nansum.
            with contextlib.suppress(RuntimeError):
                others = _jvp_by_forward_rules(g, primals, tangents)[1]
                slopes = [torch.where(x.isnan(), other, x) for x, other in zip(slopes, others)]
        return results, slopes


def _jvp_by_backward_rules(g: Flat, primals: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
    recording = Recording(g, primals, is_nested=True)
    seeds = [_custom_functions.small_seed(torch.as_tensor(each)) for each in recording.results]
    slopes = _backward_pass(recording(seeds), seeds, tangents)
    return recording.results, _dense(slopes, seeds)


# PyTorch has one level of forward mode for the process, and a thread that leaves it erases the
# tangents of all others.
_forward_mode = threading.RLock()


def _jvp_by_forward_rules(g: Flat, primals: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
    """For a custom function whose `backward` leaves PyTorch, but which has a `jvp`."""
    with _forward_mode, no_fast_path:
        results, slopes = torch.func.jvp(g, tuple(primals), tuple(tangents))
    seeds = [_custom_functions.small_seed(result).detach() for result in results]
    try:
        gradients = Recording(g, primals)(seeds)
    except NotImplementedError:  # the custom function has no backward to compare with
        return results, slopes
    if not _custom_functions.are_transposes(seeds, slopes, tangents, gradients):
        raise RuntimeError("its result disagrees with that of the backward pass.")
    return results, slopes
