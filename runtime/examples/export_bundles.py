"""Writes the bundles that the examples run: python export_bundles.py FOLDER."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind

jax.config.update("jax_enable_x64", True)
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def scaled_dot(x, y, z):
    return jnp.dot(x, y) / z


matrix = jax.ShapeDtypeStruct((2, 2), np.float32)
jaxbind.export(scaled_dot, matrix, matrix, np.float32(2), path=folder / "dot.jaxbind")

lib = jaxbind.native.compile(Path(__file__).with_name("kernels.c"))
softplus = jaxbind.bind(lib.softplus, vjp=lib.softplus_vjp)


@jax.value_and_grad
def loss(x):
    return jnp.sum(softplus(x / 4, beta=1.5) ** 2)


x = np.array([0.5, -1.25, 2.0, 3.5])
jaxbind.export(loss, x, path=folder / "loss.jaxbind")
# The value, then the gradient. The examples compare theirs with these bytes.
np.hstack(jax.jit(loss)(x)).tofile(folder / "loss.expected")
