"""The ops and programs behind tests/scaling/stored_v1, which version 2.0.0 wrote.

Those files name what is defined here, so nothing in it may be renamed or changed.
`python -m support.stored FOLDER` writes them.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.experimental.sparse import BCOO

import jaxbind
from jaxbind.contrib import jaxducc0
from jaxbind.contrib.scipy import fft, linalg, sparse, special
from support import own_batching

X = np.array([0.3, 0.7, 1.1])
C_SOURCE = """#include <jaxbind/kernel.h>
JAXBIND_KERNEL(triple) {
  double *x = call->args[0].data, *y = call->out[0].data;
  for (int64_t i = 0; i < jaxbind_size(&call->args[0]); ++i) y[i] = 3 * x[i];
  return 0;
}"""


def wave(x, n, *, shift):
    return {"y": np.sin(n * x + shift)}, np.cos(n * x + shift)


def wave_result(x, n, *, shift):
    return {"y": x}


def wave_jvp(args, out, tangents, *, shift):
    return {"y": args[1] * out[1] * tangents[0]}


def wave_vjp(args, out, cotangent, *, shift):
    return (args[1] * out[1] * cotangent["y"],)


def exp_jvp(args, out, tangents):
    return out * tangents[0]


def exp_vjp_in_place(args, out, cotangent, into):
    np.multiply(out, cotangent, out=into[0])


def reversed_cumsum(c):
    return np.cumsum(c[..., ::-1], -1)[..., ::-1]


def cubed(x):
    return x**3


def cubed_slope(x):
    return 3 * x**2


def airy_slopes(x, result):
    return result[1], x * result[0], result[3], x * result[2]


def product(out, args, _):
    out[0][...] = np.prod(args, axis=0)


def doubled(out, args, _):
    out[0][...] = 2 * args[0]


def sine(out, args, _):
    np.sin(args[0], out=out[0])


def sine_rule(out, args, _):
    out[0][...] = np.cos(args[0]) * args[1]


def like_first(x, *_):
    return ((x.shape, x.dtype),)


def make_ops(named):
    """The pickled ones have no names, or they would replace the ops that programs find."""
    triple = jaxbind.native.compile(C_SOURCE).triple
    rules = dict(out=wave_result, residuals="infer", fixed=1)
    nonlinear = partial(
        jaxbind.get_nonlinear_call, abstract=like_first, abstract_reverse=like_first
    )
    makers = {
        "rules": partial(jaxbind.bind, wave, jvp=wave_jvp, vjp=wave_vjp, **rules),
        "second": partial(jaxbind.bind, wave, vjp=wave_vjp, finite_differences=True, **rules),
        "second_jvp": partial(jaxbind.bind, wave, jvp=wave_jvp, finite_differences=1e-5, **rules),
        "black_box": partial(jaxbind.bind, np.tanh, finite_differences=True),
        "jax_jvp": partial(jaxbind.bind, np.exp, jax_jvp=exp_jvp),
        "in_place": partial(
            jaxbind.bind, np.exp, vjp=exp_vjp_in_place, inplace=True, batching="broadcast_all"
        ),
        "linear": partial(
            jaxbind.linear,
            partial(np.cumsum, axis=-1),
            adjoint=reversed_cumsum,
            batching="expand_dims",
        ),
        "native": partial(jaxbind.linear, triple, transpose=triple),
        "ufunc": partial(jaxbind.elementwise, scipy.special.airy, derivatives=[airy_slopes]),
        "elementwise": partial(jaxbind.elementwise, cubed, derivatives=[cubed_slope]),
        "native_elementwise": partial(jaxbind.elementwise, triple),
        "buffers": partial(jaxbind.get_linear_call, doubled, doubled, like_first, like_first),
        "multilinear": partial(
            jaxbind.get_linear_call, product, (product, product), like_first, (like_first,) * 2
        ),
        "nonlinear": partial(nonlinear, sine, (sine_rule, sine_rule), finite_differences=True),
        "nonlinear_box": partial(nonlinear, sine, None, finite_differences=True),
    }
    return {key: make(name=f"stored.{key}" if named else None) for key, make in makers.items()}


def _own_batching():
    f, rule = (lambda x: [np.sin(x)]), (lambda x, seed: [np.cos(x) * seed])
    return jaxbind.get_nonlinear_call(
        own_batching.host_function(f),
        (own_batching.host_function(rule),) * 2,
        own_batching.abstract_function(f, 1),
        own_batching.abstract_function(rule),
        func_can_batch=True,
        finite_differences=True,
        name="stored.own",
    )


def function_of(key, op):
    """The op as a function from X to an array."""
    if key in ("rules", "second", "second_jvp"):
        return lambda x: op(x, 2, shift=0.5)["y"]
    if key == "multilinear":
        return lambda x: op(x, x**2)[0]
    return lambda x: jax.tree.leaves(op(x))[0]


def _matrix(x):
    return jnp.diag(2 + x) + 0.1 * jnp.outer(x, x)


def _sparse(x):
    return BCOO((_matrix(x).ravel(), np.indices((3, 3)).reshape(2, 9).T), shape=(3, 3))


def _specials(x):
    with_order = (special.jv, special.yv, special.iv, special.kv, special.ive, special.kve)
    with_order += (special.hankel1, special.hankel2, special.spherical_jn, special.spherical_yn)
    alone = (special.wofz, special.lambertw, special.ellipk, special.ellipe)
    values = [f(2.0, x) for f in with_order] + [f(x / 2) for f in alone]
    values += [*special.airy(x), special.gammaincinv(2.0, x / 2), special.betaincinv(2, 3, x / 2)]
    return jnp.stack(values).real


CONTRIB = {
    "special": _specials,
    "fft": lambda x: fft.irfft(fft.rfft(x), 3) + fft.fft(x).real + fft.dct(x),
    "ducc0": lambda x: jaxducc0.genuine_fht(x)[0],
    "sqrtm": lambda x: linalg.sqrtm(_matrix(x)) + linalg.logm(_matrix(x)),
    "solves": lambda x: linalg.solve_banded((1, 1), _matrix(x) + 3, sparse.spsolve(_sparse(x), x)),
    "eigsh": lambda x: sparse.eigsh(_sparse(x), 1)[0],
}
SECOND_ORDER = ("second", "second_jvp", "nonlinear", "own", "multilinear", "special")


def every_derivative(key, f):
    """A function of X that takes each role of `f` that there is."""
    modes = {"in_place": [jax.jacrev], "native_elementwise": []}.get(key, [jax.jacfwd, jax.jacrev])
    functions = [f, *(mode(f) for mode in modes)]
    if key in SECOND_ORDER:
        functions += [outer(inner(f)) for outer in modes for inner in modes]
    return lambda x: jnp.concatenate([g(x).ravel() for g in functions])


def programs():
    """Defines every name that the stored programs call."""
    ops = make_ops(named=True) | {"own": _own_batching()}
    functions = {key: function_of(key, op) for key, op in ops.items()} | CONTRIB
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
    others = {
        "numba": jaxbind.elementwise(jaxbind.native.numba(cubed), derivatives=[cubed_slope]),
        "ffi_target": jaxbind.native.ffi_target("stored"),
        "loaded": jaxbind.native.load("libm.so.6"),
        "contrib": (special.jv, special.ive, fft.dct, linalg.sqrtm, sparse.eigsh),
        "healpix": jaxducc0.get_healpix_sht(1, 1, 1, 0),
    }
    (folder / "ops.pickle").write_bytes(pickle.dumps(make_ops(named=False) | others, protocol=4))


if __name__ == "__main__":
    from support import stored  # pickles must name this module, not __main__

    stored.write(Path(sys.argv[1]))
