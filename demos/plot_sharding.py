"""
Sharding a bound op over devices
================================

A bound op follows JAX's sharding. Here SciPy's ODE solver runs an ensemble of pendulums, whose
starting angles are split over a mesh. Each device solves its own rows, forward and backward, and
the gradient by the shared damping is summed over all devices.

The solver is written in Python, so the devices of one process take turns on the GIL. A native
kernel, or one process for each device, runs them at the same time.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

import jaxbind

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 8)

# %%
# The op returns the final angle. Its sensitivities, integrated alongside, are the residuals.

solved = []


def swing(angle, damping):
    def slope(t, state):
        (x, v), (dx, dv) = state[:2], state[2:].reshape(2, 2)
        forces = -np.cos(x) * dx - damping * dv - [0, v]
        return [v, -np.sin(x) - damping * v, *dv, *forces]

    solved.append(float(angle))
    end = solve_ivp(slope, (0, 10), [angle, 0, 1, 0, 0, 0], "DOP853", rtol=1e-10, atol=1e-12).y[
        :, -1
    ]
    return end[0], end[2:4]


final_angle = jaxbind.bind(
    swing,
    residuals=jax.ShapeDtypeStruct((2,), np.float64),
    vjp=lambda args, out, cotangent: tuple(cotangent * out[1]),
    thread_safe=True,
)

# %%
# Nothing in the loss knows about devices.


def loss(angles, damping):
    finals = jax.vmap(final_angle, (0, None))(angles, damping)
    return jnp.mean(finals**2), finals


mesh = jax.make_mesh((8,), ("ensemble",), devices=jax.devices("cpu"))
start = np.linspace(0.1, 3.0, 32)
angles = jax.device_put(start, jax.NamedSharding(mesh, jax.P("ensemble")))
with jax.set_mesh(mesh):
    step = jax.jit(jax.grad(loss, (0, 1), has_aux=True)).lower(angles, 0.1).compile()
    (by_angle, by_damping), finals = jax.block_until_ready(step(angles, 0.1))

print(f"{len(solved)} solves for {len(start)} pendulums on {mesh.size} devices")
assert len(solved) == len(start) and "all-gather" not in step.as_text()
difference = (loss(start, 0.1 + 1e-5)[0] - loss(start, 0.1 - 1e-5)[0]) / 2e-5
print(f"gradient by the damping: {by_damping:.6f}; by differences on one device: {difference:.6f}")
np.testing.assert_allclose(by_damping, difference, rtol=1e-5)

# %%
# Results and gradients stay where their rows are.

figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for panel, array, label in zip(axes, (finals, by_angle), ("final angle", "d loss / d start")):
    for shard in array.addressable_shards:
        panel.plot(start[shard.index], shard.data, "o", label=f"device {shard.device.id}")
    panel.set(xlabel="starting angle", ylabel=label)
axes[1].legend(fontsize="small", ncols=2)
plt.show()
