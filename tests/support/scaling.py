"""One function of a row and a shared array, bound in every way, with a count of computed rows."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from support import own_batching

CORE = 3
rows_seen = []  # how many rows each call of a Python kernel computed

_SOURCE = """
#include <jaxbind/kernel.h>
#include <math.h>
#define IN(i) ((const double*)call->args[i].data)
#define OUT(i) ((double*)call->out[i].data)
#define EACH for (int64_t i = 0; i < jaxbind_size(&call->out[0]); ++i)
JAXBIND_KERNEL(f) { EACH OUT(0)[i] = sin(IN(0)[i] * IN(1)[i]); return 0; }
JAXBIND_KERNEL(jvp) {
  EACH OUT(0)[i] = cos(IN(0)[i] * IN(1)[i]) * (IN(3)[i] * IN(1)[i] + IN(0)[i] * IN(4)[i]);
  return 0;
}
JAXBIND_KERNEL(vjp) {
  EACH for (int k = 0; k < 2; ++k) OUT(k)[i] = cos(IN(0)[i] * IN(1)[i]) * IN(3)[i] * IN(1 - k)[i];
  return 0;
}
"""


def twin(x, w):
    return jnp.sin(x * w)


def _counted(array):
    rows_seen.append(array.size // CORE)
    return array


def _f(x, w):
    return _counted(np.sin(x * w))


def _jvp(x, w, dx, dw):
    return _counted(np.cos(x * w) * (dx * w + x * dw))


def _vjp(x, w, c):
    slope = _counted(np.cos(x * w) * c)
    return slope * w, slope * x


def _function_api(batching):
    return jaxbind.bind(
        _f,
        jvp=lambda args, out, tangents: _jvp(*args, *tangents),
        vjp=lambda args, out, c: _vjp(*args, c),
        batching=batching,
    )


def _buffer_api(can_batch):
    rules = [lambda *a: [_f(*a)], lambda *a: [_jvp(*a)], _vjp]
    f, jvp, vjp = map(own_batching.host_function, rules)
    abstract = own_batching.abstract_function(lambda x, w: [x], 2)
    reverse = own_batching.abstract_function(lambda x, w, c: [x, w])
    op = jaxbind.get_nonlinear_call(f, (jvp, vjp), abstract, reverse, func_can_batch=can_batch)
    return lambda x, w: op(x, w)[0]


def _native(batching):
    lib = jaxbind.native.compile(_SOURCE)
    return jaxbind.bind(lib.f, jvp=lib.jvp, vjp=lib.vjp, batching=batching, thread_safe=True)


def _elementwise():
    slopes = [lambda x, w: w * jnp.cos(x * w), lambda x, w: x * jnp.cos(x * w)]
    return jaxbind.elementwise(_f, derivatives=slopes)


def _ufunc():
    sin = jaxbind.elementwise(np.sin, derivatives=[jnp.cos])
    times = jaxbind.elementwise(np.multiply, derivatives=[lambda x, w: w, lambda x, w: x])
    return lambda x, w: sin(times(x, w))


_MAKERS = {
    "sequential": lambda: _function_api("sequential"),
    "expand_dims": lambda: _function_api("expand_dims"),
    "broadcast_all": lambda: _function_api("broadcast_all"),
    "buffer": lambda: _buffer_api(False),
    "own": lambda: _buffer_api(True),
    "native": lambda: _native("sequential"),
    "native broadcast_all": lambda: _native("broadcast_all"),
    "elementwise": _elementwise,
    "ufunc": _ufunc,
}
KINDS = list(_MAKERS)


@functools.cache
def op(kind):
    return _MAKERS[kind]()


def mesh(axis_type, **sizes):
    types = (getattr(jax.sharding.AxisType, axis_type),) * len(sizes)
    devices = jax.devices("cpu")[: np.prod([*sizes.values()])]
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), axis_types=types, devices=devices)


def put(array, mesh, *spec):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*spec)))


def example(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


def value_and_derivatives(f):
    """Forward and backward, of a loss whose cotangents differ from row to row."""

    def program(x, w):
        gradients = jax.grad(lambda x, w: jnp.sum(f(x, w) ** 2), (0, 1))(x, w)
        return *jax.jvp(f, (x, w), (x * x, w + 1)), *gradients

    return jax.jit(program)


def data_movement(compiled):
    """The collectives of a compiled program, other than sums."""
    return set(re.findall(r"all-gather|all-to-all|collective-permute", compiled.as_text()))
