"""Refuses a filter whose denominator needs more digits than single precision has."""

import jax
import numpy as np
from jax import lax

from .._arrays import double
from .._ops import bind
from .._rounding import MAX_CHANGE, REMEDY, is_single, rounding_errors

# Finding the poles takes cubic time, so filters of a higher order are not tested. Those are
# usually echoes or fitted models, whose poles do not cluster.
_MAX_ORDER = 64


def _zeros_if_accurate(a: np.ndarray, *, n_samples: int) -> np.ndarray:
    """The response B / A changes by the fraction dA / A, which is largest beside a pole."""
    rows = a.reshape(-1, a.shape[-1])
    rows = rows[np.isfinite(rows).all(1) & (rows[:, 0] != 0)]
    exact, order = double(rows), rows.shape[1] - 1
    companions = np.tile(np.eye(order, k=-1, dtype=exact.dtype), (len(rows), 1, 1))
    companions[:, 0] = -exact[:, 1:] / exact[:, :1]
    poles = np.linalg.eigvals(companions)
    # A finite signal cannot resolve a pole more sharply than this, so an oscillator passes.
    points = (abs(poles).max(1, initial=1, keepdims=True) + 1 / n_samples) * np.exp(
        1j * np.angle(poles)
    )
    powers = (1 / points[:, None]) ** np.arange(order + 1)[:, None]
    changes = abs(rounding_errors(rows)[..., None, :] @ powers)
    if np.any(changes > MAX_CHANGE * abs(exact[:, None] @ powers)):
        raise ValueError(
            "This filter's poles are too close together for single precision, so the rounding of "
            f"its coefficients decides the result. {REMEDY} For lfilter, a design with "
            'output="sos" and sosfilt need fewer digits.'
        )
    return np.zeros_like(a)


_check = bind(
    _zeros_if_accurate,
    batching="expand_dims",
    thread_safe=True,
    name="jaxbind.contrib.scipy.signal.precision",
)


def checked_denominators(a: jax.Array, n_samples: int) -> jax.Array:
    """`a` itself, which has the coefficients along its last axis."""
    if not is_single(a.dtype) or not 2 <= a.shape[-1] - 1 <= _MAX_ORDER:
        return a
    if jax.export.is_symbolic_dim(n_samples):
        n_samples = 1 << 16
    return a + _check(lax.stop_gradient(a), n_samples=max(n_samples, 1))
