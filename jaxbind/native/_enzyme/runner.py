"""Runs a generated derivative on NumPy arrays, for the tests of its first call."""

import abc
import ctypes
import math
import time

import numpy as np

from ... import _extension
from ..._base.array_types import DTYPE_CODES, Arrays, ArrayType
from ..._kernels.layout import invoke
from ..._kernels.role import RESULTS, F, Role
from ..._kernels.spec import KernelSpec
from .._external import abi
from .._external.kwargs import native_kwargs
from .._external.library import Library
from . import kernel, library_state, trial_run, verification

_MAX_ELEMENTS = 1000  # an elementwise op is verified at no more elements than this
# A trial run may take this many seconds, plus this factor times the longest run so far.
_TIMEOUT_SECONDS, _TIMEOUT_FACTOR = 10, 1000


def point_of(address: int, is_elementwise: bool) -> list[np.ndarray]:
    """Copies of the arguments of the call at `address`."""
    call, point = abi.CallStruct.from_address(address), []
    for each in (abi.ArrayStruct * call.n_primals).from_address(call.args):
        array = np.empty(*abi.type_of(each))
        ctypes.memmove(array.ctypes.data, each.data, array.nbytes)
        point.append(array)
    if is_elementwise:
        chosen = slice(None, None, math.ceil(point[0].size / _MAX_ELEMENTS) or 1)
        point = [array[chosen] for array in point]
    return point


class Runner(verification.KernelRunner):
    """Runs the kernels in the code's own precision, each of them first in another process."""

    def __init__(
        self, spec: KernelSpec, library: Library, starts: list[library_state.Start]
    ) -> None:
        self._library, self._starts = library, starts
        self._spec = spec.replace(needed=(), elementwise=False, batch_axes=None)
        self._is_elementwise = spec.elementwise
        # These kernels take no locks, since the call that is being verified holds them already.
        self._traits = _extension.KernelTraits("it", [], False, [], "", False, [], "", None)
        self.diff_arguments, self.diff_results = spec.diff_arguments, spec.diff_results
        self._tried, self._seconds = {F}, 0.0

    @abc.abstractmethod
    def _own_kernel(self, spec: KernelSpec) -> _extension.Kernel:
        """That of the code itself."""

    @abc.abstractmethod
    def _signature(self, spec: KernelSpec) -> _extension.NativeSignature:
        """That of a derivative's kernel."""

    @abc.abstractmethod
    def _result_types(self, point: Arrays) -> list[ArrayType]: ...

    def run(self, role: Role, point: Arrays, seeds: Arrays) -> tuple[Arrays, Arrays]:
        spec = self._spec.replace(role=role, n_results=0 if role == F else self._spec.n_results)
        values = [np.empty(*each) for each in self._result_types(point)]
        # A kernel that takes the results reads only their shapes here.
        args = [*point, *values[: spec.n_results], *seeds]
        if role == F:
            built, out = self._own_kernel(spec), []
        else:
            address = self._library._address_of(kernel.symbol(role, spec.column_major)) or 0
            built = _extension.native_kernel(self._traits, self._signature(spec), address, None)
            like = [values[k] for k in spec.diff_results]
            if self._is_elementwise:  # its kernel writes a derivative for the integers too
                like = values
            elif role.open_slot != RESULTS:
                like = [point[i] for i in spec.diff_arguments]
            out = [np.empty(array.shape, array.dtype) for array in like]
        if role not in self._tried:
            self._try_in_subprocess(spec, args, [*out, *values])
            self._tried.add(role)
        start = time.perf_counter()
        invoke(built, args, [*out, *values])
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
