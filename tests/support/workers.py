"""Ops and programs for the tests of every kind of worker. The functions are sent by value."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import jaxbind

ROWS = np.random.default_rng(0).normal(size=(2, 8, 3))
WEIGHTS = np.array([1.0, -2.0, 0.5])
SCALE = 1.0


def scaled(x):
    return SCALE * x


def wave_op(**options):
    """sin(x * w)."""

    def jvp(args, out, tangents):
        (x, w), (dx, dw) = args, tangents
        return np.cos(x * w) * (dx * w + x * dw)

    def vjp(args, out, cotangent):
        x, w = args
        return np.cos(x * w) * w * cotangent, np.cos(x * w) * x * cotangent

    return jaxbind.bind(lambda x, w: np.sin(x * w), jvp=jvp, vjp=vjp, **options)


def transformed(op):
    """Two vmaps that batch different arguments, in both modes."""
    grid = jax.vmap(jax.vmap(op, (0, None)), (None, 0))

    def program(xs, ws):
        gradients = jax.grad(lambda *args: jnp.sum(grid(*args) ** 2), (0, 1))(xs, ws)
        return grid(xs, ws), gradients, jax.jacfwd(op)(xs[0], ws[0])

    return jax.jit(program)(*ROWS)


def assert_same_bits(actual, expected):
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, e, strict=True)
        assert np.asarray(a).tobytes() == np.asarray(e).tobytes()


def assert_ends(pids):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids, deadline = list(pids), time.monotonic() + 20
    assert pids
    while alive := list(filter(runs, pids)):
        assert time.monotonic() < deadline, f"still running: {alive}"
        time.sleep(0.02)


def square_command():
    """A program with fixed names for its files, so that rows which shared a folder would clash."""
    line = "sleep 0.005; awk '{printf \"%.17g\", $1 * $1}' input.txt > output.txt"
    return jaxbind.command(
        ["sh", "-c", line],
        write=lambda folder, x: (folder / "input.txt").write_text(str(x)),
        read=lambda folder, stdout: float((folder / "output.txt").read_text()),
    )
