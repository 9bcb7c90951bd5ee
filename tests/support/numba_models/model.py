"""The list of the models, and what their files share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxbind
from support.enzyme import no_fallback


class Model(NamedTuple):
    function: Callable[..., Any]
    twin: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


MODELS: dict[str, Model] = {}


def twin_of(function, *args, **kwargs):
    """Registers the model, with the point at which the two are compared."""

    def register(twin):
        MODELS[function.__name__] = Model(function, twin, tuple(map(np.asarray, args)), kwargs)
        return twin

    return register


def assert_matches_twin(name, order=1):
    """Compares the values and both modes' Jacobians, or at order 2 the Hessian of a loss."""
    function, twin, args, kwargs = MODELS[name]
    out = jax.eval_shape(lambda *args: twin(*args, **kwargs), *args)
    op = jaxbind.bind(jaxbind.native.numba(function), out=out, autodiff="enzyme")
    free = {i: arg for i, arg in enumerate(args) if arg.dtype.kind == "f"}

    def derivatives(model, reverse):
        def f(free):
            results = model(*(free.get(i, arg) for i, arg in enumerate(args)), **kwargs)
            return [y for y in jax.tree.leaves(results) if y.dtype.kind == "f"]

        parts = [f, reverse(f), jax.jacfwd(f)]
        if order == 2:
            parts = [jax.jacfwd(reverse(lambda x: sum(jnp.sum(y**2) for y in f(x))))]
        return [jax.flatten_util.ravel_pytree(jax.jit(part)(free))[0] for part in parts]

    with no_fallback():  # so that forward mode cannot stand in for a wrong reverse mode
        actual = derivatives(op, jax.jacrev)
    for ours, expected in zip(actual, derivatives(twin, jax.jacfwd)):
        size = np.abs(expected).max()
        assert 0 < size < np.inf
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-11 * size)


def uniform(low, high, *shape):
    seed = np.abs(np.float64([low, high, *shape])).view(np.uint64)
    return np.random.default_rng([*seed, low < 0]).uniform(low, high, shape)


def repeated(step, state, count):
    return lax.fori_loop(0, count, lambda _, state: step(state), state)
