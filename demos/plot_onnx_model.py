"""
An ONNX model inside a JAX program
==================================

:func:`jaxbind.contrib.onnx.load` makes a JAX function of an ONNX file. Here the model is a small
network for a potential energy. ``vmap`` maps it in one run of ONNX Runtime, and a compiled loop
follows its gradient downhill.
"""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import onnx

from jaxbind.contrib.onnx import load

# %%
# Two models
# ----------
# Usually they come from another framework's exporter. The second is the derivative for reverse
# mode: it takes ``energy_grad`` and returns ``position_grad``.

FORWARD = """
energy (float[batch, 2] position) => (float[batch] energy) {
    phase = Gemm(position, frequencies, offsets)
    features = Cos(phase)
    energy = MatMul(features, weights)
}"""
BACKWARD = """
force (float[batch, 2] position, float[batch] energy_grad) => (float[batch, 2] position_grad) {
    phase = Gemm(position, frequencies, offsets)
    sines = Sin(phase)
    slopes = Neg(sines)
    position_grad = Einsum<equation = "bf,f,xf,b->bx">(slopes, weights, frequencies, energy_grad)
}"""

rng = np.random.default_rng(3)
parameters = {
    "frequencies": rng.normal(0, 1.3, (2, 32)).astype(np.float32),
    "offsets": rng.uniform(0, 2 * np.pi, 32).astype(np.float32),
    "weights": rng.normal(0, 0.25, 32).astype(np.float32),
}


def save(graph, path):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')
    for name, array in parameters.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


with tempfile.TemporaryDirectory() as folder:
    model = load(save(FORWARD, Path(folder, "f.onnx")), vjp=save(BACKWARD, Path(folder, "df.onnx")))

# %%
# Use it as any JAX function
# --------------------------
# A call may leave out the batch axis. JAX adds a wall, and differentiates the sum.


def wall(position):
    return 0.004 * jnp.sum(position**2) ** 2


def energy(position):
    return model(position=position)["energy"] + wall(position)


def descend(position):
    def step(position, _):
        return position - 0.04 * jax.grad(energy)(position), position

    return jax.lax.scan(step, position, length=400)[1]


axis = np.linspace(-5.2, 5.2, 161, dtype=np.float32)
grid = np.stack(np.meshgrid(axis, axis), axis=-1)
landscape = jax.jit(jax.vmap(jax.vmap(energy)))(grid)
starts = grid[20:-20:20, 20:-20:20].reshape(-1, 2)
paths = jax.jit(jax.vmap(descend))(starts)

# %%
# Check it
# --------
# Against the same network in :mod:`jax.numpy`. Every path must end where its gradient vanishes.


def twin(position):
    phase = position @ parameters["frequencies"] + parameters["offsets"]
    return jnp.cos(phase) @ parameters["weights"] + wall(position)


found, expected = (jax.jit(jax.vmap(jax.value_and_grad(f)))(starts) for f in (energy, twin))
for ours, theirs in zip(found, expected):
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
residual = np.abs(jax.jit(jax.vmap(jax.grad(twin)))(paths[:, -1])).max()
print(f"{len(starts)} descents; the largest gradient left is {residual:.1e}")
assert residual < 1e-2

figure, panel = plt.subplots(figsize=(6.4, 5.2), layout="constrained")
contours = panel.contourf(axis, axis, landscape, np.arange(-2, 6.1, 0.25), extend="both")
figure.colorbar(contours, label="energy")
panel.plot(*paths.T, color="white", linewidth=1)
panel.plot(*starts.T, "w.")
panel.plot(*paths[:, -1].T, "o", color="C3")
panel.set(aspect="equal", title="Gradient descent on an ONNX model")
plt.show()
