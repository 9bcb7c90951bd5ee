"""One real kernel in each language, differentiated."""

import ctypes
import importlib.util
import subprocess
import sysconfig

import numpy as np
import pytest
from support.native import KERNELS, STRICT, assert_is_wave, library, source_of
from support.ops import run
from support.requirements import require

import jaxbind
from jaxbind import native


def bound(module, convert=lambda kernel: kernel):
    f, jvp, vjp = (convert(getattr(module, name)) for name in ("wave", "wave_jvp", "wave_vjp"))
    return jaxbind.bind(f, jvp=jvp, vjp=vjp)


def build(compiler, *arguments, folder, name="libwave.so"):
    require(compiler)
    subprocess.run([compiler, *map(str, arguments), "-o", name], cwd=folder, check=True)
    return folder / name


@pytest.mark.extension
def test_c():
    assert_is_wave(bound(library("wave.c")))


def test_pybind11_capsules(tmp_path):
    require("pybind11")
    import pybind11

    headers = [f"-I{path}" for path in (pybind11.get_include(), sysconfig.get_path("include"))]
    flags = ["-shared", "-fPIC", "-std=c++17", f"-I{native.include_dir()}", *headers]
    file = build("c++", KERNELS / "wave_pybind11.cc", *flags, folder=tmp_path)
    spec = importlib.util.spec_from_file_location("wave_pybind11", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert_is_wave(bound(module, native.kernel))


def test_fortran(tmp_path):
    file = build("gfortran", KERNELS / "wave.f90", "-shared", "-fPIC", folder=tmp_path)
    assert_is_wave(bound(native.load(file)))


def test_rust(tmp_path):
    file = build("rustc", KERNELS / "wave.rs", "--crate-type=cdylib", folder=tmp_path)
    op = bound(native.load(file))
    assert_is_wave(op)
    with pytest.raises(RuntimeError, match="'wave' failed: wave needs float64"):
        run(op, np.float32(1), 1.0)


def test_ctypes_and_cffi_pointers(tmp_path):
    require("cffi")
    import cffi

    flags = ["-shared", "-fPIC", "-lm", f"-I{native.include_dir()}"]
    file = str(build("cc", KERNELS / "wave.c", *flags, folder=tmp_path))
    assert_is_wave(bound(ctypes.CDLL(file), native.kernel))
    ffi = cffi.FFI()
    ffi.cdef("int wave(void*); int wave_jvp(void*); int wave_vjp(void*);")
    opened = ffi.dlopen(file)
    op = bound(opened, native.kernel)
    assert_is_wave(op)
    with pytest.raises(TypeError, match="takes a ctypes or cffi function pointer"):
        native.kernel(ffi.new("int*"))


@pytest.mark.parametrize(
    ("language", "standard"), [("c", "-std=c99"), ("c++", "-std=c++11"), ("c++", "-std=c++20")]
)
def test_the_header_is_plain(language, standard):
    flags = [standard, "-pedantic", "-Wconversion", "-Wshadow", *STRICT]
    compiled = native.compile(KERNELS / "wave.c", language=language, flags=flags)
    assert jaxbind.bind(compiled.wave)(1.0, 2.0) == pytest.approx(2 * np.sin(1))


@pytest.mark.nvcc
def test_cuda_compiles_and_loads():
    source = "__global__ void fill(double* y) { *y = 1; }\n" + source_of(
        "launch",
        """
        if (call->device < 0) return jaxbind_fail(call, "launch needs a GPU");
        fill<<<1, 1, 0, (cudaStream_t)call->stream>>>((double*)call->out[0].data);
        return cudaGetLastError();
        """,
    )
    with pytest.raises(RuntimeError, match="launch needs a GPU"):
        run(jaxbind.bind(native.compile(source, language="cuda").launch), 1.0)
