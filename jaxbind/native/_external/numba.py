"""Python functions on arrays, compiled by Numba for each set of dtypes and ranks."""

import inspect
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ... import _extension
from ..._base.extras import require
from ..._derivatives.enzyme import GeneratedCode
from ..._kernels.code import NativeCode, Ranked
from ..._kernels.spec import KernelSpec
from . import abi
from .abi import Kind
from .kwargs import native_kwargs, native_signature
from .numba_signature import Specialisation, signature_of

if TYPE_CHECKING:
    from .numba_entry import Entry


class NumbaKernel(NativeCode):
    unwritten_remedy = (
        "The function has a parameter for each output, so it must fill them: out[...] = result. If "
        "that parameter is meant as a kwarg, pass it to the op or give it a default."
    )

    # jaxbind.native sets this, since Enzyme's package imports this one.
    derivatives_of: ClassVar[Callable[["NumbaKernel"], GeneratedCode]]

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self._entries: dict[Specialisation, Entry] = {}
        self._compiling = threading.RLock()
        self.name, self.lock = dispatcher.py_func.__qualname__, _extension.Lock()

    def __repr__(self) -> str:
        return f"<jaxbind.native.numba of {self.name}>"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any]]:
        return (numba, (self.dispatcher,))

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        native_kwargs(spec.kwargs, label)
        try:
            self.entry(spec, args, out)
        except TypeError as error:
            raise TypeError(f"{label}: {error}") from None

    def entry(self, spec: KernelSpec, args: Sequence[Kind], out: Sequence[Kind]) -> "Entry":
        from .numba_entry import Entry

        signature = signature_of(self.dispatcher.py_func, spec, args, out)
        with self._compiling:
            if signature not in self._entries:
                self._entries[signature] = Entry(self.dispatcher, signature)
            return self._entries[signature]

    def generated_derivatives(self) -> GeneratedCode:
        return NumbaKernel.derivatives_of(self)

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        signature = native_signature(spec, self.name)
        return _extension.specialised_kernel(traits, signature, _Specialiser(self, spec))


class _Specialiser:
    """Finds the compiled entry point for a call's dtypes and ranks.

    csrc/python/other_kernels/specialised_kernel.h calls it with the address of a `jaxbind_call`.
    """

    def __init__(self, code: NumbaKernel, spec: KernelSpec) -> None:
        self._code, self._spec = code, spec

    def __call__(self, call: int) -> int:
        try:
            return self._entry(call).address
        except TypeError as error:
            abi.fail(call, str(error))
            return 0

    def explain(self, call: int) -> None:
        abi.fail(call, self._entry(call).failure_of(call))

    def _entry(self, call: int) -> "Entry":
        return self._code.entry(self._spec, *abi.kinds_of(call))


def numba(function: Callable[..., Any], /) -> NativeCode:
    """Make a kernel of a Python function, which Numba compiles for the dtypes and ranks it meets.

    The function takes the kernel's flat list of arrays, a 0-d argument as a number, and the op's
    kwargs by name. Either it returns its results, as `def f(x, y)` does, or it has a further
    parameter for each and fills them, as `def f(x, y, out)` does. An op of it can take its
    derivatives from `autodiff="enzyme"`.

    Args:
        function: A Python function, or one under `numba.njit`, whose options are kept.

    Returns:
        Code that goes wherever a host function goes.

    Raises:
        TypeError: It is no Python function; or, in a call, Numba cannot compile it.

    Example:
        >>> double = jaxbind.bind(jaxbind.native.numba(lambda x: 2 * x))
    """
    module = require("numba", "numba")
    if module.config.DISABLE_JIT:
        raise RuntimeError("jaxbind.native.numba needs Numba's compiler. Unset NUMBA_DISABLE_JIT.")
    options: dict[str, Any] = {"error_model": "numpy"}  # 1 / 0 is inf, as in JAX
    if require("numba.extending", "numba").is_jitted(function):
        # The function is jitted again, since a fixed signature would refuse read-only arrays.
        jitted: Any = function
        options = {**jitted.targetoptions, "locals": jitted.locals}
        options["cache"], function = jitted.stats.cache_path is not None, jitted.py_func
    if not inspect.isfunction(function):
        raise TypeError(
            f"jaxbind.native.numba takes a function made with def or lambda, not {function!r}. "
            "For a Numba cfunc, use jaxbind.native.kernel."
        )
    options.update(nopython=True, forceobj=False)
    return NumbaKernel(module.jit(**options)(function))
