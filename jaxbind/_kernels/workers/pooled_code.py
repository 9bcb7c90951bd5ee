"""The code that hands a call's rows to a pool, in place of the op's own code."""

import contextlib
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _extension
from ..._base.array_types import Arrays
from ..._base.errors import Refusal
from ..._base.extras import require
from ..activity import Activity, is_watched
from ..code import BuildsAhead, Code, OnFailure, Ranked
from ..dispatching import dispatching_kernel
from ..layout import invoke
from ..locking import Locking
from ..python.python_code import Copies, PythonCall, PythonCode
from ..spec import KernelSpec
from .batch import Batch, History, PackedJob
from .job import Job
from .module_variables.search import reachable_variables
from .module_variables.variable import ModuleVariable
from .payloads import SMALL_BYTES, Payload
from .pickling import Reference, one_delivery
from .pool import Pool
from .pytrees import with_registrations

_MAX_VALUE_BYTES = 1 << 20


class Workers:
    """An op's pool of workers, with what all the jobs of that op have in common."""

    def __init__(self, pool: Pool, label: str, locking: Locking, activity: Activity) -> None:
        self.activity = activity
        self.pool, self._label, self._locking, self._op_id = pool, label, locking, uuid.uuid4().hex

    def job(self, code: Code, spec: KernelSpec, with_markers: bool, gives_nan: bool) -> Job:
        label, row = spec.label(self._label), spec.replace(n_levels=0)
        return Job(code, row, label, self._op_id, self._locking, with_markers, gives_nan)

    @one_delivery()
    def pack(self, job: Job) -> PackedJob:
        if self.pool.shares_memory:
            return PackedJob(job, [])
        references: list[Reference] = []
        trees = (job.spec.argument_tree, job.spec.output_tree)
        payload = payload_of(with_registrations(job, *trees), references)
        # A large variable has a payload to itself, so that it need not travel when another changes.
        groups: dict[object, list[ModuleVariable]] = {}
        for each in reachable_variables(references):
            is_large = len(each.data or b"") > SMALL_BYTES
            groups.setdefault(is_large and each.place, []).append(each)
        return PackedJob(payload, [Payload.of(group) for group in groups.values()])

    def evaluate(self, function: Callable[[Arrays], Any], args: Arrays, spec: KernelSpec) -> Any:
        """`function(args)` in a worker, for a small value. Raises RuntimeError if it fails."""
        pickled = np.empty(_MAX_VALUE_BYTES, np.uint8)
        invoke(PooledCode(_Pickling(function), self).kernel(spec, False, None), args, [pickled])
        return pickle.loads(pickled.data)


def payload_of(code: object, references: list[Reference] | None = None) -> Payload:
    require("cloudpickle", "workers")
    try:
        return Payload.of(code, references)
    except Exception as error:  # objects refuse to be pickled with every kind of error
        raise Refusal(
            f"cannot be sent to its workers ({type(error).__name__}: {error}). Its functions, its "
            "kwargs and all that they refer to must be picklable. Make such an object inside the "
            "function, or in a module that the workers import."
        ) from None


class PooledCode(Code):
    takes_all_rows = True

    def __init__(self, code: Code, workers: Workers) -> None:
        self.name, self._code, self._workers = code.name, code, workers

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if isinstance(self._code, BuildsAhead):
            self._code.build_ahead(spec)
        self._workers.pack(self._workers.job(self._code, spec, True, False))

    def build(self, traits: _extension.KernelTraits, spec: KernelSpec) -> _extension.Kernel:
        return self.kernel(spec, True, None)

    def kernel(
        self, spec: KernelSpec, with_markers: bool, on_failure: OnFailure | None
    ) -> _extension.Kernel:
        workers, pool, history = self._workers, self._workers.pool, History()
        job = workers.job(self._code, spec, with_markers, on_failure is not None)
        is_grouped = spec.role.order and self._code.works_once_per_point
        n_point_operands = spec.seed_starts[0] if is_grouped else None

        def run(out: Arrays, args: Arrays) -> None:
            # Packed anew each time, since a function may read globals that have changed.
            sent, environment = workers.pack(job), pool.environment()
            options = (spec.n_levels, n_point_operands, on_failure, history, environment)
            counters = (
                workers.activity.counters(spec.role) if is_watched() else _extension.Counters()
            )
            with contextlib.closing(Batch(job, sent, out, args, *options, counters)) as batch:
                pool.run(batch)

        return dispatching_kernel(job.label, spec, run)


class _Pickling(PythonCode):
    """Writes a function's value into an array of bytes."""

    name = "trial"

    def __init__(self, function: Callable[[Arrays], Any]) -> None:
        self._function = function

    def python_call(self, spec: KernelSpec) -> PythonCall:
        return PythonCall(_write_pickle, self._function, copies=Copies.ALL)


def _write_pickle(out: Arrays, args: Arrays, function: Callable[[Arrays], Any]) -> None:
    data = require("cloudpickle", "workers").dumps(function(args))
    out[0][: len(data)] = np.frombuffer(data, np.uint8)
