"""Validates the keywords that ops share, alone and in pairs, and makes a definition from them."""

import concurrent.futures
import math
import numbers
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import FailedCallWarning, Refusal
from .._derivatives.autodiff import Autodiff
from .._derivatives.sources import sources_for
from .._kernels.code import Code, OnFailure
from .._kernels.definition import Definition, UserCode, by_platform, label_of
from .._kernels.programs.command import Command
from .._kernels.role import F, Role
from .._kernels.workers.executor_pool import ExecutorPool
from .._kernels.workers.pool import Pool
from .._kernels.workers.pooled_code import Workers, payload_of
from .._kernels.workers.processes.process_pool import ProcessPool
from .._kernels.workers.processes.resources import count_cores
from .._primitive.batching import STRATEGIES

WorkersOption = int | concurrent.futures.Executor | None
Codes = Mapping[Role, UserCode | None]

MAX_PROCESSES = 1024

# In each entry, no option of the first group goes with any of the second, and the text says why.
# docs/api.md shows this table.
CONFLICTS: list[tuple[tuple[str, ...], tuple[str, ...], str]] = [
    (
        ("jax_jvp=",),
        ("jvp=", "vjp=", "jacobian=", "autodiff=", "finite_differences="),
        "jax_jvp gives both modes at any order. Pass either it, or the other sources.",
    ),
    (("transpose=",), ("adjoint=",), "Pass one, not both."),
    (
        ("inplace=True",),
        ("an Autodiff", "residuals=object", "a function as batching="),
        "That needs functions that return their results. Leave out inplace=.",
    ),
    (
        ("residuals=object",),
        (
            *("an Autodiff", "jax_jvp=", "jacobian=", "a function as batching="),
            *("a GPU kernel", "compiled code", "a dict of platforms"),
        ),
        "residuals=object is for Python functions on the host, with a jvp or a vjp as rules. "
        "Otherwise use arrays.",
    ),
    (
        ("workers=", "timeout=", 'on_error="nan"'),
        ("a GPU kernel",),
        "That is for code on the host. Leave it out if the op has a GPU kernel.",
    ),
    (
        ("timeout=",),
        ("an executor as workers=",),
        "timeout ends a row's process, so it needs jaxbind's own. Pass a number as workers=, or "
        "limit the time inside the function.",
    ),
]


def define(
    codes: Codes, adapt: Callable[[Callable[..., Any], Role], Code], options: Mapping[str, Any]
) -> Definition:
    """`options` holds the op's keywords, and `adapt` makes code of its Python functions."""
    name = options.get("name")
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"name must be a string that is not empty, not {name!r}.")
    label = label_of(codes[F], name)
    _validate(options, label)
    used = _features(codes, options)
    for firsts, seconds, reason in CONFLICTS:
        for first, second in ((a, b) for a in firsts if a in used for b in seconds if b in used):
            raise ValueError(f"{label}: {first} does not go with {second}. {reason}")
    sources = sources_for(options, label)

    def adapted(function: Callable[..., Any], role: Role) -> Code:
        if isinstance(function, Command):
            function = function.for_new_op()
        special = (source.adapt(function) for source in sources if role == F)
        return next(filter(None, special), None) or adapt(function, role)

    shared = {key: options[key] for key in ("device", "batching", "calls_jax") if key in options}
    definition = Definition(
        codes, adapted, name=name, thread_safe=options["thread_safe"], sources=sources, **shared
    )
    for source in sources:
        source.validate(definition)
    if 'on_error="nan"' in used:
        definition.on_failure = _warning_once()
    if used & {"workers=", "timeout="}:
        definition.workers = _workers(definition, options)
    return definition


def _validate(options: Mapping[str, Any], label: str) -> None:
    def require(keyword: str, test: Callable[[Any], bool], kind: type, wanted: str) -> None:
        if keyword in options and not test(options[keyword]):
            raise kind(f"{label}: {keyword} must be {wanted}, not {options[keyword]!r}.")

    def among(*names: str) -> Callable[[Any], bool]:
        return lambda value: isinstance(value, str) and value in names

    def is_duration(value: Any) -> bool:
        return value is None or (_is_number(value, numbers.Real) and 0 < value < math.inf)

    for keyword in ("thread_safe", "calls_jax"):
        require(keyword, lambda value: value in (None, True, False), TypeError, "True or False")
    require("jax_jvp", lambda value: value is None or callable(value), TypeError, "a JAX function")
    require("device", among("host", "cpu", "cuda"), ValueError, '"host" or "cuda"')
    require("on_error", among("raise", "nan"), ValueError, '"raise" or "nan"')
    require("timeout", is_duration, ValueError, "a positive number of seconds")
    if not callable(options.get("batching")):
        wanted = f"one of {list(STRATEGIES)} or a function"
        require("batching", among(*STRATEGIES), ValueError, wanted)


def _features(codes: Codes, options: Mapping[str, Any]) -> set[str]:
    """What the op uses, in the words of `CONFLICTS`."""
    given = [
        by_platform(code, options.get("device", "host"))
        for code in codes.values()
        if code is not None
    ]
    values = {
        "inplace=True": options.get("inplace"),
        "residuals=object": options.get("residuals") is object,
        'on_error="nan"': options.get("on_error") == "nan",
        "an Autodiff": isinstance(options.get("autodiff"), Autodiff),
        "a function as batching=": callable(options.get("batching")),
        "an executor as workers=": isinstance(options.get("workers"), concurrent.futures.Executor),
        "a GPU kernel": any("cuda" in each for each in given),
        "compiled code": any(isinstance(code, Code) for code in codes.values()),
        "a dict of platforms": any(isinstance(code, Mapping) for code in codes.values()),
    }
    passed = {
        f"{key}=" for key, value in options.items() if value is not None and value is not False
    }
    return passed | {feature for feature, is_used in values.items() if is_used}


def _workers(definition: Definition, options: Mapping[str, Any]) -> Workers:
    workers, label = options["workers"], definition.label
    try:
        pool = _pool(1 if workers is None else workers, options["timeout"], label)
        if not pool.shares_memory:
            payload_of((definition.given_codes(), options.get("jacobian")))
    except Refusal as refusal:
        raise ValueError(f"{label} {refusal}") from None
    return Workers(pool, label, definition.locking, definition.activity)


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _pool(workers: int | concurrent.futures.Executor, timeout: float | None, label: str) -> Pool:
    if isinstance(workers, concurrent.futures.Executor):
        return ExecutorPool(workers)
    if not _is_number(workers, numbers.Integral):
        raise TypeError(
            f"{label}: workers must be a number of processes or a concurrent.futures.Executor, "
            f"not {workers!r}. For Dask, pass client.get_executor()."
        )
    if not (workers == -1 or 1 <= workers <= MAX_PROCESSES):
        raise ValueError(
            f"{label}: workers must be from 1 to {MAX_PROCESSES}, or -1 for one process on each "
            f"core, not {workers}. For more, pass a cluster's executor."
        )
    size = count_cores() if workers == -1 else int(workers)
    return ProcessPool(size, None if timeout is None else float(timeout))


def _warning_once() -> OnFailure:
    first_warning = threading.Lock()

    def warn(row: int, message: str) -> None:
        if first_warning.acquire(blocking=False):
            text = f"{message}\nThat row gives NaN. Later failures of this op do too, in silence."
            warnings.warn(text, FailedCallWarning, stacklevel=1)

    return warn
