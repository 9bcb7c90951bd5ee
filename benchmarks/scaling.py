"""Bound ops on a mesh of CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, PEER, Contender, Sampler, Target, Work, timed
from benchmarks.native import CORES, kernels

DEVICES, ROWS = 4, 64


def _on_devices(count: int) -> dict[str, str]:
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


def _sharded(x: jax.Array) -> jax.Array:
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))


def _heavy_rows() -> Sampler:
    # On one device, a thread-safe kernel would spread over the cores by itself.
    op = jaxbind.bind(kernels().heavy, thread_safe=jax.device_count() > 1)
    return timed(jax.jit(jax.vmap(op)), _sharded(jnp.ones(256 * CORES)))


def _rows_for_each_device() -> Sampler:
    calls = []

    def host(out: list[np.ndarray], args: list[np.ndarray], kwargs_dump: object) -> None:
        calls.append(None)
        workloads.negate_host(out, args, kwargs_dump)

    f, x = jax.jit(jax.vmap(workloads.with_buffer_api(host))), _sharded(jnp.ones((ROWS, 8)))

    def sample() -> float:
        calls.clear()
        jax.block_until_ready(f(x))
        return len(calls) / DEVICES

    return sample


WORKS = [
    Work(
        f"heavy rows, sharded over {CORES} devices",
        {
            OURS: Contender(_heavy_rows, _on_devices(CORES)),
            "one device": Contender(_heavy_rows, _on_devices(1)),
        },
        [Target(0.85 * CORES, "speed", "one device")],
    ),
    Work(
        f"each device's share of {ROWS} rows on {DEVICES} devices",
        {name: Contender(_rows_for_each_device, _on_devices(DEVICES)) for name in (OURS, PEER)},
        counts="rows",
    ),
]
