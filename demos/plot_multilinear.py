"""
A multilinear function
======================

Convolution is linear in the signal and linear in the filter, but not in both together. With one
transpose for each argument, ``get_linear_call`` gives it derivatives of any order. Here Newton's
method, which needs the mixed second derivatives, finds a filter and the strengths of three echoes
from their convolution.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, signal

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# Each transpose gets the other argument, then the cotangent. Both are correlations.


def convolve(out, args, kwargs_dump):
    out[0][...] = signal.fftconvolve(*args)


def correlate(out, args, kwargs_dump):
    other, cotangent = args
    out[0][...] = signal.fftconvolve(cotangent, other[::-1], mode="valid")


def abstract(x, y):
    return (((x.size + y.size - 1,), x.dtype),)


op = jaxbind.get_linear_call(convolve, (correlate, correlate), abstract, None)

# %%
# The model: three echoes of unknown strength, blurred by a decaying response of unknown shape.

TIME, ARRIVALS = np.arange(40.0), np.array([10, 35, 50])


def parts(p):
    echoes = jnp.zeros(80).at[ARRIVALS].set(p[:3])
    return echoes, jnp.exp(-p[3] * TIME) * jnp.cos(p[4] * TIME)


truth, guess = np.array([1.0, -0.6, 0.4, 0.12, 0.7]), np.array([0.5, 0.0, 0.0, 0.3, 0.5])
print(jaxbind.check(op, *parts(truth)))
observed = np.convolve(*parts(truth)) + np.random.default_rng(0).normal(0, 0.02, 119)


def misfit(p, convolution=lambda x, y: op(x, y)[0]):
    return jnp.sum((convolution(*parts(p)) - observed) ** 2)


gradient, hessian = jax.jit(jax.grad(misfit)), jax.jit(jax.hessian(misfit))
np.testing.assert_allclose(hessian(guess), jax.hessian(misfit)(guess, jnp.convolve), atol=1e-10)
fit = optimize.minimize(jax.jit(misfit), guess, method="trust-exact", jac=gradient, hess=hessian)
print(f"{fit.nit} Newton steps:", fit.x.round(3))
np.testing.assert_allclose(fit.x, truth, atol=0.05)

# %%

figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
axes.plot(observed, "k.", label="observed")
axes.plot(op(*parts(guess))[0], "--", label="first guess")
axes.plot(op(*parts(fit.x))[0], label="fit")
axes.set(xlabel="sample", ylabel="signal")
axes.legend()
plt.show()
