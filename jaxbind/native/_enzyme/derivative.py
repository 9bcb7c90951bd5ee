"""A routine's derivatives as code for an op."""

import functools
import threading
import warnings

from ... import _extension
from ..._base.array_types import Arrays, ArrayType, Types, is_inexact
from ..._base.errors import Refusal
from ..._base.kwargs import Kwargs
from ..._derivatives.differences import InexactDerivativeWarning
from ..._derivatives.enzyme import GeneratedCode
from ..._kernels.code import IgnoresResults, MemoryPlan, Origin, Ranked
from ..._kernels.role import F, Role
from ..._kernels.spec import KernelSpec
from .._external.kwargs import native_signature
from .._external.library import Library
from .._external.linker import origin_of
from .._routines.routine import Routine
from . import generation, kernel, library_state, runner, verification
from .kernel import Wanted

ALTERNATIVES = (
    'In place of autodiff="enzyme", you can pass jvp= and vjp=, or finite_differences=True. For a '
    "solver, use jaxbind.implicit."
)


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
        point = runner.point_of(call, spec.elementwise)
        types = () if spec.elementwise else tuple(map(ArrayType.of, point))
        with self._verifying:
            try:
                version, starts = self._tell_globals(spec, library)
            except Refusal as refusal:
                return f"cannot be had from Enzyme: {refusal}\n{ALTERNATIVES}"
            key = (_subject(spec), spec.column_major, types, library, version)
            if key in self.verified:
                return True
            answer = verdict(_Runner(self._variant(spec), spec, library, starts), spec.role, point)
            if answer is True:
                self.verified.add(key)
            return answer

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


def verdict(kernels: runner.Runner, role: Role, point: Arrays) -> bool | str:
    """Runs the tests of a first call, and answers as a verifier does."""
    outcome = verification.verify(kernels, role, point)
    if outcome.fault:
        return f"is refused: {outcome.fault}\n{ALTERNATIVES}"
    if outcome.doubt:
        advice = "Try jaxbind.check at another point."
        warnings.warn(f"{outcome.doubt} {advice}", InexactDerivativeWarning, stacklevel=1)
    return outcome.is_tested


class _Runner(runner.Runner):
    noun = "routine"

    def __init__(
        self,
        routine: Routine,
        spec: KernelSpec,
        library: Library,
        starts: list[library_state.Start],
    ) -> None:
        super().__init__(spec.replace(n_results=0), library, starts)
        self._routine, interface = routine, routine.interface
        self.name, self.inputs, self.outputs = routine.name, interface.inputs, interface.outputs
        self.epsilon = generation.module_of(routine).epsilon

    def _own_kernel(self, spec: KernelSpec) -> _extension.Kernel:
        return self._routine.build(self._traits, spec)

    def _signature(self, spec: KernelSpec) -> _extension.NativeSignature:
        return _signature(self._routine, spec)

    def _result_types(self, point: Arrays) -> list[ArrayType]:
        if self._is_elementwise:
            return [ArrayType(point[0].shape, var.dtype) for var in self.outputs]
        order = -1 if self._spec.column_major else 1
        types = [ArrayType(array.shape[::order], array.dtype) for array in point]
        outputs = self._routine.interface.outputs
        shapes = self._routine.resolve(types, Kwargs(self._spec.kwargs).fresh())
        return [ArrayType(shapes[var][::order], var.dtype) for var in outputs]
