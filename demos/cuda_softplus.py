"""One op with a CUDA kernel for the GPU and a NumPy twin for the CPU. It needs nvcc."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind

lib = jaxbind.native.compile(Path(__file__).with_suffix(".cu"))

softplus = jaxbind.bind(
    {"cpu": lambda x: np.logaddexp(x, 0), "cuda": lib.softplus},
    jvp={"cpu": lambda args, y, t: -np.expm1(-y) * t[0], "cuda": lib.softplus_derivative},
    vjp={"cpu": lambda args, y, c: (-np.expm1(-y) * c,), "cuda": lib.softplus_derivative},
    batching="broadcast_all",
    name="softplus",
)

x = jnp.linspace(-5, 5, 1000, dtype=jnp.float32)
for title, transform in {
    "jit": jax.jit,
    "vmap(grad)": lambda f: jax.vmap(jax.grad(f)),
    "vmap(jacfwd)": lambda f: jax.vmap(jax.jacfwd(f)),
}.items():
    error = jnp.max(jnp.abs(transform(softplus)(x) - transform(jax.nn.softplus)(x)))
    print(f"{title:14} on {jax.default_backend()}: largest error {error:.1e}")
    assert error < 1e-5
