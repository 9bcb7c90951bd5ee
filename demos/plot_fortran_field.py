"""
Calibrate 10,000 parameters of a Fortran model
==============================================

This is the plate of ``plot_fortran_model.py``, but now we know nothing of its flaws, and fit the
conductivity of every cell. Finite differences would run the model 40,000 times for a gradient.
Enzyme writes the adjoint from the same source, and that costs a few runs.
"""

# test: enzyme
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import jaxbind

jax.config.update("jax_enable_x64", True)

routine = jaxbind.native.routine(Path(__file__).with_name("heat_flow.f90"), "heat")
heat = jaxbind.bind(routine, autodiff="enzyme", thread_safe=True)

# %%
# The data
# --------
# The plate has a ring that conducts badly, and a spot that conducts well. We warm it in two
# patterns, and take one noisy picture of each.

n, noise = 100, 5e-4
x, y = np.meshgrid(*[(np.arange(n) + 0.5) / n] * 2, indexing="ij")
ring = np.exp(-(((np.hypot(x - 0.4, y - 0.55) - 0.22) / 0.05) ** 2))
spot = np.exp(-((x - 0.78) ** 2 + (y - 0.22) ** 2) / 0.08**2)
truth = 1 - 0.6 * ring + 0.6 * spot
patterns = np.cos(5 * np.pi * np.stack([x, y]))


def pictures(conductivity):
    return jax.vmap(lambda initial: heat(conductivity, initial, 1.2e-5, steps=150))(patterns)


observed = pictures(truth) + noise * np.random.default_rng(0).normal(size=patterns.shape)

# %%
# Fit
# ---
# A penalty on roughness fills in what the pictures cannot tell. The bounds keep the steps stable.


@jax.jit
@jax.value_and_grad
def loss(parameters):
    field = parameters.reshape(n, n)
    roughness = sum(jnp.sum(jnp.diff(field, axis=axis) ** 2) for axis in (0, 1))
    return jnp.sum(((pictures(field) - observed) / noise) ** 2) + 300 * roughness


fit = minimize(loss, np.ones(n * n), jac=True, bounds=[(0.1, 2)] * n**2, options={"maxiter": 100})
fitted = fit.x.reshape(n, n)

before, after = (np.sqrt(np.mean((field - truth) ** 2)) for field in (1, fitted))
print(f"{fit.nfev} gradients took the conductivity's error from {before:.3f} to {after:.3f}")
assert after < before / 10

# %%
figure, panels = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
fields = observed[0], truth, fitted
for panel, field, title in zip(panels, fields, ["Observed", "True conductivity", "Fitted"]):
    figure.colorbar(panel.imshow(field.T, origin="lower", extent=(0, 1, 0, 1)))
    panel.set(title=title)
plt.show()

# %%
# .. image:: /_static/fortran_field.png

# sphinx_gallery_thumbnail_path = "_static/fortran_field.png"
