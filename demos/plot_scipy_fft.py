"""
SciPy's FFT as a JAX primitive
==============================

Bind :func:`scipy.fft.fftn` with :func:`jaxbind.get_linear_call`, then compile, batch,
differentiate and transpose it. Each result is checked against :mod:`jax.numpy.fft`. Then its
gradient recovers a picture from a third of its Fourier coefficients.
"""

import functools
import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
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

# %%
# Use it
# ------
# An MRI scanner measures only some of a picture's Fourier coefficients. Gradient descent through
# SciPy's FFT finds the picture that fits them and has the fewest edges.

row, column = np.mgrid[-1:1:64j, -1:1:64j]
truth = 1.0 * (row**2 + (1.2 * column) ** 2 < 0.7)
truth -= 0.6 * ((row + 0.2) ** 2 + (column - 0.2) ** 2 < 0.05)
truth += 0.5 * ((abs(row - 0.35) < 0.12) & (abs(column) < 0.3))
frequency = np.hypot(*np.meshgrid(*2 * [np.fft.fftfreq(64)]))
is_measured = (rng.random(truth.shape) < 0.3) | (frequency < 0.06)
measured = is_measured * fftn(truth + 0j)


def cost(picture):
    misfit = is_measured * fftn(picture + 0j) - measured
    edges = sum((picture - jnp.roll(picture, 1, axis)) ** 2 for axis in (0, 1))
    return picture.size * jnp.vdot(misfit, misfit).real + 0.02 * jnp.sqrt(edges + 1e-3).sum()


unfilled = scipy.fft.ifftn(measured, norm="forward").real
recovered = jax.lax.fori_loop(0, 400, lambda _, x: x - 0.25 * jax.grad(cost)(x), unfilled)

pictures = {"Truth": truth, "The inverse FFT": unfilled, "After 400 gradient steps": recovered}
errors = [np.linalg.norm(each - truth) / np.linalg.norm(truth) for each in (unfilled, recovered)]
print(f"\nThe picture's error falls from {errors[0]:.1%} to {errors[1]:.1%}.")
assert errors[1] < errors[0] / 3

figure, axes = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
for axis, (title, picture) in zip(axes, pictures.items()):
    axis.imshow(picture, cmap="gray", vmin=0, vmax=1.5)
    axis.set_title(title)
    axis.set_axis_off()
if len(sys.argv) == 2 and sys.argv[1].endswith(".png"):
    figure.savefig(sys.argv[1])
    print(f"The pictures are in {sys.argv[1]}.")
plt.show()
