"""What a C kernel is told, and where it can serve: with today's header and with the first."""

import gc
import pickle
import re
import subprocess
import weakref
from ctypes import CFUNCTYPE, c_int, c_void_p

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.native import KERNELS, assert_is_wave, library
from support.ops import assert_trees_close, forward_only, like_first, run

import jaxbind
from jaxbind import native

pytestmark = pytest.mark.extension

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(scope="module", params=["current header", "header of version 1"])
def lib(request, tmp_path_factory):
    if request.param == "current header":
        return library("interface.c")
    file = tmp_path_factory.mktemp("v1") / "libinterface.so"
    command = ["cc", "-shared", "-fPIC", f"-I{KERNELS / 'v1'}", KERNELS / "interface.c", "-o", file]
    subprocess.run(command, check=True)
    return native.load(file)


def told(f, /, *args, **kwargs):
    """The message of the kernel `describe`, which `f` must reach."""
    with pytest.raises(jax.errors.JaxRuntimeError) as error:
        run(f, *args, **kwargs)
    return re.search(r"groups=(.*);", str(error.value))[1].replace(" device=-1 stream=0", "", 1)


def in_place_of_batch(x, *, batch_axes):
    return ((x.shape, x.dtype, batch_axes[0][-1] if batch_axes else None),)


def test_every_dtype_has_its_code_in_the_first_header(lib):
    header = (KERNELS / "v1/jaxbind/kernel.h").read_text()
    codes = dict(re.findall(r"JAXBIND_([A-Z]+\d\w*|BOOL) = (\d+)", header))
    prefixes = {"BF": "bfloat", "F8": "float8_", "F": "float", "I": "int", "U": "uint"}
    prefixes |= {"C": "complex", "BOOL": "bool"}
    names = [re.sub("^(BOOL|BF|F8|[FIUC])", lambda m: prefixes[m[1]], name) for name in codes]
    arrays = [np.ones(1, getattr(jnp, name.lower())) for name in names]
    expected = " ".join(f"arg:{code}[1]" for code in codes.values())
    assert len(arrays) == 23
    assert told(forward_only(lib.describe), *arrays) == f"23,0,0 {expected} out:1[1]"


def test_the_groups_of_the_function_api(lib):
    op = jaxbind.bind(
        lambda n, p: (p["a"], np.ones(2)),
        residuals=np.ones(2),
        jvp=lib.describe,
        vjp=lib.describe,
        fixed=0,
        out=X,
    )

    def f(a):
        return op(np.int32(1), {"b": np.float32(1), "a": a})

    known = "arg:4 arg:12[3] arg:11 arg:12[3] arg:12[2]"
    assert told(jax.jvp, f, (X,), (X,)) == f"3,2,2 {known} arg:12[3] arg:11 out:12[3]"
    assert told(jax.vjp(f, X)[1], X) == f"3,2,1 {known} arg:12[3] out:12[3] out:11?"
    linear = jaxbind.linear(lib.describe, transpose=lib.describe, fixed=1, out=np.ones(2))
    assert told(linear, X, 1.0) == "2,0,0 arg:12[3] arg:12 out:12[2]"
    transposed = jax.linear_transpose(lambda x: linear(x, 1.0), X)
    assert told(transposed, np.ones(2)) == "1,0,1 arg:12 arg:12[2] out:12[3]"


def test_kwargs_arrive_by_name_with_their_types(lib):
    kwargs = dict(a=True, b=np.int8(3), c=np.float32(1), d=1j, e="née", f=None, g=[[1, 2]])
    kwargs["h"] = np.ones(0, ">f4")
    assert told(jaxbind.bind(lib.describe), 1.0, **kwargs) == (
        "1,0,0 arg:12 out:12 a:1 b:5 c:12 d:18 e:100[4] g:5[1][2] h:11[0]"
    )
    op, weights = jaxbind.bind(lib.affine), np.arange(6.0)[::-2]
    assert_trees_close(op(X), X)
    assert_trees_close(op(X, scale=2, shift=True, mode=None), 2 * X + 1)
    assert_trees_close(op(X, weights=weights, mode="flip", scale=0.5), -0.5 * weights * X)
    assert_trees_close(op(X, shift=-(2**40)), X - 2**40)


@pytest.mark.parametrize("kwarg", [{"shift": 0.5}, {"scale": "2"}, {"scale": [2.0]}, {"mode": 1}])
def test_reading_a_kwarg_as_another_type_fails_the_call(kwarg):
    with pytest.raises(RuntimeError, match=f"failed: a kwarg .*: {next(iter(kwarg))}"):
        run(jaxbind.bind(library("interface.c").affine), X, **kwarg)


def test_a_kernel_that_batches_itself(lib):
    def own(f, transpose):
        op = jaxbind.get_linear_call(
            f, transpose, in_place_of_batch, in_place_of_batch, func_can_batch=True
        )
        return lambda x: op(x)[0]

    def nested(f):
        return jax.vmap(jax.vmap(f, 1), 1)

    def transformed(f):
        gradient = jax.grad(lambda x: jnp.sum(nested(f)(x) ** 3))
        return f(X), nested(f)(x), jax.jvp(gradient, (x,), (x,)), jax.jacrev(f)(X)

    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert told(nested(own(lib.describe, None)), x) == "1,0,0 arg:12[2][3][4]@2@1 out:12[2][3][4]"
    op = own(lib.cumsum, lib.cumsum_transpose)
    assert_trees_close(*jax.jit(lambda: (transformed(op), transformed(jnp.cumsum)))())


@pytest.mark.parametrize(
    ("batching", "seen"),
    [
        ("sequential", "arg:12[3] arg:12 out:12[3]"),
        ("expand_dims", "arg:12[2][3] arg:12[1] out:12[2][3]"),
        ("broadcast_all", "arg:12[2][3] arg:12[2] out:12[2][3]"),
    ],
)
def test_the_function_apis_batching(batching, seen):
    op = jaxbind.bind(library("interface.c").describe, batching=batching)
    assert told(jax.vmap(op, (0, None)), np.ones((2, 3)), 1.0) == f"2,0,0 {seen}"


def test_the_buffer_api():
    wave, multiply = library("wave.c"), library("interface.c").multiply
    nonlinear = jaxbind.get_nonlinear_call(
        wave.wave,
        (wave.wave_jvp, wave.wave_vjp),
        like_first,
        lambda x, a, _: like_first(x) + like_first(a),
    )
    assert_is_wave(lambda x, a: nonlinear(x, a)[0])
    product = jaxbind.get_linear_call(multiply, (multiply,) * 2, like_first, (like_first,) * 2)
    assert_is_wave(lambda x, a: product(jnp.sin(x), jnp.full_like(x, a))[0])


def test_native_and_python_code_in_one_op():
    def vjp(args, out, cotangent):
        x, a = args
        return a * np.cos(x) * cotangent, np.sum(np.sin(x) * cotangent)

    wave = library("wave.c")
    assert_is_wave(jaxbind.bind(wave.wave, jvp=wave.wave_jvp, vjp=vjp))
    assert_is_wave(jaxbind.bind(lambda x, a: a * np.sin(x), jvp=wave.wave_jvp, vjp=wave.wave_vjp))
    assert_is_wave(jaxbind.bind(wave.wave, finite_differences=True), tolerance=1e-7)


def test_an_elementwise_kernel_gets_flat_runs_of_broadcast_arguments():
    lib = library("interface.c")
    op = jaxbind.elementwise(lib.multiply, derivatives=[lambda x, y: y, lambda x, y: x])
    assert_is_wave(lambda x, a: op(jnp.sin(x), a))
    assert_trees_close(op(X[:, None], X), np.outer(X, X))
    assert op(np.ones((0, 3)), X).shape == (0, 3)
    flat = jaxbind.elementwise(lib.describe)
    assert told(flat, np.ones((2, 3)), 1.0) == "2,0,0 arg:12[6] arg:12[6] out:12[6]"


def test_an_executable_keeps_its_function_alive():
    wave = library("wave.c").wave
    prototype = CFUNCTYPE(c_int, c_void_p)
    pointer = prototype(prototype(wave._address))  # a trampoline, which dies with this object
    alive = weakref.ref(pointer)
    compiled = jax.jit(jaxbind.bind(native.kernel(pointer))).lower(X, 2.0).compile()
    del pointer
    jax.clear_caches()
    gc.collect()
    assert alive() is not None
    assert_trees_close(compiled(X, 2.0), 2 * np.sin(X))


def test_kernels_of_a_library_pickle(lib):
    op = pickle.loads(pickle.dumps(jaxbind.linear(lib.cumsum, transpose=lib.cumsum_transpose)))
    assert_trees_close(jax.jacrev(op)(X), np.tri(3))
