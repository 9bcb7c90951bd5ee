"""Tells a library of derivatives what the global variables of the routine's own library hold.

A variable that the routine only reads is copied from there in each pass. One that it writes starts
as it was after `setup`, or as other routines have set it. What an earlier call has left in it could
make the routine skip work, such as a result that it remembers, and the derivative of that work
would be lost.
"""

import collections
import ctypes
import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from ..._kernels.role import Role
from .._external.library import Library
from .._routines.generating.wrapper import kernel_symbol
from .._routines.routine import Routine
from . import global_variables, kernel
from .global_variables import GlobalVariable

_in_use: dict[bytes, bytes] = {}  # another thread's pass may still read an earlier copy


class Start(NamedTuple):
    """passes.h's `Start`. A value may be the address and size of the library's own variable."""

    value: "bytes | Place" = b""
    elements: bytes = b""

    def copied(self) -> tuple[bytes, bytes]:
        return self.value.read() if isinstance(self.value, Place) else self.value, self.elements


class Place(NamedTuple):
    address: int
    size: int

    def read(self) -> bytes:
        return ctypes.string_at(self.address, self.size)


def connect(
    library: Library, role: Role, routine: Routine, variables: Sequence[GlobalVariable]
) -> list[Start]:
    """Fills in the library's `STARTS` and `ROUTINE`."""
    kernels = (ctypes.c_void_p * 2).from_address(library._address_of(kernel.ROUTINE) or 0)
    for by_columns in (False, True):
        kernels[by_columns] = routine._library._address_of(kernel_symbol(routine.tag, by_columns))
    if not variables:
        return []
    rows = ctypes.c_uint64 * 4 * len(variables)
    table = rows.from_address(
        library._address_of(kernel.suffixed(global_variables.TABLE, role)) or 0
    )
    targets = rows.from_address(library._address_of(kernel.STARTS) or 0)
    places, initials = _places(routine, variables), [Place(*row[2:]) for row in table]
    with routine.binding.after_setup():
        starts = list(map(_start, variables, places, initials))
    for start, target in zip(starts, targets):
        value = start.value if isinstance(start.value, Place) else _kept(start.value)
        target[:] = [*value, *_kept(start.elements)]
    return starts


def _kept(data: bytes) -> Place:
    address = ctypes.cast(_in_use.setdefault(data, data), ctypes.c_void_p).value  # type: ignore[arg-type]
    return Place(address if address and data else 0, len(data))


def _start(variable: GlobalVariable, place: Place | None, initial: Place) -> Start:
    if place is None:
        return Start()
    if variable.is_allocatable:
        return _allocated(place.read(), initial.read())
    if variable.has_pointers:  # the derivative can only follow those that it has set itself
        if any(place.read()):
            raise global_variables.pointer_refusal(variable)
        return Start()
    return Start(place.read() if variable.is_written else place)


def _allocated(descriptor: bytes, unallocated: bytes) -> Start:
    """Translates the descriptor of an allocatable array into flang's, and copies the elements."""
    (address,), (item_size,) = (
        struct.unpack_from("Q", *at) for at in ((descriptor,), (unallocated, 8))
    )
    if not address:
        return Start()
    if len(descriptor) == len(unallocated):  # the library is flang's too
        dims = list(struct.iter_unpack("3q", descriptor[24:]))
    else:  # gfortran has 40 bytes first, and then each dimension's stride and its two bounds
        bounds = struct.iter_unpack("3q", descriptor[40:])
        dims = [(low, max(high - low + 1, 0), stride * item_size) for stride, low, high in bounds]
    elements = ctypes.string_at(address, item_size * math.prod(extent for _, extent, _ in dims))
    value = unallocated[:24] + b"".join(struct.pack("3q", *dim) for dim in dims)
    return Start(value, elements or b"\0")


def _places(routine: Routine, variables: Sequence[GlobalVariable]) -> list[Place | None]:
    """Where the library has each variable. It is None if the name is missing or ambiguous."""
    symbols = collections.defaultdict[str, set[Place]](set)
    for each in routine.binding.state.variables:
        name = re.sub(r"\.\d+$", ".", each.symbol.partition("@")[0])
        symbols[name].add(Place(each.address, each.size))
    names = [each.symbol if each.symbol in symbols else _in_gcc(each.symbol) for each in variables]
    return [
        min(symbols[name]) if len(symbols[name]) == 1 == names.count(name) else None
        for name in names
    ]


def _in_gcc(symbol: str) -> str:
    """GCC's name for a variable, without the number that follows the dot in a local one's."""
    if in_module := re.fullmatch(r"_QM([a-z0-9_]+)E([a-z0-9_]+)", symbol):
        return f"__{in_module[1]}_MOD_{in_module[2]}"
    local = re.fullmatch(r"_Q.*E([a-z0-9_]+)|\w+\.([A-Za-z_]\w*)", symbol)
    return f"{local[1] or local[2]}." if local else symbol
