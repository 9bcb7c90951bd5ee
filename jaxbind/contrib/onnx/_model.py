"""Binds a model, and the model of its derivative."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import jaxbind

from .._constants import as_constant, is_wide_constant, keeping_constants
from .._limits import up_to_order
from .._ops import bind
from .._x64_call import x64_enabled
from ._graph import Graph, Shapes, Tensor
from ._session import Arrays, Session

_GRADIENT = "_grad"


def load(
    path: str | os.PathLike[str],
    *,
    vjp: str | os.PathLike[str] | None = None,
    finite_differences: bool | float | jaxbind.Differences = False,
    outputs: Sequence[str] | None = None,
    output_shapes: Callable[[Shapes], Shapes] | None = None,
    batch_dim: str | None = "auto",
    session_options: Any = None,
    name: str | None = None,
) -> Callable[..., dict[str, jax.Array]]:
    """Returns a model as a JAX function: from inputs, by position or name, to a dict of outputs.

    Args:
        path: The model's file.
        vjp: The file of a model for reverse mode. It takes `y_grad` for each floating-point output
            `y`, and any of the model's inputs and outputs. It returns `x_grad` for each input `x`
            that has a derivative.
        finite_differences: As for `jaxbind.bind`: supplies the derivatives that `vjp` does not.
        outputs: The names of the outputs to compute; by default, all. Strings, sequences and maps
            must be left out.
        output_shapes: Maps the dict of input shapes to a dict with the shapes of those outputs for
            which neither the model's symbols nor ONNX's shape inference give one.
        batch_dim: The symbol that leads every input and output, and whose rows do not affect each
            other. One run then serves a whole `vmap`, and a call may leave that axis out. "auto"
            takes a symbol with "batch" in its name. Pass None if the model mixes rows, as one with
            dynamic quantisation does: `vmap` then runs row by row.
        session_options: An `onnxruntime.SessionOptions`.
        name: Lets an exported program find the op.

    Returns:
        The function. With x64 off, NumPy and Python inputs keep their 64 bits, and outputs have 32.
        A call fails if an integer output does not fit.

    Raises:
        ValueError: If `batch_dim`, `outputs` or the `vjp` model does not fit the model. From the
            function, for a wrong shape.
        TypeError: From the function, for a missing input or a dtype that would lose information.
        NotImplementedError: For a derivative that neither `vjp` nor `finite_differences` gives.

    Example:
        >>> model = load("model.onnx", finite_differences=True)  # y = tanh(x)
        >>> print(jax.grad(lambda x: model(x=x)["y"].sum())(jnp.zeros(2)).round(2))
        [1. 1.]
    """
    graph = Graph(os.fspath(path), outputs)
    batch_symbol = graph.batch_symbol(batch_dim)
    if batch_symbol is None and batch_dim not in ("auto", None):
        raise ValueError(
            f"batch_dim={batch_dim!r} must be the first dimension, and no other, of all of "
            f"{ {name: each.dims for name, each in (graph.inputs | graph.outputs).items()} }."
        )
    folds, backward, fixed = batch_symbol is not None, None, []
    if vjp is not None:
        gradients = Graph(os.fspath(vjp))
        free = _differentiable_inputs(graph, gradients)
        fixed = [i for i, name in enumerate(graph.inputs) if name not in free]
        folds = folds and gradients.batch_symbol(batch_dim) is not None
        backward = _backward(
            Session(os.fspath(vjp), gradients, folds, session_options), graph, free
        )
    session = Session(os.fspath(path), graph, folds, session_options)

    def run_model(*args: Any, out: Arrays, x64: bool = True) -> None:
        session.run(dict(zip(graph.inputs, args)), out)

    def describe(*args: jax.ShapeDtypeStruct, x64: bool = True) -> dict[str, jax.ShapeDtypeStruct]:
        shapes = {name: arg.shape for name, arg in zip(graph.inputs, args)}
        found = graph.output_shapes(shapes, output_shapes(shapes) if output_shapes else {})
        return {
            name: jax.ShapeDtypeStruct(found[name], _output_dtype(tensor, x64))
            for name, tensor in graph.outputs.items()
        }

    op = bind(
        run_model,
        out=describe,
        vjp=backward,
        finite_differences=finite_differences,
        fixed=fixed,
        batching="broadcast_all" if folds else "sequential",
        inplace=True,
        thread_safe=True,
        name=name,
    )

    limits = [
        _without_gradient(name) if i in fixed else _limit(vjp is not None, finite_differences)
        for i, name in enumerate(graph.inputs)
    ]

    def evaluate(*inputs: ArrayLike, x64: bool) -> dict[str, jax.Array]:
        arrays = [limit(x) for limit, x in zip(limits, _converted(graph.inputs, inputs))]
        # `keeping_constants` turns x64 on, so the op must be told that its caller has it off.
        run = op if x64 == x64_enabled() else partial(op, x64=False)
        ranks = [(array.ndim, len(t.dims or ())) for array, t in zip(arrays, graph.inputs.values())]
        if batch_symbol is not None and all(given == full - 1 for given, full in ranks):
            return {name: y[0] for name, y in run(*(x[None] for x in arrays)).items()}
        graph.symbols({name: x.shape for name, x in zip(graph.inputs, arrays)})
        return run(*arrays)

    with_constants = keeping_constants(evaluate)

    def model(*args: ArrayLike, **kwargs: ArrayLike) -> dict[str, jax.Array]:
        results = with_constants(*_in_order(graph.inputs, args, kwargs), x64=x64_enabled())
        return {name: results[name] for name in graph.outputs}

    return model


def _output_dtype(tensor: Tensor, x64: bool) -> np.dtype:
    """Integers are narrowed on the host, which can refuse those that do not fit."""
    dtype = jax.dtypes.canonicalize_dtype(tensor.dtype)
    is_narrowed = not x64 and dtype.kind in "iu" and dtype.itemsize == 8
    return np.dtype(f"{dtype.kind}4") if is_narrowed else dtype


def _without_gradient(name: str) -> Callable[[jax.Array], jax.Array]:
    message = (
        f"The vjp model does not return {name + _GRADIENT!r}, so there is no derivative with "
        f"respect to {name!r}. Add that output to it, or wrap the input in jax.lax.stop_gradient."
    )
    return partial(up_to_order, order=0, message=message)


def _limit(has_vjp: bool, differences: Any) -> Callable[[jax.Array], jax.Array]:
    if not differences and not has_vjp:
        order = 0
        message = "This model has no derivative. Pass vjp= or finite_differences=True to load."
    elif not differences:
        order = 1
        message = (
            "A vjp model gives first derivatives in reverse mode only. For forward mode or the "
            "second order, pass finite_differences=True to load as well."
        )
    elif has_vjp or differences is True or getattr(differences, "step", differences) is None:
        order = 2
        message = "Finite differences give a model's derivatives up to the second order only."
    else:
        order = 1
        message = "A fixed step gives first derivatives only. Pass finite_differences=True to load."
    return partial(up_to_order, order=order, message=message, forward=bool(differences))


def _in_order(
    inputs: Mapping[str, Tensor], args: Sequence[ArrayLike], kwargs: Mapping[str, ArrayLike]
) -> list[Any]:
    if len(args) > len(inputs) or kwargs.keys() != set(list(inputs)[len(args) :]):
        raise TypeError(
            f"The model takes {list(inputs)}, but got {len(args)} by position and {list(kwargs)} "
            "by name. Pass each input once."
        )
    given = dict(zip(inputs, args)) | dict(kwargs)
    return [_narrowed_if_harmless(given[name], tensor) for name, tensor in inputs.items()]


def _narrowed_if_harmless(x: ArrayLike, tensor: Tensor) -> Any:
    """With x64 off, a constant stays a 64-bit NumPy array if the model would miss those bits."""
    if x64_enabled() or not is_wide_constant(constant := as_constant(x)):
        return x
    narrow = jax.dtypes.canonicalize_dtype(constant.dtype)
    if constant.dtype.kind in "iu":
        is_harmless = np.array_equal(constant.astype(narrow), constant)
    else:
        is_harmless = jax.dtypes.canonicalize_dtype(tensor.dtype) == tensor.dtype
    return constant.astype(narrow) if is_harmless else constant


def _converted(inputs: Mapping[str, Tensor], given: Sequence[ArrayLike]) -> list[jax.Array]:
    arrays = []
    for (name, tensor), x in zip(inputs.items(), given):
        array, dtype = jnp.asarray(x), jax.dtypes.canonicalize_dtype(tensor.dtype)
        # Floats are rounded to the model's precision, but no integer may wrap round.
        if tensor.is_inexact:
            converts = jnp.iscomplexobj(array) <= jnp.issubdtype(dtype, jnp.complexfloating)
        else:
            converts = jnp.can_cast(array.dtype, dtype)
        if not converts:
            raise TypeError(
                f"The model's input {name!r} is {tensor.dtype}, which cannot hold every "
                f"{array.dtype}. Convert it with astype."
            )
        arrays.append(array.astype(dtype))
    return arrays


def _differentiable_inputs(graph: Graph, gradients: Graph) -> list[str]:
    """Refuses a vjp model that lacks a cotangent, since its gradients would lack a term."""
    needed = {name + _GRADIENT for name, tensor in graph.outputs.items() if tensor.is_inexact}
    available = graph.inputs.keys() | graph.outputs.keys()
    if not needed <= gradients.inputs.keys() <= needed | available:
        raise ValueError(
            f"The vjp model must take {sorted(needed)}, and may take {sorted(available)}, but it "
            f"takes {list(gradients.inputs)}. Rename its inputs, or choose outputs=."
        )
    possible = {name + _GRADIENT: name for name, each in graph.inputs.items() if each.is_inexact}
    if not gradients.outputs.keys() <= possible.keys():
        raise ValueError(
            f"The vjp model must return some of {list(possible)}, not {list(gradients.outputs)}. "
            "Rename its outputs."
        )
    return [name for gradient, name in possible.items() if gradient in gradients.outputs]


def _backward(session: Session, graph: Graph, free: Sequence[str]) -> Callable[..., None]:
    def vjp(args: Any, out: Arrays, cotangent: Arrays, *, into: Any, x64: bool = True) -> None:
        cotangents = {name + _GRADIENT: array for name, array in cotangent.items()}
        gradients = {name + _GRADIENT: array for name, array in zip(free, into)}
        session.run({**dict(zip(graph.inputs, args)), **out, **cotangents}, gradients)

    return vjp
