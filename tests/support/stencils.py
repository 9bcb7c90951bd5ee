"""A nonlinear three-point stencil, with its sparse Jacobian and a solver."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve


def residual(u, k, xp=np):
    """Diffusion with a drift, so that its Jacobian is not symmetric, and a cubic reaction."""
    padded = xp.pad(u, 1)
    return 30 * (2 * u - 1.2 * padded[2:] - 0.8 * padded[:-2]) + k * u**3 - 1


def jacobian(args, out=None):
    u, k = args
    by_u = [-24.0, 60 + 3 * k * u**2, -36.0]
    return (
        scipy.sparse.diags_array(by_u, offsets=[-1, 0, 1], shape=(u.size, u.size)),
        scipy.sparse.diags_array(u**3),
    )


def pattern(n):
    return scipy.sparse.hstack(jacobian((np.ones(n), np.ones(n))))


def newton(u, k):
    for _ in range(12):
        u = u - spsolve(jacobian((u, k))[0].tocsc(), residual(u, k))
    return u


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *args, **kwargs):
        self.calls += 1
        return self.function(*args, **kwargs)
