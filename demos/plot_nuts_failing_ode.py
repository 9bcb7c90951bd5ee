"""
Sample through an ODE solver that fails
=======================================

A reactor heats itself, and for some parameters its temperature runs away. The SciPy model then
raises. With ``on_error="nan"``, NumPyro's NUTS rejects those steps and its chains go on. With
``workers=``, the chains' solves and all the points of their finite differences share the cores.
"""

# test: cluster

import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.integrate

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# The simulator
# -------------
# The temperature follows :math:`y' = h y^2 - c y`, for a heating rate :math:`h` and a cooling rate
# :math:`c`. It is measured until :math:`t = 1`, and is known not to run away before :math:`t = 3`.

TIMES, END, HOTTEST, NOISE = np.linspace(0.1, 1, 10), 3.0, 20.0, 0.06


def simulate(rates: np.ndarray) -> np.ndarray:
    heating, cooling = rates.tolist()

    def slope(y: np.ndarray, t: float) -> float:
        temperature = y.item()
        if temperature > 10 * HOTTEST:
            raise OverflowError("thermal runaway")
        return (heating * temperature - cooling) * temperature

    y = scipy.integrate.odeint(slope, 1.0, [0, *TIMES, END], rtol=1e-7, atol=1e-7)[1:, 0]
    if y[-1] > HOTTEST:
        raise OverflowError("thermal runaway")
    return y[:-1]


reactor = jaxbind.bind(simulate, out=TIMES, finite_differences=1e-3, on_error="nan", workers=2)
measured = simulate(np.array([0.55, 0.42])) + NOISE * np.random.default_rng(1).normal(size=10)

# %%
# The sampler
# -----------

PRIOR = dist.Normal(jnp.array([0.55, 0.4]), 0.1)


def model() -> None:
    rates = numpyro.sample("rates", PRIOR.to_event(1))
    misfit = (reactor(rates) - measured) / NOISE
    numpyro.factor("likelihood", -0.5 * jnp.sum(misfit**2))


start = numpyro.infer.init_to_value(values={"rates": jnp.array([0.5, 0.45])})
nuts = numpyro.infer.NUTS(model, dense_mass=True, init_strategy=start, max_tree_depth=3)
mcmc = numpyro.infer.MCMC(
    nuts,
    num_warmup=100,
    num_samples=200,
    num_chains=8,
    chain_method="vectorized",
    progress_bar=False,
)
with warnings.catch_warnings(record=True) as caught:
    mcmc.run(jax.random.key(0), extra_fields=["diverging"])
    samples = np.asarray(mcmc.get_samples()["rates"])
(failure,) = [each for each in caught if each.category is jaxbind.FailedCallWarning]
print(str(failure.message).splitlines()[0])
print(f"{mcmc.get_extra_fields()['diverging'].mean():.0%} of the trajectories were cut short")

# %%
# The exact posterior
# -------------------
# This equation has a closed solution, whose reciprocal is linear in :math:`e^{ct}`.


def reciprocal(heating: np.ndarray, cooling: np.ndarray, t: np.ndarray | float) -> np.ndarray:
    return np.exp(cooling * t) - heating * np.expm1(cooling * t) / cooling


heating, cooling = np.meshgrid(np.linspace(0.3, 0.85, 400), np.linspace(0.1, 0.75, 400))
grid = np.stack([heating, cooling], axis=-1)
exact = 1 / reciprocal(heating[..., None], cooling[..., None], TIMES)
fails = reciprocal(heating, cooling, END) < 1 / HOTTEST
log_density = PRIOR.log_prob(grid).sum(-1) - 0.5 * np.sum(((exact - measured) / NOISE) ** 2, -1)
density = np.where(fails, 0, np.exp(log_density - log_density.max()))
density /= density.sum()

mean = np.tensordot(density, grid, 2)
spread = np.sqrt(np.tensordot(density, (grid - mean) ** 2, 2))
for i, name in enumerate(["heating", "cooling"]):
    sampled = f"{samples[:, i].mean():.3f} ± {samples[:, i].std():.3f}"
    print(f"{name}: sampled {sampled}, exact {mean[i]:.3f} ± {spread[i]:.3f}")
assert np.all(np.abs(samples.mean(0) - mean) < 0.25 * spread)
assert np.all(np.abs(samples.std(0) / spread - 1) < 0.2)
assert np.all(reciprocal(*samples.T, END) > 0.99 / HOTTEST)

# %%
# The result
# ----------

figure, (joint, marginal) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
joint.contourf(heating, cooling, fails, [0.5, 1], colors="mistyrose")
joint.text(0.72, 0.2, "the simulator\nraises", color="firebrick", ha="center")
joint.plot(*samples.T, ".", markersize=2, alpha=0.5, label="NUTS, 8 chains")
joint.contour(heating, cooling, density / density.max(), [0.02, 0.2, 0.6], colors="k", linewidths=1)
joint.plot([], [], "k", linewidth=1, label="exact posterior")
joint.set(xlabel="heating rate", ylabel="cooling rate")
joint.legend(loc="upper left", markerscale=4)
marginal.hist(samples[:, 0], 30, density=True, alpha=0.6)
marginal.plot(heating[0], density.sum(0) / np.diff(heating[0]).mean(), "k")
marginal.set(xlabel="heating rate", ylabel="density")
plt.show()

# %%
# .. image:: /_static/nuts_failing_ode.png

# sphinx_gallery_thumbnail_path = "_static/nuts_failing_ode.png"
