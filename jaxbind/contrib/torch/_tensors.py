"""Conversions between PyTorch's tensors and the arrays that an op gets and returns."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ._library import torch

_BFLOAT16 = np.dtype(jnp.bfloat16)


def from_numpy(array: np.ndarray) -> Any:
    if torch.is_inference_mode_enabled():  # autograd refuses a tensor that is made in this mode
        with torch.inference_mode(False):
            return from_numpy(array)
    if array.dtype == _BFLOAT16:
        return from_numpy(array.view(np.int16)).view(torch.bfloat16)
    # torch.from_numpy is the quicker, but warns of a read-only array.
    return torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)


def to_gpu(array: Any) -> Any:
    with torch.inference_mode(False):
        is_on_host = isinstance(array, np.ndarray)
        return from_numpy(array).cuda() if is_on_host else torch.from_dlpack(array)


def to_numpy(tensor: Any) -> np.ndarray:
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(_BFLOAT16)
    return tensor.numpy(force=True)
