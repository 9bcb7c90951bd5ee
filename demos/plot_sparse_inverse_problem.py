"""
Recover a conductivity through a sparse solver
==============================================

Heat a plate at a few places, read its temperature at some sensors, and work out where it conducts
well. Each step of Newton-CG solves :math:`-\\nabla \\cdot (\\kappa \\nabla u) = f` with SciPy's
sparse LU. With ``residuals=object``, one factorisation serves all the heaters, the gradient, and
every product with the Gauss-Newton Hessian.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

import jaxbind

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


def entries(log_kappa):
    link = jnp.exp((log_kappa[first] + log_kappa[second]) / 2)
    return jnp.concatenate([link, link, -link, -link, 2 * jnp.exp(log_kappa[rim])])


def matrix(values):
    return scipy.sparse.csc_array((values, (rows, columns)))


# %%
# The solver
# ----------
# If :math:`A u = f`, then :math:`du = -A^{-1} \, dA \, u`. Both rules get the solver's factors.

heaters, sensors = cells[4::8, 4::8].ravel(), cells[2::4, 2::4].ravel()
sources = np.eye(n * n)[:, heaters]
factorisations = []


def solve(values):
    factorisations.append(1)
    factors = splu(matrix(values))
    return factors.solve(sources).T, factors


def solve_jvp(args, out, tangents):
    u, factors = out
    return -factors.solve(matrix(tangents[0]) @ u.T).T


def solve_vjp(args, out, cotangent):
    u, factors = out
    adjoint = factors.solve(cotangent.T, trans="T")
    return (-np.sum(adjoint[rows] * u.T[columns], axis=1),)


solver = jaxbind.bind(solve, out=sources.T, residuals=object, jvp=solve_jvp, vjp=solve_vjp)


def temperatures(log_kappa):
    return solver(entries(log_kappa))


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
# First check the rules. Then each step linearises the misfit once, and conjugate gradients apply
# that linear map and its transpose many times.

start = np.zeros(n * n)
jaxbind.check(solver, entries(start))


def misfit(log_kappa):
    data = (temperatures(log_kappa)[:, sensors] - measured) / noise
    return jnp.concatenate([data.ravel(), 200**0.5 * (log_kappa[first] - log_kappa[second])])


@jax.jit
def newton_step(log_kappa):
    residual, jvp = jax.linearize(misfit, log_kappa)
    vjp = jax.linear_transpose(jvp, log_kappa)
    step, _ = jax.scipy.sparse.linalg.cg(lambda v: vjp(jvp(v))[0], vjp(residual)[0], maxiter=50)
    return log_kappa - step


fit, n_steps = start, 5
factorisations.clear()
for _ in range(n_steps):
    fit = newton_step(fit)
error = np.linalg.norm(fit - truth) / np.linalg.norm(truth)
print(f"{len(factorisations)} factorisations; relative error of the log conductivity: {error:.1%}")
assert error < 0.1 and len(factorisations) == n_steps

# %%
# The result
# ----------

figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
axes[0].imshow(np.sqrt(clean[6]).reshape(n, n), cmap="inferno", origin="lower")
axes[0].plot(sensors % n, sensors // n, "w.", markersize=3)
axes[0].set_title(f"One of {len(heaters)} heaters, and the sensors")
for panel, field, title in [(axes[1], truth, "True"), (axes[2], fit, "Recovered")]:
    image = panel.imshow(field.reshape(n, n), cmap="RdBu_r", vmin=-1, vmax=1, origin="lower")
    panel.set_title(title)
for panel in axes:
    panel.set_axis_off()
figure.colorbar(image, label="log conductivity")
plt.show()
