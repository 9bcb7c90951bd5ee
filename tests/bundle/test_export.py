"""What jaxbind.export writes and refuses. runtime/tests runs the bundles."""

import ctypes
import json
import os
import platform
import shutil
import zipfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from support.requirements import require

import jaxbind

X = np.arange(3.0)
SOURCE = """
#include <jaxbind/kernel.h>
JAXBIND_KERNEL(copy) {
  memcpy(call->out[0].data, call->args[0].data, 8 * jaxbind_size(&call->out[0]));
  return 0;
}
"""


@pytest.fixture(scope="module")
def lib():
    return jaxbind.native.compile(SOURCE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jaxbind"


def read(path, name="manifest.json"):
    with zipfile.ZipFile(path) as archive:
        content = archive.read(name)
    return json.loads(content) if name.endswith(".json") else content


def program_text(path):
    with mlir.make_ir_context() as context:
        code = read(path, read(path)["program"])
        return str(stablehlo.deserialize_portable_artifact(context, code))


def test_leaves_are_named_after_parameters_and_paths(path):
    def model(params, x, *rest):
        return {"y": params["w"] @ x, "n": [rest[0]]}

    params = {"w": jax.ShapeDtypeStruct((2, 3), np.float32), "b": None}
    jaxbind.export(model, params, X, True, path=path)
    manifest = read(path)
    assert [tuple(array.values()) for array in manifest["inputs"] + manifest["outputs"]] == [
        ("params['w']", "float32", [2, 3]),
        ("x", "float64", [3]),
        ("args[0]", "bool", []),
        ("result['n'][0]", "bool", []),
        ("result['y']", "float64", [2]),
    ]
    assert (manifest["format"], manifest["target"], manifest["kernels"]) == (1, None, [])


def test_a_python_scalar_promotes_as_under_jit(path):
    args = (X.astype(np.float32), 2.0)
    jaxbind.export(jnp.divide, *args, path=path)
    assert read(path)["outputs"][0]["dtype"] == jax.jit(jnp.divide)(*args).dtype == "float32"


def test_a_gradient_brings_its_kernels_and_one_copy_of_their_library(lib, path):
    op = jaxbind.linear(lib.copy, transpose=lib.copy, thread_safe=True)
    jaxbind.export(jax.vmap(jax.grad(lambda x: op(x, k=2) @ x)), np.ones((2, 3)), path=path)
    kernels = read(path)["kernels"]
    assert [(k["op"], k["role"], k["symbol"], k["thread_safe"]) for k in kernels] == [
        ("copy", "f", "copy", True),
        ("copy", "transpose", "copy", True),
    ]
    (library,) = {kernel["library"] for kernel in kernels}
    assert read(path, library) == Path(lib.copy._origin.path).read_bytes()
    assert read(path, kernels[0]["kwargs"][0]["data"]) == np.int64(2).tobytes()


def test_exporting_and_jit_do_not_share_lowerings(lib, path):
    jitted = jax.jit(jaxbind.bind(lib.copy))
    contents = set()
    for _ in range(2):
        jaxbind.export(jitted, X, path=path)
        contents.add(path.read_bytes())
        assert 'kernel = "0"' in program_text(path)
        np.testing.assert_array_equal(jitted(X), X)
    assert len(contents) == 1


def test_the_program_names_no_source_file(path):
    jaxbind.export(lambda x: -x, X, path=path)
    assert Path(__file__).name.encode() not in path.read_bytes()


def test_linear_algebra_does_without_lapack(path):
    jaxbind.export(jnp.linalg.cholesky, np.eye(3), path=path)
    assert "stablehlo.cholesky" in program_text(path)


def test_only_the_kernels_that_run_must_be_native(lib, path):
    op = jaxbind.linear(lib.copy, transpose=np.copy, name="half native")
    jaxbind.export(op, X, path=path)
    with pytest.raises(ValueError, match=r"'half native'.* transpose is a Python function"):
        jaxbind.export(jax.grad(lambda x: op(x).sum()), X, path=path)


def made_at_run_time():
    return jaxbind.native.kernel(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda call: 0))


def with_numba(lib):
    require("numba")
    return jaxbind.bind(jaxbind.native.numba(lambda out, args: None), name="mine")


REFUSED = {
    "'mine'.* f is a Python function": lambda lib: jaxbind.bind(np.sin, name="mine"),
    "'sin'.* f is a Python function": lambda lib: jaxbind.elementwise(np.sin),
    "'made'.* no kernel that": lambda lib: jaxbind.bind(made_at_run_time(), name="made"),
    "'mine'.* no kernel that": with_numba,
    "'copy'.* finite differences": lambda lib: jax.jacfwd(
        jaxbind.bind(lib.copy, finite_differences=True)
    ),
    "'their_target'": lambda lib: jaxbind.bind(jaxbind.native.ffi_target("their_target")),
    "callback'. A callback runs Python": lambda lib: partial(jax.pure_callback, np.sin, X),
    "remove jax.debug.print": lambda lib: lambda x: (jax.debug.print("{}", x), x)[1],
    "'lapack_dgeev_ffi'": lambda lib: lambda x: jnp.linalg.eigvals(jnp.outer(x, x)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_needs_python_is_refused_by_name_with_the_remedy(lib, path, message):
    with pytest.raises(ValueError, match=rf"{message}.*jaxbind\.native\.compile"):
        jaxbind.export(REFUSED[message](lib), X, path=path)
    assert not any(path.parent.iterdir())


def test_a_kernel_in_a_python_extension_is_refused(path):
    lib = jaxbind.native.compile(SOURCE + "void* PyInit_mine(void) { return 0; }")
    with pytest.raises(ValueError, match=r"'copy'.* needs Python.* library of its own"):
        jaxbind.export(jaxbind.bind(lib.copy), X, path=path)


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_library_that_has_changed_on_disk_is_refused(lib, path, is_rebuilt):
    file = Path(shutil.copy(lib.copy._origin.path, path.with_name("libmine.so")))
    op = jaxbind.bind(jaxbind.native.load(file).copy)
    content = file.read_bytes()
    file.unlink()
    if is_rebuilt:
        file.write_bytes(content + b"newer")
    with pytest.raises(ValueError, match=r"libmine.so', which has changed.* Restart"):
        jaxbind.export(op, X, path=path)


def sharded(x):
    mesh = jax.make_mesh((3,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:3])
    return jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("rows")))


@pytest.mark.parametrize(
    ("fn", "make_argument", "error", "message"),
    [
        (3, lambda: X, TypeError, "takes a function"),
        (lambda x: x, lambda: "text", TypeError, "x = 'text'.* functools.partial"),
        (lambda x: x, lambda: jax.random.key(0), TypeError, "x, a PRNG key.*key_data"),
        (lambda x: x.astype(jnp.int4), lambda: X, TypeError, "result, of dtype int4"),
        (lambda x: None, lambda: X, ValueError, "returns no array"),
        (sharded, lambda: X, ValueError, "sharded over 3 devices"),
        (
            lambda x: x,
            lambda: jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32),
            ValueError,
            "shapes are fixed",
        ),
    ],
)
def test_bad_signatures(path, fn, make_argument, error, message):
    with pytest.raises(error, match=message):
        jaxbind.export(fn, make_argument(), path=path)


def test_bad_paths(path):
    with pytest.raises(FileNotFoundError, match="Create its folder"):
        jaxbind.export(jnp.sin, X, path=path / "model")
    with pytest.raises(OSError, match="not a file"):
        jaxbind.export(jnp.sin, X, path=path.parent)


def test_a_failed_write_leaves_the_old_bundle_alone(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left"):
        jaxbind.export(jnp.sin, X, path=path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_an_operation_newer_than_the_format_is_refused(path, monkeypatch):
    monkeypatch.setattr(jaxbind._export.program, "STABLEHLO_VERSION", "1.0.0")  # it has no tan
    with pytest.raises(ValueError, match=r"StableHLO 1\.0\.0.* cannot express"):
        jaxbind.export(jnp.tan, X, path=path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the runtime is for x86-64")
def test_the_cpu_features_of_the_kernels_are_recorded(path):
    def manifest(kernel):
        jaxbind.export(jaxbind.bind(kernel), X, path=path)
        return read(path)

    plain = manifest(jaxbind.native.compile(SOURCE, flags=["-march=x86-64"]).copy)
    assert plain["format"] == 1 and "cpu_features" not in plain
    for _ in range(2):  # the second comes from the cache
        newer = manifest(jaxbind.native.compile(SOURCE, flags=["-march=core2", "-mpopcnt"]).copy)
        assert (newer["format"], newer["cpu_features"]) == (2, ["popcnt", "sse3", "ssse3"])
    require("gfortran")
    twice = "subroutine twice(x)\nreal(8), intent(inout) :: x(3)\nx = 2 * x\nend"
    routine = jaxbind.native.routine(twice, "twice", language="fortran", flags=["-march=core2"])
    assert manifest(routine)["cpu_features"] == ["sse3", "ssse3"]
