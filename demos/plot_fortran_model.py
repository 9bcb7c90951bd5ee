"""
Calibrate a Fortran model
=========================

A plate has a hidden patch that conducts heat badly. We warm the plate in stripes, take one noisy
picture of its temperature a little later, and work out where the patch is. The model,
``demos/heat_flow.f90``, is a Fortran 90 module that knows nothing of Python.
"""

# test: routines
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# Bind the routine
# ----------------
# ``subroutine heat(n, conductivity, initial, dt, steps, temperature)`` becomes a function of its
# inputs. ``n`` is taken from the arrays, and ``steps`` is a keyword.

routine = jaxbind.native.routine(Path(__file__).with_name("heat_flow.f90"), "heat")
print(routine)
heat = jaxbind.bind(routine, finite_differences=True, thread_safe=True)

# %%
# The model and the data
# ----------------------
# JAX makes each cell's conductivity from five parameters, and Fortran does the rest.

n, noise = 48, 2e-3
x, y = np.meshgrid(*[(np.arange(n) + 0.5) / n] * 2, indexing="ij")
initial = np.cos(2 * np.pi * x) + np.cos(3 * np.pi * y)
names = ["conductivity", "loss in the patch", "its x", "its y", "its radius"]


def conductivity(parameters):
    plate, loss, centre_x, centre_y, radius = parameters
    return plate * (1 - loss * jnp.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / radius**2))


def temperature(parameters):
    return heat(conductivity(parameters), initial, 5e-5, steps=200)


truth = np.array([1.2, 0.7, 0.35, 0.6, 0.15])
observed = temperature(truth) + noise * np.random.default_rng(0).normal(size=(n, n))

# %%
# Fit
# ---
# With few parameters, use forward mode: ``jacfwd`` differences the routine along five directions,
# where ``grad`` would do so for each of the 2304 cells. The bounds keep the time step stable.


def misfit(parameters):
    return ((temperature(parameters) - observed) / noise).ravel()


guess = np.array([1.0, 0.3, 0.5, 0.5, 0.25])
bounds = [0.1, 0, 0, 0, 0.02], [2, 0.95, 1, 1, 0.5]
fit = least_squares(jax.jit(misfit), guess, jax.jit(jax.jacfwd(misfit)), bounds)

errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for name, found, error, true in zip(names, fit.x, errors, truth):
    print(f"{name:>18}: {found:.4f} +- {error:.4f}, truly {true}")
assert np.all(np.abs(fit.x - truth) < 4 * errors) and errors.max() < 0.01

# %%
figure, panels = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
fields = observed, conductivity(truth), conductivity(fit.x)
for panel, field, title in zip(panels, fields, ["Observed", "True conductivity", "Fitted"]):
    figure.colorbar(panel.imshow(field.T, origin="lower", extent=(0, 1, 0, 1)))
    panel.set(title=title)
plt.show()

# %%
# .. image:: /_static/fortran_model.png

# sphinx_gallery_thumbnail_path = "_static/fortran_model.png"
