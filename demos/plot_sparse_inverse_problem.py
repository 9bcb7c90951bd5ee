"""
Recover a conductivity through a sparse solver
==============================================

Heat a plate at a few places, read its temperature at some sensors, and work out where it conducts
well. Each step of the optimiser solves :math:`-\\nabla \\cdot (\\kappa \\nabla u) = f` with
:func:`jaxbind.contrib.scipy.sparse.spsolve`. One LU factorisation serves all the heaters and the
gradient by all the pixels.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from jax.experimental.sparse import BCOO

from jaxbind.contrib.scipy.sparse import spsolve

jax.config.update("jax_enable_x64", True)

# %%
# The matrix
# ----------
# Each pair of neighbouring cells adds four entries, and each cell on the cold rim adds one.
# Duplicates are summed, so assembling the matrix is a concatenation.

n = 32
cells = np.arange(n * n).reshape(n, n)
first = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
second = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
rim = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
rows = np.concatenate([first, second, first, second, rim])
columns = np.concatenate([first, second, second, first, rim])


def conduction_matrix(log_kappa):
    link = jnp.exp((log_kappa[first] + log_kappa[second]) / 2)
    values = jnp.concatenate([link, link, -link, -link, 2 * jnp.exp(log_kappa[rim])])
    return BCOO((values, np.stack([rows, columns], axis=1)), shape=(n * n, n * n))


heaters, sensors = cells[4::8, 4::8].ravel(), cells[2::4, 2::4].ravel()
sources = jax.nn.one_hot(heaters, n * n)


def temperatures(log_kappa):
    matrix = conduction_matrix(log_kappa)
    return jax.vmap(lambda source: spsolve(matrix, source))(sources)


# %%
# The measurements
# ----------------

y, x = np.indices((n, n)).reshape(2, -1) / (n - 1)
truth = np.exp(-((x - 0.3) ** 2 + (y - 0.65) ** 2) / 0.025)
truth -= np.exp(-((x - 0.68) ** 2) / 0.015 - (y - 0.4) ** 2 / 0.06)
noise, rng = 5e-4, np.random.default_rng(0)
clean = jax.jit(temperatures)(truth)
measured = clean[:, sensors] + noise * rng.normal(size=(len(heaters), len(sensors)))

# %%
# The inversion
# -------------
# First check the gradient against a difference along one direction.


def misfit(log_kappa):
    return jnp.sum(((temperatures(log_kappa)[:, sensors] - measured) / noise) ** 2)


@jax.jit
@jax.value_and_grad
def objective(log_kappa):
    return misfit(log_kappa) + 200 * jnp.sum((log_kappa[first] - log_kappa[second]) ** 2)


start, step = np.zeros(n * n), 1e-5 * rng.normal(size=n * n)
difference = (objective(start + step)[0] - objective(start - step)[0]) / 2
np.testing.assert_allclose(objective(start)[1] @ step, difference, rtol=1e-6)

fit = scipy.optimize.minimize(objective, start, jac=True, method="CG", options={"maxiter": 100})
error = np.linalg.norm(fit.x - truth) / np.linalg.norm(truth)
print(f"{fit.nfev} factorisations; relative error of the log conductivity: {error:.1%}")
assert error < 0.1

# %%
# The result
# ----------

figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
axes[0].imshow(np.sqrt(clean[6]).reshape(n, n), cmap="inferno", origin="lower")
axes[0].plot(sensors % n, sensors // n, "w.", markersize=3)
axes[0].set_title(f"One of {len(heaters)} heaters, and the sensors")
for panel, field, title in [(axes[1], truth, "True"), (axes[2], fit.x, "Recovered")]:
    image = panel.imshow(field.reshape(n, n), cmap="RdBu_r", vmin=-1, vmax=1, origin="lower")
    panel.set_title(title)
for panel in axes:
    panel.set_axis_off()
figure.colorbar(image, label="log conductivity")
plt.show()
