"""
Invert a finite-element model written in scikit-fem
===================================================

A plate is heated evenly, and its conductivity :math:`e^m (1 + u^2)` grows with its temperature
:math:`u`. Recover the 10,000 values of the field :math:`m` from noisy temperatures. The model is
ordinary scikit-fem. ``implicit`` gets each gradient from one Jacobian and one sparse LU.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import skfem
from skfem.helpers import dot, grad

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# The model
# ---------
# The rim is held at a temperature of zero. Newton's method needs the residual and its
# derivative with respect to the temperature. The inversion needs one more form: the derivative
# with respect to the field.

n = 100
line = np.linspace(0, 1, n)
basis = skfem.Basis(skfem.MeshTri.init_tensor(line, line), skfem.ElementTriP1())
x, y = basis.doflocs
rim = basis.get_dofs().all()


@skfem.LinearForm
def balance(v, w):
    return w.k * (1 + w.u**2) * dot(grad(w.u), grad(v)) - 15 * v


@skfem.BilinearForm
def balance_by_u(du, v, w):
    return w.k * dot((1 + w.u**2) * grad(du) + 2 * w.u * du * grad(w.u), grad(v))


@skfem.BilinearForm
def balance_by_m(dm, v, w):
    return w.k * dm * (1 + w.u**2) * dot(grad(w.u), grad(v))


def assemble(form, u, m):
    return form.assemble(basis, u=basis.interpolate(u), k=np.exp(basis.interpolate(m)))


def newton(u, m):
    for _ in range(20):
        system = assemble(balance_by_u, u, m), assemble(balance, u, m)
        step = skfem.solve(*skfem.condense(*system, D=rim))
        u = u - step
        if np.abs(step).max() < 1e-5:
            break
    return u


# %%
# The binding
# -----------
# The residual becomes an op, whose ``jacobian`` returns scikit-fem's sparse matrices as they are.
# On the rim, the boundary condition takes the place of its equation.

heat_balance = jaxbind.bind(
    lambda u, m: assemble(balance, u, m),
    jacobian=lambda args, out: (assemble(balance_by_u, *args), assemble(balance_by_m, *args)),
)
on_rim = np.isin(np.arange(n * n), rim)
solve = jaxbind.implicit(newton, lambda u, m: jnp.where(on_rim, u, heat_balance(u, m)))

# %%
# The measurements
# ----------------

truth = np.exp(-((x - 0.3) ** 2 + (y - 0.65) ** 2) / 0.025)
truth -= np.exp(-((x - 0.68) ** 2) / 0.015 - (y - 0.4) ** 2 / 0.04)
noise = 1e-3
measured = solve(np.zeros(n * n), truth) + noise * np.random.default_rng(0).normal(size=n * n)

# %%
# The inversion
# -------------
# The field is a blur of the parameters, which keeps it smooth. Each solve starts from the
# measurements, so that it takes few Newton steps.

blur = np.exp(-(np.subtract.outer(line, line) ** 2) / 0.008)
blur /= blur.sum(axis=1).max()
guess = jnp.where(on_rim, 0, measured)


def field(parameters):
    return (blur @ parameters @ blur).ravel()


def loss(parameters):
    misfit = (solve(guess, field(parameters)) - measured) / noise
    return jnp.mean(misfit**2) + jnp.mean(parameters**2)


optimiser = optax.lbfgs(memory_size=20, linesearch=None)
gradient, update = jax.jit(jax.grad(loss)), jax.jit(optimiser.update)
parameters = jnp.zeros((n, n))
state = optimiser.init(parameters)
for _ in range(30):
    step, state = update(gradient(parameters), state, parameters)
    parameters += step

fit = field(parameters)
error = np.linalg.norm(fit - truth) / np.linalg.norm(truth)
print(f"relative error of the field: {error:.0%}")
assert error < 0.2

# %%
# The result
# ----------

figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
axes[0].contourf(measured.reshape(n, n).T, 20, cmap="inferno")
axes[0].set(title="Measured temperature", aspect=1)
for panel, values, title in [(axes[1], truth, "True"), (axes[2], fit, "Recovered")]:
    image = panel.imshow(values.reshape(n, n).T, cmap="RdBu_r", vmin=-1, vmax=1, origin="lower")
    panel.set_title(title)
for panel in axes:
    panel.set_axis_off()
figure.colorbar(image, label="log conductivity m")
plt.show()
