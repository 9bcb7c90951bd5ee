"""
A nonlinear function with fixed arguments
=========================================

Kepler's equation, ``E - e sin(E) = M``, gives a planet's place at a given time. SciPy's root
finder solves it, and the implicit function theorem gives its derivative without differentiating the
iterations. The times are data, so they are fixed; the eccentricity is fitted to noisy positions.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import newton

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# ``fixed=0`` takes the times out of the derivatives, so the rules deal with one tangent alone.


def anomaly(times, e):
    return newton(
        lambda E: E - e * np.sin(E) - times, times, lambda E: 1 - e * np.cos(E), tol=1e-13
    )


def slope(args, E):
    return np.sin(E) / (1 - args[1] * np.cos(E))


kepler = jaxbind.bind(
    anomaly,
    out=lambda times, e: times,
    fixed=0,
    jvp=lambda args, E, tangents: slope(args, E) * tangents[0],
    vjp=lambda args, E, cotangent: (slope(args, E) @ cotangent,),
    finite_differences=True,  # for the second derivative
)

times = np.linspace(0, 2 * np.pi, 24, endpoint=False)
print(jaxbind.check(kepler, times, 0.6))

# %%
# Newton's method, with JAX's gradient and Hessian through the solver.


def positions(e, times):
    E = kepler(times, e)
    return jnp.stack([jnp.cos(E) - e, jnp.sqrt(1 - e**2) * jnp.sin(E)])


observed = positions(0.6, times) + np.random.default_rng(0).normal(0, 0.02, (2, len(times)))


def misfit(e):
    return jnp.sum((positions(e, times) - observed) ** 2)


step = jax.jit(lambda e: e - jax.grad(misfit)(e) / jax.hessian(misfit)(e))
guesses = [0.2]
for _ in range(6):
    guesses.append(float(step(guesses[-1])))
print("eccentricity:", np.round(guesses, 4))
assert abs(guesses[-1] - 0.6) < 0.01

# %%

figure, axes = plt.subplots(layout="constrained")
for e, style, label in [(guesses[0], "--", "first guess"), (guesses[-1], "-", "fit")]:
    axes.plot(*positions(e, np.linspace(0, 2 * np.pi, 300)), style, label=f"{label}, e = {e:.3f}")
axes.plot(*observed, "k.", label="observed")
axes.plot(0, 0, "*", color="orange", markersize=14)
axes.set_aspect("equal")
figure.legend(loc="outside upper center", ncols=3)
plt.show()
