"""Runs a model with ONNX Runtime, which reads and writes the caller's arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbind._base.extras import require

from ._graph import Graph, Tensor

onnxruntime = require("onnxruntime", "onnx")

Arrays = Mapping[str, np.ndarray]


class Session:
    """If it `folds`, arrays may have more axes in front, which join the model's batch axis."""

    def __init__(self, path: str, graph: Graph, folds: bool, options: Any) -> None:
        self._graph, self._folds = graph, folds
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(self, inputs: Arrays, out: Arrays) -> None:
        graph, binding = self._graph, self._session.io_binding()
        # Without x64, JAX has narrower arrays than a model may want. Only those are copied.
        sources = {
            name: np.asarray(inputs[name], tensor.dtype, order="C")
            for name, tensor in graph.inputs.items()
        }
        targets = {
            name: array
            if array.dtype == (dtype := graph.outputs[name].dtype)
            else np.empty(array.shape, dtype)
            for name, array in out.items()
        }
        for name, array in sources.items():
            binding.bind_input(name, *self._described(array, graph.inputs[name]))
        for name, array in targets.items():
            binding.bind_output(name, *self._described(array, graph.outputs[name]))
            if name in sources:  # ONNX Runtime does not write an output that is an input
                array[...] = sources[name]
        self._session.run_with_iobinding(binding)
        for name, array in targets.items():
            if array is not out[name]:
                out[name][...] = array
                if array.dtype.kind in "iu" and not np.array_equal(out[name], array):
                    raise OverflowError(
                        f"The model's output {name!r} does not fit {out[name].dtype}. Turn on "
                        "jax_enable_x64."
                    )

    def _described(self, array: np.ndarray, tensor: Tensor) -> tuple[Any, ...]:
        shape = array.shape
        if self._folds and tensor.dims:
            n_batch = array.ndim - len(tensor.dims) + 1
            shape = (math.prod(shape[:n_batch]), *shape[n_batch:])
        return "cpu", 0, tensor.element_type, shape, array.ctypes.data
