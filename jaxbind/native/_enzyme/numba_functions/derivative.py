"""A Numba function's derivatives as code for an op."""

import concurrent.futures
import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .... import _extension
from ...._base.array_types import DTYPE_CODES, Arrays, ArrayType, is_inexact
from ...._base.errors import Refusal
from ...._base.kwargs import capture
from ...._derivatives.enzyme import GeneratedCode
from ...._kernels.code import Ranked
from ...._kernels.role import F, Role
from ...._kernels.spec import KernelSpec
from ..._building import cache
from ..._external import abi
from ..._external.kwargs import native_kwargs, native_signature
from ..._external.library import Library
from ..._external.numba import NumbaKernel
from ..._external.numba_entry import Entry
from ..._external.numba_signature import Specialisation, signature_of
from .. import driver, generation, runner, tools
from ..derivative import ALTERNATIVES, verdict
from ..kernel import Wanted
from . import bitcode, kernel

_VARIANTS = "jaxbind_variants"  # the kwarg from which dispatch.c gets the address of its list
_Explain = ctypes.CFUNCTYPE(None, ctypes.c_size_t)


class _Variant(ctypes.Structure):
    """The struct of dispatch.h."""

    _fields_ = (
        ("earlier", ctypes.c_void_p),
        ("types", ctypes.POINTER(ctypes.c_int64)),
        ("is_elementwise", ctypes.c_int64),
        ("derivative", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("explain", _Explain),
    )


class _Variants:
    """The list that dispatch.c searches. It only grows, so that calls can read it with no lock."""

    def __init__(self) -> None:
        self.latest = ctypes.c_void_p()
        self._by_types: dict[tuple[int, ...], _Variant] = {}

    def add(self, types: Sequence[ArrayType], elementwise: bool, address: int, f: Entry) -> None:
        words = list[int]()
        for shape, dtype in types:
            words += [DTYPE_CODES[dtype], *([] if elementwise else [len(shape), *shape])]
        if tuple(words) not in self._by_types:
            explain = _Explain(lambda call: abi.fail(call, f.failure_of(call)))
            listed = (ctypes.c_int64 * len(words))(*words)
            variant = _Variant(self.latest.value, listed, elementwise, address, f.address, explain)
            self._by_types[tuple(words)] = variant
            self.latest.value = ctypes.addressof(variant)


class _Compiled(NamedTuple):
    """The function and one of its derivatives, for one set of dtypes and ranks."""

    function: Entry
    library: Library
    wanted: Wanted
    epsilon: float


class NumbaDerivatives(GeneratedCode):
    """The code of every derivative of one function. Nothing is generated before it is needed."""

    takes_one_row = True

    def __init__(self, code: NumbaKernel) -> None:
        self._code, self.name, self.lock = code, code.name, code.lock
        self._modules: dict[Specialisation, bitcode.Module] = {}
        self._libraries: dict[tuple[Specialisation, Wanted], Library] = {}
        self.verified = set()
        self._building = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[NumbaKernel]]:
        return (type(self), (self._code,))

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        native_kwargs(spec.kwargs, label)
        try:
            self._compiled(spec, args, out)
        except TypeError as error:
            raise TypeError(f"{label}: {error}") from None

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        variants = _Variants()
        # This kwarg comes last, since Numba's code finds the others by their positions.
        kwargs = spec.kwargs + capture({_VARIANTS: ctypes.addressof(variants.latest)}, self.name)
        signature = native_signature(spec.replace(kwargs=kwargs), self.name)
        dispatch = Library(generation.linked(_dispatch_source(), []), None)
        address = dispatch._address_of("jaxbind_dispatch") or 0
        verifier = functools.partial(self._verify, spec, variants)
        return _extension.verified_kernel(traits, signature, address, verifier)

    def _compiled(self, spec: KernelSpec, args: Ranked, out: Ranked) -> _Compiled:
        """`args` and `out` are those of the derivative's call."""
        arguments, results = _of_function(spec, args, out)
        plain = spec.replace(role=F, needed=(), n_results=0)
        function = self._code.entry(plain, arguments, results)
        signature = signature_of(self._code.dispatcher.py_func, plain, arguments, results)
        wanted = Wanted(spec.role, spec.diff_arguments, spec.diff_results)
        if spec.partials:  # the kernel takes ones for its seeds, and writes every result
            wanted = Wanted(spec.role, tuple(sorted({*spec.partials})), tuple(range(len(results))))
        with self._building:
            if (signature, wanted) not in self._libraries:
                try:
                    library = self._library(signature, wanted)
                except Refusal as refusal:
                    raise Refusal(
                        f"has no {spec.role}, since Enzyme cannot differentiate the function "
                        f"{self.name!r}: {refusal}\n{ALTERNATIVES}"
                    ) from None
                for role in wanted.roles:
                    self._libraries.setdefault((signature, wanted._replace(role=role)), library)
        epsilon = self._modules[signature].epsilon
        return _Compiled(function, self._libraries[signature, wanted], wanted, epsilon)

    def _library(self, signature: Specialisation, wanted: Wanted) -> Library:
        tools.wheel()  # without it, say so before all else
        if any(dtype.kind == "c" for dtype, _ in (*signature.args, *signature.out)):
            raise Refusal("it has a complex argument or result. Pass two real arrays.")
        contents, active = bitcode.contents_of(signature), kernel.active_arrays(signature, wanted)

        def object_file(role: Role) -> str:
            text = module.reverse if role.is_reverse else module.forward
            make = functools.partial(_generated, text, contents, active, role)
            return cache.stored(generation.cached((text, contents, active, role), make), ".o")

        with generation.notice(f"the {wanted.role} of {self.name!r}"):
            if signature not in self._modules:
                self._modules[signature] = bitcode.module_of(self._code.dispatcher, signature)
            module = self._modules[signature]
            with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
                objects = list(threads.map(object_file, wanted.roles))
        source = kernel.kernel_source(signature, module.epsilon, wanted)
        return Library(generation.linked(source, objects), None)

    def _verify(self, spec: KernelSpec, variants: _Variants, call: int) -> bool | str:
        """Answers as `Derivatives._verify` does, and tells dispatch.c of the call's derivative."""
        args, out = abi.types_of(call)
        point = runner.point_of(call, spec.elementwise)
        results = _of_function(spec, args, out)[1]
        with self._building:
            try:
                compiled = self._compiled(spec, *abi.kinds_of(call))
            except (Refusal, TypeError) as error:
                return str(error)
            shapes = () if spec.elementwise else (*map(ArrayType.of, point), *results)
            key = (compiled.library, compiled.wanted, spec.kwargs, shapes)
            answer: bool | str = True
            if key not in self.verified:
                run = _Runner(self._code, spec, compiled, point, results)
                answer = verdict(run, spec.role, point)
            if answer is True:
                self.verified.add(key)
            if not isinstance(answer, str):
                address = compiled.library._address_of(kernel.compared_symbol(spec.role)) or 0
                variants.add([*args, *out], spec.elementwise, address, compiled.function)
            return answer


def _generated(text: str, contents: driver.Contents, active: Sequence[int], role: Role) -> bytes:
    # In a stencil's backward pass, pairing two neighbouring stores makes the next load wait.
    options = " ".join(["-slp-threshold=9999", *bitcode.NO_SPECULATION])
    # Enzyme forgets that an index on the tape is an integer. Should it guess wrongly, forward mode
    # will disagree.
    options += " -enzyme-loose-types" * (role.is_reverse and role.order > 1)
    try:
        # Unswitching copies Numba's loops for each way in which their arrays might broadcast. That
        # is slow to build. Enzyme fails on some code with it, and on other code without it.
        return generation.generate(text, contents, active, role, f"{options} -unswitch-threshold=0")
    except generation.Interrupted:
        raise
    except Refusal:
        return generation.generate(text, contents, active, role, options)


def _of_function(spec: KernelSpec, args: Sequence, out: Sequence) -> tuple[Sequence, Sequence]:  # type: ignore[type-arg]
    """Picks the function's arguments and results from the arrays of a derivative's call."""
    end = spec.n_primals + spec.n_results
    return args[: spec.n_primals], out if spec.partials else args[spec.n_primals : end]


def _dispatch_source() -> str:
    header = kernel.DISPATCH.with_suffix(".h").read_text()
    return kernel.DISPATCH.read_text().replace('#include "dispatch.h"', header)


class _Array(NamedTuple):
    title: str
    dtype: np.dtype


class _Runner(runner.Runner):
    noun = "function"

    def __init__(
        self,
        code: NumbaKernel,
        spec: KernelSpec,
        compiled: _Compiled,
        point: Arrays,
        results: Sequence[ArrayType],
    ) -> None:
        _, arguments, wanted = compiled.wanted
        floats = tuple(k for k in wanted if is_inexact(results[k].dtype))
        super().__init__(
            spec.replace(diff_arguments=arguments, diff_results=floats), compiled.library, []
        )
        self._function, self._results = compiled.function, results
        names = [*inspect.signature(code.dispatcher.py_func).parameters]
        names += [f"argument {i}" for i in range(len(names), len(point))]
        self.name, self.epsilon = code.name, compiled.epsilon
        self.inputs = [_Array(name, array.dtype) for name, array in zip(names, point)]
        self.outputs = [_Array(f"result {k}", each.dtype) for k, each in enumerate(results)]

    def _own_kernel(self, spec: KernelSpec) -> _extension.Kernel:
        signature = native_signature(spec, self.name)
        return _extension.native_kernel(self._traits, signature, self._function.address, None)

    def _signature(self, spec: KernelSpec) -> _extension.NativeSignature:
        return native_signature(spec, self.name)

    def _result_types(self, point: Arrays) -> list[ArrayType]:
        if self._is_elementwise:
            return [ArrayType(point[0].shape, each.dtype) for each in self._results]
        return list(self._results)
