"""Runs one call of a generated kernel in another process, where a crash or a hang does no harm.

That process runs this file as a script, with the standard library alone.
"""

import ctypes
import math
import pickle
import resource
import signal
import struct
import subprocess
import sys
from collections.abc import Sequence

Array = tuple[int, tuple[int, ...], bytes]  # the dtype's code, the shape and the data


def run(
    location: tuple[str, str],
    args: Sequence[Array],
    n_primals: int,
    out: Sequence[Array],
    kwargs: dict[str, Array],
    starts: Sequence[tuple[bytes, bytes]],
    seconds: float,
) -> str:
    """Returns what went wrong, or "". `location` is the kernel's library and its symbol.

    `starts` are those of its global variables: see library_state.py.
    """
    limit = math.ceil(seconds)
    call = pickle.dumps((location, args, n_primals, out, kwargs, starts, limit))
    done = subprocess.run([sys.executable, "-I", "-S", __file__], input=call, capture_output=True)
    if done.returncode == -signal.SIGXCPU:
        return f"had not finished after {limit} s"
    if done.returncode < 0:
        return f"crashed ({signal.strsignal(-done.returncode)})"
    return f"could not run: {done.stderr.decode(errors='replace')}" if done.returncode else ""


def _main() -> None:
    (library, symbol), args, n_primals, out, kwargs, starts, limit = pickle.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CPU, (limit if most < 0 else min(limit, most), most))
    kept = []

    def at(data: bytes) -> int:
        kept.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(kept[-1])

    # The layouts are those of jaxbind/kernel.h.
    def array(dtype: int, shape: Sequence[int], data: bytes) -> bytes:
        extents = at(struct.pack(f"{len(shape)}q", *shape))
        return struct.pack("3P4i", at(data), extents, 0, dtype, len(shape), 0, 1)

    tables = [b"".join(array(*each) for each in group) for group in (args, out)]
    tables += [b"".join(struct.pack("P", at(k.encode())) + array(*v) for k, v in kwargs.items())]
    fail = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)  # the real call will say why
    counts = (len(args), len(out), len(kwargs), n_primals, 0, len(args) - n_primals)
    pointers = (*map(at, tables), 0, ctypes.cast(fail, ctypes.c_void_p).value)
    call = at(struct.pack("8i5P", 1, *counts, -1, *pointers))
    loaded = ctypes.CDLL(library)
    places = [
        word for pair in starts for data in pair for word in (len(data) and at(data), len(data))
    ]
    (ctypes.c_uint64 * len(places)).in_dll(loaded, "jaxbind_starts")[:] = [*places]
    loaded[symbol](ctypes.c_void_p(call))


if __name__ == "__main__":
    _main()
