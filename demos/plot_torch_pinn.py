"""
A physics-informed network from PyTorch
=======================================

A PyTorch network learns the solution of ``u'' = -pi**2 sin(pi x)`` with ``u(0) = u(1) = 0``. The
loss holds the network's second derivative, so its gradient is a third derivative. PyTorch computes
them all, and optax trains the parameters.
"""

# test: torch
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
import torch
from torch import nn

from jaxbind.contrib.torch import wrap

torch.manual_seed(0)
apply, params = wrap(nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1)))
points = jnp.linspace(0, 1, 32)


def u(params: Any, x: jax.Array) -> jax.Array:
    return x * (1 - x) * apply(params, 2 * x[None] - 1)[0]  # zero at both ends


def loss(params: Any) -> jax.Array:
    curvature = jax.vmap(jax.grad(jax.grad(u, 1), 1), (None, 0))(params, points)
    return jnp.mean((curvature + jnp.pi**2 * jnp.sin(jnp.pi * points)) ** 2)


# %%
# Each ``vmap`` is one call of PyTorch.
optimiser = optax.adam(optax.cosine_decay_schedule(0.05, 400))


@jax.jit
def step(params: Any, state: Any) -> tuple[Any, Any, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


state, losses = optimiser.init(params), []
for _ in range(400):
    params, state, value = step(params, state)
    losses.append(value)

learned, exact = jax.vmap(u, (None, 0))(params, points), jnp.sin(jnp.pi * points)
error = jnp.abs(learned - exact).max()
print(f"largest error: {error:.1e}")
assert error < 1e-2

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
left.semilogy(losses)
left.set(xlabel="step", ylabel="loss")
right.plot(points, exact, label="exact")
right.plot(points, learned, ".", label="learned")
right.set(xlabel="x", ylabel="u")
right.legend()
plt.show()

# %%
# .. image:: /_static/torch_pinn.png

# sphinx_gallery_thumbnail_path = "_static/torch_pinn.png"
