"""The variables that stand for the state of a library, which a worker cannot simply be given."""

import dataclasses
import sys
import types
from collections.abc import Container, Iterable

from .code_names import names_in
from .origin import is_compiled_library
from .variable import ModuleVariable, Treatment, VariablePath, is_plain_data

_SMALLEST_ADDRESS = 1 << 20


def leave_set_up_to_workers(
    variables: dict[VariablePath, ModuleVariable],
    function: types.FunctionType,
    holder: VariablePath,
    assigned_names: Iterable[str],
    gets_rows: bool,
) -> None:
    """For a function that workers may run, and the variables of `holder` that it assigns.

    Code that sets a library up on first use notes that in a variable, as in `_loaded = True`. With
    the parent's value a worker would skip the set-up. So a function that has assigned True, or
    what cannot be pickled, is taken for a set-up, and all that it assigns is left to the worker.
    """
    assigned = [variables[x] for x in map(holder.then, assigned_names) if x in variables]
    if not any(each.data is None or each.place.get() is True for each in assigned):
        return
    code, is_method = function.__code__, bool(holder.steps)
    has_options = code.co_argcount + code.co_kwonlyargcount > is_method and not gets_rows
    for each in assigned:
        place, value = each.place, each.place.get()
        is_address = type(value) is int and value >= _SMALLEST_ADDRESS
        is_verified = has_options and is_plain_data(value) and not is_address
        for inner in [x for x in variables if x.is_within(place)]:
            del variables[inner]
        treatment = Treatment.VERIFY if is_verified else Treatment.LEAVE
        variables[place] = ModuleVariable(place, each.fingerprint, None, treatment)


def withhold_library_state(
    variables: dict[VariablePath, ModuleVariable],
    module: str,
    run_by_workers: Container[types.FunctionType],
) -> None:
    """For functions that workers do not run, which assign variables and use a compiled library.

    They may have told the library the same. Assigning the variables alone would give a worker half
    of the parent's state, so they are not sent, and a difference is an error.
    """
    namespace = vars(sys.modules[module]).copy()
    for function in namespace.values():
        if not isinstance(function, types.FunctionType) or function in run_by_workers:
            continue
        if function.__globals__.get("__name__") != module:
            continue
        names = names_in(function.__code__)
        assigned = variables.keys() & map(VariablePath(module).then, names.assigned_globals)
        if assigned and any(is_compiled_library(namespace.get(name)) for name in names.globals):
            for place in assigned:
                variables[place] = dataclasses.replace(variables[place], data=None)
