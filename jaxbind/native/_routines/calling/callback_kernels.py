"""Makes a kernel of what the user passes for a callback, which the routine's own kernel calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from .... import _extension
from ...._base.array_types import ArrayType
from ...._base.kwargs import capture
from ...._base.static import freeze, thaw
from ...._kernels.layout import encode_layout
from ...._kernels.python.object_state import holds_tracer
from ...._kernels.python.tree_function import TreeFunction
from ...._kernels.role import F
from ...._kernels.spec import KernelSpec
from ..._external.abi import DTYPES
from ..._external.pointer import address_of, declared_types
from .. import sizes
from ..declaration import NULL, RETURN, Parameter
from ..describing.callbacks import Callback
from ..interface import Interface


@runtime_checkable
class Routine(Protocol):
    """What this module needs of routine.py's class of that name, which imports this module."""

    interface: Interface
    label: str
    is_generic: bool
    lock: _extension.Lock | None

    def resolve(self, inputs: Sequence[ArrayType], kwargs: Mapping[str, Any]) -> sizes.Shapes: ...

    def build_kernel(
        self, traits: _extension.KernelTraits, spec: KernelSpec, is_callback: bool
    ) -> _extension.Kernel: ...


class _Route(NamedTuple):
    """What a kernel gets, as indices into the callback's parameters and the extra arguments."""

    args: Sequence[int]
    out: Sequence[int]
    keywords: Mapping[str, int]


def require_usable(
    interface: Interface, extras: Sequence[Any], kwargs: Mapping[str, Any], label: str
) -> None:
    """Raises while JAX traces what would otherwise fail in the call."""
    count = len(jax.tree.leaves(extras))
    for name, callback in interface.callbacks.items():
        function, subject = kwargs.get(name), f"{label}: {name}"
        if isinstance(function, Routine):
            _route_of_routine(callback, function, count, subject)
        elif _is_c_function(function):
            _require_same_types(callback, function, count, subject)
        elif not callable(function):
            raise TypeError(
                f"{subject} must be a Python function, a routine or a C function pointer, not "
                f"{function!r}. It is called as {callback.usage()}."
            )
        elif holds_tracer(function):  # JAX would take the derivative by that value for zero
            raise TypeError(
                f"{subject} closes over a value that JAX is tracing. Pass it after the routine's "
                f"own arguments, and {name} gets it: {callback.usage()}."
            )


def with_addresses(routine: Routine, spec: KernelSpec) -> tuple[KernelSpec, object]:
    """The spec with an address in place of each callback, and what keeps those addresses valid."""
    interface, kwargs, owners = routine.interface, dict(spec.kwargs), []
    if not interface.callbacks:
        return spec, None
    trees = spec.argument_tree.children() if spec.role == F else []
    for name, callback in interface.callbacks.items():
        function = thaw(kwargs[name])
        entry = _entry(callback, function, trees[len(interface.positions) :], routine)
        kwargs[name] = freeze(entry.address)
        owners.append((entry, function))
    return spec.replace(kwargs=tuple(kwargs.items())), owners


def _is_c_function(function: object) -> bool:
    return declared_types(function) is not None or type(function).__name__ == "PyCapsule"


def _entry(
    callback: Callback, function: Any, extras: Sequence[Any], outer: Routine
) -> _extension.Callback:
    subject, n_own = f"Its callback {callback.name}", len(callback.parameters)
    count = sum(tree.num_leaves for tree in extras)
    if _is_c_function(function):
        return _extension.Callback(subject, address_of(function) or 0, n_own, [], [], [], None)
    build: Callable[[Sequence[ArrayType], dict[str, int]], _extension.Kernel]
    if isinstance(function, Routine):
        route = _route_of_routine(callback, function, count, subject)
        build = lambda types, kwargs: _routine_kernel(function, types, kwargs, outer)  # noqa: E731
    else:
        route = _Route([*callback.inputs, *range(n_own, n_own + count)], callback.outputs, {})
        build = lambda *_: _python_kernel(callback, function, extras)  # noqa: E731

    def kernel_and_layout(coded: Sequence[Any], values: Sequence[int]) -> Any:
        types = [ArrayType(tuple(shape), DTYPES[code]) for code, shape in coded]
        layout = encode_layout(0, [(each.dtype, range(len(each.shape))) for each in types])
        return build(types, dict(zip(route.keywords, values))), layout

    indices = (route.args, route.out, list(route.keywords.values()))
    return _extension.Callback(subject, 0, n_own, *indices, kernel_and_layout)


def _python_kernel(callback: Callback, function: Any, extras: Sequence[Any]) -> _extension.Kernel:
    leaf, count = jax.tree.structure(0), len(callback.outputs)
    arguments = jax.tree_util.treedef_tuple([*[leaf] * len(callback.inputs), *extras])
    result = leaf if count == 1 else jax.tree.structure((0,) * count or None)
    spec = KernelSpec(F, (), len(callback.inputs) + sum(tree.num_leaves for tree in extras))
    code = TreeFunction(function, F)
    code.declared_by = f"parameters=, which now make it {callback.usage()}"
    traits = _extension.KernelTraits(callback.name)
    return code.build(
        traits, spec.replace(argument_tree=arguments, result_tree=result, output_tree=result)
    )


def _routine_kernel(
    routine: Routine, types: Sequence[ArrayType], kwargs: dict[str, int], outer: Routine
) -> _extension.Kernel:
    count = len(routine.interface.inputs)
    shapes = routine.resolve(types[:count], kwargs)
    for var, wanted in zip(routine.interface.outputs, types[count:]):
        sizes.require_convertible(var.dtype, wanted.dtype, f"{routine.label}: {var.title}")
        if shapes[var] != wanted.shape:
            raise ValueError(
                f"{routine.label} gives {var.title} the shape {shapes[var]}, not {wanted.shape}."
            )
    # The outer call holds its own library's lock, perhaps on another thread.
    is_same_library = routine.lock is outer.lock
    locks = [routine.lock] if routine.lock and not is_same_library else []
    spec = KernelSpec(F, capture(kwargs, routine.label), count)
    return routine.build_kernel(
        _extension.KernelTraits(routine.label, locks), spec, is_same_library
    )


def _route_of_routine(callback: Callback, routine: Routine, n_extras: int, subject: str) -> _Route:
    """A routine that is declared as the callback is gets each parameter at the same position.

    Any other is called as a Python function would be, and gets its keywords by their names.
    """
    interface, own = routine.interface, callback.parameters
    theirs = list(interface.parameters.values())
    places = {each.name: i for i, each in enumerate(theirs)}
    is_alike = len(own) == len(theirs) and all(map(_can_stand_for, theirs, own))
    if is_alike and not n_extras:
        args, out = (
            [places[var.name] for var in each] for each in (interface.inputs, interface.outputs)
        )
        if set(callback.outputs) <= set(out) and all(own[i].role != "in" for i in out):
            return _Route(args, out, {name: places[name] for name in interface.keywords})
    args = [*callback.inputs, *range(len(own), len(own) + n_extras)]
    integers = {e.name: i for i, e in enumerate(own) if e.is_integer and e.extents == ()}
    counts = (len(interface.inputs), len(interface.outputs))
    is_plain = not interface.callbacks and not routine.is_generic
    if (
        is_plain
        and counts == (len(args), len(callback.outputs))
        and integers.keys() >= {*interface.keywords}
    ):
        return _Route(args, callback.outputs, {name: integers[name] for name in interface.keywords})
    raise TypeError(
        f"{subject} is called as {callback.usage()}, with {n_extras} arrays as args. {routine!r} "
        "does not fit that. Give its parameters the same roles."
    )


def _can_stand_for(theirs: Parameter, own: Parameter) -> bool:
    if theirs.role == NULL or not own.is_number:
        return theirs.role == NULL and own.role == "scratch"
    is_passed = own.role != "scratch" or own.extents == ()
    return theirs.dtype == own.dtype and (theirs.role == "scratch" or is_passed)


def _require_same_types(callback: Callback, function: Any, n_extras: int, subject: str) -> None:
    declared = callback.signature.parameters
    if n_extras:
        raise TypeError(
            f"{subject} is a C function, which cannot get further arguments. Use a routine."
        )
    if any(each.is_assumed_shape or (each.name == RETURN and each.extents) for each in declared):
        raise TypeError(f"{subject} has arrays that only Fortran can pass. Use a routine.")
    wanted = [
        each.dtype if each.by_value else "pointer" for each in declared if each.name != RETURN
    ]
    result = [each.dtype for each in declared if each.name == RETURN]
    given = declared_types(function) or []
    if not address_of(function):
        raise TypeError(f"{subject} is a null pointer.")
    # A capsule, or a function of ctypes without `argtypes`, does not tell its types.
    if len(given) > 1 and (given[1:] != wanted or given[: len(result)] != result):
        raise TypeError(
            f"{subject} is declared as `{given[0]} f({', '.join(given[1:])})`, but is called as "
            f"`{''.join(result) or 'void'} f({', '.join(wanted)})`."
        )
