"""The ops and programs behind tests/scaling/stored_v2, which version 2.1.0 wrote.

Those files name what is defined here, so nothing in it may be renamed or changed.
`python -m support.stored_v2 FOLDER` writes them.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
from autograd.builtins import tuple as boxed

import jaxbind
from jaxbind.contrib import jaxducc0
from jaxbind.contrib.scipy import linalg, signal, sparse, special
from support import stored
from support.stored import X

C_SOURCE = """
void squares(int n, const double x[n], double y[n]) {
  for (int i = 0; i < n; ++i) y[i] = x[i] * x[i];
}"""


def sine_jacobian(args, out):
    return (np.diag(np.cos(args[0])),)


def sine_and_slopes(x):
    return np.sin(x), {"slopes": np.cos(x)}


def apply_slopes(args, out, tangents):
    return out[1]["slopes"] * tangents[0]


def apply_slopes_in_reverse(args, out, cotangent):
    return (out[1]["slopes"] * cotangent,)


def autograd_sine(x):
    return anp.sin(x)


def autograd_vjp(g, *primals):
    pullback, results = autograd.make_vjp(lambda xs: boxed(g(*xs)))(primals)
    return results, lambda seeds: pullback(boxed(seeds))


def cube_root(x0, a):
    return np.cbrt(a)


def cube_residual(x, a):
    return x**3 - a


def make_ops(named):
    """The pickled ones have no names, or they would replace the ops that programs find."""
    rules = dict(jvp=apply_slopes, vjp=apply_slopes_in_reverse)
    bounded = jaxbind.Differences(noise=1e-14, bounds=(0, 2))
    squares = jaxbind.native.routine(C_SOURCE, "squares")
    makers = {
        "jacobian": partial(jaxbind.bind, np.sin, jacobian=sine_jacobian),
        "object": partial(jaxbind.bind, sine_and_slopes, residuals=object, **rules),
        "autodiff": partial(
            jaxbind.bind, autograd_sine, autodiff=jaxbind.Autodiff(vjp=autograd_vjp)
        ),
        "bounded": partial(jaxbind.bind, np.sqrt, finite_differences=bounded),
        "routine": partial(jaxbind.bind, squares, finite_differences=True),
        "workers": partial(
            jaxbind.bind, np.sin, finite_differences=True, workers=1, on_error="nan"
        ),
        "partials": partial(jaxbind.elementwise, stored.cubed, finite_differences=True),
        "implicit": partial(jaxbind.implicit, cube_root, cube_residual),
    }
    return {key: make(name=f"stored_v2.{key}" if named else None) for key, make in makers.items()}


def function_of(key, op):
    """The op as a function from X to an array."""
    return (lambda x: op(x, x)) if key == "implicit" else op


def _equations(x):
    a, b = stored._matrix(x), x[:, None]
    solutions = [
        linalg.solve_continuous_lyapunov(-a, a),
        linalg.solve_discrete_lyapunov(a / 5, a),
        linalg.solve_continuous_are(a, b, a, jnp.eye(1)),
        linalg.solve_discrete_are(a / 5, b, a, jnp.eye(1)),
    ]
    return jnp.stack([each / jnp.trace(each) for each in solutions])


def _eigenpairs(x):
    values, vectors = linalg.eigh(stored._matrix(x), jnp.diag(1 + x))
    value, vector = sparse.eigsh(stored._sparse(x), 1, sigma=0.0)
    return jnp.concatenate([values, (vectors**2).ravel(), value, (vector**2).ravel()])


def _filters(x):
    sections = jnp.concatenate([x, jnp.ones(1), x[:2] / 4])[None]
    return signal.lfilter(x, jnp.append(2.0, x), x) + signal.sosfilt(sections, x)


def _gridder(x):
    options = dict(pixsize_x=1e-3, pixsize_y=1e-3, npix_x=32, npix_y=32, epsilon=1e-12)
    gridder = jaxducc0.get_wgridder(**options, do_wgridding=True)
    image = jnp.zeros((32, 32)).at[3, :3].set(x)
    return gridder(np.array([[10.0, 20, 3], [-5, 7, 1]]), np.array([1e9]), image)[0].real


CONTRIB = {key: stored.CONTRIB[key] for key in ("fft", "sqrtm", "solves", "eigsh")} | {
    "equations": _equations,
    "eigenpairs": _eigenpairs,
    "filters": _filters,
    "gridder": _gridder,
    "special": lambda x: special.jv(2.0, x) + special.hyp1f1(x[0], 2.0, x) + special.struve(1.0, x),
}


def every_derivative(key, f):
    """A function of X that takes each role of `f` that there is."""
    modes = [jax.jacfwd, jax.jacrev]
    functions = [f, *(mode(f) for mode in modes)]
    if key in ("autodiff", "implicit"):
        functions += [outer(inner(f)) for outer in modes for inner in modes]
    return lambda x: jnp.concatenate([g(x).ravel() for g in functions])


def programs():
    """Defines every name that the stored programs call."""
    functions = {key: function_of(key, op) for key, op in make_ops(named=True).items()} | CONTRIB
    return {key: every_derivative(key, f) for key, f in functions.items()}


def write(folder):
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    results = {}
    for key, program in programs().items():
        exported = jax.export.export(jax.jit(program), disabled_checks=jaxbind.export_checks())(X)
        (folder / f"{key}.bin").write_bytes(exported.serialize())
        results[key] = exported.call(X)
    np.savez(folder / "results.npz", **results)
    (folder / "ops.pickle").write_bytes(pickle.dumps(make_ops(named=False), protocol=4))


if __name__ == "__main__":
    from support import stored_v2  # pickles must name this module, not __main__

    stored_v2.write(Path(sys.argv[1]))
