"""
Fit a diffraction pattern with Bessel functions
===============================================

A telescope with a central obstruction images a star as rings that :func:`scipy.special.jv`
describes. With :mod:`jaxbind.contrib.scipy.special`, JAX gives the gradient and the Hessian of the
likelihood: Newton's method for the fit, and error bars for free.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

from jaxbind.contrib.scipy.special import jv

jax.config.update("jax_enable_x64", True)

# %%
# The model
# ---------
# A disc has the amplitude :math:`2 J_1(x) / x`. Written as :math:`J_0(x) + J_2(x)`, it and all its
# derivatives are regular at the centre.


def disc(x):
    return jv(0, x) + jv(2, x)


def expected_counts(parameters, angle):
    log_peak, scale, obstruction, sky = parameters
    x = scale * angle
    amplitude = (disc(x) - obstruction**2 * disc(obstruction * x)) / (1 - obstruction**2)
    return jnp.exp(log_peak) * amplitude**2 + sky


names = ["log peak", "scale", "obstruction", "sky"]
truth = np.array([10.0, 2.4, 0.33, 6.0])
angle = np.linspace(0, 7, 141)
counts = np.random.default_rng(0).poisson(expected_counts(truth, angle))

# %%
# The fit
# -------


def negative_log_likelihood(parameters):
    rate = expected_counts(parameters, angle)
    return jnp.sum(rate - counts - counts * jnp.log(rate / counts.clip(1)))


hessian = jax.jit(jax.hessian(negative_log_likelihood))
start = np.array([9.7, 2.6, 0.2, 20.0])
fit = scipy.optimize.minimize(
    jax.jit(jax.value_and_grad(negative_log_likelihood)),
    start,
    jac=True,
    hess=hessian,
    method="trust-exact",
    options={"initial_trust_radius": 0.1, "gtol": 1e-3},
)
errors = np.sqrt(np.diag(np.linalg.inv(hessian(fit.x))))

for name, found, error, true in zip(names, fit.x, errors, truth):
    print(f"{name:<12}{found:7.3f} ± {error:.3f}   (true: {true})")
assert fit.success, fit.message
assert np.all(np.abs(fit.x - truth) < 3 * errors)
assert np.all(errors < 0.1 * truth)

# %%
# The result
# ----------

fine = np.linspace(0, 7, 600)
best = expected_counts(fit.x, angle)
figure, (top, bottom) = plt.subplots(
    2, sharex=True, height_ratios=[3, 1], figsize=(7, 5), layout="constrained"
)
top.semilogy(angle, counts, ".", color="0.3", label="photons counted")
top.semilogy(fine, expected_counts(start, fine), "--", color="C1", label="first guess")
top.semilogy(fine, expected_counts(fit.x, fine), color="C0", label=f"after {fit.nit} Newton steps")
top.set(ylabel="counts", title=f"Central obstruction: {fit.x[2]:.3f} ± {errors[2]:.3f}")
top.legend()
bottom.axhline(0, color="C0")
bottom.plot(angle, (counts - best) / np.sqrt(best), ".", color="0.3")
bottom.set(xlabel="angle from the star", ylabel="residual / noise")
plt.show()
