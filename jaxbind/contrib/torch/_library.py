"""PyTorch itself, and the settings of its threads and of its process that an op must control."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from jaxbind._base.extras import require

torch = require("torch", "torch")
_attention = require("torch.nn.attention", "torch")

_NO_CHANGE = contextlib.nullcontext()


def default_modes() -> contextlib.AbstractContextManager[None]:
    """Undoes `no_grad`, `inference_mode` and `autocast`: an op may run on its caller's thread."""
    is_autocast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
    if is_autocast or torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
        return _default_modes()
    return _NO_CHANGE


@contextlib.contextmanager
def _default_modes() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


class _SharedSetting:
    """A setting of the process. The first thread to enter makes it, and the last one undoes it."""

    def __init__(self, setting: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._setting, self._undo = setting, contextlib.ExitStack()
        self._lock, self._n_users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._undo.enter_context(self._setting())
            self._n_users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._undo.close()


@_SharedSetting
@contextlib.contextmanager
def unfused_kernels() -> Iterator[None]:
    """The fused kernels of attention and of recurrent layers have only a first backward."""
    mkldnn, cudnn = torch.backends.mkldnn, torch.backends.cudnn
    before = mkldnn.enabled, cudnn.enabled
    mkldnn.enabled = cudnn.enabled = False
    try:
        with _attention.sdpa_kernel(_attention.SDPBackend.MATH):
            yield
    finally:
        mkldnn.enabled, cudnn.enabled = before


@_SharedSetting
@contextlib.contextmanager
def no_fast_path() -> Iterator[None]:
    """The transformer layers' fast path has no derivative.

    They avoid it if a tensor has `requires_grad`, which is hidden under `torch.func`.
    """
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
