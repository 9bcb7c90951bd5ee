from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

ABI_VERSION: int

class EagerCallable:
    """A call without kwargs goes to `_jitted`, unless that is None or JAX is tracing.

    If that raises, `_recover(error, args)` takes over. Every other call goes to `_call`.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class Lock: ...

class CallCounter:
    @property
    def count(self) -> int: ...

class Kernel:
    counter: CallCounter | None

class WeakKernel:
    def __init__(self, kernel: Kernel, /) -> None: ...
    def get(self) -> Kernel | None: ...

class Counters:
    queued: int
    finished: int
    dropped: int
    failures: int
    batch_start: int
    seconds: float
    def queue(self, rows: int, /) -> None: ...
    def drop(self, rows: int, /) -> None: ...
    def finish(self, rows: int, failures: int, seconds: float, /) -> None: ...

class KernelTraits:
    def __init__(
        self,
        label: str,
        locks: Sequence[Lock] = (),
        parallel_rows: bool = False,
        needed: Sequence[bool] = (),
        unwritten_remedy: str = "",
        on_device: bool = False,
        seed_starts: Sequence[int] = (),
        stall_warning: str = "",
        on_failure: Callable[[int, str], None] | None = None,
        operand_names: Sequence[str] = (),
        counters: Counters | None = None,
        waits_for_program: bool = False,
    ) -> None: ...

class Callback:
    """A routine's callback. csrc/python/other_kernels/callback.h explains the arguments."""

    def __init__(
        self,
        subject: str,
        function: int,
        n_parameters: int,
        args: Sequence[int],
        out: Sequence[int],
        keywords: Sequence[int],
        build: Callable[..., tuple[Kernel, Sequence[int]]] | None,
        /,
    ) -> None: ...
    @property
    def address(self) -> int: ...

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
    JVP = ...
    VJP = ...

def python_kernel(
    traits: KernelTraits,
    convention: Convention,
    function: Callable[..., Any],
    extra: object,
    n_primals: int,
    copied_bytes: int,
    /,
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
def verified_kernel(
    traits: KernelTraits,
    signature: NativeSignature,
    address: int,
    verifier: Callable[[int], bool | str],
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
def copy_exact_results(results: Sequence[Any], outputs: Sequence[Any], /) -> bool: ...
def ufunc_has_loop(ufunc: np.ufunc, loop: int, /) -> bool: ...
def ufunc_kernel(traits: KernelTraits, ufunc: np.ufunc, loop: int, /) -> Kernel: ...
def invoke(
    kernel: Kernel,
    layout: Sequence[int],
    n_args: int,
    arrays: Sequence[tuple[int, np.ndarray]],
    with_label: bool = True,
    outer_row_line: str = "",
) -> None: ...
def row_line(row: int, batch_shape: Sequence[int], /) -> str: ...
def host_handler() -> object: ...
def define_dtype(code: int, dtype: np.dtype, /) -> None: ...
def set_eager_trace(find: Callable[[Any], object], trace: object, /) -> None: ...
def set_kernel_finder(find: Callable[[str], Kernel | str], /) -> None: ...
def set_open_monitors(count: int, /) -> None: ...
def count_interrupts() -> int: ...
def exit_met_a_call() -> bool: ...
def close() -> None: ...
def cuda_handler() -> object: ...
def device_kernel(traits: KernelTraits, function: Callable[..., None], /) -> Kernel: ...
def cuda_order(first: int, then: int, /) -> None: ...
def cuda_copy(to: int, source: int, size: int, /) -> None: ...
def cuda_dlpack(
    owner: object, data: int, device: int, kind: int, bits: int, shape: Sequence[int], /
) -> object: ...
