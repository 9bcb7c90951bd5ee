"""A routine's derivatives as code for an op."""

import ctypes
import functools
import math
import threading
import time
import warnings

import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES, Arrays, ArrayType, Types, is_inexact
from ..._base.errors import Refusal
from ..._base.kwargs import Kwargs
from ..._derivatives.differences import InexactDerivativeWarning
from ..._derivatives.enzyme import GeneratedCode
from ..._kernels.code import IgnoresResults, MemoryPlan, Origin, Ranked
from ..._kernels.layout import invoke
from ..._kernels.role import RESULTS, F, Role
from ..._kernels.spec import KernelSpec
from .._external import abi
from .._external.kwargs import native_kwargs, native_signature
from .._external.library import Library
from .._external.linker import origin_of
from .._routines.routine import Routine
from . import generation, kernel, library_state, trial_run, verification
from .kernel import Wanted

ALTERNATIVES = (
    'In place of autodiff="enzyme", you can pass jvp= and vjp=, or finite_differences=True. For a '
    "solver, use jaxbind.implicit."
)
_MAX_ELEMENTS = 1000  # an elementwise op is verified at no more elements than this
# A trial run may take this many seconds, plus this factor times the longest run so far.
_TIMEOUT_SECONDS, _TIMEOUT_FACTOR = 10, 1000


class Derivatives(GeneratedCode, IgnoresResults):
    """The code of every derivative of one routine. Nothing is generated before it is needed."""

    takes_one_row = True

    def __init__(self, routine: Routine) -> None:
        self.routine, self.name, self.lock = routine, routine.name, routine.lock
        self._libraries: dict[tuple[Routine, Wanted], Library] = {}
        # For each library: the version of the routine's globals that it was told, and its starts.
        self._told: dict[Library, tuple[object, list[library_state.Start]]] = {}
        self.verified = set()
        self._verifying = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Routine]]:
        return (type(self), (self.routine,))

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if narrow := [dtype for dtype, _ in out if is_inexact(dtype) and dtype.itemsize < 4]:
            raise TypeError(f"{label}: Enzyme's derivatives cannot be {narrow[0]}. Use float32.")
        self.library(spec)

    def build_ahead(self, spec: KernelSpec) -> None:
        self.library(spec)

    def memory_plan(self, spec: KernelSpec, args: Types, out: Types) -> MemoryPlan:
        is_fortran = self.routine.interface.declaration.is_fortran
        return MemoryPlan(is_fortran and any(len(each.shape) > 1 for each in args + out), {})

    def origin(self, spec: KernelSpec) -> Origin:
        tested, routine = self._tested(spec), self._variant(spec)
        if variables := generation.module_of(routine).global_variables:
            raise Refusal(
                f"its routine uses the global variable {variables[0].title}, whose value Enzyme's "
                "derivative gets from Python"
            )
        if all(key[0] != _subject(tested) for key in self.verified):  # type: ignore[index]
            raise Refusal(
                f"Enzyme's {spec.role} has not been compared with finite differences yet, which "
                "needs Python. So first call the function once, at a typical point"
            )
        library = generation.library_of(routine, self._wanted(spec), is_standalone=True)
        return origin_of(library._address_of(kernel.symbol(spec.role, spec.column_major)) or 0)

    def library(self, spec: KernelSpec) -> Library:
        """It has the kernel of `spec`, and those that its tests need."""
        routine, wanted = self._variant(spec), self._wanted(spec)
        if (routine, wanted) not in self._libraries:
            try:
                library = generation.library_of(routine, wanted)
            except Refusal as refusal:
                raise Refusal(
                    f"has no {spec.role}, since Enzyme cannot differentiate the routine "
                    f"{self.name!r}: {refusal}\n{ALTERNATIVES}"
                ) from None
            for role in wanted.roles:
                self._libraries.setdefault((routine, wanted._replace(role=role)), library)
        return self._libraries[routine, wanted]

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        library, signature = self.library(spec), _signature(self._variant(spec), spec)
        address = library._address_of(kernel.symbol(spec.role, spec.column_major)) or 0
        verifier = functools.partial(self._verify, self._tested(spec), library)
        return _extension.verified_kernel(traits, signature, address, verifier)

    def _variant(self, spec: KernelSpec) -> Routine:
        """The procedure of a generic, or the routine without the arguments that were left out."""
        return self.routine.variant(spec.replace(role=F))

    def _wanted(self, spec: KernelSpec) -> Wanted:
        results = spec.diff_results
        if spec.partials:  # the kernel takes ones for its seeds, and writes every result
            results = tuple(range(len(self._variant(spec).interface.outputs)))
        return Wanted(spec.role, self._tested(spec).diff_arguments, results)

    def _tested(self, spec: KernelSpec) -> KernelSpec:
        """For a partial derivative of an elementwise op, the derivative that it is a part of."""
        if not spec.partials:
            return spec
        outputs = self._variant(spec).interface.outputs
        floats = tuple(k for k, var in enumerate(outputs) if is_inexact(var.dtype))
        return spec.replace(diff_arguments=tuple(sorted({*spec.partials})), diff_results=floats)

    def _verify(self, spec: KernelSpec, library: Library, call: int) -> bool | str:
        """Verifies the derivative at the point of the call at address `call`, once per signature.

        Returns True if it is verified, and False if this point cannot tell, so that the next call
        tries again. A string is an error message, with which the call fails.
        """
        point = _primals(call)
        if spec.elementwise:
            chosen = slice(None, None, math.ceil(point[0].size / _MAX_ELEMENTS) or 1)
            point = [array[chosen] for array in point]
        types = () if spec.elementwise else tuple(map(ArrayType.of, point))
        with self._verifying:
            try:
                version, starts = self._tell_globals(spec, library)
            except Refusal as refusal:
                return f"cannot be had from Enzyme: {refusal}\n{ALTERNATIVES}"
            key = (_subject(spec), spec.column_major, types, library, version)
            if key in self.verified:
                return True
            runner = _Runner(self._variant(spec), spec, library, starts)
            outcome = verification.verify(runner, spec.role, point)
            if outcome.fault:
                return f"is refused: {outcome.fault}\n{ALTERNATIVES}"
            if outcome.doubt:
                advice = "Try jaxbind.check at another point."
                warnings.warn(f"{outcome.doubt} {advice}", InexactDerivativeWarning, stacklevel=1)
            if outcome.is_tested:
                self.verified.add(key)
            return outcome.is_tested

    def _tell_globals(
        self, spec: KernelSpec, library: Library
    ) -> tuple[object, list[library_state.Start]]:
        routine = self._variant(spec)
        variables = generation.module_of(routine).global_variables
        version = variables and routine.binding.version
        if library not in self._told or self._told[library][0] != version:
            starts = library_state.connect(library, spec.role, routine, variables)
            self._told[library] = variables and routine.binding.version, starts
        return self._told[library]


def _signature(routine: Routine, spec: KernelSpec) -> _extension.NativeSignature:
    """The kernel may call the routine's own, and passes its kwargs on to that."""
    return native_signature(routine.binding.with_caller(spec), routine.label)


def _subject(spec: KernelSpec) -> tuple[object, ...]:
    return spec.role, spec.variant, spec.kwargs, spec.diff_arguments


def _primals(address: int) -> list[np.ndarray]:
    """Copies of the arguments of the call at `address`."""
    call, arrays = abi.CallStruct.from_address(address), []
    for each in (abi.ArrayStruct * call.n_primals).from_address(call.args):
        shape = tuple((ctypes.c_int64 * each.ndim).from_address(each.shape))
        array = np.empty(shape, abi.DTYPES[each.dtype])
        ctypes.memmove(array.ctypes.data, each.data, array.nbytes)
        arrays.append(array)
    return arrays


class _Runner(verification.KernelRunner):
    """Runs the kernels on NumPy arrays, in the routine's own precision."""

    def __init__(
        self,
        routine: Routine,
        spec: KernelSpec,
        library: Library,
        starts: list[library_state.Start],
    ) -> None:
        self._routine, self._library, interface = routine, library, routine.interface
        self._starts = starts
        self._spec = spec.replace(n_results=0, needed=(), elementwise=False, batch_axes=None)
        self._is_elementwise = spec.elementwise
        # These kernels take no locks, since the call that is being verified holds them already.
        self._traits = _extension.KernelTraits("it", [], False, [], "", False, [], "", None)
        self.name, self.inputs, self.outputs = routine.name, interface.inputs, interface.outputs
        self.diff_arguments, self.diff_results = spec.diff_arguments, spec.diff_results
        self.epsilon = generation.module_of(routine).epsilon
        self._tried, self._seconds = {F}, 0.0

    def run(self, role: Role, point: Arrays, seeds: Arrays) -> tuple[Arrays, Arrays]:
        spec, routine = self._spec.replace(role=role), self._routine
        values = [np.empty(*each) for each in self._result_types(point)]
        if role == F:
            built, out = routine.build(self._traits, spec), []
        else:
            signature = _signature(routine, spec)
            address = self._library._address_of(kernel.symbol(role, spec.column_major)) or 0
            built = _extension.native_kernel(self._traits, signature, address, None)
            like = [values[k] for k in spec.diff_results]
            if self._is_elementwise:  # its kernel writes a derivative for the integers too
                like = values
            elif role.open_slot != RESULTS:
                like = [point[i] for i in spec.diff_arguments]
            out = [np.empty(array.shape, array.dtype) for array in like]
        if role not in self._tried:
            self._try_in_subprocess(spec, [*point, *seeds], [*out, *values])
            self._tried.add(role)
        start = time.perf_counter()
        invoke(built, [*point, *seeds], [*out, *values])
        self._seconds = max(self._seconds, time.perf_counter() - start)
        if role == F or self._is_elementwise:
            out = [(out or values)[k] for k in spec.diff_results]
        return out, values

    def _try_in_subprocess(self, spec: KernelSpec, args: Arrays, out: Arrays) -> None:
        def plain(arrays: Arrays) -> list[trial_run.Array]:
            return [(DTYPE_CODES[each.dtype], each.shape, each.tobytes()) for each in arrays]

        place = self._library._path, kernel.symbol(spec.role, spec.column_major)
        kwargs = {each.name: each[1:] for each in native_kwargs(spec.kwargs, self.name)}
        call = (
            plain(args),
            spec.n_primals,
            plain(out),
            kwargs,
            [each.copied() for each in self._starts],
        )
        timeout = _TIMEOUT_SECONDS + _TIMEOUT_FACTOR * self._seconds
        if failure := trial_run.run(place, *call, timeout):
            raise RuntimeError(f"tried in another process, its {spec.role} {failure}.")

    def _result_types(self, point: Arrays) -> list[ArrayType]:
        if self._is_elementwise:
            return [ArrayType(point[0].shape, var.dtype) for var in self.outputs]
        order = -1 if self._spec.column_major else 1
        types = [ArrayType(array.shape[::order], array.dtype) for array in point]
        shapes = self._routine.resolve(types, Kwargs(self._spec.kwargs).fresh())
        return [ArrayType(shapes[var][::order], var.dtype) for var in self.outputs]
