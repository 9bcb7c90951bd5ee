"""Turn code that JAX cannot see into a JAX operation, with derivatives."""

from ._api.buffer import get_linear_call, get_nonlinear_call, load_kwargs

__version__ = "2.0.0"

__all__ = ["get_linear_call", "get_nonlinear_call", "load_kwargs"]
