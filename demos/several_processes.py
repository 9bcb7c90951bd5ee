"""Two processes take one gradient through a bound op, on an array that neither holds whole.

Run it without arguments, and it starts both on this machine. On a cluster, the scheduler starts
them, and `jax.distributed.initialize()` needs no arguments.
"""

import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind

PROCESSES, DEVICES_EACH, ROWS = 2, 2, 16
rows_computed = []


def wave(x, w):
    rows_computed.append(x.copy())
    return np.sin(x * w)


def wave_vjp(args, out, cotangent):
    x, w = args
    slope = cotangent * np.cos(x * w)
    return slope * w, slope * x


# Defining an op starts no backend, so it may come before jax.distributed.initialize.
op = jaxbind.bind(wave, vjp=wave_vjp)


def work(address, process):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES_EACH)
    jax.distributed.initialize(address, PROCESSES, process, coordinator_bind_address=address)

    mesh = jax.make_mesh((PROCESSES * DEVICES_EACH,), ("rows",), (jax.sharding.AxisType.Auto,))
    data = np.linspace(0, 1, ROWS * 3, dtype=np.float32).reshape(ROWS, 3)
    by_rows = jax.NamedSharding(mesh, jax.P("rows"))
    x = jax.make_array_from_callback(data.shape, by_rows, lambda index: data[index])
    w = np.array([1, 2, 3], np.float32)

    def loss(w, x):
        return jnp.sum(jax.vmap(op, (0, None))(x, w) ** 2)

    gradient = jax.jit(jax.grad(loss), out_shardings=jax.NamedSharding(mesh, jax.P()))(w, x)
    np.testing.assert_allclose(gradient, np.sum(data * np.sin(2 * data * w), 0), atol=1e-5)
    print(f"process {process} computed {len(rows_computed)} of {ROWS} rows; gradient {gradient}")


def launch():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [
        subprocess.Popen([sys.executable, __file__, address, str(i)]) for i in range(PROCESSES)
    ]
    try:
        return max(abs(worker.wait(timeout=120)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    sys.exit(work(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else launch())
