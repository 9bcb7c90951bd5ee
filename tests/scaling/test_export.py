"""`jax.export`: a program finds its ops by name, in this process or another."""

import collections
import dataclasses
import enum
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scaling
from support.ops import assert_trees_close, like_first, run
from support.process import run_python

import jaxbind

ROW = jax.ShapeDtypeStruct((3,), np.float64)
Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED BLUE", module=__name__)

# Both processes run this. The stored program depends on these names and signatures.
DEFINITIONS = """
import jax, jax.numpy as jnp, numpy as np, scipy.special, jaxbind
jax.config.update("jax_enable_x64", True)

def wave(p, *, shift, table):
    return {"y": np.sin(p["x"] * p["n"] + shift) * table["w"]}

def wave_vjp(args, out, c, *, shift, table):
    (p,) = args
    return ({"x": c["y"] * table["w"] * p["n"] * np.cos(p["x"] * p["n"] + shift), "n": None},)

def scale(out, args, dump):
    kwargs = jaxbind.load_kwargs(dump)
    assert kwargs["batch_axes"] == ((0,),) and kwargs["sizes"] == [1, 2.0, True]
    out[0][...] = 5 * args[0]

def abstract(x, batch_axes, **_):
    return ((x.shape, x.dtype, batch_axes and batch_axes[0][-1]),)

def erf_slope(x):
    return 2 / np.sqrt(np.pi) * jnp.exp(-x * x)

kernel = jaxbind.native.compile('''#include <jaxbind/kernel.h>
JAXBIND_KERNEL(times) {
  double k = jaxbind_kwarg_double(call, "k", 0), *x = call->args[0].data, *y = call->out[0].data;
  for (int i = 0; i < 3; ++i) y[i] = k * x[i];
  return 0;
}''').times

tree_op = jaxbind.bind(wave, out=lambda p, **_: {"y": p["x"]}, vjp=wave_vjp, name="x.wave")
own_op = jaxbind.get_linear_call(
    scale, scale, abstract, abstract, func_can_batch=True, name="x.own"
)
native_op = jaxbind.linear(kernel, transpose=kernel, name="x.native")
erf = jaxbind.elementwise(scipy.special.erf, derivatives=[erf_slope], name="x.erf")
black_box = jaxbind.bind(np.tanh, finite_differences=True, name="x.box")
"""

LOAD = """
import pickle, sys
del pickle.loads, pickle.load, pickle.Unpickler
sys.addaudithook(lambda event, _: event.startswith("pickle.") and sys.exit("a pickle ran"))
loaded = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
for rows in (2, 5):
    x = np.linspace(0, 1, 3 * rows).reshape(rows, 3)
    value, gradient = jax.value_and_grad(lambda x: loaded.call(x).sum())(x)
    w = np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(
        value, np.sum(np.sin(2 * x + 0.5) * w + 5 * x + 7 * x + scipy.special.erf(x) + np.tanh(x))
    )
    slope = 2 * np.cos(2 * x + 0.5) * w + 12 + erf_slope(x) + np.cosh(x) ** -2
    np.testing.assert_allclose(gradient, slope, rtol=1e-9)
"""
STORED = Path(__file__).with_name("exported_v1.bin")


def export(f, *args):
    return jax.export.export(jax.jit(f), disabled_checks=jaxbind.export_checks())(*args)


def serialized_program():
    ops = {}
    exec(DEFINITIONS, ops)

    def program(x):
        y = ops["tree_op"]({"x": x, "n": 2}, shift=0.5, table={"w": np.array([1.0, 2.0, 3.0])})["y"]
        y += ops["own_op"](x, sizes=[1, 2.0, True])[0] + ops["native_op"](x, k=7)
        return y + ops["erf"](x) + ops["black_box"](x)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float64)
    return export(jax.vmap(program), rows).serialize(vjp_order=1)


def test_kwargs_vjp_and_a_symbolic_batch_in_another_process(tmp_path):
    (tmp_path / "program").write_bytes(serialized_program())
    run_python("-c", DEFINITIONS + LOAD, tmp_path / "program")


def test_a_program_that_version_2_0_0_exported():
    run_python("-c", DEFINITIONS + LOAD, STORED, env={"JAX_PLATFORMS": "cpu"})


def test_a_missing_name_and_a_missing_rule(monkeypatch):
    from jaxbind._kernels.definition import latest_named

    op = jaxbind.linear(np.negative, transpose=np.negative, name="export.gone")
    data = export(op, ROW).serialize(vjp_order=1)
    monkeypatch.delitem(latest_named, "export.gone")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Define it with name='export\.gone'"):
        run(jax.export.deserialize(data).call, np.ones(3))
    jaxbind.linear(np.negative, name="export.gone")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"export\.gone.*needs its transpose"):
        run(jax.grad(lambda x: jax.export.deserialize(data).call(x).sum()), np.ones(3))


def test_an_anonymous_op_is_refused():
    with pytest.raises(ValueError, match=r"'negative' cannot be exported.*name="):
        export(jaxbind.bind(np.negative), ROW)


def test_a_name_defined_again():
    old = jaxbind.bind(lambda x: 2 * x, name="export.again")
    compiled, lowered = jax.jit(old).lower(ROW).compile(), jax.jit(lambda x: old(x)).lower(ROW)
    data = export(old, ROW).serialize()
    loaded = jax.jit(jax.export.deserialize(data).call).lower(ROW).compile()
    new = jaxbind.bind(lambda x: 3 * x, name="export.again")

    x = np.ones(3)
    assert_trees_close([f(x) for f in (old, compiled, lowered.compile(), loaded)], [2 * x] * 4)
    assert_trees_close([new(x), jax.export.deserialize(data).call(x)], [3 * x] * 2)
    assert_trees_close(jax.jit(lambda x: old(new(x)))(x), 6 * x)
    with pytest.raises(ValueError, match=r"two different ops named 'export\.again'"):
        export(lambda x: old(new(x)), ROW)
    assert_trees_close(export(new, ROW).call(x), 3 * x)


def test_kwargs_keep_their_values_and_types():
    kwargs = {
        "numbers": (1, 1.0, True, -0.0, float("inf"), 2**70, 1j, None),
        "text": ["é\0\ud800", b"\xff", {"a"}, frozenset({1}), slice(1, None), range(3)],
        "keys": {1: "int", (1, "a"): "tuple"},
        "arrays": [
            np.float32(2),
            np.arange(4, dtype=">i2").reshape(2, 2),
            np.ones(1, jnp.bfloat16),
        ],
        "types": [np.dtype("f4"), np.float32, jnp.float32, complex],
        "classes": Pair(Colour.BLUE, 2),
    }
    seen = []

    def host(out, args, kwargs_dump):
        seen.append(jaxbind.load_kwargs(kwargs_dump))
        out[0][...] = 0

    op = jaxbind.get_linear_call(host, None, like_first, None, name="export.kwargs")
    data = export(lambda x: op(x, **kwargs), ROW).serialize()
    run(jax.export.deserialize(data).call, np.ones(3))
    assert repr(seen) == repr([kwargs])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    x: jax.Array
    power: int = dataclasses.field(metadata={"static": True})


def test_custom_pytrees():
    op = jaxbind.bind(
        lambda s, p: Pair(s.x**s.power, p.left),
        out=lambda s, p: Pair(s.x, s.x),
        name="export.trees",
    )
    data = export(lambda x: tuple(op(State(x, 3), Pair(x, None))), ROW).serialize()
    x = np.arange(3.0)
    assert_trees_close(jax.export.deserialize(data).call(x), (x**3, x))


@pytest.mark.parametrize("value", [lambda: 0, [Path()], pickle.Pickler, np.array([None])])
def test_a_kwarg_that_would_need_a_pickle_is_refused(value):
    op = jaxbind.bind(lambda x, k: x, name="export.opaque")
    with pytest.raises(ValueError, match=r"export\.opaque.*kwarg 'k'.*Use numbers"):
        export(lambda x: op(x, k=value), ROW)


def test_a_sharded_program_stays_split():
    op = jaxbind.linear(np.add, transpose=lambda c: (c, c), name="export.sharded")
    mesh = scaling.mesh("Auto", a=4)
    x, w = scaling.put(scaling.example(8, 3), mesh, "a"), scaling.put(np.ones(3), mesh)
    gradient = jax.jit(jax.grad(lambda x, w: jnp.sum(jax.vmap(op, (0, None))(x, w) ** 2), 1))
    exported = jax.export.export(
        gradient, platforms=["cpu"], disabled_checks=jaxbind.export_checks()
    )(x, w)
    compiled = jax.jit(jax.export.deserialize(exported.serialize()).call).lower(x, w).compile()
    assert_trees_close(compiled(x, w), 2 * (x + w).sum(0))
    assert not scaling.data_movement(compiled)
