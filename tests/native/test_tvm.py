"""TVM-FFI functions: compiled ones, and Python ones that report what TVM's own code decodes."""

import ctypes
import gc
import pickle
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.native import KERNELS, assert_is_wave, runs_while_the_gil_is_held
from support.ops import assert_trees_close, run
from support.requirements import require

import jaxbind
from jaxbind import native

require("tvm_ffi")
import tvm_ffi  # noqa: E402
from tvm_ffi import libinfo  # noqa: E402

pytestmark = pytest.mark.extension


@pytest.fixture(scope="module")
def op(tmp_path_factory):
    file = tmp_path_factory.mktemp("tvm") / "libwave.so"
    headers = [f"-I{path}" for path in libinfo.include_paths()]
    flags = ["-std=c++17", "-shared", "-fPIC", *headers, "-o", file]
    subprocess.run(["c++", KERNELS / "wave_tvm.cc", *flags, libinfo.find_libtvm_ffi()], check=True)
    module = tvm_ffi.load_module(file, keep_module_alive=False)
    f, jvp, vjp = map(native.tvm, (module.wave, module.wave_jvp, module.wave_vjp))
    return jaxbind.bind(f, jvp=jvp, vjp=vjp, name="tvm wave")


def recording(seen, describe, **options):
    """An op whose one output is a byte, and whose function notes what it gets."""

    def function(*values):
        seen[:] = map(describe, values)
        output = values[-1 - len(options.get("kwargs", ()))]
        ctypes.memset(output.data_ptr(), 1, 1)

    return jaxbind.bind(native.tvm(tvm_ffi.convert(function), **options), out=np.int8(0))


def test_a_compiled_function_outlives_its_module_and_needs_no_gil(op):
    gc.collect()
    assert_is_wave(op)
    assert runs_while_the_gil_is_held(lambda x: op(x, x), 20_000)


def test_its_errors_arrive(op):
    with pytest.raises(RuntimeError, match="'tvm wave' failed: ValueError: wave needs float64"):
        run(op, np.float32(1), 1.0)
    with pytest.raises(RuntimeError, match=r"TypeError: Mismatched number of arguments"):
        run(op, 1.0)
    assert_trees_close(op(1.0, 1.0), np.sin(1.0))


def test_tensors_are_xlas_own_buffers():
    seen, x = [], jnp.ones((2, 3, 4))
    y = run(recording(seen, lambda t: (t.data_ptr(), t.shape, t.strides, str(t.device))), x)
    assert seen == [
        (x.unsafe_buffer_pointer(), (2, 3, 4), (12, 4, 1), "cpu:0"),
        (y.unsafe_buffer_pointer(), (), (), "cpu:0"),
    ]


def test_every_dtype():
    names = ["bool", "bfloat16", "float16", "float32", "float64"]
    names += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    names += [f"float8_{kind}" for kind in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz")]
    names += ["float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
    seen = []
    run(recording(seen, lambda t: str(t.dtype)), *(np.ones(2, getattr(jnp, n)) for n in names))
    assert seen[:-1] == names
    run(recording(seen, lambda t: np.from_dlpack(t).dtype), np.complex64(1), np.complex128(1))
    assert seen[:-1] == [np.complex64, np.complex128]


def test_kwargs_follow_the_outputs_in_the_listed_order():
    def plain(value):
        return np.from_dlpack(value).tolist() if isinstance(value, tvm_ffi.Tensor) else value

    seen = []
    op = recording(seen, plain, kwargs=["z", "y", "absent", "text", "flag", "table", "turn"])
    run(op, 1.0, turn=2j, table=[[1, 2]], flag=True, text="née", y=0.5, z=-3)
    assert seen[2:] == [-3, 0.5, None, "née", True, [[1, 2]], 2j]
    assert [type(seen[i]) for i in (2, 3, 6)] == [int, float, bool]
    with pytest.raises(TypeError, match=r"the kwarg 'other' has none.*'turn', 'other'\]"):
        op(1.0, other=1)


def test_a_kept_tensor_and_a_returned_result_are_errors():
    with pytest.raises(jax.errors.JaxRuntimeError, match="it kept a tensor"):
        run(recording([], lambda tensor: tensor), 1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="What it returns is ignored"):
        run(jaxbind.bind(native.tvm(tvm_ffi.convert(lambda x, y: x))), 1.0)


def test_bad_input():
    function = tvm_ffi.convert(lambda x, y: None)
    with pytest.raises(TypeError, match=r"takes a tvm_ffi\.Function"):
        native.tvm(np.sin)
    with pytest.raises(TypeError, match="kwargs must be a list of names"):
        native.tvm(function, kwargs="scale")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(native.tvm(function))
