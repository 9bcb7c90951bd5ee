"""ONNX models as JAX functions, run by ONNX Runtime on XLA's buffers."""

from ._model import load

__all__ = ["load"]
