"""
C and Numba kernels
===================

Compiled code runs inside a JAX program with no Python in the call. Here a C kernel draws the
Mandelbrot set on all cores, and a Numba function with a loop gets a derivative and fits a curve.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# A C kernel
# ----------
# Each point takes its own number of iterations, which suits C and not array code. The kernel gives
# the set's potential, which falls to zero at its edge, or with the kwarg ``by`` a derivative of it.

library = jaxbind.native.compile("""
#include <complex.h>
#include <jaxbind/kernel.h>
#include <math.h>

JAXBIND_KERNEL(potential) {
  if (call->args[0].dtype != JAXBIND_F64) return jaxbind_fail(call, "potential needs float64");
  const double *x = call->args[0].data, *y = call->args[1].data;
  double* out = call->out[0].data;
  const int64_t by = jaxbind_kwarg_int(call, "by", -1);

  for (int64_t i = 0; i < jaxbind_size(&call->args[0]); ++i) {
    double complex c = x[i] + y[i] * I, z = c, dz = by == 1 ? I : 1, dc = dz;
    int n = 0;
    for (; n < 300 && fabs(creal(z)) + fabs(cimag(z)) < 1e10; ++n) {
      dz = 2 * z * dz + dc;
      z = z * z + c;
    }
    out[i] = n == 300 ? 0 : ldexp(by < 0 ? log(cabs(z)) : creal(dz / z), -n);
  }
  return 0;
}
""")

# %%
# With ``thread_safe=True``, chunks of the points spread over XLA's threads. The potential, divided
# by the length of its gradient, estimates the distance to the set, and shows its finest threads.

potential = jaxbind.elementwise(
    library.potential,
    derivatives=[lambda x, y: potential(x, y, by=0), lambda x, y: potential(x, y, by=1)],
    thread_safe=True,
)


@jax.jit
@jnp.vectorize
def distance(x, y):
    value, gradient = jax.value_and_grad(potential, (0, 1))(x, y)
    return jnp.where(value > 0, value / jnp.hypot(*gradient), 0)


assert 0.4 < distance(-2.5, 0.0) < 2  # the nearest point of the set is -2
x, y = np.linspace(-2.1, 0.7, 700), np.linspace(-1.2, 1.2, 600)
picture = np.minimum(distance(x, y[:, None]) / 0.05, 1) ** 0.3
_, axes = plt.subplots(layout="constrained")
axes.imshow(picture, extent=(x[0], x[-1], y[0], y[-1]), origin="lower", cmap="bone")
axes.set_title("Distance to the Mandelbrot set, from the gradient of a C kernel")

# %%
# A Numba kernel
# --------------
# A leaky integrator, ``y[i] = decay * y[i - 1] + x[i]``. A kernel takes flat arrays, and returns
# its results or fills further parameters. A ``vjp`` gets the arguments, the result, and the
# cotangent.


@jaxbind.native.numba
def integrate(x, decay, y):
    level = 0.0
    for i in range(x.size):
        level = y[i] = decay * level + x[i]


@jaxbind.native.numba
def integrate_vjp(x, decay, y, cotangent):
    by_x, by_decay, level = np.empty_like(x), 0.0, 0.0
    for i in range(x.size - 1, -1, -1):
        by_decay += level * y[i]
        level = by_x[i] = decay * level + cotangent[i]
    return by_x, by_decay


leaky = jaxbind.bind(integrate, vjp=integrate_vjp)

# %%
# Find the decay from a noisy recording, by gradient descent in one compiled loop.

rng = np.random.default_rng(0)
pulses = (rng.random(300) < 0.04) * 1.0
recording = leaky(pulses, 0.9) + rng.normal(scale=0.08, size=pulses.shape)
jaxbind.check(leaky, pulses, 0.5)  # raises if the vjp is wrong

slope = jax.grad(lambda decay: jnp.mean((leaky(pulses, decay) - recording) ** 2))
decay = jax.lax.fori_loop(0, 500, lambda _, decay: decay - 0.01 * slope(decay), 0.5)
assert abs(decay - 0.9) < 0.01

_, axes = plt.subplots(figsize=(8, 3), layout="constrained")
axes.plot(recording, ".", color="grey", label="recording")
axes.plot(leaky(pulses, decay), label=f"fit, decay = {decay:.3f}")
axes.legend()
plt.show()
