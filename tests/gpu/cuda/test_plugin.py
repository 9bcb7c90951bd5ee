"""Compiles programs for an H100 with JAX's real CUDA plugin, which needs no GPU for that.

That runs our registration, the instantiate stage and the partitioner inside the plugin's own XLA.
Nothing is executed. A mistake there can abort the process, so each test has its own.
"""

import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import compute_on, topologies
from support.process import isolated
from support.requirements import require

import jaxbind
from jaxbind._kernels.definition import Definition

# `make test-cuda` keeps the plugin in a folder of its own, where the other tests do not meet it.
if folder := os.environ.get("JAXBIND_CUDA_PLUGIN"):
    sys.path.append(folder)
require("jax_cuda12_plugin")
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"

TARGET = Path(__file__).with_name("h100.txtpb").read_text()


class Gpus:
    """`built` has the role of each kernel that XLA has asked for, and whether it is a device's."""

    def __init__(self):
        topology = topologies.get_topology_desc("t", "cuda", target_config=TARGET, topology="1x1x4")
        self.devices, self.built = topology.devices, set()
        build = Definition.build

        def recording(definition, spec, **options):
            self.built.add((str(spec.role), spec.on_device))
            return build(definition, spec, **options)

        Definition.build = recording

    def compile(self, f, *arguments, count=1):
        """Each argument is a shape and a partition. Returns the optimised program."""
        mesh = jax.sharding.Mesh(self.devices[:count], "rows")
        structs = [
            jax.ShapeDtypeStruct(shape, np.float32, sharding=jax.NamedSharding(mesh, partition))
            for shape, partition in arguments
        ]
        self.built.clear()
        return jax.jit(f).lower(*structs).compile().as_text()


def product(**options):
    def vjp(args, out, cotangent):
        return cotangent * args[1], cotangent * args[0]

    return jaxbind.bind(lambda x, w: x * w, vjp=vjp, **options)


def calls_in(text):
    return [line for line in text.splitlines() if 'custom_call_target="jaxbind' in line]


@pytest.mark.parametrize("device", ["host", "cuda"])
@isolated
def test_plain_differentiated_batched_and_sharded(device):
    gpus, on_device = Gpus(), device == "cuda"
    row, rows, shards = ((3,), jax.P()), ((8, 3), jax.P()), ((8, 3), jax.P("rows"))

    def gradient(f):
        return jax.value_and_grad(lambda x, w: jnp.sum(f(x, w) ** 2), (0, 1))

    def batched():
        return jax.vmap(product(device=device), (0, None))

    assert len(calls_in(gpus.compile(product(device=device), row, row))) == 1
    assert gpus.built == {("f", on_device)}

    for f, first in [(product(device=device), row), (batched(), rows)]:
        text = gpus.compile(gradient(f), first, row)
        assert len(calls_in(text)) == 2 and " while(" not in text
        assert gpus.built == {("f", on_device), ("vjp", on_device)}

    mesh = jax.sharding.Mesh(gpus.devices, "rows")
    by_hand = jax.shard_map(
        batched(), mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows")
    )
    for f in (batched(), by_hand):
        text = gpus.compile(gradient(f), shards, row, count=4)
        calls = calls_in(text)
        assert len(calls) == 2 and all("f32[2,3]" in call for call in calls)
        assert "all-reduce" in text and "all-gather" not in text


@isolated
def test_an_op_that_is_offloaded_to_the_host_gets_its_host_kernel():
    gpus = Gpus()
    wrap = getattr(compute_on, "compute_on2", compute_on.compute_on)

    def offloaded(op):
        f = wrap(op, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device)
        return lambda x: jnp.sin(f(2 * x))

    def negate(x):
        return -x

    for code in (negate, {"cpu": negate, "cuda": negate}):
        op = jaxbind.linear(code, transpose=code)
        gpus.compile(jax.value_and_grad(lambda x, op=op: offloaded(op)(x).sum()), ((3,), jax.P()))
        assert gpus.built == {("f", False), ("transpose", False)}

    with pytest.raises(NotImplementedError, match="has no cpu kernel"):
        gpus.compile(offloaded(jaxbind.bind(negate, device="cuda")), ((3,), jax.P()))
