"""A routine as code for an op, and as a function on NumPy arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from ... import _extension
from ..._base.array_types import ArrayType, Types
from ..._base.errors import Refusal
from ..._base.kwargs import Kwargs, capture
from ..._derivatives.enzyme import GeneratedCode
from ..._kernels.code import Code, MemoryPlan
from ..._kernels.definition import Definition
from ..._kernels.layout import invoke
from ..._kernels.python.tree_function import TreeFunction
from ..._kernels.role import F
from ..._kernels.spec import KernelSpec
from .._building import cache
from .._building.sources import SourceCode, with_absolute_paths
from .._external.kwargs import native_signature
from .._external.pointer import lock_of
from . import sizes
from .analysis.access import with_access
from .analysis.roles import inout_advice
from .folder_project import project_for
from .generating.wrapper import kernel_symbol
from .interface import Interface, Variable
from .project import Project


class Routine(Code):
    """A compiled routine, with its own signature. Get one from `jaxbind.native.routine`."""

    takes_one_row = True
    # Set by the package, since Enzyme's modules import this one.
    derivatives_of: ClassVar[Callable[["Routine"], GeneratedCode]]

    def __init__(
        self, project: Project, interface: Interface, remake: Callable[[], Any] | None
    ) -> None:
        self.project, self.interface, self._remake = project, interface, remake
        self.name = interface.declaration.name
        self.label = f"jaxbind routine {self.name!r}"
        described = (interface.variables, interface.computed, interface.inferred_outputs)
        self.tag = cache.digest(interface.declaration, *described)[:16]
        self.units = project.kernel_units(interface, self.tag)
        self._library = project.linked(self.units)
        self.lock = lock_of(project.library._address_of("jaxbind_guard") or 0)

    def __repr__(self) -> str:
        results = ", ".join(dict.fromkeys(var.name for var in self.interface.outputs))
        return f"<jaxbind routine {sizes.usage(self.interface)} -> {results or None}>"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[()]]:
        if self._remake is None:
            raise TypeError(f"{self!r} is an address in this process, and cannot be pickled.")
        return (self._remake, ())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it on NumPy arrays. No argument changes, and the results have its own dtypes."""
        given = self._leaves(args, kwargs)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in given):
            raise TypeError(f"{self.label} got a traced array. Call jaxbind.bind(routine) instead.")
        arrays = [np.asarray(leaf) for leaf in given]
        arrays = [np.asarray(each, each.dtype.newbyteorder("=")) for each in arrays]
        shapes = self.resolve([ArrayType.of(each) for each in arrays], kwargs)
        by_columns = self.interface.declaration.is_fortran
        order: Any = "F" if by_columns else "C"
        out = [np.empty(shapes[var], var.dtype, order) for var in self.interface.outputs]
        spec = KernelSpec(F, capture(kwargs, self.label), len(arrays), column_major=by_columns)
        kernel = self._definition.build(spec)
        if by_columns:
            invoke(kernel, [array.T for array in arrays], [array.T for array in out])
        else:
            invoke(kernel, arrays, out)
        return self._tree([array if array.ndim else array[()] for array in out])

    @functools.cached_property
    def _definition(self) -> Definition:
        return Definition({F: self}, TreeFunction, name=f"{self.name} on NumPy", thread_safe=None)

    def resolve(self, inputs: Sequence[ArrayType], kwargs: Mapping[str, Any]) -> sizes.Shapes:
        return sizes.resolve(self.interface, inputs, kwargs, self.label)

    def result_types(self, arguments: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = [ArrayType.of(leaf) for leaf in self._leaves(arguments, kwargs)]
        if not self.interface.outputs:
            raise TypeError(f"{self.label} has no results. Give one the role out, in parameters=.")
        shapes = self.resolve(inputs, kwargs)
        narrow = jax.dtypes.canonicalize_dtype
        # An argument has 64 bits with x64 off only if the user has asked JAX for that.
        keeps_width = any(narrow(array.dtype) != array.dtype for array in inputs)
        return self._tree(
            [
                jax.ShapeDtypeStruct(shapes[var], var.dtype if keeps_width else narrow(var.dtype))
                for var in self.interface.outputs
            ]
        )

    def memory_plan(self, spec: KernelSpec, args: Types, out: Types) -> MemoryPlan:
        interface = self.interface
        shapes = self.resolve(args, Kwargs(spec.kwargs).fresh())
        wanted = tuple(ArrayType(shapes[var], var.dtype) for var in interface.outputs)
        if [array.shape for array in wanted] != [array.shape for array in out]:
            raise ValueError(
                f"{self.label} returns {list(map(str, wanted))}, but as the {spec.role} of this op "
                f"it must return {list(map(str, out))}."
            )
        for var, array in zip(interface.outputs, out):
            sizes.require_convertible(var.dtype, array.dtype, f"{self.label}: {var.title}")
        by_columns = interface.declaration.is_fortran and any(len(a.shape) > 1 for a in args + out)
        updated = [var for var in interface.inputs if var.role == "inout"]
        in_place = {interface.inputs.index(var): interface.outputs.index(var) for var in updated}
        return MemoryPlan(by_columns, in_place)

    def generated_derivatives(self) -> GeneratedCode | None:
        return Routine.derivatives_of(self) if self.project.sources.units else None

    def symbol(self, spec: KernelSpec) -> str:
        return kernel_symbol(self.tag, spec.column_major)

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        address = self._library._address_of(self.symbol(spec))
        assert address
        return _extension.native_kernel(traits, native_signature(spec, self.label), address, None)

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        groups, usage = _by_parameter(self.interface.inputs), sizes.usage(self.interface)
        if unknown := kwargs.keys() - set(self.interface.static):
            raise TypeError(f"{self.label} has no keyword {min(unknown)!r}. Call it as {usage}.")
        if len(args) != len(groups):
            raise TypeError(
                f"{self.label} got {len(args)} positional arguments. Call it as {usage}."
                + inout_advice(self.interface) * (len(args) > len(groups))
            )
        leaves = []
        for arg, (name, fields) in zip(args, groups.items()):
            if fields == [""]:
                if isinstance(arg, Mapping) or not all(map(np.isscalar, _items(arg))):
                    raise TypeError(
                        f"{self.label}: {name} must be one array, not a {type(arg).__name__}."
                    )
                leaves.append(arg)
            elif type(arg) is dict and sorted(arg) == fields:
                leaves += [arg[field] for field in fields]
            else:
                raise TypeError(f"{self.label}: {name} must be a dict with the keys {fields}.")
        return leaves

    def _tree(self, leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        results = [
            next(remaining) if fields == [""] else dict(zip(fields, remaining))
            for fields in _by_parameter(self.interface.outputs).values()
        ]
        return results[0] if len(results) == 1 else tuple(results) or None


def _items(arg: Any) -> list[Any]:
    """The items of a nested list, which NumPy would convert to one array. Otherwise nothing."""
    return jax.tree.leaves(arg) if isinstance(arg, list | tuple) else []


def _by_parameter(variables: Sequence[Variable]) -> dict[str, list[str]]:
    return {
        each.name: [var.field for var in variables if var.name == each.name] for each in variables
    }


def routine(
    source: SourceCode,
    name: str,
    *,
    parameters: Mapping[str, str] | None = None,
    language: str | None = None,
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> Routine:
    """Bind an unmodified C, C++ or Fortran routine by its own signature.

    Arrays and real or complex numbers that it reads go by position. An integer that is an input's
    extent is taken from the input, and other integers, logicals and strings are keywords. It
    returns what the routine writes, in order, then its return value.

    Args:
        source: As for `compile`. It defines the routine, or only declares it, with the code in
            `libraries`. Or a folder, of which only what the routine reaches is built.
            Routines of the same source and options share their globals.
        name: The routine's. In C++ it may have a namespace, as in `"model::step"`.
        parameters: What the declaration does not say, by parameter: a role (`in`, `out`, `inout`,
            `scratch` or `status`) with any extents, as in `"out[n, 2*m]"`, or for an integer an
            expression, as in `"= max(1, n)"`. The return value is `"return"`.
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
    arguments = {"language": language, **with_absolute_paths(source, flags, libraries)}
    remake = functools.partial(routine, name=name, parameters=dict(parameters or {}), **arguments)
    try:
        project = project_for(name, **arguments)
        declaration = with_access(
            project.declarations(name)[0], project.sources.units, project.build
        )
        return Routine(project, Interface(declaration, parameters or {}), remake)
    except Refusal as refusal:
        raise ValueError(f"jaxbind cannot bind the routine {name!r}: {refusal}") from None
