"""A routine as code for an op, and as a function on NumPy arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from ... import _extension
from ..._base.array_types import Arrays, ArrayType, Types
from ..._base.errors import Refusal
from ..._base.kwargs import Kwargs, capture
from ..._derivatives.enzyme import GeneratedCode
from ..._kernels.code import Code, MemoryPlan, Ranked
from ..._kernels.definition import Definition
from ..._kernels.history import HistoryFinding
from ..._kernels.layout import invoke
from ..._kernels.python.tree_function import TreeFunction
from ..._kernels.role import F
from ..._kernels.spec import KernelSpec
from .._building import cache
from .._building.sources import SourceCode, with_absolute_paths
from .._external.kwargs import native_signature
from .._external.pointer import lock_of
from . import sending, sizes
from .calling import arguments, callback_kernels
from .calling.overloads import Key, Overloads
from .folder_project import project_for
from .generating.wrapper import kernel_symbol
from .interface import Interface
from .project import Project
from .running.binding import REMEDY, Binding
from .running.history import history_of
from .running.prebuilt import shared_libraries
from .running.state import Setup, state_of


class Routine(Code):
    """A compiled routine, with its own signature. Get one from `jaxbind.native.routine`."""

    takes_one_row = True
    _is_bound_op = True  # as a callback it is a kwarg, which must not be copied
    # Set by the package, since Enzyme's modules import this one.
    derivatives_of: ClassVar[Callable[["Routine"], GeneratedCode]]

    def __init__(
        self,
        project: Project,
        overloads: Overloads,
        remake: functools.partial[Any] | None,
        fresh: bool = False,
    ) -> None:
        self.project, self._overloads, self._remake = project, overloads, remake
        self.name = overloads.interfaces[0].declaration.name
        self.label = f"jaxbind routine {self.name!r}"
        self.is_generic = len(overloads.interfaces) > 1
        self._has_callbacks = any(each.callbacks for each in overloads.interfaces)
        self.lock = lock_of(project.library._address_of("jaxbind_guard") or 0)
        self._variants: dict[Key, Routine] = {(): self}
        self._compile(overloads.interfaces[0], fresh)

    def _compile(self, interface: Interface, fresh: bool) -> None:
        self.interface = interface
        described = (interface.parameters, interface.callbacks, interface.inferred_outputs)
        self.tag = cache.digest(interface.declaration, interface.computed, *described)[:16]
        self.units = self.project.kernel_units(interface, self.tag)
        self._library = self.project.linked(self.units)
        state = state_of(self.project.base)
        own = [self.project.base, *self.project.parts]
        shared = shared_libraries(self.project.library, interface.declaration.externals, own)
        self.binding = Binding(state, interface, self.project.sources.flags, fresh, shared)

    def __repr__(self) -> str:
        calls = [
            f"{sizes.usage(each)} -> {', '.join({var.name: 0 for var in each.outputs}) or None}"
            + "".join(f", with {callback.usage()}" for callback in each.callbacks.values())
            for each in self._overloads.interfaces
        ]
        return f"<jaxbind routine {' or '.join(calls)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._remake is None:
            raise TypeError(f"{self!r} is an address in this process, and cannot be pickled.")
        # The setup is no argument of `_remake`, since it may refer to this very routine.
        return (self._remake, (), self.binding.setup)

    def __setstate__(self, setup: Setup) -> None:
        self.binding.use_setup(setup)

    def reduce_for_workers(self) -> tuple[Any, ...]:
        remake, _, setup = self.__reduce__()
        return (sending.received, (self._key, self.project.source_digest, remake, _assemble), setup)

    @functools.cached_property
    def _key(self) -> str:
        name = self._remake.keywords["name"] if self._remake else ""
        return sending.record_key(self.project, name, self.units, self._library._path)

    def require_state_on_workers(self, sent: Sequence["Routine"]) -> None:
        self.require_reproducible("its workers", REMEDY, sent)

    def require_reproducible(self, receiver: str, remedy: str, sent: Sequence["Routine"]) -> None:
        """The receiver also gets the routines in `sent`, and so may call them by itself."""
        others = [each.binding for routine in sent for each in routine._variants.values()]
        for each in list(self._variants.values()):
            sending.require_reproducible(each.binding, others, receiver, remedy)

    @property
    def may_call_jax(self) -> bool:  # type: ignore[override]
        # A callback or a setup may call this routine in a program of its own. On another thread,
        # that program would wait for the library, which its caller holds.
        has_callbacks = self._has_callbacks or self.binding.state.has_callbacks
        return has_callbacks or self.binding.setup is not None

    @property
    def may_keep_state(self) -> bool:
        variables = self.binding.state.variables
        written = variables if self.is_generic else self.binding.usage.written(variables)
        return bool(written) and not self.binding.is_fresh

    def history(self, spec: KernelSpec, points: Sequence[Arrays], out: Types) -> HistoryFinding:
        kernel = self._unlocked.build(spec.replace(elementwise=False))
        return history_of(self.variant(spec).binding, kernel, points, out)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it on NumPy arrays. No argument changes, and the results have its own dtypes."""
        args, kwargs = self.arranged(args, kwargs)
        key = self.variant_key(args, kwargs)
        routine = self._variant(key)
        interface = routine.interface
        arguments.require_known(interface, kwargs, self.label)
        given = arguments.leaves(interface, args, self.label)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in given):
            raise TypeError(f"{self.label} got a traced array. Call jaxbind.bind(routine) instead.")
        arrays = [np.asarray(leaf) for leaf in given]
        arrays = [np.asarray(each, each.dtype.newbyteorder("=")) for each in arrays]
        shapes = routine.resolve([ArrayType.of(each) for each in arrays], kwargs)
        by_columns = interface.declaration.is_fortran and not interface.callbacks
        order: Any = "F" if by_columns else "C"
        out = [np.empty(shapes[var], var.dtype, order) for var in interface.outputs]
        spec = KernelSpec(F, capture(kwargs, self.label), len(arrays), column_major=by_columns)
        if key or interface.callbacks:
            spec = spec.replace(variant=key, argument_tree=jax.tree.structure(args))
        is_held = routine.binding.state.is_held_here  # as in a setup
        kernel = (self._unlocked if is_held else self._definition).build(spec)
        with routine.binding.calling_directly():
            if by_columns:
                invoke(kernel, [array.T for array in arrays], [array.T for array in out])
            else:
                invoke(kernel, arrays, out)
        return arguments.result(interface, [array if array.ndim else array[()] for array in out])

    @functools.cached_property
    def _definition(self) -> Definition:
        return Definition({F: self}, TreeFunction, name=f"{self.name} on NumPy", thread_safe=None)

    @functools.cached_property
    def _unlocked(self) -> Definition:
        """For a thread that holds the state, for which another may be waiting with the lock."""
        return Definition({F: self}, TreeFunction, name=f"{self.name} on NumPy", thread_safe=True)

    def arranged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> arguments.Call:
        return self._overloads.arranged(args, kwargs, self.label)

    def variant_key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Key:
        key = self._overloads.key(args, kwargs, self.label)
        interface = self._variant(key).interface
        callback_kernels.require_usable(
            interface, args[len(interface.positions) :], kwargs, self.label
        )
        return key

    def variant(self, spec: KernelSpec) -> "Routine":
        """The routine for this spec: a generic's procedure, or one that lacks arguments."""
        if spec.role == F:
            return self._variant(spec.variant)
        return self._variant(self._overloads.key_of_rule(Kwargs(spec.kwargs).fresh()))

    def _variant(self, key: Key) -> "Routine":
        if key not in self._variants:
            variant = object.__new__(type(self))
            vars(variant).update(vars(self))
            try:
                variant._compile(self._overloads.interface(key), self.binding.is_fresh)
                variant.binding.use_setup(self.binding.own_setup)
            except Refusal as refusal:
                raise TypeError(f"{self.label} cannot be called like this: {refusal}") from None
            self._variants[key] = variant
        return self._variants[key]

    def resolve(self, inputs: Sequence[ArrayType], kwargs: Mapping[str, Any]) -> sizes.Shapes:
        return sizes.resolve(self.interface, inputs, kwargs, self.label)

    def result_types(self, given: Sequence[Any], kwargs: dict[str, Any], /) -> Any:
        args, kwargs = self.arranged(given, kwargs)
        routine = self._variant(self.variant_key(args, kwargs))
        interface = routine.interface
        arguments.require_known(interface, kwargs, self.label)
        inputs = [ArrayType.of(leaf) for leaf in arguments.leaves(interface, args, self.label)]
        if not interface.outputs:
            raise TypeError(f"{self.label} has no results. Give one the role out, in parameters=.")
        shapes = routine.resolve(inputs, kwargs)
        narrow = jax.dtypes.canonicalize_dtype
        # An argument has 64 bits with x64 off only if the user has asked JAX for that.
        keeps_width = any(narrow(array.dtype) != array.dtype for array in inputs)
        structs = [
            jax.ShapeDtypeStruct(shapes[var], var.dtype if keeps_width else narrow(var.dtype))
            for var in interface.outputs
        ]
        return arguments.result(interface, structs)

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if spec.elementwise and self.variant(spec).interface.callbacks:
            raise TypeError(f"{label} takes a callback. Use jaxbind.bind, and jax.vmap.")

    def memory_plan(self, spec: KernelSpec, args: Types, out: Types) -> MemoryPlan:
        routine = self.variant(spec)
        interface = routine.interface
        shapes = routine.resolve(args, Kwargs(spec.kwargs).fresh())
        wanted = tuple(ArrayType(shapes[var], var.dtype) for var in interface.outputs)
        if [array.shape for array in wanted] != [array.shape for array in out]:
            raise ValueError(
                f"{self.label} returns {list(map(str, wanted))}, but as the {spec.role} of this op "
                f"it must return {list(map(str, out))}."
            )
        for var, array in zip(interface.outputs, out):
            sizes.require_convertible(var.dtype, array.dtype, f"{self.label}: {var.title}")
        if interface.callbacks:  # their further arguments must stay as they are
            return MemoryPlan(False, {})
        by_columns = interface.declaration.is_fortran and any(len(a.shape) > 1 for a in args + out)
        updated = [var for var in interface.inputs if var.role == "inout"]
        in_place = {interface.inputs.index(var): interface.outputs.index(var) for var in updated}
        return MemoryPlan(by_columns, in_place)

    def generated_derivatives(self) -> GeneratedCode | None:
        if self._has_callbacks:
            raise TypeError(
                f"{self.label}: Enzyme cannot differentiate a callback. For a solver, use "
                "jaxbind.implicit."
            )
        return Routine.derivatives_of(self) if self.project.sources.units else None

    def symbol(self, spec: KernelSpec) -> str:
        return kernel_symbol(self.variant(spec).tag, spec.column_major)

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        return self.build_kernel(traits, spec, is_callback=False)

    def build_kernel(
        self, traits: _extension.KernelTraits, spec: KernelSpec, is_callback: bool
    ) -> _extension.Kernel:
        routine = self.variant(spec)
        address = routine._library._address_of(self.symbol(spec))
        assert address
        spec, owner = callback_kernels.with_addresses(routine, spec)
        spec, owner = routine.binding.with_caller(spec, is_callback), (owner, routine.binding)
        return _extension.native_kernel(traits, native_signature(spec, self.label), address, owner)


def routine(
    source: SourceCode,
    name: str,
    *,
    parameters: Mapping[str, str] | None = None,
    setup: Callable[[], object] | None = None,
    fresh: bool = False,
    language: str | None = None,
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> Routine:
    """Bind an unmodified C, C++ or Fortran routine by its own signature.

    Arrays and real or complex numbers that it reads go by position. An integer that is an input's
    extent is taken from the input, and other integers, logicals, strings and callbacks are
    keywords. It returns what the routine writes, in order, then its return value.

    Args:
        source: As for `compile`. It defines the routine, or only declares it, with the code in
            `libraries`. Or a folder, of which only what the routine reaches is built.
            Routines of the same source and options share their globals.
        name: The routine's, or a generic's. It may have a module, a namespace or a class, as in
            `"model::step"`.
        parameters: What the declaration does not say, by parameter: a role (`in`, `out`, `inout`,
            `scratch`, `status` or `null`) with any extents, as in `"out[n, 2*m]"`, a condition, as
            in `"status < 0"`, or for an integer an expression, as in `"= max(1, n)"`. The return
            value is `"return"`, and a field or a callback's parameter is named as in `"fcn.x"`.
        setup: A function of no arguments that calls the library's set-up routines. It runs
            before the first call in each process, and again after a stop.
        fresh: Each call finds the library's variables as they were after `setup`. For code that
            keeps state between calls.
        language: As for `compile`.
        flags: As for `compile`.
        libraries: As for `compile`.

    Returns:
        Code that goes wherever a host function goes, and that can be called on NumPy arrays.

    Raises:
        ValueError: A role or an extent is missing, or a parameter is out of scope.
        RuntimeError: The source does not compile.

    Example:
        >>> heat = jaxbind.bind(jaxbind.native.routine(Path("heat.f90"), "heat"))
        >>> u = heat(k, u0, 0.01, steps=100)
    """
    if not isinstance(name, str) or not isinstance(parameters, Mapping | None):
        raise TypeError(
            "jaxbind.native.routine takes a name as a string, and parameters as a dict."
        )
    if not (setup is None or callable(setup)) or not isinstance(fresh, bool):
        raise TypeError(
            "jaxbind.native.routine takes setup as a function of no arguments, such as "
            "lambda: initialise(1.0), and fresh as True or False."
        )
    options = {"language": language, **with_absolute_paths(source, flags, libraries)}
    remake = functools.partial(
        routine, name=name, parameters=dict(parameters or {}), fresh=fresh, **options
    )
    try:
        made = _assemble(project_for(name, **options), remake)
    except Refusal as refusal:
        raise ValueError(f"jaxbind cannot bind the routine {name!r}: {refusal}") from None
    made.binding.use_setup(setup)
    return made


def _assemble(project: Project, remake: functools.partial[Any]) -> Routine:
    """`remake` has the arguments of `routine`."""
    name, parameters, fresh = (remake.keywords[key] for key in ("name", "parameters", "fresh"))
    return Routine(project, Overloads.of(project, name, parameters), remake, fresh)
