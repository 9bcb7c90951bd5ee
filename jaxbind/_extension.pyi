from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

ABI_VERSION: int

class Lock: ...
class Kernel: ...

class WeakKernel:
    def __init__(self, kernel: Kernel, /) -> None: ...
    def get(self) -> Kernel | None: ...

class KernelTraits:
    def __init__(
        self,
        label: str,
        locks: Sequence[Lock],
        spreads: bool,
        needed: Sequence[bool],
        unwritten_remedy: str,
        on_device: bool,
    ) -> None: ...

class NativeSignature:
    def __init__(
        self,
        n_primals: int,
        n_results: int,
        kwargs: Sequence[tuple[str, int, Sequence[int], bytes]],
        batch_axes: Sequence[Sequence[int]],
        elementwise: bool,
        /,
    ) -> None: ...

class Convention(Enum):
    BUFFERS = ...
    IN_PLACE = ...
    RETURNS = ...

def python_kernel(
    traits: KernelTraits, convention: Convention, function: Callable[..., Any], extra: object, /
) -> Kernel: ...
def native_kernel(
    traits: KernelTraits, signature: NativeSignature, address: int, owner: object, /
) -> Kernel: ...
def specialised_kernel(
    traits: KernelTraits,
    signature: NativeSignature,
    specialise: Callable[[int], int],
    /,
) -> Kernel: ...
def tvm_kernel(
    traits: KernelTraits,
    signature: NativeSignature,
    runtime: int,
    function: int,
    owner: object,
    kwarg_order: Sequence[str],
    /,
) -> Kernel: ...
def ufunc_has_loop(ufunc: np.ufunc, loop: int, /) -> bool: ...
def ufunc_kernel(traits: KernelTraits, ufunc: np.ufunc, loop: int, /) -> Kernel: ...
def invoke(
    kernel: Kernel, layout: Sequence[int], n_args: int, arrays: Sequence[tuple[int, np.ndarray]], /
) -> None: ...
def host_handler() -> object: ...
def define_dtype(code: int, dtype: np.dtype, /) -> None: ...
def set_kernel_finder(find: Callable[[str], Kernel | str], /) -> None: ...
def close() -> None: ...
