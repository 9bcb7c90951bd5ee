"""jaxbind/runtime.h through ctypes, so that one process can compare the runtime with jax.jit."""

import ctypes
import enum
import io
import json
import os
import weakref
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

BUILD = Path(__file__).parents[1] / "build"
PLUGIN = BUILD / "xla_cpu_pjrt.so"
LOSS = BUILD / "bundles" / "loss.jaxbind"

Status = enum.IntEnum(
    "Status", "OK BAD_ARGUMENT BAD_PLUGIN BAD_BUNDLE UNSUPPORTED RUN_FAILED INTERNAL", start=0
)
_TYPE = (
    ("dtype", ctypes.c_char_p),
    ("shape", ctypes.POINTER(ctypes.c_int64)),
    ("ndim", ctypes.c_size_t),
)


class Spec(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), *_TYPE, ("bytes", ctypes.c_size_t))


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), *_TYPE)


lib = ctypes.CDLL(BUILD / "libjaxbind_runtime.so")
lib.jaxbind_last_error.restype = ctypes.c_char_p
lib.jaxbind_run.argtypes = [ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_size_t] * 2]
for function in (lib.jaxbind_input, lib.jaxbind_output):
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.POINTER(Spec)


class Failure(Exception):
    """Its text is the status, a colon and the message."""


def check(status):
    if status != Status.OK:
        raise Failure(f"{Status(status).name}: {lib.jaxbind_last_error().decode(errors='replace')}")


def buffers(arrays):
    """Valid while the arrays live."""
    fields = [
        (a.ctypes.data, a.dtype.name.encode(), a.ctypes.shape_as(ctypes.c_int64), a.ndim)
        for a in arrays
    ]
    return (Buffer * len(arrays))(*fields)


class Program:
    def __init__(self, bundle, plugin=PLUGIN):
        self.handle = ctypes.c_void_p()
        plugin, out = os.fsencode(plugin), ctypes.byref(self.handle)
        if isinstance(bundle, bytes):
            check(lib.jaxbind_load_bytes(plugin, bundle, ctypes.c_size_t(len(bundle)), out))
        else:
            check(lib.jaxbind_load(plugin, os.fsencode(bundle), out))
        self.free = weakref.finalize(self, lib.jaxbind_free, self.handle)
        self.inputs = self._specs(lib.jaxbind_input, lib.jaxbind_input_count)
        self.outputs = self._specs(lib.jaxbind_output, lib.jaxbind_output_count)

    def _specs(self, spec_at, count):
        specs = [spec_at(self.handle, i).contents for i in range(count(self.handle))]
        return [(s.name.decode(), s.dtype.decode(), tuple(s.shape[: s.ndim])) for s in specs]

    def __call__(self, *args, out=None):
        args = [np.asarray(arg, order="C") for arg in args]
        if out is None:
            out = [np.empty(shape, jnp.dtype(dtype)) for _, dtype, shape in self.outputs]
        check(lib.jaxbind_run(self.handle, buffers(args), len(args), buffers(out), len(out)))
        return out


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(entries, compression=zipfile.ZIP_STORED):
    """A bundle whose checksums are right, whatever it holds."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_field(path, keys, value):
    """The bundle at `path`, with the value at `keys` in its manifest replaced."""
    entries = entries_of(path)
    parent = manifest = json.loads(entries["manifest.json"])
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    return packed(entries | {"manifest.json": json.dumps(manifest)})
