"""All that touches the private interface of the wheel enzyme-ad. It runs as a script.

The wheel links bitcode, runs Enzyme, and compiles the result into its own process. It writes no
object file, but like every LLVM JIT it can show one to a debugger, and this script saves that.

    python wheel.py EXTENSION DESCRIPTOR BITCODE OBJECT LIBRARY...

DESCRIPTOR is the distance from the extension's entry point to `__jit_debug_descriptor`. The
libraries define the names that the code refers to, since the JIT insists on resolving them.
"""

import ctypes
import importlib.util
import os
import resource
import struct
import sys
from pathlib import Path

ENTRY_POINT, DESCRIPTOR = "PyInit_enzyme_call", "__jit_debug_descriptor"

# The wheel's preamble includes these, and has no standard library of its own.
_HEADERS = {
    "cstdint": "",
    "stdint.h": "",
    "tuple": "namespace std { using size_t = decltype(sizeof 0);\n"
    "template <class... T> constexpr int make_tuple(T...) { return 0; } }",
}


def main(extension: str, distance: str, bitcode: str, output: str, *libraries: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["ENABLE_GDBLISTENER"] = "1"
    handle = ctypes.CDLL(extension, os.RTLD_NOW)
    spec = importlib.util.spec_from_file_location("enzyme_call", extension)
    assert spec and spec.loader
    wheel = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(wheel)
    for library in libraries:
        ctypes.CDLL(library, os.RTLD_GLOBAL)

    folder = Path(output).parent
    for name, text in _HEADERS.items():
        (folder / name).write_text(text)
    options = (f"-I{folder}", "-w", "-Wno-linker-warnings", "-mlink-bitcode-file", bitcode)
    # It wants a function to call. Ours stay alive through a variable, which it does not hide.
    stub = ("template <class T> void nothing(T&) {}", "nothing", [("double", [1])], [])
    wheel.create_enzyme_kernel(
        *stub, options, wheel.ABI.Primal, wheel.Language.CPP, False, "", "cpu"
    )

    # The layouts are those of "JIT Compilation Interface" in GDB's manual.
    entry_point = ctypes.cast(handle[ENTRY_POINT], ctypes.c_void_p).value or 0
    _, _, first_entry = (ctypes.c_uint64 * 3).from_address(entry_point + int(distance))
    _, _, start, size = (ctypes.c_uint64 * 4).from_address(first_entry)
    Path(output).write_bytes(_unplaced(bytearray(ctypes.string_at(start, size))))


def _unplaced(elf: bytearray) -> bytearray:
    """Clears the address that the JIT has noted in each section's header."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count = struct.unpack_from("<HH", elf, 0x3A)
    for section in range(count):
        struct.pack_into("<Q", elf, table + section * size + 0x10, 0)
    return elf


if __name__ == "__main__":
    main(*sys.argv[1:])
