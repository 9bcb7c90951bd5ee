"""Generates the C function that unpacks a jaxbind_call for a Numba function. Imports Numba."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from .abi import ArrayStruct, CallStruct, Kind, KwargStruct
from .numba_signature import Specialisation

Expression = tuple[str, Any]  # its source text and its Numba type


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def _read_only(_: Any, array: Any) -> Any:
    """Gives an array a read-only type. It must come from `carray`, and so not be refcounted."""
    return array.copy(readonly=True)(array), lambda context, builder, signature, values: values[0]


@intrinsic
def _present(_: Any, optional: Any) -> Any:
    """Unwraps an optional value. Numba's implicit conversion raises if it is None."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, optional.type, values[0])
        return values[0]

    return optional.type(optional.type), generate


class _WrongShape(Exception):
    """Its arguments are the result's index, its shape, and the shape that it should have."""


_WIDTH = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # a result may become a wider kind of number

_RUNTIME = {
    "carray": numba.carray,
    "pointer": _pointer,
    "read_only": _read_only,
    "present": _present,
    "np": np,
    "WrongShape": _WrongShape,
    "CALL": np.dtype(CallStruct),
    "ARRAY": np.dtype(ArrayStruct),
    "KWARG": np.dtype(KwargStruct),
}


class Entry:
    """One compiled signature of a function. Raises TypeError if there can be none."""

    def __init__(self, dispatcher: Any, signature: Specialisation) -> None:
        writer = EntryWriter(dispatcher, signature)
        exec(writer.text(), writer.names)
        run = self._run = numba.njit(types.void(types.uintp))(writer.names["run"])

        # An exception that leaves a cfunc is only printed, and the call seems to succeed.
        def enter(call: int) -> int:
            try:
                run(call)
            except Exception:
                return 1
            return 0

        self._enter = numba.cfunc(types.intc(types.uintp))(enter)
        self.address = self._enter.address or 0

    def failure_of(self, call: int) -> str:
        """Compiled code cannot read an exception, so this repeats the call from Python."""
        try:
            self._run(call)
        except _WrongShape as error:
            return "result {} has the shape {}, but the op declares {}.".format(*error.args)
        except BaseException as error:
            return f"{type(error).__name__}: {error}"
        return "it raised an exception, which a second run did not repeat."


class EntryWriter:
    """Writes the Python source of the entry point.

    No text of the user's goes into it. The function and its constants are passed in `names`.
    """

    def __init__(self, dispatcher: Any, signature: Specialisation) -> None:
        self._dispatcher, self._signature = dispatcher, signature
        self._name = dispatcher.py_func.__name__
        self.names: dict[str, Any] = {**_RUNTIME, "f": dispatcher}
        self._lines = [
            "call = carray(pointer(address), 1, CALL)[0]",
            "args = carray(pointer(call.args), call.n_args, ARRAY)",
            "out = carray(pointer(call.out), call.n_out, ARRAY)",
            "kwargs = carray(pointer(call.kwargs), call.n_kwargs, KWARG)",
        ]

    def text(self) -> str:
        return "\n    ".join(["def run(address):", *self.body()])

    def body(self) -> list[str]:
        signature = self._signature
        arrays = [self._input(f"a{i}", f"args[{i}]", kind) for i, kind in enumerate(signature.args)]
        outputs = [self._array(f"o{i}", f"out[{i}]", kind) for i, kind in enumerate(signature.out)]
        if signature.fills_outputs:
            arrays += outputs
        kwargs = self._kwargs(len(arrays))
        if signature.fills_outputs:
            self._lines.append(self._call(arrays + kwargs)[0])
        elif not (signature.elementwise and self._loop_over_numbers(arrays, kwargs)):
            call, result = self._call(arrays + kwargs)
            self._lines += [f"result = {call}", *self._stores(result, signature.out, "()")]
        return self._lines

    def _locate(self, name: str, struct: str, rank: int) -> list[str]:
        """Defines `{name}_data`, the pointer to an array's elements, and returns its extents."""
        self._lines += [
            f"{name}_data = pointer({struct}.data)",
            f"sizes = carray(pointer({struct}.shape), {rank}, np.intp)",
        ]
        return [f"sizes[{axis}]" for axis in range(rank)]

    def _array(self, name: str, struct: str, kind: Kind) -> Expression:
        dtype, rank = kind
        if dtype.kind not in "biufc" or (dtype.kind == "f" and dtype.itemsize < 4):
            raise TypeError(f"Numba has no {dtype}. Convert the array to float32 with astype.")
        self.names[f"{name}_dtype"] = dtype
        sizes = "".join(f"{size}, " for size in self._locate(name, struct, rank))
        self._lines.append(f"{name} = carray({name}_data, ({sizes}), {name}_dtype)")
        return name, types.Array(numba.from_dtype(dtype), rank, "C")

    def _input(self, name: str, struct: str, kind: Kind) -> Expression:
        _, array = self._array(name, struct, kind)
        if array.ndim == 0:
            return f"{name}[()]", array.dtype
        return f"read_only({name})", array.copy(readonly=True)

    def _kwargs(self, n_arrays: int) -> list[Expression]:
        """The values of the parameters after the arrays, in order.

        Defaults are included, since Numba can pass keyword-only parameters only by position.
        """
        given = {
            name: self._input(f"k{index}", f"kwargs[{index}].value", kind)
            for name, index, kind in self._signature.kwargs
        }
        constants = dict(self._signature.constants)
        kwargs = []
        parameters = inspect.signature(self._dispatcher.py_func).parameters
        for i, (name, parameter) in enumerate(parameters.items()):
            if name in given:
                kwargs.append(given[name])
            elif name in constants or (i >= n_arrays and parameter.default is not parameter.empty):
                value = self.names[f"c{i}"] = constants.get(name, parameter.default)
                kwargs.append((f"c{i}", numba.typeof(value)))
        return kwargs

    def _call(self, arguments: list[Expression]) -> Expression:
        kinds, dispatcher = tuple(kind for _, kind in arguments), self._dispatcher
        try:
            typed = numba.typeof(dispatcher).get_call_type(dispatcher.typingctx, kinds, {})
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise TypeError(
                f"Numba could not compile {self._name}({', '.join(map(str, kinds))}). Arguments "
                f"are read-only, and a 0-d one is a number.\n{error}"
            ) from None
        return f"f({', '.join(text for text, _ in arguments)})", typed.return_type

    def _loop_over_numbers(self, arrays: list[Expression], kwargs: list[Expression]) -> bool:
        """Adds a loop that calls the function on each element. False if it cannot take numbers."""
        numbers = [(f"a{i}[i]", array.dtype) for i, (_, array) in enumerate(arrays)]
        try:
            call, result = self._call(numbers + kwargs)
            stores = list(self._stores(result, [(t, 0) for t, _ in self._signature.out], "i"))
        except TypeError:
            return False
        self._lines.append("for i in range(a0.size):")
        self._lines += [f"    {line}" for line in (f"result = {call}", *stores)]
        return True

    def _stores(self, result: Any, out: Sequence[Kind], index: str) -> Iterator[str]:
        leaves = list(_leaves("result", result))
        if len(leaves) != len(out):
            raise TypeError(
                f"{self._name} returns {result}, but the op has {len(out)} outputs. Return an "
                "array or a number for each, in a tuple."
            )
        for k, ((text, leaf), (dtype, rank)) in enumerate(zip(leaves, out)):
            if not self._signature.needed[k]:
                continue
            if isinstance(leaf, types.Optional):  # as in `x if needed[0] else None`
                yield f"r{k} = present({text})"
                text, leaf = f"r{k}", leaf.type
            is_array = isinstance(leaf, types.Array)
            element, part = leaf.dtype if is_array else types.unliteral(leaf), ""
            if (
                self._signature.gives_cotangents
                and dtype.kind == "f"
                and element in types.complex_domain
            ):
                element, part = element.underlying_float, ".real"
            if (
                not isinstance(element, types.Number | types.Boolean)
                or _WIDTH[as_dtype(element).kind] > _WIDTH[dtype.kind]
                or (leaf.ndim if is_array else 0) != rank
            ):
                raise TypeError(
                    f"{self._name} returns {leaf} as result {k}, but the op declares {dtype} of "
                    f"rank {rank}. Change the function, or the op's description of its results."
                )
            may_overflow = dtype.kind in "iu" and not np.can_cast(as_dtype(element), dtype)
            if rank == 0:
                value = f"{text}[()]{part}" if is_array else text + part
                yield from _assignment(f"o{k}[{index}]", value, may_overflow)
                continue
            yield f"if {text}.shape != o{k}.shape:"
            yield f"    raise WrongShape({k}, {text}.shape, o{k}.shape)"
            yield f"flat{k} = carray(o{k}_data, o{k}.size, o{k}.dtype)"
            # Far quicker to compile than an assignment to a slice.
            yield f"for j, value{k} in enumerate({text}.flat):"
            for line in _assignment(f"flat{k}[j]", f"value{k}{part}", may_overflow):
                yield f"    {line}"


def _assignment(target: str, value: str, may_overflow: bool) -> Iterator[str]:
    yield f"{target} = {value}"
    if may_overflow:
        yield f"if {target} != {value}:"
        yield "    raise OverflowError('a result does not fit its dtype: declare a wider one')"


def _leaves(text: str, result: Any) -> Iterator[Expression]:
    if isinstance(result, types.BaseTuple):
        for i, item in enumerate(cast(Any, result)):
            yield from _leaves(f"{text}[{i}]", item)
    else:
        yield text, result
