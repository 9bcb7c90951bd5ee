"""All that touches the private interface of the wheel enzyme-ad. It runs as a script.

The wheel links bitcode, runs Enzyme, and compiles the result into its own process. It writes no
object file, but like every LLVM JIT it can show one to a debugger, and this script saves that.

    python wheel.py EXTENSION PLACES SETTINGS BITCODE OBJECT LIBRARY...

PLACES has the addresses of `SYMBOLS` in the extension's file, which exports only the first.
SETTINGS are Enzyme's options. The libraries define the names that the code refers to, since the
JIT insists on resolving them.
"""

import ctypes
import importlib.util
import os
import resource
import struct
import sys
from pathlib import Path

SYMBOLS = (
    "PyInit_enzyme_call",
    "__jit_debug_descriptor",
    "_ZN4llvm2cl23ParseCommandLineOptionsEiPKPKcNS_9StringRefEPNS_11raw_ostreamEPNS_3vfs10File"
    "SystemES2_",
)

# The wheel's preamble includes these, and has no standard library of its own.
_HEADERS = {
    "cstdint": "",
    "stdint.h": "",
    "tuple": "namespace std { using size_t = decltype(sizeof 0);\n"
    "template <class... T> constexpr int make_tuple(T...) { return 0; } }",
}


def main(
    extension: str, places: str, settings: str, bitcode: str, output: str, *libraries: str
) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["ENABLE_GDBLISTENER"] = "1"
    handle = ctypes.CDLL(extension, os.RTLD_NOW)
    spec = importlib.util.spec_from_file_location("enzyme_call", extension)
    assert spec and spec.loader
    wheel = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(wheel)
    offsets = [int(place, 16) for place in places.split()]
    base = (ctypes.cast(handle[SYMBOLS[0]], ctypes.c_void_p).value or 0) - offsets[0]
    _, descriptor, parse_options = (base + offset for offset in offsets)
    words = ["enzyme", *settings.split()]
    argv = (ctypes.c_char_p * len(words))(*map(str.encode, words))
    parameters = (ctypes.c_int, *[ctypes.c_void_p] * 7)
    ctypes.CFUNCTYPE(ctypes.c_bool, *parameters)(parse_options)(len(argv), argv, *[None] * 6)
    for library in libraries:
        ctypes.CDLL(library, os.RTLD_GLOBAL)

    folder = Path(output).parent
    for name, text in _HEADERS.items():
        (folder / name).write_text(text)
    options = (f"-I{folder}", "-w", "-Wno-linker-warnings", "-mlink-bitcode-file", bitcode)
    # The wheel insists on an entry function, so it gets an empty one. Our functions survive its
    # optimisation because an exported variable points to them.
    stub = ("template <class T> void nothing(T&) {}", "nothing", [("double", [1])], list[object]())
    wheel.create_enzyme_kernel(
        *stub, options, wheel.ABI.Primal, wheel.Language.CPP, False, "", "cpu"
    )

    # The layouts are those of "JIT Compilation Interface" in GDB's manual.
    _, _, first_entry = (ctypes.c_uint64 * 3).from_address(descriptor)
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
