"""Short ways to make and run the small ops that most tests need."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind

# Once a jitted function has succeeded, JAX's fast path reports any failure in it as a ValueError.
ERRORS_AFTER_SUCCESS = (jax.errors.JaxRuntimeError, ValueError)


def like_first(*args, **kwargs):
    return ((args[0].shape, args[0].dtype),)


def double(out, args, kwargs_dump):
    out[0][...] = 2 * args[0]


def self_transposed(f=double, abstract=like_first, **options):
    """A linear op that is its own transpose."""
    return jaxbind.get_linear_call(f, f, abstract, abstract, **options)


def forward_only(f, abstract=like_first, **options):
    """An op with no derivatives."""
    return jaxbind.get_nonlinear_call(f, (None, None), abstract, None, **options)


def run(f, /, *args, **kwargs):
    """Call and wait, so that side effects have happened and errors are raised here."""
    return jax.block_until_ready(f(*args, **kwargs))


def random_array(rng, shape, dtype=np.float64):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(1, 4, shape).astype(dtype)
    real, imag = rng.uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real, dtype)


def assert_trees_close(actual, expected, tolerance=1e-11):
    """The same tree, shapes and dtypes, and close values."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(
            a, e, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True
        )


def total(f):
    return lambda *args: f(*args).sum()


def slope(f):
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]
