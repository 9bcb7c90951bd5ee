"""
SciPy's FFT as a JAX primitive
==============================

Bind :func:`scipy.fft.fftn` with :func:`jaxbind.get_linear_call`, then compile, batch,
differentiate and transpose it. Each result is checked against :mod:`jax.numpy.fft`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# The host function
# -----------------
# It gets NumPy views of XLA's buffers and writes its result into ``out``. Under ``vmap``,
# ``batch_axes`` lists the batched axes of each argument. Transforming only the other axes serves
# the whole batch with one call to SciPy.


def fftn_host(out, args, kwargs_dump):
    (x,) = args
    kwargs = jaxbind.load_kwargs(kwargs_dump)
    (batched,) = kwargs["batch_axes"] or [()]
    axes = [axis for axis in range(x.ndim) if axis not in batched]
    out[0][...] = scipy.fft.fftn(x, axes=axes, norm="forward", workers=kwargs.get("workers"))


# %%
# The abstract function
# ---------------------
# JAX needs the shape and dtype of each result before anything runs. The third item says where the
# axis of the latest ``vmap`` ends up: here, where it was. This op is for complex arrays.


def fftn_abstract(x, *, batch_axes, workers=None):
    if x.dtype.kind != "c":
        raise TypeError(f"fftn takes a complex array, not {x.dtype}")
    return ((x.shape, x.dtype, batch_axes[0][-1] if batch_axes else None),)


# %%
# The op
# ------
# A linear op needs only its transpose for derivatives of any order. That is the plain transpose,
# with no conjugation, and the matrix of the Fourier transform is symmetric: the op is its own
# transpose. Ops return a list of results, and pass their keyword arguments on.

fftn_op = jaxbind.get_linear_call(
    fftn_host, fftn_host, fftn_abstract, fftn_abstract, func_can_batch=True
)


def fftn(x):
    return fftn_op(x, workers=2)[0]


# %%
# Check it
# --------

rng = np.random.default_rng(0)
x, v = rng.normal(size=(2, 4, 6, 8)) + 1j * rng.normal(size=(2, 4, 6, 8))


def loss(f):
    return lambda x: jnp.sum(jnp.abs(f(x) - v) ** 4)


transformations = {
    "call": lambda f: f(x),
    "jit": lambda f: jax.jit(f)(x),
    "vmap": lambda f: jax.vmap(f, in_axes=1)(x),
    "vmap of vmap": lambda f: jax.vmap(jax.vmap(f), in_axes=2)(x),
    "jvp": lambda f: jax.jvp(f, (x,), (v,))[1],
    "grad": lambda f: jax.jit(jax.grad(loss(f)))(x),
    "linear_transpose": lambda f: jax.linear_transpose(f, x)(v)[0],
    "grad of vmap": lambda f: jax.jit(jax.grad(loss(jax.vmap(f))))(x),
    "jvp of grad": lambda f: jax.jvp(jax.jit(jax.grad(loss(f))), (x,), (v,))[1],
}

print(f"{'transformation':<18}relative error against jax.numpy.fft")
for name, transform in transformations.items():
    expected = transform(functools.partial(jnp.fft.fftn, norm="forward"))
    error = np.linalg.norm(np.subtract(transform(fftn), expected)) / np.linalg.norm(expected)
    print(f"{name:<18}{error:.1e}")
    assert error < 1e-12, name
