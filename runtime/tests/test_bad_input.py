"""Every failure is a status and a message."""

import ctypes
import json
import os
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import c_api
import numpy as np
import pytest
from c_api import BUILD, LOSS, Failure, Program, buffers, check, entries_of, packed, with_field

import jaxbind

X = np.ones(4)


@pytest.fixture(scope="module")
def loss():
    return Program(LOSS)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], r"has 1 inputs \(x\), but got 0"),
        ([X, X], "but got 2"),
        ([X.astype(np.int64)], r"input 0 \('x'\) must be float64\[4\], not int64\[4\]"),
        ([X[:3]], r"not float64\[3\]"),
        ([X.reshape(4, 1)], r"not float64\[4,1\]"),
        ([1.0], r"not float64\[\]"),
    ],
)
def test_wrong_inputs(loss, args, message):
    with pytest.raises(Failure, match=f"BAD_ARGUMENT: .*{message}"):
        loss(*args)


def test_wrong_outputs(loss):
    with pytest.raises(Failure, match=r"BAD_ARGUMENT: .*2 outputs .* but got 1"):
        loss(X, out=[np.empty(())])
    with pytest.raises(Failure, match=r"BAD_ARGUMENT: The output 1 .* not float64\[3\]"):
        loss(X, out=[np.empty(()), np.empty(3)])


def test_null_pointers(loss):
    lib, handle = c_api.lib, ctypes.c_void_p()
    out = [np.empty(()), np.empty(4)]

    def without(field):
        inputs = buffers([X])
        setattr(inputs[0], field, None)
        return inputs

    for function, *args in [
        (lib.jaxbind_load, None, b"bundle", ctypes.byref(handle)),
        (lib.jaxbind_load, b"plugin", None, ctypes.byref(handle)),
        (lib.jaxbind_load, b"plugin", b"bundle", None),
        (lib.jaxbind_run, None, buffers([X]), 1, buffers(out), 2),
        (lib.jaxbind_run, loss.handle, None, 1, buffers(out), 2),
        (lib.jaxbind_run, loss.handle, buffers([X]), 1, None, 2),
        *[
            (lib.jaxbind_run, loss.handle, without(field), 1, buffers(out), 2)
            for field in ("data", "dtype", "shape")
        ],
    ]:
        with pytest.raises(Failure, match=r"BAD_ARGUMENT: .*NULL"):
            check(function(*args))
    assert not (lib.jaxbind_input(loss.handle, 1) or lib.jaxbind_output(None, 0))
    lib.jaxbind_free(None)


def test_a_failing_kernel_leaves_the_outputs_and_the_program_intact(loss):
    before = loss(X)
    out = [array.copy() for array in before]
    with pytest.raises(Failure, match="RUN_FAILED: jaxbind op 'softplus' failed: softplus got a"):
        loss(X * np.nan, out=out)
    np.testing.assert_equal([out, loss(X)], [before, before])


def test_each_thread_has_its_own_last_error(loss):
    with pytest.raises(Failure):
        loss()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(c_api.lib.jaxbind_last_error).result() == b""


def test_an_unwritten_output(lib, exported):
    with pytest.raises(Failure, match=r"RUN_FAILED: jaxbind op 'lazy' .*must fill every element"):
        exported(jaxbind.bind(lib.lazy), X)(X)


def test_a_kernel_that_throws(exported):
    source = """
        #include <jaxbind/kernel.h>
        #include <stdexcept>
        JAXBIND_KERNEL(thrower) { throw std::runtime_error("no luck"); }
    """
    op = jaxbind.bind(jaxbind.native.compile(source, language="c++").thrower)
    with pytest.raises(Failure, match=r"RUN_FAILED: .*threw a C\+\+ exception: no luck"):
        exported(op, X)(X)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (BUILD / "missing.so", "Cannot load the plugin: .*missing.so"),
        (LOSS, "Cannot load the plugin"),
        (BUILD / "libjaxbind_runtime.so", "is not a PJRT plugin"),
    ],
)
def test_bad_plugins(plugin, message):
    with pytest.raises(Failure, match=f"BAD_PLUGIN: .*{message}"):
        Program(LOSS, plugin)


def test_paths_that_are_no_bundle(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "truncated").write_bytes(LOSS.read_bytes()[:-1])
    for path in [tmp_path, tmp_path / "missing", *tmp_path.iterdir(), c_api.PLUGIN]:
        with pytest.raises(Failure, match="BAD_BUNDLE"):
            Program(path)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["format"], 3, "UNSUPPORTED: .*format 3.*Upgrade the runtime"),
        (["format"], 2, "BAD_BUNDLE: .*cpu_features"),
        (["target"], "linux-riscv64", "UNSUPPORTED: .*built for linux-riscv64"),
        (["program"], "../program", "BAD_BUNDLE: .*points outside"),
        (["kernels", 0, "library"], "/kernels.so", "BAD_BUNDLE: .*points outside"),
        (["kernels", 0, "kwargs", 0, "data"], "a/../../b", "BAD_BUNDLE: .*points outside"),
        (["kernels", 0, "library"], "libm.so.6", "BAD_BUNDLE: .*lacks 'libm.so.6'"),
        (["kernels", 0, "library"], "manifest.json", "UNSUPPORTED: Cannot load the library"),
        (["kernels", 0, "symbol"], "absent", "BAD_BUNDLE: .*lacks the kernel 'absent'"),
        (["kernels", 0, "kwargs", 0, "shape"], [2], "BAD_BUNDLE: .*kwarg 'beta'"),
        (["kernels"], [], "RUN_FAILED: .*lacks one of its kernels"),
        (["program"], "manifest.json", "UNSUPPORTED: .*cannot compile"),
        (["inputs", 0, "shape"], [2**40, 2**40], "BAD_BUNDLE: .*too large"),
        (["outputs", 1, "shape"], [5], r"BAD_BUNDLE: .*differ in the type of 'result\[1\]'"),
        (["outputs", 1, "dtype"], "int64", "BAD_BUNDLE: .*differ in the type"),
        (["outputs"], [], "BAD_BUNDLE: .*number of outputs"),
    ],
)
def test_bad_manifests(keys, value, message):
    with pytest.raises(Failure, match=message):
        Program(with_field(LOSS, keys, value))(X)


def test_kernels_built_for_a_cpu(exported):
    source = """
        #include <jaxbind/kernel.h>
        JAXBIND_KERNEL(copy) { memcpy(call->out[0].data, call->args[0].data, 32); return 0; }
    """

    def built_with(*flags):
        return exported(jaxbind.bind(jaxbind.native.compile(source, flags=flags).copy), X)

    np.testing.assert_equal(built_with("-march=native")(X), [X])
    # No CPU has both: AMD dropped XOP before it took up AVX-512.
    with pytest.raises(Failure, match=r"UNSUPPORTED: .*a CPU with .*(avx512f|xop).*this one lacks"):
        built_with("-mxop", "-mavx512f")


def test_a_cpu_feature_that_the_runtime_does_not_know():
    entries = entries_of(LOSS)
    manifest = json.loads(entries["manifest.json"]) | {"format": 2, "cpu_features": ["avx1024"]}
    with pytest.raises(Failure, match=r"UNSUPPORTED: .*'avx1024', which this runtime cannot"):
        Program(packed(entries | {"manifest.json": json.dumps(manifest)}))


def test_bad_archives():
    entries = entries_of(LOSS)
    for bundle, message in [
        (packed(entries | {"../outside": b""}), "points outside"),
        (packed(entries, zipfile.ZIP_DEFLATED), "is compressed"),
        (packed(entries | {"manifest.json": "[" * 10**6 + "]" * 10**6}), "manifest is not valid"),
        (LOSS.read_bytes().replace(b"softplus got", b"softplus GOT"), "checksum"),
    ]:
        with pytest.raises(Failure, match=f"BAD_BUNDLE: .*{message}"):
            Program(bundle)


def test_a_library_whose_dependency_is_missing(tmp_path):
    dependency = tmp_path / "libdependency.so"
    build = ["cc", "-shared", "-x", "c", "-", "-o", dependency]
    subprocess.run(build, input=b"int status(void) { return 0; }", check=True)
    source = "#include <jaxbind/kernel.h>\nint status(void); JAXBIND_KERNEL(f) { return status(); }"
    op = jaxbind.bind(jaxbind.native.compile(source, libraries=[str(dependency)]).f)
    jaxbind.export(op, X, path=tmp_path / "dot.jaxbind")
    dependency.unlink()
    # In another process, since this one has the dependency loaded.
    done = subprocess.run(
        [BUILD / "example", c_api.PLUGIN, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "libdependency.so: cannot open shared object file" in done.stderr


def test_the_library_links_no_python_and_exports_only_its_header():
    library = BUILD / "libjaxbind_runtime.so"
    assert "libpython" not in subprocess.check_output(["ldd", library, c_api.PLUGIN], text=True)
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True).split()
    header = (BUILD.parent / "include/jaxbind/runtime.h").read_text()
    assert symbols and all(f" {symbol}(" in header for symbol in symbols)
