"""What an ONNX model takes and returns, and the output shapes that follow from its inputs'."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbind._base.extras import require

onnx = require("onnx", "onnx")

Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]

_MAX_SHAPE_CONSTANT = 64  # a larger initializer is a weight, whose values decide no shape


@dataclasses.dataclass(frozen=True)
class Tensor:
    element_type: int
    dtype: np.dtype
    dims: tuple[int | str | None, ...] | None  # sizes, symbols or unknowns; None for any rank

    def shape(self, symbols: Mapping[str, int]) -> Shape | None:
        sizes = [symbols.get(dim) if isinstance(dim, str) else dim for dim in self.dims or ()]
        known = tuple(size for size in sizes if size is not None)
        return known if self.dims is not None and len(known) == len(sizes) else None

    @property
    def is_inexact(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.inexact)


def _tensor(value: Any) -> Tensor:
    described = value.type.tensor_type
    if described.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise TypeError(
            f"The model's {value.name!r} is not a tensor of numbers, so JAX cannot hold it. If it "
            "is an output, name the others in outputs=."
        )
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in described.shape.dim
    )
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(described.elem_type))
    return Tensor(described.elem_type, dtype, dims if described.HasField("shape") else None)


class Graph:
    def __init__(self, path: str, outputs: Sequence[str] | None = None) -> None:
        model = onnx.load(path, load_external_data=False)
        constants = {constant.name for constant in model.graph.initializer}
        offered = {value.name: value for value in model.graph.output}
        outputs = list(offered if outputs is None else outputs)
        if not outputs or set(outputs) - offered.keys():
            raise ValueError(f"outputs must be a list of some of {list(offered)}, not {outputs}.")
        self.inputs = {v.name: _tensor(v) for v in model.graph.input if v.name not in constants}
        self.outputs = {name: _tensor(offered[name]) for name in outputs}
        self._skeleton = _skeleton(model)

    def batch_symbol(self, wanted: str | None) -> str | None:
        """The symbol that leads every input and output, and is found nowhere else, if it is wanted.

        A dynamic axis need not hold independent rows, so "auto" takes only one called a batch.
        """
        all_dims = [
            each.dims or (None,) for each in (*self.inputs.values(), *self.outputs.values())
        ]
        symbol = all_dims[0][0]
        if not isinstance(symbol, str) or not self.inputs:
            return None
        leads = all(dims[0] == symbol and symbol not in dims[1:] for dims in all_dims)
        is_wanted = "batch" in symbol.lower() if wanted == "auto" else symbol == wanted
        return symbol if leads and is_wanted else None

    def symbols(self, shapes: Shapes) -> dict[str, int]:
        """The size of each symbol. Refuses shapes that the model does not take."""
        symbols: dict[str, int] = {}
        for name, tensor in self.inputs.items():
            if tensor.dims is None:
                continue
            sizes = [
                symbols.setdefault(dim, size) if isinstance(dim, str) else dim
                for dim, size in zip(tensor.dims, shapes[name])
            ]
            fits = all(wanted in (None, size) for wanted, size in zip(sizes, shapes[name]))
            if not fits or len(tensor.dims) != len(shapes[name]):
                raise ValueError(
                    f"The model's input {name!r} must have shape {tensor.dims}, not "
                    f"{shapes[name]}. The symbols so far are {symbols}."
                )
        return symbols

    def output_shapes(self, shapes: Shapes, given: Shapes) -> dict[str, Shape]:
        symbols, inferred, found = self.symbols(shapes), None, {}
        for name, tensor in self.outputs.items():
            shape = tuple(given[name]) if name in given else tensor.shape(symbols)
            if shape is None:
                inferred = inferred or self._infer(shapes)
                shape = inferred.get(name, tensor).shape(symbols)
            if shape is None:
                raise ValueError(
                    f"The shape of the model's output {name!r}, {tensor.dims}, does not follow "
                    f"from those of its inputs, {dict(shapes)}. Pass output_shapes=lambda inputs: "
                    f"{{{name!r}: ...}} to load."
                )
            found[name] = shape
        return found

    def _infer(self, shapes: Shapes) -> dict[str, Tensor]:
        model = onnx.load_from_string(self._skeleton)
        for value in model.graph.input:
            if value.name in shapes:
                element_type = self.inputs[value.name].element_type
                value.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(element_type, shapes[value.name])
                )
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        return {value.name: _tensor(value) for value in graph.output if value.name in self.outputs}


def _skeleton(model: Any) -> bytes:
    """The model without the values of its weights. This changes `model`."""
    graph, declared = model.graph, {value.name for value in model.graph.input}
    for i, constant in reversed(list(enumerate(graph.initializer))):
        if math.prod(constant.dims) > _MAX_SHAPE_CONSTANT:
            if constant.name not in declared:
                graph.input.append(
                    onnx.helper.make_tensor_value_info(
                        constant.name, constant.data_type, constant.dims
                    )
                )
            del graph.initializer[i]
    del graph.value_info[:]
    return model.SerializeToString()
