"""An existing XLA FFI handler gets derivatives and batching."""

import ctypes
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scaling
from support.ops import assert_trees_close, like_first, run
from support.scaling import example, value_and_derivatives
from support.xla_library import build_library

import jaxbind


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    library = tmp_path_factory.mktemp("ffi") / "handlers.so"
    build_library(library, Path(__file__).with_name("handlers.cc"))
    jax.ffi.register_ffi_target("their_multiply", jax.ffi.pycapsule(ctypes.CDLL(library).Multiply))
    with jax.default_device(jax.devices("cpu")[0]):
        yield jaxbind.native.ffi_target("their_multiply")


def twin(x, w):
    return 2.0 * x * w


def bilinear(target):
    def in_python(out, args, kwargs_dump):
        out[0][...] = jaxbind.load_kwargs(kwargs_dump)["scale"] * args[0] * args[1]

    op = jaxbind.get_linear_call(target, (in_python, target), like_first, None)
    return lambda x, w: op(x, w, scale=2.0)[0]


def test_nested_vmaps_and_second_derivatives_beside_a_python_rule(target):
    def results(f):
        outer = jax.vmap(jax.vmap(f, (0, None)), (None, 1))
        x, w = example(4, 3), example(3, 2)
        hessian = jax.jit(jax.hessian(lambda w: jnp.sum(jnp.sin(outer(x, w)))))(w)
        return value_and_derivatives(outer)(x, w), hessian, value_and_derivatives(outer)(x[:0], w)

    assert_trees_close(results(bilinear(target)), results(twin))


@pytest.mark.parametrize("batching", ["sequential", "expand_dims", "broadcast_all"])
def test_each_kind_of_batching(target, batching):
    op = jaxbind.linear(target, transpose=target, fixed=0, batching=batching)

    def gradient(f):
        return jax.grad(lambda w: jnp.sum(jax.vmap(f, (0, None))(example(4, 3), w) ** 2))(
            example(3)
        )

    assert_trees_close(gradient(lambda x, w: op(x, w, scale=2.0)), gradient(twin))


def test_elementwise_is_one_call(target):
    slopes = [lambda x, w, scale: scale * w, lambda x, w, scale: scale * x]
    op = jaxbind.elementwise(target, derivatives=slopes)
    program, args = (
        value_and_derivatives(lambda x, w: op(x, w, scale=2.0)),
        (example(4, 1), example(3)),
    )
    assert_trees_close(program(*args), value_and_derivatives(twin)(*args))
    assert "while" not in program.lower(*args).as_text()


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_on_a_mesh_and_under_shard_map(target, axis_type):
    mesh, x, w = scaling.mesh(axis_type, a=4), example(8, 3), example(3)
    expected = value_and_derivatives(twin)(x, w)
    rows = jax.vmap(bilinear(target), (0, None))
    mapped = jax.shard_map(rows, mesh=mesh, in_specs=(jax.P("a"), jax.P()), out_specs=jax.P("a"))
    with jax.set_mesh(mesh):
        args = scaling.put(x, mesh, "a"), scaling.put(w, mesh)
        for f in (rows, mapped):
            assert_trees_close(value_and_derivatives(f)(*args), expected)


def test_errors(target):
    x = np.ones(3)
    with pytest.raises(jax.errors.JaxRuntimeError, match="scale must not be negative"):
        run(jaxbind.bind(target), x, x, scale=-1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="nobody_registered"):
        run(jaxbind.bind(jaxbind.native.ffi_target("nobody_registered")), x)
    op = jaxbind.bind(target, finite_differences=True)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"their_multiply.*without finite_diff"):
        run(jax.grad(lambda x: op(x, x, scale=1.0).sum()), x)
    with pytest.raises(TypeError, match="name of a registered"):
        jaxbind.native.ffi_target(print)
