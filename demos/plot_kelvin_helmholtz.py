"""
Kelvin-Helmholtz: a gradient through a simulation
=================================================

Two layers of gas slide past each other, and a small kick rolls their interfaces up. The solver,
``demos/kelvin_helmholtz.py``, is a second-order finite-volume scheme in JAX. Its flux and that
flux's derivative are ordinary C functions, in ``demos/kelvin_helmholtz_flux.c``. We run it, and
then work out the kick from a later picture of the density, by gradient descent through the run.
"""

import functools
import inspect

import jax
import jax.numpy as jnp
import kelvin_helmholtz as kh
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm import trange

jax.config.update("jax_enable_x64", True)

# %%
# Bind the flux
# -------------
# Both functions are bound by their own signatures. The grid's size is taken from the arrays, and
# the integer ``axis`` is a keyword.

print(kh.flux_routine("rusanov"), kh.flux_routine("rusanov_vjp"), sep="\n")
print(inspect.getsource(kh.bound_flux))
flux = kh.bound_flux()

# %%
# Run it
# ------
# The dense band moves right and the rest moves left. The kick is a sine along both interfaces.


def show(axes, density, title):
    axes.set(title=title, xticks=[], yticks=[])
    return axes.imshow(density.T, origin="lower", vmin=0.9, vmax=2.1, cmap="magma")


cells, interval = 160, 0.6
advance = jax.jit(functools.partial(kh.simulate, flux, duration=interval))
start = state = kh.initial_state(0.1 * jnp.sin(4 * jnp.pi * kh.centres(cells)) * jnp.ones((2, 1)))

figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for i, panel in enumerate(panels, 1):
    state = advance(state)
    image = show(panel, state.mass, f"t = {i * interval:.1f}")
figure.colorbar(image, label="density")

drift = max(abs(after.mean() - before.mean()) for before, after in zip(start, state))
print(f"Mass, momentum and energy have changed by at most {drift:.0e}.")
assert drift < 1e-12

# %%
# Recover the kick
# ----------------
# Now the kick is unknown: three wavelengths with any amplitude and phase, on each interface. All
# that we have is the density at a later time. Each step of the solver is under
# :func:`jax.checkpoint`, so the backward pass stores only the states.

cells, duration = 48, 0.6
x = kh.centres(cells)
waves = jnp.stack([f(2 * jnp.pi * k * x) for k in (1, 2, 3) for f in (jnp.sin, jnp.cos)])


def density(amplitudes):
    return kh.simulate(flux, kh.initial_state(amplitudes @ waves), duration).mass


def misfit(amplitudes, observed):
    predicted = density(amplitudes)
    return jnp.mean((predicted - observed) ** 2), predicted


truth = np.random.default_rng(2).normal(scale=0.05, size=(2, len(waves)))
observed = jax.jit(density)(truth)

iterations = 36
optimiser = optax.adam(optax.cosine_decay_schedule(0.02, iterations, alpha=0.1), b1=0.7)


@jax.jit
def descend(amplitudes, memory):
    (loss, predicted), gradient = jax.value_and_grad(misfit, has_aux=True)(amplitudes, observed)
    change, memory = optimiser.update(gradient, memory)
    return amplitudes + change, memory, loss, predicted


amplitudes, losses = jnp.zeros_like(truth), []
memory = optimiser.init(amplitudes)
for _ in (progress := trange(iterations, mininterval=1)):
    amplitudes, memory, loss, predicted = descend(amplitudes, memory)
    losses.append(float(loss))
    progress.set_postfix(misfit=f"{loss:.1e}", refresh=False)

error = np.linalg.norm(amplitudes - truth) / np.linalg.norm(truth)
print(f"The kick's relative error is {error:.1e}.")
assert error < 0.01

# %%
# The result
# ----------

figure, (top, bottom) = plt.subplots(2, 2, figsize=(8, 7), layout="constrained")
show(top[0], observed, f"Observed density, t = {duration}")
show(top[1], predicted, "Density from the recovered kick")
for name, true, found in zip(("lower", "upper"), truth @ waves, amplitudes @ waves):
    (line,) = bottom[0].plot(x, true, label=f"{name} interface")
    bottom[0].plot(x, found, ".", color=line.get_color())
bottom[0].set(title="True kick (lines), recovered (dots)", xlabel="x", ylabel="vertical velocity")
bottom[0].legend()
bottom[1].semilogy(losses)
bottom[1].set(title="Misfit", xlabel="iteration")
plt.show()
